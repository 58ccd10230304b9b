//! Opens tunnels to the ports of running jobs.

use std::{ops::Range, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};
use tolvo_backend::{ClusterError, PortForwarding, Tunnel, async_trait};
use tolvo_model::{JobSpec, PortName, names::HostName, record::Attempt};

use super::cluster::BatchCluster;
use crate::transport::{Account, Operation};

/// The ports from which the wrapper chooses. A job can edit its own file of ports, so no other number is accepted.
const JOB_PORTS: Range<u16> = 20_000..30_000;
const RELAY_ANSWER: &[u8; 3] = b"ok\n";
const RELAY_TIMEOUT: Duration = Duration::from_secs(15);

#[async_trait]
impl PortForwarding for BatchCluster {
    async fn connect(&self, attempt: &Attempt, _: &JobSpec, port: &PortName) -> Result<Tunnel, ClusterError> {
        let account = Account::of(&attempt.assignment.access);
        let find_port = Operation::FindPort { attempt: attempt.name.clone(), port: port.clone() };
        let reply = self.transport.run_one(account, find_port).await?;

        let Some(address) = Address::parse(&reply.require_success()?.text()) else { return Ok(None) };
        let mut connection = self.transport.connect(account, &address.host, address.port).await?;
        let Some(request) = address.relay_request else { return Ok(Some(connection)) };

        // The relay closes the connection if nothing listens on the job's port.
        let mut answer = [0; RELAY_ANSWER.len()];
        let ask = async {
            connection.write_all(format!("{request}\n").as_bytes()).await?;
            connection.read_exact(&mut answer).await
        };
        let has_answered = matches!(timeout(RELAY_TIMEOUT, ask).await, Ok(Ok(_)));
        Ok((has_answered && answer == *RELAY_ANSWER).then_some(connection))
    }
}

/// Where a job's port, or the relay in front of it, listens.
struct Address {
    host: HostName,
    port: u16,
    /// The line that `port_relay.pl` expects.
    relay_request: Option<String>,
}

impl Address {
    /// Parses `HOST PORT`, which may be followed by the request for a relay.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.lines().next()?.trim().splitn(3, ' ');
        let host = parts.next()?.parse().ok()?;
        let port = parts.next()?.parse().ok().filter(|port| JOB_PORTS.contains(port))?;
        Some(Self { host, port, relay_request: parts.next().map(str::to_owned) })
    }
}
