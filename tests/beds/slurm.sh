#!/usr/bin/env bash
# A test bed with real Slurm behind a private sshd. It needs root, but no systemd and no GPU.
# It is deliberately hard to work with: it has no accounting, it purges ended jobs quickly, and its login
# scripts print text.
#
#   slurm.sh up DIR      start what is not running yet; then `source DIR/env`
#   slurm.sh down DIR    cancel the jobs and stop the daemons; DIR and the two users stay
#
# It uses ports 16820-16822 on 127.0.0.1, adds the users alice0 and bob0, and runs `unshare --uts`.
# DIR must be a short path that every user can reach.
#
# These variables configure it. To change one, run `down` and then `up`.
#   TESTBED_SHIFT=0       added to the ports (use 10, 20, ... for more copies) and to the user names
#   TESTBED_CAMPUS=0      1 adds accounting on ports 16823-16824, and accepts only SSH certificates
#   TESTBED_PAIR=0        1 adds a second node, dgx2, on port 16825
#   TESTBED_REST=0        1 adds slurmrestd on port 16826; `scontrol token` gives its tokens
#   TESTBED_SLURM_CONF=   lines appended to slurm.conf, such as PrivateData=jobs

# shellcheck source=tests/beds/slurm-common.sh
source "$(dirname "$0")/slurm-common.sh"

write_slurm_conf() {
    local type count device=0 gres='' nodes=dgx
    ((!is_pair)) || nodes=dgx,dgx2
    echo AutoDetect=off >"$dir/etc/gres.conf"
    # The GPUs are stand-ins: each device file is a link to /dev/null.
    while read -r type count; do
        echo "Name=gpu Type=$type File=$dir/dev/nvidia[$device-$((device + count - 1))]" >>"$dir/etc/gres.conf"
        gres+=,gpu:$type:$count
        while ((count--)); do ln -sf /dev/null "$dir/dev/nvidia$((device++))"; done
    done <<<$'1g.10gb 10\n2g.20gb 4\n3g.40gb 1\na100 1'

    cat >"$SLURM_CONF" <<END
ClusterName=testbed
$(base_slurm_conf "$ctld_port")
MinJobAge=10
DefMemPerCPU=1024
NodeName=DEFAULT Sockets=1 CoresPerSocket=32 ThreadsPerCore=2 RealMemory=262144 Gres=${gres#,}
NodeName=dgx NodeAddr=127.0.0.1
$( ((!is_pair)) || echo "NodeName=dgx2 NodeAddr=127.0.0.1 Port=$((ctld_port + 4))")
PartitionName=cpu Nodes=$nodes MaxTime=04:00:00 Default=YES
PartitionName=prod10 Nodes=$nodes MaxTime=1-00:00:00
PartitionName=prod20 Nodes=$nodes MaxTime=1-00:00:00
PartitionName=prod40 Nodes=$nodes MaxTime=1-00:00:00
PartitionName=prod80 Nodes=$nodes MaxTime=1-00:00:00
END
    ((!is_campus)) || cat >>"$SLURM_CONF" <<END
$(accounting_slurm_conf "$dbd_port")
AccountingStorageEnforce=limits
END
    if ((has_rest)); then
        head -c 32 /dev/urandom | install -m 600 /dev/stdin "$dir/etc/jwt.key"
        printf 'AuthAltTypes=auth/jwt\nAuthAltParameters=jwt_key=%s\n' "$dir/etc/jwt.key" >>"$SLURM_CONF"
    fi
    echo "${TESTBED_SLURM_CONF:-}" >>"$SLURM_CONF"
}

add_associations() {
    [[ $(sacctmgr -n show qos few) ]] || sacctmgr -i >/dev/null <<END
add cluster testbed
add qos few MaxSubmitJobsPerUser=2
add account vision QOS=normal,few DefaultQOS=normal
add user ${users[0]},${users[1]} account=vision
exit
END
}

# Writes login scripts that print text and set Slurm variables. If Tolvo inherited those, they would hide a
# job from it or change what the job is billed.
write_login_scripts() {
    cat >"$1/.bashrc" <<'END'
echo "Welcome to the DGX | 12345 | RUNNING"
echo "quota: error: 97% of your home is in use" >&2
END
    cat >"$1/.bash_profile" <<'END'
source ~/.bashrc
printf 'no newline after this logo'
export SLURM_HINT=nomultithread SQUEUE_PARTITION=prod80 SBATCH_EXCLUSIVE=exclusive FROM_PROFILE=yes
set -o noclobber
END
}

set_up_logins() {
    local user trusted="AuthorizedKeysFile $dir/ssh/id_ed25519.pub"
    for user in "${users[@]}"; do
        add_user "$user" /bin/bash
        write_login_scripts "$dir/home/$user"
    done
    create_ssh_keys
    if ((is_campus)); then
        trusted=$'AuthorizedKeysFile none\n'"TrustedUserCAKeys $dir/ssh/ca.pub"
        ssh-keygen -q -s "$dir/ssh/ca" -I testbed -n "${users[0]}" "$dir/ssh/id_ed25519.pub"
    fi
    write_ssh_config dgx "$ssh_port" "${users[@]}" lab 'pbs-*' <<<"$trusted"
}

up() {
    # The functions that `up` calls read these variables too.
    local offset=${TESTBED_SHIFT:-0}
    local is_campus=${TESTBED_CAMPUS:-0}
    local is_pair=${TESTBED_PAIR:-0}
    local has_rest=${TESTBED_REST:-0}
    local ssh_port=$((16820 + offset))
    local ctld_port=$((16821 + offset))
    local dbd_port=$((16823 + offset))
    local users=("alice$offset" "bob$offset")

    create_directories "$ssh_port"
    start_munge
    set_up_logins
    start_sshd
    is_running slurmctld || write_slurm_conf
    if ((is_campus)); then
        start_accounting "$dbd_port"
        add_associations
    fi
    start_daemon slurmctld "${as_localhost[@]}" slurmctld -D
    wait_for is_listening "$ctld_port"
    start_daemon slurmd "${as_localhost[@]}" slurmd -D -N dgx
    wait_for node_ready dgx
    ((!is_pair)) || { start_daemon slurmd2 "${as_localhost[@]}" slurmd -D -N dgx2 && wait_for node_ready dgx2; }
    if ((has_rest)); then
        start_daemon slurmrestd env SLURM_JWT=daemon slurmrestd -u nobody -g nogroup -a rest_auth/jwt -s v0.0.38 \
            "127.0.0.1:$((16826 + offset))"
        wait_for is_listening $((16826 + offset))
    fi
    wait_for ssh -n -F "$dir/ssh/config" dgx sinfo

    cat >"$dir/env" <<END
export SLURM_CONF=$SLURM_CONF
export TESTBED_SSH_HOST=127.0.0.1 TESTBED_SSH_PORT=$ssh_port
export TESTBED_SSH_USER=${users[0]} TESTBED_SSH_USER2=${users[1]}
export TESTBED_SSH_KEY=$dir/ssh/id_ed25519 TESTBED_SSH_KNOWN_HOSTS=$dir/ssh/known_hosts
export TESTBED_SSH_CONFIG=$dir/ssh/config
END
    echo "Slurm is up. Try: ssh -F $dir/ssh/config dgx sinfo"
}

down() { stop_slurm slurmd slurmd2; }

main "$@"
