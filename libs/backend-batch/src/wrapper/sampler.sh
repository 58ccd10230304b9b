# shellcheck shell=bash
# The part of the wrapper that samples what the job uses on this node. sample.sh comes first.
#
# The job's processes are the wrapper's descendants, and those that have the job's value of TOLVO_SAMPLED with their own
# descendants. The variable finds what a scheduler's daemon has started for the job, as it does for `srun`.

declare tolvo_dir tolvo_node_name tolvo_child tolvo_sampled_devices

# Reads the names of the marked processes' `environ` files, and then every process's `stat`. Prints the CPU time, the
# memory, the highest peak of one process, the sampler's own CPU time, and what it must know the next time.
#
# A process's CPU time includes that of the children that it has waited for. That of a process whose parent is not
# the job's would be lost when it ends, so it is remembered.
# shellcheck disable=SC2016 # These are awk's own variables.
tolvo_sum_processes='
    function is_under(process, marked,    depth) {
        for (depth = 0; process in parent && depth < 1000; depth++) {
            if (process in marked) return 1
            process = parent[process]
        }
        return 0
    }
    /^\/proc\/[0-9]+\/environ$/ { split($0, path, "/"); of_job[path[3]]; of_command[path[3]]; next }
    /^[0-9]+ \(.*\) / {
        process = $1
        sub(/^.*\) /, "")
        parent[process] = $2; ticks[process] = $12 + $13 + $14 + $15
    }
    END {
        of_job[wrapper]; of_command[child]; of_sampler[sampler]
        for (process in parent) {
            if (is_under(process, of_sampler)) own += ticks[process]
            else if (is_under(process, of_job)) counted[process]
        }
        for (process in counted) {
            total += ticks[process]
            if (!(parent[process] in counted)) roots = roots "," process "=" sprintf("%.0f", ticks[process])
            if (!is_under(process, of_command)) continue
            file = "/proc/" process "/status"
            while ((getline <file) > 0) {
                if ($1 == "VmRSS:") memory += $2
                if ($1 == "VmHWM:" && $2 + 0 > peak) peak = $2 + 0
            }
            close(file)
        }
        for (position = split(known, earlier, ","); position > 1; position--) {
            split(earlier[position], pair, "=")
            if (!(pair[1] in counted)) earlier[1] += pair[2]
        }
        printf "%.0f %s %.0f %d %.0f%s\n", total + earlier[1], memory ? sprintf("%.0f", memory) : "-", peak, own, earlier[1], roots
    }'

# tolvo_sample_until_end_of_input FILE
# Samples often at first, so that a short job has samples too, and then every 10 seconds. It samples less often where
# that would take over 0.6% of a CPU, as on a node with very many processes.
tolvo_sample_until_end_of_input() {
    local interval=1 is_last='' started=$SECONDS known=0 sampler=$BASHPID count=0 cpu memory peak own_cpu age
    # shellcheck disable=SC2034 # sample.sh reads these variables.
    local tolvo_sample='' tolvo_sample_count=0 tolvo_devices
    : >"$1"
    until [[ -n $is_last ]]; do
        read -r -t "$interval"
        (($? > 128)) || is_last=yes
        # Reading all of a node's processes would cost more than a job that has ended within a second.
        [[ -z $is_last ]] || ((count)) || return 0
        age=$((SECONDS - started))

        read -r cpu memory peak own_cpu known < <(
            {
                grep -lszxF "TOLVO_SAMPLED=${tolvo_dir##*/}" /proc/[0-9]*/environ
                cat /proc/[0-9]*/stat
            } | LC_ALL=C awk -v wrapper=$$ -v child="$tolvo_child" -v sampler="$sampler" \
                -v known="$known" "$tolvo_sum_processes"
        ) || return
        [[ $memory != - ]] || peak=-
        # shellcheck disable=SC2034
        if [[ -n $is_last ]]; then tolvo_devices=''; else tolvo_query_devices "${tolvo_sampled_devices[@]}"; fi
        tolvo_add_sample "$1" "$age" "$tolvo_node_name" "$cpu" "$memory" "$peak"

        interval=$((age >= 200 ? 10 : age >= 40 ? age / 20 : 2))
        ((++count, interval * 3 * count >= own_cpu * 5)) || interval=$((own_cpu * 5 / (3 * count) + 1))
    done
}
