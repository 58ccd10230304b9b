# shellcheck shell=bash disable=SC2034 # The wrapper reads the variables that these hooks set.
# The parts of the job wrapper that are specific to Slurm. The wrapper's main.sh describes each hook.

declare tolvo_dir tolvo_name tolvo_ranks

tolvo_scheduler_init() {
    tolvo_id=$SLURM_JOB_ID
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
