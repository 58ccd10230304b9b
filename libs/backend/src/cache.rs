//! Copies sets of files into an account's cache on a cluster, and sends only what that cache lacks.
//!
//! `cache.sh` is the side that runs on the cluster, and describes the cache's layout.

mod reply;

use std::{
    collections::{BTreeSet, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::timeout;
use tolvo_files::{ByteStream, Difference, EntryKind, Modes, TarOptions, TransferProgress};
use tolvo_model::ByteSize;

use self::reply::CacheReply;
use crate::{CacheEntry, ClusterError, ClusterErrorKind, Layer, LayerKind};

/// The shell functions of the cache. `tolvo_cache COMMAND ARGUMENT...` calls them.
pub const CACHE_FUNCTIONS: &str = include_str!("cache.sh");
pub const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::from_gib(50);

/// How long a command may go on without reading or printing. Removing or linking a million files takes minutes.
const IDLE_TIMEOUT: Duration = Duration::from_mins(30);
const MAX_REPLY_BYTES: usize = 256 << 20;
/// A new tree is compared with this many of the most recently used entries.
const MAX_BASE_CANDIDATES: usize = 4;
const MIB: u64 = 1 << 20;

/// Runs `tolvo_cache` in one account's cache directory.
#[async_trait]
pub trait CacheHost: Send + Sync {
    /// Runs a command that ends at once, and returns what it prints.
    async fn call(&self, arguments: Vec<String>) -> Result<Vec<u8>, ClusterError>;

    /// Runs a command that may take long, and streams what it prints. The reader sets the timeout.
    async fn stream(
        &self,
        arguments: Vec<String>,
        input: Option<ByteStream>,
    ) -> Result<ByteStream, ClusterError>;
}

/// How the files of a cache are kept from being changed by a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    /// Data sets have no write permission.
    Permissions,
    /// Jobs get read-only mounts, and may run as any user, so all users may change and remove the files otherwise.
    Mounts,
}

pub struct Cache<'a> {
    pub host: &'a dyn CacheHost,
    pub size_limit: ByteSize,
    pub protection: Protection,
}

/// An entry that is being filled.
struct Transfer<'a> {
    layer: &'a Layer,
    token: String,
    /// The entries that need not be sent.
    present: HashSet<PathBuf>,
    present_bytes: u64,
}

impl Transfer<'_> {
    fn directory(&self) -> String {
        format!("{}.{}", self.layer.entry(), self.token)
    }
}

fn arguments<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

fn kibibytes(bytes: u64) -> String {
    bytes.div_ceil(1024).to_string()
}

