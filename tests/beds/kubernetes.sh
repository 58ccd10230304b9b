#!/usr/bin/env bash
# A test bed with a real, disposable Kubernetes of one or two nodes. It needs root and cgroup v1.
#
#   kubernetes.sh up DIR [IMAGE...]  start an empty cluster, or keep the running one; each
#                                    IMAGE becomes another name for the busybox work image
#   kubernetes.sh project DIR NAME   add a namespace, and DIR/NAME.kubeconfig for it alone
#   kubernetes.sh add-node DIR       start a second node, 127.0.0.2, with the taint testbed/second
#   kubernetes.sh kill-node DIR      stop that node as a power cut would; its Node object stays
#   kubernetes.sh down DIR           stop it; DIR/state/logs stays until the next `up`
#
# It runs the programs in DIR/tools/bin, which tests/run installs. `up` leaves DIR/admin.kubeconfig.
# The API server listens on 127.0.0.1:$KUBERNETES_TESTBED_PORT (16443), the kubelet on the next port.
#
# The cluster lives in its own PID, mount, IPC and cgroup namespaces, so ending one process
# ends every daemon and container and drops every mount. The same goes for the second node.
#
# The pods of both nodes share a bridge in a network namespace of its own, where CoreDNS serves them. That
# network has no route to the host. There is no kube-proxy, so only headless Services work.
set -euo pipefail

die() { echo "kubernetes.sh: $*" >&2; exit 1; }

