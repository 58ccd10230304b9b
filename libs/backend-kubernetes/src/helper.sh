# shellcheck shell=sh
# The script of the two helper containers in a pod with files: tolvo-stage and tolvo-collect. It uses only commands
# that BusyBox has, and it runs after the functions of upload_manifest.sh have been defined.
#
# Both containers start in the job's working directory, except that tolvo-stage starts at the top of a claim if there
# is one. They also share a state directory that the job does not see.
# A gateway calls the subcommands in pods that an earlier release created, so their names and arguments must stay.

state_directory=/tolvo-notes
work_directory=/tolvo-work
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

# fill_work_directory TIMEOUT HAS_BUNDLE WORKDIR
# Waits for the gateway's files, and unpacks them in the current directory. TOLVO_WAS_EVICTED is set if the gateway may
# have files from an earlier pod. It sends those first, and then the upload, which is empty if the job has none.
fill_work_directory() {
    deadline=$(($(date +%s) + $1))
    until [ -z "$2$TOLVO_WAS_EVICTED" ] || [ -e $state_directory/bundle ]; do
        if [ "$(date +%s)" -gt "$deadline" ]; then
            echo "the upload did not arrive within $1 s"
            return 1
        fi
        sleep 0.2
    done

    if [ -n "$2" ]; then
        tar -xzof $state_directory/bundle && rm $state_directory/bundle || return
        # Without a manifest the upload is collected together with the results, which does no harm.
        tolvo_write_manifest $state_directory/manifest || :
    fi
    if [ -e $state_directory/saved ]; then
        tar -xzof $state_directory/saved && rm $state_directory/saved || return
    fi
    # The files are opened to all users, because the job may run as any user.
    mkdir -p "./$3" && find . -mindepth 1 ! -type l -exec chmod a+rwX {} +
}

# create_on_claim DIRECTORY TIMEOUT HAS_BUNDLE WORKDIR
# Creates an attempt's directory on the claim. It is filled under another name, so no job ever sees a part of its upload.
# If several pods do this at once, the first to finish gives its directory to all.
create_on_claim() {
    directory=$1
    shift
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
    mkdir -p "$filled/work" && (cd "$filled/work" && fill_work_directory "$@" && chmod a+rwx .) &&
        { [ ! -f $state_directory/manifest ] || cp $state_directory/manifest "$filled"; } &&
        { mv "$filled" "${directory%/*}" 2>/dev/null || [ -d "$directory/work" ]; }
    result=$?
    rm -rf "$partial"
    return $result
}

# receive NAME SIZE: reads a file from standard input. The file gets its name only when it is complete.
receive() {
    partial=$state_directory/$1.$$
    head -c "$2" >"$partial" && [ "$(wc -c <"$partial")" -eq "$2" ] && mv "$partial" "$state_directory/$1"
}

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

case $1 in
    # stage TIMEOUT HAS_BUNDLE WORKDIR [DIRECTORY_ON_CLAIM]
    # The command of the init container. A directory on a claim may exist already, from a pod that was evicted.
    stage)
        if [ -z "$5" ]; then
            fill_work_directory "$2" "$3" "$4"
        else
            [ -d "$5/work" ] || create_on_claim "$5" "$2" "$3" "$4" || exit
            [ ! -f "$5/manifest" ] || cp -f "$5/manifest" $state_directory
        fi
        ;;

    # These subcommands take a SIZE, and read the upload or the files of an evicted pod.
    take) receive bundle "$2" ;;
    take-saved) receive saved "$2" ;;

    # hold SHORT_TIMEOUT TIME_LIMIT TIMEOUT [EVICTION_GRACE]
    # The command of the collecting container. It keeps the pod, and so its files, after the job's command has ended.
    # It also stops that command on request or at the time limit, which Kubernetes can do only by ending the whole pod.
    # SHORT_TIMEOUT applies after `shorten`, and is the least that the command gets to start. With EVICTION_GRACE, the
    # container also keeps the pod when it is evicted.
    hold)
        time_limit=$3
        is_evicted=''
        trap 'is_evicted=yes' TERM
        last_active_at=$(date +%s)
        started_at=''
        terminated_at=''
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
                : >$state_directory/stop
            fi
            # shellcheck disable=SC2086 # The list of process ids must be split into words.
            if [ -n "$processes" ] && [ -e $state_directory/stop ]; then
                if [ -z "$terminated_at" ]; then
                    terminated_at=$now
                    kill -TERM $processes
                elif [ $((now - terminated_at)) -gt $((grace_seconds + 5)) ]; then
                    # The signals have had no effect. Once this container has exited, the gateway deletes the pod.
                    break
                elif [ $((now - terminated_at)) -ge $grace_seconds ]; then
                    kill -KILL $processes
                fi
            fi 2>/dev/null
            sleep 1
        done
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
esac
