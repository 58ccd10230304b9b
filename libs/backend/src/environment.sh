# shellcheck shell=sh
# Builds a job's environment unless it is cached, activates it, and replaces this shell with the job's command, which is
# in its arguments. It runs where that command does, so in the job's container if there is one. run_once.sh comes first.
#
#   TOLVO_BUILD_CACHE          the directory of this environment in the cache
#   TOLVO_BUILD_SOURCE         the directory that the files in TOLVO_BUILD_FILES are copied from
#   TOLVO_BUILD_FILES          the uploaded files that the texts below name, one on each line
#   TOLVO_BUILD_CONDA_FILE, TOLVO_BUILD_REQUIREMENTS, TOLVO_BUILD_SETUP
#                              the texts from the job's spec
#   TOLVO_BUILD_PYTHON         `own` for a virtual environment, `with-pip` if that must have pip, `layered` if it also
#                              sees the packages of the Python that is there, and empty for none
#   TOLVO_BUILD_FAILURE        the file that tells the gateway of a failure

# tolvo_activate CONTENT
tolvo_activate() {
    export TOLVO_ENV="$1/files" PATH="$1/files/bin:$1/python/bin:$PATH"
    if [ -d "$1/python/conda-meta" ]; then
        export CONDA_PREFIX="$1/python"
        for tolvo_hook in "$1"/python/etc/conda/activate.d/*.sh; do
            # shellcheck source=/dev/null
            [ ! -f "$tolvo_hook" ] || . "$tolvo_hook"
        done
    elif [ -d "$1/python" ]; then
        export VIRTUAL_ENV="$1/python"
    fi
}

tolvo_has() { command -v "$1" >/dev/null; }

tolvo_copy_named_files() {
    printf '%s\n' "$TOLVO_BUILD_FILES" | while IFS= read -r tolvo_name; do
        [ -n "$tolvo_name" ] || continue
        tolvo_parent=./$tolvo_name
        mkdir -p "${tolvo_parent%/*}" && cp -RP "$TOLVO_BUILD_SOURCE/$tolvo_name" "${tolvo_parent%/*}" || exit
    done
}

# tolvo_create_conda_environment PREFIX
tolvo_create_conda_environment() {
    printf '%s\n' "$TOLVO_BUILD_CONDA_FILE" >.tolvo-environment.yml || return
    for tolvo_program in micromamba "$MAMBA_EXE" mamba conda "$CONDA_EXE"; do
        tolvo_has "$tolvo_program" || continue
        CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tolvo_program" env create --prefix "$1" --file .tolvo-environment.yml
        return
    done
    echo "tolvo: there is no micromamba, mamba or conda"
    return 1
}

# tolvo_create_virtual_environment DIRECTORY
tolvo_create_virtual_environment() {
    case $TOLVO_BUILD_PYTHON in
        own) if tolvo_has uv; then uv venv --quiet "$1"; else python3 -m venv "$1"; fi ;;
        with-pip) python3 -m venv "$1" ;;
        layered) python3 -m venv --system-site-packages "$1" ;;
    esac
}

# tolvo_install_requirements PREFIX
tolvo_install_requirements() {
    printf '%s\n' "$TOLVO_BUILD_REQUIREMENTS" >.tolvo-requirements.txt || return
    # uv would install again what an image or a module has already.
    if [ "$TOLVO_BUILD_PYTHON" != layered ] && tolvo_has uv; then
        uv pip install --python "$1/bin/python" --requirement .tolvo-requirements.txt
    else
        "$1/bin/python" -m pip install --disable-pip-version-check --requirement .tolvo-requirements.txt
    fi
}

# tolvo_run_setup FILE
tolvo_run_setup() {
    printf '%s\n' "$TOLVO_BUILD_SETUP" >"$1" && chmod +x "$1" || return
    case $TOLVO_BUILD_SETUP in
        '#!'*) "$1" ;;
        *) "$(command -v bash || echo sh)" -e "$1" ;;
    esac
}

# tolvo_build RUN
tolvo_build() {
    echo "tolvo: building the job's environment"
    mkdir -p "$1/content/files/bin" && cd "$1/content/files" && tolvo_copy_named_files || return
    if [ -n "$TOLVO_BUILD_CONDA_FILE" ]; then
        tolvo_create_conda_environment "$1/content/python" || return
    else
        tolvo_create_virtual_environment "$1/content/python" || return
    fi

    tolvo_activate "$1/content"
    [ -z "$TOLVO_BUILD_REQUIREMENTS" ] || tolvo_install_requirements "$1/content/python" || return
    [ -z "$TOLVO_BUILD_SETUP" ] || tolvo_run_setup "$1/content/setup" || return
    du -sk "$TOLVO_BUILD_CACHE" | cut -f 1 >"$TOLVO_BUILD_CACHE/about"
}

# A cluster may have nodes of several architectures.
tolvo_builds=$TOLVO_BUILD_CACHE/$(uname -m)
if ! tolvo_run_once "$tolvo_builds" tolvo_build >&2; then
    echo "environment the job's environment could not be built; its log has the cause" >"$TOLVO_BUILD_FAILURE"
    echo "tolvo: the job's environment could not be built, so the command was not run" >&2
    exit 1
fi

tolvo_activate "$tolvo_builds/$(readlink "$tolvo_builds/ready")/content"
# shellcheck source=/dev/null
[ ! -f "$TOLVO_ENV/activate" ] || . "$TOLVO_ENV/activate"
unset TOLVO_BUILD_CACHE TOLVO_BUILD_SOURCE TOLVO_BUILD_FILES TOLVO_BUILD_CONDA_FILE TOLVO_BUILD_REQUIREMENTS \
    TOLVO_BUILD_SETUP TOLVO_BUILD_PYTHON TOLVO_BUILD_FAILURE TOLVO_BUILD_SCRIPT
exec "$@"
