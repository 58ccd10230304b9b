# shellcheck shell=bash
# The part of the wrapper that stops a job with a checkpoint before its time limit, so that the job has time to save.
# Schedulers can send such a signal too, but not all of them, and Slurm may send it up to a minute early.

declare tolvo_dir tolvo_stop_after tolvo_forwarded_signals

# The gateway knows this code too, in case the wrapper's files are not visible yet.
# shellcheck disable=SC2034 # main.sh reads this variable.
tolvo_exit_time_limit=98

# Sets `tolvo_deadline`. All nodes count from the launcher's start.
tolvo_find_deadline() {
    local kind time
    while read -r kind _ time; do
        [[ $kind != start ]] || tolvo_deadline=$((time + tolvo_stop_after))
    done <"$tolvo_dir/status"
}

# tolvo_is_past_deadline SLACK_SECONDS
tolvo_is_past_deadline() {
    local now
    printf -v now '%(%s)T' -1
    [[ -n $tolvo_deadline ]] && ((now + $1 >= tolvo_deadline))
}

# tolvo_list_process_tree PID
tolvo_list_process_tree() {
    local child
    echo "$1"
    while IFS=/ read -r _ _ child _; do
        tolvo_list_process_tree "$child"
    done < <(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status)
}

# tolvo_stop_at_deadline PID
# Sends TERM to the command and all its descendants, and returns when they have all ended. A shell dies at once, but
# the program that it has started must be left to save.
tolvo_stop_at_deadline() {
    local never process processes
    trap '' "${tolvo_forwarded_signals[@]}"
    # Unlike `sleep`, `read` leaves no process behind when this one is killed.
    exec {never}<> <(:)
    until tolvo_is_past_deadline 0; do read -r -t 0.5 -u "$never"; done

    mapfile -t processes < <(tolvo_list_process_tree "$1")
    kill -TERM "${processes[@]}"
    for process in "${processes[@]}"; do
        while grep -qs '^State:[[:space:]]*[^[:space:]Z]' "/proc/$process/status"; do sleep 0.2; done
    done
} >/dev/null 2>&1 4<&-
