# shellcheck shell=bash
# The part of the wrapper that prepares the command's environment and runs the command: its modules, its conda
# environment and the environment that is built for it.

declare tolvo_dir tolvo_variables tolvo_modules tolvo_conda
declare tolvo_secrets tolvo_special_variables tolvo_image tolvo_environment_entry tolvo_environment_script
declare tolvo_environment_launcher tolvo_build_variables tolvo_build_source tolvo_entry_file tolvo_node_name tolvo_id

# tolvo_record_setup_failure CAUSE MESSAGE
tolvo_record_setup_failure() {
    printf '%s %s\n' "$1" "$2" >"$tolvo_dir/unready"
}

# tolvo_fail_setup CAUSE MESSAGE
# Records why the command cannot start, and ends the process that was to become the command.
tolvo_fail_setup() {
    tolvo_record_setup_failure "$@"
    printf 'tolvo: %s, so the command was not run\n' "$2"
    exit 1
}

# The functions below run after the job's variables are exported, so their local variables have the prefix too.

tolvo_load_modules() {
    local tolvo_module
    if ((${#tolvo_modules[@]})); then tolvo_define_module_command; fi
    for tolvo_module in "${tolvo_modules[@]}"; do
        module load "$tolvo_module" || tolvo_fail_setup environment "the module $tolvo_module could not be loaded"
    done
}

tolvo_activate_conda() {
    local tolvo_program tolvo_hook
    # An environment is given by name, by absolute path, or by a path from the home directory.
    if [[ $tolvo_conda == */* && $tolvo_conda != /* ]]; then
        tolvo_conda=$HOME/${tolvo_conda#\~/}
    fi

    for tolvo_program in "$CONDA_EXE" "$MAMBA_EXE" conda mamba micromamba; do
        type -P -- "$tolvo_program" >/dev/null || continue
        case ${tolvo_program##*/} in
            conda) tolvo_hook=$("$tolvo_program" shell.bash hook) ;;
            *) tolvo_hook=$("$tolvo_program" shell hook --shell bash) ;;
        esac
        eval "$tolvo_hook" && "${tolvo_program##*/}" activate "$tolvo_conda" && return
        tolvo_fail_setup environment "the conda environment $tolvo_conda could not be activated"
    done
    tolvo_fail_setup environment "the node has no conda, mamba or micromamba to activate $tolvo_conda"
}

# Puts the script that builds and activates the job's environment in front of the command.
tolvo_wrap_in_built_environment() {
    local tolvo_entry=${tolvo_dir%/*}/cache/$tolvo_environment_entry tolvo_shell=sh
    tolvo_build_variables+=(
        "TOLVO_BUILD_SCRIPT=$tolvo_environment_script"
        "TOLVO_BUILD_CACHE=$tolvo_entry"
        "TOLVO_BUILD_SOURCE=${tolvo_dir%/*}/cache/$tolvo_build_source"
        "TOLVO_BUILD_FAILURE=$tolvo_entry/failed-${tolvo_dir##*/}"
    )
    export "${tolvo_build_variables[@]?}"
    tolvo_variables+=("${tolvo_build_variables[@]}")
    tolvo_binds+=("rw:$tolvo_entry")
    [[ -z $tolvo_build_source ]] || tolvo_binds+=("ro:${tolvo_dir%/*}/cache/$tolvo_build_source")

    # Another shell would drop the functions that the login scripts have exported, such as `module`.
    [[ -n $tolvo_image ]] || tolvo_shell=$BASH
    tolvo_command=("$tolvo_shell" -c "$tolvo_environment_launcher" tolvo "${tolvo_command[@]}")
}

# tolvo_write_entry_file PREFIX...
# Records how a further command gets the job's environment. PREFIX is what runs in front of the job's own command.
tolvo_write_entry_file() (
    umask 077
    {
        printf '# %s %s\n' "$tolvo_node_name" "$tolvo_id"
        export -p
        export -pf
        printf 'cd -- %q\ntolvo_prefix=(' "$PWD"
        (($# == 0)) || printf '%q ' "$@"
        printf ')\n# end\n'
    } >|"$tolvo_entry_file"
) 2>/dev/null

# Sets up the job's environment, and replaces this process with `tolvo_command`.
tolvo_exec_command() {
    local tolvo_own_words=${#tolvo_command[@]}
    export "${tolvo_variables[@]?}"

    tolvo_load_modules
    [[ -z $tolvo_conda ]] || tolvo_activate_conda
    # Secrets are set last, so that nothing that runs before the command can print them.
    if ((${#tolvo_secrets[@]})); then
        # shellcheck source=/dev/null
        source "$tolvo_dir/secrets" || tolvo_fail_setup environment "the job's secrets could not be set"
    fi
    [[ -z $tolvo_environment_entry ]] || tolvo_wrap_in_built_environment
    [[ -z $tolvo_image ]] || tolvo_wrap_in_container "${tolvo_variables[@]%%=*}" "${tolvo_secrets[@]}"

    # Variables that mean something to bash are set by `env`. The call of `nice` changes no priority. It only keeps
    # `env` from reading a program that has `=` in its name as one more variable.
    local tolvo_env_prefix=()
    if ((${#tolvo_special_variables[@]})); then
        tolvo_env_prefix=(/usr/bin/env -- "${tolvo_special_variables[@]}" "$(command -p -v nice)" -n 0 --)
    fi
    if ! type -P -- "${tolvo_command[0]}" >/dev/null && [[ ! -e ${tolvo_command[0]} ]]; then
        printf 'tolvo: %s: command not found\n' "${tolvo_command[0]}"
        exit 127
    fi
    if [[ -n $tolvo_entry_file ]]; then
        tolvo_write_entry_file "${tolvo_env_prefix[@]}" "${tolvo_command[@]:0:${#tolvo_command[@]}-tolvo_own_words}"
    fi
    exec -- "${tolvo_env_prefix[@]}" "${tolvo_command[@]}"
}
