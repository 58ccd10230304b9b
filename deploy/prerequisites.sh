# shellcheck shell=bash
# Installs what a script lacks, from Debian or Ubuntu packages. Sourced by deploy/quickstart and tests/run.

PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin
missing_packages=()

say() { echo "${0##*/}: $*" >&2; }
die() {
    say "$@"
    exit 1
}

have() {
    if [[ $1 == /* ]]; then [[ -e $1 ]]; else command -v "$1" >/dev/null; fi
}

# need PACKAGE PROGRAM_OR_FILE...: notes that PACKAGE is missing, unless one of the others is there.
need() {
    local sign
    for sign in "${@:2}"; do
        if have "$sign"; then return; fi
    done
    missing_packages+=("$1")
}

need_what_tolvo_needs() {
    [[ $(uname) == Linux ]] || die "the gateway runs on Linux only"
    have cargo || die "Rust is missing; https://rustup.rs installs it"
    need gcc cc
    need libc6-dev /usr/include/stdio.h
    need ca-certificates /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt
    need redis-server redis-server valkey-server
    need util-linux flock
}

# as_root COMMAND...: fails, without running it, where there is no way to be root.
as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo && { [[ -t 0 ]] || sudo -n true 2>/dev/null; }; then
        sudo "$@"
    else
        return 1
    fi
}

install_missing_packages() {
    ((${#missing_packages[@]})) || return 0
    have apt-get || die "install these with your system's package manager, then run this again: ${missing_packages[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    say "installing ${missing_packages[*]}"
    # One unreachable source makes the update fail although the others would do.
    as_root "${apt[@]}" update >&2 || true
    as_root "${apt[@]}" install -y --no-install-recommends "${missing_packages[@]}" >&2 ||
        die "could not install them. Run this as root, then try again:
  apt-get update && apt-get install -y --no-install-recommends ${missing_packages[*]}"
    missing_packages=()
}
