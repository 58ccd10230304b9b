#!/usr/bin/env bash
# A stand-in for qsub, qstat, qselect, qdel, pbsdsh and pbsnodes. It acts as the command that it is named as.
# It really runs each job's script in a login shell and, like PBS, delivers the output only when the job ends.
# It has no scheduler: a job starts at once, unless it is held or can never run.
#
# PBS_STANDIN is the server's directory. The `settings` file there sets `dialect` (torque or openpbs) and
# `history` (1 if the server remembers finished jobs). Each job is a directory with one file per attribute.
set -euo pipefail
server=${PBS_STANDIN:?}
declare dialect history
# shellcheck source=/dev/null
source "$server/settings"
current_user=$(id -un)

# by_dialect TORQUE OPENPBS: prints the argument for this server's dialect.
by_dialect() { if [[ $dialect == torque ]]; then echo "$1"; else echo "$2"; fi; }
# fail STATUS MESSAGE
fail() {
    echo "$2" >&2
    exit "$1"
}

# set_attribute ID ATTRIBUTE VALUE: writes the attribute atomically.
set_attribute() {
    local temporary=$server/jobs/$1/.$2.$BASHPID
    echo "$3" >"$temporary" && mv "$temporary" "$server/jobs/$1/$2"
}
get_attribute() { cat "$server/jobs/$1/$2" 2>/dev/null; }
is_finished() { [[ $(get_attribute "$1" job_state) == [CF] ]]; }
is_known() { [[ -e $server/jobs/$1/job_state ]] && { ((history)) || ! is_finished "$1"; }; }
# Torque hides a job from everybody but its owner.
is_hidden() { [[ $dialect == torque && $(get_attribute "$1" Job_Owner) != "$current_user@"* ]]; }
mark_finished() { set_attribute "$1" job_state "$(by_dialect C F)"; }

# run_job ID WALLTIME_SECONDS OUTPUT_FILE SHELL [ARRAY_INDEX]: runs the job until it ends, is deleted or exceeds its
# walltime.
run_job() {
    local job=$server/jobs/$1 status='' shell
    (umask 077 && : >"$job/.spool" && cd && exec env -i HOME="$HOME" USER="$current_user" PATH=/bin:/usr/bin SHELL="$4" \
        ${5:+"$(by_dialect PBS_ARRAYID PBS_ARRAY_INDEX)=$5"} PBS_JOBID="$1" PBS_NODEFILE="$job/.nodes" setsid "$4" -l <<<"$job/.script" >>"$job/.spool" 2>&1) &
    shell=$!
    set_attribute "$1" "$(by_dialect start_count run_count)" 1
    set_attribute "$1" job_state R
    SECONDS=0
    while kill -0 "$shell" 2>/dev/null && [[ ! -e $job/.deleted ]] && ((SECONDS <= $2)); do sleep 0.1; done
    if ((SECONDS > $2)); then
        echo "=>> PBS: job killed: walltime $SECONDS exceeded limit $2" >>"$job/.spool"
        status=$(by_dialect -11 -29)
    fi
    ! kill -0 "$shell" 2>/dev/null || kill -TERM -- "-$shell" || true
    wait "$shell" || : "${status:=$?}"
    [[ $status != 143 || ! -e $job/.deleted ]] || status=271
    # As in real PBS, the job's remaining processes are killed as soon as its shell exits.
    pkill -KILL --session "$shell" || true
    cp "$job/.spool" "$3" || true
    set_attribute "$1" "$(by_dialect exit_status Exit_status)" "${status:-0}"
    mark_finished "$1"
}

