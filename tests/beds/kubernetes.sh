#!/usr/bin/env bash
# A test bed with a real, disposable, single-node Kubernetes. It needs root and cgroup v1.
#
#   kubernetes.sh up DIR [IMAGE...]  start an empty cluster, or keep the running one; each
#                                    IMAGE becomes another name for the busybox work image
#   kubernetes.sh project DIR NAME   add a namespace, and DIR/NAME.kubeconfig for it alone
#   kubernetes.sh down DIR           stop it; DIR/state/logs stays until the next `up`
#
# It runs the programs in DIR/tools/bin, which tests/run installs. `up` leaves DIR/admin.kubeconfig.
# The API server listens on 127.0.0.1:$KUBERNETES_TESTBED_PORT (16443), the kubelet on the next port.
#
# The cluster lives in its own PID, mount, IPC and cgroup namespaces, so ending one process
# ends every daemon and container and drops every mount.
set -euo pipefail

die() { echo "kubernetes.sh: $*" >&2; exit 1; }

[[ $# -ge 2 ]] || die "usage: kubernetes.sh up|project|down DIR [NAME...]"
[[ $EUID -eq 0 ]] || die "must run as root"
action=$1
dir=$(realpath -m "$2")
shift 2
[[ $dir/ =~ ^/(run|var/lib|var/log)/|[[:space:]] ]] &&
    die "DIR must have no spaces and be outside /run, /var/lib and /var/log"
state=$dir/state
port=${KUBERNETES_TESTBED_PORT:-16443}
work_image=localhost/testbed/work:1
pause_image=localhost/testbed/pause:1
export PATH=$dir/tools/bin:$PATH:/usr/sbin KUBECACHEDIR=$state/kubectl-cache

kubectl_admin() { kubectl --kubeconfig "$dir/admin.kubeconfig" --request-timeout 10s "$@"; }
ctr_images() { ctr --address "/proc/$(<"$state/pid")/root/run/containerd/containerd.sock" -n k8s.io images "$@"; }

# The command line is checked too, because a stale pid may belong to something else by now.
is_running() {
    [[ -f $state/pid ]] && grep -qszxF -- "$dir" "/proc/$(<"$state/pid")/cmdline" &&
        grep -qszxF -- --kill-child "/proc/$(<"$state/pid")/cmdline"
}

# wait_for COMMAND...: repeats the command until it succeeds. It gives up after two minutes, or if the cluster
# has stopped.
wait_for() {
    local deadline=$((SECONDS + 120))
    until "$@" >"$state/logs/await.$$.log" 2>&1; do
        if ! is_running || ((SECONDS > deadline)); then die "gave up on '$*'; see $state/logs"; fi
        sleep 0.5
    done
}

write_kubeconfig() { # NAME NAMESPACE TOKEN
    (umask 077 && cat >"$dir/$1.kubeconfig") <<END
apiVersion: v1
kind: Config
current-context: $1
contexts: [{name: $1, context: {cluster: testbed, user: $1, namespace: $2}}]
users: [{name: $1, user: {token: "$3"}}]
clusters:
- name: testbed
  cluster:
    server: https://127.0.0.1:$port
    certificate-authority-data: $(base64 -w0 ca.crt)
END
}

write_configuration() {
    local new_certificate=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) token
    "${new_certificate[@]}" -subj /CN=testbed-ca -keyout ca.key -out ca.crt 2>logs/openssl.log
    "${new_certificate[@]}" -subj /CN=testbed -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 2>>logs/openssl.log
    token=$(openssl rand -hex 24)
    echo "$token,admin,admin,system:masters" >tokens.csv
    write_kubeconfig admin default "$token"

    # The only CNI plugin is an address allocator. Pods are assigned an IP address, but have no interface
    # except loopback.
    echo '{"cniVersion": "0.4.0", "name": "testbed", "type": "host-local",
           "ipam": {"subnet": "10.244.0.0/16"}}' >cni/testbed.conf
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$state/cni" }
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: $((port + 1))
healthzPort: 0
tlsCertFile: tls.crt
tlsPrivateKeyFile: tls.key
authentication: {x509: {clientCAFile: ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [127.0.0.1]
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
evictionHard: {nodefs.available: 50Mi}
imageGCHighThresholdPercent: 100
END
}

import_image() { # NAME COMMAND_JSON
    jq -n --argjson cmd "$2" --arg arch "$(dpkg --print-architecture)" \
        --arg layer "sha256:$(sha256sum <image/layer.tar | cut -c-64)" \
        '{os: "linux", architecture: $arch, config: {Cmd: $cmd, Env: ["PATH=/bin"]},
          rootfs: {type: "layers", diff_ids: [$layer]}}' >image/config.json
    jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >image/manifest.json
    tar -C image -c manifest.json config.json layer.tar | ctr_images import - >/dev/null
}

# Builds the only layer of the test images: BusyBox, and a stand-in for Gaudi's `hl-smi`.
build_layer() {
    mkdir -p image/root/{bin,home,tmp}
    chmod 1777 image/root/tmp
    cp /bin/busybox image/root/bin/
    /bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox image/root/bin/{}
    cat >image/root/bin/hl-smi <<'END'
#!/bin/sh
echo "HL-SMI stand-in: no real accelerator is attached"
for i in 0 1 2 3 4 5 6 7; do echo "AIP $i  HL-205  32768MiB"; done
END
    chmod +x image/root/bin/hl-smi
    tar -C image/root -cf image/layer.tar .
}

# Imports an image that contains one program and no shell.
import_bare_image() {
    mv image/layer.tar image/whole.tar
    tar -C /bin --transform s/busybox/cp/ -cf image/layer.tar busybox
    import_image localhost/testbed/bare:1 '["/cp"]'
    mv image/whole.tar image/layer.tar
}

# Starts `node` in new namespaces. It first moves into a new child of each current cgroup, so that the
# caller's own limits still apply.
launch_node() {
    local controllers parent mount group
    while IFS=: read -r _ controllers parent; do
        mount=/sys/fs/cgroup/${controllers#name=}
        [[ -n $controllers && -d $mount ]] || continue
        group=$mount${parent%/}/testbed-$BASHPID
        mkdir "$group"
        echo "$group" >>cgroups
        [[ $controllers != cpuset ]] || cp "$group"/../cpuset.{cpus,mems} "$group"
        echo $BASHPID >"$group/cgroup.procs"
    done <<<"$(</proc/self/cgroup)"
    exec setsid unshare --pid --mount --ipc --cgroup --mount-proc --kill-child bash "$script" node "$dir"
}

# Overrides the contents of a kernel file inside this mount namespace. The real file is not changed.
override_kernel_file() { # FILE CONTENTS
    echo "$2" >"pretend/${1##*/}"
    mount --bind "pretend/${1##*/}" "$1"
}

# Runs as process 1 of the new namespaces. It starts the Kubernetes daemons, and exits when any of them does.
node() {
    [[ $$ -eq 1 ]] || die "'node' is internal"
    local controllers
    mount -t tmpfs tmpfs /run
    mount --bind var/lib /var/lib
    mount --bind var/log /var/log
    umount -R /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        [[ -z $controllers ]] || mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done </proc/self/cgroup
    # The kubelet would otherwise set these for the whole machine.
    override_kernel_file /proc/sys/vm/overcommit_memory 1
    override_kernel_file /proc/sys/vm/panic_on_oom 0
    override_kernel_file /proc/sys/kernel/panic 10
    override_kernel_file /proc/sys/kernel/panic_on_oops 1
    # Advertise the memory of a Gaudi server: 768Gi, of which 42000Mi are huge pages.
    override_kernel_file /proc/meminfo "$(sed 's/^MemTotal:.*/MemTotal: 805306368 kB/' /proc/meminfo)"
    override_kernel_file /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages 21000

    start() { "$@" >"logs/$1.log" 2>&1 & }
    start etcd --data-dir etcd --listen-peer-urls unix://peer:0 \
        --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0
    # The proxy is a closed port, so no pull can leave this machine.
    HTTPS_PROXY=127.0.0.1:1 HTTP_PROXY=127.0.0.1:1 NO_PROXY='' no_proxy='' start containerd --config containerd.toml
    start kube-apiserver --etcd-servers unix://client:0 --secure-port "$port" \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
        --tls-cert-file tls.crt --tls-private-key-file tls.key \
        --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \
        --service-account-issuer testbed --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
        --kubelet-client-certificate tls.crt --kubelet-client-key tls.key --kubelet-certificate-authority ca.crt \
        --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true
    until kubectl_admin get --raw /readyz >/dev/null 2>&1; do
        [[ $(jobs -pr | wc -l) -eq 3 ]] || die "a daemon failed to start"
        sleep 0.5
    done
    local common=(--kubeconfig "$dir/admin.kubeconfig" --secure-port 0 --leader-elect=false)
    start kube-controller-manager "${common[@]}" --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
    start kube-scheduler "${common[@]}"
    start kubelet --kubeconfig "$dir/admin.kubeconfig" --config kubelet.yaml --hostname-override 127.0.0.1
    wait -n
    die "a daemon ended"
}

# An untagged image defaults to `imagePullPolicy: Always`, which would ignore the imported copy.
prefer_imported_images() {
    kubectl_admin apply -f - <<'END'
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: imported-images}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >
        Object{spec: Object.spec{containers: object.spec.containers.map(c,
          Object.spec.containers{name: c.name, imagePullPolicy: "IfNotPresent"})}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: imported-images}
spec: {policyName: imported-images}
END
}

# policy_active NAMESPACE: succeeds once the policy from `prefer_imported_images` applies in the namespace.
policy_active() {
    kubectl_admin -n "$1" run probe --image untagged --dry-run=server -o yaml | grep 'imagePullPolicy: IfNotPresent'
}

# Installs a stand-in for Kueue: its resource types, and a policy that suspends Jobs as its webhook does. The
# tests act as its controller.
stand_in_for_kueue() {
    kubectl_admin apply -f - <<'END'
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workloads.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names: {kind: Workload, plural: workloads}
  versions:
  - {name: v1beta1, served: true, storage: false, schema: &any {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - {name: v1beta2, served: true, storage: true, schema: *any}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: localqueues.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names: {kind: LocalQueue, plural: localqueues}
  versions:
  - {name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: kueue-stand-in}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: kueue.x-k8s.io/queue-name, operator: Exists}]
    resourceRules: [{apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}]
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration: {expression: "Object{spec: Object.spec{suspend: true}}"}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: kueue-stand-in}
spec: {policyName: kueue-stand-in}
END
}

