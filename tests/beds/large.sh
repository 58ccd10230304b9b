#!/usr/bin/env bash
# A Slurm test bed of the size of a national centre. The benchmark starts and stops it, to measure what Tolvo
# costs a site. Jobs run on dgx, which takes a thousand at once in the partition `many`. The other 2,000 nodes
# are only declared.
#
#   large.sh up DIR | down DIR
#
# It uses ports 16980-16983 and 16986 on 127.0.0.1, and adds the users alice160 and bob160.
set -euo pipefail

# The main test bed's ways of tracking and measuring a job read all of /proc for each job.
settings="MaxJobCount=100000
ProctrackType=proctrack/pgid
JobAcctGatherType=jobacct_gather/none
JobAcctGatherParams=NoShare
SlurmdTimeout=0
NodeName=DEFAULT Port=16983 Gres=gpu:a100:4 State=DOWN
$(seq -f 'NodeName=n%g NodeAddr=127.0.0.1' 2000)
PartitionName=batch Nodes=n[1-2000] MaxTime=1-0
PartitionName=many Nodes=dgx OverSubscribe=FORCE:40 MaxTime=1-0
${TESTBED_SLURM_CONF:-}"

TESTBED_SHIFT=160 TESTBED_REST=1 TESTBED_SLURM_CONF=$settings exec "$(dirname "$0")/slurm.sh" "$@"
