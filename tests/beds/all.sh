# shellcheck shell=bash
# Shell functions that install, start and stop the test beds. A test bed is a real scheduler, or a set of
# tools, that one of the scripts in this directory sets up on this host. tests/run and tests/bench source this
# file after deploy/prerequisites.sh.

export TOLVO_TEST_BEDS=${TOLVO_TEST_BEDS:-/tmp/tolvo-beds}
kubernetes_release=1.34.3
# The test beds with a newer Slurm that `install_newer_slurm` has installed, and those that it could not.
newer_slurm_beds=()
unavailable_slurm_beds=()

# Marks the Debian packages that the test beds require.
need_what_the_beds_need() {
    need slurmctld slurmctld
    need slurmd slurmd
    need slurm-client sbatch
    need slurmdbd slurmdbd
    need mariadb-server mariadbd
    need nodejs node
    need npm npm
    need curl curl
    need chromium chromium
    need fonts-dejavu-core /usr/share/fonts/truetype/dejavu
    need munge munged
    need openssh-server sshd
    need tcsh tcsh
    need zsh zsh
    need fish fish
    need iproute2 ss
    need containerd containerd
    need runc runc
    need containernetworking-plugins /usr/lib/cni/host-local
    need busybox-static /usr/share/doc/busybox-static/copyright /var/lib/dpkg/info/busybox-static.list
    need etcd-server etcd
    need socat socat
    need tmux tmux
    need jq jq
    need procps pkill
    need prometheus promtool
    need systemd systemd-analyze
}

# install_from_conda_forge BED PROGRAM PACKAGE...: installs the packages into the test bed's `tools`
# directory, unless PROGRAM is already there.
install_from_conda_forge() {
    local tools=$TOLVO_TEST_BEDS/$1/tools
    [[ ! -x $tools/bin/$2 ]] || return 0
    have micromamba || die "the test beds need programs from conda-forge, and so micromamba. Run this, then try again:
  \"\$SHELL\" <(curl -L https://micro.mamba.pm/install.sh)"
    say "installing ${*:3} from conda-forge into $tools"
    micromamba create -qy -p "$tools" -c conda-forge "${@:3}"
}

install_kubernetes() {
    install_from_conda_forge kubernetes coredns kubernetes-{server,node,client}=$kubernetes_release coredns=1.8.4
}

# Installs the programs that come from npm, conda-forge and PyPI.
install_the_beds_programs() {
    npm ci --prefix tests/node
    install_kubernetes
    install_from_conda_forge software minio apptainer=1.4.5 jupyterlab=4.6.4 lmod=8.7.25 minio-server
    install_from_conda_forge checks helm actionlint cargo-deny docker-compose kubernetes-helm
    local python=$TOLVO_TEST_BEDS/checks/python
    # This Python was installed as a dependency of JupyterLab.
    [[ -d $python ]] || "$TOLVO_TEST_BEDS/software/tools/bin/python" -m venv "$python"
    "$python/bin/pip" install --quiet --no-compile --requirement tests/python/requirements.txt
}

# Downloads the newer releases of Slurm, and tests that each starts. They come from suites of Debian that
# change without notice, so the caller decides whether a release that is gone or broken is an error.
install_newer_slurm() {
    local bed
    for bed in slurm-24-11 slurm-26-05; do
        if "tests/beds/$bed.sh" install "$TOLVO_TEST_BEDS/$bed" && beds up "$bed"; then
            newer_slurm_beds+=("$bed")
        else
            unavailable_slurm_beds+=("$bed")
        fi
        beds down "$bed" || true
    done
}

# beds up|down BED...: starts or stops each test bed, and fails if any of them failed.
beds() {
    local bed status=0
    for bed in "${@:2}"; do
        as_root "tests/beds/$bed.sh" "$1" "$TOLVO_TEST_BEDS/$bed" || status=1
    done
    return "$status"
}

# keep_beds_up BED...: starts the test beds, and stops them when the calling script exits.
keep_beds_up() {
    # shellcheck disable=SC2064 # The names must be expanded now, not when the trap runs.
    trap "beds down $*" EXIT
    beds up "$@" || die "a test bed did not start; it needs root and cgroup v1"
}

# as_root_under_cargo ARGUMENT...: runs cargo so that the tests run as root but the build does not.
as_root_under_cargo() {
    local runner=()
    ((EUID == 0)) || runner=(--config "target.'cfg(unix)'.runner = 'sudo --preserve-env=TOLVO_TEST_BEDS,TOLVO_CHAOS_SEED,TOLVO_CHAOS_JOBS,TOLVO_CHECKPOINT_MIB,TOLVO_LOG_LINES,TOLVO_FUZZ_EXAMPLES,TOLVO_RELEASED_PROGRAM'")
    cargo "${runner[@]}" "$@"
}
