#!/usr/bin/env bash
# A second login host for the Slurm test bed and the OpenPBS stand-in. Its accounts have real zsh, tcsh and fish, and
# the login scripts that users write. It needs root, and the test beds slurm, pbs and software beside DIR.
#
#   logins.sh up DIR      make the accounts and start an sshd on port 16970 of 127.0.0.1
#   logins.sh down DIR    stop that sshd; the accounts stay
#
# Unless its login fails, an account sets AT_LOGIN in every login shell. Only in an interactive one does it also set
# MYVAR, its umask and a limit, and put `mytool` on its PATH.

# shellcheck disable=SC2016 # The accounts' shells expand what their login scripts hold.
# shellcheck source=tests/beds/slurm-common.sh
source "$(dirname "$0")/slurm-common.sh"

ssh_port=16970

# at_login sh|csh|fish and when_interactive sh|csh|fish: print the settings in that shell's language.
at_login() {
    case $1 in
    sh) echo "export AT_LOGIN=yes PATH=$beds/pbs/bin:\$PATH" ;;
    csh) echo "setenv AT_LOGIN yes; setenv PATH $beds/pbs/bin:\$PATH" ;;
    fish) echo "set -gx AT_LOGIN yes; set -gx PATH $beds/pbs/bin \$PATH" ;;
    esac
}
when_interactive() {
    case $1 in
    sh) echo "export MYVAR='two  words' PATH=$dir/apps:\$PATH; umask 027; ulimit -Sn 777" ;;
    csh) echo "setenv MYVAR 'two  words'; setenv PATH $dir/apps:\$PATH; umask 027; limit descriptors 777" ;;
    fish) echo "set -gx MYVAR 'two  words'; set -gx PATH $dir/apps \$PATH; umask 027; ulimit -Sn 777" ;;
    esac
}

# begin_account NAME SHELL: creates the account login-NAME with an empty home, and enters that home.
begin_account() {
    rm -rf "$dir/home/login-$1"
    add_user "login-$1" "/usr/bin/$2"
    cd "$dir/home/login-$1"
}

# Debian's .profile reads its .bashrc, which returns at once unless the shell is interactive.
write_debian_bash_files() {
    cp /etc/skel/{.profile,.bashrc} .
    at_login sh >>.profile
}

write_fish_config() {
    mkdir -p .config/fish
    echo "if status is-interactive; $(when_interactive fish); end" >>.config/fish/config.fish
}

add_accounts_with_their_own_shell() {
    begin_account bash bash
    write_debian_bash_files
    when_interactive sh >>.bashrc
    HOME=$PWD "$beds/software/bin/micromamba" shell init --shell bash --root-prefix "$PWD/micromamba" >/dev/null
    mkdir -p micromamba/envs
    ln -s "$beds/software/tools" micromamba/envs/jupyter

    # Debian's .profile puts ~/bin first in the PATH, where this program hides the real Perl.
    begin_account noperl bash
    write_debian_bash_files
    mkdir bin && ln -s /bin/false bin/perl

    begin_account zsh zsh
    at_login sh >.zprofile
    when_interactive sh >.zshrc
    echo "export MODULEPATH=$beds/software/modules; source $beds/software/tools/lmod/lmod/init/zsh" >>.zshrc

    begin_account tcsh tcsh
    echo "if (\$?prompt) then"$'\n'"$(when_interactive csh)"$'\n'"set savehist = 100"$'\n'endif >.cshrc
    at_login csh >.login
    echo 'touch ~/logged-out' >.logout

    begin_account fish fish
    write_fish_config
    echo "if status is-login; $(at_login fish); end" >>.config/fish/config.fish
}

add_accounts_that_replace_their_shell() {
    begin_account to-zsh bash
    echo '[ -z "$ZSH_VERSION" ] && exec /usr/bin/zsh -l' >.bash_profile
    at_login sh >.zprofile
    when_interactive sh >.zshrc

    begin_account to-fish bash
    write_debian_bash_files
    { at_login sh; echo 'exec fish'; } >>.bashrc
    write_fish_config

    begin_account to-bash tcsh
    echo 'exec bash -l' >.login
    write_debian_bash_files
    when_interactive sh >>.bashrc

    # sshd's own call of the shell reads .bashrc, so this account has zsh even in `ssh HOST COMMAND`.
    begin_account always-zsh bash
    echo 'source ~/.bashrc' >.bash_profile
    echo 'exec zsh -l' >.bashrc
    at_login sh >.zprofile
    when_interactive sh >.zshrc
}

add_accounts_whose_login_misbehaves() {
    begin_account noisy bash
    cat >.bash_profile <<END
$(at_login sh)
printf 'Welcome\0MYVAR=from-the-banner\0\0no newline'; echo 'quota: error' >&2
read -r -p 'Which project? ' answer
sleep 60 &
no-such-command
if [[ \$- == *i* ]]; then $(when_interactive sh); fi
trap 'echo "running \$BASH_COMMAND"' DEBUG
set -u -o noclobber; export SHELLOPTS; alias sbatch=false; mv() { false; }
fi this line has a syntax error
END

    begin_account exits bash
    echo 'exit 1' >.bash_profile

    # Every bash reads this file before its script, and so does Tolvo's wrapper.
    begin_account ends-jobs bash
    echo 'export BASH_ENV=~/.bash_env' >.bash_profile
    echo '[[ -z $SLURM_JOB_ID ]] || exit 0' >.bash_env

    begin_account waits bash
    { at_login sh; echo '[[ $- != *i* ]] || sleep 400'; } >.bash_profile
}

add_account_with_pyxis() {
    begin_account pyxis bash
    install -D "$script_dir/pyxis-standin.sh" bin/srun
    echo 'export PATH=~/bin:$PATH' >.bash_profile
    touch work.sqsh
}

up() {
    local home
    local beds=${dir%/*}
    local script_dir
    script_dir=$(dirname "$(realpath "$0")")
    SLURM_CONF=$beds/slurm/etc/slurm.conf

    create_directories "$ssh_port"
    printf '#!/bin/sh\necho "mytool ran"\n' | install -D /dev/stdin "$dir/apps/mytool"
    add_accounts_with_their_own_shell
    add_accounts_that_replace_their_shell
    add_accounts_whose_login_misbehaves
    add_account_with_pyxis
    for home in "$dir"/home/*; do chown -hR "${home##*/}:" "$home"; done

    create_ssh_keys
    # sshd takes the first SetEnv that it finds.
    write_ssh_config logins "$ssh_port" login-bash 'login-*' <<END
AuthorizedKeysFile $dir/ssh/id_ed25519.pub
SetEnv SLURM_CONF=$SLURM_CONF PBS_STANDIN=$beds/pbs/openpbs
END
    start_sshd
    wait_for ssh -n -F "$dir/ssh/config" logins sinfo
    echo "The second login host is up. Try: ssh -F $dir/ssh/config -l login-fish logins"
}

down() { stop_daemons sshd; }

main "$@"
