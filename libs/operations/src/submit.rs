//! Accepting a job.

use std::time::Duration;

use tokio::time::Instant;
use tolvo_model::{Fleet, Job, JobId, JobSpec, Progress, Role, Submission, Timestamp, Warning};
use tolvo_routing::{Reach, Route};
use tolvo_store::{Accepted, Idempotency, Topic};

use crate::{Error, Scope, changed_before};

const LONGEST_IDEMPOTENCY_KEY: usize = 255;
/// A gateway that has just started has its first look at each cluster within this.
const FIRST_LOOK: Duration = Duration::from_secs(5);

pub enum Submitted {
    New(tolvo_api::Job),
    /// The same idempotency key and request had already made it.
    Repeated(tolvo_api::Job),
}

impl Scope {
    /// Stores the job that `document` describes, unless it is invalid or can never run.
    #[tracing::instrument(skip_all, fields(project = %self.name, user = %self.caller.user))]
    pub async fn submit(&self, document: &[u8], idempotency_key: Option<&[u8]>) -> Result<Submitted, Error> {
        self.require(Role::Member, "submit a job")?;
        if idempotency_key.is_some_and(|key| !(1..=LONGEST_IDEMPOTENCY_KEY).contains(&key.len())) {
            return Err(Error::invalid(
                "Idempotency-Key",
                format_args!("must have 1 to {LONGEST_IDEMPOTENCY_KEY} bytes"),
            ));
        }
        let spec = self.read_spec(document).await?;
        let idempotency = idempotency_key
            .map(|key| Idempotency::new(&self.name, &self.caller.user, key, &spec))
            .transpose()?;

        let warnings = match (self.admit(&spec).await, &idempotency) {
            (Ok(warnings), _) => warnings,
            (Err(refusal), None) => return Err(refusal),
            // A retry gets its job even if the hardware has gone since the first try.
            (Err(refusal), Some(idempotency)) => {
                return self.repeated(self.store().accepted_with(idempotency).await?.ok_or(refusal)?).await;
            }
        };
        let created_at = Timestamp::now();
        let (id, project, user) =
            (JobId::new(created_at, rand::random()), self.name.clone(), self.caller.user.clone());
        let job = Job {
            submission: Submission { id, project, user, spec, warnings, created_at },
            progress: Progress::accepted(),
        };
        match self.store().accept(&job, idempotency.as_ref()).await? {
            None => {
                tracing::info!(job = %job.submission.id, "accepted");
                Ok(Submitted::New(self.view(job, None)))
            }
            Some(earlier) => self.repeated(earlier).await,
        }
    }

    /// Unknown names are listed with other errors, but alone they are left to `admit`.
    async fn read_spec(&self, document: &[u8]) -> Result<JobSpec, Error> {
        let tree = tolvo_formats::parse_json(document).map_err(|error| Error::InvalidRequest(vec![error]))?;
        let fleet = self.operations.fleet().await?;
        let (reach, mut unknown_names) = (self.reach(&fleet)?, Vec::new());
        let spec = tolvo_formats::read_spec(tree, |spec| {
            unknown_names = reach.unknown_names(spec);
            spec.unsupported()
        });
        spec.map_err(|errors| Error::InvalidSpec([errors, unknown_names].concat()))
    }

    fn reach<'a>(&'a self, fleet: &'a Fleet) -> Result<Reach<'a>, Error> {
        Ok(Reach { project: self.project()?, sites: &self.operations.directory.sites, fleet })
    }

    async fn repeated(&self, earlier: Accepted) -> Result<Submitted, Error> {
        match earlier {
            Accepted::SameRequest(key) => Ok(Submitted::Repeated(self.current(&key).await?)),
            Accepted::OtherRequest(key) => Err(Error::IdempotencyConflict(key.id)),
        }
    }

    /// Refuses what no pool can ever run. The pool itself is chosen when the job leaves the queue.
    async fn admit(&self, spec: &JobSpec) -> Result<Vec<Warning>, Error> {
        let (mut inventories, deadline) = (self.store().subscribe(Topic::Fleet), Instant::now() + FIRST_LOOK);
        let mut fleet = self.operations.fleet().await?;
        loop {
            let reach = self.reach(&fleet)?;
            let unknown_names = reach.unknown_names(spec);
            if !unknown_names.is_empty() {
                return Err(Error::InvalidSpec(unknown_names));
            }
            match reach.route(spec, &self.caller.user) {
                Route::Place { warnings, .. } => return Ok(warnings),
                Route::Wait(_) => return Ok(Vec::new()),
                Route::Never(refusal) => return Err(Error::CannotRun(refusal)),
                Route::Unseen(unseen) => {
                    if !(unseen.awaits_first_look() && changed_before(&mut inventories, deadline).await) {
                        return Err(Error::ClusterUnseen(unseen));
                    }
                }
            }
            fleet = self.store().fleet().await?.into();
        }
    }
}
