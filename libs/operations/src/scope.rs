//! A caller's access to one project, and the helpers that all of the project's operations share.

use std::sync::Arc;

use tolvo_model::{
    JobId, ProjectName, Role, UserId, cluster::ClusterStatuses, names::JobKey, policy::Project, record::Job,
};
use tolvo_routing::{Ledger, Router};
use tolvo_store::Store;

use crate::{Caller, Error, Operations, ParserPool, error::safe_to_quote};

/// A caller who has a role in one project.
#[derive(Clone)]
pub struct Scope {
    pub(crate) operations: Arc<Operations>,
    pub(crate) caller: Caller,
    pub(crate) project_name: ProjectName,
    pub(crate) role: Role,
    /// For a peer, the project with only the grants that are open to that peer.
    lent_project: Option<Arc<Project>>,
}

impl Operations {
    /// Returns the caller's scope in a project. To an outsider, a project that exists looks the same
    /// as one that does not.
    pub fn project_scope(self: &Arc<Self>, caller: Caller, project: &str) -> Result<Scope, Error> {
        let Some((name, settings)) = self.policy.projects.get_key_value(project) else {
            return Err(not_a_member(&caller, project));
        };
        let role = caller.role_in(name, settings).ok_or_else(|| not_a_member(&caller, project))?;

        let user = caller.user();
        let lent_project = user.is_peer().then(|| Arc::new(settings.available_to(user).into_owned()));
        Ok(Scope { operations: self.clone(), caller, project_name: name.clone(), role, lent_project })
    }

    /// Returns a scope for managing a project's tokens. An operator gets one without being a member,
    /// because operators manage the tokens of peers.
    pub fn scope_for_tokens(self: &Arc<Self>, caller: Caller, project: &str) -> Result<Scope, Error> {
        match self.policy.projects.get_key_value(project) {
            Some((name, settings))
                if self.is_operator(&caller) && caller.role_in(name, settings).is_none() =>
            {
                Ok(Scope::for_operator(self.clone(), caller, name.clone()))
            }
            _ => self.project_scope(caller, project),
        }
    }
}

fn not_a_member(caller: &Caller, project: &str) -> Error {
    Error::NotFound(match &caller.api_token {
        Some(token) if token.project.as_str() != project => {
            format!("the token `{}` is for the project {} alone", token.name, token.project)
        }
        _ => format!("{} is in no project `{}`", caller.user(), safe_to_quote(project)),
    })
}

impl Scope {
    /// An operator has the role of a viewer, and so sees neither scripts nor `env` values.
    pub(crate) fn for_operator(
        operations: Arc<Operations>,
        caller: Caller,
        project_name: ProjectName,
    ) -> Self {
        Self { operations, caller, project_name, role: Role::Viewer, lent_project: None }
    }

    /// The name of the project.
    pub fn name(&self) -> &ProjectName {
        &self.project_name
    }

    pub fn user(&self) -> &UserId {
        self.caller.user()
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn parser_pool(&self) -> &ParserPool {
        &self.operations.parser_pool
    }

    /// Counts one request against the rate limits of the user and the project. Call it once per request.
    pub fn count_request(&self) -> Result<(), Error> {
        self.operations.rate_limits.count_request(&self.project_name, self.project()?, self.user())
    }

    /// Returns whether a list of jobs or tasks would now have to wait for the caller's earlier lists.
    pub fn list_would_wait(&self) -> bool {
        self.operations.list_throttle.would_wait(self.user())
    }

    pub(crate) fn store(&self) -> &Store {
        &self.operations.store
    }

    /// Fails only for an operator, who can also reach the jobs of a project that is no longer configured.
    pub(crate) fn project(&self) -> Result<&Project, Error> {
        let project =
            self.lent_project.as_deref().or(self.operations.policy.projects.get(&self.project_name));
        project.ok_or_else(|| Error::NotFound(format!("there is no project `{}`", self.project_name)))
    }

    pub(crate) fn router<'a>(&'a self, ledger: &'a Ledger) -> Result<Router<'a>, Error> {
        Ok(Router {
            project_name: &self.project_name,
            project: self.project()?,
            clusters: &self.operations.policy.clusters,
            ledger,
        })
    }

    /// Computes what is free, with the placed tasks of every project counted. The leading task of
    /// `excluded_job` is left out, so that the job does not stand in its own way.
    pub(crate) async fn ledger<'a>(
        &self,
        statuses: &'a ClusterStatuses,
        excluded_job: Option<&JobKey>,
    ) -> Result<Ledger<'a>, Error> {
        let mut placed = self.operations.placed_jobs().await?;
        Ok(placed.ledger(statuses, &self.operations.policy, excluded_job))
    }

    /// Returns the caller's user if the caller is a peer. A peer sees only the jobs that it has sent.
    pub(crate) fn peer_user(&self) -> Option<&UserId> {
        self.user().is_peer().then(|| self.user())
    }

    /// Says for each of these jobs whether the caller may know that it exists.
    pub(crate) async fn visibility(&self, jobs: Vec<&JobId>) -> Result<Vec<bool>, Error> {
        match self.peer_user() {
            Some(peer) => Ok(self.store().owned_by(&self.project_name, peer, &jobs).await?),
            None => Ok(vec![true; jobs.len()]),
        }
    }

    /// Refuses a caller whose role is lower. `action` completes the words "is required to".
    pub(crate) fn require_role(&self, required: Role, action: &str) -> Result<(), Error> {
        if self.role >= required {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "the role {required} is required to {action}; {} has the role {} in {}",
            self.user(),
            self.role,
            self.project_name
        )))
    }

    /// Parses the id of one of the project's jobs. A malformed id is reported as a missing job.
    pub(crate) fn job_key(&self, id: &str) -> Result<JobKey, Error> {
        let id = id.parse().map_err(|_| self.job_not_found(id))?;
        Ok(JobKey { project: self.project_name.clone(), id })
    }

    /// Reads a job from the store. A job that the caller may not see is reported as missing.
    pub(crate) async fn load_job(&self, key: &JobKey) -> Result<Job, Error> {
        self.require_visible(key, self.store().job(key).await?)
    }

    /// Does the same as [`Self::load_job`], but reads only the summary of the job's submission.
    pub(crate) async fn load_job_summary(&self, key: &JobKey) -> Result<Job, Error> {
        self.require_visible(key, self.store().job_summary(key, None).await?)
    }

    fn require_visible(&self, key: &JobKey, job: Option<Job>) -> Result<Job, Error> {
        match job {
            Some(job) if self.peer_user().is_none_or(|peer| job.submission.user == *peer) => Ok(job),
            _ => Err(self.job_not_found(key.id.as_str())),
        }
    }

    pub(crate) fn job_not_found(&self, id: &str) -> Error {
        Error::NotFound(format!("project {} has no job `{}`", self.project_name, safe_to_quote(id)))
    }
}
