# shellcheck shell=bash disable=SC2034 # The shared operations read the two scheduler_ variables.
# The commands that Tolvo runs on a Torque or OpenPBS login host. The shared operations.sh describes each function.

declare root exit_not_submitted

scheduler_notice_pattern='=>> PBS'
scheduler_kill_message='=>> PBS: job killed'

# scheduler_query QUERY
scheduler_query() {
    case $1 in
        version) qstat --version ;;
        server) qstat -Bf ;;
        queues) qstat -Qf ;;
        nodes) pbsnodes -a ;;
        # Torque also selects completed jobs, which count against no limit. Its `qselect` refuses OpenPBS's further states.
        own-jobs) qselect -u "$(id -un)" -s BEHQRSTUW 2>/dev/null || qselect -u "$(id -un)" -s EHQRTW ;;
        *) return 2 ;;
    esac
}

# submit_script NAME OUTPUT OPTION...
# The wrapper writes the command's output straight to the log. PBS holds back only its own output until the job ends.
submit_script() {
    # PBS kills all of a job's processes as soon as its shell has exited, and a login shell exits at the first SIGTERM.
    # The wrapper is therefore made the job's shell, unless its path has a character that `-S` reads as a separator.
    local shell_option=()
    if [[ $root != *[@,]* ]] && chmod 700 "$1/job" && [[ -x $1/job ]]; then
        shell_option=(-S "$root/$1/job")
    fi
    qsub "${@:3}" "${shell_option[@]}" -j oe -o "$root/$1/$2" "$1/job"
}

# scheduler_submit NAME OPTION...
scheduler_submit() { submit_script "$1" scheduler.log "${@:2}"; }

# scheduler_submit_array ARRAY FLAG INDICES OPTION...
# FLAG is Torque's `-t` or OpenPBS's `-J`. The file `ids` gets a line `FLAG ID` for each copy of the array.
scheduler_submit_array() {
    local output='^array_index^/scheduler.log' element printed code
    if [[ $2 == -t ]]; then
        # Torque puts the index at the end of the path, so each attempt needs a link to its output.
        output=scheduler.log
        for element in "$1"/[0-9]*; do
            [[ -e $element/scheduler.log || -L $element/scheduler.log ]] ||
                ln -s -- "../$1/scheduler.log-${element##*/}" "$element/scheduler.log"
        done
    fi
    printed=$(submit_script "$1" "$output" "${@:2}")
    code=$?
    ((code)) || echo "$2 ${printed##*$'\n'}" >>"$1/ids"
    echo "$printed"
    return "$code"
}

# scheduler_try SCRIPT OPTION...
# PBS has no dry run, so the job is submitted on hold, which runs the site's hooks, and is then deleted.
scheduler_try() {
    local output code
    output=$(qsub "${@:2}" -h -j oe -o /dev/null "$1")
    code=$?
    echo "$output"
    ((code == 0)) || return "$code"

    # A site's own `qsub` may print other lines before the id.
    if ! qdel "${output##*$'\n'}"; then
        echo "the held trial job ${output##*$'\n'} could not be deleted" >&2
        return "$exit_not_submitted"
    fi
}

# scheduler_list HISTORY_FLAG [ID | USER/NAME | USER/STATE/ID]...
# Lists only Tolvo's own jobs, so that no other job can garble the listing. The server answers `qstat` job by job, but
# selects all of a user's jobs in one state with a single request. A job that is still in the given STATE therefore gets
# only the line `Unchanged: ID`, before the listing.
scheduler_list() {
    local history_flag=$1 elements_flag='' job id selection found ids=()
    local -A is_selected=() is_in_state=()
    for job in "${@:2}"; do
        found=$job
        if [[ $job == */*/* ]]; then
            selection=${job%/*}
            found=${job##*/}
            if [[ -z ${is_selected[$selection]} ]]; then
                is_selected[$selection]=yes
                for id in $(qselect -u "${selection%/*}" -s "${selection#*/}" 2>/dev/null); do
                    is_in_state[$selection/${id%%.*}]=yes
                done
            fi
            if [[ -n ${is_in_state[$selection/${found%%.*}]} ]]; then
                echo "Unchanged: $found"
                continue
            fi
        elif [[ $job == */* ]]; then
            found=$(qselect ${history_flag:+"$history_flag"} -u "${job%/*}" -N "${job##*/}") || return 1
        fi
        [[ -z $found ]] || mapfile -t -O "${#ids[@]}" ids <<<"$found"
    done

    [[ ${ids[*]} != *'[]'* ]] || elements_flag=-t
    if ((${#ids[@]})); then qstat ${history_flag:+"$history_flag"} ${elements_flag:+"$elements_flag"} -f "${ids[@]}"; fi
}

scheduler_prepare_cancels() { :; }

# scheduler_cancel NAME [ID]
scheduler_cancel() {
    local ids id
    ids=$(qselect -u "$(id -un)" -N "$1") || return

    # A job that was renamed is found by its id. Ids are reused, so that job must still mention the attempt's directory.
    if [[ -n ${2:-} && $'\n'$ids != *$'\n'"${2%%.*}".* ]] &&
        qstat -f "$2" 2>/dev/null | tr -d '\n\t' | grep -qF "/$1/"; then
        ids+=" $2"
    fi

    for id in $ids; do delete_job "$id" || return; done
}

# delete_job ID
delete_job() {
    qdel "$1"
    # In one dialect or the other, these codes mean that the job has already finished or is exiting.
    case $? in 0 | 35 | 55 | 153 | 168 | 170) ;; *) return 1 ;; esac
}

# scheduler_cancel_elements ARRAY INDICES
# A copy whose id was never recorded stays in the queue, and its elements end as soon as they find their claims taken.
scheduler_cancel_elements() {
    local flag id index ids
    [[ -f $1/ids ]] || return 0
    while read -r flag id; do
        [[ $id =~ ^[0-9]+\[\] ]] || continue
        ids=()
        for index in ${2//,/ }; do ids+=("${id/'[]'/[$index]}"); done
        # A list fails as a whole if one of its elements has ended, or belongs to another copy.
        if ((${#ids[@]} > 1)); then
            if [[ $flag == -t ]]; then qdel -t "$2" "$id"; else qdel "${ids[@]}"; fi 2>/dev/null && continue
        fi
        for id in "${ids[@]}"; do delete_job "$id" || return; done
    done <"$1/ids"
}

scheduler_remove_files() { :; }

# scheduler_list_software SECONDS SCRIPT
scheduler_list_software() {
    timeout "$1" bash --norc -c "$2"
}

# scheduler_enter_job ID NODE IS_TERMINAL COMMAND...
# PBS has no command that adds a process to a job from outside. Most sites let a job's owner log in to its nodes instead.
scheduler_enter_job() {
    local mode=-T
    [[ $2 != "${HOSTNAME%%.*}" && $2 != localhost ]] || exec "${@:4}"
    [[ -z $3 ]] || mode=-tt
    exec ssh "$mode" -e none -o BatchMode=yes -o LogLevel=ERROR -o ConnectTimeout=20 -- "$2" "$(printf '%q ' "${@:4}")"
}
