# shellcheck shell=bash
# The wrapper's hooks that run a container image with Pyxis, the Slurm plugin for Enroot.

declare tolvo_node_name tolvo_segment tolvo_command tolvo_special_variables tolvo_binds tolvo_pyxis_image tolvo_has_nvidia_gpu

# Pyxis adds its options to the help of `srun`. It has had --container-env since release 0.15.
tolvo_scheduler_find_container_runtime() {
    tolvo_srun=$(type -P srun) && [[ $("$tolvo_srun" --help 2>/dev/null) == *--container-env=* ]]
}

# Sets `tolvo_mounts` to the value of --container-mounts.
tolvo_list_pyxis_mounts() {
    local tolvo_bind tolvo_path
    tolvo_mounts=''
    for tolvo_bind in "${tolvo_binds[@]}"; do
        tolvo_path=${tolvo_bind#*:}
        # Pyxis has no escape for its separators, and writes each path between double quotes into a shell script.
        if [[ $tolvo_path == *[,:\"\$\`]* ]]; then
            tolvo_fail_setup image "Pyxis cannot mount $tolvo_path, because the path has one of the characters , : \" \$ \`"
        fi
        tolvo_mounts+=${tolvo_mounts:+,}$tolvo_path:$tolvo_path
        [[ $tolvo_bind == rw:* ]] || tolvo_mounts+=:ro
    done
}

# The container is a step of its own, with one task that has everything that the job has on this node.
tolvo_scheduler_wrap_in_container() {
    local tolvo_mounts tolvo_names tolvo_options=()
    tolvo_list_pyxis_mounts
    printf -v tolvo_names %s, "$@" "${tolvo_special_variables[@]%%=*}"
    [[ -d $HOME ]] || tolvo_options+=(--no-container-mount-home)

    # Enroot mounts the driver if these variables ask for it. Only CUDA images set them, and they do so on any node.
    if [[ -n $tolvo_has_nvidia_gpu ]]; then
        export NVIDIA_VISIBLE_DEVICES=${NVIDIA_VISIBLE_DEVICES:-all}
        export NVIDIA_DRIVER_CAPABILITIES=${NVIDIA_DRIVER_CAPABILITIES:-compute,utility,video}
    else
        export NVIDIA_VISIBLE_DEVICES=${NVIDIA_VISIBLE_DEVICES:-void}
    fi

    # `srun` would take the step's size from these variables. Pyxis needs `sh` in every image, so `sh` sets them again.
    local tolvo_restore='' tolvo_variable
    for tolvo_variable in SLURM_CPUS_PER_TASK SLURM_CPUS_PER_GPU; do
        if [[ ${!tolvo_variable} =~ ^[0-9]+$ ]]; then tolvo_restore+="export $tolvo_variable=${!tolvo_variable}; "; fi
    done
    unset SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK SLURM_CPUS_PER_TASK SLURM_CPUS_PER_GPU

    tolvo_command=(
        "$tolvo_srun" --overlap --nodes=1 --ntasks=1 --ntasks-per-node=1 --nodelist="$tolvo_node_name"
        --cpu-bind=none --mpi=none --export=ALL --quiet
        --container-image="$tolvo_pyxis_image" --container-mounts="$tolvo_mounts" --container-workdir="$PWD"
        --container-env="${tolvo_names%,}" "${tolvo_options[@]}"
        /bin/sh -c "$tolvo_restore"'exec "$@"' sh "${tolvo_command[@]}"
    )
}

# Slurm reports on the step's stderr, which is the job's log, that the step could not start or ran out of memory.
tolvo_scheduler_explain_container_failure() {
    local messages
    messages=$(tail -n 50 "$tolvo_segment" | grep -aE '^(slurmstepd[^ ]*: |srun: |\[[^]]*\] )?error: ')
    grep -aiE 'oom[-_]kill|exceeded.* memory' <<<"$messages" >&2
    if [[ $messages == *'required plugin spank_pyxis'* ]]; then
        # The lines about a child process only give Enroot's exit code, and come before the one that names the step.
        messages=$(sed -n '/pyxis: child /d; s/.*error: pyxis: //p' <<<"$messages" | head -n 1)
        tolvo_record_setup_failure image "Pyxis could not start the image: $messages"
    fi
}
