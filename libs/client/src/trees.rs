//! Sends a directory as a tree. Only the blobs that the project lacks travel, so a repeated transfer resumes.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    pin::pin,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use reqwest::{Method, header};
use tolvo_api::{ARCHIVE_TYPE, TreeRequest, TreeUpload};
use tolvo_archive::{
    BlobContent, MAX_BLOBS_IN_BATCH, pack_blobs,
    tree::{MAX_BLOB_BYTES, digest_of},
};
use tolvo_model::{DataSetName, Digest, Timespan};

use crate::{client::Document, error::Error, project::ProjectClient};

/// The gateway holds each request's blobs in memory. With two, one is on its way while the other is being stored.
const MAX_CONCURRENT_REQUESTS: usize = 2;
/// This allows for the largest blob at 10 kB a second.
pub(crate) const BLOB_TIMEOUT: Timespan = Timespan::from_secs(420);

/// What a tree becomes.
#[derive(Clone, Copy)]
pub enum TreeDestination<'a> {
    /// The directory that a job starts in.
    Upload,
    /// Files that another gateway sends for a job. They are stored as an upload, and are not compressed on their way.
    Input,
    DataSet(&'a DataSetName),
}

pub struct SentTree {
    /// The gateway's last reply, which has the upload or the data set.
    pub reply: Document<TreeUpload>,
    /// The size of the files' content that the gateway lacked.
    pub sent_bytes: u64,
}

impl ProjectClient {
    /// Sends the tree that has the blobs `index`.
    ///
    /// `read_blobs` streams the blobs that it is asked for, one in each item. `on_progress` gets the bytes that have
    /// been sent, and the bytes that there are to send in all.
    pub async fn send_tree<S: Stream<Item = io::Result<Bytes>>>(
        &self,
        destination: TreeDestination<'_>,
        index: &[Vec<u8>],
        read_blobs: impl Fn(Vec<Digest>) -> S,
        on_progress: impl Fn(u64, u64),
    ) -> Result<SentTree, Error> {
        let request = TreeRequest { index: index.iter().map(|blob| digest_of(blob)).collect() };
        let index: HashMap<&Digest, &Vec<u8>> = request.index.iter().zip(index).collect();
        let content = if matches!(destination, TreeDestination::Upload) {
            BlobContent::Code
        } else {
            BlobContent::Data
        };
        let build_request = || match destination {
            TreeDestination::Upload | TreeDestination::Input => {
                self.request(Method::POST, &["trees"]).json(&request)
            }
            TreeDestination::DataSet(name) => {
                self.request(Method::PUT, &["data", name.as_str()]).json(&request)
            }
        };

        let mut sent = HashSet::new();
        let mut sent_bytes = 0;
        loop {
            let reply: Document<TreeUpload> = self.fetch_from_file_store(build_request).await?;
            let TreeUpload { missing, missing_size, .. } = &reply.value;
            if missing.is_empty() {
                return Ok(SentTree { reply, sent_bytes });
            }
            if !missing.iter().all(|digest| sent.insert(digest.clone())) {
                return Err(Error::Setup("a file has changed while it was being sent; try again".to_owned()));
            }

            let missing_index: Vec<Bytes> = missing
                .iter()
                .filter_map(|digest| Some(Bytes::copy_from_slice(index.get(digest)?)))
                .collect();
            if missing_index.is_empty() {
                let total = sent_bytes + missing_size.bytes();
                on_progress(sent_bytes, total);
                let count = |bytes| {
                    sent_bytes += bytes;
                    on_progress(sent_bytes, total);
                };
                self.send_blobs(read_blobs(missing.clone()), content, count).await?;
            } else {
                self.send_blobs(stream::iter(missing_index).map(Ok), BlobContent::Code, |_| ()).await?;
            }
        }
    }

    async fn send_blobs(
        &self,
        blobs: impl Stream<Item = io::Result<Bytes>>,
        content: BlobContent,
        mut on_sent: impl FnMut(u64),
    ) -> Result<(), Error> {
        let batches = in_batches(blobs).map_err(Error::Read);
        let mut results = pin!(
            batches
                .map_ok(|batch| self.send_batch(batch, content))
                .try_buffer_unordered(MAX_CONCURRENT_REQUESTS)
        );
        while let Some(bytes) = results.try_next().await? {
            on_sent(bytes);
        }
        Ok(())
    }

    /// Returns the size of the blobs.
    async fn send_batch(&self, batch: Vec<Bytes>, content: BlobContent) -> Result<u64, Error> {
        let size = size_of(&batch);
        let packed =
            tokio::task::spawn_blocking(move || pack_blobs(&batch, content)).await.map_err(io::Error::other);
        let body = Bytes::from(packed.flatten().map_err(Error::Read)?);
        let request = || {
            self.request(Method::POST, &["blobs"])
                .header(header::CONTENT_TYPE, ARCHIVE_TYPE)
                .body(body.clone())
        };
        self.client.fetch_bytes(Some(BLOB_TIMEOUT), request).await.map(|_| size)
    }
}

fn size_of(blobs: &[Bytes]) -> u64 {
    blobs.iter().map(|blob| blob.len() as u64).sum()
}

/// Groups blobs so that each group fits in one request.
fn in_batches(blobs: impl Stream<Item = io::Result<Bytes>>) -> impl Stream<Item = io::Result<Vec<Bytes>>> {
    let mut batch = Vec::new();
    let then_end = blobs.map_ok(Some).chain(stream::iter([Ok(None)]));
    then_end.try_filter_map(move |blob| {
        let fits = blob.as_ref().is_some_and(|blob| {
            batch.len() < MAX_BLOBS_IN_BATCH && size_of(&batch) + blob.len() as u64 <= MAX_BLOB_BYTES
        });
        let full = (!fits && !batch.is_empty()).then(|| mem::take(&mut batch));
        batch.extend(blob);
        ready(Ok(full))
    })
}
