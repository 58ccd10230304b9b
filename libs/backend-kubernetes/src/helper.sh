# shellcheck shell=sh
# The script of the two helper containers in a pod with files: tolvo-stage and tolvo-collect. It uses only commands
# that BusyBox has, and it runs after the functions of upload_manifest.sh have been defined.
#
# The working directory of both containers is the job's. They also share a state directory that the job does not see.
# A gateway calls the subcommands in pods that an earlier release created, so their names and arguments must stay.

state_directory=/tolvo-notes
work_directory=/tolvo-work
grace_seconds=30

# Prints the ids of the job's processes. Those have the working directory mounted, which an injected sidecar has not, and
# another root than this container. A zombie has no mounts, and is left out.
job_processes() {
    read -r own_root_mount </proc/self/mountinfo
    grep -lF " $work_directory " /proc/[0-9]*/mountinfo | while IFS=/ read -r _ _ process _; do
        if read -r root_mount <"/proc/$process/mountinfo" && [ "$root_mount" != "$own_root_mount" ]; then
            echo "$process"
        fi
    done
} 2>/dev/null

case $1 in
    # stage TIMEOUT HAS_BUNDLE WORKDIR
    # The command of the init container. It waits for the upload, if there is one, and unpacks it.
    stage)
        # The container runtime would create a missing WORKDIR for root alone. The upload may bring it, so it comes last.
        workdir=$4
        trap '(umask 0 && mkdir -p "./$workdir") 2>/dev/null' EXIT
        [ -n "$3" ] || exit 0
        deadline=$(($(date +%s) + $2))
        until [ -e $state_directory/bundle ]; do
            if [ "$(date +%s)" -gt "$deadline" ]; then
                echo "the upload did not arrive within $2 s"
                exit 1
            fi
            sleep 0.2
        done

        tar -xzof $state_directory/bundle || exit
        rm $state_directory/bundle || exit
        # The files are opened to all users, because the job may run as any user.
        find . -mindepth 1 ! -type l -exec chmod a+rwX {} + || exit
        # Without a manifest the upload is collected together with the results, which does no harm.
        tolvo_write_manifest $state_directory/manifest || :
        ;;

    # take SIZE
    # Reads the upload from standard input. The file gets its final name only when it is complete.
    take)
        partial=$state_directory/bundle.$$
        head -c "$2" >$partial && [ "$(wc -c <$partial)" -eq "$2" ] && mv $partial $state_directory/bundle
        ;;

    # hold TIMEOUT TIME_LIMIT
    # The command of the collecting container. It keeps the pod, and so its files, after the job's command has ended.
    # It also stops that command on request or at the time limit, which Kubernetes can do only by ending the whole pod.
    hold)
        timeout=$2
        time_limit=$3
        trap 'exit 0' TERM
        last_active_at=$(date +%s)
        started_at=''
        terminated_at=''
        until [ -e $state_directory/released ]; do
            processes=$(job_processes)
            now=$(date +%s)
            if [ -n "$processes" ]; then
                last_active_at=$now
                started_at=${started_at:-$now}
            fi
            if [ -e $state_directory/extended ]; then
                rm $state_directory/extended && last_active_at=$now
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
        exit 0
        ;;

    # These subcommands each leave a marker file, which `hold` acts on.
    stop) : >$state_directory/stop ;;
    extend) : >$state_directory/extended ;;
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

        if ! cd "./$2" 2>/dev/null; then
            mkdir -p $state_directory/empty && cd $state_directory/empty || exit
        fi
        script=$3
        shift 3
        exec sh -c "$script" sh "$@"
        ;;
esac
