# shellcheck shell=bash
# Gives this process the environment that the account's login scripts set up. The login host uses it before it calls the
# scheduler, and the wrapper uses it under a scheduler that passes no environment on to its jobs.
#
# The login scripts run in a child process, in the account's own shell. They may therefore be written for any shell, and
# may print, read their input, fail or replace the shell without disturbing this one.

# An interactive shell may wait for a user who is not there, so it is killed after this many seconds.
tolvo_terminal_timeout=20

# A command line that sh, csh and fish all read in the same way. It prints a report, in fields that each end with a NUL:
# a marker, its $0, the umask, the limits, each variable, and an empty field.
#
# With the $0 `input`, it goes on to describe the shell that has run it: its program, its arguments, each variable that it
# was started with, and an empty field. Then it kills that shell, which would otherwise run its logout scripts.
# shellcheck disable=SC2016 # The inner shell expands the parameters.
printf -v tolvo_report_command "/bin/bash --norc -pc '%s; %s; %s; %s'" \
    'PATH=/usr/bin:/bin; printf "%s\0" "" tolvo-environment "$0" "$(umask)" "$(ulimit -Sa)"' \
    'cat /proc/$$/environ; printf "\0"; [[ $0 == input ]] || exit' \
    'printf "%s\0" "$(readlink /proc/$PPID/exe)" "$(tr "\0" " " </proc/$PPID/cmdline)"' \
    'cat /proc/$PPID/environ; printf "\0"; kill -KILL $PPID'

# Reads `NAME=VALUE` fields into `tolvo_entries`. Fails if the input ends before an empty field.
tolvo_read_entries() {
    local LC_ALL=C tolvo_entry
    tolvo_entries=()
    while IFS= read -rd '' tolvo_entry; do
        [[ -n $tolvo_entry ]] || return 0
        tolvo_entries+=("$tolvo_entry")
    done
    return 1
}

# Skips what the login scripts have printed, and reads the report. Fails if the shell has ended without one.
# `tolvo_reader` is the shell that has read the report command from its input, and is empty if none has.
tolvo_read_report() {
    local LC_ALL=C tolvo_field tolvo_source tolvo_final_entries
    tolvo_reader=''
    until [[ $tolvo_field == tolvo-environment ]]; do
        IFS= read -rd '' tolvo_field && [[ $tolvo_field != tolvo-shell-ended ]] || return
    done
    read -rd '' tolvo_source && read -rd '' tolvo_umask && read -rd '' tolvo_limits && tolvo_read_entries || return
    [[ $tolvo_source == input ]] || return 0

    tolvo_final_entries=("${tolvo_entries[@]}")
    read -rd '' tolvo_reader && read -rd '' tolvo_reader_arguments && tolvo_read_entries || return
    tolvo_reader_entries=("${tolvo_entries[@]}")
    tolvo_entries=("${tolvo_final_entries[@]}")
}

# Whether a variable describes one shell process, or would change how this one works.
tolvo_is_shell_state() {
    case $1 in
        _ | PWD | OLDPWD | SHLVL | IFS | TMOUT | GLOBIGNORE | POSIXLY_CORRECT | SHELLOPTS | BASHOPTS | tolvo_*) ;;
        *) return 1 ;;
    esac
}

# tolvo_export_entries ENTRY...
# Exports variables, and the functions that bash passes as variables, such as `module`.
tolvo_export_entries() {
    local tolvo_entry tolvo_key
    for tolvo_entry; do
        tolvo_key=${tolvo_entry%%=*}
        if [[ $tolvo_key =~ ^BASH_FUNC_([[:alnum:]_:.-]+)(%%|\(\))$ ]]; then
            tolvo_key=${BASH_REMATCH[1]}
            eval "function $tolvo_key ${tolvo_entry#*=}" && export -f "${tolvo_key?}"
        elif ! tolvo_is_shell_state "$tolvo_key"; then
            export "${tolvo_entry?}"
        fi
    done
}

# Makes `tolvo_entries` the whole environment.
tolvo_replace_environment() {
    local tolvo_key tolvo_kept=" ${tolvo_entries[*]%%=*} "
    for tolvo_key in $(compgen -e); do
        [[ $tolvo_kept == *" $tolvo_key "* ]] || tolvo_is_shell_state "$tolvo_key" || unset -v "$tolvo_key"
    done
    tolvo_export_entries "${tolvo_entries[@]}"
}

