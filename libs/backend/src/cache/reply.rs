//! Parses what `tolvo_cache` prints.

use std::{collections::HashMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use tolvo_model::{Digest, size_limits::limit_message};

use crate::{ClusterError, ClusterErrorKind};

const FIRST_LINE: &[u8] = b"tolvo-cache-reply";

/// The lines of a command that has succeeded.
pub(super) struct CacheReply(Vec<Vec<u8>>);

impl CacheReply {
    /// A command that has failed gives an error of the kind `Rejected`.
    pub(super) fn parse(output: &[u8]) -> Result<Self, ClusterError> {
        let mut lines = output.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        if !lines.any(|line| line == FIRST_LINE) {
            let error = ClusterError::new(
                ClusterErrorKind::Rejected,
                "the cache directory cannot be created or entered",
            );
            return Err(error.with_source(limit_message(String::from_utf8_lossy(output))));
        }

        let reply = Self(lines.map(<[u8]>::to_vec).collect());
        if reply.has_line("ok") {
            return Ok(reply);
        }
        // The text may name a user's files, which a viewer must not see, so only the cause at its end is for users.
        let first_error = reply.0.first().map(|line| String::from_utf8_lossy(line)).unwrap_or_default();
        let cause = first_error.rsplit(": ").next().unwrap_or_default();
        Err(ClusterError::new(ClusterErrorKind::Rejected, limit_message(cause))
            .with_source(first_error.into_owned()))
    }

    pub(super) fn has_line(&self, text: &str) -> bool {
        self.0.iter().any(|line| line == text.as_bytes())
    }

    /// Lists each entry's name and the id of its files, the most recently used first.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, Digest)> {
        self.0.iter().filter_map(|line| {
            let (name, id) = str::from_utf8(line).ok()?.strip_prefix("entry ")?.split_once(' ')?;
            Some((name, id.parse().ok()?))
        })
    }

    pub(super) fn file_sizes(&self) -> HashMap<PathBuf, u64> {
        let parse = |line: &Vec<u8>| {
            let mut fields = line.strip_prefix(b"file ")?.splitn(2, |byte| *byte == b' ');
            let size = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
            Some((OsStr::from_bytes(fields.next()?.strip_prefix(b"./")?).into(), size))
        };
        self.0.iter().filter_map(parse).collect()
    }
}
