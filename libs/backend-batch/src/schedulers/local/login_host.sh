# shellcheck shell=bash disable=SC2034 # The shared operations read the two scheduler_ variables.
# A minimal scheduler for the gateway's own machine. The shared operations.sh describes the scheduler_ functions.
#
# A job that waits has no process. It is a file in the queue of its slot group, and its native id is `waiting-NUMBER`.
# Each submission and each poll starts the jobs at the front of a queue, for as long as there are slots for them.
#
# A job that has started is a session of its own, so it outlives the gateway. Its native id is the process id of the
# session's leader. That process holds a lock on each of the job's slots, so they are freed however the job ends.
#
#   queue.lock                the last NUMBER given to a job; whoever adds or starts jobs holds a lock on this file
#   queue/GROUP/NUMBER.NAME   a waiting job, with the line `CAPACITY NEEDED SECONDS`
#   slots/GROUP/INDEX         a slot, with the line `NAME ID` of the job that took it last
#   NAME/copy.ID              exists once a copy of the attempt has a process, and is not empty once that copy runs
#
# A job that version 0.1 submitted waits as a process. It has the file NAME/waited.ID, and holds a lock on
# slots/GROUP/turn when it is next. Such jobs are older than any in the queue, so they go first.

declare exit_not_submitted

scheduler_notice_pattern='\*\*\* JOB'
scheduler_kill_message=''

# Kills every process group in this session except that of the caller.
kill_other_process_groups() {
    local file stat group session
    for file in /proc/[0-9]*/stat; do
        read -r stat 2>/dev/null <"$file" || continue
        read -r _ _ group session _ <<<"${stat##*) }"
        if [[ $session == "$$" && $group != "$$" ]]; then
            kill -KILL -- "-$group" 2>/dev/null
        fi
    done
}

# supervise_job NAME SECONDS SLOT_DESCRIPTOR...
# Runs as the leader of the session. It holds the slots, runs the wrapper, and enforces the time limit of SECONDS.
supervise_job() {
    local wrapper_pid lock
    trap : TERM
    echo running >>"$1/copy.$$"

    # Busy jobs must not delay the gateway. Where Linux divides the CPU among sessions, only the second setting counts.
    { renice -n 5 -p $$ && echo 5 >/proc/self/autogroup; } >/dev/null 2>&1

    (
        trap - INT QUIT
        for lock in "${@:3}"; do exec {lock}>&-; done
        TOLVO_NATIVE_ID=$$ exec bash -l "$1/job"
    ) &
    wrapper_pid=$!
    (sleep "$2" && echo "*** JOB $$ CANCELLED DUE TO TIME LIMIT ***" && kill -TERM 0) &
    wait "$wrapper_pid"

    # After SIGTERM the job has five seconds to exit. Then it is killed, with every process that it started.
    for _ in {1..50}; do
        kill -0 "$wrapper_pid" 2>/dev/null || break
        sleep 0.1
    done
    kill_other_process_groups
    kill -KILL 0
}

# is_alive NAME ID
# The command line is checked, because process ids are reused.
is_alive() {
    local arguments
    mapfile -d '' arguments 2>/dev/null <"/proc/$2/cmdline" && [[ " ${arguments[*]} " == *" $1 "* ]]
}

# find_live_ids NAME
# Sets `live_ids` to the ids of the attempt's copies that have a process.
find_live_ids() {
    local copy
    live_ids=()
    for copy in "$1"/copy.*; do
        if [[ -e $copy ]] && is_alive "$1" "${copy##*.}"; then live_ids+=("${copy##*.}"); fi
    done
}

# is_slot_taken FILE
# Only the slot's lock can prove that it is free, but testing a lock costs a process.
is_slot_taken() {
    local name id
    read -r name id 2>/dev/null <"$1" && is_alive "$name" "$id"
}

# may_have_room GROUP CAPACITY NEEDED
may_have_room() {
    local index free=0
    for ((index = 0; index < $2 && free < $3; index++)); do
        is_slot_taken "slots/$1/$index" || free=$((free + 1))
    done
    ((free >= $3))
}

