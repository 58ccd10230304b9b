//! Lets a job's owner run further commands inside it.

use tolvo_api::{CancelQuery, ExecQuery};
use tolvo_backend::{ClusterErrorKind, Process};
use tolvo_model::{
    JobSpec,
    exec::{ExecOutput, ExecRequest},
    record::{Attempt, Submission},
};

use crate::{Error, LiveRun, Scope};

/// A node of a running job, in which the caller may start one command.
pub struct ExecTarget {
    scope: Scope,
    job: Submission,
    attempt: Attempt,
    node: u32,
    is_attaching: bool,
    pub run: LiveRun,
}

impl Scope {
    /// Checks that the caller may enter the job.
    pub async fn exec_target(&self, id: &str, query: ExecQuery) -> Result<ExecTarget, Error> {
        let job = self.load_job_to_enter(id, "run a command inside").await?;
        self.require_exec_token()?;
        let (attempt, run) = self.live_run(&job, query.task).await?;

        let cluster = &attempt.assignment.cluster;
        if !self.operations.policy.clusters.get(cluster).is_some_and(|policy| policy.allows_exec) {
            return Err(Error::Forbidden(format!(
                "the administrators of {cluster} have turned off commands inside jobs"
            )));
        }
        let (node, last_node) = (query.node.unwrap_or(0), attempt.assignment.ranks.saturating_sub(1));
        if node > last_node {
            return Err(Error::invalid(
                "node",
                format_args!("the last node on which Tolvo runs job {id} is {last_node}"),
            ));
        }
        if query.attach && (!job.submission.spec.interactive || node > 0) {
            return Err(Error::invalid("attach", "is only for the first node of an interactive job"));
        }
        Ok(ExecTarget {
            scope: self.clone(),
            job: job.submission,
            attempt,
            node,
            is_attaching: query.attach,
            run,
        })
    }

    pub(crate) fn require_exec_token(&self) -> Result<(), Error> {
        match &self.caller.api_token {
            Some(token) if !token.may_exec => Err(Error::Forbidden(format!(
                "the token `{}` may not run commands inside jobs; `tolvo token create --exec` makes one that may",
                token.name
            ))),
            _ => Ok(()),
        }
    }
}

impl ExecTarget {
    /// Starts the command. The error is the message that tells the caller why it has not started.
    pub async fn start(&self, mut request: ExecRequest) -> Result<Process, ExecOutput> {
        request.check().map_err(|error| ExecOutput::Failed(error.to_string()))?;
        if self.is_attaching {
            request = ExecRequest { command: self.job.spec.attach_command(), port: None, ..request };
        }
        let started = self.run_request(&request).await;

        // The audit has no command, because its readers may not see the secrets in one.
        if !matches!(started, Err(ExecOutput::NotReady(_))) {
            let Scope { caller, operations, project_name, .. } = &self.scope;
            operations.write_audit(Some(project_name), caller.job_audit_entry("exec", &self.job)).await;
        }
        started
    }

    /// Must be called when the connection of a command that has started is over. It ends an interactive job.
    pub async fn finish(self, has_exited: bool) {
        if !self.is_attaching {
            return;
        }
        if has_exited {
            // If this fails, the job ends by itself a few minutes later.
            if let Ok(mut release) =
                self.run_request(&ExecRequest::of_command(JobSpec::release_command())).await
            {
                while release.output.recv().await.is_some() {}
            }
        } else if let Err(error) = self.scope.cancel(self.job.id.as_str(), CancelQuery::default()).await {
            tracing::warn!(%error, job = %self.job.id, "cannot cancel an interactive job whose terminal is gone");
        }
    }

    async fn run_request(&self, request: &ExecRequest) -> Result<Process, ExecOutput> {
        let started =
            self.scope.operations.adapters.exec(&self.attempt, &self.job.spec, self.node, request).await;
        started.map_err(|error| match error.kind() {
            ClusterErrorKind::NotReady => ExecOutput::NotReady(error.to_string()),
            _ => {
                tracing::warn!(error = error.detail(), job = %self.job.id, "a command could not be started inside a job");
                ExecOutput::Failed(format!("{}: {error}", self.attempt.assignment.cluster))
            }
        })
    }
}
