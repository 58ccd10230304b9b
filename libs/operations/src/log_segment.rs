//! A run of bytes from a job's log, and how it is read from the store.

use bytes::Bytes;
use tolvo_store::{Error, LogKey, LogPosition, Store};

/// Consecutive bytes of a job's output.
#[derive(Default)]
pub struct LogSegment {
    /// The position of the first byte in the whole log.
    pub offset: u64,
    /// How many bytes before these were asked for, but have been dropped by the store.
    pub skipped: u64,
    pub bytes: Bytes,
    /// The size of the whole log so far.
    pub size: u64,
    /// Whether the log has stopped growing.
    pub is_closed: bool,
}

impl LogSegment {
    /// The position just after the last byte.
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Whether no more bytes will ever follow these.
    pub fn is_last(&self) -> bool {
        self.is_closed && self.end() >= self.size
    }

    pub(crate) async fn read(store: &Store, log: &LogKey, from: u64) -> Result<Self, Error> {
        // The position is read first. If it says that the log is complete, the read after it misses nothing.
        let LogPosition { size, complete: is_closed, .. } = log_position(store, log).await?;
        if !is_closed && let Err(error) = store.announce_log_reader(log).await {
            tracing::debug!(%error, "cannot announce that a log is being read");
        }
        if from >= size {
            return Ok(Self { offset: from, skipped: 0, bytes: Bytes::new(), size, is_closed });
        }

        // An empty chunk means that the store has dropped everything from here to the end.
        let chunk = store.read_log(log, from).await?;
        let offset = if chunk.bytes.is_empty() { size } else { chunk.offset };
        Ok(Self { offset, skipped: offset - from, bytes: chunk.bytes.into(), size, is_closed })
    }

    /// Returns the bytes from `offset` on, or `None` if that position is outside these bytes.
    pub(crate) fn slice_from(&self, offset: u64) -> Option<Self> {
        let start = usize::try_from(offset.checked_sub(self.offset)?).ok()?;
        (start <= self.bytes.len()).then(|| Self {
            offset,
            skipped: 0,
            bytes: self.bytes.slice(start..),
            ..*self
        })
    }
}

pub(crate) async fn log_position(store: &Store, log: &LogKey) -> Result<LogPosition, Error> {
    Ok(store.log_positions(std::slice::from_ref(log)).await?.pop().unwrap_or_default())
}
