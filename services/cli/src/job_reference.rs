//! Finds the job that a user has named by its id, by a part of its id, by its name, or as `last`.

use std::{fmt, str::FromStr};

use anyhow::{Result, bail};
use tolvo_api::{Job, JobPage, JobsQuery};
use tolvo_client::{Client, Document, Error, ProjectClient};
use tolvo_model::JobId;

use crate::output::{MAX_NAME_CHARS, local_time, truncate};

/// The word for the caller's newest job.
pub(crate) const LAST: &str = "last";
const MAX_LISTED_MATCHES: usize = 10;

/// What a user has typed to name a job.
#[derive(Clone)]
pub(crate) struct JobReference(String);

impl FromStr for JobReference {
    type Err = &'static str;

    /// An empty word is refused, because every id begins with it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "" => Err("expected a job's id, a part of one, a job's name, or `last`"),
            _ => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for JobReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The jobs among which a reference is looked up.
pub(crate) trait JobList {
    async fn list(&self, query: &JobsQuery) -> Result<Document<JobPage>, Error>;
}

impl JobList for ProjectClient {
    async fn list(&self, query: &JobsQuery) -> Result<Document<JobPage>, Error> {
        self.jobs(query).await
    }
}

/// An operator's commands look in every project.
impl JobList for Client {
    async fn list(&self, query: &JobsQuery) -> Result<Document<JobPage>, Error> {
        self.all_jobs(query).await
    }
}

impl JobReference {
    /// Returns the id if the reference is a whole one.
    pub(crate) fn whole_id(&self) -> Option<JobId> {
        self.0.trim().parse().ok()
    }

    /// Returns the id of the only job that the reference matches. A whole id costs no request.
    pub(crate) async fn resolve(&self, jobs: &impl JobList) -> Result<JobId> {
        if let Some(id) = self.whole_id() {
            return Ok(id);
        }
        match &self.matches(jobs).await?[..] {
            [only] => Ok(only.id.clone()),
            [] if self.0 == LAST => bail!("you have no job here yet, so `last` names none"),
            [] => bail!(
                "no job has the name `{self}`, or an id that begins or ends with that; `tolvo ls` lists the jobs"
            ),
            several => {
                bail!("`{self}` matches several jobs; name one of them by its id:{}", describe(several))
            }
        }
    }

    async fn matches(&self, jobs: &impl JobList) -> Result<Vec<Job>> {
        let summaries =
            |limit: usize| JobsQuery { summary: true, limit: Some(limit as u32), ..JobsQuery::default() };
        if self.0 == LAST {
            return Ok(jobs.list(&JobsQuery { mine: true, ..summaries(1) }).await?.value.items);
        }

        let by_name = JobsQuery { name: Some(self.0.clone()), ..summaries(MAX_LISTED_MATCHES + 1) };
        let by_id =
            JobsQuery { id_part: Some(self.0.trim().to_owned()), ..summaries(MAX_LISTED_MATCHES + 1) };
        let mut matches = jobs.list(&by_name).await?.value.items;
        matches.extend(jobs.list(&by_id).await?.value.items);
        matches.sort_by(|first, second| second.id.cmp(&first.id));
        matches.dedup_by(|first, second| first.id == second.id);
        Ok(matches)
    }
}

/// Resolves every reference before the caller acts on any, so that one bad reference leaves all jobs alone.
pub(crate) async fn resolve_all(references: &[JobReference], jobs: &impl JobList) -> Result<Vec<JobId>> {
    let mut ids = Vec::new();
    for reference in references {
        ids.push(reference.resolve(jobs).await?);
    }
    Ok(ids)
}

/// Lists the first few jobs, each on a new line, for a message.
pub(crate) fn describe(jobs: &[Job]) -> String {
    let line = |job: &Job| {
        let title = truncate(&job.title(), MAX_NAME_CHARS).replace('\n', " ");
        format!("\n  {}  {}  {}  {}  {title}", job.id, local_time(job.created_at), job.user, job.state)
    };
    let more = (jobs.len() > MAX_LISTED_MATCHES).then(|| "\n  and more".to_owned());
    jobs.iter().take(MAX_LISTED_MATCHES).map(line).chain(more).collect()
}
