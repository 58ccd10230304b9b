#!/usr/bin/env bash
# A Slurm test bed with the release that another suite of Debian has. The suite's packages are unpacked into
# DIR/root, and are laid over /usr in a private mount namespace, so the host's own Slurm stays as it is.
# Slurm limits the rate of each user's RPCs.
#
#   debian-slurm.sh SUITE RELEASE SHIFT install DIR           download the packages; this needs no root
#   debian-slurm.sh SUITE RELEASE SHIFT up DIR | down DIR     as slurm.sh, with SHIFT as TESTBED_SHIFT
#   debian-slurm.sh SUITE RELEASE SHIFT run DIR COMMAND...    run a command that sees this Slurm
set -euo pipefail
umask 022

# Tolvo's scripts run in the suite's shell and basic tools too.
packages=(slurmctld slurmd slurm-client bash coreutils findutils grep sed)

# Six tests run at once, each with a gateway of its own and the same accounts, so this is six times Slurm's default.
rate_limit=rl_enable,rl_bucket_size=180,rl_refill_rate=12

die() { echo "${0##*/}: $*" >&2; exit 1; }

# Points apt at the suite alone, with an empty state under DIR, so that it downloads every dependency.
configure_apt() {
    local state=$dir/apt
    mkdir -p "$state"/{lists/partial,archives/partial,none}
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main" \
        >"$state/sources.list"
    apt=(
        -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "Dir::Cache::archives=$state/archives" -o "Dir::Etc::SourceList=$state/sources.list"
        -o "Dir::Etc::SourceParts=$state/none" -o "Dir::Etc::PreferencesParts=$state/none"
        -o Acquire::Languages=none -o Acquire::Retries=2 -o Debug::NoLocking=true
    )
}

install_packages() {
    [[ ! -d $dir/root ]] || return 0
    local version file unpacked=$dir/apt/unpacked
    rm -rf "$dir/apt"
    configure_apt
    apt-get "${apt[@]}" --error-on=any update
    version=$(apt-cache "${apt[@]}" --no-all-versions show slurmctld | sed -n 's/^Version: //p')
    [[ $version == "$release".* ]] || die "Debian $suite has Slurm $version, and no longer $release"
    apt-get "${apt[@]}" install --yes --download-only --no-install-recommends "${packages[@]}"

    # The other dependencies, such as adduser and PAM, would only replace programs of the host that work.
    for file in "$dir"/apt/archives/*.deb; do
        case ${file##*/} in
        libpam*) ;;
        lib* | slurm* | zlib* | bash_* | coreutils* | findutils_* | grep_* | sed_*) dpkg-deb -x "$file" "$unpacked" ;;
        esac
    done
    # An installation would make these links with update-alternatives.
    for file in "$unpacked"/usr/sbin/*-wlm; do ln -sf "${file##*/}" "${file%-wlm}"; done
    mv "$unpacked" "$dir/root"
    rm -rf "$dir/apt"
}

# with_suite COMMAND...: replaces this script with the command, which sees the suite's files in /usr.
with_suite() {
    [[ -d $dir/root ]] || die "$dir has no Slurm $release; \`install\` downloads it"
    # The plugins' directory is replaced whole, because Slurm would also try those of the host's release.
    # shellcheck disable=SC2016 # The inner shell expands its arguments.
    SLURM_CONF=$dir/etc/slurm.conf exec unshare --mount sh -ec '
        plugins=$(cd "$1" && echo usr/lib/*/slurm-wlm)
        mount -t overlay -o "lowerdir=$1/usr:/usr" none /usr
        mount --bind "$1/$plugins" "/$plugins"
        shift
        exec "$@"' - "$dir/root" "$@"
}

(($# >= 5)) || die "usage: debian-slurm.sh SUITE RELEASE SHIFT install|up|down|run DIR [COMMAND...]"
suite=$1
release=$2
dir=$(realpath -m "$5")
case $4 in
install) install_packages ;;
run) with_suite "${@:6}" ;;
up)
    mkdir -p "$dir/etc"
    echo CgroupPlugin=disabled >"$dir/etc/cgroup.conf"
    TESTBED_SHIFT=$3 TESTBED_SLURM_CONF=SlurmctldParameters=$rate_limit with_suite "$(dirname "$0")/slurm.sh" up "$dir"
    ;;
down) [[ ! -d $dir/root ]] || with_suite "$(dirname "$0")/slurm.sh" down "$dir" ;;
*) die "unknown action $4" ;;
esac
