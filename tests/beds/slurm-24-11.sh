#!/usr/bin/env bash
# A test bed with Slurm 24.11, from Debian trixie. debian-slurm.sh describes the actions.
#
#   slurm-24-11.sh install DIR | up DIR | down DIR | run DIR COMMAND...
#
# It uses ports 16920-16922 on 127.0.0.1, and adds the users alice100 and bob100.
exec "$(dirname "$0")/debian-slurm.sh" trixie 24.11 100 "$@"
