# shellcheck shell=bash
# What the scheduler runs. It takes the attempt's claim, runs the user's command, and leaves a
# record that outlasts the scheduler's memory. `submit` puts a login shell and `tolvo_dir` in front.
# Names begin with `tolvo_` so that no variable of the user's collides with them.

tolvo_no_folder=96
tolvo_second_copy=97
tolvo_id=${TOLVO_NATIVE_ID:-${SLURM_JOB_ID:-$PBS_JOBID}}
unset TOLVO_NATIVE_ID
# Whatever the login scripts have set must not end the wrapper early.
set +euC

# The folder is never made here: once it has been cleaned away, no late copy can run.
cd -- "${tolvo_dir:?}" && [[ -f task ]] || exit "$tolvo_no_folder"
# Over NFS a link can be made although `ln` reports failure, so only reading it back counts.
ln -s -- "$tolvo_id" claim
[[ -L claim ]] || exit "$tolvo_no_folder"
[[ $(readlink claim) == "$tolvo_id" ]] || exit "$tolvo_second_copy"

declare tolvo_workdir tolvo_variables tolvo_special_variables tolvo_command
# shellcheck source=/dev/null
source ./task
tolvo_restart=${SLURM_RESTART_COUNT:-0}
[[ -n $SLURM_JOB_ID || ! -f status ]] || tolvo_restart=$(grep -c ^start status)
printf 'start %s %(%s)T\n' "$tolvo_restart" -1 >>status

tolvo_run() {
    trap - HUP INT QUIT TERM USR1 USR2
    [[ ! -f script ]] || tolvo_command=("$tolvo_dir/script" "${tolvo_command[@]}")
    if ! { cd && cd -- "$tolvo_workdir"; } >/dev/null 2>&1; then
        printf 'tolvo: cannot enter the working directory %s\n' "$tolvo_workdir"
        exit 1
    fi
    # `nice` changes nothing; it keeps `env` from reading a program with `=` in its name as a variable.
    local tolvo_launcher=()
    ((!${#tolvo_special_variables[@]})) ||
        tolvo_launcher=(/usr/bin/env -- "${tolvo_special_variables[@]}" "$(type -P nice)" -n 0 --)
    export "${tolvo_variables[@]}"
    if ! type -P -- "${tolvo_command[0]}" >/dev/null && [[ ! -e ${tolvo_command[0]} ]]; then
        printf 'tolvo: %s: command not found\n' "${tolvo_command[0]}"
        exit 127
    fi
    exec -- "${tolvo_launcher[@]}" "${tolvo_command[@]}"
}

# A pipe, because `echo >/dev/stderr` would empty a plain file. The copier outlives every signal
# but KILL, so that a command's last words are kept.
exec 3> >(trap '' HUP INT TERM USR1 USR2 && exec cat >>log)
tolvo_copier=$!
# Bash can lose an exit status when a trap interrupts `wait`. So a helper that ignores signals waits
# for the command, and reports its process id and then its status. In a process group of its own, a
# command's `kill 0` is not taken for the scheduler's; but Slurm may track a job by its group.
exec 4< <(
    trap '' HUP INT TERM USR1 USR2
    [[ -n $SLURM_JOB_ID ]] || set -m
    tolvo_run </dev/null >&3 2>&3 3>&- &
    set +m
    echo $!
    wait $!
    echo $?
)
exec 3>&-
read -r tolvo_child <&4
tolvo_group=-$tolvo_child
[[ -z $SLURM_JOB_ID ]] || tolvo_group=$tolvo_child

tolvo_stopped=
# Recorded at once, since a KILL may follow before the command has ended.
trap 'kill -TERM -- "$tolvo_group"; tolvo_stopped=1; echo "signal TERM" >>status' TERM
for tolvo_signal in HUP INT USR1 USR2; do
    # shellcheck disable=SC2064 # The signal's name is meant to be fixed now.
    trap "kill -$tolvo_signal $tolvo_child" "$tolvo_signal"
done
# Over 128 is a signal. There is no time-out, which could fall in mid-line and lose the status.
while read -r tolvo_code <&4; (($? > 128)); do :; done
# Only a KILL keeps the helper from reporting.
: "${tolvo_code:=137}"

# Something that the command left running may hold the pipe open for ever.
for _ in {1..250}; do
    kill -0 "$tolvo_copier" 2>/dev/null || break
    sleep 0.02
done
printf 'exit %(%s)T %s %s\n' -1 "$tolvo_code" "$(wc -c <log)" >>status
# PBS tells a deleted job from a finished one only by the signal that ended its shell.
[[ -z $tolvo_stopped || -z $PBS_JOBID ]] || { trap - TERM && kill -TERM $$; }
exit "$tolvo_code"
