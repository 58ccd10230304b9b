# shellcheck shell=sh
# The script of the two helper containers in a pod with files: tolvo-stage and tolvo-collect. It uses only commands
# that BusyBox has, and it runs after the functions of upload_manifest.sh and frames.sh have been defined.
#
# Both containers start in the job's working directory, except that tolvo-stage starts at the top of a claim if there
# is one. They also share a state directory that the job does not see.
# A gateway calls the subcommands in pods that an earlier release created, so their names and arguments must stay.

state_directory=/tolvo-notes
work_directory=/tolvo-work
inputs_directory=/tolvo-inputs
cache_directory=/tolvo-claim/cache
grace_seconds=30

# Prints the ids of the job's processes. They have the working directory mounted, and are in another container, which
# shows in their first mount. A zombie has no mounts, and is left out.
job_processes() {
    read -r own_root_mount </proc/self/mountinfo
    grep -lF " $work_directory " /proc/[0-9]*/mountinfo | while IFS=/ read -r _ _ process _; do
        if read -r root_mount <"/proc/$process/mountinfo" && [ "$root_mount" != "$own_root_mount" ]; then
            echo "$process"
        fi
    done
} 2>/dev/null

# Prints the id of the job's main process. Its parent is outside the pod, as is that of a user's later command.
main_process() {
    for process in $(job_processes | sort -n); do
        grep -qs '^PPid:[[:space:]]*0$' "/proc/$process/status" && echo "$process" && return
    done
}

# Records the files that the job is given, once. Without a manifest they are collected with the results, which does no harm.
record_given_files() {
    [ -e $state_directory/manifest ] || tolvo_write_manifest $state_directory/manifest || :
}

# link_input NUMBER PATH: the link hides what the upload has at its path, as a mount would.
link_input() {
    link=./$2
    mkdir -p "${link%/*}" && rm -rf "$link" && ln -s "$inputs_directory/$1" "$link"
}

# finish_work_directory WORKDIR: opens the files to all users, because the job may run as any user.
finish_work_directory() {
    record_given_files
    mkdir -p "./$1" && find . -mindepth 1 ! -type l -exec chmod a+rwX {} +
}

# wait_for_gateway TIMEOUT: the timeout starts again while files arrive.
wait_for_gateway() {
    last_active_at=$(date +%s)
    until [ -e $state_directory/staged ]; do
        if [ -e $state_directory/failed ]; then
            cat $state_directory/failed
            return 1
        elif [ $(($(date +%s) - last_active_at)) -gt "$1" ]; then
            echo "they did not arrive within $1 s"
            return 1
        fi
        if grep -qx tar /proc/[0-9]*/comm 2>/dev/null; then last_active_at=$(date +%s); fi
        sleep 0.2
    done
}

