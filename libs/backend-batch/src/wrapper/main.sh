# shellcheck shell=bash
# The main part of the wrapper, which is the script that the scheduler runs. The wrapper takes the attempt's claim,
# runs the user's command, and leaves a record that is still there when the scheduler has forgotten the job.
#
# In the file `job`, this part follows the value of `tolvo_dir`, the wrapper's other parts and the scheduler's
# wrapper_hooks.sh. Names begin with `tolvo_`, so that they do not collide with the user's variables.
#
# For a job on several nodes, the process that the scheduler starts is only the launcher. The launcher starts the
# wrapper again on each node, as `job node RANK RESTART HOST PORT`.
#
# The scheduler's wrapper_hooks.sh must define these functions:
#
#   tolvo_scheduler_init                 sets the variables below
#   tolvo_scheduler_count_restarts       sets `tolvo_restart` to the number of times that the job was requeued
#   tolvo_scheduler_load_environment     gives the command the environment that a script gets from this scheduler
#   tolvo_scheduler_export_variables     exports the variables that a script expects from this scheduler
#   tolvo_scheduler_run_on_nodes RESTART HOST PORT
#                                        runs the wrapper on every node, and ends all of them when one fails
#   tolvo_scheduler_wait_for_nodes       runs in the launcher, after the command on the nodes has ended or was stopped
#   tolvo_scheduler_report_stop          runs last, in a wrapper that received SIGTERM
#   tolvo_scheduler_find_container_runtime
#                                        succeeds if the scheduler can run images with tolvo_scheduler_wrap_in_container
#   tolvo_scheduler_explain_container_failure
#                                        runs after a command in an image has failed
#
#   tolvo_id                  the job's native id
#   tolvo_element_id          the id of the job as an element of a native array, or empty if it is none
#   tolvo_node_name           the scheduler's name for this node
#   tolvo_node_names          the names of all the job's nodes, as one word
#   tolvo_default_rank        this node's rank, if the launcher passes an empty RANK
#   tolvo_new_process_group   `yes` if the command may run in a process group of its own, and otherwise empty

declare tolvo_dir tolvo_id tolvo_element_id tolvo_node_name tolvo_node_names tolvo_default_rank tolvo_new_process_group tolvo_log_size tolvo_exit_time_limit
# The file `task` sets these.
declare tolvo_workdir tolvo_variables tolvo_command
declare tolvo_array_id tolvo_array_id_variable tolvo_worker_script
declare tolvo_input tolvo_output tolvo_error tolvo_append tolvo_ranks tolvo_rendezvous
declare tolvo_has_work_directory tolvo_layers tolvo_ports tolvo_image tolvo_pyxis_image tolvo_environment_entry tolvo_stop_after

tolvo_exit_directory_unusable=96
tolvo_exit_claim_taken=97
# A script may ask the scheduler for any of these signals before its time limit, in order to save its work.
tolvo_forwarded_signals=(HUP INT QUIT ABRT ALRM URG USR1 USR2 XCPU)

# Counts restarts from the wrapper's own records, for a scheduler that does not tell a job how often it was requeued.
# shellcheck disable=SC2317 # The schedulers' hooks call this function.
tolvo_count_recorded_starts() {
    tolvo_restart=0
    if [[ -f status ]]; then tolvo_restart=$(grep -c ^start status); fi
}

