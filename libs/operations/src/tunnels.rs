//! Connects a job's owner to the ports that the job has declared.

use tolvo_api::{Port, TunnelQuery};
use tolvo_backend::Connection;
use tolvo_model::{PortName, record::Job, secret::ACCESS_TOKEN_VARIABLE};

use crate::{Error, LiveRun, Scope};

/// One connection to a port of a running job.
pub struct Tunnel {
    pub connection: Box<dyn Connection>,
    pub run: LiveRun,
}

impl Scope {
    /// Returns the access token that the job was given for its ports.
    pub async fn port(&self, id: &str, name: &str) -> Result<Port, Error> {
        let (mut job, name) = self.load_job_and_port(id, name).await?;
        let token = self.operations.sealer.open_job(&mut job.submission)?.remove(ACCESS_TOKEN_VARIABLE);
        Ok(Port { name, access_token: token.map(|token| token.reveal().to_owned()).unwrap_or_default() })
    }

    pub async fn open_tunnel(&self, id: &str, name: &str, query: TunnelQuery) -> Result<Tunnel, Error> {
        let (job, port) = self.load_job_and_port(id, name).await?;
        let (attempt, run) = self.live_run(&job, query.task).await?;
        let connection = match self.operations.adapters.connect(&attempt, &job.submission.spec, &port).await {
            Ok(Some(connection)) => connection,
            Ok(None) => {
                return Err(Error::NotReady(format!("nothing listens on the port `{port}` of job {id} yet")));
            }
            Err(error) => return Err(Error::ClusterUnreachable(attempt.assignment.cluster.clone(), error)),
        };

        // A browser opens many tunnels in a row, so the audit records one per job per minute.
        if self.operations.rate_limits.should_audit(&self.project_name, self.user(), id) {
            let audit_entry = self.caller.job_audit_entry("open_tunnel", &job.submission);
            self.operations.write_audit(Some(&self.project_name), audit_entry).await;
        }

        Ok(Tunnel { connection, run })
    }

    async fn load_job_and_port(&self, id: &str, name: &str) -> Result<(Job, PortName), Error> {
        let job = self.load_job_to_enter(id, "reach the ports of").await?;
        let ports = &job.submission.spec.ports;
        let Some(port) = ports.iter().find(|port| port.as_str() == name).cloned() else {
            let declared = if ports.is_empty() {
                "none; --port NAME declares one".to_owned()
            } else {
                ports.iter().map(PortName::as_str).collect::<Vec<_>>().join(", ")
            };
            return Err(Error::NotFound(format!("job {id} has no such port; it has {declared}")));
        };
        Ok((job, port))
    }
}
