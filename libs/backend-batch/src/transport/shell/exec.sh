# shellcheck shell=bash
# Starts a further command inside a running job. A terminal cannot carry a script, so a call first writes the script to
# a file. The transport then runs that file on the login host, and the file runs itself again on the node.

declare root file entry_file token terminal port command id node

# exit_from_node FILE CODE
# `srun` would add a line of its own to the output of a command that has failed, so the code travels in a file.
exit_from_node() {
    (($2 == 0)) || { echo "$2" >"$1.exit"; } 2>/dev/null || exit "$2"
    exit 0
}

# Runs on the login host.
run_from_login_host() {
    local code
    trap : INT QUIT
    (scheduler_enter_job "$id" "$node" "$terminal" /bin/bash "$file" node)
    code=$?
    if [[ -s $file.exit ]]; then read -r code <"$file.exit"; fi
    rm -f -- "$file" "$file.exit"
    exit "$code"
}

# Runs on the node. The token tells the gateway that what follows is from the command, and not from a login script.
run_in_job() {
    # The job's variables may have any other name.
    local tolvo_prefix=() tolvo_file=$file tolvo_token=$token tolvo_terminal=$terminal tolvo_command=("${command[@]}")
    rm -f -- "$file"
    if [[ -n $port ]]; then
        { exec 3<>"/dev/tcp/127.0.0.1/$port"; } 2>/dev/null || { echo "nothing listens on port $port" >&2 && exit 1; }
        printf %s "$token" | tee >(cat >&2)
        cat <&0 >&3 &
        cat <&3
        kill $! 2>/dev/null
        exit 0
    fi

    [[ -f $entry_file ]] || { echo "the job's command has ended" >&2 && exit 1; }
    # shellcheck source=/dev/null
    source "$entry_file" 2>/dev/null
    # The job itself may have run its image's entrypoint.
    [[ ${tolvo_prefix[1]} != --silent ]] || tolvo_prefix[2]='exec'

    printf %s "$tolvo_token"
    if [[ -n $tolvo_terminal ]]; then
        export TERM=$tolvo_terminal
        [[ ${tolvo_prefix[0]} != */srun ]] || tolvo_prefix=("${tolvo_prefix[0]}" --pty "${tolvo_prefix[@]:1}")
        # Only a shell can report a command that a signal has ended, and Ctrl-C must not end that shell.
        trap : INT QUIT
        (exec -- "${tolvo_prefix[@]}" "${tolvo_command[@]}")
        exit_from_node "$tolvo_file" $?
    fi

    printf %s "$tolvo_token" >&2
    # Slurm gives a step a terminal as its output, in order to pass that on at once.
    (exec -- "${tolvo_prefix[@]}" "${tolvo_command[@]}") | command -p cat
    exit_from_node "$tolvo_file" "${PIPESTATUS[0]}"
}

# prepare_exec NAME RANK TOKEN TERMINAL PORT COMMAND...
# Prints the path of the script, or nothing while the job's own command has not started. TERMINAL and PORT may be empty.
prepare_exec() {
    local file=$root/$1/exec.$3 entry_file=$root/$1/enter.$2 token=$3 terminal=$4 port=$5 command=("${@:6}") id node
    enter_root || return
    if ! grep -qs tolvo_entry_file "$1/job"; then
        echo "an earlier release of Tolvo has started the job, so it takes no further commands" >&2
        return 1
    fi
    # Listing the directory makes NFS forget that the file was missing.
    : "$1"/*
    [[ -f $entry_file && $(tail -n 1 -- "$entry_file") == '# end' ]] || return 0
    read -r _ node id <"$entry_file" || return

    umask 077
    # shellcheck disable=SC2016 # The script expands these.
    {
        declare -p file entry_file token terminal port command id node
        declare -f scheduler_enter_job exit_from_node run_from_login_host run_in_job
        echo 'set +euC; [[ $1 != node ]] || run_in_job'
        printf '{\n%s\n} 2>/dev/null\n' "$(export -p)"
        echo run_from_login_host
    } >"$file" && echo "$file"
}
