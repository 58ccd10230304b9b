//! Builds the listing or the archive that a user downloads, from a cluster's replies or from stored archives.

use std::{
    future::ready,
    io::{self, BufWriter, Write},
    path::{Component, Path, PathBuf},
};

use flate2::{Compression, bufread::MultiGzDecoder};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio::sync::mpsc;
use tolvo_archive::{
    ArchiveWriter, Attributes, Entry, EntryError, EntryKind, Layout, Omissions, for_each_entry,
};

use crate::{
    error::Error,
    script::MAX_LISTED_FILES,
    script_reply::{ListedFile, Listing, read_archives},
    store::ArchiveIndex,
    stream::{
        BlockingReader, ByteStream, CHUNK_SIZE, blocking_reader, blocking_writer, read_blocking, run_blocking,
    },
};

/// One part of a download.
pub struct Source {
    /// The directory inside the download that this part's files go in.
    pub prefix: PathBuf,
    pub content: Content,
}

/// Where the files of a [`Source`] come from.
pub enum Content {
    /// What a [`FileScript`](crate::FileScript) prints. The script has applied the user's paths already.
    ScriptReply(ByteStream),
    /// A `.tar.gz` archive from the file store.
    Stored(ByteStream),
    /// The files belong in the download but are unavailable, for this reason.
    Missing(String),
}

