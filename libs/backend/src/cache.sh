# shellcheck shell=sh
# Keeps one account's cache of uploads, inputs and environments, which is the current directory. These functions need
# only what BusyBox provides.
#
# An entry is a directory that is named KIND-DIGEST. Running jobs and newer gateways share its files:
#
#   files      the files themselves
#   about      their size in KiB, their id at the gateway, and how many of them there are
#   used       its time is when a job last needed the entry
#   checked    its time is when the files were last counted, because sites purge old files from scratch space
#   users      an empty file for each attempt that needs the entry
#
# An entry is filled as NAME.TOKEN. A transfer that resumes another renames that directory, so the other cannot finish.

# Entries that were needed this recently are kept, because an attempt is about to be submitted.
tolvo_protected_seconds=120
tolvo_max_unused_seconds=$((14 * 86400))
tolvo_max_partial_seconds=$((2 * 86400))
# A few uploads are kept, so that the next can be built from one of them.
tolvo_max_unused_uploads=3

# tolvo_cache COMMAND ARGUMENT...
# The reply starts with a line that no login script prints, and ends with `ok` unless the command has failed.
tolvo_cache() {
    printf '\ntolvo-cache-reply\n'
    tolvo_cache_command=$1
    shift
    if (export LC_ALL=C TAR_OPTIONS='' && "tolvo_cache_$tolvo_cache_command" "$@") 2>&1; then echo ok; fi
}

tolvo_remove_entry() {
    mv -- "$1" "${1%%.*}.removed$$" || return 0
    find "${1%%.*}.removed$$" -type d ! -perm -700 -exec chmod u+rwx {} +
    rm -rf -- "${1%%.*}.removed$$" || :
} 2>/dev/null

tolvo_count_files() { find "$1/files" ! -type d | wc -l; }

# Succeeds if the entry still has as many files as it was given.
tolvo_is_intact() {
    read -r _ _ count <"$1/about" && [ "$(tolvo_count_files "$1")" -eq "$count" ] && touch "$1/checked"
} 2>/dev/null

# Prints `TIME NAME/used` for each entry, the most recently used first.
tolvo_entries_by_use() { stat -c '%Y %n' -- */used 2>/dev/null | sort -rn; }

# list NAME
# Prints `entry NAME ID` for each entry, and `ready` if NAME is among them and was counted recently.
tolvo_cache_list() {
    if [ -d "$1/files" ] && touch "$1/used" && find "$1/checked" -mmin -60 2>/dev/null | grep -q .; then echo ready; fi
    tolvo_entries_by_use | while read -r _ path; do
        name=${path%/used}
        case $name in *.*) continue ;; esac
        if [ -f "$name/about" ] && read -r _ id _ <"$name/about"; then echo "entry $name $id"; fi
    done
}

# evict LIMIT_KIB NEEDED_KIB
# Removes the entries that no attempt needs, least recently used first, until NEEDED_KIB more fit within LIMIT_KIB.
tolvo_cache_evict() {
    # The file system's clock may differ from this host's.
    now=$(touch .now 2>/dev/null && stat -c %Y .now) || now=$(date +%s)
    tolvo_entries_by_use | {
        total=$2
        unused=''
        while read -r time path; do
            name=${path%/used}
            size=0
            [ ! -f "$name/about" ] || read -r size _ <"$name/about"
            case $size in '' | *[!0-9]*) size=0 ;; esac
            if [ "$name" != "${name%%.*}" ]; then
                [ $((now - time)) -lt $tolvo_max_partial_seconds ] || tolvo_remove_entry "$name"
            elif [ $((now - time)) -lt $tolvo_protected_seconds ] || find "$name/users" -type f -mtime -90 2>/dev/null | grep -q .; then
                total=$((total + size))
            else
                unused="$unused$((now - time)) $size $name
"
            fi
        done

        uploads=0
        printf %s "$unused" | while read -r age size name; do
            case $name in
                checkpoint-*) age=$tolvo_max_unused_seconds ;;
                upload-*) [ $((uploads += 1)) -le $tolvo_max_unused_uploads ] || age=$tolvo_max_unused_seconds ;;
            esac
            if [ "$age" -lt $tolvo_max_unused_seconds ] && [ $((total + size)) -le "$1" ] && [ "$1" -gt 0 ]; then
                total=$((total + size))
            else
                tolvo_remove_entry "$name"
            fi
        done
    }
}

