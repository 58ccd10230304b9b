//! Trial jobs, with which `tolvo admin add-cluster` and `tolvo admin check` find out what a site requires.

use async_trait::async_trait;
use tolvo_model::{identity::RunAs, pool::Pool, site_options::SiteOptions};

use crate::Launch;

/// Asks a batch scheduler about jobs without running them.
#[async_trait]
pub trait JobTrials: Send + Sync {
    /// Asks whether the scheduler would accept `launch`. Nothing runs, and nothing stays in the queue.
    async fn try_job(&self, launch: &Launch) -> TrialOutcome;

    /// Returns additions to the launch's site options that may overcome a refusal, the most likely first.
    /// `refusal` is what the scheduler has said about `launch` in `pool`.
    fn additions_to_try(&self, launch: &Launch, pool: &Pool, refusal: &str) -> Vec<SiteOptions>;

    /// Looks for a place for `job_dir` outside the accounts' homes. Returns `None` if there is none, or if `job_dir`
    /// is outside the homes already.
    async fn find_scratch_space(&self, identities: &[RunAs]) -> Option<ScratchSpace>;
}

/// A scheduler's answer to a trial job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TrialOutcome {
    Accepted,
    /// The scheduler would refuse the job, in these words.
    Refused(String),
    /// The trial shows nothing, for this reason. For example, the scheduler did not answer or its queue is full.
    Inconclusive(String),
}

/// A file system outside the homes, on which every account has a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScratchSpace {
    /// This value of `job_dir` fits every account.
    JobDir(String),
    /// The paths differ in more than the account's name, so no `job_dir` fits them all. This is one of them.
    Irregular(String),
}
