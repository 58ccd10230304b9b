//! `tolvo show`.

use anyhow::Result;
use tolvo_api::{Job, JobQuery};
use tolvo_client::Document;
use tolvo_model::{JobSpec, Timespan, Timestamp};

use crate::{
    args::JobArgs,
    errors::with_flag_names,
    job_files, job_status, job_usage,
    login::connect_to_job,
    output::{self, comma_separated, local_time, or_dash},
};

/// A label and its value. A row without a value is not printed.
type Row = (&'static str, Option<String>);

pub(super) async fn show(args: JobArgs) -> Result<()> {
    let (client, id) = connect_to_job(&args).await?;
    let Document { value: job, json } = client.job(&id, &JobQuery::default()).await?;
    if args.client.json {
        return Ok(output::json(&json)?);
    }

    let mut rows =
        [status_rows(&job), spec_rows(&job.spec), resource_rows(&job.spec), attempt_rows(&job)].concat();
    rows.extend(job.files.iter().map(|kept| ("files", Some(job_files::describe(kept)))));
    rows.extend(job.warnings.iter().map(|warning| ("warning", Some(with_flag_names(&warning.to_string())))));
    Ok(output::table(rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?])))?)
}

fn status_rows(job: &Job) -> Vec<Row> {
    let collecting = if job.is_collecting() && job.task_counts.ended() + 1 >= job.task_counts.total {
        "; its files are being collected"
    } else {
        ""
    };
    let is_being_cancelled = job.cancel_requested && !job.state.is_final();
    let dependencies =
        job.spec.after.iter().map(|dependency| format!("{} (must have {})", dependency.job, dependency.when));
    let waiting = job
        .waiting
        .as_ref()
        .map(|waiting| format!("{}: {}", waiting.reason, with_flag_names(&waiting.message)));
    let failure = job
        .failure
        .as_ref()
        .map(|failure| format!("{}: {}", failure.cause, with_flag_names(&failure.message)));

    vec![
        ("id", Some(job.id.to_string())),
        ("name", job.name.clone()),
        ("user", Some(format!("{} in {}", job.user, job.project))),
        ("on behalf of", job.on_behalf_of.as_ref().map(ToString::to_string)),
        ("state", Some(format!("{}{collecting}", job.state))),
        ("cancel", is_being_cancelled.then(|| "requested, but not confirmed yet".to_owned())),
        ("tasks", job.spec.is_array().then(|| job.task_counts.to_string())),
        ("workers", job.spec.workers().map(|limit| job_status::describe_workers(job, limit))),
        ("after", comma_separated(dependencies)),
        ("waiting", waiting),
        ("failure", failure),
        ("exit code", job.exit_code.map(|code| code.to_string())),
        ("poll error", job.poll_error.clone()),
    ]
}

fn spec_rows(spec: &JobSpec) -> Vec<Row> {
    vec![
        ("command", Some(spec.program().to_string())),
        ("image", spec.image.clone()),
        ("modules", comma_separated(&spec.modules)),
        ("conda", spec.conda.clone()),
        ("built from", comma_separated(spec.environment_texts().map(|(field, _)| field))),
        ("bundle", spec.bundle.as_ref().map(ToString::to_string)),
        ("inputs", comma_separated(spec.inputs.iter().map(|input| format!("{}={}", input.from, input.path)))),
        ("checkpoint", comma_separated(&spec.checkpoint)),
        ("resumes", spec.resume.as_ref().map(ToString::to_string)),
        ("volumes", comma_separated(&spec.volumes)),
        (
            "secrets",
            comma_separated(spec.secrets.iter().map(|(variable, name)| format!("{variable}={name}"))),
        ),
        ("outputs", comma_separated(&spec.outputs)),
        ("outputs to", spec.outputs_to.as_ref().map(ToString::to_string)),
        ("ports", comma_separated(&spec.ports)),
        ("notify", comma_separated(spec.notify.iter().flat_map(|notify| &notify.when))),
        ("workdir", spec.workdir.clone()),
        ("labels", comma_separated(spec.labels.iter().map(|(key, value)| format!("{key}={value}")))),
    ]
}

fn resource_rows(spec: &JobSpec) -> Vec<Row> {
    let JobSpec { resources, placement, .. } = spec;
    vec![
        ("accelerator", resources.accelerator.as_ref().map(ToString::to_string)),
        ("nodes", resources.nodes.filter(|nodes| *nodes > 1).map(|nodes| nodes.to_string())),
        (
            "tasks per node",
            resources.tasks_per_node.filter(|tasks| *tasks > 1).map(|tasks| tasks.to_string()),
        ),
        ("cpus per task", resources.cpus_per_task.map(|cpus| cpus.to_string())),
        ("memory", resources.memory.map(|memory| memory.to_string())),
        ("time", resources.time.map(|time| time.to_string())),
        ("priority", spec.priority.map(|priority| priority.to_string())),
        ("only on", comma_separated(&placement.clusters)),
        ("only in", comma_separated(&placement.pools)),
        ("queue", placement.queue.clone()),
    ]
}

fn attempt_rows(job: &Job) -> Vec<Row> {
    let latest = job.attempts.last();
    let native_job = latest.and_then(|attempt| {
        let native_id = attempt.native_id.as_ref()?;
        Some(format!("{native_id} ({})", or_dash(attempt.native_state.as_ref())))
    });
    let last_seen = job.observed_at.filter(|_| !job.state.is_final());
    let last_checkpoint = job.attempts.iter().rev().find_map(|attempt| {
        let saved = attempt.checkpoint.as_ref()?;
        let contents = job_files::count_and_size(saved.files, saved.size);
        Some(format!("{contents} from attempt {}, {}", attempt.number, local_time(saved.saved_at)))
    });

    vec![
        ("pool", job.place()),
        ("node names", latest.and_then(|attempt| attempt.nodes.clone())),
        ("native job", native_job),
        ("attempt", latest.filter(|attempt| attempt.number > 1).map(|attempt| attempt.number.to_string())),
        (
            "restarts",
            latest.filter(|attempt| attempt.restarts > 0).map(|attempt| attempt.restarts.to_string()),
        ),
        ("last checkpoint", last_checkpoint),
        ("allocated", job.allocated.as_ref().map(ToString::to_string)),
        (
            "used",
            latest.and_then(|attempt| job_usage::describe(attempt.usage.as_ref()?, job.allocated.as_ref()?)),
        ),
        ("created", Some(local_time(job.created_at))),
        ("started", job.started_at.map(local_time)),
        ("finished", job.finished_at.map(local_time)),
        ("last seen", last_seen.map(|time| format!("{} ago", Timespan::between(time, Timestamp::now())))),
    ]
}
