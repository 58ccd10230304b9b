//! Decides whether a valid job can be accepted: its dependencies must exist, and some pool must be able
//! to run it. A submit and a plan both use these checks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use tolvo_formats::{FieldLines, Imported};
use tolvo_model::{
    ClusterName, FieldError, JobSpec, Timestamp, Warning, WarningCode, cluster::ClusterStatuses,
    record::check_summary_size,
};
use tolvo_routing::{Admitted, Ledger, NoFit, NoPoolFits};
use tolvo_store::Topic;

use crate::{Error, Scope, long_poll::wait_for_change};

/// How long a job waits for a cluster's first inventory, which slow login scripts can delay. The
/// timeout of clients is longer than this.
const FIRST_INVENTORY_TIMEOUT: Duration = Duration::from_secs(25);

/// The result of matching a job against the clusters.
pub(crate) struct Admission {
    /// The statuses on which the result is based.
    pub(crate) statuses: Arc<ClusterStatuses>,
    /// The job file's own warnings, followed by those of the site.
    pub(crate) warnings: Vec<Warning>,
    /// The cluster to pin the job to, if it depends on one site's files.
    pub(crate) pinned_cluster: Option<ClusterName>,
    /// Present if no pool can ever run the job.
    pub(crate) refusal: Option<Refusal>,
}

pub(crate) struct Refusal {
    pub(crate) reason: NoPoolFits,
    /// The lines of the job file that the refusal is about.
    pub(crate) errors: Vec<FieldError>,
}

impl Refusal {
    fn new(reason: NoPoolFits, lines: &FieldLines) -> Self {
        let mut errors = reason.errors();
        lines.locate(&mut errors);
        errors.retain(|error| error.line.is_some());
        Self { reason, errors }
    }
}

impl Scope {
    /// Finds out whether any pool can ever run the job. Its pool is chosen later, when it leaves the queue.
    pub(crate) async fn admit(&self, job: &Imported) -> Result<Admission, Error> {
        let errors = [
            check_summary_size(&job.spec).err(),
            job.spec.check_placeholders().err(),
            job.spec.check_interactive().err(),
            job.spec.check_workers().err(),
        ];
        refuse_if_any(errors.into_iter().flatten().collect(), &job.lines)?;

        if job.spec.interactive {
            self.require_exec_token()?;
        }

        let mut status_changes = self.store().subscribe(Topic::ClusterStatuses);
        let deadline = Instant::now() + FIRST_INVENTORY_TIMEOUT;
        let mut statuses = self.operations.cluster_statuses().await?;

        let (admitted, refusal) = loop {
            let ledger = Ledger::new(&statuses, Timestamp::now());
            let router = self.router(&ledger)?;
            refuse_if_any(router.unknown_names(&job.spec), &job.lines)?;

            match router.admit(&job.spec, self.caller.person()) {
                Ok(admitted) => break (admitted, None),
                Err(NoFit::Never(reason)) => {
                    break (Admitted::default(), Some(Refusal::new(reason, &job.lines)));
                }
                Err(NoFit::UnseenClusters(unseen)) => {
                    if !unseen.is_first_inventory_pending()
                        || !wait_for_change(&mut status_changes, deadline).await
                    {
                        return Err(Error::ClusterUnseen(unseen));
                    }
                }
            }
            statuses = self.store().cluster_statuses().await?.into();
        };

        let mut warnings = job.warnings.clone();
        let own_warnings = [self.no_mail_warning(&job.spec), job.spec.command_warning()];
        for warning in admitted.warnings.into_iter().chain(own_warnings.into_iter().flatten()) {
            let line = warning.field.as_ref().and_then(|field| job.lines.of(field));
            warnings.push(Warning { line, ..warning });
        }
        Ok(Admission { statuses, warnings, pinned_cluster: admitted.site, refusal })
    }

    /// Refuses a job that depends on a job which does not exist. A job that the caller may not see is
    /// treated as missing. `sibling_names` holds the name of each job of the same workflow.
    pub(crate) async fn check_dependencies(
        &self,
        job: &Imported,
        sibling_names: &[Option<String>],
    ) -> Result<(), Error> {
        let is_sibling = |name: &String| sibling_names.iter().flatten().any(|sibling| sibling == name);
        let dependencies = job.spec.after.iter().map(|dependency| &dependency.job).enumerate();
        let external: Vec<(usize, &String)> = dependencies.filter(|(_, name)| !is_sibling(name)).collect();

        let keys = external.iter().filter_map(|(_, id)| self.job_key(id).ok()).collect();
        let found = self.store().progresses(keys).await?;
        let visibility = self.visibility(found.iter().map(|(key, _)| &key.id).collect()).await?;
        let visible_jobs = found.iter().zip(visibility).filter(|(_, is_visible)| *is_visible);
        let known_ids: BTreeSet<&str> = visible_jobs.map(|((key, _), _)| key.id.as_str()).collect();

        let mut errors = Vec::new();
        for (position, id) in external.into_iter().filter(|(_, id)| !known_ids.contains(id.as_str())) {
            let mut message = self.job_not_found(id).to_string();
            if id.contains(':') {
                message += "; after the colon comes `succeeded`, `finished` or `failed`";
            }
            errors.push(FieldError::new(format!("after[{position}].job"), message));
        }
        refuse_if_any(errors, &job.lines)
    }

    /// Warns if the job asks for mail that cannot be sent.
    fn no_mail_warning(&self, spec: &JobSpec) -> Option<Warning> {
        if spec.notify.as_ref().is_none_or(|notify| notify.when.is_empty()) {
            return None;
        }

        let policy = &self.operations.policy;
        let reason = if policy.mail_addresses.is_none() {
            "the gateway has no mail relay"
        } else if policy.mail_address(self.caller.person()).is_none() {
            "your login has no verified address; an administrator can add one under [mail.addresses]"
        } else {
            return None;
        };
        Some(
            Warning::new(WarningCode::NoMail, format_args!("no mail will be sent, since {reason}"))
                .about("notify"),
        )
    }
}

/// Refuses the spec if there are errors, and gives each error its line in the job file.
pub(crate) fn refuse_if_any(mut errors: Vec<FieldError>, lines: &FieldLines) -> Result<(), Error> {
    if errors.is_empty() {
        return Ok(());
    }
    lines.locate(&mut errors);
    Err(Error::InvalidSpec(errors))
}
