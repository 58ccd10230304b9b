//! Runs a workload under one policy for placing jobs.

use std::cmp::Reverse;

use crate::{
    Cluster, Gateway, Prediction, Seconds,
    scheduler::{Job, Machine, Scheduler},
};

const STEP: Seconds = 10;

/// How the jobs that are not direct get to a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Home,
    /// The cluster with the fewest waiting jobs when the job arrives, and of those the one that has the most free.
    ShortestQueue,
    /// The job waits in every cluster, and its other copies vanish when one starts. No real site offers this.
    Everywhere,
    Tolvo,
}

pub struct Outcome {
    /// How long each job has waited.
    pub waits: Vec<Seconds>,
    pub predictions: Vec<Prediction<Job>>,
    pub moves: u32,
}

pub fn replay(jobs: &[Job], machines: &[Machine], policy: Policy) -> Outcome {
    let mut clusters: Vec<Scheduler> = machines.iter().copied().map(Scheduler::new).collect();
    let mut gateway = Gateway::new(&clusters);
    let mut waits = vec![None; jobs.len()];
    let mut arrivals = jobs.iter().peekable();
    let mut now = 0;
    let mut started = 0;

    while started < jobs.len() {
        now += STEP;
        while let Some(job) = arrivals.next_if(|job| job.arrives_at <= now) {
            let fitting = clusters.iter_mut().filter(|cluster| cluster.machine.nodes >= job.nodes);
            match if job.is_direct { Policy::Home } else { policy } {
                Policy::Home => clusters[job.home].submit(job),
                Policy::ShortestQueue => {
                    let shortest =
                        fitting.min_by_key(|cluster| (cluster.queue_length(), Reverse(cluster.free_units())));
                    shortest.unwrap().submit(job);
                }
                Policy::Everywhere => fitting.for_each(|cluster| cluster.submit(job)),
                Policy::Tolvo => gateway.accept(*job, job.spec(machines[0].unit), now),
            }
        }
        if policy == Policy::Tolvo {
            gateway.step(&mut clusters, now);
        }

        for cluster in 0..clusters.len() {
            for job in clusters[cluster].step(now) {
                assert_eq!(waits[job.number].replace(now - job.arrives_at), None, "a job started twice");
                started += 1;
                if policy == Policy::Everywhere && !job.is_direct {
                    clusters.iter_mut().for_each(|other| _ = other.withdraw(&job));
                }
            }
        }
    }
    Outcome {
        waits: waits.into_iter().flatten().collect(),
        predictions: gateway.predictions,
        moves: gateway.moves,
    }
}