[[ $# -ge 2 ]] || die "usage: kubernetes.sh up|project|add-node|kill-node|down DIR [NAME...]"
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
dns_address=10.244.0.1
# Process 1 of each node keeps the pods' network namespace open as this file descriptor.
pod_network=/proc/1/fd/9
export PATH=$dir/tools/bin:$PATH:/usr/sbin KUBECACHEDIR=$state/kubectl-cache

kubectl_admin() { kubectl --kubeconfig "$dir/admin.kubeconfig" --request-timeout 10s "$@"; }
# A node's state is in a directory of its own. The functions that deal with one node run in that directory.
ctr_images() { ctr --address "/proc/$(<pid)/root/run/containerd/containerd.sock" -n k8s.io images "$@"; }

# is_running [NODE_DIRECTORY]: the command line is checked too, because a stale pid may belong to something else by now.
is_running() {
    local pid_file=${1:-$state}/pid
    [[ -f $pid_file ]] && grep -qszxF -- "$dir" "/proc/$(<"$pid_file")/cmdline" &&
        grep -qszxF -- --kill-child "/proc/$(<"$pid_file")/cmdline"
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
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2 2>>logs/openssl.log
    token=$(openssl rand -hex 24)
    echo "$token,admin,admin,system:masters" >tokens.csv
    write_kubeconfig admin default "$token"

    cat >Corefile <<END
cluster.local {
    bind $dns_address
    kubernetes {
        kubeconfig $dir/admin.kubeconfig admin
    }
}
END
}

# write_node_configuration NUMBER: prepares the current directory for the node 127.0.0.NUMBER.
write_node_configuration() {
    mkdir -p logs cni/bin pretend var/lib var/log
    # The plugin runs in the pods' network namespace, so it creates no interface on the host.
    printf '#!/bin/sh\nCNI_PATH=/usr/lib/cni exec nsenter --net=%s /usr/lib/cni/bridge\n' $pod_network >cni/bin/bridge
    chmod +x cni/bin/bridge
    ln -s /usr/lib/cni/loopback cni/bin/
    cat >cni/testbed.conf <<END
{"cniVersion": "0.4.0", "name": "testbed", "type": "bridge", "bridge": "pods",
 "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "rangeStart": "10.244.${1}0.1", "rangeEnd": "10.244.${1}9.254"}}
END
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
disable_apparmor = true
cni = { bin_dir = "$PWD/cni/bin", conf_dir = "$PWD/cni" }
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.$1
port: $((port + 1))
healthzPort: 0
tlsCertFile: $state/tls.crt
tlsPrivateKeyFile: $state/tls.key
authentication: {x509: {clientCAFile: $state/ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [$dns_address]
clusterDomain: cluster.local
resolvConf: ""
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

import_images() {
    build_layer
    wait_for ctr_images ls
    import_image "$pause_image" '["sleep", "2147483647"]'
    import_image "$work_image" '["sh"]'
    import_bare_image
}

# launch_node ACTION: runs this script's ACTION in new namespaces. It first moves into a new child of each current
# cgroup, so that the caller's own limits still apply.
launch_node() {
    local controllers parent mount group
    while IFS=: read -r _ controllers parent; do
        mount=/sys/fs/cgroup/${controllers#name=}
        [[ -n $controllers && -d $mount ]] || continue
        group=$mount${parent%/}/testbed-$BASHPID
        mkdir "$group"
        echo "$group" >>"$state/cgroups"
        [[ $controllers != cpuset ]] || cp "$group"/../cpuset.{cpus,mems} "$group"
        echo $BASHPID >"$group/cgroup.procs"
    done <<<"$(</proc/self/cgroup)"
    exec setsid unshare --pid --mount --ipc --cgroup --mount-proc --kill-child bash "$script" "$1" "$dir"
}

# Overrides the contents of a kernel file inside this mount namespace. The real file is not changed.
override_kernel_file() { # FILE CONTENTS
    echo "$2" >"pretend/${1##*/}"
    mount --bind "pretend/${1##*/}" "$1"
}

start() { "$@" >"logs/$1.log" 2>&1 & }

# Gives a node its own mounts, and starts its container runtime.
start_runtime() {
    [[ $$ -eq 1 ]] || die "'$action' is internal"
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

    # The proxy is a closed port, so no pull can leave this machine.
    HTTPS_PROXY=127.0.0.1:1 HTTP_PROXY=127.0.0.1:1 NO_PROXY='' no_proxy='' start containerd --config containerd.toml
}

in_pod_network() { nsenter --net=$pod_network "$@"; }

create_pod_network() {
    touch /run/pod-network
    unshare --net=/run/pod-network ip link set lo up
    exec 9</run/pod-network
    # Without a fixed address, a bridge would change its own whenever a pod comes or goes.
    in_pod_network ip link add pods address 02:00:00:00:00:01 up type bridge
    in_pod_network ip address add $dns_address/16 dev pods
}

# CoreDNS reaches the API server, which is on the host's loopback interface, through a Unix socket.
start_dns() {
    socat UNIX-LISTEN:/run/api.socket,fork "TCP:127.0.0.1:$port" 2>logs/relay.log &
    in_pod_network socat "TCP-LISTEN:$port,bind=127.0.0.1,fork" UNIX-CONNECT:/run/api.socket 2>>logs/relay.log &
    # CoreDNS exits if its first request fails.
    until [[ -S /run/api.socket && $(in_pod_network ss -Hltn) ]]; do sleep 0.1; done
    in_pod_network coredns >logs/coredns.log 2>&1 &
}

# Runs as process 1 of the first node. It starts the Kubernetes daemons, and exits when any of them does.
node() {
    start_runtime
    create_pod_network
    start etcd --data-dir etcd --listen-peer-urls unix://peer:0 \
        --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0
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
    start_dns
    wait -n
    die "a daemon ended"
}

# Runs as process 1 of the second node.
worker() {
    start_runtime
    # A kubelet exits if its runtime does not answer.
    until ctr version >/dev/null 2>&1; do
        [[ $(jobs -pr) ]] || die "containerd failed to start"
        sleep 0.2
    done
    start kubelet --kubeconfig "$dir/admin.kubeconfig" --config kubelet.yaml --hostname-override 127.0.0.2 \
        --register-with-taints testbed/second=true:NoSchedule
    wait -n
    die "a daemon ended"
}

add_node() {
    is_running || die "the cluster is not up"
    kill_node
    kubectl_admin delete node 127.0.0.2 --ignore-not-found >/dev/null
    rm -rf "$state/second"
    mkdir "$state/second"
    cd "$state/second"
    write_node_configuration 2
    launch_node worker 9<"/proc/$(<"$state/pid")/root/run/pod-network" </dev/null >logs/node.log 2>&1 &
    echo $! >pid
    import_images
    wait_for second_node_usable
}

second_node_usable() {
    kubectl_admin get node 127.0.0.2 -o json |
        jq -e '[.spec.taints[].key] == ["testbed/second"] and any(.status.conditions[]; .type + .status == "ReadyTrue")'
}

kill_node() {
    if is_running "$state/second"; then kill -KILL "$(<"$state/second/pid")"; fi
    rm -f "$state/second/pid"
}

# An untagged image defaults to `imagePullPolicy: Always`, which would ignore the imported copy. The policy also
# keeps a pod on the host's network from asking the cluster's DNS server, whose address would lead out of this machine.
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
  - patchType: JSONPatch
    jsonPatch:
      expression: >
        object.spec.?hostNetwork.orValue(false) ? [JSONPatch{op: "add", path: "/spec/dnsPolicy", value: "Default"}] : []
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
    [[ -x $dir/tools/bin/coredns ]] || die "$dir/tools has no coredns"
    [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 is supported"
    down
    [[ -z $(ss -Hltn "sport = $port or sport = $((port + 1))") ]] ||
        die "port $port or the next is in use; set KUBERNETES_TESTBED_PORT"
    rm -rf "$state"
    mkdir -p "$state"
    chmod 700 "$state"
    cd "$state"
    trap down EXIT
    write_node_configuration 1
    write_configuration
    launch_node node </dev/null >logs/node.log 2>&1 &
    echo $! >pid
    import_images
    wait_for kubectl_admin get --raw /readyz
    { prefer_imported_images; stand_in_for_kueue; } >logs/setup.log
    wait_for kubectl_admin patch node 127.0.0.1 --subresource status --type merge -p '{"status": {"capacity": {
        "habana.ai/gaudi": 8, "vpc.amazonaws.com/efa": 4, "nvidia.com/gpu": 4, "nvidia.com/mig-1g.10gb": 7}}}'
    wait_for node_usable
    wait_for policy_active default
    wait_for dns_answers
    trap - EXIT
}

node_usable() {
    kubectl_admin get node 127.0.0.1 -o json | jq -e '.spec.taints == null and .status.allocatable["habana.ai/gaudi"] == "8"'
}

dns_answers() {
    nsenter --net="/proc/$(<pid)/root/run/pod-network" busybox nslookup -type=a kubernetes.default.svc.cluster.local $dns_address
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
    kill_node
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
    up | project | add-node | kill-node | down | node | worker) "${action/-/_}" "$@" ;;
    *) die "unknown action '$action'" ;;
esac