# Creates a namespace whose service account has exactly the permissions in deploy/kubernetes/rbac.yaml.
add_project() { # NAMESPACE
    kubectl_admin create namespace "$1"
    kubectl_admin -n "$1" apply -f "${script%/*}/../../deploy/kubernetes/rbac.yaml"
    write_kubeconfig "$1" "$1" "$(kubectl_admin -n "$1" create token tolvo --duration 720h)"
    wait_for policy_active "$1"
}

project() {
    is_running || die "the cluster is not up"
    cd "$state"
    add_project "$1" >/dev/null
}

start_cluster() {
    [[ -x $dir/tools/bin/kubelet ]] || die "$dir/tools has no kubelet"
    [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 is supported"
    down
    [[ -z $(ss -Hltn "sport = $port or sport = $((port + 1))") ]] ||
        die "port $port or the next is in use; set KUBERNETES_TESTBED_PORT"
    rm -rf "$state"
    mkdir -p "$state"/{logs,cni,pretend,var/lib,var/log}
    chmod 700 "$state"
    cd "$state"
    trap down EXIT
    write_configuration
    launch_node </dev/null >logs/node.log 2>&1 &
    echo $! >pid
    build_layer
    wait_for ctr_images ls
    import_image "$pause_image" '["sleep", "2147483647"]'
    import_image "$work_image" '["sh"]'
    import_bare_image
    wait_for kubectl_admin get --raw /readyz
    { prefer_imported_images; stand_in_for_kueue; } >logs/setup.log
    wait_for kubectl_admin patch node 127.0.0.1 --subresource status --type merge -p '{"status": {"capacity": {
        "habana.ai/gaudi": 8, "vpc.amazonaws.com/efa": 4, "nvidia.com/gpu": 4, "nvidia.com/mig-1g.10gb": 7}}}'
    wait_for node_usable
    wait_for policy_active default
    trap - EXIT
}

node_usable() {
    kubectl_admin get node 127.0.0.1 -o json | jq -e '.spec.taints == null and .status.allocatable["habana.ai/gaudi"] == "8"'
}

up() {
    is_running || start_cluster
    cd "$state"
    local name
    for name in "$@"; do
        [[ ${name##*/} == *:* ]] || name+=:latest
        import_image "$name" '["sh"]'
    done
    echo "Kubernetes is up: $dir/admin.kubeconfig"
}

down() {
    if is_running; then kill -KILL "$(<"$state/pid")"; fi
    rm -f "$state/pid" "$dir"/*.kubeconfig
    [[ -f $state/cgroups ]] || return 0
    local group deadline=$((SECONDS + 30))
    while read -r group; do
        # A cgroup can be removed only once its last process has gone.
        until [[ ! -d $group ]] || find "$group" -depth -type d -delete 2>/dev/null; do
            ((SECONDS < deadline)) || die "$group is still in use"
            sleep 0.2
        done
    done <"$state/cgroups"
    rm "$state/cgroups"
}

script=$(realpath "${BASH_SOURCE[0]}")
case $action in
    up | project | down | node) "$action" "$@" ;;
    *) die "unknown action '$action'" ;;
esac
