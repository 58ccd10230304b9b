# shellcheck shell=bash disable=SC2034 # The shared operations read the two scheduler_ variables.
# The commands that Tolvo runs on a Slurm login host. The shared operations.sh describes each function.

declare root own_jobs='' own_jobs_code=''

scheduler_notice_pattern='\*\*\* JOB'
scheduler_kill_message=''

# Defaults from the login scripts could hide jobs from a listing, change what is billed, or send a job to another
# cluster. Only the user's default account and QOS are kept.
for variable in "${!SBATCH_@}" "${!SQUEUE_@}" "${!SINFO_@}" "${!SCANCEL_@}" SLURM_HINT SLURM_CLUSTERS; do
    [[ $variable == SBATCH_ACCOUNT || $variable == SBATCH_QOS ]] || unset "$variable"
done

# The accounting database may be down while the controller works, so a query must not hang.
query_accounting() { timeout 10 sacctmgr --noheader --parsable2 show "$@"; }

# scheduler_query QUERY [ARGUMENT]
# The argument is a format, except that `accounts` takes the cluster's name and `associations` takes "CLUSTER USER,USER".
# With --all, a listing includes hidden partitions and those of other groups.
scheduler_query() {
    case $1 in
        nodes) sinfo --noheader --all --Node --Format="$2" ;;
        reserved-resources) scontrol --all --oneliner show node | grep -E ' (MemSpecLimit|CoreSpecCount|CPUSpecList)=' ;;
        # The command ends with a ping that fails under a rate limit, so it counts as a success if it prints settings.
        config) scontrol show config | grep -F '=' ;;
        partitions) scontrol --all --oneliner show partition ;;
        associations)
            query_accounting user withassoc where cluster="${2%% *}" names="${2#* }" \
                format=user,defaultaccount,account,partition,qos,defaultqos,maxwall,maxtres,maxtrespernode
            ;;
        qos) query_accounting qos format=name,flags,preempt,preemptmode,maxwall,maxtres,maxtrespernode,maxtrespu ;;
        accounts) query_accounting association where cluster="$2" users= format=account,parentname ;;
        all-jobs) env SLURM_TIME_FORMAT=%s squeue --noheader --all --array --states=pending,running --Format="$2" ;;
        own-jobs) squeue --noheader --all --user="$UID" --Format=Account: ;;
        *) return 2 ;;
    esac
}

# scheduler_submit NAME OPTION...
scheduler_submit() {
    # In the name of an output file, `%` starts a pattern unless it is doubled.
    exec sbatch "${@:2}" --chdir="$root/$1" --output="${root//%/%%}/$1/scheduler.log" "$1/job"
}

# scheduler_submit_array ARRAY OPTION...
scheduler_submit_array() {
    exec sbatch "${@:2}" --chdir="$root/$1" --output="${root//%/%%}/$1/%a/scheduler.log" "$1/job"
}

# scheduler_try SCRIPT OPTION...
scheduler_try() {
    sbatch --test-only "${@:2}" --chdir="$root" --output=/dev/null "$1"
}

# scheduler_list SEPARATOR USER FORMAT
# The controller filters by one user. Given several users, or a name, it sends every job and leaves that to `squeue`.
# The separator is printed first, so that the parser needs nothing but the reply.
scheduler_list() {
    echo "$1"
    SLURM_TIME_FORMAT=%s squeue --noheader --all --array --states=all --user="${2:-$UID}" --Format="$3"
}

# Sets `own_jobs` to the account's jobs, or to the error if `own_jobs_code` is not 0.
scheduler_prepare_cancels() {
    own_jobs=$(squeue --noheader --all --user="$UID" --Format='JobArrayID:|,Command:|,Name:|' 2>&1)
    own_jobs_code=$?
    # A login script may have set `allexport`, and the list can be too long for the environment.
    export -n own_jobs
}

# find_own_jobs NAME [ID]
# Prints the ids of the jobs that were submitted for an attempt or an array. A job is found by its command. A job can change
# its name and its comment, and an id may have been reused, but no job can change its command. The name counts only for a
# site whose own `sbatch` submits another script in place of ours.
find_own_jobs() {
    local id command_and_name
    [[ -n $own_jobs_code ]] || scheduler_prepare_cancels
    if ((own_jobs_code)); then
        echo "$own_jobs" >&2
        return "$own_jobs_code"
    fi

    while IFS='|' read -r id command_and_name; do
        [[ $id =~ ^[0-9]+(_|$) ]] || continue
        # Slurm shows the command as `sbatch` was given it, so the path may be relative.
        if [[ /$command_and_name == *"/$1/job|"* ]] || [[ $command_and_name == *"|$1|" && ${2:-$id} == "$id" ]]; then
            echo "${id%%_*}"
        fi
    done < <(grep -aF -- "$1" <<<"$own_jobs")
}

# scheduler_cancel NAME [ID]
scheduler_cancel() {
    local ids
    ids=$(find_own_jobs "$@") || return
    # shellcheck disable=SC2086 # The ids must be split into words.
    [[ -z $ids ]] || scancel --quiet $ids
}

# scheduler_cancel_elements ARRAY INDICES
# The plain id of one element also names the whole array, so every element is named by its index.
scheduler_cancel_elements() {
    local ids id
    local -A elements=()
    ids=$(find_own_jobs "$1") || return
    for id in $ids; do elements[$id]="${id}_[$2]"; done
    ((${#elements[@]} == 0)) || scancel --quiet "${elements[@]}"
}

scheduler_remove_files() { :; }

# scheduler_list_software SECONDS SCRIPT
# Pyxis adds its options to the help of `srun`. Jobs need --container-env, which it has had since release 0.15.
scheduler_list_software() {
    timeout "$1" bash --norc -c 'srun --help 2>/dev/null | grep -qe --container-env= && echo tolvo pyxis;'"$2"
}

# scheduler_enter_job ID NODE IS_TERMINAL COMMAND...
# The step overlaps the job's others, and gets all that the job has on the node.
scheduler_enter_job() {
    local mode=--unbuffered
    [[ -z $3 ]] || mode=--pty
    unset "${!SRUN_@}"
    exec srun --jobid="$1" --nodelist="$2" --overlap --nodes=1 --ntasks=1 --ntasks-per-node=1 --whole --mem=0 \
        --cpu-bind=none --mpi=none --export=ALL --job-name=tolvo-exec --chdir=/ --quiet "$mode" "${@:4}"
}
