//! Turns the replies of the log reader into reads, and decides when a log is complete. A cursor is a byte offset.

use std::{collections::HashMap, time::Duration};

use tolvo_backend::{ClusterError, LogRead, LogRequest};
use tolvo_model::{Cause, Timestamp, status::Ending};

use crate::{
    attempt_files::ExitRecord,
    transport::{LogPosition, Reply},
};

/// How long after its end the log of a job that was killed outright must have stopped growing.
const SETTLE_TIME: Duration = Duration::from_secs(3);

pub(crate) fn position(request: &LogRequest) -> LogPosition {
    LogPosition {
        attempt: request.attempt.name.clone(),
        node: request.node,
        offset: request.cursor.parse().unwrap_or(0),
        has_ended: request.attempt.ending().is_some(),
    }
}

/// What is left of one log after a read.
pub(crate) enum Remainder {
    NothingWasRead,
    ReadToTheEnd,
    /// The read stopped at its limit, or at the end of a segment that is not the last.
    MoreToRead,
}

/// Returns what is left at each of `positions`, from the replies of `FileChannel::read_logs`.
pub(crate) fn remainders(positions: &[LogPosition], replies: &[Reply]) -> Vec<Remainder> {
    let chunks_by_path = Chunk::by_path(replies);
    let remainder_at = |position: &LogPosition| match chunks_by_path.get(position.path().as_str()) {
        None => Remainder::NothingWasRead,
        Some(chunk) if chunk.has_more() => Remainder::MoreToRead,
        Some(_) => Remainder::ReadToTheEnd,
    };
    positions.iter().map(remainder_at).collect()
}

/// Holds the facts about a cluster, and the time, that decide whether a log is complete.
pub(crate) struct LogParser {
    /// The time that a file written on a node may take to become visible on the login host.
    pub(crate) file_visibility: Duration,
    /// Whether the scheduler delivers its message about a job that it killed only after the job has ended.
    pub(crate) kill_message_is_late: bool,
    pub(crate) now: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum Completeness {
    /// More output may come.
    Growing,
    Complete,
    /// No more output will come, although the job printed more than the log has. A read that finds this has no bytes.
    Truncated,
}

impl LogParser {
    /// Returns one result for each request, from the replies of `FileChannel::read_logs`.
    pub(crate) fn parse(
        &self,
        requests: &[&LogRequest],
        replies: &[Reply],
    ) -> Vec<Result<LogRead, ClusterError>> {
        let chunks_by_path = Chunk::by_path(replies);

        let mut reads = Vec::new();
        for request in requests {
            let position = position(request);
            reads.push(match chunks_by_path.get(position.path().as_str()) {
                Some(chunk) => self.read(request, position.offset, chunk),
                None => Ok(LogRead { cursor: request.cursor.to_owned(), ..LogRead::default() }),
            });
        }
        reads
    }

    fn read(
        &self,
        request: &LogRequest,
        requested_offset: u64,
        chunk: &Chunk,
    ) -> Result<LogRead, ClusterError> {
        chunk.reply.require_success()?;
        let completeness = self.completeness(request, chunk);
        let complete = completeness != Completeness::Growing;

        let mut bytes = chunk.bytes.to_vec();
        if let Some(message) = chunk.kill_message().filter(|_| complete) {
            bytes.extend(format!("{message}\n").bytes());
        }
        Ok(LogRead {
            after_gap: chunk.offset > requested_offset || completeness == Completeness::Truncated,
            bytes,
            cursor: chunk.end().to_string(),
            complete,
        })
    }

    /// A log is not complete merely because its job has ended. Over NFS, the end of a job can become visible before the
    /// last of its output does.
    fn completeness(&self, request: &LogRequest, chunk: &Chunk) -> Completeness {
        let Some(ending) = request.attempt.ending() else { return Completeness::Growing };
        if chunk.has_more() {
            return Completeness::Growing;
        }

        let (result, wait) = self.expected_result(request, ending, chunk);
        let Some(wait) = wait else { return result };
        let end_seen_at = request.attempt.observed_at.unwrap_or(ending.at);
        let has_waited = self.now.duration_since(end_seen_at).unsigned_abs() >= wait;
        if chunk.bytes.is_empty() && has_waited { result } else { Completeness::Growing }
    }