impl Cache<'_> {
    /// Makes sure that the cache has the layer's files. Returns the names of the entries that it had before.
    pub async fn fill(
        &self,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<BTreeSet<String>, ClusterError> {
        let entry = layer.entry();
        let listing = CacheReply::parse(&self.host.call(arguments(["list", entry.as_str()])).await?)?;
        let names = listing.entries().map(|(name, _)| name.to_owned()).collect();
        if listing.has_line("ready") {
            return Ok(names);
        }

        let token = format!("{:08x}", rand::random::<u32>());
        let mut transfer = Transfer { layer, token, present: HashSet::new(), present_bytes: 0 };
        let base = find_base(layer, &listing).await?;
        let base_name = base.as_ref().map_or("", |(name, _)| name.as_str());
        let limit = kibibytes(self.size_limit.bytes());
        let size = kibibytes(layer.files.size);
        let begun = self
            .run(arguments(["begin", entry.as_str(), &transfer.token, &limit, &size, base_name]), None)
            .await?;

        if begun.has_line("ready") {
            return Ok(names);
        } else if begun.has_line("resumed") {
            self.resume(&mut transfer, &begun, progress).await?;
        } else {
            if let Some((base, difference)) = base {
                self.start_from(&mut transfer, &base, difference).await?;
            }
            progress.start(transfer.present_bytes);
        }
        self.send_rest(transfer, progress).await?;
        Ok(names)
    }

    /// Keeps entries until the attempt is released.
    pub async fn hold(&self, attempt: &str, entries: Vec<CacheEntry>) -> Result<(), ClusterError> {
        let mut command = arguments(["hold", attempt]);
        command.extend(entries.iter().map(ToString::to_string));
        CacheReply::parse(&self.host.call(command).await?).map(drop)
    }

    /// Removes the unused entries that are old, or that the cache has no room for.
    pub async fn evict(&self) -> Result<(), ClusterError> {
        self.run(arguments(["evict", &kibibytes(self.size_limit.bytes()), "0"]), None).await.map(drop)
    }

    /// Finds the files that an earlier transfer has completed, and completes the large one that it broke off in.
    async fn resume(
        &self,
        transfer: &mut Transfer<'_>,
        begun: &CacheReply,
        progress: &Arc<TransferProgress>,
    ) -> Result<(), ClusterError> {
        let sizes = begun.file_sizes();
        let mut begun_files = Vec::new();
        for entry in
            transfer.layer.files.entries().await?.into_iter().filter(|entry| entry.kind == EntryKind::File)
        {
            match sizes.get(&entry.path) {
                Some(size) if *size == entry.attributes.size => {
                    transfer.present_bytes += size;
                    transfer.present.insert(entry.path);
                }
                Some(size) if (MIB..entry.attributes.size).contains(size) => {
                    transfer.present_bytes += size / MIB * MIB;
                    begun_files.push((entry, size / MIB));
                }
                _ => {}
            }
        }

        progress.start(transfer.present_bytes);
        for (entry, mebibytes) in begun_files {
            let Some(path) = entry.path.to_str() else { continue };
            let size = entry.attributes.size.to_string();
            let command = arguments(["append", &transfer.directory(), path, &mebibytes.to_string(), &size]);
            let rest = transfer.layer.files.read_file(entry.path.clone(), mebibytes * MIB);
            self.run(command, Some(progress.count(rest))).await?;
            transfer.present.insert(entry.path);
        }
        Ok(())
    }

    async fn start_from(
        &self,
        transfer: &mut Transfer<'_>,
        base: &CacheEntry,
        difference: Difference,
    ) -> Result<(), ClusterError> {
        let mut outdated = Vec::new();
        for path in &difference.outdated {
            outdated.extend(Path::new(".").join(path).as_os_str().as_encoded_bytes());
            outdated.push(0);
        }
        let input = stream::iter([Ok(outdated.into())]).boxed();
        if self
            .run(arguments(["link", &transfer.directory(), base.as_str()]), Some(input))
            .await?
            .has_line("linked")
        {
            transfer.present = difference.unchanged;
            transfer.present_bytes = difference.unchanged_bytes;
        }
        Ok(())
    }

    async fn send_rest(
        &self,
        transfer: Transfer<'_>,
        progress: &Arc<TransferProgress>,
    ) -> Result<(), ClusterError> {
        let layer = transfer.layer;
        let is_read_only = layer.kind == LayerKind::Data && self.protection == Protection::Permissions;
        let directory = PathBuf::from(transfer.directory());
        let archive = layer.files.tar(TarOptions {
            directory: directory.join("files"),
            modes: Modes { directory: 0o777, file: if is_read_only { 0o444 } else { 0o666 } },
            skipped: transfer.present,
            end_marker: directory.join("complete"),
        });

        let size = kibibytes(layer.files.size);
        let mode = if is_read_only { "read-only" } else { "" };
        let command = arguments([
            "unpack",
            layer.entry().as_str(),
            &transfer.token,
            &size,
            layer.files.id.as_str(),
            mode,
        ]);
        self.run(command, Some(progress.count(archive))).await.map(drop)
    }

    /// Runs a command for as long as it makes progress. If its input fails, that is the error.
    async fn run(&self, command: Vec<String>, input: Option<ByteStream>) -> Result<CacheReply, ClusterError> {
        let read = Arc::new(TransferProgress::default());
        let input_error = Arc::new(Mutex::new(None));
        let slot = input_error.clone();
        let input = input.map(|input| {
            let keep_error = move |error: io::Error| {
                let copy = io::Error::other(error.to_string());
                *slot.lock() = Some(error);
                copy
            };
            read.count(input).map_err(keep_error).boxed()
        });

        let output = async {
            let mut output = self.host.stream(command, input).await?;
            let mut printed = Vec::new();
            loop {
                let read_before = read.sent();
                match timeout(IDLE_TIMEOUT, output.try_next()).await {
                    Ok(Ok(Some(chunk))) if printed.len() < MAX_REPLY_BYTES => printed.extend(chunk),
                    Ok(Ok(_)) => return CacheReply::parse(&printed),
                    Ok(Err(error)) => {
                        return Err(ClusterError::new(
                            ClusterErrorKind::Unreachable,
                            "the transfer was interrupted",
                        )
                        .with_source(error));
                    }
                    Err(_) if read.sent() > read_before => {}
                    Err(_) => {
                        return Err(ClusterError::new(
                            ClusterErrorKind::Timeout,
                            "the transfer has timed out",
                        ));
                    }
                }
            }
        };
        let result = output.await;
        let input_error = input_error.lock().take();
        input_error
            .map_or(result, |error| Err(error.downcast().unwrap_or_else(tolvo_files::Error::Io).into()))
    }
}

/// Returns the entry that has the most of the layer's files already, with what differs.
async fn find_base(
    layer: &Layer,
    listing: &CacheReply,
) -> Result<Option<(CacheEntry, Difference)>, ClusterError> {
    if !layer.files.is_tree() {
        return Ok(None);
    }
    let comparable = listing.entries().filter_map(|(name, id)| {
        let entry = layer.scope.entry(layer.kind.as_str(), &id);
        (entry.as_str() == name && id != layer.files.id).then_some((entry, id))
    });
    let candidates: Vec<_> = comparable.take(MAX_BASE_CANDIDATES).collect();

    let mut best: Option<(CacheEntry, Difference)> = None;
    for (entry, id) in candidates {
        let Some(other) = layer.files.find_related(&id).await? else { continue };
        // The other tree may be removed at any time, which only means that more is sent.
        let Ok(difference) = layer.files.difference_from(&other).await else { continue };
        let has_nearly_all = difference.unchanged_bytes >= layer.files.size / 10 * 9;
        if difference.unchanged_bytes > best.as_ref().map_or(0, |(_, best)| best.unchanged_bytes) {
            best = Some((entry, difference));
            if has_nearly_all {
                break;
            }
        }
    }
    Ok(best)
}
