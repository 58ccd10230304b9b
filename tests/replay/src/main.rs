//! Replays a trace under each policy and at each load, and prints the waits as tables.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use tolvo_replay::{
    policies::{Outcome, Policy, replay},
    scheduler::{Job, Machine, Unit},
    trace,
};

/// The share of the nodes that each cluster has, in percent.
const CLUSTER_SHARES: [u32; 4] = [40, 30, 20, 10];

#[derive(Parser)]
struct Arguments {
    /// A file in the Standard Workload Format, or a .csv file with the columns submit_time, duration, size or num_gpu,
    /// and optionally time_limit
    trace: PathBuf,
    /// The nodes of all clusters together
    #[arg(long, value_parser = clap::value_parser!(u32).range(10..100_000))]
    nodes: u32,
    /// The CPUs or GPUs of each node
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..10_000))]
    node_size: u32,
    #[arg(long)]
    unit: Unit,
    /// The seconds that one unit of the trace's times stands for
    #[arg(long, default_value_t = 1.0)]
    time_unit: f64,
    /// The loads to run, in percent
    #[arg(long, value_delimiter = ',', default_value = "70,85,95", value_parser = clap::value_parser!(u32).range(1..=200))]
    loads: Vec<u32>,
    /// How often to repeat each run, with other homes for the jobs
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    /// Measure only the jobs of the first half of the trace. Tune on these, so that the second half stays a fair test
    #[arg(long)]
    first_half: bool,
}

/// One workload, and what became of it under one policy.
struct Run<'a> {
    /// The jobs that are measured.
    jobs: &'a [Job],
    outcome: Outcome,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let Arguments { nodes, node_size, unit, .. } = arguments;
    let entries = trace::read(&arguments.trace, arguments.time_unit)?;
    let machines = CLUSTER_SHARES.map(|share| Machine { nodes: nodes * share / 100, node_size, unit });

    let mut estimates = Vec::new();
    println!(
        "| Load | Home | Shortest queue | Tolvo | Everywhere | Moves for each job |\n|---|---|---|---|---|---|"
    );
    for load in &arguments.loads {
        let workload = |seed| trace::workload(&entries, &machines, f64::from(*load) / 100.0, seed);
        let workloads: Vec<Vec<Job>> = (0..arguments.seeds).map(workload).collect();
        let [home, shortest, tolvo, everywhere] =
            [Policy::Home, Policy::ShortestQueue, Policy::Tolvo, Policy::Everywhere].map(|policy| {
                workloads
                    .iter()
                    .map(|jobs| run(jobs, &machines, policy, arguments.first_half))
                    .collect::<Vec<_>>()
            });

        let cells = [&home, &shortest, &tolvo, &everywhere].map(|runs| describe_waits(runs));
        println!("| {load}% | {} | {:.2} |", cells.join(" | "), moves_per_job(&tolvo, &workloads));
        estimates.push(format!("| {load}% | {} |", describe_estimates(&tolvo)));
    }
    println!(
        "\nEach cell has the mean wait of the placed jobs in minutes, and in brackets that of the direct jobs.\n"
    );
    println!(
        "| Load | Jobs | Median wait | Error by time limits | Error of the estimate | Within the range |\n|---|---|---|---|---|---|"
    );
    println!(
        "{}\n\nThe errors are the median and the mean, in minutes, for the jobs that could not start at once.",
        estimates.join("\n")
    );
    Ok(())
}

fn run<'a>(jobs: &'a [Job], machines: &[Machine], policy: Policy, is_first_half: bool) -> Run<'a> {
    let (first, second) = jobs.split_at(jobs.len() / 2);
    if is_first_half {
        Run { jobs: first, outcome: replay(first, machines, policy) }
    } else {
        Run { jobs: second, outcome: replay(jobs, machines, policy) }
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

impl Run<'_> {
    fn minutes_waited(&self, job: &Job) -> f64 {
        self.outcome.waits[job.number] as f64 / 60.0
    }

    fn measures(&self, job: &Job) -> bool {
        self.jobs.first().is_some_and(|first| first.number <= job.number)
    }
}

fn describe_waits(runs: &[Run]) -> String {
    let mean_wait = |is_direct: bool| {
        let waits = runs.iter().flat_map(|run| {
            run.jobs.iter().filter(move |job| job.is_direct == is_direct).map(|job| run.minutes_waited(job))
        });
        mean(&waits.collect::<Vec<_>>())
    };
    format!("{:.0} ({:.0})", mean_wait(false), mean_wait(true))
}

fn moves_per_job(runs: &[Run], workloads: &[Vec<Job>]) -> f64 {
    let replayed = runs.iter().zip(workloads).flat_map(|(run, jobs)| &jobs[..run.outcome.waits.len()]);
    f64::from(runs.iter().map(|run| run.outcome.moves).sum::<u32>())
        / replayed.filter(|job| !job.is_direct).count() as f64
}

fn describe_estimates(runs: &[Run]) -> String {
    let (mut waits, mut errors_by_limits, mut errors, mut within_range) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for run in runs {
        for prediction in run.outcome.predictions.iter().filter(|prediction| run.measures(&prediction.job)) {
            let waited = run.minutes_waited(&prediction.job);
            let [likely, shortest, longest] =
                [prediction.estimate.likely, prediction.estimate.shortest, prediction.estimate.longest]
                    .map(|time| time.duration().as_secs_f64() / 60.0);
            waits.push(waited);
            errors_by_limits.push((prediction.by_time_limits.as_secs_f64() / 60.0 - waited).abs());
            errors.push((likely - waited).abs());
            within_range.push(f64::from((shortest..=longest).contains(&waited)));
        }
    }
    let describe = |errors: &[f64]| format!("{:.0}, {:.0}", median(errors), mean(errors));
    let share = mean(&within_range) * 100.0;
    format!(
        "{} | {:.0} | {} | {} | {share:.0}%",
        waits.len(),
        median(&waits),
        describe(&errors_by_limits),
        describe(&errors)
    )
}
