# shellcheck shell=sh
# Lets one of several jobs do something while the others wait for it. It needs no file locks, which some cluster file
# systems lack, and no clocks that agree. Its names begin with `tolvo_`, because the job's variables are set already.

tolvo_heartbeat_seconds=2
# NFS clients may show an old version of a file for a minute.
tolvo_max_silent_seconds=120
# A job fails when it has waited for more tries than this that went silent.
tolvo_max_killed_tries=2

# tolvo_beat RUN: shows that this process is alive, and ends the run if it dies.
tolvo_beat() {
    trap 'true >"$1/ended"; exit' TERM HUP INT
    tolvo_beats=0
    while kill -0 $$; do
        echo $((tolvo_beats += 1)) >"$1/beat"
        sleep $tolvo_heartbeat_seconds
    done
    true >"$1/ended"
} </dev/null >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&-

# tolvo_try RUN FUNCTION: runs the function, and keeps its output in the file `log`.
tolvo_try() {
    tolvo_beat "$1" &
    tolvo_beater=$!
    { ("$2" "$1") </dev/null 2>&1; echo $? >"$1/code"; } | tee "$1/log"
    { kill -KILL $tolvo_beater && wait $tolvo_beater; } 2>/dev/null

    tolvo_result=$(cat "$1/code")
    if [ "$tolvo_result" = 0 ] && ln -s "${1##*/}" "${1%/*}/ready"; then return 0; fi
    # A signal says nothing about the next try, so the jobs that wait do not fail with this one.
    [ "${tolvo_result:-255}" -gt 128 ] || true >"$1/failed"
    true >"$1/ended"
    rm -rf "$1/content"
    [ -L "${1%/*}/ready" ]
}

# tolvo_run_once DIRECTORY FUNCTION
# Succeeds once FUNCTION has succeeded in any job, and `DIRECTORY/ready` is a link to the directory of that run.
#
# Each try has a numbered directory, which FUNCTION gets as its argument. Whoever creates that directory has the lock.
# If a try fails, so do the jobs that have waited for it, and they print its log. A later job tries again.
tolvo_run_once() {
    tolvo_awaited='' tolvo_last_beat='' tolvo_silent=0 tolvo_killed=0
    mkdir -p "$1" || return
    until [ -L "$1/ready" ]; do
        tolvo_number=1
        while [ -d "$1/$tolvo_number" ]; do tolvo_number=$((tolvo_number + 1)); done
        tolvo_last=$1/$((tolvo_number - 1))
        [ "$tolvo_awaited" = "$tolvo_last" ] || tolvo_silent=0
        if [ $tolvo_silent -ge $tolvo_max_silent_seconds ] && [ $((tolvo_killed += 1)) -gt $tolvo_max_killed_tries ]; then
            echo "tolvo: the jobs that tried this before were killed, perhaps for lack of memory"
            return 1
        fi

        if [ -d "$tolvo_last" ] && [ ! -e "$tolvo_last/ended" ] && [ $tolvo_silent -lt $tolvo_max_silent_seconds ]; then
            tolvo_awaited=$tolvo_last
            tolvo_this_beat="$tolvo_last $(cat "$tolvo_last/beat" 2>/dev/null)"
            [ "$tolvo_this_beat" = "$tolvo_last_beat" ] || tolvo_silent=0
            tolvo_last_beat=$tolvo_this_beat
        elif [ "$tolvo_awaited" = "$tolvo_last" ] && [ -e "$tolvo_last/failed" ]; then
            cat "$tolvo_last/log"
            return 1
        elif tolvo_refusal=$(LC_ALL=C mkdir "$1/$tolvo_number" 2>&1); then
            rm -rf "$tolvo_last/content"
            tolvo_try "$1/$tolvo_number" "$2"
            return
        else
            case $tolvo_refusal in *'File exists'*) tolvo_silent=0 ;; *) echo "$tolvo_refusal" && return 1 ;; esac
        fi
        sleep 1
        tolvo_silent=$((tolvo_silent + 1))
    done
}
