#!/usr/bin/env bash
# A Slurm test bed with many shapes of node and partition, and no rules for submission. Jobs run on dgx and
# dgx2. The other nodes are only declared, so a job for one of them is accepted and then waits.
#
#   shapes.sh up DIR | down DIR
#
# It uses ports 16900-16905 on 127.0.0.1, and adds the users alice80 and bob80.
TESTBED_SHIFT=80 TESTBED_PAIR=1 TESTBED_SLURM_CONF=$(<"$(dirname "$0")/shapes.conf") exec "$(dirname "$0")/slurm.sh" "$@"
