//! Warns a job's author about what they may not expect in the pool that the job is likely to run in.

use tolvo_formats::{kubernetes, native};
use tolvo_model::{ClusterKind, Cpus, JobSpec, Reason, Warning, WarningCode, record::Assignment};

use crate::{
    batch_script,
    checks::permission,
    evaluation::{Evaluation, TargetPool},
    schedulers, site_options, software,
};

/// Returns all the warnings about the evaluated pool. There are none if the job does not fit it.
pub(crate) fn collect(spec: &JobSpec, evaluation: &Evaluation) -> Vec<Warning> {
    let Ok(assignment) = &evaluation.outcome else { return Vec::new() };
    let target = &evaluation.target;

    let mut warnings = omitted_settings(spec, target, assignment);
    warnings.extend(site_options::warnings(spec, target, assignment));
    warnings.extend(relative_workdir(spec, target));
    warnings.extend(omitted_requeue_option(spec));
    warnings.extend(omitted_device_variables(spec, target));
    warnings.extend(cpus_rounded_up(spec, target, assignment));
    warnings.extend(missing_workdir(spec, target));
    warnings.extend(batch_script::warnings(spec, target));
    warnings.extend(software::warnings(spec, target));
    warnings.extend(evaluation.doubts.iter().map(|doubt| unconfirmed(doubt, target)));
    warnings
}

/// Warns that the job may be rejected, because no pool is known to take it.
fn unconfirmed(doubt: &Reason, target: &TargetPool) -> Warning {
    let message = format!("{}/{} may not take the job: {}", target.cluster, target.pool.name, doubt.message);
    Warning::new(WarningCode::UnconfirmedAccess, message)
}

/// Returns the CPUs that the job's author requested for each task, or `None` if they left that open.
/// A script that only counts its tasks gets one CPU for each from its scheduler.
pub(crate) fn requested_cpus_per_task(spec: &JobSpec) -> Option<Cpus> {
    let counts_tasks = spec.is_imported_script() && spec.resources.tasks_per_node.is_some();
    spec.resources.cpus_per_task.or(counts_tasks.then_some(Cpus::ONE))
}

/// Warns about each native setting that an imported file runs without because it is not allowed.
fn omitted_settings(spec: &JobSpec, target: &TargetPool, assignment: &Assignment) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for need in native::required_settings(spec, target.scheduler) {
        if !assignment.sends(&need.field)
            && let Some(reason) = permission::why_denied(spec, &need.setting, &assignment.access, target)
        {
            let option = need.field.rsplit('.').next().unwrap_or_default();
            let message = format!("`{option}` is left out: {reason}");
            warnings.push(Warning::new(WarningCode::Ignored, message).about(&need.field));
        }
    }

    let named = spec.native.kubernetes.as_ref().and_then(|options| options.namespace.as_deref());
    if let Some((named, own)) = named.zip(assignment.access.namespace())
        && !assignment.sends(permission::NAMESPACE_FIELD)
    {
        let message = format!(
            "the job runs in `{own}`, the project's namespace on {}, and not in `{named}`",
            target.cluster
        );
        warnings.push(Warning::new(WarningCode::Changed, message).about(permission::NAMESPACE_FIELD));
    }
    warnings
}

/// Warns that the scheduler's own option to restart a job is not sent when Tolvo retries the job.
fn omitted_requeue_option(spec: &JobSpec) -> Option<Warning> {
    if !spec.is_retried() {
        return None;
    }
    ClusterKind::ALL.iter().find_map(|scheduler| {
        let option = scheduler.descriptor().requeue_option?;
        spec.native.option(*scheduler, option)?;

        let message = format!("`{option}` is left out: with the `retry` field, only Tolvo restarts the job");
        Some(Warning::new(WarningCode::Ignored, message).about(format!("native.{scheduler}.{option}")))
    })
}

/// Warns that a pod cannot choose its devices with a variable.
fn omitted_device_variables(spec: &JobSpec, target: &TargetPool) -> Vec<Warning> {
    let variables = [kubernetes::NVIDIA_DEVICES_VARIABLE, kubernetes::GAUDI_DEVICES_VARIABLE];
    let warn = |name: &str| {
        let message =
            format!("`{name}` is left out: a pod sees the accelerators that it requests, and no others");
        Warning::new(WarningCode::Ignored, message).about(format!("env.{name}"))
    };
    variables
        .into_iter()
        .filter(|name| target.pool.runs_pods() && spec.env.contains_key(*name))
        .map(warn)
        .collect()
}

