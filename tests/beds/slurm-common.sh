# shellcheck shell=bash
# Shell functions that the Slurm test beds share. A script that sources this file defines `up` and `down`, and
# ends with `main "$@"`.

set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

# Slurm listens either on all addresses or on that of its host name, so its daemons run with the host name
# localhost.
as_localhost=(unshare --uts sh -c 'hostname localhost && exec "$@"' -)

die() { echo "${0##*/}: $*" >&2; exit 1; }

# Prints "PID START_TIME" for a live process. Unlike a bare pid, this is never reused by another process.
process_identity() { awk '$3 != "Z" { print $1, $22 }' "/proc/$1/stat" 2>/dev/null; }
pid_of() { cut -d' ' -f1 "$dir/run/$1.pid"; }
is_running() { [[ -s $dir/run/$1.pid && $(process_identity "$(pid_of "$1")") == "$(<"$dir/run/$1.pid")" ]]; }

# start_daemon NAME COMMAND...: runs a foreground daemon in the background, unless it is already running.
start_daemon() {
    is_running "$1" && return
    env -i PATH="$PATH" SLURM_CONF="$SLURM_CONF" setsid "${@:2}" </dev/null >>"$dir/log/$1.log" 2>&1 &
    process_identity $! >"$dir/run/$1.pid"
}

# stop_daemons NAME...: stops the daemons together, and waits until all have ended.
stop_daemons() {
    local daemon
    for daemon; do
        ! is_running "$daemon" || kill "$(pid_of "$daemon")"
    done
    for daemon; do
        retry not is_running "$daemon" || kill -KILL "$(pid_of "$daemon")"
        rm -f "$dir/run/$daemon.pid"
    done
}

# retry COMMAND...: repeats the command until it succeeds, for up to 45 seconds.
retry() {
    local deadline=$((SECONDS + 45))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}
wait_for() { retry "$@" || die "timed out on '$*'; see $dir/log"; }
not() { ! "$@"; }
is_listening() { [[ $(ss -Hltn "sport = :$1") ]]; }
node_ready() { sinfo -a -h -n "$1" -o %T | grep -xE '(idle|mixed|allocated)-?'; }
queue_empty() { [[ -z $(squeue -a -h) ]]; }

# create_directories SSH_PORT: also checks that no other program, or other copy of a test bed, has the port.
create_directories() {
    if is_running sshd; then
        is_listening "$1" || die "$dir is already up on other ports"
    elif is_listening "$1"; then
        die "port $1 is taken"
    fi
    mkdir -p "$dir"/{dev,etc,home,log,run,spool,ssh,state}
    runuser -u nobody -- test -x "$dir" || die "other users cannot reach $dir"
}

start_munge() {
    [[ -f $dir/etc/munge.key ]] || mungekey --create --keyfile="$dir/etc/munge.key"
    start_daemon munged munged --foreground --force --key-file="$dir/etc/munge.key" --socket="$dir/run/munge.sock" \
        --pid-file="$dir/run/munged.lock" --seed-file="$dir/run/munged.seed"
    wait_for munge --no-input --socket="$dir/run/munge.sock"
}

# add_user NAME SHELL: creates the Unix account, with an empty home in the test bed.
add_user() {
    local home=$dir/home/$1
    id "$1" &>/dev/null || useradd -M -c slurm-testbed -d "$home" -s "$2" -p '*' "$1"
    [[ $(getent passwd "$1") == *:slurm-testbed:* ]] || die "the user $1 is not ours"
    usermod -d "$home" -s "$2" "$1" >/dev/null
    install -d -o "$1" -g "$1" -m 700 "$home"
}

create_ssh_keys() {
    local key
    for key in host_key id_ed25519 ca; do
        [[ -f $dir/ssh/$key ]] || ssh-keygen -q -t ed25519 -N '' -C testbed -f "$dir/ssh/$key"
    done
}

