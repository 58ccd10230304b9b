# shellcheck shell=bash
# The part of the wrapper that makes a job a worker, whose command runs the tasks of an array one after another.

declare tolvo_dir tolvo_command tolvo_image tolvo_has_work_directory tolvo_worker_script tolvo_worker_arguments

# Puts the worker's script in front of the command, which is empty or the job's script.
tolvo_wrap_in_worker() {
    local tolvo_worker=$tolvo_dir/worker tolvo_shell=sh
    if ! { mkdir -p -- "$tolvo_worker" && printf %s "$tolvo_worker_script" >"$tolvo_worker/tolvo-worker"; }; then
        tolvo_fail_setup environment "the worker's directory could not be made"
    fi
    [[ -n $tolvo_image ]] || tolvo_shell=$BASH
    tolvo_binds+=("rw:$tolvo_worker")
    tolvo_command=(
        "$tolvo_shell" "$tolvo_worker/tolvo-worker" "$tolvo_worker" '' "${tolvo_has_work_directory:+$tolvo_dir/work}"
        "${tolvo_worker_arguments[@]}" "${tolvo_command[@]}"
    )
}
