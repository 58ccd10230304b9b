//! The requests that upload archives and download a job's files.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, header};
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
};
use tolvo_api::{ARCHIVE_TYPE, Bundle, FileList, FilesQuery, Job, Outputs, OutputsQuery, ProblemCode};
use tolvo_model::{BundleId, JobId, Timespan};

use crate::{
    client::{Document, IDLE_TIMEOUT},
    error::Error,
    project::ProjectClient,
};

const UPLOAD_TIMEOUT: Timespan = Timespan::from_secs(3 * 3600);
/// How long the gateway may take to find files in a large directory or archive.
const SELECTION_TIMEOUT: Timespan = Timespan::from_secs(1800);

type Chunks = BoxStream<'static, Result<Bytes, Error>>;

/// Which of a job's files a request selects from.
#[derive(Clone, Copy)]
pub enum FileSource {
    /// Only the job's owner may read these.
    WorkingDirectory,
    Outputs,
}

impl FileSource {
    fn path(self, id: &JobId) -> Vec<&str> {
        match self {
            Self::WorkingDirectory => vec!["jobs", id.as_str(), "files"],
            Self::Outputs => vec!["jobs", id.as_str(), "outputs", "files"],
        }
    }
}

/// The part of a download that has arrived.
#[derive(Clone, Default)]
pub struct Received {
    pub bytes: u64,
    /// The gateway gives this to a download that can be resumed.
    pub etag: Option<String>,
}

/// A download that has begun.
pub struct OpenDownload {
    /// What precedes `chunks`. That is nothing if the gateway could not resume the download.
    pub received: Received,
    /// The size of the whole download, or of what has been received if the gateway does not know it.
    pub size: u64,
    pub chunks: Chunks,
}

fn file_error(error: io::Error) -> Error {
    Error::Setup(error.to_string())
}

