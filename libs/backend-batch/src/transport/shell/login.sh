# shellcheck shell=bash
# Loads the account's environment on a login host. A call that needs it begins with the wrapper's login_environment.sh
# and this file, so that the functions and variables of the call replace any that the login scripts have exported.

declare tolvo_entries

# restore_environment_of PID
# Goes back to the environment that a process was started with, if this account may read it.
restore_environment_of() {
    tolvo_entries=()
    tolvo_read_entries <"/proc/$1/environ"
    if ((${#tolvo_entries[@]})); then tolvo_replace_environment; fi
}

# load_login_environment login|terminal PROGRAM
# PROGRAM is the scheduler's command. If the account's login does not find it, other kinds of login are tried.
load_login_environment() {
    set +euC
    # sshd has started this process through the account's shell, which has already read a file such as ~/.bashrc. A login
    # would read that file again, and might then skip modules that count as loaded, so start from what sshd has set.
    restore_environment_of "$PPID"
    tolvo_load_environment "$1"
    if type -P -- "$2" >/dev/null; then return 0; fi

    if [[ $1 == login ]]; then
        load_login_environment terminal "$2"
        return
    fi

    # Some sites set up their scheduler only for bash. The account's own values take precedence over those.
    local tolvo_own_entries=("${tolvo_entries[@]}") tolvo_own_path=$PATH tolvo_bash_path
    restore_environment_of "$$"
    tolvo_import_from_login /bin/bash
    tolvo_bash_path=$PATH
    tolvo_export_entries "${tolvo_own_entries[@]}"
    PATH=$tolvo_own_path:$tolvo_bash_path
} 2>/dev/null
