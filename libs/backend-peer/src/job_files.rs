//! Gives access to the files of a job at the lender. This gateway owns the job there, so it uses the ordinary routes.

use std::{io, path::PathBuf};

use futures::{StreamExt, TryStreamExt};
use tolvo_api::{FilesQuery, JobQuery, Outputs, OutputsQuery, ProblemCode};
use tolvo_backend::{ClusterError, ClusterErrorKind, JobFiles, NodeCheckpoint, NodeFiles, async_trait};
use tolvo_client::{Error, FileSource, OpenDownload, ProjectClient, Received};
use tolvo_files::{
    FileScript, ListedFile, Listing, RemoteArchive,
    download::{Content, Source},
};
use tolvo_model::{
    FileLocation, JobId, JobSpec, Timespan,
    kept_files::WorkingFiles,
    record::{Attempt, Checkpoint, Collected},
};

use crate::{cluster::PeerCluster, loans::lender_job_id};

/// How long one request waits for the lender to finish collecting outputs.
const OUTPUTS_WAIT: Timespan = Timespan::from_secs(20);

fn files_query(paths: &[String]) -> FilesQuery {
    FilesQuery { path: paths.to_vec(), ..FilesQuery::default() }
}

impl PeerCluster {
    /// Makes requests about the attempt's job at the lender. Returns `None` if the lender does not have what they ask for.
    async fn request_for_job<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: &Attempt,
        request: impl FnOnce(ProjectClient, JobId) -> F,
    ) -> Result<Option<T>, ClusterError> {
        let session = self.lender.session_for(&attempt.assignment).await?;
        match request(session.client.clone(), lender_job_id(attempt)?).await {
            Ok(response) => Ok(Some(response)),
            Err(error) if error.code() == Some(ProblemCode::NotFound) => Ok(None),
            Err(error) => Err(self.lender.cluster_error(&error)),
        }
    }
}

fn received_before(script: &FileScript) -> Received {
    let resume_at = script.resume_at().cloned();
    resume_at.map(|at| Received { bytes: at.offset, etag: at.version }).unwrap_or_default()
}

fn remote_archive(OpenDownload { received, size, chunks }: OpenDownload) -> RemoteArchive {
    let bytes = chunks.map_err(io::Error::other).boxed();
    RemoteArchive { bytes, offset: received.bytes, size, version: received.etag }
}

/// Opens the job's outputs. Returns `None` while the lender is still collecting them.
async fn fetch_outputs(
    client: ProjectClient,
    job: JobId,
    received: Received,
) -> Result<Option<NodeFiles>, Error> {
    let query = OutputsQuery { wait: Some(OUTPUTS_WAIT), ..OutputsQuery::default() };
    let Outputs { complete, files, size, warnings, partial, .. } = client.outputs(&job, &query).await?.value;
    let archive = match files {
        0 => None,
        _ => Some(remote_archive(client.open_archive(&job, &query, received).await?)),
    };
    let collected =
        Collected { files, bytes: size.bytes(), warnings, is_partial: partial, ..Collected::default() };
    Ok(complete.then(|| NodeFiles::Collected(archive, Box::new(collected))))
}

/// Opens the job's checkpoint. Returns `None` while the lender is still storing it.
async fn fetch_checkpoint(
    client: ProjectClient,
    id: JobId,
    received: Received,
) -> Result<Option<NodeCheckpoint>, Error> {
    let mut job = client.job(&id, &JobQuery { wait: Some(OUTPUTS_WAIT), after_revision: None }).await?.value;
    if !job.state.is_final() {
        return Ok(None);
    }
    let last_attempt = job.attempts.pop().map(|attempt| (attempt.checkpoint_error, attempt.checkpoint));
    Ok(Some(match last_attempt.unwrap_or_default() {
        (Some(reason), _) => NodeCheckpoint::NotStored(reason),
        (None, None) => NodeCheckpoint::Nothing,
        (None, Some(tolvo_api::Checkpoint { stored: false, digest, files, size, saved_at })) => {
            NodeCheckpoint::Examined(Checkpoint {
                digest,
                files,
                bytes: size.bytes(),
                saved_at,
                is_stored: false,
            })
        }
        (None, Some(_)) => {
            NodeCheckpoint::Archive(remote_archive(client.open_checkpoint(&id, received).await?))
        }
    }))
}

#[async_trait]
impl JobFiles for PeerCluster {
    async fn collect(
        &self,
        attempt: &Attempt,
        _: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        // The lender has merged the outputs of all nodes into one archive.
        if node > 0 {
            return Ok(NodeFiles::SharedWithFirstNode);
        }
        match self
            .request_for_job(attempt, |client, job| fetch_outputs(client, job, received_before(script)))
            .await?
        {
            Some(Some(outputs)) => Ok(outputs),
            Some(None) => Err(ClusterError::new(
                ClusterErrorKind::NotReady,
                "the lender is still collecting the outputs",
            )),
            None => Ok(NodeFiles::Gone(format!("{} no longer has the job's outputs", self.lender.name))),
        }
    }

    async fn collect_checkpoint(
        &self,
        attempt: &Attempt,
        _: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeCheckpoint, ClusterError> {
        if node > 0 {
            return Ok(NodeCheckpoint::Nothing);
        }
        let not_ready =
            || ClusterError::new(ClusterErrorKind::NotReady, "the lender is still storing the checkpoint");
        self.request_for_job(attempt, |client, job| fetch_checkpoint(client, job, received_before(script)))
            .await?
            .unwrap_or(Some(NodeCheckpoint::Gone))
            .ok_or_else(not_ready)
    }

    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        let read = |client: ProjectClient, job| async move { client.job(&job, &JobQuery::default()).await };
        let kept = self.request_for_job(attempt, read).await?.and_then(|mut job| job.value.files.pop());
        Ok(kept.map(|kept| WorkingFiles {
            location: FileLocation::Cluster,
            directory: kept.directory,
            files: kept.files,
            bytes: kept.size.bytes(),
            expires_at: kept.expires_at,
        }))
    }

    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError> {
        let read = |client: ProjectClient, job| async move {
            client.files(&job, FileSource::WorkingDirectory, &files_query(paths)).await
        };
        let Some(list) = self.request_for_job(attempt, read).await?.map(|list| list.value) else {
            return Ok(None);
        };
        let items = list.items.into_iter().map(|file| ListedFile { path: file.path, bytes: file.bytes });
        Ok(Some(Listing {
            directory: list.directory,
            items: items.collect(),
            files: list.files,
            bytes: list.size.bytes(),
            unmatched: list.unmatched,
            errors: list.errors,
            ..Listing::default()
        }))
    }

    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        let open =
            |client: ProjectClient, job| async move { client.open_files(&job, &files_query(paths)).await };
        let archive = self.request_for_job(attempt, open).await?;
        let content = archive.map(|bytes| Content::Stored(bytes.map_err(io::Error::other).boxed()));
        Ok(content.map(|content| vec![Source { prefix: PathBuf::new(), content }]))
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let mut results = Vec::new();
        for attempt in attempts {
            let remove = |client: ProjectClient, job| async move { client.remove_files(&job).await };
            results.push(self.request_for_job(attempt, remove).await.map(drop));
        }
        results
    }
}
