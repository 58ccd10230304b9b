# shellcheck shell=bash
# Submits, cancels and cleans up native arrays. Every call includes this file after operations.sh.
#
# Each element has the ordinary directory of its attempt, with the file `element` added. That file holds
# `ARRAY INDEX EXTENT`, where EXTENT is `whole` if the array has all of the job's tasks. The array has a directory too:
#
#   job      the script that the scheduler runs, which goes on with the wrapper of the element's attempt
#   INDEX    a symlink to the directory of that attempt, until the attempt is cleaned up
#
# The file login_host.sh of a scheduler with arrays must define:
#
#   scheduler_submit_array ARRAY OPTION...      submits `ARRAY/job`, and prints the scheduler's reply
#   scheduler_cancel_elements ARRAY INDICES     cancels these elements of every copy of the array; commas separate them

declare root exit_not_submitted
# The attempts whose elements this call has cancelled already.
declare -A cancelled_elements=()

# submit_array ARRAY EXPIRY EXTENT ELEMENTS OPTION...
# ELEMENTS has a word `INDEX:NAME` for each attempt. Nothing is submitted unless all of them could be.
submit_array() {
    local array=$1 element index name
    enter_root || return "$exit_not_submitted"
    [[ -d $array ]] || mkdir -m 700 -- "$array" || return "$exit_not_submitted"

    for element in $4; do
        index=${element%%:*}
        name=${element#*:}
        {
            [[ -f $name/job && ! -L $name/claim ]] && echo "$array $index $3" >"$name/element" &&
                { [[ -L $array/$index ]] || ln -s -- "../$name" "$array/$index"; }
        } || return "$exit_not_submitted"
    done

    # shellcheck disable=SC2016 # The script expands these. Its exit code is the wrapper's for an unusable directory.
    {
        printf '#!/bin/bash\nsource %q/"${SLURM_ARRAY_TASK_ID:-${PBS_ARRAY_INDEX:-$PBS_ARRAYID}}"/job\nexit 96\n' \
            "$root/$array" >"$array/job.$BASHPID" && mv -- "$array/job.$BASHPID" "$array/job"
    } || return "$exit_not_submitted"

    check_expiry "$2" || return "$exit_not_submitted"
    scheduler_submit_array "$array" "${@:5}"
}

# cancel_stopped_elements NAME...
# Cancels those of the attempts that are elements and have been kept from starting, with one request for each array.
cancel_stopped_elements() {
    local name array index claims=()
    local -A indices=() names=()
    for name; do
        if [[ -f $name/element ]]; then claims+=("$name/claim"); fi
    done
    ((${#claims[@]})) || return 0

    while read -r name; do
        read -r array index _ <"$name/element" || continue
        indices[$array]+=,$index
        names[$array]+=" $name"
    done < <(find "${claims[@]}" -maxdepth 0 -lname stopped -printf '%h\n')
    for array in "${!indices[@]}"; do
        scheduler_cancel_elements "$array" "${indices[$array]#,}" || continue
        for name in ${names[$array]}; do cancelled_elements[$name]=yes; done
    done
}

# cancel_native_jobs NAME [ID]
# An attempt that was submitted several times may have both an element and a job of its own.
cancel_native_jobs() {
    local array index
    if [[ -f $1/element && -z ${cancelled_elements[$1]} ]]; then
        read -r array index _ <"$1/element" && scheduler_cancel_elements "$array" "$index" || return
    fi
    [[ -f $1/element && ! -f $1/submitted-alone ]] || scheduler_cancel "$@"
}

# leave_array NAME
# Removes the attempt from its array's directory, and that directory with its last element.
leave_array() {
    local array index others
    [[ -f $1/element ]] && read -r array index _ <"$1/element" || return 0
    # The job can write to that file.
    [[ $array =~ ^tolvo-[0-9a-z]+-a[0-9]+-[0-9a-z]+$ && $index =~ ^[0-9]+$ ]] || return 0

    rm -f -- "$array/$index" "$array/scheduler.log-$index" || return
    others=("$array"/[0-9]*)
    [[ -L ${others[0]} ]] || rm -rf -- "$array"
}
