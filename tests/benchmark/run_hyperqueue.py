"""Usage: run_hyperqueue.py TASKS CORES. Prints the seconds that HyperQueue takes for tasks of `true`."""

import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

tasks, cores = map(int, sys.argv[1:])
with LocalCluster(worker_config=WorkerConfig(cores=cores)) as cluster:
    client = cluster.client()
    job = Job()
    for _ in range(tasks):
        job.program(["true"])

    start = time.monotonic()
    client.wait_for_jobs([client.submit(job)])
    print(f"\n{time.monotonic() - start}")
