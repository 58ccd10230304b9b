# shellcheck shell=bash
# Reads and cleans the working directory that Tolvo made for an attempt with files, or on a node with no home. A call
# includes this file after operations.sh and upload_manifest.sh.

declare root

# has_work_directory NAME
# A job may have replaced the directory with a symlink, and the target of that link does not belong to Tolvo.
has_work_directory() {
    [[ -d $1/work && ! -L $1/work ]]
}

# check_work_directory NAME
# Prints `yes` if the attempt has a working directory, and otherwise `no`.
check_work_directory() {
    enter_root || return
    if has_work_directory "$1"; then echo yes; else echo no; fi
}

# ensure_manifest NAME
# The wrapper normally writes the manifest. If the attempt has none, this function makes it from the upload.
ensure_manifest() {
    [[ ! -f $1/manifest && -f $1/bundle ]] || return 0

    local copy=$1/unpacking.$BASHPID code
    mkdir -- "$copy" &&
        TAR_OPTIONS='' tar -xzof "$1/bundle" -C "$copy" &&
        (cd -- "$copy" && tolvo_write_manifest "$root/$1/manifest")
    code=$?
    rm -rf -- "$copy"
    return "$code"
}

# select_in_work_directory NAME SCRIPT ARGUMENT...
# Runs SCRIPT, which is the text of select_files.sh, at the top of the working directory.
select_in_work_directory() {
    enter_root || exit
    has_work_directory "$1" || exit
    # Without a manifest every file counts as changed. That is acceptable when a full disk keeps it from being written.
    ensure_manifest "$1" >/dev/null 2>&1
    cd -- "$1/work" && exec sh -c "$2" sh "$root/$1/manifest" "${@:3}"
}

# select_in_task_directory WORKER SEQUENCE SCRIPT ARGUMENT...
select_in_task_directory() {
    enter_root && cd -- "$1/worker" && tolvo_enter_task_directory "$2" || exit
    exec sh -c "$3" sh "$root/$1/manifest" "${@:4}"
}

# select_in_start_directory BASE WORKDIR SCRIPT ARGUMENT...
# Runs SCRIPT in the directory where the job started, which is WORKDIR from BASE. BASE is absolute or relative to `root`.
# If the job could not enter its directory, SCRIPT runs in an empty one.
select_in_start_directory() {
    local empty=$root/empty
    enter_root || exit
    if ! { { [[ $2 == /* ]] || cd -- "$1"; } && cd -- "$2"; } >/dev/null 2>&1; then
        mkdir -p -- "$empty" || exit
        cd -- "$empty" || exit
    fi
    exec sh -c "$3" sh /dev/null "${@:4}"
}

# select_in_home NAME WORKDIR SCRIPT ARGUMENT...
# A job that would start in the home gets a working directory instead if its node has no home.
select_in_home() {
    local base=$HOME
    enter_root || exit
    if [[ $2 == . ]] && has_work_directory "$1"; then base=$1/work; fi
    select_in_start_directory "$base" "${@:2}"
}

# remove_unchanged_files NAME
remove_unchanged_files() {
    ensure_manifest "$1" || return
    (
        cd -- "$1/work" || exit
        # A file is kept if the job has made its directory read-only.
        tolvo_unchanged_files "$root/$1/manifest" | tr '\n' '\0' | xargs -0 -r rm -f --
        find . -mindepth 1 -depth -type d -empty -delete
    ) 2>/dev/null
    rmdir -- "$1/work" 2>/dev/null || :
}

# remove_worker_directory NAME
# If the gateway has given up on the worker, the files of its tasks have no other copy, and are kept.
remove_worker_directory() {
    local directory
    for directory in "$1"/worker/{current,task.*}; do
        if [[ ! -d $directory || -e $1/worker/finished ]] || rmdir -- "$directory" 2>/dev/null; then continue; fi
        mkdir -p -- "$1/work" && mv -- "$directory" "$1/work/unstored.${directory##*[./]}" || return
    done
    rm -rf -- "$1/worker" 2>/dev/null || { chmod -R u+rwx -- "$1/worker" && rm -rf -- "$1/worker"; }
}

# remove_own_files NAME
# Removes Tolvo's files by name, because the job may have written files of its own beside its script.
remove_own_files() {
    leave_array "$1" || return
    rm -rf -- "$1"/{unpacking,unpacking.*} "$1"/bin/{scontrol,scancel} "$1".* || return
    [[ ! -d $1/bin ]] || rmdir -- "$1/bin" 2>/dev/null
    rm -f -- "$1"/{job,script,secrets,bundle,manifest,manifest.new,ports,unready,messages,scheduler.log,status,log} \
        "$1"/{status,log,failed,enter,samples}.[0-9]* "$1"/exec.* "$1"/log@* "$1"/{log.behind,element,submitted-alone} || return
    scheduler_remove_files "$1"
}

# remove_directory_if_empty NAME
# As long as the working directory is kept, so is the claim, which prevents a late copy from being submitted.
remove_directory_if_empty() {
    if [[ -e $1/work || -L $1/work ]] || ! rm -f -- "$1/claim"; then return 0; fi
    if [[ -L $1 ]]; then
        # See create_account_directory.
        rmdir -- "../$1" 2>/dev/null && rm -f -- "$1"
    else
        rmdir -- "$1" 2>/dev/null
    fi
    return 0
}

# clean_attempt NAME SUBMISSIONS
# SUBMISSIONS is how often the attempt was submitted. Prints `kept` if the working directory still holds files.
clean_attempt() {
    local last_status=''
    enter_root || return
    if [[ -f $1/status ]]; then last_status=$(tail -n 1 -- "$1/status"); fi

    # After several submissions, a copy may still be in the queue. A job that was abandoned may still be running.
    if (($2 != 1)) || [[ $last_status == start* ]]; then
        echo cancelling
        cancel_native_jobs "$1" || return
    fi
    # The wrapper runs nothing without this file, so from here on no late copy or requeue can start the command.
    rm -f -- "${1:?}/task" || return

    if has_work_directory "$1"; then
        remove_unchanged_files "$1" || return
    fi
    if [[ -f $1/worker/tolvo-worker ]]; then
        remove_worker_directory "$1" || return
    fi
    remove_own_files "$1" || return
    remove_directory_if_empty "$1"

    if [[ -d cache ]]; then
        (cd cache && tolvo_cache_release "$1") || return
    fi
    # An attempt's `bundle` is a hard link to a file in this directory, which nothing adds to any more.
    if [[ -d bundles ]]; then
        find bundles -depth \( -type f -links 1 -o -type d -empty \) -delete 2>/dev/null
    fi
    if has_work_directory "$1"; then echo kept; fi
}

# remove_work_directory NAME
remove_work_directory() {
    enter_root || return
    if has_work_directory "$1"; then
        # A job may leave directories that are not writable.
        find "$1/work" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null
    fi
    rm -rf -- "${1:?}/work" || return

    # Until clean_attempt has run, the attempt's other files are kept, because they guard against a second copy.
    [[ -f $1/job ]] || remove_directory_if_empty "$1"
}
