# shellcheck shell=sh
# The script of a pod that reaches the working directories on a claim after their jobs have ended. It uses only
# commands that BusyBox has, and it runs after the functions of upload_manifest.sh have been defined.
#
# DIRECTORY is an attempt's directory, relative to the current one. It holds `work` and the upload's `manifest`.

state_directory=/tolvo-notes

# Removes what an interrupted upload has left, and the job's directory if it is empty. Prints what remains.
finish_removal() {
    rm -rf -- "$1".* || exit
    if [ -d "$1" ]; then
        echo attempt
    elif rmdir -- "${1%/*}" 2>/dev/null || [ ! -d "${1%/*}" ]; then
        echo nothing
    else
        echo job
    fi
}

: >$state_directory/used

case $1 in
    # serve IDLE_SECONDS
    # The container's command. It exits when no other subcommand has run for that long.
    serve)
        trap 'exit 0' TERM
        max_idle=$2
        idle=0
        while [ $idle -lt "$max_idle" ]; do
            sleep 1
            idle=$((idle + 1))
            set -- /proc/[0-9]*
            if rm $state_directory/used 2>/dev/null || [ $# -gt 1 ]; then idle=0; fi
        done
        ;;

    # exists DIRECTORY
    exists) [ ! -d "$2/work" ] || echo yes ;;

    # select DIRECTORY START SCRIPT ARGUMENT...
    # Runs a script that selects files in START, which is relative to the working directory.
    select)
        manifest=$PWD/$2/manifest
        if ! cd "$2/work/$3" 2>/dev/null; then
            mkdir -p $state_directory/empty && cd $state_directory/empty || exit
        fi
        script=$4
        shift 4
        export TMPDIR=$state_directory
        exec sh -c "$script" sh "$manifest" "$@"
        ;;

    # prune DIRECTORY
    # Removes the files of the upload that the job has left unchanged, and the directories that are then empty.
    prune)
        manifest=$PWD/$2/manifest
        (
            cd "$2/work" || exit
            tolvo_unchanged_files "$manifest" | tr '\n' '\0' | xargs -0 -r rm -f --
            find . -mindepth 1 -depth -type d -exec rmdir {} +
        ) 2>/dev/null
        rm -f -- "$manifest" || exit
        rmdir -- "$2/work" "$2" 2>/dev/null
        finish_removal "$2"
        ;;

    # remove DIRECTORY
    remove)
        # A job may have made its own directories read-only.
        find "$2" -type d -exec chmod u+rwx {} \; 2>/dev/null
        rm -rf -- "$2" || exit
        finish_removal "$2"
        ;;
esac
