# shellcheck shell=sh
# What the helper containers of a worker's pod do in addition. helper.sh calls these functions.

worker_directory=/tolvo-worker

# Copies BusyBox and the worker's script to where the job's container finds them. That container starts BusyBox through
# `loader`, because the job's image may lack the libraries that it needs.
install_worker() (
    mkdir -p $worker_directory/tools && cd $worker_directory/tools || exit
    printf %s "$TOLVO_WORKER" >tolvo-worker || exit
    program=$(PATH=$PATH:/bin:/usr/bin && which busybox) || { echo "the staging image has no busybox" && exit 1; }
    cp -L "$program" busybox || exit

    libraries=$("$program" cat /proc/self/maps | sed -n 's|^[^/]*\(/.*\.so[.0-9]*\)$|\1|p' | sort -u)
    for library in $libraries; do
        case ${library##*/} in ld-*) cp "$library" loader ;; *) cp "$library" . ;; esac || exit
    done
    if [ -z "$libraries" ]; then
        # shellcheck disable=SC2016 # The loader expands its arguments.
        ln -sf busybox sh && printf '#!%s/sh\nshift 2\nexec "$@"\n' "$PWD" >loader || exit
    fi
    chmod -R a+rx .
)

# Runs the commands in the frames on standard input.
run_exchange() {
    cd $worker_directory && commands=$(read_frames) && eval "$commands"
}

# select_in_task_directory SEQUENCE SCRIPT ARGUMENT...
select_in_task_directory() {
    cd $worker_directory && tolvo_enter_task_directory "$1" || exit
    shift
    run_selection '' "$@"
}

# The worker's own shell cannot act on TERM while a task runs.
end_worker() {
    true >>$worker_directory/ending
}
