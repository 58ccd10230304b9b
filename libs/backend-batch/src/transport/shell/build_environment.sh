# shellcheck shell=bash disable=SC2034 # The wrapper's functions read the variables that are set here.
# Builds a job's environment on the login host. A call includes this file after the wrapper's functions, which prepare
# the job's modules, conda environment and image just as they do on a node.

declare root tolvo_environment_entry

# build_environment TASK SECRETS
# If the build fails, prints a line that says so, and then the end of its log. The job itself reports any other failure.
build_environment() {
    set +a
    enter_root || return
    in_cache hold "build-$$" "$(eval "$1" && echo "$tolvo_environment_entry")" >/dev/null
    tolvo_dir=$(mktemp -d "$root/build.XXXXXX") || return
    trap 'rm -rf -- "$tolvo_dir" "$root"/cache/environment-*/users/"build-$$"' EXIT
    trap exit HUP TERM
    printf %s "$2" >"$tolvo_dir/secrets" || return

    (
        eval "$1"
        tolvo_command=(true)
        cd -- "$tolvo_dir" && tolvo_exec_command
    ) >"$tolvo_dir/log" 2>&1

    if rm -- "$root"/cache/environment-*/"failed-${tolvo_dir##*/}" 2>/dev/null; then
        printf '\ntolvo-build-failed\n'
        tail -c 65536 "$tolvo_dir/log"
    fi
    exit 0
}
