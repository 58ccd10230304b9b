//! Opens tunnels to the ports of running jobs.

use std::{ops::Range, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};
use tolvo_backend::{ClusterError, ClusterErrorKind, Exec, PortForwarding, Tunnel, async_trait};
use tolvo_model::{JobSpec, PortName, exec::ExecRequest, names::HostName, record::Attempt};

use super::cluster::BatchCluster;
use crate::transport::{Account, Operation};

/// The ports from which the wrapper chooses. A job can edit its own file of ports, so no other number is accepted.
const JOB_PORTS: Range<u16> = 20_000..30_000;
const RELAY_ANSWER: &[u8; 3] = b"ok\n";
const RELAY_TIMEOUT: Duration = Duration::from_secs(15);
/// What `exec.sh` prints about a closed port.
const CLOSED_PORT_MESSAGE: &str = "nothing listens on port";

#[async_trait]
impl PortForwarding for BatchCluster {
    async fn connect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        port: &PortName,
    ) -> Result<Tunnel, ClusterError> {
        let account = Account::of(&attempt.assignment.access);
        let find_port = Operation::FindPort { attempt: attempt.name.clone(), port: port.clone() };
        let reply = self.transport.run_one(account, find_port).await?;

        match Route::parse(&reply.require_success()?.text()) {
            Some(Route::Direct { host, port }) => {
                Ok(Some(self.transport.connect(account, &host, port).await?))
            }
            Some(Route::Relay { host, port, request }) => {
                self.connect_by_relay(account, &host, port, &request).await
            }
            Some(Route::Exec { port }) if !attempt.assignment.has_ports_without_exec => {
                self.connect_by_exec(attempt, spec, port).await
            }
            Some(Route::Exec { .. }) | None => Ok(None),
        }
    }
}

impl BatchCluster {
    async fn connect_by_relay(
        &self,
        account: Account<'_>,
        host: &HostName,
        port: u16,
        request: &str,
    ) -> Result<Tunnel, ClusterError> {
        let mut connection = self.transport.connect(account, host, port).await?;
        // The relay closes the connection if nothing listens on the job's port.
        let mut answer = [0; RELAY_ANSWER.len()];
        let ask = async {
            connection.write_all(format!("{request}\n").as_bytes()).await?;
            connection.read_exact(&mut answer).await
        };
        let has_answered = matches!(timeout(RELAY_TIMEOUT, ask).await, Ok(Ok(_)));
        Ok((has_answered && answer == *RELAY_ANSWER).then_some(connection))
    }

    async fn connect_by_exec(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        port: u16,
    ) -> Result<Tunnel, ClusterError> {
        let request = ExecRequest { port: Some(port), ..ExecRequest::default() };
        match self.exec(attempt, spec, 0, &request).await {
            Ok(process) => Ok(Some(process.into_connection())),
            Err(error) if error.kind() == ClusterErrorKind::NotReady => Ok(None),
            Err(error) if error.to_string().contains(CLOSED_PORT_MESSAGE) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// How the login host reaches a job's port.
enum Route {
    Direct {
        host: HostName,
        port: u16,
    },
    /// `port_relay.pl` listens at this address, and expects the line `request`.
    Relay {
        host: HostName,
        port: u16,
        request: String,
    },
    /// The node has no relay, so each connection needs a command inside the job.
    Exec {
        port: u16,
    },
}

impl Route {
    /// Parses a line that `ports.sh` has written, without its variable.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.lines().next()?.trim().splitn(3, ' ');
        let host = parts.next()?;
        let port = parts.next()?.parse().ok().filter(|port| JOB_PORTS.contains(port))?;
        Some(match (host, parts.next()) {
            ("-", _) => Self::Exec { port },
            (_, None) => Self::Direct { host: host.parse().ok()?, port },
            (_, Some(request)) => Self::Relay { host: host.parse().ok()?, port, request: request.to_owned() },
        })
    }
}