qsub() {
    local option name=STDIN output=/dev/null held=0 seconds=21600 cpus=1 nodes=1 shell=bash number
    local indices='' rerunnable=y index
    while getopts "A:N:S:hj:l:m:o:p:q:r:$(by_dialect t: J:)" option; do
        [[ ! $option:${OPTARG:-} =~ ^l:(select|nodes)=([0-9]+) ]] || nodes=${BASH_REMATCH[2]}
        case $option:${OPTARG:-} in
        N:*) name=$OPTARG ;;
        S:*) shell=$OPTARG ;;
        o:*) output=$OPTARG ;;
        h:*) held=1 ;;
        r:*) rerunnable=$OPTARG ;;
        t:*) indices=$(expand_ranges "$OPTARG") ;;
        J:*)
            [[ $OPTARG =~ ^([0-9]+)-([0-9]+):([0-9]+)$ && ${BASH_REMATCH[1]} != "${BASH_REMATCH[2]}" ]] || fail 2 "qsub: illegal -J value"
            indices=$(seq "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]}" "${BASH_REMATCH[2]}")
            ;;
        # Some sites wrap qsub in a script of their own, which explains a refusal on stdout.
        A:spent) printf '%s\n' ----- 'The project has no hours left.' ----- && exit 1 ;;
        q:batch) ;;
        q:*) fail "$(by_dialect 172 170)" "$(by_dialect "qsub: submit error (Unknown queue MSG=requested queue not found)" "qsub: Unknown queue")" ;;
        l:walltime=*) seconds=$(awk -F'[=:]' '{ print $2 * 3600 + $3 * 60 + $4 }' <<<"$OPTARG") ;;
        l:select=*) [[ ! $OPTARG =~ ncpus=([0-9]+) ]] || cpus=${BASH_REMATCH[1]} ;;
        \?:*) exit 2 ;;
        esac
    done
    [[ -z $indices || $dialect$rerunnable != openpbsn ]] || fail 2 "qsub: cannot submit non-rerunable Array Job"
    # The job's number is its line number in the accounting file.
    # shellcheck disable=SC2094 # The lock orders the write and the read.
    number=$({ flock 9 && echo "$name" >&9 && wc -l <"$server/accounting"; } 9>>"$server/accounting")
    [[ -n $indices ]] || create_job "$number" "$name" "$output" '' "$@"
    for index in $indices; do
        create_job "${number}[$index]" "$(by_dialect "$name-$index" "$name")" \
            "$(by_dialect "$output-$index" "${output//^array_index^/$index}")" "$index" "$@"
    done
    echo "$number${indices:+[]}.head.cluster.test"
}

# expand_ranges LIST: prints each number of a list such as 1-3,7.
expand_ranges() {
    local range
    for range in ${1//,/ }; do seq "${range%-*}" "${range#*-}"; done
}

# create_job NUMBER NAME OUTPUT_FILE ARRAY_INDEX QSUB_ARGUMENT...: reads the other settings from the variables of `qsub`.
create_job() {
    local id=$1.head.cluster.test name=$2 output=$3 index=$4
    shift 4
    mkdir "$server/jobs/$id"
    install -m 700 /dev/stdin "$server/jobs/$id/.script" < <(cat "${@:OPTIND}")
    seq -f node%g "$nodes" | sed p >"$server/jobs/$id/.nodes"
    set_attribute "$id" Job_Name "$name"
    set_attribute "$id" Output_Path "head.cluster.test:$output"
    set_attribute "$id" Job_Owner "$current_user@head.cluster.test"
    set_attribute "$id" "$(by_dialect submit_args Submit_arguments)" "${*:1:OPTIND-1}"
    if ((held)); then
        set_attribute "$id" job_state H
    elif ((cpus > 12)); then
        set_attribute "$id" comment "Can Never Run: Insufficient amount of resource: ncpus (R: $cpus A: 12 T: 12)"
        set_attribute "$id" job_state Q
    else
        set_attribute "$id" job_state Q
        touch "$server/jobs/$id/.started"
        setsid --fork "$0" --run "$id" "$seconds" "$output" "$shell" "$index" </dev/null >/dev/null 2>&1
    fi
}

# Prints a job as `qstat -f` does, with long lines wrapped.
print_job() {
    local file state
    state=$(get_attribute "$1" job_state)
    echo "Job Id: $1"
    for file in "$server/jobs/$1"/*; do
        if [[ $file == */job_state ]]; then echo "    job_state = $state"; else echo "    ${file##*/} = $(<"$file")"; fi
    done | sed -E 's/^(.{78})(.)/\1\n\t\2/'
    echo
}

