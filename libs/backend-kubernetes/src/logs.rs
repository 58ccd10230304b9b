//! Follows the logs of pods.
//!
//! A stream stays open while its pod runs. Reading later would lose output, because a deleted pod's log is deleted
//! with it, and a request for a rotated log returns only the newest file.

mod decoder;
mod notices;
mod stream;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc::error::TryRecvError,
    time::{Instant, sleep},
};
use tolvo_backend::{LogRead, LogRequest, PollSchedule};
use tolvo_model::{AttemptName, State, Timestamp, record::Attempt};

use self::{
    decoder::Cursor,
    stream::{LogStream, MAX_BUFFERED_CHUNKS},
};
use crate::{error::ApiError, namespace::Namespace};

const REOPEN_DELAY: Duration = Duration::from_secs(1);
/// After a job has ended, how long its stream may take to end by itself.
const STREAM_END_TIMEOUT: Duration = Duration::from_secs(5);
/// After a job has ended, how long a log that cannot be read is retried. Its node may have died.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a follower is kept after the engine last asked for its log. The engine may be unable to store the output
/// for a while, and the output of a deleted pod is nowhere else.
const FOLLOWER_TTL: Duration = Duration::from_secs(600);
const COMPLETE_FOLLOWER_TTL: Duration = Duration::from_secs(60);
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);
const ATTACH_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The followers of all logs that the engine is copying from one cluster.
pub(crate) struct LogFollowers {
    schedule: Arc<PollSchedule>,
    /// The followers, by attempt and rank.
    followers: Mutex<HashMap<(AttemptName, u32), Follower>>,
    next_expiry_check: Mutex<Instant>,
}

impl LogFollowers {
    pub(crate) fn new(schedule: Arc<PollSchedule>) -> Self {
        Self { schedule, followers: Mutex::default(), next_expiry_check: Mutex::new(Instant::now()) }
    }

    /// Returns the output that has arrived, without waiting.
    pub(crate) fn read(
        &self,
        requests: &[LogRequest],
        namespace_of: impl Fn(&Attempt) -> Namespace,
    ) -> Vec<LogRead> {
        let mut followers = self.followers.lock();
        let now = Instant::now();

        let mut reads = Vec::new();
        for request in requests {
            let follower = followers.entry((request.attempt.name.clone(), request.node)).or_default();
            let open = |cursor| {
                LogStream::open(namespace_of(request.attempt), request, cursor, self.schedule.clone())
            };
            reads.push(follower.read(request, open));
            follower.read_at = Some(now);

            // Only an open stream signals new output.
            if follower.stream.is_none() {
                self.schedule.logs_grew.ask_again(request.attempt.name.clone());
            }
        }

        let mut next_expiry_check = self.next_expiry_check.lock();
        if *next_expiry_check <= now {
            *next_expiry_check = now + COMPLETE_FOLLOWER_TTL;
            followers.retain(|_, follower| !follower.has_expired(now));
        }
        reads
    }

    /// Waits briefly until all streams of a running attempt are open. Call this before its pods are deleted.
    pub(crate) async fn wait_until_attached(&self, attempt: &Attempt) {
        let deadline = Instant::now() + ATTACH_TIMEOUT;
        while attempt.state() == State::Running && !self.is_attached(attempt) && Instant::now() < deadline {
            sleep(ATTACH_POLL_INTERVAL).await;
        }
    }

    fn is_attached(&self, attempt: &Attempt) -> bool {
        let followers = self.followers.lock();
        (0..attempt.assignment.ranks).all(|rank| {
            let follower = followers.get(&(attempt.name.clone(), rank));
            follower.and_then(|follower| follower.stream.as_ref()).is_some_and(LogStream::is_attached)
        })
    }
}

/// Follows the log of one rank of an attempt, and reopens its stream when needed.
#[derive(Default)]
struct Follower {
    stream: Option<LogStream>,
    reopen_at: Option<Instant>,
    /// The cursor that the previous read was asked for.
    last_request_cursor: String,
    /// The result of the previous read. It is returned again if the engine could not store it.
    last_read: LogRead,
    /// When a stream first failed after the job had ended.
    failing_since: Option<Instant>,
    read_at: Option<Instant>,
}

impl Follower {
    fn has_expired(&self, now: Instant) -> bool {
        let is_done = self.last_read.complete && self.last_read.bytes.is_empty();
        let ttl = if is_done { COMPLETE_FOLLOWER_TTL } else { FOLLOWER_TTL };
        self.read_at.is_none_or(|read_at| read_at + ttl < now)
    }

    fn read(&mut self, request: &LogRequest, open: impl FnOnce(Cursor) -> LogStream) -> LogRead {
        if request.cursor != self.last_read.cursor {
            if request.cursor == self.last_request_cursor && !self.last_read.cursor.is_empty() {
                return self.last_read.clone();
            }
            // Another replica has copied part of the log in the meantime, so the stream is at the wrong position.
            self.stream = None;
        }

        let attempt = request.attempt;
        let mut read = LogRead { cursor: request.cursor.to_owned(), ..LogRead::default() };
        let result = self.drain_stream(&mut read);
        if attempt.ending().is_some() {
            self.bring_to_end(attempt, result, &mut read);
        }

        if self.stream.is_none() && !read.complete && self.should_open(attempt) {
            self.stream = Some(open(Cursor::parse(&read.cursor)));
            self.reopen_at = Some(Instant::now() + REOPEN_DELAY);
        }
        self.last_request_cursor = request.cursor.to_owned();
        self.last_read = read.clone();
        read
    }

    /// Appends the chunks that the stream has delivered to `read`, and returns the stream's error if it has failed.
    fn drain_stream(&mut self, read: &mut LogRead) -> Result<(), ApiError> {
        for _ in 0..MAX_BUFFERED_CHUNKS {
            let Some(stream) = &mut self.stream else { break };
            match stream.chunks.try_recv() {
                Ok(Ok(chunk)) => {
                    // Only the first chunk of a stream can follow a gap, so the gap is at the start of `read`.
                    read.after_gap |= chunk.after_gap;
                    read.bytes.extend(chunk.bytes);
                    read.cursor = chunk.cursor;
                    read.complete = chunk.complete;
                }
                Ok(Err(error)) => {
                    self.stream = None;
                    return Err(error);
                }
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.stream = None,
            }
        }
        Ok(())
    }

    /// Makes sure that the log of an ended attempt is completed, even if its stream keeps failing or never ends.
    fn bring_to_end(&mut self, attempt: &Attempt, stream_result: Result<(), ApiError>, read: &mut LogRead) {
        if let Err(error) = stream_result {
            tracing::debug!(attempt = %attempt.name, %error, "the end of a log cannot be read");
            let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
            if failing_for > RETRY_TIMEOUT && read.bytes.is_empty() {
                read.after_gap = true;
                read.complete = true;
            }
        }

        let is_overdue =
            attempt.observed_at.is_none_or(|ended_at| ended_at + STREAM_END_TIMEOUT < Timestamp::now());
        self.stream.take_if(|stream| is_overdue && !stream.is_final && read.bytes.is_empty());
    }

    fn should_open(&self, attempt: &Attempt) -> bool {
        let is_first_try_after_end = attempt.ending().is_some() && self.failing_since.is_none();
        let is_due = is_first_try_after_end || self.reopen_at.is_none_or(|time| time <= Instant::now());
        // In an attempt with several pods, one may be running while the attempt still waits for the others.
        let may_have_output = attempt.state() >= State::Running
            || (attempt.assignment.ranks > 1 && attempt.started_at.is_some());
        is_due && may_have_output
    }
}
