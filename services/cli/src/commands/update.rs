//! `tolvo update`.

use anyhow::{Result, bail};
use tolvo_api::{Job, JobQuery, JobUpdate};
use tolvo_model::{JobSpec, Timespan, WaitReason};

use crate::{
    args::UpdateArgs,
    errors::print_warnings,
    login::connect_to_job,
    output::{self, say},
};

/// How long to wait for a cluster to say whether the job could still be withdrawn.
const WITHDRAWAL_TIMEOUT: Timespan = Timespan::from_secs(10);

pub(super) async fn update(UpdateArgs { scheduling, target }: UpdateArgs) -> Result<()> {
    let overrides = scheduling.overrides()?;
    if overrides == JobSpec::default() {
        bail!("say what to change, as in `tolvo update {} --time 50m`", target.job);
    }
    let JobSpec { resources, placement, priority, array, .. } = overrides;
    let update = JobUpdate { resources: Some(resources), placement: Some(placement), priority, array };

    let (client, ref id) = connect_to_job(&target).await?;
    let mut job = client.update(id, &update).await?;
    let requested_spec = job.value.spec.clone();
    if is_being_withdrawn(&job.value) {
        let query = JobQuery { wait: Some(WITHDRAWAL_TIMEOUT), after_revision: Some(job.value.revision) };
        job = client.job(id, &query).await?;
    }

    if target.client.json {
        output::json(&job.json)?;
    }
    if job.value.spec != requested_spec {
        bail!(
            "job {id} had just started, so it continues unchanged; `tolvo rerun {id}` submits a changed copy"
        );
    }

    print_warnings(&job.value.warnings);
    if is_being_withdrawn(&job.value) {
        say(format_args!("job {id} will be updated once its cluster confirms that it has not started"));
    } else {
        say(format_args!("job {id} is updated"));
    }
    Ok(())
}

/// A job that waits in a cluster's queue must be withdrawn from there before it can change.
fn is_being_withdrawn(job: &Job) -> bool {
    job.waiting.as_ref().is_some_and(|waiting| waiting.reason == WaitReason::Moving)
}
