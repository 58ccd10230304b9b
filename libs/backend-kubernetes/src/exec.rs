//! Runs the subcommands of `helper.sh` in a pod through `pods/exec`, to transfer files and to control its collector.

use std::{fmt::Display, io, time::Duration};

use futures::{StreamExt, TryStreamExt, future::OptionFuture, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{AttachParams, AttachedProcess},
};
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_util::io::ReaderStream;
use tolvo_backend::{ClusterError, ClusterErrorKind, StagedFiles, open_bundle};
use tolvo_files::{ByteStream, CHUNK_SIZE, Download, FileScript};
use tolvo_model::record::Attempt;

use crate::{
    error::ApiError,
    manifest::helper_command,
    names::{COLLECT_CONTAINER, HELPER_STATE_DIRECTORY, STAGE_CONTAINER},
    namespace::Namespace,
    pod::PodExt,
};

/// How long one write, or the wait for a command to finish, may take.
const IO_TIMEOUT: Duration = Duration::from_secs(60);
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
    /// Sends its files to each pod of the attempt that is waiting for them.
    pub(crate) async fn stage(&self, attempt: &Attempt, files: &StagedFiles) -> Result<(), ClusterError> {
        if files.bundle.is_none() && !self.has_eviction_marker(attempt).await? {
            return Ok(());
        }

        for pod in self.pods_running(attempt.name.as_str(), STAGE_CONTAINER).await? {
            if let Some(archive) = files.saved.get(&pod.rank())
                && let Some(saved) = files.store.archive(archive).await?
            {
                self.send_file(&pod, "take-saved", saved).await?;
            }
            // The pod goes on when it has the upload, so it gets an empty one if the job has none.
            let upload = match &files.bundle {
                Some(bundle) => open_bundle(bundle).await?,
                None => Download { size: 0, bytes: stream::empty().boxed() },
            };
            self.send_file(&pod, "take", upload).await?;
        }
        Ok(())
    }

    async fn send_file(&self, pod: &Pod, subcommand: &str, mut file: Download) -> Result<(), ClusterError> {
        let command = helper_command([subcommand, &file.size.to_string()]);
        let mut process = self.exec(pod, STAGE_CONTAINER, command).await?;

        // Standard input stays open, because before Kubernetes 1.30 closing it ends the whole session.
        let mut stdin =
            process.stdin().ok_or_else(|| connection_error("the command has no standard input"))?;
        while let Some(chunk) = file.bytes.try_next().await.map_err(connection_error)? {
            let written = timeout(IO_TIMEOUT, stdin.write_all(&chunk)).await.map_err(connection_error)?;
            written.map_err(connection_error)?;
        }
        wait_for_success(process).await
    }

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
        // Temporary files go to the state directory, because the container's root file system may be read-only.
        let source = format!("export TMPDIR={HELPER_STATE_DIRECTORY}\n{}", script.source());
        let manifest = format!("{HELPER_STATE_DIRECTORY}/manifest");
        let subcommand = if pod.is_deleted() { "gather-evicted" } else { "gather" };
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
        wait_for_success(self.exec(pod, COLLECT_CONTAINER, helper_command([command.subcommand()])).await?)
            .await
    }

    /// Runs the script of a helper container with these arguments, and streams what it prints.
    pub(crate) async fn stream(
        &self,
        pod: &Pod,
        container: &str,
        arguments: Vec<&str>,
    ) -> Result<ByteStream, ClusterError> {
        Ok(output_stream(self.exec(pod, container, helper_command(arguments)).await?))
    }

    /// Runs the script of a helper container to its end, and returns the word that it prints.
    pub(crate) async fn ask(
        &self,
        pod: &Pod,
        container: &str,
        arguments: Vec<&str>,
    ) -> Result<String, ClusterError> {
        let output = self.stream(pod, container, arguments).await?;
        let reply = timeout(SLOW_COMMAND_TIMEOUT, output.map_ok(Vec::<u8>::from).try_concat()).await;
        let reply = reply.map_err(connection_error)?.map_err(connection_error)?;
        Ok(String::from_utf8_lossy(&reply).trim().to_owned())
    }

    async fn exec(
        &self,
        pod: &Pod,
        container: &str,
        command: Vec<String>,
    ) -> Result<AttachedProcess, ClusterError> {
        let params = AttachParams::default()
            .container(container)
            .stdin(container == STAGE_CONTAINER)
            .stderr(false)
            .max_stdin_buf_size(CHUNK_SIZE)
            .max_stdout_buf_size(CHUNK_SIZE);
        let exec = async |client| {
            Api::<Pod>::namespaced(client, &self.name).exec(&pod.name_any(), command, &params).await
        };
        Ok(self.connection.call(exec).await?)
    }
}

fn connection_error(cause: impl Display) -> ClusterError {
    ClusterError::new(ClusterErrorKind::Unreachable, "the connection to the pod broke")
        .with_source(cause.to_string())
}

/// Streams the standard output of the process. The stream ends with an error unless the process succeeds.
fn output_stream(mut process: AttachedProcess) -> ByteStream {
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
    output.chain(stream::once(final_error).filter_map(std::future::ready)).boxed()
}

async fn wait_for_success(process: AttachedProcess) -> Result<(), ClusterError> {
    let discard_output = output_stream(process).try_for_each(async |_| Ok(()));
    timeout(IO_TIMEOUT, discard_output).await.map_err(connection_error)?.map_err(connection_error)
}
