# shellcheck shell=bash disable=SC2034 # The wrapper reads the variables that these hooks set.
# The parts of the job wrapper that are specific to Torque and OpenPBS. The wrapper's main.sh describes each hook.

declare tolvo_dir tolvo_name tolvo_ranks tolvo_needs_terminal_environment

tolvo_scheduler_init() {
    tolvo_id=$PBS_JOBID
    tolvo_element_id=''
    [[ $tolvo_id != *'['* ]] || tolvo_element_id=$tolvo_id
    tolvo_node_name=${HOSTNAME%%.*}
    # The node file has a line for each slot.
    local node
    tolvo_node_names=''
    while read -r node; do
        [[ $tolvo_node_names, == *",$node,"* ]] || tolvo_node_names+=,$node
    done 2>/dev/null <"${PBS_NODEFILE:-/dev/null}"
    tolvo_node_names=${tolvo_node_names#,}
    : "${tolvo_node_names:=$tolvo_node_name}"
    tolvo_default_rank=''
    tolvo_new_process_group=yes
}

tolvo_scheduler_count_restarts() {
    tolvo_count_recorded_starts
}

# PBS passes no environment on. It runs a script in the account's login shell, which is not interactive.
tolvo_scheduler_load_environment() {
    if [[ $0 == "${tolvo_dir%/*}"/tolvo-*/job ]]; then
        # The wrapper has taken that shell's place, and SHELL may name the wrapper.
        SHELL=$(getent passwd "$(id -un)" | cut -d : -f 7)
        [[ -x $SHELL ]] || SHELL=/bin/bash
        export SHELL
    elif [[ -z $tolvo_needs_terminal_environment ]]; then
        return 0
    fi
    if [[ -n $tolvo_needs_terminal_environment ]]; then tolvo_load_environment terminal; else tolvo_load_environment login; fi
}

tolvo_scheduler_export_variables() {
    export PBS_JOBNAME=$tolvo_name PBS_O_WORKDIR=$PWD
}

# tolvo_pbs_run_rank RANK RESTART HOST PORT
# Runs the wrapper on one node, and succeeds if the command did.
tolvo_pbs_run_rank() {
    local slots env_prefix=()
    # pbsdsh addresses a node by its line in the node file, which has one line for each slot.
    slots=$(wc -l <"$PBS_NODEFILE")
    # OpenPBS tells a task where the node file is on every node but the first.
    if (($1 == 0)); then env_prefix=(/usr/bin/env "PBS_NODEFILE=$PBS_NODEFILE"); fi
    pbsdsh -n $(($1 * slots / tolvo_ranks)) -- "${env_prefix[@]}" /bin/bash "$tolvo_dir/job" node "$@" >&2

    # pbsdsh exits with 0 however its task has ended, so read the node's own record.
    tail -n 1 "status.$1" 2>/dev/null | grep -qE '^exit [0-9]+ 0 '
}

tolvo_scheduler_run_on_nodes() {
    local rank code
    if ! type -P pbsdsh >/dev/null; then
        echo "tolvo: pbsdsh is not on the PATH of a login shell on this node"
        exit 127
    fi

    while read -r code; do
        if ((code != 0)); then
            trap '' TERM
            kill -TERM 0
            exit 1
        fi
    done < <(
        for ((rank = 0; rank < tolvo_ranks; rank++)); do
            { tolvo_pbs_run_rank "$rank" "$@"; echo $?; } &
        done
    )
}

# PBS kills every rank as soon as the job's shell has exited, so give the ranks up to 10 seconds to save their work.
tolvo_scheduler_wait_for_nodes() {
    for _ in {1..100}; do
        tail -qn 1 status.* 2>/dev/null | grep -qv ^exit || break
        sleep 0.1
    done
}

# PBS tells a deleted job from a finished one only by the signal that ended its shell.
tolvo_scheduler_report_stop() {
    trap - TERM
    kill -TERM $$
}

tolvo_scheduler_find_container_runtime() { return 1; }

tolvo_scheduler_explain_container_failure() { :; }
