# shellcheck shell=bash
# The long-lived shell that reports changes to the files of one account's attempts, and reads those files. Its script
# includes this file after operations.sh and log_reader.sh.
#
# The shell does nothing between requests, and has no background process. A scan prints only what has changed since the
# previous scan:
#
#   NAME status VERSION RECORD   VERSION changes with `status` and when `scheduler.log` appears. RECORD is the first
#                                word of the last line of `status`, or `none`.
#   NAME notices SIZE            `scheduler.log` has this size.
#   NAME output                  A log has changed.
#
# An NFS client trusts its cached attributes for up to a minute, but asks the server whenever a file or a directory is
# opened. A scan therefore opens what it examines. Only the scan of sizes starts a program.

declare marker root

# An attempt is in the first of these until its job leaves a file, and then in the second.
declare -A waiting_attempts=() known_statuses=()
declare -A known_log_sizes=() known_notice_sizes=()

# serve_requests IDLE_SECONDS
# Runs requests until its input ends. A request is a line with its length, and then that many bytes of commands. The
# timeout ends the shell if the gateway has gone away without closing the connection.
serve_requests() {
    local length request
    export LC_ALL=C
    # A login script may have left a line unfinished.
    echo
    while read -r -t "$1" length && read -r -t "$1" -N "$length" request; do
        eval "$request" </dev/null 2>/dev/null
        printf '\n%s end\n' "$marker"
    done
}

# watch_attempts NAME...
watch_attempts() {
    local name
    for name; do waiting_attempts[$name]=yes; done
    scan_for_starts "$@"
}

# unwatch_attempts NAME...
unwatch_attempts() {
    local name
    for name; do
        unset "waiting_attempts[$name]" "known_statuses[$name]" "known_log_sizes[$name]" "known_notice_sizes[$name]"
    done
}

# scan_for_starts [NAME...]
# Looks for the first files of the named attempts, or of all that have none yet.
scan_for_starts() {
    local name
    cd -- "$root" || return
    (($#)) || set -- "${!waiting_attempts[@]}"

    for name; do
        true <"$name"
        if [[ -e $name/status || -e $name/scheduler.log ]]; then
            unset "waiting_attempts[$name]"
            report_status "$name"
        fi
    done
}

# report_status NAME
report_status() {
    local status='' version=0 record
    if [[ -f $1/status ]]; then read -r -N 65536 status <"$1/status"; else true <"$1"; fi
    if [[ -e $1/scheduler.log ]]; then version=1; fi
    version+=:${#status}
    [[ $version != "${known_statuses[$1]}" ]] || return 0

    known_statuses[$1]=$version
    record=${status%$'\n'}
    record=${record##*$'\n'}
    record=${record%% *}
    [[ $record == start || $record == signal || $record == exit ]] || record=none
    echo "$1 status $version $record"
}

scan_statuses() {
    local name
    cd -- "$root" || return
    for name in "${!known_statuses[@]}"; do report_status "$name"; done
}

# scan_sizes [NAME...]
# Measures the logs of the named attempts, or of all that have files.
scan_sizes() {
    local name file entry files=()
    local -A log_sizes=() notice_sizes=()
    cd -- "$root" || return
    (($#)) || set -- "${!known_statuses[@]}"

    for name; do
        for file in "$name"/{scheduler.log,log} "$name"/log[.@][0-9]*; do
            if [[ -f $file ]] && true <"$file"; then files+=("$file"); fi
        done
    done
    ((${#files[@]})) || return 0

    # Reading lines from a pipe would cost a system call for each byte.
    for entry in $(exec stat -L -c '%n:%s' -- "${files[@]}"); do
        case $entry in
            tolvo-*/scheduler.log:*) notice_sizes[${entry%%/*}]=${entry##*:} ;;
            tolvo-*/log*) log_sizes[${entry%%/*}]+=${entry#*/} ;;
        esac
    done

    for name; do
        if [[ ${notice_sizes[$name]} != "${known_notice_sizes[$name]}" ]]; then
            known_notice_sizes[$name]=${notice_sizes[$name]}
            echo "$name notices ${notice_sizes[$name]:-0}"
        fi
        if [[ ${log_sizes[$name]} != "${known_log_sizes[$name]}" ]]; then
            known_log_sizes[$name]=${log_sizes[$name]}
            echo "$name output"
        fi
    done
}

# run_in_worker_directory NAME COMMANDS
# It must run in a subshell, as `reply` does it.
run_in_worker_directory() {
    # shellcheck disable=SC2034 # The commands read this variable.
    local work_directory=$root/$1/work
    cd -- "$root" || return
    true <"$1"
    [[ -d $1/worker ]] || return 0
    cd -- "$1/worker" && eval "$2"
}
