# shellcheck shell=bash
# The part of the wrapper that runs the command in a container image, with Apptainer or with the scheduler's own runtime.
# Most of these functions run after the job's variables are exported, so their local variables have the prefix too.

declare tolvo_dir tolvo_segment tolvo_special_variables tolvo_command tolvo_linked_entries
declare tolvo_image tolvo_image_options tolvo_binds tolvo_pyxis_image tolvo_prefers_pyxis tolvo_has_scheduler_runtime

# Sets `tolvo_program` to the name of Apptainer's command, and loads its module if that is needed.
tolvo_find_apptainer() {
    if [[ -z $(type -P apptainer singularity) ]]; then
        tolvo_define_module_command
        { module load apptainer || module load singularity; } 2>/dev/null
    fi
    tolvo_program=$(type -P apptainer || type -P singularity) || return
    tolvo_program=${tolvo_program##*/}
}

# tolvo_wrap_in_container VARIABLE...
# Puts a container runtime in front of the command. The named variables override those that the image sets.
tolvo_wrap_in_container() {
    local tolvo_program tolvo_entry
    if [[ $tolvo_image != *://* ]]; then
        [[ $tolvo_image == /* ]] || tolvo_image=$HOME/${tolvo_image#\~/}
        tolvo_pyxis_image=${tolvo_pyxis_image:+$tolvo_image}
    fi
    if [[ -f $tolvo_dir/script ]]; then tolvo_binds+=("ro:$tolvo_dir/script"); fi
    if [[ -d $tolvo_dir/work ]]; then tolvo_binds+=("rw:$tolvo_dir/work"); else tolvo_binds+=("rw:$PWD"); fi
    for tolvo_entry in "${tolvo_linked_entries[@]}"; do tolvo_binds+=("ro:${tolvo_dir%/*}/cache/$tolvo_entry/files"); done

    if [[ -n $tolvo_has_scheduler_runtime ]] && { [[ -n $tolvo_prefers_pyxis ]] || ! tolvo_find_apptainer; }; then
        tolvo_scheduler_wrap_in_container "$@"
    elif tolvo_find_apptainer; then
        tolvo_wrap_in_apptainer "$@"
    else
        tolvo_fail_setup image "the node has no Apptainer"
    fi
}

# tolvo_wrap_in_apptainer VARIABLE...
tolvo_wrap_in_apptainer() {
    local tolvo_variable tolvo_bind tolvo_path tolvo_prefix=${tolvo_program^^}
    for tolvo_variable; do
        export "${tolvo_prefix}ENV_$tolvo_variable=${!tolvo_variable}"
    done
    for tolvo_variable in "${tolvo_special_variables[@]}"; do
        export "${tolvo_prefix}ENV_$tolvo_variable"
    done
    tolvo_special_variables=()

    # Apptainer mounts the home, and keeps its settings and the images that it has pulled there.
    if [[ ! -d $HOME ]]; then
        tolvo_image_options+=(--no-home)
        for tolvo_variable in "$tolvo_prefix"_{CACHE,CONFIG}DIR; do
            export "$tolvo_variable=${!tolvo_variable:-${tolvo_dir%/*}/apptainer}"
        done
    fi

    for tolvo_bind in "${tolvo_binds[@]}"; do
        tolvo_path=${tolvo_bind#*:}
        # The value of --mount is a line of CSV, in which a quote is doubled.
        tolvo_path=${tolvo_path//\"/\"\"}
        tolvo_image_options+=(--mount "type=bind,\"src=$tolvo_path\",\"dst=$tolvo_path\"")
        [[ $tolvo_bind == rw:* ]] || tolvo_image_options[-1]+=,ro
    done

    tolvo_command=(
        "$tolvo_program" --silent "${tolvo_image_options[@]}" --no-eval --pwd "$PWD" "$tolvo_image" "${tolvo_command[@]}"
    )
}

# tolvo_explain_container_failure EXIT_CODE
# Neither runtime has an exit code of its own for an image that it cannot start, so look for its message at the log's end.
tolvo_explain_container_failure() {
    local message
    [[ -z $tolvo_pyxis_image ]] || tolvo_scheduler_explain_container_failure
    (($1 == 255)) || return 0
    message=$(tail -n 5 "$tolvo_segment" | grep -a '^FATAL: ' | tail -n 1)
    if [[ -n $message ]]; then
        tolvo_record_setup_failure image "Apptainer could not start the image: ${message##FATAL:   }"
    fi
}