# begin NAME TOKEN LIMIT_KIB SIZE_KIB [BASE]
# Prints `ready` if the entry is there after all. Otherwise it starts NAME.TOKEN with what an earlier transfer or a
# purge has left, and prints `file SIZE PATH` for each of those files. BASE is an entry that must not be evicted now.
tolvo_cache_begin() {
    if [ -d "$1" ] && tolvo_is_intact "$1"; then
        touch "$1/used" && echo ready
        return
    fi
    for earlier in "$1" "$1".*; do
        case $earlier in *.removed*) continue ;; esac
        [ ! -d "$earlier" ] || [ -d "$1.$2" ] || mv -- "$earlier" "$1.$2"
    done
    [ -z "$5" ] || touch -c -- "$5/used"
    tolvo_cache_evict "$3" "$4"

    if ! errors=$({ mkdir -p "$1.$2/users" && touch "$1.$2/used"; } 2>&1); then
        tolvo_explain_failure "$1.$2" "$errors"
        return
    fi
    rm -f "$1.$2/complete" && (cd "$1.$2" && tolvo_remove_entry linking) || return
    [ -d "$1.$2/files" ] || return 0
    echo resumed
    cd "$1.$2/files" && find . -type d ! -perm -200 -exec chmod u+w {} + &&
        find . -type f ! -path '*
*' -exec stat -c 'file %s %n' {} +
}

# link PARTIAL BASE
# Starts the files as hard links to those of BASE, without the paths on standard input, which each end with a NUL.
# Prints `linked` if that has worked. Some file systems have no hard links between directories.
tolvo_cache_link() {
    if tolvo_is_intact "$2" && cp -al "$2/files" "$1/linking" && find "$1/linking" -type d ! -perm -200 -exec chmod u+w {} + &&
        (cd "$1/linking" && xargs -0 -r rm -rf --) && mv "$1/linking" "$1/files"; then
        echo linked
    else
        (cd "$1" && tolvo_remove_entry linking)
        cat >/dev/null
    fi
}

# append PARTIAL PATH MIB SIZE
# Writes standard input to a file that has its first MIB mebibytes already, and must then have SIZE bytes.
tolvo_cache_append() {
    file=$1/files/$2
    mode=$(stat -c %a -- "$file") && chmod u+w -- "$file" || return
    errors=$(dd of="$file" bs=1048576 seek="$3" conv=notrunc 2>&1)
    { chmod "$mode" -- "$file" && [ "$(stat -c %s -- "$file")" -eq "$4" ]; } || tolvo_explain_failure "$1" "$errors"
}

# unpack NAME TOKEN SIZE_KIB ID [read-only]
# Unpacks the tar archive on standard input, which holds NAME.TOKEN/files and then NAME.TOKEN/complete.
tolvo_cache_unpack() {
    partial=$1.$2
    mkdir -p "$partial/files" || return
    if ! errors=$(tar -xo --no-same-permissions -f - 2>&1) || [ ! -f "$partial/complete" ] || [ ! -f "$partial/used" ]; then
        tolvo_explain_failure "$partial" "$errors"
        return
    fi

    [ -z "$5" ] || find "$partial/files" -type d -exec chmod a-w {} + || return
    echo "$3 $4 $(tolvo_count_files "$partial")" >"$partial/about" && touch "$partial/used" "$partial/checked" || return
    # Another gateway may have been faster. `mv` then puts this copy inside that one.
    [ -d "$1" ] || mv -- "$partial" "$1" || return
    tolvo_remove_entry "$partial"
    (cd "$1" && tolvo_remove_entry "$partial")
}

# tolvo_explain_failure PARTIAL ERRORS
# Prints the errors, and fails. After the disk has run full, it frees all the space that it can.
tolvo_explain_failure() {
    printf '%s\n' "${2:-the transfer broke off}" | head -n 3
    case $2 in *'No space'* | *uota*) tolvo_remove_entry "$1" && tolvo_cache_evict 0 0 ;; esac
    return 1
}

# hold ATTEMPT NAME...
# Keeps the entries until the attempt is released. The entry of an environment is created, because the job fills it.
tolvo_cache_hold() {
    attempt=$1
    shift
    for name; do
        case $name in environment-*) mkdir -p "$name/users" && touch "$name/used" || return ;; esac
        true >"$name/users/$attempt" || return
    done
}

# release ATTEMPT
# Prints `released` if the attempt has held any entry.
tolvo_cache_release() {
    set -- */users/"$1"
    [ ! -f "$1" ] || { rm -f -- "$@" && echo released; }
}
