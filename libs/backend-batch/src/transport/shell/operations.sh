# shellcheck shell=bash
# The operations that Tolvo runs on a login host. One call is a script that consists of job_directory.sh, this file,
# the scheduler's login_host.sh, and lines that each name a function and give it quoted arguments.
#
# The scheduler's file must define:
#
#   scheduler_query QUERY ARGUMENT...   prints one part of the cluster's inventory
#   scheduler_submit NAME OPTION...     submits the wrapper `NAME/job`, and prints the scheduler's reply
#   scheduler_list ARGUMENT...          prints the status of Tolvo's jobs
#   scheduler_prepare_cancels           sets variables that spare each of the call's cancels a query of its own
#   scheduler_cancel NAME [ID]          cancels every native job of the attempt
#   scheduler_remove_files NAME         removes the files that the scheduler's own functions made for the attempt
#   scheduler_enter_job ID NODE IS_TERMINAL COMMAND...
#                                       replaces the shell with COMMAND, which runs inside the job on that node
#   scheduler_list_software SECONDS SCRIPT
#                                       runs software.sh in a shell that finds what a job would, for at most SECONDS
#   scheduler_notice_pattern            an extended regular expression for lines that say why it ended a job
#   scheduler_kill_message              the text of those lines that belong at the end of the job's log, or nothing
#
# Each attempt has a directory under `root` that is named after it. Running jobs and newer gateways share these
# files, so their names and formats must not change:
#
#   job                 the wrapper
#   task                the user's command and settings, as quoted values
#   script              the user's script
#   secrets             the variables that only this account may read
#   work                the working directory, which gets the upload and the inputs from `root/cache`
#   manifest            the digests of those files when they were put in place
#   bundle              the upload's archive, only in an attempt that has no cache entries
#   ports               the host and ports on which the job listens
#   enter.N             the environment of the running command on node N, for further commands
#   samples.N           what the job has used on node N; see sample.sh
#   exec.TOKEN          the script that starts one such command
#   unready             the reason why the command could not be started
#   claim               a symlink to the id of the only native job that may run the command, or to `stopped`
#   element             the attempt's place in a native array; see native_arrays.sh
#   submitted-alone     an empty file, if such an attempt has also been submitted by itself
#   bin                 programs that come first in the job's PATH
#   status              the wrapper's record of starts, signals and exits
#   log, log@OFFSET     the command's output, in segments; see log_writer.sh
#   status.N, log.N     the same for node N, if the command runs on several nodes
#   scheduler.log       the output of the scheduler and of the login scripts

declare marker root scheduler_notice_pattern

# The exit code with which submit_attempt says that it has not called the scheduler.
exit_not_submitted=75
# Schedulers and their cgroup plugins report a job that ran out of memory in these words.
out_of_memory_pattern='exceeded (job |virtual )?memory|mem(sw)? limit exceeded|oom[-_]kill'

# begin_call MARKER JOB_DIR
begin_call() {
    # BASH_ENV or SHELLOPTS may have set options that would end this script early.
    set +euC
    marker=$1
    resolve_root "$2"
}

# reply COMMAND...
# Runs a command, and frames its output with the marker, so that a banner or a quota report cannot be mistaken for it.
reply() {
    local errors code
    printf '\n%s output\n' "$marker"
    { errors=$("$@" 2>&1 >&3 3>&-) && code=0 || code=$?; } 3>&1
    printf '\n%s errors\n%s\n%s exit %d\n' "$marker" "$errors" "$marker" "$code"
}

# Tests that `root` is writable, and prints the type of its file system.
check_root() {
    enter_root || return
    echo >"check.$$" || return
    rm -- "check.$$" || return
    stat -f -c %T .
}

# find_missing_programs PROGRAM...
find_missing_programs() {
    local program
    for program; do
        type -P -- "$program" >/dev/null || echo "$program"
    done
}

# check_expiry EXPIRY
# Fails if the time EXPIRY, in seconds since the epoch, has passed.
check_expiry() {
    local now
    printf -v now '%(%s)T' -1
    if ((now > $1)); then
        echo "the request expired on its way, or the login host's clock is ahead of the gateway's" >&2
        return 1
    fi
}

