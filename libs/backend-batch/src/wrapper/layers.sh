# shellcheck shell=bash
# The part of the wrapper that puts the job's upload, inputs and checkpoint in place. They are in the account's cache.
# `tolvo_layers` has three items for each: its kind, its cache entry, and its path in the job's directory.

declare tolvo_dir tolvo_layers tolvo_job

# tolvo_for_each_layer KINDS FUNCTION: calls the function with the entry's directory and the path of those layers.
tolvo_for_each_layer() {
    local position
    for ((position = 0; position < ${#tolvo_layers[@]}; position += 3)); do
        [[ " $1 " == *" ${tolvo_layers[position]} "* ]] || continue
        "$2" "${tolvo_dir%/*}/cache/${tolvo_layers[position + 1]}" "./${tolvo_layers[position + 2]}" || return
    done
}

tolvo_copy_layer() {
    mkdir -p -- "$2" && cp -RP --preserve=timestamps --remove-destination -- "$1/files/." "$2"
}

# The link hides what the upload has at its path, as a mount would.
tolvo_link_layer() {
    mkdir -p -- "${2%/*}" && rm -rf -- "$2" && ln -s -- "$1/files" "$2"
}

# Fills `work`, and sends any errors to the log. A requeued job finds its working directory as it left it. The manifest
# lets cleanup tell the job's results from the files that it was given.
tolvo_fill_work_directory() {
    [[ -d work ]] && return
    rm -rf unpacking && mkdir unpacking || return
    (
        cd unpacking && tolvo_for_each_layer 'upload input' tolvo_copy_layer && tolvo_for_each_layer data tolvo_link_layer || exit
        tolvo_write_manifest ../manifest 2>/dev/null
        tolvo_for_each_layer checkpoint tolvo_copy_layer
    ) && mv unpacking work
} >&3 2>&1

# Copies the files that differ, and leaves the times of the others alone, so that `make` rebuilds only what has changed.
# A file is replaced and not overwritten, because another job may be running it.
tolvo_copy_changed_files() {
    local destination
    mkdir -p -- "$tolvo_destination" && destination=$(cd -- "$tolvo_destination" && pwd) && cd -- "$tolvo_source" || return
    export LC_ALL=C
    find . -type f ! -perm -100 -print0 | xargs -0 -r sha256sum |
        (cd -- "$destination" && sha256sum -c 2>/dev/null) | sed -n 's/: OK$//p' >"$1/unchanged"
    find . -type d -print0 | (cd -- "$destination" && xargs -0 mkdir -p --) || return
    find . ! -type d -print0 | grep -azvxFf "$1/unchanged" | xargs -0 -r cp -P --parents --remove-destination -t "$destination"
}

# Only the job's first task copies a layer, because the others would undo what that task has changed since.
tolvo_merge_layer() {
    local tolvo_source=$1/files tolvo_destination=$2
    tolvo_run_once "$1/copies/$tolvo_job-$((++tolvo_merged_layers))" tolvo_copy_changed_files
}

tolvo_link_layer_unless_taken() {
    if [[ $(readlink -- "$2") != */cache/data-*/files ]] && ! rmdir -- "$2" 2>/dev/null && [[ -e $2 || -L $2 ]]; then
        echo "tolvo: $PWD/${2#./} exists already, so an input cannot be put there"
        return 1
    fi
    mkdir -p -- "${2%/*}" && ln -sfn -- "$1/files" "$2"
}

# tolvo_fill_lasting_directory DIRECTORY: adds the layers to a directory of the user's, and deletes nothing there.
tolvo_fill_lasting_directory() (
    tolvo_merged_layers=0
    mkdir -p -- "$1" && cd -- "$1" && tolvo_for_each_layer 'upload input checkpoint' tolvo_merge_layer &&
        tolvo_for_each_layer data tolvo_link_layer_unless_taken
) >&3 2>&1
