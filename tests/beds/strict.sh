#!/usr/bin/env bash
# A test bed with real Slurm that has the rules of a national centre. It needs root.
#
#   strict.sh up DIR      start what is not running yet
#   strict.sh down DIR    cancel the jobs and stop the daemons; DIR and the users stay
#
# - Accounting enforces limits, and the default QOS allows less time than the partitions do.
# - A submit filter requires --constraint and refuses --mem.
# - Users see only their own jobs.
# - The GPUs have no type in their GRES. The model is a feature of the node, and one partition has two models.
# - Compute nodes have no home directories. Each user has DIR/scratch/USER, which their login names in SCRATCH.
#
# The GPUs and nvidia-smi are stand-ins. It uses ports 16880-16888 on 127.0.0.1, and adds the users below.

# shellcheck source=tests/beds/slurm-common.sh
source "$(dirname "$0")/slurm-common.sh"

ssh_port=16880
ctld_port=16881
dbd_port=16883
declare -A shells=(
    [alice60]=bash [bob60]=tcsh [carol60]=bash [dave60]=bash [erin60]=bash [finn60]=fish [zoe60]=zsh [tolvo60]=bash
)
nodes=(cpu1 gpu1 gpu2 condo1)
declare -A gpu_models=([gpu1]=Tesla\ V100-SXM2-32GB [gpu2]=NVIDIA\ A100-SXM4-80GB [condo1]=NVIDIA\ A100-SXM4-80GB)

write_slurm_conf() {
    local device
    for device in 0 1 2 3; do ln -sf /dev/null "$dir/dev/nvidia$device"; done
    cat >"$dir/etc/gres.conf" <<END
AutoDetect=off
NodeName=gpu1,gpu2,condo1 Name=gpu File=$dir/dev/nvidia[0-3]
END
    install -m 644 "$(dirname "$0")/strict-filter.lua" "$dir/etc/job_submit.lua"
    cat >"$SLURM_CONF" <<END
ClusterName=strict
$(base_slurm_conf "$ctld_port")
$(accounting_slurm_conf "$dbd_port")
AccountingStorageEnforce=associations,limits,qos
PrivateData=jobs,usage,users
JobSubmitPlugins=lua
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
Licenses=solver:4
DefMemPerCPU=2048
NodeName=DEFAULT Sockets=1 ThreadsPerCore=1
NodeName=cpu1 NodeAddr=127.0.0.1 Port=16885 CoresPerSocket=64 RealMemory=256000 Features=cpu,milan
NodeName=gpu1 NodeAddr=127.0.0.1 Port=16886 CoresPerSocket=48 RealMemory=192000 Gres=gpu:4 Features=gpu,v100
NodeName=gpu2 NodeAddr=127.0.0.1 Port=16887 CoresPerSocket=32 RealMemory=512000 Gres=gpu:4 Features=gpu,a100
NodeName=condo1 NodeAddr=127.0.0.1 Port=16888 CoresPerSocket=32 RealMemory=512000 Gres=gpu:4 Features=gpu,a100
PartitionName=DEFAULT MaxTime=2-00:00:00 PriorityTier=10 PreemptMode=OFF
PartitionName=compute Nodes=cpu1 Default=YES
PartitionName=gpu Nodes=gpu1,gpu2
PartitionName=debug Nodes=cpu1,gpu1,gpu2 MaxTime=00:30:00 QOS=debug
PartitionName=condo Nodes=condo1 AllowAccounts=astro
PartitionName=preempt Nodes=condo1 PriorityTier=1 PreemptMode=REQUEUE
PartitionName=long Nodes=cpu1 MaxTime=7-00:00:00 AllowQos=long
PartitionName=staff Nodes=cpu1 AllowGroups=carol60
PartitionName=course Nodes=cpu1 ReqResv=YES
PartitionName=service Nodes=cpu1 RootOnly=YES
END
}

