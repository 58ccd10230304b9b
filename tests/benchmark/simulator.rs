//! Runs the same jobs on real Slurm and on the scheduler that traces are replayed on.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tolvo_replay::{
    policies::{Policy, replay},
    scheduler::{Job, Machine, Unit},
};

use crate::{
    report::{Report, Target},
    slurm_bed::{USER, admin, clear_queue},
};

const JOBS: usize = 24;
/// The test bed's node has 64 CPUs, which it gives out in pairs.
const MACHINE: Machine = Machine { nodes: 1, node_size: 64, unit: Unit::Cpu };

pub async fn compare_with_slurm(report: &mut Report) {
    let mut random = StdRng::seed_from_u64(0);
    let job = |number| Job {
        number,
        arrives_at: 0,
        runs_for: 10 * random.random_range(1..=5),
        limit: 60 * random.random_range(1..=3),
        nodes: 1,
        per_node: [2, 4, 8, 16, 32][random.random_range(..5_usize)],
        home: 0,
        is_direct: true,
    };
    let jobs: Vec<Job> = (0..JOBS).map(job).collect();
    let simulated = replay(&jobs, &[MACHINE], Policy::Home).waits;
    let real = waits_on_slurm(&jobs).await;

    let mean = |waits: &[u64]| waits.iter().sum::<u64>() as f64 / JOBS as f64;
    report.compare(
        "Mean wait in the simulator",
        " s",
        ("real Slurm", mean(&real)),
        mean(&simulated),
        Target::AtMost(1.25),
    );
    report.compare(
        "The same, at the least",
        " s",
        ("real Slurm", mean(&real)),
        mean(&simulated),
        Target::AtLeast(0.8),
    );
    let differences: Vec<u64> =
        real.iter().zip(&simulated).map(|(real, simulated)| real.abs_diff(*simulated)).collect();
    report.record("Mean difference in the wait of one job", " s", mean(&differences), None);
}

async fn waits_on_slurm(jobs: &[Job]) -> Vec<u64> {
    clear_queue().await;
    let sbatch = |Job { number, per_node, limit, runs_for, .. }: &Job| {
        let options =
            format!("--cpus-per-task={per_node} --mem=64M --time={} --output=starts/{number}", limit / 60);
        format!("runuser -u {USER} -- sbatch --quiet {options} --wrap='date +%s; sleep {runs_for}'\n")
    };
    let submissions: String = jobs.iter().map(sbatch).collect();
    let printed = admin(&format!(
        "cd ~{USER}; install -d -o {USER} starts; date +%s
         {submissions}
         while squeue -h | grep -q .; do sleep 1; done; cat starts/{{0..{}}}; rm -r starts",
        JOBS - 1
    ))
    .await;
    let times: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    times[1..].iter().map(|started_at| started_at - times[0]).collect()
}