/// Returns the directory of a download that holds a node's files. Every node but the first gets a directory
/// of its own, because each pod has its own disk.
pub fn node_directory(node: u32) -> PathBuf {
    if node == 0 { PathBuf::new() } else { format!("tolvo-node-{node}").into() }
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// Returns whether `paths` ask for a job's whole working directory.
pub fn selects_everything(paths: &[String]) -> bool {
    paths.is_empty() || paths.iter().any(|path| is_top_directory(path))
}

fn is_top_directory(path: &str) -> bool {
    Path::new(path).components().all(|part| part == Component::CurDir)
}

/// Returns the paths that are reported if they match no file. `.` is not one of them, because nothing is missing from
/// the download of an empty directory.
fn paths_that_must_match(paths: &[String]) -> Vec<String> {
    paths.iter().filter(|path| !is_top_directory(path)).cloned().collect()
}

/// Selects files by the paths and patterns that a user gave, and tracks which of those have not matched.
pub(crate) struct PathFilter {
    /// Each pattern as the user wrote it, and compiled.
    patterns: Vec<(String, Gitignore)>,
    pub(crate) unmatched: Vec<String>,
    selects_everything: bool,
}

impl PathFilter {
    pub(crate) fn new(paths: &[String]) -> Self {
        let compile = |path: &String| {
            let mut builder = GitignoreBuilder::new("");
            let relative: PathBuf =
                Path::new(path).components().filter(|part| part.as_os_str() != ".").collect();
            // An error is ignored, because a name that is not a valid pattern still matches itself.
            let _ = builder.add_line(None, &format!("/{}", relative.display()));
            (path.clone(), builder.build().unwrap_or_else(|_| Gitignore::empty()))
        };
        Self {
            patterns: paths.iter().map(compile).collect(),
            unmatched: paths_that_must_match(paths),
            selects_everything: selects_everything(paths),
        }
    }

    pub(crate) fn selects(&mut self, path: &Path) -> bool {
        let mut is_selected = self.selects_everything;
        for (text, pattern) in &self.patterns {
            let is_inside = Path::new(".").join(path).starts_with(Path::new(".").join(text));
            let matches =
                || path.is_relative() && pattern.matched_path_or_any_parents(path, false).is_ignore();
            if is_inside || matches() {
                self.unmatched.retain(|other| other != text);
                is_selected = true;
            }
        }
        is_selected
    }
}

/// Lists the files of `sources` that `paths` select. If there are no paths, it lists them all.
pub async fn list(sources: Vec<Source>, paths: &[String]) -> Result<Listing, Error> {
    let mut listing = Listing { unmatched: paths_that_must_match(paths), ..Listing::default() };
    for Source { prefix, content } in sources {
        match content {
            Content::ScriptReply(reply) => {
                let part = Listing::from_reply(reply).await?;
                listing.directory = listing.directory.or_else(|| part.directory.clone());
                listing.merge(&prefix, part);
            }
            Content::Stored(archive) => {
                let filter = PathFilter::new(paths);
                let part = read_blocking(archive, move |reader| list_stored(reader, &prefix, filter)).await?;
                listing.merge(Path::new(""), part);
            }
            Content::Missing(reason) => listing.errors.push(reason),
        }
    }

    listing.items.sort_by(|first, second| first.path.cmp(&second.path));
    Ok(listing)
}

/// Like [`list`], for an archive whose index has been read.
pub fn list_indexed(index: &ArchiveIndex, paths: &[String]) -> Listing {
    let mut filter = PathFilter::new(paths);
    let selected = index.files.iter().filter(|(path, _)| filter.selects(Path::new(path)));
    let mut items: Vec<_> =
        selected.map(|(path, file)| ListedFile { path: path.clone(), bytes: file.size }).collect();
    items.sort_by(|first, second| first.path.cmp(&second.path));
    let bytes = items.iter().map(|item| item.bytes).sum();
    Listing { files: items.len() as u64, bytes, items, unmatched: filter.unmatched, ..Listing::default() }
}

fn list_stored(archive: BlockingReader, prefix: &Path, mut filter: PathFilter) -> Result<Listing, Error> {
    let mut listing = Listing::default();
    let mut omissions = Omissions::default();
    for_each_entry(MultiGzDecoder::new(archive), |entry, path, _| {
        let path_in_download = prefix.join(path);
        if omissions.read_if_list(entry, path)? || !filter.selects(&path_in_download) {
            return Ok(());
        }

        listing.files += 1;
        listing.bytes += entry.size();
        if listing.files <= MAX_LISTED_FILES {
            let path = path_in_download.display().to_string();
            listing.items.push(ListedFile { path, bytes: entry.size() });
        }
        Ok(())
    })?;

    Ok(Listing { unmatched: filter.unmatched, errors: omissions.into_lines(), ..listing })
}

/// The [`Content`] of a source, in the form that the blocking thread can read.
enum BlockingContent {
    ScriptReply(BlockingReader),
    Stored(BlockingReader),
    Missing(String),
}

/// Streams the files of `sources` that `paths` select as one `.tar.gz` archive.
///
/// Each source is opened only after the one before it has been read. If anything is left out, the archive ends
/// with the file [`tolvo_archive::OMISSIONS_FILE`].
pub fn archive(
    sources: impl Stream<Item = Result<Source, Error>> + Send + 'static,
    paths: &[String],
) -> ByteStream {
    let (writer, written) = blocking_writer();
    let (sender, mut parts) = mpsc::channel::<(PathBuf, BlockingContent)>(1);
    let filter = PathFilter::new(paths);

    let write = run_blocking(move || {
        let mut repacker = Repacker::new(BufWriter::with_capacity(CHUNK_SIZE, writer), filter);
        while let Some((prefix, part)) = parts.blocking_recv() {
            repacker.add(&prefix, part)?;
        }
        repacker.finish()
    });
    let feed = sources.try_for_each(move |source| feed_source(source, sender.clone()));

    // Polling this future drives both sides. It yields an item only if one of them fails.
    let failure = async move {
        let (feed_result, write_result) = tokio::join!(feed, write);
        let error = feed_result.and(write_result).err()?;
        Some(Err(io::Error::other(error)))
    };
    stream::select(written, stream::once(failure).filter_map(ready)).boxed()
}

/// Passes one source to the thread that writes the archive, and feeds it the source's bytes.
async fn feed_source(source: Source, parts: mpsc::Sender<(PathBuf, BlockingContent)>) -> Result<(), Error> {
    // A failure to send is ignored, because a writer that has stopped reports its own error.
    let Source { prefix, content } = source;
    match content {
        Content::ScriptReply(bytes) => {
            let (reader, feed) = blocking_reader(bytes);
            let _ = parts.send((prefix, BlockingContent::ScriptReply(reader))).await;
            feed.await
        }
        Content::Stored(bytes) => {
            let (reader, feed) = blocking_reader(bytes);
            let _ = parts.send((prefix, BlockingContent::Stored(reader))).await;
            feed.await
        }
        Content::Missing(reason) => {
            let _ = parts.send((prefix, BlockingContent::Missing(reason))).await;
            Ok(())
        }
    }
}

/// Copies the selected entries of several sources into one archive.
struct Repacker<W: Write> {
    archive: ArchiveWriter<W>,
    filter: PathFilter,
    omissions: Omissions,
}

impl<W: Write> Repacker<W> {
    fn new(destination: W, filter: PathFilter) -> Self {
        Self {
            archive: ArchiveWriter::new(destination, Compression::fast()),
            filter,
            omissions: Omissions::default(),
        }
    }

    fn add(&mut self, prefix: &Path, content: BlockingContent) -> Result<(), Error> {
        match content {
            BlockingContent::ScriptReply(reply) => self.add_script_reply(prefix, reply)?,
            BlockingContent::Stored(archive) => self.add_stored(prefix, archive)?,
            BlockingContent::Missing(reason) => self.omissions.add(reason),
        }
        Ok(())
    }

    fn add_script_reply(&mut self, prefix: &Path, mut reply: BlockingReader) -> Result<(), Error> {
        let listing = Listing::read(&mut reply)?;
        self.filter.unmatched.retain(|path| listing.unmatched.contains(path));
        for error in listing.errors {
            self.omissions.add(error);
        }
        for file in listing.too_large {
            self.omissions.add_file(&prefix.join(file.path), "is over the limit of files in one download");
        }

        let mut layout = Layout::default();
        let tar_errors =
            read_archives(reply, |entry, path, kind| self.copy(&mut layout, entry, prefix, path, kind))?;
        for error in tar_errors {
            self.omissions.add(error);
        }
        Ok(())
    }

    fn add_stored(&mut self, prefix: &Path, archive: BlockingReader) -> Result<(), Error> {
        let mut layout = Layout::default();
        let mut stored_omissions = Omissions::default();
        for_each_entry(MultiGzDecoder::new(archive), |entry, path, kind| {
            if !stored_omissions.read_if_list(entry, path)? && self.filter.selects(&prefix.join(path)) {
                self.copy(&mut layout, entry, prefix, path, kind)?;
            }
            Ok(())
        })?;

        // The stored omissions matter only to a download of everything. If the user named a path that was not
        // stored, that path is reported as matching no file.
        if self.filter.selects_everything {
            for line in stored_omissions.into_lines() {
                self.omissions.add(line);
            }
        }
        Ok(())
    }

    fn copy(
        &mut self,
        layout: &mut Layout,
        entry: &mut Entry,
        prefix: &Path,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
    ) -> Result<(), tolvo_archive::Error> {
        match layout.add_under(prefix, path, kind) {
            Ok((path, kind)) => self.archive.append(&path, &kind, Attributes::of(entry), entry)?,
            Err(error) => self.omissions.add_file(&prefix.join(path), error),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(), Error> {
        for path in &self.filter.unmatched {
            self.omissions.add(format!("`{path}` matches no file that the job left"));
        }
        self.omissions.write_to(&mut self.archive)?;
        Ok(self.archive.finish()?.flush()?)
    }
}
