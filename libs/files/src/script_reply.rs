//! Parses the reply of a [`FileScript`](crate::FileScript). `select_files.sh` describes the format.

use std::{
    io::{BufRead, Read, Write},
    path::Path,
};

use tolvo_archive::{Entry, EntryError, EntryKind, for_each_entry, read_report};
use tolvo_model::{Digest, FileLocation, kept_files::WorkingFiles};

use crate::{
    error::Error,
    script::{MARKER, MAX_LISTED_FILES},
    stream::{ByteStream, read_blocking},
};

const MAX_LINE_BYTES: u64 = 8 << 10;
const MAX_COPIED_LISTING_BYTES: usize = 4 << 20;
/// The maximum number of problems of each kind. The script itself prints no more than this.
const MAX_PROBLEMS: usize = 100;

/// A file's path and size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedFile {
    pub path: String,
    pub bytes: u64,
}

/// The files that a script has selected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// The directory that the paths are relative to, unless the files are in the file store.
    pub directory: Option<String>,
    /// The files, if a list was requested. There may be fewer of them than `files` counts.
    pub items: Vec<ListedFile>,
    /// The number of selected files.
    pub files: u64,
    /// The total size of the selected files.
    pub bytes: u64,
    /// A digest of the selected files, if the script was asked for one.
    pub digest: Option<Digest>,
    /// The paths or patterns that match no file.
    pub unmatched: Vec<String>,
    /// The error messages about files and directories that cannot be read.
    pub errors: Vec<String>,
    /// Some of the files that were left out to stay within the limits.
    pub too_large: Vec<ListedFile>,
    /// Whether the reply leaves out what the gateway has received before.
    pub is_resumed: bool,
}

impl Listing {
    /// Reads a reply that has no archive.
    pub async fn from_reply(reply: ByteStream) -> Result<Self, Error> {
        read_blocking(reply, |mut reader| Self::read(&mut reader)).await
    }

    /// Reads the lines that come before any archive.
    pub(crate) fn read(reply: &mut impl BufRead) -> Result<Self, Error> {
        while next_line(reply)? != MARKER {}

        let mut listing = Self::default();
        loop {
            let line = next_line(reply)?;
            // An empty line ends the listing.
            let Some((keyword, rest)) = line.split_once(' ') else { return Ok(listing) };
            match keyword {
                "directory" => listing.directory = Some(rest.to_owned()),
                "file" if (listing.items.len() as u64) < MAX_LISTED_FILES => {
                    listing.items.push(parse_file(rest))
                }
                "none" if listing.unmatched.len() < MAX_PROBLEMS => listing.unmatched.push(rest.to_owned()),
                "error" if listing.errors.len() < MAX_PROBLEMS => listing.errors.push(rest.to_owned()),
                "large" if listing.too_large.len() < MAX_PROBLEMS => listing.too_large.push(parse_file(rest)),
                "digest" => listing.digest = rest.parse().ok(),
                "resumed" => listing.is_resumed = true,
                "total" => {
                    let (files, bytes) = rest.split_once(' ').unwrap_or_default();
                    listing.files = files.parse().unwrap_or(0);
                    listing.bytes = bytes.parse().unwrap_or(0);
                }
                _ => {}
            }
        }
    }

    /// Describes the listed directory, which stays in its cluster.
    pub fn into_working_files(self) -> WorkingFiles {
        WorkingFiles {
            location: FileLocation::Cluster,
            directory: self.directory,
            // A directory that cannot be read may hold results, so it counts as a file.
            files: self.files + self.errors.len() as u64,
            bytes: self.bytes,
            expires_at: None,
        }
    }

    /// Adds the files of another node, and puts `prefix` in front of their paths.
    pub(crate) fn merge(&mut self, prefix: &Path, other: Self) {
        let capacity = (MAX_LISTED_FILES as usize).saturating_sub(self.items.len());
        let prefixed =
            |item: ListedFile| ListedFile { path: prefix.join(&item.path).display().to_string(), ..item };
        self.items.extend(other.items.into_iter().take(capacity).map(prefixed));
        self.files = self.files.saturating_add(other.files);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unmatched.retain(|pattern| other.unmatched.contains(pattern));
        self.errors.extend(other.errors);
    }
}

/// Reads a listing, and writes it on unchanged.
pub(crate) fn copy_listing(reply: &mut impl BufRead, output: &mut impl Write) -> Result<Listing, Error> {
    // The script prints empty lines while it computes a digest, so that the reader of `output` does not time out either.
    while next_line(reply)? != MARKER {
        writeln!(output)?;
        output.flush()?;
    }
    let mut text = format!("{MARKER}\n");
    while !text.ends_with("\n\n") {
        if text.len() > MAX_COPIED_LISTING_BYTES {
            return Err(Error::InvalidArchive("the list of files is too long".to_owned()));
        }
        text.extend([next_line(reply)?.as_str(), "\n"]);
    }
    output.write_all(text.as_bytes())?;
    Listing::read(&mut text.as_bytes())
}

fn next_line(reply: &mut impl BufRead) -> Result<String, Error> {
    let mut line = Vec::new();
    reply.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    line.pop().ok_or_else(|| Error::InvalidArchive("the list of files is truncated".to_owned()))?;
    Ok(String::from_utf8_lossy(&line).into_owned())
}

/// Parses `SIZE PATH`.
fn parse_file(text: &str) -> ListedFile {
    let (size, path) = text.split_once(' ').unwrap_or_default();
    ListedFile { path: path.strip_prefix("./").unwrap_or(path).to_owned(), bytes: size.parse().unwrap_or(0) }
}

/// Calls `visit` for each file of the archives that follow a [`Listing`], and returns the errors that `tar` printed.
/// The script always ends with a report of those errors, so a reply without that report is truncated.
pub(crate) fn read_archives(
    reply: impl Read,
    mut visit: impl FnMut(&mut Entry, &Path, Result<EntryKind, EntryError>) -> Result<(), tolvo_archive::Error>,
) -> Result<Vec<String>, Error> {
    let mut report = None;
    for_each_entry(reply, |entry, path, kind| {
        if path != Path::new(MARKER) {
            return visit(entry, path, kind);
        }
        report = Some(read_report(entry)?);
        Ok(())
    })?;
    report.ok_or_else(|| Error::InvalidArchive("the archive of the files is truncated".to_owned()))
}