# tolvo_expand_path PIECE...
# Sets `tolvo_file` to the absolute path that the pieces of a file name pattern expand to.
tolvo_expand_path() {
    local piece path=
    for piece; do
        case $piece in
            text:*) path+=${piece#*:} ;;
            number:*) printf -v path '%s%0*d' "$path" "${piece#*:}" "${tolvo_id%%[!0-9]*}" ;;
            array:*) printf -v path '%s%0*d' "$path" "${piece#*:}" "$tolvo_array_id" ;;
            restarts:*) printf -v path '%s%0*d' "$path" "${piece#*:}" "$tolvo_restart" ;;
            id) path+=$tolvo_id ;;
            user) path+=$(id -un) ;;
            host) path+=$tolvo_node_name ;;
            home) path+=$HOME ;;
            unless-directory:*) [[ $path == */ || -d $path ]] || path+=${piece#*:} ;;
            in-directory) if [[ $path == */ || -d $path ]]; then path+=/; else break; fi ;;
        esac
    done
    [[ $path == /* ]] || path=$PWD/$path
    tolvo_file=$path
}

# tolvo_create_output_file PIECE...
# Sets `tolvo_file` to a file that is ready for output. It is empty if there is no pattern or the file cannot be written.
tolvo_create_output_file() {
    tolvo_file=
    (($#)) && [[ -n $tolvo_is_in_workdir ]] || return 0

    tolvo_expand_path "$@"
    if ! {
        mkdir -p -- "${tolvo_file%/*}/" && : >>"$tolvo_file" && { [[ -n $tolvo_append ]] || : >"$tolvo_file"; }
    } 2>/dev/null; then
        printf 'tolvo: cannot write %s; the output is in this log only\n' "$tolvo_file" >&3
        tolvo_file=
    fi
}

# The two copying functions ignore every signal but SIGKILL, so that the last output of a command is kept.
tolvo_copy_to_log() {
    trap '' TERM "${tolvo_forwarded_signals[@]}"
    if [[ -n $tolvo_is_launcher ]]; then
        # A log has only one writer, which is the first node. The launcher appends its own messages at the end.
        exec cat >"$tolvo_dir/messages"
    fi
    tolvo_write_log >/dev/null
}

# tolvo_copy_to_file_and_log FILE
tolvo_copy_to_file_and_log() {
    trap '' TERM "${tolvo_forwarded_signals[@]}"
    exec tee -a -- "$1" >&3 2>&1 3>&- 5>&- 6>&-
}

# Prepares the environment, and replaces this process with the user's command.
tolvo_run_command() {
    trap - TERM "${tolvo_forwarded_signals[@]}"
    [[ -n $tolvo_has_its_files ]] || tolvo_fail_setup environment "the job's files could not be put in place"
    tolvo_scheduler_load_environment
    if [[ -n $tolvo_is_launcher ]]; then
        cd -- "$tolvo_dir" || exit
        tolvo_scheduler_run_on_nodes "$tolvo_restart" "$tolvo_host" "$tolvo_port"
        exit
    fi

    if [[ -n $TOLVO_LOGIN_WARNING ]]; then
        printf 'tolvo: %s\n' "$TOLVO_LOGIN_WARNING" >&2
        unset TOLVO_LOGIN_WARNING
    fi
    # The runtime is looked up now, because the job may set a PATH that is meant for its image.
    if [[ -n $tolvo_pyxis_image ]] && tolvo_scheduler_find_container_runtime; then
        # shellcheck disable=SC2034 # container.sh reads this variable.
        tolvo_has_scheduler_runtime=yes
    fi

    if [[ -f $tolvo_dir/script ]]; then
        tolvo_command=("$tolvo_dir/script" "${tolvo_command[@]}")
    fi
    [[ -z $tolvo_worker_script ]] || tolvo_wrap_in_worker
    if [[ -z $tolvo_is_in_workdir ]]; then
        printf 'tolvo: cannot enter the working directory %s\n' "$tolvo_workdir"
        exit 1
    fi
    if ((${#tolvo_input[@]})); then
        tolvo_expand_path "${tolvo_input[@]}"
        exec <"$tolvo_file" || exit 1
    fi

    tolvo_scheduler_export_variables
    tolvo_variables=("TOLVO_NODE_RANK=${tolvo_rank:-0}" "TOLVO_SAMPLED=${tolvo_dir##*/}" "${tolvo_variables[@]}")
    if [[ -n $tolvo_rendezvous ]]; then
        tolvo_variables=("MASTER_ADDR=$tolvo_host" "MASTER_PORT=$tolvo_port" "${tolvo_variables[@]}")
    fi
    if ((${#tolvo_ports[@]})); then tolvo_choose_ports; fi
    # shellcheck disable=SC2034 # environment.sh reads this variable.
    tolvo_entry_file=$tolvo_dir/enter.${tolvo_rank:-0}
    tolvo_exec_command
}

# Step 1: take the claim.

# The login scripts or BASH_ENV may have set options that would end the wrapper early.
set +euC
tolvo_scheduler_init

# Cleanup removes `task` first, and the wrapper never creates it, so a copy that starts late cannot run.
cd -- "${tolvo_dir:?}" && [[ -f task ]] || exit "$tolvo_exit_directory_unusable"
# Over NFS a link can be created although `ln` reports a failure, so only reading the link back counts.
[[ $1 == node ]] || ln -s -- "${tolvo_element_id:-$tolvo_id}" claim
[[ -L claim ]] || exit "$tolvo_exit_directory_unusable"
[[ $(readlink claim) == "${tolvo_element_id:-$tolvo_id}" ]] || exit "$tolvo_exit_claim_taken"

# Step 2: read the task, find this process's role, and record the start.

# shellcheck source=/dev/null
source ./task || exit "$tolvo_exit_directory_unusable"

# The id of an array that the scheduler has got as a whole was not known when `task` was written.
if [[ -n $tolvo_element_id && -n $tolvo_array_id_variable ]] && read -r _ _ tolvo_extent <element && [[ $tolvo_extent == whole ]]; then
    tolvo_array_id=${tolvo_element_id%%[!0-9]*}
    tolvo_variables+=("$tolvo_array_id_variable=$tolvo_array_id")
fi

tolvo_rank=''
tolvo_port=''
tolvo_is_launcher=''
tolvo_status=status
tolvo_log=$tolvo_dir/log
if [[ $1 == node ]]; then
    tolvo_rank=${2:-$tolvo_default_rank}
    tolvo_restart=$3
    tolvo_host=$4
    tolvo_port=$5
    tolvo_status+=.$tolvo_rank
    tolvo_append=yes
    # Appends from two hosts would overwrite each other on NFS, so every further node writes only a log of its own.
    if ((tolvo_rank != 0)); then
        tolvo_log+=.$tolvo_rank
        tolvo_output=()
        tolvo_error=()
    fi
else
    tolvo_scheduler_count_restarts
    tolvo_host=localhost
    [[ -z $tolvo_rendezvous ]] || tolvo_next_port
    rm -f unready ports {enter,samples}.[0-9]*
    if ((tolvo_ranks != 1)); then
        tolvo_is_launcher=yes
        tolvo_host=$(uname -n)
    fi
fi
# The gateway accepts a success only if it finds this record, so the command must not run without it.
printf 'nodes %s\nstart %s %(%s)T\n' "$tolvo_node_names" "$tolvo_restart" -1 >>"$tolvo_status" ||
    exit "$tolvo_exit_directory_unusable"

# Step 3: enter the working directory, and open the outputs.
#
# Descriptor 3 is the log, 6 is the command's stdout, and 5 is its stderr. They are pipes, because
# `echo >/dev/stderr` would truncate a regular file.

exec 3> >(tolvo_copy_to_log)
tolvo_log_writer=$!

tolvo_base=$HOME
tolvo_has_its_files=yes
if [[ -n $tolvo_has_work_directory ]]; then
    tolvo_base=$tolvo_dir/work
    tolvo_fill_work_directory || tolvo_has_its_files=''
elif [[ $tolvo_workdir == /* ]]; then
    tolvo_base=/
elif [[ $tolvo_workdir == . && ! -d $HOME ]]; then
    # Some sites do not mount the homes on their compute nodes. The job then gets a directory as if it had an upload.
    tolvo_base=$tolvo_dir/work
    mkdir -p work
fi
if [[ -z $tolvo_has_work_directory && -z $tolvo_rank ]] && ((${#tolvo_layers[@]})); then
    (cd -- "$tolvo_base" && tolvo_fill_lasting_directory "$tolvo_workdir") || tolvo_has_its_files=''
fi
tolvo_is_in_workdir=''
if { cd -- "$tolvo_base" && cd -- "$tolvo_workdir"; } >/dev/null 2>&1; then
    tolvo_is_in_workdir=yes
fi

tolvo_create_output_file "${tolvo_output[@]}"
if [[ -n $tolvo_file ]]; then
    exec 6> >(tolvo_copy_to_file_and_log "$tolvo_file")
else
    exec 6>&3
fi
tolvo_create_output_file "${tolvo_error[@]}"
if [[ -n $tolvo_file ]]; then
    exec 5> >(tolvo_copy_to_file_and_log "$tolvo_file")
elif ((${#tolvo_error[@]})); then
    exec 5>&3
else
    exec 5>&6
fi
exec 3>&-

# Step 4: run the command, and forward signals to it.
#
# Bash can lose an exit status when a trap interrupts `wait`. A helper that ignores signals therefore waits for the
# command, and reports first its process id and then its exit code on descriptor 4.

exec 4< <(
    trap '' TERM "${tolvo_forwarded_signals[@]}"
    # In a process group of its own, a command that runs `kill 0` is not mistaken for a stop by the scheduler.
    [[ -z $tolvo_new_process_group ]] || set -m
    tolvo_run_command </dev/null >&6 2>&5 5>&- 6>&- &
    set +m
    echo $!
    wait $!
    echo $?
)
exec 5>&- 6>&-
cd -- "$tolvo_dir" || :
read -r tolvo_child <&4
tolvo_kill_target=${tolvo_new_process_group:+-}$tolvo_child

tolvo_timer=''
[[ -z $tolvo_stop_after ]] || tolvo_find_deadline
if [[ -n $tolvo_stop_after && -z $tolvo_is_launcher ]]; then
    tolvo_stop_at_deadline "$tolvo_child" &
    tolvo_timer=$!
fi

# The sampler takes its last sample when descriptor 7 is closed.
tolvo_sampler=''
if [[ -z $tolvo_is_launcher ]]; then
    exec 7> >(
        trap '' TERM "${tolvo_forwarded_signals[@]}"
        tolvo_sample_until_end_of_input "$tolvo_dir/samples.${tolvo_rank:-0}" >/dev/null 2>&1 4<&-
    )
    tolvo_sampler=$!
fi

tolvo_was_stopped=''
# The signal is recorded at once, because SIGKILL may follow before the command has ended.
trap '
    kill -TERM -- "$tolvo_kill_target" 2>/dev/null
    tolvo_was_stopped=yes
    printf "signal %(%s)T\n" -1 >>"$tolvo_status"
' TERM
for tolvo_signal in "${tolvo_forwarded_signals[@]}"; do
    # shellcheck disable=SC2064 # The signal's name must be expanded when the trap is set.
    trap "kill -$tolvo_signal $tolvo_child 2>/dev/null" "$tolvo_signal"
done

# A status over 128 means that a signal interrupted `read`. There is no timeout, because one could fall in the middle
# of the line and lose the exit code.
while read -r tolvo_code <&4; (($? > 128)); do :; done
# Only SIGKILL keeps the helper from reporting.
: "${tolvo_code:=137}"

# The clock of a node may be slightly ahead of the launcher's.
tolvo_slack=${tolvo_is_launcher:+2}
if [[ -z $tolvo_was_stopped ]] && tolvo_is_past_deadline "${tolvo_slack:-0}"; then
    [[ -z $tolvo_timer ]] || wait "$tolvo_timer"
    # A node reports a success, because a failure would kill the nodes that are still saving.
    tolvo_code=0
    if [[ -z $tolvo_rank ]]; then
        tolvo_code=$tolvo_exit_time_limit
        tolvo_record_setup_failure time_limit "the job was stopped before its time limit, so that it could save its checkpoint"
    fi
elif [[ -n $tolvo_timer ]]; then
    kill "$tolvo_timer"
    wait "$tolvo_timer"
fi 2>/dev/null
if [[ -n $tolvo_environment_entry ]] && ((tolvo_code)); then
    mv -f -- "${tolvo_dir%/*}/cache/$tolvo_environment_entry/failed-${tolvo_dir##*/}" unready 2>/dev/null
fi

exec 7>&-

# Step 5: find the job's exit code. On several nodes it is that of the first node to fail, because the others are then
# killed. Code 143 means that the scheduler sent SIGTERM.

if [[ -n $tolvo_rank && -z $tolvo_was_stopped ]] && ((tolvo_code != 0 && tolvo_code != 143)); then
    ln -s "$tolvo_rank $tolvo_code" "failed.$tolvo_restart" 2>/dev/null
fi
tolvo_final_message=''
tolvo_last_records=''
if [[ -n $tolvo_is_launcher && -z $tolvo_was_stopped ]] && ((tolvo_code)) &&
    tolvo_failure=$(readlink "failed.$tolvo_restart"); then
    tolvo_code=${tolvo_failure#* }
    tolvo_last_records="failed-node ${tolvo_failure% *}"$'\n'
    tolvo_final_message="tolvo: node ${tolvo_failure% *} exited with code $tolvo_code, which ends the job"$'\n'
fi
[[ -z $tolvo_is_launcher ]] || tolvo_scheduler_wait_for_nodes

# Step 6: finish the log, and record the exit.

# A process that the command left running may hold the pipe open for ever, so the wrapper waits only 5 seconds for the
# log writer. It waits up to 2 minutes while the writer is itself waiting for disk space.
for ((tolvo_waited = 0, tolvo_tries = 0; tolvo_waited < 250 && tolvo_tries < 6000; tolvo_tries++)); do
    kill -0 "$tolvo_log_writer" 2>/dev/null || break
    [[ -e $tolvo_log.behind ]] || ((++tolvo_waited))
    sleep 0.02
done
if [[ -n $tolvo_is_launcher ]]; then
    { cat messages && printf %s "$tolvo_final_message"; } | tolvo_write_log
fi
for ((tolvo_waited = 0; tolvo_waited < 100; tolvo_waited++)); do
    kill -0 "$tolvo_sampler" 2>/dev/null || break
    sleep 0.01
done
if [[ -z $tolvo_rank ]]; then
    for tolvo_file in samples.*[0-9]; do
        if mapfile -t tolvo_samples 2>/dev/null <"$tolvo_file" && ((${#tolvo_samples[@]})); then
            tolvo_last_records+="sample ${tolvo_file#*.} ${tolvo_samples[-1]}"$'\n'
        fi
    done
fi
# The file has the job's secrets, and is of no use any more.
rm -f "enter.${tolvo_rank:-0}"
tolvo_find_last_segment
if [[ -n $tolvo_image && -z $tolvo_is_launcher ]] && ((tolvo_code)); then
    tolvo_explain_container_failure "$tolvo_code"
fi
printf '%sexit %(%s)T %s %s\n' "$tolvo_last_records" -1 "$tolvo_code" "$tolvo_log_size" >>"$tolvo_status"

[[ -z $tolvo_was_stopped ]] || tolvo_scheduler_report_stop
exit "$tolvo_code"
