//! Runs the subcommands of `helper.sh` in a pod through `pods/exec`, to transfer files and to control its collector.

use std::{fmt::Display, io, time::Duration};

use futures::{
    StreamExt, TryStreamExt,
    future::{self, OptionFuture},
    stream,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{AttachParams, AttachedProcess},
};
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_util::io::ReaderStream;
use tolvo_backend::{ClusterError, ClusterErrorKind};
use tolvo_files::{ByteStream, CHUNK_SIZE, FileScript};
use tolvo_model::record::Attempt;

use crate::{
    error::ApiError,
    manifest::helper_command,
    names::{COLLECT_CONTAINER, HELPER_STATE_DIRECTORY},
    namespace::Namespace,
    pod::PodExt,
};

/// The pod starts a process for each frame, so small frames would be slow.
const FRAME_BYTES: usize = 1 << 20;
/// How long the wait for a quick command may take.
pub(crate) const IO_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a command may take that reads or removes a whole working directory.
const SLOW_COMMAND_TIMEOUT: Duration = Duration::from_mins(15);

/// What the gateway can ask of the collecting container of a pod.
#[derive(Clone, Copy)]
pub(crate) enum CollectorCommand {
    /// Stop the job's command, and keep the pod.
    Stop,
    /// Start the pod's timeout again.
    Extend,
    /// Keep the pod only for the staging timeout, because no gateway will collect its files any more.
    Shorten,
    /// Exit, so that the pod ends.
    Release,
}

impl CollectorCommand {
    fn subcommand(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Extend => "extend",
            Self::Shorten => "shorten",
            Self::Release => "release",
        }
    }
}

impl Namespace {
    /// Lists the attempt's pods that hold its files, oldest first. That includes those that are being evicted.
    pub(crate) async fn collectors(&self, attempt: &str) -> Result<Vec<Pod>, ApiError> {
        let mut pods = self.pods_of(attempt).await?;
        pods.retain(|pod| {
            pod.has_files_to_save() || (pod.is_running(COLLECT_CONTAINER) && !pod.is_deleted())
        });
        Ok(pods)
    }