# write_ssh_config HOST PORT USER...: configures sshd for the users, and ssh to reach it as the first of them
# under the name HOST. More lines for sshd come from stdin.
write_ssh_config() {
    echo "[127.0.0.1]:$2 $(<"$dir/ssh/host_key.pub")" >"$dir/ssh/known_hosts"
    cat - /dev/fd/3 >"$dir/ssh/sshd_config" 3<<END
ListenAddress 127.0.0.1:$2
HostKey $dir/ssh/host_key
PidFile none
AllowUsers ${*:3}
AuthenticationMethods publickey
StrictModes no
SetEnv SLURM_CONF=$SLURM_CONF
Subsystem sftp internal-sftp
END
    cat >"$dir/ssh/config" <<END
Host $1
HostName 127.0.0.1
Port $2
User $3
IdentityFile $dir/ssh/id_ed25519
IdentitiesOnly yes
UserKnownHostsFile $dir/ssh/known_hosts
BatchMode yes
END
}

start_sshd() {
    mkdir -p /run/sshd
    start_daemon sshd "${as_localhost[@]}" "$(command -v sshd)" -D -e -f "$dir/ssh/sshd_config"
}

# base_slurm_conf CONTROLLER_PORT: prints the settings that run Slurm from DIR, on loopback and without cgroups.
base_slurm_conf() {
    cat <<END
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$1
SlurmdPort=$(($1 + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# A requeued job waits for cred_expire.
AuthInfo=socket=$dir/run/munge.sock,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.lock
SlurmdPidFile=$dir/run/slurmd-%n.lock
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=2
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/log/jobs.log
KillWait=5
ReturnToService=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
SlurmdParameters=config_overrides
END
}

# accounting_slurm_conf SLURMDBD_PORT: prints the settings that connect Slurm to `start_accounting`.
accounting_slurm_conf() {
    cat <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$1
AccountingStoragePass=$dir/run/munge.sock
AccountingStorageTRES=gres/gpu
END
}

# start_accounting SLURMDBD_PORT [LINE...]: starts slurmdbd, and its database on the next port. The lines are
# added to slurmdbd.conf.
start_accounting() {
    local db_port=$(($1 + 1))
    local password options=(--no-defaults --user=mysql --datadir="$dir/db" --innodb-log-file-size=16M)
    password=$(sha256sum "$dir/etc/munge.key" | cut -c1-32)
    install -d -o mysql -m 700 "$dir/db"
    [[ -d $dir/db/mysql ]] || mariadb-install-db "${options[@]}" --skip-test-db &>"$dir/log/mariadb-install.log"
    start_daemon mariadbd mariadbd "${options[@]}" --socket="$dir/db/sock" --bind-address=127.0.0.1 \
        --port="$db_port" --skip-name-resolve --innodb-flush-log-at-trx-commit=0
    wait_for mariadb --no-defaults --socket="$dir/db/sock" \
        -e "GRANT ALL ON slurm_acct_db.* TO slurm@'127.0.0.1' IDENTIFIED BY '$password'"
    install -m 600 /dev/stdin "$dir/etc/slurmdbd.conf" <<END
AuthInfo=socket=$dir/run/munge.sock
DbdHost=localhost
DbdPort=$1
CommunicationParameters=NoInAddrAny
SlurmUser=root
PidFile=$dir/run/slurmdbd.lock
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$db_port
StorageUser=slurm
StoragePass=$password
$(printf '%s\n' "${@:2}")
END
    start_daemon slurmdbd "${as_localhost[@]}" slurmdbd -D
    wait_for is_listening "$1"
}

# stop_slurm SLURMD...: cancels the jobs, and stops the named node daemons and all the others.
stop_slurm() {
    stop_daemons sshd slurmrestd
    if is_running slurmctld && is_running "$1"; then
        squeue -a -h -o %F | sort -u | while read -r job; do scancel "$job"; done || true
        retry queue_empty || echo "${0##*/}: some jobs did not end" >&2
    fi
    stop_daemons "$@"
    for daemon in slurmctld slurmdbd mariadbd munged; do stop_daemons "$daemon"; done
}

# main up|down DIR
main() {
    ((EUID == 0)) || die "run it as root"
    [[ $# -eq 2 && $1 =~ ^(up|down)$ ]] || die "usage: ${0##*/} up DIR | down DIR"
    dir=$(realpath -m "$2")
    [[ $dir =~ ^/[A-Za-z0-9._/-]{1,80}$ ]] || die "DIR must be at most 80 letters, digits and ._/-"
    export SLURM_CONF=$dir/etc/slurm.conf
    "$1"
}