# write_attempt_files DIRECTORY WRAPPER NAME TASK SCRIPT SECRETS ENTRIES
# SCRIPT, SECRETS and ENTRIES are empty if the job has none. ENTRIES are the names of its cache entries, with spaces between.
write_attempt_files() {
    local directory=$1 wrapper=$2 name=$3 task=$4 script=$5 secrets=$6 entries=$7

    printf '#!/bin/bash\ntolvo_dir=%q\n%s' "$root/$name" "$wrapper" >"$directory/job" || return
    printf %s "$task" >"$directory/task" || return
    if [[ -n $script ]]; then
        printf %s "$script" >"$directory/script" || return
    fi
    if [[ -n $secrets ]]; then
        printf %s "$secrets" >"$directory/secrets" || return
    fi
    if [[ -n $entries ]]; then
        [[ -d cache ]] || mkdir cache || return
        # shellcheck disable=SC2086 # The names must be split into words.
        (cd cache && tolvo_cache_hold "$name" $entries)
    fi
}

# create_attempt_directories EXPIRY WRAPPER [NAME TASK SCRIPT SECRETS ENTRIES]...
# Each directory appears complete or not at all, and a directory that already exists is left unchanged. Starting a
# program costs more than all the other work, so mkdir, chmod and mv each run once for all the attempts.
create_attempt_directories() {
    # A login script may have set `allexport`, which would pass scripts and secrets to every program that starts here.
    set +a
    local wrapper=$2 staging=$3.$BASHPID
    local directories=() complete=() scripts=() position

    check_expiry "$1" || return
    enter_root || return
    umask 077
    shift 2

    for ((position = 1; position <= $#; position += 5)); do
        directories+=("$staging/${!position}")
    done
    mkdir -- "$staging" "${directories[@]}"

    while (($#)); do
        if write_attempt_files "$staging/$1" "$wrapper" "${@:1:5}"; then
            complete+=("$staging/$1")
            [[ -z $3 ]] || scripts+=("$staging/$1/script")
        fi
        shift 5
    done

    if ((${#scripts[@]})) && ! chmod 700 -- "${scripts[@]}"; then
        complete=()
    fi
    if ((${#complete[@]})); then
        mv -n -- "${complete[@]}" .
    fi
    exec rm -rf -- "$staging"
}

# submit_attempt NAME EXPIRY OPTION...
submit_attempt() {
    check_expiry "$2" || return "$exit_not_submitted"
    enter_root || return "$exit_not_submitted"
    if [[ -L $1/claim ]]; then
        echo "the attempt has already started or been stopped" >&2
        return "$exit_not_submitted"
    fi
    # This failure prints nothing, because create_attempt_directories has already said why the directory is missing.
    [[ -f $1/job ]] || return "$exit_not_submitted"
    if [[ -f $1/element ]]; then
        : >"$1/submitted-alone" || return "$exit_not_submitted"
        # A link that waits for the element's output would keep this job's output from being delivered.
        [[ -e $1/scheduler.log ]] || rm -f -- "$1/scheduler.log"
    fi

    scheduler_submit "$1" "${@:3}"
}

# try_job OPTION...
# Succeeds if the scheduler would accept the job. It needs `scheduler_try SCRIPT OPTION...`, which only schedulers that
# are asked for trial jobs define. The script is a file, because a site's own submit command may read it.
try_job() {
    local script=trial.$BASHPID code
    { enter_root && printf '#!/bin/bash\ntrue\n' >"$script"; } || return "$exit_not_submitted"
    scheduler_try "$script" "$@"
    code=$?
    rm -f -- "$script"
    return "$code"
}

# read_attempt_files NAME...
# Prints a line with the current time, and then lines of the form `NAME KIND TEXT`.
read_attempt_files() {
    local name line claims=() scheduler_logs=()
    enter_root || return
    printf '%(%s)T\n' -1

    for name; do
        if [[ -L $name/claim ]]; then claims+=("$name/claim"); fi
        if [[ -e $name/scheduler.log ]]; then echo "$name has scheduler.log"; fi
        if [[ -s $name/scheduler.log ]]; then scheduler_logs+=("$name/scheduler.log"); fi
        if [[ -f $name/unready ]] && read -r line <"$name/unready"; then echo "$name unready $line"; fi
        if [[ -f $name/status ]]; then
            while read -r line; do echo "$name $line"; done <"$name/status"
        fi
    done

    if ((${#claims[@]})); then
        find "${claims[@]}" -maxdepth 0 -printf '%h claim %l\n' || return
    fi
    if ((${#scheduler_logs[@]})); then
        LC_ALL=C grep -aHiE "$scheduler_notice_pattern|$out_of_memory_pattern" "${scheduler_logs[@]}" |
            LC_ALL=C sed 's|/scheduler\.log:| note |'
    fi
}

# read_samples COUNT NAME...
# Prints `NAME RANK LINE` for the last COUNT samples of each node.
read_samples() {
    local name file line lines
    enter_root || return
    for name in "${@:2}"; do
        for file in "$name"/samples.*[0-9]; do
            [[ -f $file && ! -L $file ]] || continue
            mapfile -t -n 1000 lines <"$file" || continue
            for line in "${lines[@]:(${#lines[@]} > $1 ? ${#lines[@]} - $1 : 0)}"; do echo "$name ${file##*.} ${line:0:1000}"; done
        done
    done
}

# block_start NAME
# Takes the claim unless a job already has it, so that no further copy can start. Fails if nobody then holds the claim.
block_start() {
    [[ -d $1 ]] || mkdir -m 700 -- "$1"
    [[ -L $1/claim ]] || ln -s stopped "$1/claim" 2>/dev/null
    if [[ ! -L $1/claim ]]; then
        echo "the claim in $root/$1 cannot be taken" >&2
        return 1
    fi
}

# prepare_cancels NAME...
# Runs once, before all of a call's cancels and withdrawals. It prints nothing, because each of those reports what fails.
prepare_cancels() {
    local name
    enter_root || return
    for name; do block_start "$name"; done
    scheduler_prepare_cancels
    cancel_stopped_elements "$@"
} >/dev/null 2>&1

# cancel_attempt NAME [ID]
# The claim is taken first, because a cancel races with the start of a job that is still pending. The job is cancelled
# even if the claim cannot be taken, but the operation then fails so that the gateway repeats it.
cancel_attempt() {
    enter_root || return
    block_start "$1"
    cancel_native_jobs "$@" && [[ -L $1/claim ]]
}

# withdraw_attempt NAME [ID]
# Ends by printing `withdrawn`, unless a native job holds the claim and has therefore started.
withdraw_attempt() {
    local owner
    enter_root || return
    block_start "$1" || return
    owner=$(readlink -- "$1/claim") || return
    if [[ $owner == stopped ]]; then
        cancel_native_jobs "$@" && echo withdrawn
    fi
}

# fail_attempt NAME LOG
# Leaves what a wrapper would that has printed LOG and failed.
fail_attempt() {
    local size
    { enter_root && [[ -f $1/job ]] && block_start "$1" && printf %s "$2" >"$1/log"; } || return "$exit_not_submitted"
    size=$(wc -c <"$1/log")
    printf 'start 0 %(%s)T\nexit %(%s)T 1 %s\n' -1 -1 "$size" >"$1/status" || return "$exit_not_submitted"
}

# in_cache COMMAND ARGUMENT...
# Runs a command of the account's cache. Only the cache's own directory is private, so that copies get the usual modes.
in_cache() {
    enter_root && { [[ -d cache ]] || mkdir -m 700 cache || [[ -d cache ]]; } || return
    (cd cache && umask 022 && tolvo_cache "$@")
}

# find_port NAME VARIABLE
# Prints the port's line in the file `ports` without its variable, unless nothing listens at that address.
find_port() {
    local variable host port relayed
    enter_root || return
    [[ -f $1/ports ]] || return 0

    while read -r variable host port relayed; do
        [[ $variable == "$2" ]] || continue
        # shellcheck disable=SC2016 # The inner shell expands the parameters.
        if [[ $host == - ]] || timeout 5 bash -c ': <"/dev/tcp/$0/$1"' "$host" "$port"; then
            echo "$host $port $relayed"
        fi
    done <"$1/ports"
}
