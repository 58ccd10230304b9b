//! Compares how long jobs wait under Tolvo's real routing and under two simple policies, on a
//! simulated Slurm.
//!
//! With `--nocapture`, the test prints the figures that `docs/waiting.md` gives.

mod jobs;
mod slurm;

use jobs::{Job, SLICES};
use slurm::SlurmCluster;
use tolvo_replay::{Cluster, Gateway, Seconds};

const CLUSTERS: usize = 3;
const STEP: Seconds = 5;
const STARVED_AFTER: Seconds = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Tolvo,
    /// Picks the first cluster with a free slice of the job's size, or the first cluster if none has one.
    FirstFit,
    Random,
}

/// Runs the workload under a policy, and returns how long each job waited.
fn simulate(jobs: &[Job], policy: Policy) -> Vec<Seconds> {
    let mut clusters: [SlurmCluster; CLUSTERS] = Default::default();
    let mut gateway = Gateway::new(&clusters);
    let mut waits = vec![None; jobs.len()];
    let mut arrivals = jobs.iter().peekable();
    let mut now = 0;
    let mut started = 0;

    while started < jobs.len() {
        now += STEP;
        while let Some(job) = arrivals.next_if(|job| job.arrives_at <= now) {
            let cluster = match policy {
                _ if job.is_direct => job.random_cluster,
                Policy::Random => job.random_cluster,
                Policy::FirstFit => {
                    clusters.iter().position(|cluster| cluster.free(job.slice) > 0).unwrap_or(0)
                }
                Policy::Tolvo => {
                    gateway.accept(*job, job.spec(), now);
                    continue;
                }
            };
            clusters[cluster].submit(job);
        }
        if policy == Policy::Tolvo {
            gateway.step(&mut clusters, now);
        }
        for job in clusters.iter_mut().flat_map(|cluster| cluster.step(now)) {
            assert_eq!(waits[job.number].replace(now - job.arrives_at), None, "a job started twice");
            started += 1;
        }
    }
    waits.into_iter().flatten().collect()
}

/// Wait times in minutes. `direct_mean` covers the jobs that bypass the policy, and the other
/// fields the rest.
#[derive(Debug)]
struct WaitStatistics {
    mean: u64,
    p95_by_slice: [u64; SLICES.len()],
    longest: u64,
    direct_mean: u64,
}

fn wait_statistics(runs: &[Vec<Job>], policy: Policy) -> WaitStatistics {
    let waits: Vec<(&Job, Seconds)> =
        runs.iter().flat_map(|jobs| jobs.iter().zip(simulate(jobs, policy))).collect();
    let sorted_waits = |is_included: &dyn Fn(&Job) -> bool| {
        let mut waits: Vec<Seconds> =
            waits.iter().filter(|(job, _)| is_included(job)).map(|(_, wait)| *wait).collect();
        waits.sort_unstable();
        waits
    };
    let mean = |waits: &[Seconds]| waits.iter().sum::<Seconds>() / waits.len() as u64 / 60;

    let placed = sorted_waits(&|job| !job.is_direct);
    let statistics = WaitStatistics {
        mean: mean(&placed),
        p95_by_slice: std::array::from_fn(|slice| {
            let waits = sorted_waits(&|job| !job.is_direct && job.slice == slice);
            waits[waits.len() * 95 / 100] / 60
        }),
        longest: placed[placed.len() - 1] / 60,
        direct_mean: mean(&sorted_waits(&|job| job.is_direct)),
    };
    println!("{policy:?}: {statistics:?}");
    statistics
}

#[test]
fn jobs_wait_less_than_under_first_fit_or_random_placement() {
    let runs: Vec<Vec<Job>> = (0..5).map(jobs::workload).collect();
    let [tolvo, baselines @ ..] =
        [Policy::Tolvo, Policy::FirstFit, Policy::Random].map(|policy| wait_statistics(&runs, policy));
    for baseline in baselines {
        assert!(tolvo.mean * 2 <= baseline.mean, "{tolvo:?} against {baseline:?}");
        assert!(tolvo.p95_by_slice.iter().zip(baseline.p95_by_slice).all(|(own, theirs)| *own <= theirs));
        assert!(tolvo.direct_mean <= baseline.direct_mean, "the gain is at other people's cost");
    }
    assert!(tolvo.longest * 60 < STARVED_AFTER, "{tolvo:?}");
}
