# shellcheck shell=bash
# Finds and creates `root`, the account's own directory for the files of its attempts. Every call includes this file.
#
# In a `job_dir` such as /scratch/tolvo/{user}/jobs, the accounts have /scratch/tolvo in common. That is the shared
# directory, and /scratch/tolvo/ada is the account directory. Both variables are empty for a `job_dir` in the home.

# resolve_root JOB_DIR
resolve_root() {
    local user rest
    root=$1
    shared_directory=''
    account_directory=''

    if [[ $root == *'{user}'* ]]; then
        user=$(id -un) || user=$LOGNAME
        if [[ $root == /* ]]; then
            rest=${root#*'{user}'}
            account_directory=${root%%'{user}'*}'{user}'${rest%%/*}
            account_directory=${account_directory//'{user}'/"$user"}
            shared_directory=${account_directory%/*}
        fi
        root=${root//'{user}'/"$user"}
    fi
    [[ $root == /* ]] || root=$HOME/$root
}

# create_like_parent DIRECTORY
# Creates a directory and its missing parents with the group and mode of the directory above them, so that every account
# that could have created it can use it. The sticky bit keeps the accounts from removing each other's directories.
create_like_parent() {
    local parent=${1%/*} mode
    if [[ -d $1/ ]]; then return 0; fi
    create_like_parent "$parent" || return

    mode=$(stat -L -c %a -- "$parent/") || return
    printf -v mode %o $((8#$mode | 8#1700))
    if mkdir -m "$mode" -- "$1"; then chgrp --reference="$parent/" -- "$1"; fi 2>/dev/null
    if [[ ! -d $1 ]]; then
        echo "the directory $1 does not exist, and this account cannot create it" >&2
        return 1
    fi
}

# The owner of the shared directory could replace the other accounts' directories. The polling account, which they trust
# anyway, therefore calls this before any of them needs the directory.
create_shared_directory() {
    create_like_parent "$shared_directory" 2>/dev/null
}

# Version 0.1 kept the attempts of all accounts directly in an absolute `job_dir`, which is now the shared directory.
# Running jobs know those paths, so the attempts stay there, and the new account directory gets a symlink to each.
create_account_directory() {
    local attempt links=() staging=$account_directory.$BASHPID
    create_like_parent "$shared_directory" || return

    if [[ $root == "$account_directory" ]]; then
        for attempt in "$shared_directory"/tolvo-*-*-*; do
            if [[ -d $attempt && -O $attempt && ${attempt##*/} != *.* ]]; then links+=("../${attempt##*/}"); fi
        done
    fi
    if ((${#links[@]} == 0)); then
        (umask 077 && mkdir -p -- "$account_directory")
        return
    fi

    # The directory appears with all of its links, so that a concurrent call cannot miss an attempt.
    mkdir -m 700 -- "$staging" || return
    printf '%s\0' "${links[@]}" | xargs -0 ln -s -t "$staging" -- && mv -T -- "$staging" "$account_directory" 2>/dev/null
    rm -rf -- "$staging"
    [[ -d $account_directory ]]
}

# Where accounts create their own directories, one of them could create another's and then change that account's jobs.
check_account_directory() {
    local owner
    if [[ -O $account_directory && ! -L $account_directory ]] || [[ ! -w $shared_directory/ ]]; then return 0; fi
    owner=$(stat -c %u -- "$account_directory") || return
    if ((owner != 0 && owner != UID)); then
        echo "the directory $account_directory belongs to another account" >&2
        return 1
    fi
}

# Fails if the file system is not mounted. That failure must not look like an attempt that has no files.
enter_root() {
    if [[ -n $account_directory ]]; then
        [[ -e $account_directory ]] || create_account_directory || return
        check_account_directory || return
    fi
    [[ -d $root ]] || (umask 077 && mkdir -p -- "$root")
    cd -- "$root" || return
}
