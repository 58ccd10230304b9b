# shellcheck shell=sh
# The script of a pod that reaches the cache and the working directories on a claim. It uses only commands that BusyBox
# has, and it runs after the functions of upload_manifest.sh, frames.sh and cache.sh have been defined.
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

# All users may change the cache, because the pods that use it may run as different users.
in_cache() (
    umask 0
    mkdir -p cache 2>&1 && cd cache && tolvo_cache "$@"
)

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

    # These subcommands run a command of the cache. The second gives it the frames on standard input.
    cache) shift && in_cache "$@" ;;
    cache-with-input) shift && read_frames | in_cache "$@" ;;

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

    # prune DIRECTORY CACHE_KIB
    # Removes the given files that the job has left unchanged, and the directories that are then empty.
    prune)
        if [ -d cache ] && in_cache release "${2##*/}" | grep -qx released; then in_cache evict "$3" 0 >/dev/null; fi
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
