# shellcheck shell=bash disable=SC2034 # The wrapper reads the variables that these hooks set.
# The parts of the job wrapper that are specific to the local scheduler. The wrapper's main.sh describes each hook.

tolvo_scheduler_init() {
    tolvo_element_id=''
    tolvo_id=$TOLVO_NATIVE_ID
    tolvo_node_name=${HOSTNAME%%.*}
    tolvo_node_names=$tolvo_node_name
    tolvo_default_rank=''
    tolvo_new_process_group=yes
    unset TOLVO_NATIVE_ID
}

tolvo_scheduler_count_restarts() {
    tolvo_count_recorded_starts
}

# The wrapper itself runs in a login shell.
tolvo_scheduler_load_environment() { :; }

tolvo_scheduler_export_variables() { :; }

tolvo_scheduler_run_on_nodes() {
    echo "tolvo: a local cluster cannot run a command on several nodes"
    exit 127
}

tolvo_scheduler_wait_for_nodes() { :; }

tolvo_scheduler_report_stop() { :; }

tolvo_scheduler_find_container_runtime() { return 1; }

tolvo_scheduler_explain_container_failure() { :; }
