# shellcheck shell=bash
# The part of the wrapper that chooses the numbers of the job's ports, and keeps other machines away from them.

declare tolvo_dir tolvo_id tolvo_rank tolvo_variables tolvo_ports tolvo_is_local tolvo_has_other_nodes tolvo_forbids_exec tolvo_port_relay

# Advances `tolvo_port` to a free port between 20000 and 29999. The search starts from the job's id, which keeps jobs
# that share a node apart even before either of them listens.
tolvo_next_port() {
    local start=$((10#0${tolvo_id%%[!0-9]*}))
    # The elements of a PBS array have the same number.
    [[ ! $tolvo_id =~ \[([0-9]+)\] ]] || ((start = start * 101 + BASH_REMATCH[1]))
    for _ in {1..20}; do
        tolvo_port=$((20000 + (${tolvo_port:-start} + 3001) % 10000))
        grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$tolvo_port") " /proc/net/tcp /proc/net/tcp6 || break
    done
}

# tolvo_start_port_relay PORT...
# Starts port_relay.pl, which ends with this process. Sets `tolvo_port` and `tolvo_relay_token` to what reaches it.
tolvo_start_port_relay() {
    local perl job_process=$BASHPID
    perl=$(type -P perl) && read -r tolvo_relay_token </proc/sys/kernel/random/uuid || return
    tolvo_next_port
    env -i "$perl" -e "$tolvo_port_relay" "$job_process" "$tolvo_port" "$@" <<<"$tolvo_relay_token" 4<&-
} >/dev/null 2>&1

# Chooses a number for each of the job's ports, and records in the file `ports` how to reach those of the first node.
# A line there is `VARIABLE HOST PORT`, or with a relay `VARIABLE HOST RELAY_PORT TOKEN PORT`. HOST is `-` if only a
# command inside the job can reach the port.
tolvo_choose_ports() {
    local variable host position numbers=() relay='' lines='' listen_host=127.0.0.1 tolvo_relay_token
    for variable in "${tolvo_ports[@]}"; do
        tolvo_next_port
        numbers+=("$tolvo_port")
        tolvo_variables+=("$variable=$tolvo_port")
    done

    host=$(uname -n)
    if [[ -n $tolvo_is_local ]]; then
        host=127.0.0.1
    elif [[ -z $tolvo_has_other_nodes ]] && tolvo_start_port_relay "${numbers[@]}"; then
        relay="$tolvo_port $tolvo_relay_token "
    elif [[ -z $tolvo_has_other_nodes && -z $tolvo_forbids_exec ]]; then
        host=-
    else
        # A tunnel comes from the login host, and the job's other nodes may need the port too.
        listen_host=0.0.0.0
    fi
    tolvo_variables+=("TOLVO_LISTEN_HOST=$listen_host")

    for position in "${!numbers[@]}"; do lines+="${tolvo_ports[position]} $host $relay${numbers[position]}"$'\n'; done
    if ((tolvo_rank == 0)); then
        (umask 077 && printf %s "$lines" >"$tolvo_dir/ports")
    fi
}
