//! The stored record of a job.
//!
//! A job has one task, or many if it is an array. A task is what gets placed on a cluster, and an attempt is one such
//! placement. Four enums describe where things stand, each at its own level:
//!
//! | Enum | Describes | Kept |
//! |---|---|---|
//! | [`NativePhase`](crate::observation::NativePhase) | What one poll of a cluster says about an attempt | Not stored |
//! | [`AttemptPhase`] | What Tolvo has concluded about an attempt from submit replies and polls | Stored |
//! | [`TaskStage`] | Where a task is in Tolvo, before, between and after its attempts | Stored |
//! | [`State`] | The summary that users see | Derived from the two stored enums |
//!
//! None of them says what to do next. [`Task::next_steps`] does.

mod all_tasks;
mod assignment;
mod attempt;
mod charges;
mod checkpoint;
mod collected;
mod summary;
mod task;
mod tasks;
mod workers;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    assignment::{Allocation, Assignment, WorkClaim},
    attempt::{Attempt, AttemptPhase, OngoingFailure, StopRequest, Withdrawal},
    checkpoint::Checkpoint,
    collected::{Collected, SavedFiles},
    summary::{check_summary_size, script_bytes},
    task::{PoolRefusal, Task, TaskStage},
    tasks::Tasks,
};
use crate::{
    array::Array,
    identity::{OnBehalfOf, Origin, Person},
    kept_files::{FileLocation, KeptFiles},
    names::{ClusterName, JobId, JobKey, ProjectName, UnixUser, UserId},
    secret::Sealed,
    size_limits::{ByteBudget, json_size},
    spec::{Condition, JobSpec, Occasion, Retry},
    status::{State, Warning, WarningCode},
};

/// The most that all updates of one job may have together. Every write to the job stores them again.
pub const MAX_UPDATES_KIB: usize = 32;
/// An update keeps no further warnings once it has this much of them.
const MAX_UPDATE_WARNING_BYTES: usize = 4096;

/// A job's record. Its submission may be only a [summary](Submission::summarize).
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub submission: Submission,
    pub progress: Progress,
}

impl Job {
    /// Joins the two stored parts of a record. The job's updates are applied to the submission's spec and warnings.
    pub fn assemble(mut submission: Submission, progress: Progress) -> Self {
        for update in &progress.updates {
            if update.came_too_late {
                let message = "an update had no effect, since the job had just started";
                submission.warnings.push(Warning::new(WarningCode::Ignored, message));
                continue;
            }
            submission.spec.override_with(update.overrides.clone());
            submission.spec = submission.spec.canonical();

            // The update's warnings replace the earlier warnings about fields of the spec, except the one about mail.
            submission
                .warnings
                .retain(|warning| warning.field.is_none() || warning.code == WarningCode::NoMail);
            submission.warnings.extend(update.warnings.iter().cloned());
        }
        Self { submission, progress }
    }
}

/// The part of a record that is written when the job is accepted, and that no transition changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub id: JobId,
    pub project: ProjectName,
    pub user: UserId,
    /// The Unix account that the user's token named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unix_user: Option<UnixUser>,
    /// The verified email address in the user's token, if the job asks for mail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// The names under which the project listed the user: the user's own, and those of their groups. It is empty for a
    /// CI system.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub member_as: Vec<UserId>,
    /// Where the job came from, if a peer gateway sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    pub spec: JobSpec,
    /// The cluster to which the job is pinned because it uses that site's paths. Later grants do not change it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<ClusterName>,
    /// The job's encrypted secrets: its access token, the secrets that a peer sent with it, and the values of the
    /// Secrets in its manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed>,
    pub warnings: Vec<Warning>,
    pub created_at: Timestamp,
    /// The W3C `traceparent` of the request that submitted the job, if tracing is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// Set if this is only the [summary](Submission::summarize) of a submission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Omitted>,
}

/// What a summary remembers about the parts of the spec that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omitted {
    script_bytes: usize,
    has_env: bool,
}

impl Submission {
    /// Returns a minimal submission for a job that will not be stored, such as a dry run or a test job.
    pub fn outline(
        id: JobId,
        project: ProjectName,
        owner: &Person,
        spec: JobSpec,
        created_at: Timestamp,
    ) -> Self {
        Self {
            id,
            project,
            user: owner.user.clone(),
            unix_user: owner.unix_user.clone(),
            email: None,
            member_as: Vec::new(),
            origin: None,
            spec,
            site: None,
            sealed: None,
            warnings: Vec::new(),
            created_at,
            trace: None,
            omitted: None,
        }
    }

    pub fn owner(&self) -> Person {
        Person {
            user: self.user.clone(),
            unix_user: self.unix_user.clone(),
            email: self.email.clone(),
            origin: self.origin.clone(),
        }
    }

    /// Returns the user for whom a peer gateway sent the job.
    pub fn on_behalf_of(&self) -> Option<OnBehalfOf> {
        self.origin.as_ref().map(|origin| origin.on_behalf_of.clone())
    }

    pub fn key(&self) -> JobKey {
        JobKey { project: self.project.clone(), id: self.id.clone() }
    }
}