# tolvo_set_limits TEXT
# TEXT is the output of `ulimit -Sa`, whose lines end as in `(kbytes, -s) 8192`.
tolvo_set_limits() {
    local tolvo_letter
    for tolvo_letter in c d f l m n s t u v; do
        if [[ $1 =~ -$tolvo_letter\)\ ([[:alnum:]]+) ]]; then ulimit -S "-$tolvo_letter" "${BASH_REMATCH[1]}"; fi
    done
}

# tolvo_import_from COMMAND...
# Runs a shell, and takes over its variables, umask and limits. If the shell ends without a report, nothing changes.
#
# The shell also gets the report command on its input. A login script that replaces the shell discards its arguments,
# and the new shell then reads the command from there.
tolvo_import_from() {
    local tolvo_umask tolvo_limits
    tolvo_read_report < <(
        cd || cd /
        printf ' %s input\n' "$tolvo_report_command" | "$@"
        # A process that a login script has left in the background may keep the pipe open.
        printf '\0%s\0' tolvo-shell-ended
    ) || return
    tolvo_replace_environment
    umask "$tolvo_umask"
    tolvo_set_limits "$tolvo_limits"
    return 0
}

# tolvo_import_from_login SHELL
tolvo_import_from_login() {
    case ${1##*/} in
        *csh) tolvo_import_from "$1" -l ;;
        *) tolvo_import_from "$1" -l -c "exec $tolvo_report_command argument" ;;
    esac
}

# tolvo_import_from_terminal SHELL
# The shell is interactive, but gets no terminal. With one, a login script could attach it to the user's tmux session.
tolvo_import_from_terminal() {
    local tolvo_limit=(timeout -s KILL "$tolvo_terminal_timeout") tolvo_program tolvo_flags tolvo_plain_entries
    local tolvo_interactive=(-i -c "exec $tolvo_report_command argument")
    case ${1##*/} in
        # csh takes no other option beside -l. It sets `prompt`, which its scripts test, whenever it reads its input.
        *csh) tolvo_import_from "${tolvo_limit[@]}" "$1" -l || return ;;
        *) tolvo_import_from "${tolvo_limit[@]}" "$1" -l "${tolvo_interactive[@]}" || return ;;
    esac

    # A shell that a login script has started saw no terminal, and has skipped files such as ~/.zshrc. It is started again
    # in the same way, but as an interactive shell, and may itself be replaced.
    for _ in 1 2; do
        [[ ${tolvo_reader##*/} =~ ^(bash|zsh|fish|m?ksh) && ${#tolvo_reader_entries[@]} -gt 0 ]] || break
        tolvo_program=$tolvo_reader
        tolvo_flags=()
        if [[ "$tolvo_reader_arguments " =~ ^-|\ (--login|-[a-z]*l[a-z]*)\  ]]; then tolvo_flags=(-l); fi

        tolvo_plain_entries=("${tolvo_entries[@]}")
        tolvo_entries=("${tolvo_reader_entries[@]}")
        tolvo_replace_environment
        if ! tolvo_import_from "${tolvo_limit[@]}" "$tolvo_program" "${tolvo_flags[@]}" "${tolvo_interactive[@]}"; then
            tolvo_entries=("${tolvo_plain_entries[@]}")
            tolvo_replace_environment
            tolvo_warn_of_plain_login
            break
        fi
    done
}

# The wrapper prints TOLVO_LOGIN_WARNING at the top of the job's log.
tolvo_warn_of_plain_login() {
    export TOLVO_LOGIN_WARNING="your login scripts end an interactive shell that has no terminal, or take over"
    TOLVO_LOGIN_WARNING+=" $tolvo_terminal_timeout seconds in it, so the job runs with what they set in a non-interactive one"
}

# tolvo_load_environment login|terminal
# Loads what a login shell of `SHELL` sets up. With `terminal` the shell is interactive, as when the user logs in.
tolvo_load_environment() {
    local tolvo_shell=${SHELL:-/bin/bash} tolvo_own_term=$TERM tolvo_code

    if [[ $1 == terminal ]]; then
        # Start-up files often stop early on a dumb terminal. The job has no terminal, so it does not keep this value.
        export TERM=xterm
        tolvo_import_from_terminal "$tolvo_shell"
        tolvo_code=$?
        TERM=$tolvo_own_term
        export -n TERM
        ((tolvo_code)) || return 0
    fi

    if ! tolvo_import_from_login "$tolvo_shell"; then
        tolvo_import_from /bin/bash --norc -c "source /etc/profile; exec $tolvo_report_command argument"
        export TOLVO_LOGIN_WARNING="your login scripts end the shell, so the job runs with the environment of /etc/profile"
    elif [[ $1 == terminal ]]; then
        tolvo_warn_of_plain_login
    fi
} 2>/dev/null
