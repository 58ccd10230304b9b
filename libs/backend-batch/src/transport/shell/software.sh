# shellcheck shell=bash
# Lists the container runtime, conda environments and modules that a job would find. Each line of the
# list begins with `tolvo`, which sets it apart from the output of the login scripts.

set +euC
# The login scripts may have left a line unfinished.
echo

if [[ -n $(type -P apptainer singularity) ]]; then
    echo tolvo apptainer
fi

for program in "$CONDA_EXE" "$MAMBA_EXE" conda mamba micromamba; do
    type -P -- "$program" >/dev/null || continue
    echo tolvo conda
    "$program" env list --json 2>/dev/null | sed -n 's|^.*/envs/\([^/"]*\)".*$|tolvo environment \1|p'
    break
done

tolvo_define_module_command
if declare -F module >/dev/null; then
    echo tolvo modules
    # Under Lmod, only `spider` shows the modules that need a compiler to be loaded first.
    { module -t avail; module -t spider; } 2>&1 | sed 's/^/tolvo module /'
fi