/// The part of a record that changes. Only [`Progress::apply`] and [`Progress::apply_all`] may change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Increases with every write. The store compares it before it replaces a record.
    pub revision: u64,
    /// How the store holds this revision. Only the store sets it.
    #[serde(skip)]
    pub stored: StoredAs,
    /// Whether the job as a whole has been cancelled.
    pub cancel_requested: bool,
    /// The tasks, sorted by index. An array keeps only its open tasks here, plus one finished task for each final
    /// state, from which the job's state is computed.
    pub tasks: Tasks,
    /// The remaining tasks of an array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<Box<Array>>,
    /// The jobs that this job depends on and that have not ended yet, each with the way in which it must end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<(JobId, Condition)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Whether a task is retried only while its attempts change its checkpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry_needs_progress: bool,
    /// The occasions for which the owner wants an email and has not had one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsent_mail: BTreeSet<Occasion>,
    /// The user's changes to the spec, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub updates: Vec<Update>,
    /// The files that the job's attempts have left, with one entry for each cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_files: Vec<KeptFiles>,
}

/// What the store must know about a revision in order to write or read only what has changed since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredAs {
    /// A random number for the write that stored the revision, or 0 for the write that created the job. After a
    /// failover the same revision can be written twice, and this tells the two apart.
    pub write_id: u64,
    /// Whether each of the record's tasks is stored by itself.
    pub is_split: bool,
}

/// A user's change to the spec of a job that has not started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub overrides: JobSpec,
    /// The warnings that routing gave for the updated spec.
    pub warnings: Vec<Warning>,
    /// Whether the job started before it could be withdrawn from its cluster, so that the update had no effect.
    pub came_too_late: bool,
}

impl Update {
    pub fn new(overrides: JobSpec, mut warnings: Vec<Warning>) -> Self {
        let mut budget = ByteBudget::new(MAX_UPDATE_WARNING_BYTES);
        warnings.retain(|warning| budget.admit(json_size(warning)));
        Self { overrides, warnings, came_too_late: false }
    }

    /// Returns whether the tasks must be placed again. A new priority or array limit does not require that.
    pub(crate) fn changes_placement(&self) -> bool {
        JobSpec { priority: None, array: None, ..self.overrides.clone() } != JobSpec::default()
    }
}

impl Progress {
    /// Returns the task whose state is the job's state. That is the task which is furthest along among those that have
    /// not ended, or once all have ended, the task with the worst outcome. A worker stands for the tasks that wait for it.
    pub fn leading_task(&self) -> Option<&Task> {
        let has_work_for_workers = self.workers().is_some() && self.has_work_for_workers();
        let counts = |task: &&Task| !task.is_worker() || (has_work_for_workers && task.ending().is_none());
        self.tasks.iter().filter(counts).min_by_key(|task| match task.state() {
            State::Running => (0, task.is_worker()),
            State::Pending => (1, !task.is_worker()),
            State::Queued => (2, !task.is_worker()),
            State::Cancelled if self.cancel_requested => (3, false),
            State::Failed => (4, false),
            State::Cancelled => (5, false),
            State::Succeeded => (6, false),
        })
    }

    pub fn state(&self) -> State {
        self.leading_task().map_or(State::Queued, Task::state)
    }

    /// Returns the task with this index, if it is in the record. See also [`Progress::any_task`].
    pub fn task(&self, index: u32) -> Option<&Task> {
        self.tasks.position(index).map(|position| &self.tasks[position])
    }

    /// Returns whether the job's updates would stay within [`MAX_UPDATES_KIB`] with one more.
    pub fn has_room_for(&self, update: &Update) -> bool {
        json_size(&self.updates) + json_size(update) <= MAX_UPDATES_KIB * 1024
    }

    /// Returns every attempt in the record, with its task.
    pub fn attempts(&self) -> impl Iterator<Item = (&Task, &Attempt)> {
        self.tasks.iter().flat_map(|task| task.attempts.iter().map(move |attempt| (task, attempt)))
    }

    /// Returns each attempt of the tasks that have changed since `before`. It comes with its task, and with the same
    /// attempt as it was in `before`, if it existed then.
    pub(crate) fn attempts_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a Task, &'a Attempt, Option<&'a Attempt>)> {
        self.tasks.changed_since(&before.tasks).flat_map(|(task, earlier_task)| {
            task.attempts.iter().map(move |attempt| {
                let mut earlier_attempts = earlier_task.into_iter().flat_map(|task| &task.attempts);
                (task, attempt, earlier_attempts.find(|earlier| earlier.number == attempt.number))
            })
        })
    }

    /// Returns whether some cluster holds files of the job. The record does not expire until they are gone, because
    /// nothing else says where they are.
    pub fn has_files_in_a_cluster(&self) -> bool {
        self.kept_files.iter().any(|kept| kept.total.location != FileLocation::Gateway)
    }

    /// Returns the first occasion that has occurred and for which no email has been sent.
    pub fn due_mail(&self) -> Option<Occasion> {
        self.unsent_mail.iter().copied().find(|occasion| match occasion {
            Occasion::Started => self.started_at().is_some(),
            Occasion::Finished => self.state().is_final(),
            Occasion::Failed => self.state() == State::Failed,
        })
    }
}
