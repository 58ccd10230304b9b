//! Advises from what a job has really used.

use tolvo_model::{
    AcceleratorRequest, ByteSize, Cpus, Finding, FindingCode, JobSpec, Remedy, Timespan,
    measurement::AttemptUsage, record::Allocation, workers::MAX_WORKERS,
};

use super::context::{Context, finding};

/// A shorter run says little about what a job needs.
const MIN_MEASURED_SECONDS: u64 = 10;
const MIN_IDLE_SECONDS: u64 = 600;
/// Fewer unused CPUs than this are not worth a remark.
const MIN_UNUSED_CPUS: f64 = 2.5;
/// Advice leaves this much room above what the job has used.
const HEADROOM: f64 = 1.25;
const MIN_MEASURED_TASKS: u64 = 16;
const MAX_SHORT_TASK_TIME: Timespan = Timespan::from_secs(60);
const SUGGESTED_WORKERS: u32 = 4;

pub(super) fn advise(context: Context) -> Vec<Finding> {
    let Some(attempt) = context.task.attempts.last() else { return Vec::new() };
    let Some(usage) = attempt.usage.as_deref().filter(|usage| usage.measured_seconds >= MIN_MEASURED_SECONDS)
    else {
        return Vec::new();
    };
    let granted = attempt.allocation();
    let findings = [
        idle_accelerator(context, usage),
        smaller_accelerator(context, usage, granted),
        unused_cpus(context, usage, granted),
    ];
    findings.into_iter().flatten().collect()
}

/// Suggests workers for an array whose tasks spend little of their time running.
pub(super) fn short_tasks(context: Context) -> Option<Finding> {
    let (array, spec) = (context.job.progress.array.as_ref()?, &context.job.submission.spec);
    let mean = array.settled.mean_run_time(MIN_MEASURED_TASKS).filter(|mean| *mean < MAX_SHORT_TASK_TIME)?;
    if spec.has_workers() || spec.obstacle_to_workers().is_some() {
        return None;
    }

    let counts = context.job.progress.counts();
    let workers = array.max_parallel.map_or(SUGGESTED_WORKERS, |limit| limit.min(MAX_WORKERS));
    let message = format!(
        "The tasks run for less than {} on average, and each of the {} waits in a scheduler's queue by itself.",
        Timespan::from_secs(mean.whole_secs() + 1),
        counts.total
    );
    let advice = "Next time, let a few allocations run one task after another.";
    let remedy =
        context.command_for(&context.job.submission.id, advice, "rerun", format_args!("--workers {workers}"));
    Some(finding(FindingCode::ShortTasks, message, [remedy]))
}

/// Returns the remedy that reruns the job as `spec`, and whether that could start now, unless no pool fits it.
fn rerun_as(context: Context, spec: &JobSpec, message: &str, flags: String) -> Option<(Remedy, bool)> {
    let fits = context.router.fits(spec, &context.job.submission.owner()).ok()?;
    let is_free = fits.iter().any(|fit| context.ledger().estimate_start(&fit.assignment).starts_now());
    Some((context.command_for(&context.job.submission.id, message, "rerun", flags), is_free))
}

fn unused_cpus(context: Context, usage: &AttemptUsage, granted: &Allocation) -> Option<Finding> {
    let (cpus, busy) = (granted.cpus?, usage.busy_cpus(granted.nodes)?);
    let unused = cpus.millis() as f64 / 1000.0 - busy;
    if unused < MIN_UNUSED_CPUS || unused < 2.0 * busy {
        return None;
    }

    let mut spec = context.job.submission.spec.clone();
    let per_task = (busy * HEADROOM / f64::from(spec.resources.tasks_per_node())).ceil().max(1.0) as u64;
    spec.resources.cpus_per_task = Some(Cpus::from_millis(per_task * 1000));
    spec.resources.whole_cores = false;
    // The cluster may have granted more than the job has asked for.
    if context
        .job
        .submission
        .spec
        .resources
        .cpus_per_task
        .is_some_and(|asked| Some(asked) <= spec.resources.cpus_per_task)
    {
        return None;
    }
    let advice = "Next time ask for fewer, which may start sooner.";
    let (remedy, _) = rerun_as(context, &spec, advice, format!("--cpus {per_task}"))?;
    let used = (busy * 10.0).round() / 10.0;
    Some(finding(
        FindingCode::UnusedCpus,
        format_args!("On average, the job used {used} of {cpus} CPUs."),
        [remedy],
    ))
}

fn idle_accelerator(context: Context, usage: &AttemptUsage) -> Option<Finding> {
    let seconds = usage.accelerator_idle_seconds.filter(|seconds| *seconds >= MIN_IDLE_SECONDS)?;
    let time = Timespan::from_secs(seconds / 60 * 60);
    let read_log = context.command("Read what the job was doing.", "logs", "--tail-lines 50");
    Some(if context.task.state().is_final() {
        finding(
            FindingCode::IdleAccelerator,
            format_args!("The job's accelerators were idle for its last {time}."),
            [read_log],
        )
    } else {
        let tasks = context.job.progress.array.as_ref().map(|_| format!("--tasks {}", context.task.index));
        let cancel =
            context.command("If it has nothing more to do, end it.", "cancel", tasks.unwrap_or_default());
        finding(
            FindingCode::IdleAccelerator,
            format_args!("The job's accelerators have been idle for {time}."),
            [read_log, cancel],
        )
    })
}

/// Looks for the smallest MIG slice that has room for the job. A job can use only one slice.
fn smaller_accelerator(context: Context, usage: &AttemptUsage, granted: &Allocation) -> Option<Finding> {
    let own =
        granted.accelerator.as_ref().filter(|accelerator| accelerator.count == 1 && granted.nodes == 1)?;
    let peak = usage.peak_accelerator_memory_bytes.filter(|bytes| *bytes > 0)?;
    let needed = ByteSize::from_bytes((peak as f64 * HEADROOM) as u64);

    let devices =
        context.router.granted_pools().filter_map(|target| Some(&target.pool.accelerator.as_ref()?.device));
    let has_room =
        devices.filter(|device| device.memory >= Some(needed) && device.sevenths() < own.device.sevenths());
    let profile = has_room
        .filter(|device| device.mig.is_some())
        .min_by_key(|device| (device.sevenths(), device.memory))?
        .mig?;

    let mut spec = context.job.submission.spec.clone();
    spec.resources.accelerator = Some(profile.to_string().parse::<AcceleratorRequest>().ok()?.canonical());
    let (remedy, is_free) =
        rerun_as(context, &spec, "Next time ask for that slice.", format!("--accelerator {profile}"))?;
    let message = format!(
        "The job's {} of GPU memory would fit a `{profile}` slice{}.",
        ByteSize::from_bytes(peak).roughly(),
        if is_free { ", which is free now" } else { "" }
    );
    Some(finding(FindingCode::SmallerAccelerator, message, [remedy]))
}