    /// For a chunk that reaches the end of the log of an ended job, returns the log's completeness if nothing more
    /// appears, and how long after the job's end more could still appear.
    fn expected_result(
        &self,
        request: &LogRequest,
        ending: &Ending,
        chunk: &Chunk,
    ) -> (Completeness, Option<Duration>) {
        let complete_now = (Completeness::Complete, None);
        let complete_once_settled = (Completeness::Complete, Some(SETTLE_TIME));
        let complete_unless_more_appears = (Completeness::Complete, Some(self.file_visibility));
        let truncated_unless_more_appears = (Completeness::Truncated, Some(self.file_visibility));

        let exit = ExitRecord::parse(chunk.last_status);
        if chunk.rest == Rest::Unwritten || exit.as_ref().is_some_and(|exit| chunk.end() < exit.log_size) {
            return truncated_unless_more_appears;
        }

        let cause = ending.failure().map(|failure| failure.cause);
        let was_killed_at_limit = matches!(cause, Some(Cause::TimeLimit | Cause::OutOfMemory));
        if was_killed_at_limit
            && self.kill_message_is_late
            && request.node == 0
            && chunk.kill_message().is_none()
        {
            return complete_unless_more_appears;
        }
        if exit.is_some() || request.attempt.started_at.is_none() {
            return complete_now;
        }

        // In all remaining cases the job has started, but no record of its exit is visible.
        if request.node > 0 && ending.exit_code != Some(0) {
            // This node was killed because another node had failed, or together with the whole job.
            complete_once_settled
        } else if chunk.last_status.is_empty() {
            // The wrapper never started, or its files have been removed.
            if cause == Some(Cause::Environment) {
                complete_now
            } else if chunk.end() > 0 || ending.exit_code.is_some() {
                truncated_unless_more_appears
            } else {
                complete_unless_more_appears
            }
        } else if ending.exit_code.is_some_and(|code| code <= 128) {
            // The wrapper exited by itself and could not record that, so its last writes to the log may have failed too.
            truncated_unless_more_appears
        } else {
            complete_once_settled
        }
    }
}

/// What follows the bytes of a chunk.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    AnotherSegment,
    /// The wrapper has output that it could not write.
    Unwritten,
}

/// The reply of the shell function `read_log` for one log.
struct Chunk<'a> {
    reply: &'a Reply,
    path: &'a str,
    /// The most that this read was allowed to return.
    max_bytes: usize,
    /// The position of `bytes` in the log.
    offset: u64,
    rest: Rest,
    /// The wrapper's last `start` or `exit` record, which is empty if it has written none.
    last_status: &'a str,
    bytes: &'a [u8],
}

impl<'a> Chunk<'a> {
    fn by_path(replies: &'a [Reply]) -> HashMap<&'a str, Self> {
        replies.iter().filter_map(Self::parse).map(|chunk| (chunk.path, chunk)).collect()
    }

    fn parse(reply: &'a Reply) -> Option<Self> {
        let header_length = memchr::memchr(b'\n', &reply.stdout)?;
        let header = str::from_utf8(&reply.stdout[..header_length]).ok()?;
        let fields: Vec<&str> = header.splitn(5, ' ').collect();
        let [path, max_bytes, offset, rest, last_status] = fields[..] else { return None };

        Some(Self {
            reply,
            path,
            max_bytes: max_bytes.parse().ok()?,
            offset: offset.parse().ok()?,
            rest: match rest {
                "more" => Rest::AnotherSegment,
                "behind" => Rest::Unwritten,
                _ => Rest::Nothing,
            },
            last_status,
            bytes: &reply.stdout[header_length + 1..],
        })
    }

    fn has_more(&self) -> bool {
        self.bytes.len() >= self.max_bytes || self.rest == Rest::AnotherSegment
    }

    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Returns the scheduler's message about killing the job, which the log reader prints on stderr.
    fn kill_message(&self) -> Option<&str> {
        Some(self.reply.stderr.as_str()).filter(|message| !message.is_empty())
    }
}
