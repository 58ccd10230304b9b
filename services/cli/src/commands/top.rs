//! `tolvo top`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use tokio::time::sleep;
use tolvo_api::{JobQuery, ProblemCode, Samples, SamplesQuery, TasksQuery};
use tolvo_client::ProjectClient;
use tolvo_model::{
    JobId, Timespan,
    measurement::{NodeSamples, Sample},
    wire::Allocation,
};

use crate::{
    args::TopArgs,
    job_usage::{self, out_of, percent, size},
    login::connect_to_job,
    output::{self, say},
};

/// Each refresh costs the job's cluster a session.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const SPARKLINE_SAMPLES: usize = 40;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// On a terminal, it redraws until the job ends. Otherwise it prints once.
pub(super) async fn top(args: TopArgs) -> Result<()> {
    let (client, id) = connect_to_job(&args.target).await?;
    let as_json = args.target.client.json;
    let repeats = !args.once && !as_json && io::stdout().is_terminal();
    loop {
        match client.samples(&id, &SamplesQuery { task: args.task }).await {
            Ok(samples) if as_json => output::json(&samples.json)?,
            Ok(samples) => {
                if repeats {
                    console::Term::stdout().clear_screen()?;
                }
                print(&id, &samples.value)?;
            }
            Err(error) if error.code() == Some(ProblemCode::AlreadyEnded) => {
                return print_summary(&client, &id, &args).await;
            }
            Err(error) if error.code() == Some(ProblemCode::NotReady) && repeats => say(error),
            Err(error) => return Err(error.into()),
        }
        if !repeats {
            return Ok(());
        }
        sleep(REFRESH_INTERVAL).await;
    }
}

async fn print_summary(client: &ProjectClient, id: &JobId, args: &TopArgs) -> Result<()> {
    let query = TasksQuery { index: args.task, limit: Some(1), ..TasksQuery::default() };
    let attempt = client.tasks(id, &query).await?.value.items.pop().and_then(|mut task| task.attempts.pop());
    let granted = client.job(id, &JobQuery::default()).await?.value.allocated;
    let Some((usage, granted)) = attempt.and_then(|attempt| attempt.usage).zip(granted) else {
        bail!("job {id} has ended, and what it used was not measured");
    };
    if args.target.client.json {
        return Ok(output::json(&serde_json::json!({"allocated": granted, "usage": usage}))?);
    }
    let used = job_usage::describe(&usage, &granted).unwrap_or_else(|| "too little to measure".to_owned());
    Ok(output::line(format_args!("Job {id} has ended. It used {used}."))?)
}

fn print(id: &JobId, samples: &Samples) -> Result<()> {
    if samples.nodes.is_empty() {
        say(format_args!("job {id} has no samples yet"));
    }
    for node in &samples.nodes {
        let age = Timespan::from_secs(node.usage.measured_seconds);
        output::text(format_args!("Job {id}, node {} ({}), after {age}", node.rank, node.name))?;
        output::table(rows(node, &samples.allocated))?;
    }
    Ok(())
}

/// Returns a row for each figure that the node has: its name, its sparkline, its last value, and its summary.
fn rows(node: &NodeSamples, granted: &Allocation) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    let mut add = |name: String,
                   values: Vec<Option<f64>>,
                   top: Option<f64>,
                   show: &dyn Fn(f64) -> String,
                   summary: Option<String>| {
        if let Some(last) = values.iter().rev().flatten().next() {
            rows.push([
                format!("  {name}"),
                sparkline(&values, top),
                show(*last),
                summary.unwrap_or_default(),
            ]);
        }
    };
    let series = |value_of: &dyn Fn(&Sample) -> Option<f64>| node.samples.iter().map(value_of).collect();
    let as_float = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);

    let cpus = granted.cpus.map(|cpus| cpus.millis() as f64 / 1000.0);
    let average = node.usage.busy_cpus(1).map(|busy| format!("average {busy:.1}"));
    add(
        "CPUs".to_owned(),
        busy_cpus(&node.samples),
        cpus,
        &|busy| format!("{busy:.1}{}", out_of(granted.cpus)),
        average,
    );

    let memory = as_float(granted.memory.map(|memory| memory.bytes()));
    let peak = node.usage.peak_memory_bytes.map(|peak| format!("peak {}", size(peak)));
    let show_memory = |bytes| format!("{}{}", size(bytes as u64), out_of(granted.memory));
    add("memory".to_owned(), series(&|sample| as_float(sample.memory_bytes)), memory, &show_memory, peak);

    let device_memory = granted.accelerator.as_ref().and_then(|accelerator| accelerator.device.memory);
    let show_device_memory = |bytes| format!("{}{}", size(bytes as u64), out_of(device_memory));
    for index in 0..node.samples.iter().map(|sample| sample.accelerators.len()).max().unwrap_or(0) {
        add(
            format!("device {index}"),
            series(&|sample| sample.accelerators.get(index)?.utilization),
            Some(1.0),
            &percent,
            None,
        );
        let values = series(&|sample| as_float(sample.accelerators.get(index)?.memory_bytes));
        add(
            format!("device {index} memory"),
            values,
            as_float(device_memory.map(|memory| memory.bytes())),
            &show_device_memory,
            None,
        );
    }
    rows
}

/// Returns how many CPUs were busy between each sample and the one before it.
fn busy_cpus(samples: &[Sample]) -> Vec<Option<f64>> {
    let between = |earlier: &Sample, later: &Sample| {
        let seconds = later.seconds.checked_sub(earlier.seconds).filter(|seconds| *seconds > 0)?;
        Some((later.cpu_seconds? - earlier.cpu_seconds?).max(0.0) / seconds as f64)
    };
    let start = Sample { seconds: 0, cpu_seconds: Some(0.0), memory_bytes: None, accelerators: Vec::new() };
    [&start].into_iter().chain(samples).zip(samples).map(|(earlier, later)| between(earlier, later)).collect()
}

/// Draws the last values. A full bar stands for `top`, or for the largest value if that is more.
fn sparkline(values: &[Option<f64>], top: Option<f64>) -> String {
    let values = &values[values.len().saturating_sub(SPARKLINE_SAMPLES)..];
    let top = values.iter().flatten().copied().chain(top).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |value: f64| BARS[((value / top * 7.0).round() as usize).min(7)];
    values.iter().map(|value| value.map_or(' ', bar)).collect()
}
