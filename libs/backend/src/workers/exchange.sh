# shellcheck shell=sh
# The gateway's side of a worker's directory, which is the current one. worker.sh describes its files. These functions
# need only what BusyBox provides.

# tolvo_identify [ID]
# Prints the directory's id. The exchange goes on only if that is ID.
tolvo_identify() {
    # Opening a directory makes NFS look for new files in it.
    true <.
    id=''
    [ ! -f records ] || read -r _ id <records || exit 0
    echo "id $id"
    [ -n "$id" ] && [ "$id" = "$1" ] || exit 0
}

# tolvo_offer COMMANDS
tolvo_offer() {
    { printf %s "$1" >"offer.$$" && mv -f "offer.$$" offer; } || echo unwritable
}

# tolvo_withdraw N...
tolvo_withdraw() {
    claims=''
    for number; do claims="$claims log.$number"; done
    # shellcheck disable=SC2086 # The list must be split into names.
    mkdir $claims 2>/dev/null
    for number; do
        if [ -d "log.$number" ]; then
            echo "withdrawn $number"
        elif [ ! -e "log.$number" ]; then
            echo unwritable
        fi
    done
}

# tolvo_stop N...
tolvo_stop() {
    for number; do true >>"stop.$number"; done
}

# tolvo_begin_reading SEPARATOR
# From here on, each part of the reply ends with SEPARATOR. The file is overwritten in place, which a full disk allows.
tolvo_begin_reading() {
    separator=$1
    printf %s "$separator" 1<>separator
    printf %s "$separator"
}

# tolvo_read_from FILE OFFSET MAX_BYTES
tolvo_read_from() {
    tail -c "+$(($2 + 1))" "$1" 2>/dev/null | head -c "$3"
    printf %s "$separator"
}

# tolvo_read_log_starts MAX_BYTES N...
# One process reads all these logs, which is what keeps a short task cheap.
tolvo_read_log_starts() {
    max_bytes=$1 files=''
    shift
    for number; do files="$files log.$number separator"; done
    # shellcheck disable=SC2086 # The list must be split into names.
    head -q -c "$max_bytes" $files 2>/dev/null || :
}

# tolvo_finish WORK_DIRECTORY [N...]
# Moves the files of these tasks to the worker's own working directory, where cleanup keeps them.
tolvo_finish() {
    work_directory=$1
    shift
    for number; do
        tolvo_find_task_directory "$number" || continue
        # shellcheck disable=SC2154 # task_directory.sh sets the variable.
        mkdir -p "$work_directory" && mv "$task_directory" "$work_directory/unstored.$number" || exit
    done
    true >>finished
}
