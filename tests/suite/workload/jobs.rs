//! The simulated workload. Do not change it to suit a change of the routing.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tolvo_model::JobSpec;
use tolvo_replay::Seconds;

use super::CLUSTERS;

/// The MIG slice sizes, each with the number of such slices in one cluster.
pub const SLICES: [(&str, usize); 4] = [("1g.10gb", 10), ("2g.20gb", 4), ("3g.40gb", 1), ("7g.80gb", 1)];
const JOB_COUNT: usize = 5000;
/// The target utilization of each slice size.
const LOAD: f64 = 0.8;
const MEAN_RUN_SECONDS: f64 = 3600.0;

#[derive(Clone, Copy)]
pub struct Job {
    pub number: usize,
    /// The job's slice size, as a position in [`SLICES`].
    pub slice: usize,
    pub arrives_at: Seconds,
    pub runs_for: Seconds,
    pub limit: Seconds,
    /// Whether the job's owner bypasses Tolvo, and submits with `sbatch` to `random_cluster`.
    pub is_direct: bool,
    pub random_cluster: usize,
}

impl Job {
    pub fn spec(&self) -> JobSpec {
        let resources =
            json!({"accelerator": {"mig": SLICES[self.slice].0}, "time": format!("{}s", self.limit)});
        serde_json::from_value(json!({"resources": resources})).unwrap()
    }
}

fn exponential(random: &mut StdRng, mean: f64) -> f64 {
    -mean * (1.0 - random.random::<f64>()).ln()
}

pub fn workload(seed: u64) -> Vec<Job> {
    let mut random = StdRng::seed_from_u64(seed);
    let slices: Vec<usize> =
        SLICES.iter().enumerate().flat_map(|(slice, (_, count))| vec![slice; *count]).collect();
    let mean_gap = MEAN_RUN_SECONDS / (LOAD * (slices.len() * CLUSTERS) as f64);
    let mut clock = 0.0;
    let job = |number| {
        clock += exponential(&mut random, mean_gap);
        let runs_for = 60.0 + exponential(&mut random, MEAN_RUN_SECONDS - 60.0);
        Job {
            number,
            slice: slices[random.random_range(0..slices.len())],
            arrives_at: clock as Seconds,
            runs_for: runs_for as Seconds,
            limit: (runs_for * random.random_range(1.2..3.0) / 60.0).ceil() as Seconds * 60,
            is_direct: random.random_ratio(1, 3),
            random_cluster: random.random_range(0..CLUSTERS),
        }
    };
    (0..JOB_COUNT).map(job).collect()
}
