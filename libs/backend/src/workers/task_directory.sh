# shellcheck shell=sh
# Finds the directory of a task in a worker's directory, which is the current one. worker.sh describes its files.

# tolvo_find_task_directory N
# Sets `task_directory`, and fails if the task has left no files.
tolvo_find_task_directory() {
    true <.
    task_directory=task.$1
    [ ! -d "$task_directory" ] || return 0
    task_directory=current
    read -r current_task _ <running && [ "$current_task" = "$1" ] && [ -d current ]
}

# tolvo_enter_task_directory N
# Enters an empty directory if the task has none.
tolvo_enter_task_directory() {
    tolvo_find_task_directory "$1" || { task_directory=empty && mkdir -p empty; } || return
    cd "$task_directory" || return
}
