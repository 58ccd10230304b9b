//! Runs a user's further command in a job's container, through `pods/exec`.
//!
//! This module speaks the protocol's channels itself. The library's own loop stops reading while it writes, and so
//! hangs with a command that prints as much as it reads.

use futures::{SinkExt, StreamExt};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{Client, Resource, ResourceExt, api::AttachParams, core::Request};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::interval,
};
use tokio_tungstenite::tungstenite::Message;
use tolvo_backend::{
    ClusterError, ClusterErrorKind, Connection, ENVIRONMENT_LAUNCHER, Exec, Process, async_trait,
};
use tolvo_model::{
    JobSpec,
    exec::{ExecInput, ExecOutput, ExecRequest, MAX_EXEC_CHUNK, TerminalSize},
    record::Attempt,
};

use crate::{cluster::KubernetesCluster, names::JOB_CONTAINER, pod::PodExt};

// The first byte of a frame is its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

/// Pings keep the proxies in front of an API server from closing an idle shell.
const PING_INTERVAL: std::time::Duration = std::time::Duration::from_secs(30);

#[async_trait]
impl Exec for KubernetesCluster {
    async fn exec(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        request: &ExecRequest,
    ) -> Result<Process, ClusterError> {
        let namespace = self.namespace_of(attempt);
        let not_running =
            || ClusterError::new(ClusterErrorKind::NotReady, "the job's container is not running");
        if let Some(port) = request.port {
            return namespace
                .forward_port(attempt, node, port)
                .await?
                .map(carry_connection)
                .ok_or_else(not_running);
        }

        let pods = namespace.pods_running(attempt.name.as_str(), JOB_CONTAINER).await?;
        let pod = pods.iter().rfind(|pod| pod.rank() == node).ok_or_else(not_running)?;
        let has_terminal = request.terminal.is_some();
        let params = AttachParams::default()
            .container(JOB_CONTAINER)
            .stdin(true)
            .stderr(!has_terminal)
            .tty(has_terminal);
        let open = async |client: Client| {
            let pods = Request::new(Pod::url_path(&(), Some(&namespace.name)));
            let exec = pods
                .exec(&pod.name_any(), command(spec, request), &params)
                .map_err(kube::Error::BuildRequest)?;
            client.connect(exec).await
        };
        let connection = namespace.connection.call(open).await?;
        let can_close_stdin = connection.supports_stream_close() && !has_terminal;
        let (mut sink, mut frames) = connection.into_stream().split();
        let first_size = request.terminal.as_ref().map(|terminal| resize_frame(terminal.size));

        Ok(Process::spawn(async move |mut input, output| {
            let writing = async {
                let mut pings = interval(PING_INTERVAL);
                let mut next = first_size;
                // After a failed write, the frames that are still to be read say what has happened.
                loop {
                    if let Some(message) = next
                        && sink.send(message).await.is_err()
                    {
                        break;
                    }
                    next = tokio::select! {
                        _ = pings.tick() => Some(Message::Ping(Vec::new().into())),
                        Some(message) = input.recv() => match message {
                            ExecInput::Stdin(bytes) => Some(frame(STDIN, &bytes)),
                            ExecInput::EndOfStdin => can_close_stdin.then(|| frame(CLOSE, &[STDIN])),
                            ExecInput::Resize(size) => has_terminal.then(|| resize_frame(size)),
                        },
                    };
                }
                std::future::pending().await
            };
            let reading = async {
                while let Some(Ok(message)) = frames.next().await {
                    let Message::Binary(bytes) = message else { continue };
                    match bytes.split_first() {
                        Some((&STDOUT, bytes)) => output.send(ExecOutput::Stdout, bytes).await,
                        Some((&STDERR, bytes)) => output.send(ExecOutput::Stderr, bytes).await,
                        Some((&STATUS, status @ [_, ..])) => return last_message(status),
                        _ => {}
                    }
                }
                ExecOutput::Failed("the connection to the pod broke".to_owned())
            };
            tokio::select! { last = reading => last, last = writing => last }
        }))
    }
}

/// The container has the job's variables already, but not those of an environment that was built for it.
fn command(spec: &JobSpec, request: &ExecRequest) -> Vec<String> {
    let mut prefix = Vec::new();
    if let Some(terminal) = &request.terminal {
        prefix.extend(["sh", "-c", r#"export TERM="$0" && exec "$@""#, &terminal.name]);
    }
    if spec.builds_environment() {
        prefix.extend(["sh", "-c", ENVIRONMENT_LAUNCHER, "tolvo"]);
    }
    prefix.into_iter().map(String::from).chain(request.words()).collect()
}

fn frame(channel: u8, content: &[u8]) -> Message {
    Message::binary([&[channel], content].concat())
}

fn resize_frame(size: TerminalSize) -> Message {
    frame(RESIZE, json!({"Width": size.columns, "Height": size.rows}).to_string().as_bytes())
}

fn last_message(status: &[u8]) -> ExecOutput {
    let status: Status = serde_json::from_slice(status).unwrap_or_default();
    if status.status.as_deref() == Some("Success") {
        return ExecOutput::Exit(0);
    }
    let mut causes = status.details.into_iter().flat_map(|details| details.causes).flatten();
    match causes.find(|cause| cause.reason.as_deref() == Some("ExitCode")) {
        Some(cause) => ExecOutput::exit(cause.message.and_then(|code| code.parse::<u32>().ok())),
        None => ExecOutput::Failed(
            status.message.unwrap_or_else(|| "the command in the pod was cut off".to_owned()),
        ),
    }
}

fn carry_connection(connection: Box<dyn Connection>) -> Process {
    let (mut reader, mut writer) = tokio::io::split(connection);
    Process::spawn(async move |mut input, output| {
        let writing = async {
            // A forwarded port cannot be closed in one direction, so the end of the input is not passed on.
            while let Some(ExecInput::Stdin(bytes)) = input.recv().await
                && writer.write_all(&bytes).await.is_ok()
            {}
            std::future::pending().await
        };
        let reading = async {
            let mut buffer = vec![0; MAX_EXEC_CHUNK];
            while let Ok(count @ 1..) = reader.read(&mut buffer).await {
                output.send(ExecOutput::Stdout, &buffer[..count]).await;
            }
            ExecOutput::Exit(0)
        };
        tokio::select! { last = reading => last, last = writing => last }
    })
}