qstat() {
    local status=0 wants_history=0 id ids=() element
    case $1 in
    --version) exec cat "$server/version" ;;
    -Bf) exec cat "$server/server" ;;
    -Qf) exec cat "$server/queues" ;;
    -x) wants_history=1 && shift ;;
    esac
    [[ $1 != -t ]] || shift
    [[ $1 == -f && $wants_history$dialect != 1torque ]] || fail 2 "qstat: the stand-in knows only the full listing"
    for id in "${@:2}"; do
        if [[ $id != *'[]'* ]]; then ids+=("$id") && continue; fi
        for element in "$server/jobs/${id%%]*}"*; do ids+=("${element##*/}"); done
    done
    for id in "${ids[@]}"; do
        if ((wants_history && !history)); then
            echo "qstat: PBS is not configured to maintain job history $id" >&2
        elif ! is_known "$id"; then
            status=153 && echo "qstat: Unknown Job Id $(by_dialect 'Error ' '')$id" >&2
        elif is_hidden "$id"; then
            status=159 && echo "qstat: Unauthorized Request  $id" >&2
        elif [[ $dialect == openpbs ]] && ((!wants_history)) && is_finished "$id"; then
            status=35 && echo "qstat: $id Job has finished, use -x or -H to obtain historical job information" >&2
        else
            print_job "$id"
        fi
    done
    exit "$status"
}

# qselect [-x] -u USER (-N NAME | -s STATES)
qselect() {
    local wants_history=0 attribute=Job_Name pattern file id
    [[ $1 != -x ]] || { wants_history=1 && shift; }
    ((history || !wants_history)) || fail 0 "qselect: PBS is not configured to maintain job history"
    pattern=(-F -- "$4")
    if [[ $3 == -s ]]; then
        [[ $4 =~ ^[$(by_dialect CEHQRTW BEFHMQRSTUWX)]+$ ]] || fail 2 "qselect: illegal -s value"
        attribute=job_state
        pattern=("[$4]")
    fi
    while read -r file; do
        id=$(basename "${file%/*}")
        if ! is_known "$id" || is_hidden "$id" || [[ $(get_attribute "$id" Job_Owner) != "$2@"* ]]; then continue; fi
        # OpenPBS selects an array, and not its elements.
        if [[ $dialect == torque ]]; then echo "$id"; elif ((wants_history)) || ! is_finished "$id"; then echo "${id/\[*\]/[]}"; fi
    done < <(grep -rlsx --include="$attribute" "${pattern[@]}" "$server/jobs") | sort -u
}

# qdel (ID... | -t INDICES ARRAY)
qdel() {
    local id index ids=() status=0
    if [[ $dialect$1 == torque-t ]]; then
        for index in $(expand_ranges "$2"); do ids+=("${3/'[]'/[$index]}"); done
        set -- "${ids[@]}"
    fi
    for id; do (delete_job "$id") || status=$?; done
    exit "$status"
}

delete_job() {
    is_known "$1" || fail 153 "qdel: $(by_dialect 'nonexistent job id:' 'Unknown Job Id') $1"
    ! is_finished "$1" || fail "$(by_dialect 170 35)" \
        "qdel: $(by_dialect 'Request invalid for state of job MSG=invalid state for job - COMPLETE' 'Job has finished') $1"
    if [[ -e $server/jobs/$1/.started ]]; then touch "$server/jobs/$1/.deleted"; else mark_finished "$1"; fi
}

# pbsdsh -n LINE -- COMMAND...: like the real command, it forwards SIGTERM but not the task's exit status.
pbsdsh() {
    local task
    env -i HOME="$HOME" PATH=/bin:/usr/bin PBS_JOBID="${PBS_JOBID:?}" STANDIN_NODE="$(sed -n "$(($2 + 1))p" "${PBS_NODEFILE:?}")" "${@:4}" &>/dev/null &
    task=$!
    trap 'kill "$task"; exit 1' TERM
    wait "$task" || echo "pbsdsh: task $2 exit status $?"
}

case ${0##*/}:${1:-} in
qsub:--run) run_job "${@:2}" ;;
pbsnodes:*) cat "$server/nodes" ;;
*) "${0##*/}" "$@" ;;
esac