# copy_from_cache [KIND ENTRY PATH]...: puts the layers in the current directory.
copy_from_cache() {
    number=0
    while [ $# -gt 0 ]; do
        [ "$1" != checkpoint ] || record_given_files
        if [ ! -f "$cache_directory/$2/about" ]; then
            echo "they have been removed from the cache on the claim"
            return 1
        elif [ "$1" = data ]; then
            link_input $number "$3" || return
        else
            mkdir -p "./$3" && cp -RPpf "$cache_directory/$2/files/." "./$3" || return
        fi
        number=$((number + 1))
        shift 3
    done
}

# create_on_claim DIRECTORY WORKDIR [KIND ENTRY PATH]...
# Creates an attempt's directory on the claim. It is filled under another name, so no job ever sees a part of its upload.
# If several pods do this at once, the first to finish gives its directory to all.
create_on_claim() {
    directory=$1
    workdir=$2
    shift 2
    umask 0
    # The second try is for a cleanup that has just removed the empty parent.
    for _ in 1 2; do
        mkdir -p "${directory%/*}" && partial=$(mktemp -d "$directory.XXXXXX") && break
    done
    if [ -z "$partial" ]; then
        echo "the user $(id -u) cannot create a directory on the grant's work_claim"
        return 1
    fi

    filled=$partial/${directory##*/}
    mkdir -p "$filled/work" &&
        (cd "$filled/work" && copy_from_cache "$@" && finish_work_directory "$workdir" && chmod a+rwx .) &&
        { [ ! -f $state_directory/manifest ] || cp $state_directory/manifest "$filled"; } &&
        { mv "$filled" "${directory%/*}" 2>/dev/null || [ -d "$directory/work" ]; }
    result=$?
    rm -rf "$partial"
    return $result
}

# pause_main_process
# A container ends with its main process, so a shell that dies of TERM would take along the program that is saving its
# checkpoint. If the main process has no handler for TERM, this function stops it and prints its id.
pause_main_process() {
    process=$(main_process)
    caught=$(sed -n 's/^SigCgt:.*\(....\)$/\1/p' "/proc/$process/status")
    if [ $((0x${caught:-0} & 0x4000)) -eq 0 ] && kill -STOP "$process"; then echo "$process"; fi
} 2>/dev/null

# wait_out_eviction GRACE
# Keeps the pod until the gateway has saved its files. The kubelet has sent TERM to the job's command too. The pod's
# grace period is longer than the command's, so this function kills the command when its own is over.
wait_out_eviction() {
    evicted_at=$(date +%s)
    until [ -e $state_directory/released ]; do
        processes=$(job_processes)
        waited=$(($(date +%s) - evicted_at))
        # shellcheck disable=SC2086 # The list of process ids must be split into words.
        [ -z "$processes" ] || [ $waited -lt "$1" ] || kill -KILL $processes 2>/dev/null
        [ $waited -lt $(($1 + 3)) ] || : >$state_directory/overdue
        sleep 0.5
    done
}

# run_selection DIRECTORY SCRIPT ARGUMENT...: runs a script that selects files.
run_selection() {
    if ! cd "./$1" 2>/dev/null; then
        mkdir -p $state_directory/empty && cd $state_directory/empty || exit
    fi
    script=$2
    shift 2
    exec sh -c "$script" sh "$@"
}

# In the pod of a worker, this defines the functions of worker_helper.sh.
eval "$TOLVO_WORKER_HELPER"

case $1 in
    # stage TIMEOUT HAS_FILES WORKDIR
    # The command of the init container in a pod without a claim. TOLVO_WAS_EVICTED is set if the gateway may have
    # files from an earlier pod.
    stage)
        [ -z "$TOLVO_WORKER" ] || install_worker || exit
        { [ -z "$3$TOLVO_WAS_EVICTED" ] || wait_for_gateway "$2"; } && finish_work_directory "$4"
        ;;

    # These subcommands serve a worker.
    exchange) run_exchange ;;
    select-of-task) shift && select_in_task_directory "$@" ;;

    # stage-on-claim DIRECTORY WORKDIR [KIND ENTRY PATH]...
    # The same in a pod with a claim. The directory may exist already, from a pod that was evicted.
    stage-on-claim)
        shift
        [ -d "$1/work" ] || create_on_claim "$@" || exit
        [ ! -f "$1/manifest" ] || cp -f "$1/manifest" $state_directory
        ;;

    # unpack KIND NUMBER PATH
    # Unpacks one layer from the frames on standard input. Its names start at `/`, and its last file is `unpacked`.
    unpack)
        [ ! -e $state_directory/staged ] && rm -f $state_directory/unpacked || exit
        [ "$2" != checkpoint ] || record_given_files
        if [ "$2" = data ]; then mkdir -p "$inputs_directory/$3" && link_input "$3" "$4"; else mkdir -p "./$4"; fi || exit
        read_frames | tar -xof - -C / 2>&1 && [ -e $state_directory/unpacked ]
        ;;

    # These subcommands ask whether `stage` still waits, and end its wait.
    is-waiting) [ -e $state_directory/staged ] || echo yes ;;
    staged) : >$state_directory/staged ;;
    fail) printf '%s\n' "$2" >$state_directory/failure && mv $state_directory/failure $state_directory/failed ;;

    # hold SHORT_TIMEOUT TIME_LIMIT TIMEOUT EVICTION_GRACE TIME_TO_SAVE
    # The command of the collecting container. It keeps the pod, and so its files, after the job's command has ended.
    # It also stops that command on request or at the time limit, which Kubernetes can do only by ending the whole pod.
    # SHORT_TIMEOUT applies after `shorten`, and is the least that the command gets to start. With EVICTION_GRACE, the
    # container also keeps the pod when it is evicted. A command with a checkpoint has TIME_TO_SAVE after its limit.
    hold)
        time_limit=$3
        is_evicted=''
        trap 'is_evicted=yes' TERM
        last_active_at=$(date +%s)
        started_at=''
        terminated_at=''
        paused=''
        until [ -e $state_directory/released ] || [ -n "$is_evicted" ]; do
            processes=$(job_processes)
            now=$(date +%s)
            if [ -n "$processes" ]; then
                last_active_at=$now
                started_at=${started_at:-$now}
            fi
            if [ -e $state_directory/extended ]; then
                rm $state_directory/extended && last_active_at=$now
            fi
            timeout=$4
            if [ -e $state_directory/shortened ] || { [ -z "$started_at" ] && [ "$2" -gt "$4" ]; }; then
                timeout=$2
            fi
            [ $((now - last_active_at)) -le "$timeout" ] || break

            if [ -n "$processes" ] && [ -n "$time_limit" ] && [ $((now - started_at)) -ge "$time_limit" ]; then
                if [ -n "$6" ] && [ -z "$terminated_at" ]; then
                    grace_seconds=$((grace_seconds + $6))
                    paused=$(pause_main_process)
                fi
                : >$state_directory/stop
            fi
            # shellcheck disable=SC2086 # The list of process ids must be split into words.
            if [ -n "$processes" ] && [ -e $state_directory/stop ]; then
                if [ -z "$terminated_at" ]; then
                    terminated_at=$now
                    [ -z "$TOLVO_WORKER" ] || end_worker
                    kill -TERM $processes
                elif [ $((now - terminated_at)) -gt $((grace_seconds + 5)) ]; then
                    # The signals have had no effect. Once this container has exited, the gateway deletes the pod.
                    break
                elif [ $((now - terminated_at)) -ge $grace_seconds ]; then
                    kill -KILL $processes
                fi
                [ "$processes" != "$paused" ] || kill -CONT "$paused"
            fi 2>/dev/null
            sleep 1
        done
        [ -z "$TOLVO_WORKER" ] || end_worker
        [ -z "$is_evicted" ] || [ -z "$5" ] || wait_out_eviction "$5"
        exit 0
        ;;

    # These subcommands each leave a marker file, which `hold` acts on.
    stop) : >$state_directory/stop ;;
    extend) : >$state_directory/extended ;;
    shorten) : >$state_directory/shortened ;;
    release) : >$state_directory/released ;;

    # gather DIRECTORY SCRIPT ARGUMENT...
    # Runs a script that selects files. It stops the job's command first, because one rank may still be running after
    # another has failed.
    gather)
        : >$state_directory/stop
        for _ in $(seq $((grace_seconds + 3))); do
            [ -n "$(job_processes)" ] || break
            sleep 1
        done
        shift
        run_selection "$@"
        ;;

    # gather-evicted DIRECTORY SCRIPT ARGUMENT...
    # The same in a pod that is being deleted. It sends no signal, because a second TERM may cut a checkpoint short.
    gather-evicted)
        while [ -n "$(job_processes)" ] && [ ! -e $state_directory/overdue ]; do sleep 0.5; done
        shift
        run_selection "$@"
        ;;

    # peek DIRECTORY SCRIPT ARGUMENT...
    # The same while the job's command runs. The script is told the command's process, to check that it still lives.
    peek)
        shift
        TOLVO_JOB_PROCESS=$(main_process)
        export TOLVO_JOB_PROCESS
        run_selection "$@"
        ;;
esac