# lock_slots GROUP CAPACITY NEEDED
# Adds the descriptors of the locked slots to `slot_locks`, and their files to `slot_files`. Fails if too few are free.
lock_slots() {
    local turn index file lock
    [[ -d slots/$1 ]] || mkdir -p -- "slots/$1" || return
    exec {turn}>>"slots/$1/turn" && flock -n "$turn" || return

    for ((index = 0; index < $2 && ${#slot_locks[@]} < $3; index++)); do
        file=slots/$1/$index
        if is_slot_taken "$file"; then continue; fi
        exec {lock}>>"$file" || return
        if flock -n "$lock"; then
            slot_locks+=("$lock")
            slot_files+=("$file")
        else
            exec {lock}>&-
        fi
    done
    exec {turn}>&-
    ((${#slot_locks[@]} >= $3))
}

# start_job NAME GROUP CAPACITY NEEDED SECONDS
# Prints the new job's id, or fails if the job must go on waiting. It must run in a subshell, whose exit frees the slots
# of a job that has not started.
start_job() {
    local slot_locks=() slot_files=() program file
    # The job must not inherit the lock on the queue, which the parent shell still holds.
    exec {queue_lock}>&-
    lock_slots "$2" "$3" "$4" || return
    : >>"$1/scheduler.log" || return

    program="$(declare -f kill_other_process_groups supervise_job); supervise_job \"\$@\" </dev/null"
    # Bash makes a background command ignore SIGINT and SIGQUIT, and the job would inherit that.
    (trap - INT QUIT && exec setsid bash -s -- "$1" "$5" "${slot_locks[@]}") <<<"$program" >>"$1/scheduler.log" 2>&1 &
    : >>"$1/copy.$!"
    for file in "${slot_files[@]}"; do echo "$1 $!" >"$file"; done
    echo $!
}

# Takes the lock on the queue, and holds it until the operation's shell exits.
lock_queue() {
    exec {queue_lock}>>queue.lock || return
    if ! flock -w 20 "$queue_lock"; then
        echo "the queue of waiting jobs is locked" >&2
        return 1
    fi
}

# start_waiting_jobs GROUP
# Starts jobs in the order of their submission, and adds their ids to `started_ids`. No job passes one that has to wait,
# so that a large job cannot starve. The caller must hold the lock on the queue.
start_waiting_jobs() {
    local entry name capacity needed seconds id
    for entry in "queue/$1"/*.*; do
        [[ -e $entry ]] || continue
        name=${entry##*.}

        # An attempt is dropped if it was cleaned up or stopped, or if another copy of it has run.
        if [[ -f $name/task && ! -L $name/claim ]] && read -r capacity needed seconds <"$entry"; then
            may_have_room "$1" "$capacity" "$needed" || break
            id=$(start_job "$name" "$1" "$capacity" "$needed" "$seconds") || break
            started_ids[$name]=$id
        fi
        # The entry is removed last, so that a concurrent poll finds the job in one place or the other.
        rm -f -- "$entry"
    done
}

# add_to_queue NAME GROUP CAPACITY NEEDED SECONDS
# Sets `number` to the job's number in the queue. The caller must hold the lock on the queue.
add_to_queue() {
    local entries=("queue/$2"/*".$1")
    if [[ -s ${entries[0]} ]]; then
        number=${entries[0]##*/}
        number=${number%.*}
        return 0
    fi

    read -r number <queue.lock
    [[ $number =~ ^[0-9]{12}$ ]] || number=0
    # Numbers have a fixed width, so that file names sort in their order, and so that no truncation can lose the last.
    printf -v number '%012d' $((10#$number + 1))
    echo "$number" 1<>queue.lock || return

    [[ -d queue/$2 ]] || mkdir -p -- "queue/$2" || return
    if ! echo "$3 $4 $5" >"queue/$2/$number.$1"; then
        rm -f -- "queue/$2/$number.$1"
        return 1
    fi
}

# remove_from_queue NAME
remove_from_queue() {
    local entries=(queue/*/*/*".$1")
    [[ ! -e ${entries[0]} ]] || rm -f -- "${entries[@]}"
}

# The pools come from the configuration, so the only query tests that jobs can be started.
scheduler_query() {
    hash flock setsid
}

# scheduler_submit NAME GROUP CAPACITY NEEDED SECONDS
scheduler_submit() {
    local queue_lock number
    local -A started_ids=()
    lock_queue && add_to_queue "$@" || return "$exit_not_submitted"
    start_waiting_jobs "$2"
    echo "${started_ids[$1]:-waiting-$((10#$number))}"
}

# scheduler_list NAME...
# Prints lines of the form `NAME ID starting|pending|running`, and then starts the waiting jobs that now have room. The
# number of processes that it needs does not depend on the number of jobs that it lists.
scheduler_list() {
    local directory entries entry name id state live_ids queue_lock group groups=()
    local -A waiting_numbers=() started_ids=()
    enter_root || return

    for directory in queue/*/*; do
        entries=("$directory"/*.*)
        [[ ${entries[0]} != *'*' ]] || continue
        groups+=("${directory#queue/}")
        for entry in "${entries[@]#"$directory/"}"; do
            waiting_numbers[${entry#*.}]=${entry%%.*}
        done
    done

    for name; do
        if [[ -n ${waiting_numbers[$name]} ]]; then
            echo "$name waiting-$((10#${waiting_numbers[$name]})) pending"
            # Searching for other copies is the slowest step, and matters only if one of them has the claim.
            [[ -L $name/claim ]] || continue
        fi
        find_live_ids "$name"
        for id in "${live_ids[@]}"; do
            state=starting
            if [[ -e $name/waited.$id ]]; then state=pending; fi
            if [[ -s $name/copy.$id ]]; then state=running; fi
            echo "$name $id $state"
        done
    done

    if ((${#groups[@]})) && lock_queue; then
        for group in "${groups[@]}"; do start_waiting_jobs "$group"; done
    fi
    return 0
}

scheduler_prepare_cancels() { :; }

# scheduler_cancel NAME [ID]
scheduler_cancel() {
    local id live_ids
    remove_from_queue "$1" || return
    find_live_ids "$1"
    for id in "${live_ids[@]}"; do
        kill -TERM -- "-$id" 2>/dev/null || :
    done
}

# scheduler_remove_files NAME
scheduler_remove_files() {
    remove_from_queue "$1" && rm -f -- "$1"/{copy,waited}.[0-9]*
}

# scheduler_list_software SECONDS SCRIPT
scheduler_list_software() {
    timeout "$1" bash -lc "$2"
}

# scheduler_enter_job ID NODE IS_TERMINAL COMMAND...
scheduler_enter_job() {
    exec "${@:4}"
}
