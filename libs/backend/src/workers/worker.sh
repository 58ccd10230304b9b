# shellcheck shell=sh
# shellcheck disable=SC2317 # The offers call most of these functions.
# The command of a worker, which runs one task after another. It needs only what BusyBox provides, and it starts as few
# processes as it can, because that is all that a short task costs. Its names begin with `tolvo_`, so that they do not
# collide with the job's variables.
#
# The arguments are DIRECTORY TOOLS SOURCE START IDLE_SECONDS [PROGRAM...]:
#
#   DIRECTORY   the worker's directory, which the gateway reads and writes too
#   TOOLS       the words in front of each utility that this script calls, or nothing for the system's own
#   SOURCE      the directory that each task gets a copy of, if any
#   START       where a task starts within its own directory, or nothing if all tasks share the current directory
#   PROGRAM     the job's script if it has one, perhaps after its interpreter
#
# Each task has a sequence number N. DIRECTORY holds:
#
#   offer       the gateway's commands, which call tolvo_run_task for each task that the worker may start
#   log.N       the task's log. Creating this file claims the task. The gateway withdraws a task by making a directory.
#   records     a line for each event. Times are in hundredths of a second since the epoch.
#                   ready TIME
#                   start N TIME
#                   exit N TIME CODE CAUSE HAS_FILES
#                   end
#   running     the current task, for the watchdog
#   current     the current task's directory
#   task.N      that directory after the task, if it holds files
#   stop.N      the gateway's request to stop the task
#   stopped.N   why the watchdog has stopped the task
#   ending      the worker has been told to stop

# Only bash can give a task a process group without a session of its own. PBS finds a job's processes by their session.
if [ -z "$2$BASH_VERSION" ] && command -v bash >/dev/null; then exec bash "$0" "$@"; fi

set +eu
tolvo_directory=$1 tolvo_tools=$2 tolvo_source=$3 tolvo_start=$4 tolvo_max_idle=$(($5 * 100))
shift 5
tolvo_program=$1 tolvo_script=$2
tolvo_job_path=$PATH
tolvo_shared_directory=$PWD
PATH=/usr/bin:/bin:$PATH

tolvo_grace=3000
# After a task's command has exited, the processes that it has left get this long to finish their output.
tolvo_output_grace=100
# A task starts only if this much of the allocation would be left after its time limit.
tolvo_end_margin=200

# An offer sets these. The times are in hundredths of a second, and empty if there is no limit.
tolvo_task_limit='' tolvo_end_time='' tolvo_has_outputs=''
tolvo_next=0 tolvo_has_run_a_task='' tolvo_is_prepared=''