# dave60 has no association, and the allocation of erin60 is spent. The last entry marks the list as complete.
add_associations() {
    [[ $(sacctmgr -n show user tolvo60) ]] || sacctmgr -i >/dev/null <<END
add cluster strict
modify qos normal set MaxWall=04:00:00 Flags=DenyOnLimit
add qos debug MaxJobsPerUser=1
add qos long MaxWall=7-00:00:00 Flags=DenyOnLimit
add qos short MaxWall=00:10:00
add qos few MaxWall=04:00:00 MaxSubmitJobsPerUser=2
add account vision QOS=normal,short,few DefaultQOS=normal
add account astro QOS=normal,long DefaultQOS=normal
add account spent QOS=normal DefaultQOS=normal MaxSubmitJobs=0
add user alice60,bob60,finn60,zoe60 account=vision
add user carol60 account=astro
add user erin60 account=spent
add user tolvo60 account=vision
exit
END
}

# write_login_script USER: sets SCRATCH and LOGIN_SHELL, and puts DIR/apps on PATH, in the user's own shell.
write_login_script() {
    local home=$dir/home/$1
    local shell=${shells[$1]}
    local scratch=$dir/scratch/$1
    case $shell in
    bash) echo "export SCRATCH=$scratch LOGIN_SHELL=bash PATH=$dir/apps:\$PATH" >"$home/.bash_profile" ;;
    zsh) echo "export SCRATCH=$scratch LOGIN_SHELL=zsh PATH=$dir/apps:\$PATH" >"$home/.zshrc" ;;
    tcsh) printf 'setenv %s\n' "SCRATCH $scratch" "LOGIN_SHELL tcsh" "PATH $dir/apps:\$PATH" >"$home/.login" ;;
    fish)
        mkdir -p "$home/.config/fish"
        printf 'set -gx %s\n' "SCRATCH $scratch" "LOGIN_SHELL fish" "PATH $dir/apps \$PATH" \
            >"$home/.config/fish/config.fish"
        ;;
    esac
    chown -hR "$1:" "$home"
}

set_up_logins() {
    local user
    mkdir -p "$dir"/{apps,scratch}
    printf '#!/bin/sh\necho "mytool ran"\n' | install /dev/stdin "$dir/apps/mytool"
    for user in "${!shells[@]}"; do
        add_user "$user" "/usr/bin/${shells[$user]}"
        install -d -o "$user" -g "$user" -m 700 "$dir/scratch/$user"
        write_login_script "$user"
    done
    create_ssh_keys
    write_ssh_config strict "$ssh_port" alice60 "${!shells[@]}" <<<"AuthorizedKeysFile $dir/ssh/id_ed25519.pub"
}

# start_node NAME: starts slurmd in a mount namespace, where DIR/home is empty and /usr/local/bin has only the
# node's own programs.
start_node() {
    local programs=$dir/nodes/$1
    mkdir -p "$programs"
    [[ ! -v gpu_models[$1] ]] || install /dev/stdin "$programs/nvidia-smi" <<END
#!/bin/sh
[ -n "\$CUDA_VISIBLE_DEVICES" ] || { echo "No devices were found"; exit 6; }
for index in \$(echo "\$CUDA_VISIBLE_DEVICES" | tr , ' '); do echo "GPU \$index: ${gpu_models[$1]} (stand-in on $1)"; done
END
    # shellcheck disable=SC2016 # The inner shell expands its arguments.
    start_daemon "slurmd-$1" "${as_localhost[@]}" unshare --mount sh -ec '
        mount -t tmpfs -o ro,mode=755 none "$1"
        mount --bind "$2" /usr/local/bin
        exec slurmd -D -N "$3"' - "$dir/home" "$programs" "$1"
}

up() {
    local node
    create_directories "$ssh_port"
    start_munge
    set_up_logins
    start_sshd
    is_running slurmctld || write_slurm_conf
    start_accounting "$dbd_port" PrivateData=jobs,usage,users
    add_associations
    start_daemon slurmctld "${as_localhost[@]}" slurmctld -D
    wait_for is_listening "$ctld_port"
    for node in "${nodes[@]}"; do start_node "$node"; done
    for node in "${nodes[@]}"; do wait_for node_ready "$node"; done
    wait_for ssh -n -F "$dir/ssh/config" strict sbatch --test-only --constraint=cpu --wrap=true
    echo "The strict site is up. Try: ssh -F $dir/ssh/config strict sinfo"
}

down() { stop_slurm "${nodes[@]/#/slurmd-}"; }

main "$@"
