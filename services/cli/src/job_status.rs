//! Prints a job's status each time that it changes, until the job has ended.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};
use tolvo_api::{Job, JobQuery};
use tolvo_client::{Document, ProjectClient};
use tolvo_model::{State, Timespan, Timestamp, WaitReason};

use crate::{
    errors::with_flag_names,
    output::{self, say},
    progress,
    requests::LONG_POLL,
};

/// The pause between two reads of an array, which can change faster than anybody reads.
const ARRAY_REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// The minimum time between two lines about an array, when there is no terminal to draw a bar on.
const ARRAY_LINE_INTERVAL: Duration = Duration::from_secs(10);
/// The rate of an array is measured over this time, or over as long as its last few tasks have taken.
const RATE_WINDOW: Duration = Duration::from_secs(20);
const MIN_RATE_SAMPLES: usize = 10;

/// Reports the job's progress on stderr, and returns the job once it has ended or `is_awaited` holds.
pub(crate) async fn report_until(
    client: &ProjectClient,
    mut job: Job,
    is_awaited: fn(&Job) -> bool,
) -> Result<Document<Job>> {
    let mut array_progress = job.spec.is_array().then(|| ArrayProgress::new(&job)).transpose()?;
    let mut last_status = String::new();
    loop {
        if let Some(progress) = &mut array_progress {
            progress.update(&job);
            sleep(ARRAY_REFRESH_INTERVAL).await;
        } else if let Some(status) = status_line(&job).filter(|status| *status != last_status) {
            say(format_args!("job {} {status}", job.id));
            last_status = status;
        }

        let query = JobQuery { wait: Some(LONG_POLL), after_revision: Some(job.revision) };
        let next = client.job(&job.id, &query).await?;
        if next.value.state.is_final() || is_awaited(&next.value) {
            return Ok(next);
        }
        job = next.value;
    }
}

/// Returns what follows "job ID", or `None` if the job's state is not worth a line.
fn status_line(job: &Job) -> Option<String> {
    let state = job.state;
    if state.is_final() {
        return None;
    }

    let place = job.place().map(|place| format!(" on {place}")).unwrap_or_default();
    if let Some(error) = &job.poll_error {
        let seen_at = output::local_time(job.observed_at.unwrap_or_else(Timestamp::now));
        return Some(format!(
            "was {state}{place} at {seen_at}, and its cluster has not answered since: {error}"
        ));
    }

    match &job.waiting {
        // Submitting takes only a moment.
        Some(waiting) if waiting.reason == WaitReason::Submitting => None,
        Some(waiting) if waiting.reason == WaitReason::Scheduling => Some(format!("is {state}{place}")),
        Some(waiting) => Some(format!("is {state}{place}: {}", with_flag_names(&waiting.message))),
        None if state != State::Running || job.is_collecting() => None,
        None => {
            let allocation = job.allocated.as_ref().map(|allocated| format!(" with {allocated}"));
            Some(format!("is {state}{place}{}", allocation.unwrap_or_default()))
        }
    }
}

/// Shows an array's progress as a bar, or without a terminal as occasional lines.
struct ArrayProgress {
    bar: ProgressBar,
    next_line_at: Instant,
    /// How many tasks had ended at recent times, oldest first.
    samples: VecDeque<(Instant, u64)>,
}

impl ArrayProgress {
    fn new(job: &Job) -> Result<Self> {
        let bar = progress::task_bar(job.task_counts.total)?;
        bar.enable_steady_tick(Duration::from_secs(1));
        Ok(Self { bar, next_line_at: Instant::now(), samples: VecDeque::new() })
    }

    fn update(&mut self, job: &Job) {
        let counts = &job.task_counts;
        let rate = self.measure_rate(job).map(|rate| describe_rate(rate, counts.total - counts.ended()));
        let message = output::escape_controls(&array_summary(job)) + &rate.unwrap_or_default();

        if self.bar.is_hidden() && !job.state.is_final() {
            if message == self.bar.message() || Instant::now() < self.next_line_at {
                return;
            }
            say(format_args!("job {} [{}/{}] {message}", job.id, counts.ended(), counts.total));
            self.next_line_at = Instant::now() + ARRAY_LINE_INTERVAL;
        }

        self.bar.set_position(counts.ended());
        self.bar.set_message(message);
    }

    /// Returns how many tasks end in a second, once that has been seen for a while.
    fn measure_rate(&mut self, job: &Job) -> Option<f64> {
        let ended = job.task_counts.ended();
        if self.samples.back().map_or(ended > 0, |(_, last)| ended > *last) {
            self.samples.push_back((Instant::now(), ended));
        }
        while self.samples.len() > MIN_RATE_SAMPLES && self.samples[0].0.elapsed() > RATE_WINDOW {
            self.samples.pop_front();
        }
        let (since, ended_then) = self.samples.front()?;
        let seconds = since.elapsed().as_secs_f64();
        (seconds >= 1.0 && ended > *ended_then).then(|| (ended - ended_then) as f64 / seconds)
    }
}

fn describe_rate(tasks_per_second: f64, tasks_left: u64) -> String {
    let (count, unit) = match tasks_per_second {
        rate if rate >= 1.0 => (rate, "a second"),
        rate if rate * 60.0 >= 1.0 => (rate * 60.0, "a minute"),
        rate => (rate * 3600.0, "an hour"),
    };
    let seconds = (tasks_left as f64 / tasks_per_second).ceil() as u64;
    let seconds = if seconds > 600 { seconds / 60 * 60 } else { seconds };
    format!("; {count:.0} {unit}, about {} left", Timespan::from_secs(seconds))
}

/// Says where the workers of an array are, as in "2 running on dgx, 1 pending on eks, at most 4 at a time".
pub(crate) fn describe_workers(job: &Job, limit: u32) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    for worker in &job.workers {
        *counts.entry((Reverse(worker.state), &worker.cluster)).or_default() += 1;
    }
    let groups = counts.into_iter().map(|((Reverse(state), cluster), count)| {
        let place = cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
        format!("{count} {state}{place}, ")
    });
    let groups: String = groups.collect();
    format!("{groups}at most {limit} at a time")
}

/// Counts the tasks by state, and adds what holds the array up, if anything does.
fn array_summary(job: &Job) -> String {
    let counts = &job.task_counts;
    match (&job.poll_error, &job.waiting) {
        (Some(error), _) => format!("{counts}; the cluster does not answer: {error}"),
        (None, Some(waiting))
            if !matches!(waiting.reason, WaitReason::Submitting | WaitReason::Scheduling) =>
        {
            format!("{counts}; {}", with_flag_names(&waiting.message))
        }
        _ => counts.to_string(),
    }
}