tolvo_read_clock() {
    read -r tolvo_now _ </proc/uptime
    tolvo_now=$((${tolvo_now%.*} * 100 + 1${tolvo_now#*.} - 100 + tolvo_clock_offset))
}

# tolvo_read_process PID: sets `tolvo_parent` and `tolvo_group`.
tolvo_read_process() {
    read -r _ tolvo_name _ tolvo_parent tolvo_group _ 2>/dev/null <"/proc/$1/stat" || return
    # Only a name with a space needs the slow way.
    case $tolvo_name in *')') return 0 ;; esac
    read -r tolvo_stat 2>/dev/null <"/proc/$1/stat" || return
    # shellcheck disable=SC2086 # The fields must be split.
    set -- ${tolvo_stat##*) }
    tolvo_parent=$2 tolvo_group=$3
}

# tolvo_signal_task SIGNAL N PID
# Signals the task's process group, and the processes that have left that group but still have its variables.
tolvo_signal_task() {
    kill "-$1" "-$3" || kill "-$1" "$3"
    # With -F, some builds of BusyBox would search only the first variable.
    for tolvo_file in $($tolvo_tools grep -ls "TOLVO_WORKER_TASK=$tolvo_id-$$-$2-" /proc/[0-9]*/environ); do
        tolvo_file=${tolvo_file#/proc/}
        if tolvo_read_process "${tolvo_file%/*}" && [ "$tolvo_group" != "$3" ]; then kill "-$1" "${tolvo_file%/*}"; fi
    done
} 2>/dev/null

# tolvo_may_have_left_processes PID
# Searching all processes takes longer than a short task. Those that a task has left are newer than its command, and one
# of them has been adopted by an ancestor of the worker.
tolvo_may_have_left_processes() {
    kill -0 "-$1" 2>/dev/null && return
    read -r _ _ _ _ tolvo_newest </proc/loadavg
    [ "${tolvo_newest:-0}" -ge "$1" ] && [ $((tolvo_newest - $1)) -lt 200 ] || return 0
    while [ "$tolvo_newest" -gt "$1" ]; do
        if [ -e "/proc/$tolvo_newest" ] && tolvo_read_process "$tolvo_newest"; then
            case $tolvo_ancestors in *" $tolvo_parent "*) return 0 ;; esac
        fi
        tolvo_newest=$((tolvo_newest - 1))
    done
    return 1
}

# Runs beside the tasks. It stops the current one when that is due, and kills it if the worker itself is killed.
# `running` has the task's number, its process, a deadline, and after its exit the process that copies its output.
tolvo_watch() {
    trap '' TERM
    tolvo_signalled=''
    while :; do
        $tolvo_tools sleep 0.25
        read -r tolvo_number tolvo_process tolvo_deadline tolvo_copier <running
        tolvo_read_clock
        # Opening a directory makes NFS look for new files in it.
        true <.
        if ! tolvo_read_process $$ || [ ! -e "/proc/$$/cwd" ]; then
            [ -z "$tolvo_number" ] || tolvo_signal_task KILL "$tolvo_number" "$tolvo_process"
            exit
        elif [ -z "$tolvo_number" ]; then
            continue
        elif [ -n "$tolvo_copier" ]; then
            [ "$tolvo_now" -lt "$tolvo_deadline" ] || tolvo_signal_task KILL "$tolvo_number" "$tolvo_process"
            [ "$tolvo_now" -lt $((tolvo_deadline + 400)) ] || kill -KILL "$tolvo_copier"
        elif [ "$tolvo_signalled" = "$tolvo_number" ]; then
            [ "$tolvo_now" -lt "$tolvo_kill_time" ] || tolvo_signal_task KILL "$tolvo_number" "$tolvo_process"
        elif tolvo_find_reason_to_stop; then
            echo "$tolvo_cause" >"stopped.$tolvo_number"
            tolvo_signalled=$tolvo_number tolvo_kill_time=$((tolvo_now + tolvo_grace))
            tolvo_signal_task TERM "$tolvo_number" "$tolvo_process"
        fi
    done
}

tolvo_find_reason_to_stop() {
    if [ -e "stop.$tolvo_number" ]; then
        tolvo_cause=stopped
    elif [ -e ending ]; then
        tolvo_cause=interrupted
    elif [ "$tolvo_deadline" != none ] && [ "$tolvo_now" -ge "$tolvo_deadline" ]; then
        tolvo_cause=limit
    else
        return 1
    fi
}

# tolvo_end CODE [MESSAGE]
tolvo_end() {
    echo end >>records
    [ -z "$2" ] || echo "tolvo: the worker ends, since $2"
    kill -KILL "$tolvo_watchdog" 2>/dev/null
    exit "$1"
}

# tolvo_list_files [EXPRESSION...]
# Python's compiled modules are left out, because storing those alone would take longer than a short task.
tolvo_list_files() {
    $tolvo_tools find current -name __pycache__ -prune -o -print "$@" 2>&1
}

tolvo_prepare_directory() {
    [ -n "$tolvo_start" ] && [ -z "$tolvo_is_prepared" ] || return 0
    $tolvo_tools mkdir current || return
    if [ -n "$tolvo_source" ]; then
        $tolvo_tools cp -RPp "$tolvo_source/." current && tolvo_given_files=$(tolvo_list_files) || return
    fi
    tolvo_is_prepared=yes
}

# Succeeds if the task has left files that are to be collected. An empty directory serves the next task too.
tolvo_has_left_files() {
    if [ -n "$tolvo_source" ]; then
        tolvo_is_prepared=''
        [ -z "$tolvo_has_outputs" ] || return 0
        [ "$(tolvo_list_files ! -type d -newer began -print)" = "$tolvo_given_files" ] || return 0
        $tolvo_tools rm -rf current 2>/dev/null && return 1
        return 0
    fi
    for tolvo_file in current/* current/.[!.]* current/..?*; do
        if [ -e "$tolvo_file" ] || [ -L "$tolvo_file" ]; then tolvo_is_prepared=''; fi
    done
    [ -r current ] && [ -w current ] && [ -x current ] || tolvo_is_prepared=''
    [ -z "$tolvo_is_prepared" ]
}

# tolvo_exec_task NAME=VALUE... -- WORD...
# Replaces this process with the task's command.
tolvo_exec_task() {
    read -r tolvo_process _ </proc/self/stat
    echo "$tolvo_number $tolvo_process $tolvo_deadline" 1<>running
    if [ -n "$tolvo_start" ]; then cd "current/$tolvo_start"; else cd "$tolvo_shared_directory"; fi || exit 1

    PATH=$tolvo_job_path
    export TOLVO_WORKER_TASK="$tolvo_id-$$-$tolvo_number-"
    while [ "$1" != -- ]; do export "${1?}" && shift || exit 1; done
    shift
    set -- ${tolvo_program:+"$tolvo_program"} ${tolvo_script:+"$tolvo_script"} "$@"

    # Some builds of BusyBox would run a utility of their own in place of a program with the same name.
    tolvo_command=$1
    shift
    tolvo_search=$PATH:
    while [ "${tolvo_command#*/}" = "$tolvo_command" ]; do
        [ -n "$tolvo_search" ] || { printf 'tolvo: %s: command not found\n' "$tolvo_command" && exit 127; }
        tolvo_file=${tolvo_search%%:*}
        tolvo_file=${tolvo_file:-.}/$tolvo_command
        tolvo_search=${tolvo_search#*:}
        if [ -f "$tolvo_file" ] && [ -x "$tolvo_file" ]; then tolvo_command=$tolvo_file; fi
    done
    # shellcheck disable=SC2086 # The launcher is several words.
    exec $tolvo_launcher "$tolvo_command" "$@"
} </dev/null >output 2>&1

# Runs the task's command, and sets `tolvo_code`. A command in the background would ignore SIGINT, except under bash.
tolvo_run_command() {
    if [ -z "$BASH_VERSION" ]; then
        (tolvo_exec_task "$@")
        tolvo_code=$?
        read -r _ tolvo_process _ <running
        return
    fi
    set -m
    tolvo_exec_task "$@" &
    set +m
    tolvo_process=$!
    while wait "$tolvo_process"; tolvo_code=$? && [ -e ending ] && kill -0 "$tolvo_process"; do :; done
} 2>/dev/null

# tolvo_run_task N NAME=VALUE... -- WORD...
tolvo_run_task() {
    [ "$1" -ge "$tolvo_next" ] || return 0
    tolvo_number=$1 tolvo_next=$(($1 + 1))
    shift
    [ ! -e ending ] || tolvo_end 143
    tolvo_prepare_directory || tolvo_end 1 "it cannot make a directory for a task"

    tolvo_read_clock
    tolvo_deadline=none
    [ -z "$tolvo_task_limit" ] || tolvo_deadline=$((tolvo_now + tolvo_task_limit))
    if [ -n "$tolvo_has_run_a_task" ] && [ -n "$tolvo_end_time" ] && [ "$tolvo_deadline" != none ] &&
        [ $((tolvo_deadline + tolvo_end_margin)) -gt "$tolvo_end_time" ]; then
        tolvo_end 0 "another task might not end within its allocation"
    fi

    if ! true 2>/dev/null >"log.$tolvo_number"; then
        true <.
        [ -d "log.$tolvo_number" ] && return
        tolvo_end 1 "it cannot create a task's log"
    fi
    echo "start $tolvo_number $tolvo_now" >>records || tolvo_end 1 "it cannot write its records"
    tolvo_has_run_a_task=yes

    # The output passes through a pipe, because `echo >/dev/stderr` would truncate a file.
    (trap '' TERM && exec $tolvo_tools cat <output >>"log.$tolvo_number") &
    tolvo_copier=$!
    tolvo_run_command "$@"

    tolvo_read_clock
    tolvo_cause=own
    # A command that is told to stop may exit with 0.
    [ ! -e ending ] || tolvo_cause=interrupted
    echo "$tolvo_number $tolvo_process $((tolvo_now + tolvo_output_grace)) $tolvo_copier" 1<>running
    [ ! -e "stopped.$tolvo_number" ] || read -r tolvo_cause <"stopped.$tolvo_number"
    if ! wait "$tolvo_copier" && ! wait "$tolvo_copier"; then
        # Whatever still holds the pipe must not write to the next task's log.
        $tolvo_tools rm -f output && $tolvo_tools mkfifo output
    fi 2>/dev/null
    if tolvo_may_have_left_processes "$tolvo_process"; then tolvo_signal_task KILL "$tolvo_number" "$tolvo_process"; fi
    echo 1<>running
    # A scheduler signals all processes of an allocation in no fixed order, so the worker's own signal may still come.
    case $tolvo_cause.$tolvo_code in
        own.137 | own.143)
            [ -e ending ] || $tolvo_tools sleep 0.5
            [ ! -e ending ] || tolvo_cause=interrupted
            ;;
    esac

    tolvo_has_files=$tolvo_has_outputs
    if [ -n "$tolvo_start" ] && tolvo_has_left_files; then
        tolvo_has_files=yes
        [ ! -e current ] || $tolvo_tools mv current "task.$tolvo_number"
    fi
    echo "exit $tolvo_number $tolvo_now $tolvo_code $tolvo_cause ${tolvo_has_files:-no}" >>records
}

# tolvo_remove_tasks LIMIT [N...]
# Removes what is left of the tasks before LIMIT, except the files of those that are named. A withdrawal stays.
tolvo_remove_tasks() {
    tolvo_limit=$1
    shift
    tolvo_kept=" $* " tolvo_files='' tolvo_directories=''
    for tolvo_file in log.* stop.* stopped.* task.*; do
        [ "${tolvo_file#*.}" -lt "$tolvo_limit" ] || continue
        case $tolvo_file in
            task.*) [ "${tolvo_kept#* "${tolvo_file#*.}" }" != "$tolvo_kept" ] || tolvo_directories="$tolvo_directories $tolvo_file" ;;
            *) [ -d "$tolvo_file" ] || tolvo_files="$tolvo_files $tolvo_file" ;;
        esac
    done
    # shellcheck disable=SC2086 # The lists must be split into names.
    if [ -n "$tolvo_files$tolvo_directories" ] && ! $tolvo_tools rm -rf $tolvo_files $tolvo_directories; then
        # A task may leave directories that are not writable.
        $tolvo_tools chmod -R u+rwx $tolvo_directories && $tolvo_tools rm -rf $tolvo_directories
    fi
} 2>/dev/null

cd "$tolvo_directory" || exit
set -C
tolvo_clock_offset=0
tolvo_read_clock
# shellcheck disable=SC3028 # An older shell lacks the variable, and its times are then up to a second early.
tolvo_time=${EPOCHREALTIME:-$($tolvo_tools date +%s).000000}
tolvo_time=${tolvo_time%????}
tolvo_clock_offset=$((${tolvo_time%???}${tolvo_time#*[.,]} - tolvo_now))
tolvo_read_clock
tolvo_id=$tolvo_now

if [ -e records ]; then
    echo "tolvo: the scheduler has requeued this worker, and another replaces it"
    exit 0
fi
true >running && true >began && $tolvo_tools mkfifo output || exit
echo "ready $tolvo_id" >records || exit
# A file that a task writes must be newer than `began`, even where times have only whole seconds.
[ -z "$tolvo_source" ] || $tolvo_tools sleep 1

tolvo_ancestors=' 1 ' tolvo_parent=$$
while tolvo_read_process "$tolvo_parent" && [ "$tolvo_parent" -gt 1 ]; do tolvo_ancestors="$tolvo_ancestors$tolvo_parent "; done
tolvo_launcher=''
if [ -z "$BASH_VERSION" ]; then tolvo_launcher=${tolvo_tools:+$tolvo_tools setsid}; : "${tolvo_launcher:=$(command -v setsid)}"; fi

# In a process group of its own, the watchdog outlives a worker whose group is killed.
[ -z "$BASH_VERSION" ] || set -m
tolvo_watch </dev/null >/dev/null 2>&1 &
[ -z "$BASH_VERSION" ] || set +m
tolvo_watchdog=$!
trap 'true >>ending' TERM

tolvo_last_header='' tolvo_idle_since=$tolvo_now
while [ ! -e ending ]; do
    true <.
    tolvo_header=''
    { read -r tolvo_header <offer; } 2>/dev/null
    # The gateway replaces the offer at any time, and over NFS that can cut a read short.
    if [ "$tolvo_header" != "$tolvo_last_header" ] && tolvo_offer=$($tolvo_tools cat offer 2>/dev/null); then
        tolvo_last_header=$tolvo_header
        eval "$tolvo_offer"
        tolvo_read_clock
        tolvo_idle_since=$tolvo_now
        continue
    fi

    tolvo_read_clock
    tolvo_idle=$((tolvo_now - tolvo_idle_since))
    [ $tolvo_idle -lt $tolvo_max_idle ] || tolvo_end 0 "it has had no task for $((tolvo_max_idle / 100)) seconds"
    if [ $tolvo_idle -lt 100 ]; then $tolvo_tools sleep 0.02; else $tolvo_tools sleep 0.25; fi
done
tolvo_end 143
