#!/usr/bin/env bash
# A test bed with Slurm 26.05, from Debian sid. debian-slurm.sh describes the actions.
#
#   slurm-26-05.sh install DIR | up DIR | down DIR | run DIR COMMAND...
#
# It uses ports 16940-16942 on 127.0.0.1, and adds the users alice120 and bob120.
exec "$(dirname "$0")/debian-slurm.sh" sid 26.05 120 "$@"
