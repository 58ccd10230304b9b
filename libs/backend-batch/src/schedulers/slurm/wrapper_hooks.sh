# shellcheck shell=bash disable=SC2034 # The wrapper reads the variables that these hooks set.
# The parts of the job wrapper that are specific to Slurm. The wrapper's main.sh describes each hook.

declare tolvo_dir tolvo_name tolvo_ranks tolvo_array_id tolvo_array_id_variable

tolvo_scheduler_init() {
    tolvo_id=$SLURM_JOB_ID
    tolvo_element_id=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    tolvo_node_name=${SLURMD_NODENAME:-${HOSTNAME%%.*}}
    tolvo_node_names=${SLURM_JOB_NODELIST:-$tolvo_node_name}
    tolvo_default_rank=$SLURM_PROCID
    # Slurm may track a job's processes by their group, so the command must stay in the wrapper's.
    tolvo_new_process_group=''
    # A hint from a login script would make `srun` count other CPUs than the job was given.
    unset SLURM_HINT
}

tolvo_scheduler_count_restarts() {
    tolvo_restart=${SLURM_RESTART_COUNT:-0}
}

# Slurm passes on the environment that `sbatch` was called in.
tolvo_scheduler_load_environment() { :; }

tolvo_scheduler_export_variables() {
    export SLURM_JOB_NAME=$tolvo_name SLURM_SUBMIT_DIR=$PWD
    # In an array that Slurm has got as the script wrote it, every id means what the script's author expects.
    [[ -z $tolvo_element_id || $tolvo_array_id != "$SLURM_ARRAY_JOB_ID" ]] || return 0
    if [[ $tolvo_array_id_variable == SLURM_* || $SLURM_JOB_ID == "$SLURM_ARRAY_JOB_ID" ]]; then
        tolvo_translate_own_id && PATH=$tolvo_dir/bin:$PATH
    fi
}

# A task that requeues or cancels itself may use an id that means something else to Slurm. The array's id that it sees may
# be Tolvo's substitute, and the job id of one element of each array also stands for all the others.
tolvo_translate_own_id() {
    local own=${tolvo_element_id:-$tolvo_id} programs=("$tolvo_dir"/bin/{scontrol,scancel}) program
    mkdir -p -- "$tolvo_dir/bin" || return
    for program in "${programs[@]}"; do
        [[ -f $program ]] || printf '#!/bin/bash\n%s\ntolvo_call_with_own_id %q "$@"\n' \
            "$(declare -f tolvo_call_with_own_id)" "$own" >"$program" || return
    done
    chmod 700 -- "${programs[@]}"
}

# tolvo_call_with_own_id ID ARGUMENT...
# Runs as `scontrol` or `scancel`, and replaces itself with the real program.
# shellcheck disable=SC2317 # Only those two scripts call this function.
tolvo_call_with_own_id() {
    local argument arguments=()
    for argument in "${@:2}"; do
        case ${argument#[Jj]ob[Ii][Dd]=} in
            "$SLURM_JOB_ID" | "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID") argument=${argument%%[0-9]*}$1 ;;
        esac
        arguments+=("$argument")
    done
    PATH=${PATH//"${0%/*}:"/} exec "${0##*/}" "${arguments[@]}"
}

tolvo_scheduler_run_on_nodes() {
    # Each rank must have everything that the job has on its node. Since Slurm 23.11, `srun` also takes a step's size
    # from these variables, so they are hidden from `srun` and set again for the ranks.
    local rank_variables=(
        ${SLURM_CPUS_PER_TASK:+"SLURM_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"}
        ${SLURM_CPUS_PER_GPU:+"SLURM_CPUS_PER_GPU=$SLURM_CPUS_PER_GPU"}
    )
    unset SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK SLURM_CPUS_PER_TASK SLURM_CPUS_PER_GPU
    # Without overlap, an `srun` in the user's command would wait for this step to end.
    export SLURM_OVERLAP=1

    # Slurm reports on stderr that a step ran out of memory, so stderr is copied to the scheduler's log.
    exec srun --nodes="$tolvo_ranks" --ntasks="$tolvo_ranks" --ntasks-per-node=1 --cpu-bind=none --mpi=none \
        --export=ALL --wait=0 --kill-on-bad-exit=1 \
        /usr/bin/env "${rank_variables[@]}" /bin/bash "$tolvo_dir/job" node '' "$@" \
        2> >(grep --line-buffered -av 'lacks support for cpu binding' | tee -a scheduler.log >&2)
}

# `srun` has already waited for the nodes.
tolvo_scheduler_wait_for_nodes() { :; }

# Slurm itself remembers that it has stopped a job.
tolvo_scheduler_report_stop() { :; }
