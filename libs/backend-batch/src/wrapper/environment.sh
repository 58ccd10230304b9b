# shellcheck shell=bash
# The part of the wrapper that prepares the command's environment and runs the command: its ports, its modules, its
# conda environment and the environment that is built for it.

declare tolvo_dir tolvo_id tolvo_rank tolvo_variables tolvo_modules tolvo_conda tolvo_ports tolvo_is_local
declare tolvo_secrets tolvo_special_variables tolvo_image tolvo_environment_entry tolvo_environment_script
declare tolvo_environment_launcher tolvo_build_variables tolvo_build_source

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

# Advances `tolvo_port` to a free port between 20000 and 29999. The search starts from the job's id, which keeps jobs
# that share a node apart even before either of them listens.
tolvo_next_port() {
    for _ in {1..20}; do
        tolvo_port=$((20000 + (${tolvo_port:-10#0${tolvo_id%%[!0-9]*}} + 3001) % 10000))
        grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$tolvo_port") " /proc/net/tcp /proc/net/tcp6 || break
    done
}

# Chooses a number for each of the job's ports, and records those of the first node in the file `ports`.
tolvo_choose_ports() {
    # A tunnel comes from the login host, so a server must listen on more than its node's loopback interface.
    local variable host lines='' listen_host=0.0.0.0
    host=$(uname -n)
    if [[ -n $tolvo_is_local || $host == localhost ]]; then
        host=127.0.0.1
        listen_host=127.0.0.1
    fi
    tolvo_variables+=("TOLVO_LISTEN_HOST=$listen_host")

    for variable in "${tolvo_ports[@]}"; do
        tolvo_next_port
        tolvo_variables+=("$variable=$tolvo_port")
        lines+="$variable $host $tolvo_port"$'\n'
    done
    if ((tolvo_rank == 0)); then
        printf %s "$lines" >"$tolvo_dir/ports"
    fi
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

# Sets up the job's environment, and replaces this process with `tolvo_command`.
tolvo_exec_command() {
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
    exec -- "${tolvo_env_prefix[@]}" "${tolvo_command[@]}"
}