/// Warns that a script with no working directory does not start where it was submitted.
fn missing_workdir(spec: &JobSpec, target: &TargetPool) -> Option<Warning> {
    if !spec.is_imported_script() || spec.workdir.is_some() || spec.bundle.is_some() {
        return None;
    }
    let message = format!(
        "the script starts in your home on {}, which is also its submit directory; name another directory \
         with the `workdir` field, or send your local files with the `bundle` field",
        target.cluster
    );
    Some(Warning::new(WarningCode::NoWorkdir, message))
}

/// Warns that, without an upload, a relative `workdir` is relative to the user's home on the cluster.
fn relative_workdir(spec: &JobSpec, target: &TargetPool) -> Option<Warning> {
    let workdir = spec.workdir.as_deref()?;
    if spec.bundle.is_some() || workdir == "~" || workdir.starts_with("~/") || workdir.starts_with('/') {
        return None;
    }

    let resolved = match workdir.trim_start_matches("./") {
        "" | "." => "your home".to_owned(),
        path => format!("~/{path}"),
    };
    let message = format!(
        "the working directory `{workdir}` means {resolved} on {}, and not a directory on your machine; \
         to run in your local files, send them with the `bundle` field",
        target.cluster
    );
    Some(Warning::new(WarningCode::NoWorkdir, message).about("workdir"))
}

/// The CPUs that a job requests, and the larger number that it is billed on each node.
struct CpuRounding {
    requested_per_task: Cpus,
    requested: Cpus,
    billed: Cpus,
}

/// Warns that the job is billed more CPUs than it requests, and names the cause.
fn cpus_rounded_up(spec: &JobSpec, target: &TargetPool, assignment: &Assignment) -> Option<Warning> {
    let requested_per_task = requested_cpus_per_task(spec)?;
    let billed = assignment.granted.cpus?;

    let mut requested = requested_per_task.times(spec.resources.tasks_per_node());
    if spec.is_imported_script() {
        // A script requests whole CPUs. A fraction comes only from dividing them among its tasks.
        requested = Cpus::from_millis(requested.rounded_up().saturating_mul(1000));
    }
    if billed <= requested || !target.scheduler.descriptor().rounds_up_cpus {
        return None;
    }

    let (field, cause) = CpuRounding { requested_per_task, requested, billed }.cause(spec, target);
    let noun = if requested == Cpus::ONE { "CPU" } else { "CPUs" };
    let cluster = target.cluster;
    let message =
        format!("the job asks for {requested} {noun}, and {cluster} allocates and bills {billed}: {cause}");
    Some(Warning::new(WarningCode::RoundedUp, message).about(field))
}

impl CpuRounding {
    /// Returns the field of the spec that leads to the rounding, and a phrase that explains it.
    fn cause(&self, spec: &JobSpec, target: &TargetPool) -> (String, String) {
        const CPUS_FIELD: &str = "resources.cpus_per_task";
        let Self { requested_per_task, requested, billed } = *self;
        let TargetPool { pool, scheduler, .. } = *target;
        let threads = pool.threads_per_core;

        if Some(billed) == pool.cpus_per_node && requested.times(threads) < billed {
            return (CPUS_FIELD.to_owned(), "the job takes a whole node".to_owned());
        }

        let rules = pool.address.queue.as_ref().and_then(|queue| target.inventory.access.queues.get(queue));
        if let Some(per_cpu) = rules.and_then(|rules| rules.limits.memory_per_cpu)
            && spec.resources.memory.is_some_and(|memory| memory > per_cpu.times(requested.rounded_up()))
        {
            return (
                "resources.memory".to_owned(),
                format!("each CPU comes with at most {per_cpu} of memory"),
            );
        }

        if spec.resources.whole_cores && threads > 1 {
            let mut cause = format!(
                "the job counts whole cores (`resources.whole_cores`, or `--hint=nomultithread` in a script), \
                 and each has {threads} threads"
            );
            let billed_as_threads =
                Cpus::from_millis(requested.millis().next_multiple_of(pool.cpu_step.millis().max(1)));
            if billed_as_threads < billed {
                cause += &format!(
                    ". To be billed {billed_as_threads}, remove that setting, or override `{CPUS_FIELD}` with {requested_per_task}, which counts threads"
                );
            }
            return ("resources.whole_cores".to_owned(), cause);
        }

        if let Some(option) = schedulers::rules_for(scheduler).option_dedicating_cores(spec) {
            let cause =
                format!("`--{option}` gives each task cores of its own. To be billed {requested}, remove it");
            return (format!("native.{scheduler}.{option}"), cause);
        }

        let cause = if threads > 1 {
            format!("the cluster allocates whole cores, each with {threads} threads")
        } else {
            "the cluster allocates whole CPUs".to_owned()
        };
        (CPUS_FIELD.to_owned(), cause)
    }
}