impl ProjectClient {
    /// Whether the project has this bundle. Asking restarts the bundle's retention period.
    pub async fn has_bundle(&self, id: &BundleId) -> Result<bool, Error> {
        match self.client.fetch_bytes(None, || self.request(Method::GET, &["bundles", id.as_str()])).await {
            Err(error) if error.code() == Some(ProblemCode::NotFound) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Uploads a `.tar.gz` archive. `open` is called for each attempt, and must return the archive from its start.
    pub async fn upload<S: Stream<Item = io::Result<Bytes>> + Send + 'static>(
        &self,
        open: impl Fn() -> S,
    ) -> Result<Document<Bundle>, Error> {
        let request = || {
            self.request(Method::POST, &["bundles"])
                .header(header::CONTENT_TYPE, ARCHIVE_TYPE)
                .body(Body::wrap_stream(open()))
        };
        self.client.fetch_waiting(Some(UPLOAD_TIMEOUT), request).await
    }

    /// Describes the outputs that were collected from a task.
    pub async fn outputs(&self, id: &JobId, query: &OutputsQuery) -> Result<Document<Outputs>, Error> {
        let request = |wait| self.get(&["jobs", id.as_str(), "outputs"], &OutputsQuery { wait, ..*query });
        self.client.long_poll(query.wait, request).await
    }

    /// Writes the archive of a task's outputs to `file`, and rewinds the file. The outputs must be complete.
    /// `on_progress` is called with the number of bytes received so far and the total.
    pub async fn download(
        &self,
        id: &JobId,
        query: &OutputsQuery,
        file: &File,
        on_progress: impl Fn(u64, u64),
    ) -> Result<(), Error> {
        self.download_to(file, || self.archive_request(id, query), IDLE_TIMEOUT, on_progress).await
    }

    /// Opens the rest of the archive of a task's outputs as a stream, without retries.
    pub async fn open_archive(
        &self,
        id: &JobId,
        query: &OutputsQuery,
        received: Received,
    ) -> Result<OpenDownload, Error> {
        self.open_download(self.archive_request(id, query), received, IDLE_TIMEOUT).await
    }

    /// Like [`ProjectClient::open_archive`], for the last checkpoint of a job's first task.
    pub async fn open_checkpoint(&self, id: &JobId, received: Received) -> Result<OpenDownload, Error> {
        let request = self.request(Method::GET, &["jobs", id.as_str(), "checkpoint"]);
        self.open_download(request, received, IDLE_TIMEOUT).await
    }

    pub async fn files(
        &self,
        id: &JobId,
        source: FileSource,
        query: &FilesQuery,
    ) -> Result<Document<FileList>, Error> {
        self.client.fetch_waiting(Some(SELECTION_TIMEOUT), || self.get(&source.path(id), query)).await
    }

    /// Like [`ProjectClient::download`], for the files that `query` selects.
    pub async fn download_files(
        &self,
        id: &JobId,
        source: FileSource,
        query: &FilesQuery,
        file: &File,
        on_progress: impl Fn(u64, u64),
    ) -> Result<(), Error> {
        self.download_to(
            file,
            || self.files_request(id, source, query),
            SELECTION_TIMEOUT.duration(),
            on_progress,
        )
        .await
    }

    /// Like [`ProjectClient::open_archive`], for any files of a job's working directory.
    pub async fn open_files(&self, id: &JobId, query: &FilesQuery) -> Result<Chunks, Error> {
        let request = self.files_request(id, FileSource::WorkingDirectory, query);
        Ok(self.open_download(request, Received::default(), SELECTION_TIMEOUT.duration()).await?.chunks)
    }

    /// Asks the gateway to remove everything that the job's `files` field lists.
    pub async fn remove_files(&self, id: &JobId) -> Result<Document<Job>, Error> {
        self.client.fetch(|| self.request(Method::DELETE, &["jobs", id.as_str(), "files"])).await
    }

    fn archive_request(&self, id: &JobId, query: &OutputsQuery) -> RequestBuilder {
        self.get(&["jobs", id.as_str(), "outputs", "archive"], query)
    }

    fn files_request(&self, id: &JobId, source: FileSource, query: &FilesQuery) -> RequestBuilder {
        self.get(&[source.path(id), vec!["archive"]].concat(), query)
    }

    /// Opens a download. It fails if the gateway is silent for `idle_timeout`.
    async fn open_download(
        &self,
        request: RequestBuilder,
        received: Received,
        idle_timeout: Duration,
    ) -> Result<OpenDownload, Error> {
        let Received { bytes, etag } = received;
        let request = match etag {
            Some(etag) if bytes > 0 => {
                request.header(header::RANGE, format!("bytes={bytes}-")).header(header::IF_RANGE, etag)
            }
            _ => request,
        };
        let response = self.client.open_stream(request, idle_timeout).await?;
        let bytes = if response.status() == StatusCode::PARTIAL_CONTENT { bytes } else { 0 };
        let etag = response.headers().get(header::ETAG).and_then(|etag| etag.to_str().ok()).map(String::from);
        Ok(OpenDownload {
            received: Received { bytes, etag },
            size: bytes.saturating_add(response.content_length().unwrap_or(0)),
            chunks: self.chunks_of(response, idle_timeout),
        })
    }

    fn chunks_of(&self, response: Response, idle_timeout: Duration) -> Chunks {
        let chunks =
            stream::try_unfold((response, self.client.clone()), move |(mut response, client)| async move {
                let chunk = client.next_chunk(&mut response, idle_timeout).await?;
                Ok(chunk.map(|chunk| (chunk, (response, client))))
            });
        chunks.boxed()
    }

    /// Writes a download to `file`. After a transient error it resumes if the gateway allows that, or else starts over.
    async fn download_to(
        &self,
        file: &File,
        request: impl Fn() -> RequestBuilder,
        idle_timeout: Duration,
        on_progress: impl Fn(u64, u64),
    ) -> Result<(), Error> {
        let file = tokio::sync::Mutex::new(file.try_clone().await.map_err(file_error)?);
        let received = Mutex::new(Received::default());
        let attempt = || async {
            let earlier = received.lock().clone();
            let OpenDownload { received: start, size, mut chunks } =
                self.open_download(request(), earlier, idle_timeout).await?;
            let mut bytes = start.bytes;
            *received.lock() = start;

            let mut file = file.lock().await;
            file.set_len(bytes).await.map_err(file_error)?;
            file.seek(io::SeekFrom::Start(bytes)).await.map_err(file_error)?;
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk).await.map_err(file_error)?;
                bytes += chunk.len() as u64;
                received.lock().bytes = bytes;
                on_progress(bytes, size.max(bytes));
            }

            file.flush().await.map_err(file_error)?;
            file.rewind().await.map(drop).map_err(file_error)
        };
        self.client.with_retries(attempt).await
    }
}