    /// Runs `script` at the top of one pod's working directory. Returns `None` if the pod no longer holds its files.
    pub(crate) async fn select_files(
        &self,
        attempt: &Attempt,
        node: u32,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError> {
        if let Some(place) = &attempt.assignment.in_worker {
            return self.select_in_worker(place, script).await;
        }
        let pods = self.collectors(attempt.name.as_str()).await?;
        let Some(pod) = pods.iter().rfind(|pod| pod.rank() == node) else { return Ok(None) };
        self.gather(pod, "", script).await.map(Some)
    }

    /// Runs `script` in the directory `start` of the pod's working directory, once the job's command has stopped.
    pub(crate) async fn gather(
        &self,
        pod: &Pod,
        start: &str,
        script: &FileScript,
    ) -> Result<ByteStream, ClusterError> {
        self.run_selection(pod, if pod.is_deleted() { "gather-evicted" } else { "gather" }, start, script)
            .await
    }

    /// Runs `script` at the top of the pod's working directory, and leaves the job's command running.
    pub(crate) async fn peek(&self, pod: &Pod, script: &FileScript) -> Result<ByteStream, ClusterError> {
        self.run_selection(pod, "peek", "", script).await
    }

    pub(crate) async fn run_selection(
        &self,
        pod: &Pod,
        subcommand: &str,
        start: &str,
        script: &FileScript,
    ) -> Result<ByteStream, ClusterError> {
        // Temporary files go to the state directory, because the container's root file system may be read-only.
        let source = format!("export TMPDIR={HELPER_STATE_DIRECTORY}\n{}", script.source());
        let manifest = format!("{HELPER_STATE_DIRECTORY}/manifest");
        let arguments = script.arguments().iter().map(String::as_str);
        self.stream(
            pod,
            COLLECT_CONTAINER,
            [subcommand, start, &source, &manifest].into_iter().chain(arguments).collect(),
        )
        .await
    }

    /// Sends `command` to each collector of the attempt, and returns how many got it. An evicted pod gets no `Stop`,
    /// because its kubelet has signalled the job already.
    pub(crate) async fn notify_collectors(
        &self,
        attempt: &Attempt,
        command: CollectorCommand,
    ) -> Result<usize, ClusterError> {
        let mut pods = self.collectors(attempt.name.as_str()).await?;
        pods.retain(|pod| !(pod.is_deleted() && matches!(command, CollectorCommand::Stop)));
        for pod in &pods {
            self.notify(pod, command).await?;
        }
        Ok(pods.len())
    }

    pub(crate) async fn notify(&self, pod: &Pod, command: CollectorCommand) -> Result<(), ClusterError> {
        let output = self.stream(pod, COLLECT_CONTAINER, vec![command.subcommand()]).await?;
        let discard_output = output.try_for_each(async |_| Ok(()));
        timeout(IO_TIMEOUT, discard_output).await.map_err(connection_error)?.map_err(connection_error)
    }

    /// Runs the script of a helper container with these arguments, and streams what it prints.
    pub(crate) async fn stream(
        &self,
        pod: &Pod,
        container: &str,
        arguments: Vec<&str>,
    ) -> Result<ByteStream, ClusterError> {
        Ok(output_stream(self.exec(pod, container, helper_command(arguments), false).await?))
    }

    /// Like [`Self::stream`], for a command that reads `input`. If the input fails, the stream ends with its error.
    pub(crate) async fn stream_with_input(
        &self,
        pod: &Pod,
        container: &str,
        arguments: Vec<&str>,
        mut input: ByteStream,
    ) -> Result<ByteStream, ClusterError> {
        let mut process = self.exec(pod, container, helper_command(arguments), true).await?;
        let mut stdin =
            process.stdin().ok_or_else(|| connection_error("the command has no standard input"))?;
        let write_all = async move {
            while let Some(chunk) = input.try_next().await? {
                // A command that has stopped reading says why in its output.
                if timeout(SLOW_COMMAND_TIMEOUT, stdin.write_all(&chunk)).await?.is_err() {
                    break;
                }
            }
            // Standard input stays open, as `frames.sh` explains.
            future::pending().await
        };

        let output = output_stream(process).map(Some).chain(stream::iter([None]));
        let items = stream::select(output, stream::once(write_all).map(Some));
        Ok(items.scan((), |(), item| future::ready(item)).boxed())
    }

    /// Runs the script of a helper container to its end, and returns the word that it prints.
    pub(crate) async fn ask(
        &self,
        pod: &Pod,
        container: &str,
        arguments: Vec<&str>,
    ) -> Result<String, ClusterError> {
        let reply = read_reply(self.stream(pod, container, arguments).await?, SLOW_COMMAND_TIMEOUT).await?;
        Ok(String::from_utf8_lossy(&reply).trim().to_owned())
    }

    pub(crate) async fn exec(
        &self,
        pod: &Pod,
        container: &str,
        command: Vec<String>,
        has_input: bool,
    ) -> Result<AttachedProcess, ClusterError> {
        let params = AttachParams::default()
            .container(container)
            .stdin(has_input)
            .stderr(false)
            .max_stdin_buf_size(CHUNK_SIZE)
            .max_stdout_buf_size(CHUNK_SIZE);
        let exec = async |client| {
            Api::<Pod>::namespaced(client, &self.name).exec(&pod.name_any(), command, &params).await
        };
        Ok(self.connection.call(exec).await?)
    }
}

/// Reads all that a command prints.
pub(crate) async fn read_reply(output: ByteStream, max_time: Duration) -> Result<Vec<u8>, ClusterError> {
    let reply = timeout(max_time, output.map_ok(Vec::<u8>::from).try_concat()).await;
    reply.map_err(connection_error)?.map_err(connection_error)
}

pub(crate) fn connection_error(cause: impl Display) -> ClusterError {
    ClusterError::new(ClusterErrorKind::Unreachable, "the connection to the pod broke")
        .with_source(cause.to_string())
}

/// Streams the standard output of the process. The stream ends with an error unless the process succeeds.
pub(crate) fn output_stream(mut process: AttachedProcess) -> ByteStream {
    let stdout = process.stdout();
    let status = process.take_status();
    let final_error = async move {
        let status = OptionFuture::from(status).await.flatten().unwrap_or_default();
        // The process is kept until here, because dropping it would end the session.
        drop(process);
        let message = status.message.unwrap_or_else(|| "the command in the pod was cut off".to_owned());
        (status.status.as_deref() != Some("Success")).then(|| Err(io::Error::other(message)))
    };

    let output = stream::iter(stdout).flat_map(|stdout| ReaderStream::with_capacity(stdout, CHUNK_SIZE));
    output.chain(stream::once(final_error).filter_map(future::ready)).boxed()
}

/// Puts `data` in the frames that `frames.sh` reads.
pub(crate) fn in_frames(data: ByteStream) -> ByteStream {
    let frames = stream::try_unfold(Some(data.fuse()), async |data| {
        let Some(mut data) = data else { return Ok::<_, io::Error>(None) };
        let mut content = Vec::new();
        while content.len() < FRAME_BYTES
            && let Some(chunk) = data.try_next().await?
        {
            content.extend_from_slice(&chunk);
        }
        let rest = (!content.is_empty()).then_some(data);
        Ok(Some((stream::iter([Ok(format!("{}\n", content.len()).into()), Ok(content.into())]), rest)))
    });
    frames.try_flatten().boxed()
}
