//! `tolvo forward`, which forwards a port on this machine to a port of a job. `tolvo notebook` builds on it.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};
use tolvo_api::{Job, JobQuery, ProblemCode, TunnelQuery};
use tolvo_client::{ProjectClient, Tunnel};
use tolvo_model::{JobId, JobSpec, PortName};

use crate::{
    args::ForwardArgs,
    errors::InputSource,
    login::connect,
    output::{self, say},
    requests::with_outage_retries,
    signals::Interrupts,
    watch::{JobWatcher, WatchOutput},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Binding this port makes the system choose a free one.
const ANY_PORT: u16 = 0;

pub(super) async fn forward(args: ForwardArgs) -> Result<u8> {
    let client = connect(&args.client).await?;
    let job = client.job(&args.job.resolve(&client).await?, &JobQuery::default()).await?.value;
    let listener = listen(args.local_port, ANY_PORT).await?;

    let port =
        RemotePort { client, job: job.id.clone(), name: args.name, query: TunnelQuery { task: args.task } };
    port.forward(job, listener, args.client.json).await
}

/// Listens on the `requested` port. If none was requested, it tries `preferred` and then any free port.
///
/// It listens only on loopback, because whoever connects acts as the job's owner.
pub(super) async fn listen(requested: Option<u16>, preferred: u16) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match requested {
        Some(port) => bind(port).await.map_err(|error| anyhow!("cannot listen on port {port}: {error}")),
        None => match bind(preferred).await {
            Ok(listener) => Ok(listener),
            Err(_) => Ok(bind(ANY_PORT).await?),
        },
    }
}

/// A port that a job has declared.
#[derive(Clone)]
pub(super) struct RemotePort {
    pub(super) client: ProjectClient,
    pub(super) job: JobId,
    pub(super) name: PortName,
    pub(super) query: TunnelQuery,
}

impl RemotePort {
    fn is_jupyter(&self) -> bool {
        self.name.as_str() == JobSpec::NOTEBOOK_PORT
    }

    /// Prints a link once the port answers, and forwards connections until the job ends or the command is
    /// interrupted. Returns the exit code.
    pub(super) async fn forward(&self, job: Job, listener: TcpListener, as_json: bool) -> Result<u8> {
        let Self { client, job: id, name, .. } = self;
        let mut interrupts = Interrupts::listen()?;

        let mut port = client.port(id, name).await?;
        let path =
            if self.is_jupyter() { format!("lab?token={}", port.value.access_token) } else { String::new() };
        let link = format!("http://localhost:{}/{path}", listener.local_addr()?.port());
        port.json["url"] = link.clone().into();

        let serve = async {
            self.wait_until_ready().await?;
            if as_json {
                output::json(&port.json)?;
            } else {
                output::line(&link)?;
            }
            say("the tunnel is open; Ctrl-C closes it and leaves the job running");
            self.accept_connections(&listener).await
        };

        let reattach_command =
            if self.is_jupyter() { format!("notebook {id}") } else { format!("forward {id} {name}") };
        let watcher = JobWatcher {
            output: WatchOutput::LogTailOnFailure,
            cancel_on_exit: false,
            reattach_command: Some(reattach_command),
        };
        let jobs = [job];
        tokio::select! {
            code = watcher.watch(client, &jobs, &mut interrupts) => code,
            failure = serve => failure,
        }
    }

    /// Opens a tunnel for each connection. It returns only with an error.
    async fn accept_connections(&self, listener: &TcpListener) -> Result<u8> {
        loop {
            let (socket, _) = listener.accept().await.context("cannot accept a connection")?;
            socket.set_nodelay(true)?;

            let port = self.clone();
            tokio::spawn(async move {
                match port.client.tunnel(&port.job, &port.name, &port.query).await {
                    Ok(tunnel) => tunnel.carry(socket).await,
                    Err(error) => say(InputSource::Flags.describe(&error)),
                }
            });
        }
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let client = with_outage_retries(&self.client);
        let mut has_reported_outage = false;
        loop {
            match client.tunnel(&self.job, &self.name, &self.query).await {
                Ok(tunnel) => {
                    // A pod's port opens whether or not anything listens, so Jupyter must also answer a request.
                    if !self.is_jupyter() || jupyter_answers(tunnel).await {
                        return Ok(());
                    }
                }
                Err(error) => match error.code() {
                    Some(ProblemCode::NotReady) => {}
                    // The whole job has ended, so the watcher reports how and ends the command.
                    Some(ProblemCode::AlreadyEnded) if self.query.task.is_none() => {
                        std::future::pending().await
                    }
                    Some(ProblemCode::ClusterUnreachable) if has_reported_outage => {}
                    Some(ProblemCode::ClusterUnreachable) => {
                        say(format_args!("{error}. Retrying"));
                        has_reported_outage = true;
                    }
                    _ => return Err(error.into()),
                },
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// Asks Jupyter for its version, and returns whether any answer comes.
async fn jupyter_answers(tunnel: Tunnel) -> bool {
    let (mut local_end, tunnel_end) = tokio::io::duplex(1024);
    let request = async move {
        local_end.write_all(b"GET /api HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        local_end.read_u8().await
    };
    let ((), first_byte) = tokio::join!(tunnel.carry(tunnel_end), request);
    first_byte.is_ok()
}
