//! Reads a trace, and fits it to a set of clusters and a load.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde::Deserialize;

use crate::{
    Seconds,
    scheduler::{Job, Machine},
};

const HOUR: Seconds = 3600;
/// The time limits that people usually ask for.
const COMMON_TIME_LIMITS: [Seconds; 7] =
    [HOUR, 4 * HOUR, 12 * HOUR, 24 * HOUR, 48 * HOUR, 96 * HOUR, 168 * HOUR];
/// The share of the jobs that is placed by the policy under test. The others go straight to their home cluster.
const PLACED_SHARE: f64 = 0.2;

/// One job, with its times in seconds.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Entry {
    pub submit_time: f64,
    pub duration: f64,
    /// The job's GPUs or CPUs.
    #[serde(alias = "num_gpu")]
    pub size: i64,
    pub time_limit: Option<f64>,
}

/// Reads a file in the Standard Workload Format, or a `.csv` file with the columns of [`Entry`]. It leaves out the jobs that
/// used nothing.
pub fn read(path: &Path, seconds_per_unit: f64) -> Result<Vec<Entry>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut entries = if path.extension().is_some_and(|extension| extension == "csv") {
        csv::Reader::from_reader(text.as_bytes()).deserialize().collect::<Result<_, _>>()?
    } else {
        parse_swf(&text)?
    };
    entries.retain(|entry| entry.size > 0 && entry.duration > 0.0);
    ensure!(entries.len() > 1, "{} has fewer than two jobs that ran", path.display());

    for entry in &mut entries {
        entry.submit_time *= seconds_per_unit;
        entry.duration *= seconds_per_unit;
        entry.time_limit = entry.time_limit.map(|limit| limit * seconds_per_unit);
    }
    entries.sort_by(|first, second| first.submit_time.total_cmp(&second.submit_time));
    Ok(entries)
}

fn parse_swf(text: &str) -> Result<Vec<Entry>> {
    let parse_line = |line: &str| {
        let fields: Vec<f64> =
            line.split_whitespace().map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let [_, submit_time, _, duration, size, _, _, _, limit, ..] = fields[..] else { return None };
        Some(Entry { submit_time, duration, size: size as i64, time_limit: (limit > 0.0).then_some(limit) })
    };
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with(';'));
    lines
        .map(|(number, line)| {
            parse_line(line).with_context(|| format!("line {number} is not in the Standard Workload Format"))
        })
        .collect()
}

/// Returns the jobs that fit some cluster, with their arrivals stretched so that they would keep `load` of the machines busy.
pub fn workload(entries: &[Entry], machines: &[Machine], load: f64, seed: u64) -> Vec<Job> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut jobs = Vec::new();
    for entry in entries {
        let (nodes, per_node) = machines[0].layout_of(entry.size.try_into().unwrap_or(u32::MAX));
        let fitting: Vec<usize> =
            (0..machines.len()).filter(|cluster| machines[*cluster].nodes >= nodes).collect();
        let Ok(home) = fitting.choose_weighted(&mut random, |cluster| machines[*cluster].nodes) else {
            continue;
        };

        let margin = random.random_range(1.0..3.0);
        let limit = entry
            .time_limit
            .map_or_else(|| next_common_limit(entry.duration * margin), |limit| limit as Seconds);
        let limit = limit.max(1).next_multiple_of(60);
        jobs.push(Job {
            number: jobs.len(),
            arrives_at: (entry.submit_time - entries[0].submit_time) as Seconds,
            runs_for: (entry.duration.ceil() as Seconds).min(limit),
            limit,
            nodes,
            per_node,
            home: *home,
            is_direct: !random.random_bool(PLACED_SHARE),
        });
    }

    let work: f64 = jobs.iter().map(|job| f64::from(job.size()) * job.runs_for as f64).sum();
    let capacity: u32 = machines.iter().map(Machine::size).sum();
    let span = jobs.last().map_or(1, |last| last.arrives_at.max(1)) as f64;
    let stretch = work / (load * f64::from(capacity) * span);
    for job in &mut jobs {
        job.arrives_at = (job.arrives_at as f64 * stretch) as Seconds;
    }
    jobs
}

fn next_common_limit(at_least: f64) -> Seconds {
    let at_least = at_least.ceil() as Seconds;
    COMMON_TIME_LIMITS.into_iter().find(|limit| *limit >= at_least).unwrap_or(at_least)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::Unit;

    #[test]
    fn both_formats_give_the_same_jobs_at_the_load_that_is_asked_for() {
        let swf = "; a comment\n1 0 5 600 3 -1 -1 3 900 -1\n \n2 100 0 1000 2 -1 -1 2 -1 -1\n";
        let csv = "user,submit_time,duration,num_gpu,time_limit\nada,0,600,3,900\nada,100,1000,2,\n";
        let entries = parse_swf(swf).unwrap();
        let from_csv: Vec<Entry> = csv::Reader::from_reader(csv.as_bytes()).deserialize().flatten().collect();
        assert_eq!(entries, from_csv);
        assert!(parse_swf("1 2 three").unwrap_err().to_string().starts_with("line 1 "));

        // The first job takes two whole nodes, so the two together need 4,400 CPU seconds.
        let jobs = workload(&entries, &[Machine { nodes: 2, node_size: 2, unit: Unit::Cpu }], 0.5, 0);
        let described: Vec<_> = jobs.iter().map(|job| (job.arrives_at, job.size(), job.limit)).collect();
        assert_eq!(described, [(0, 4, 900), (2200, 2, HOUR)]);
    }
}
