//! Copies output into the store while jobs run, and until it is whole.

use std::time::Duration;

use futures::future::try_join_all;
use tolvo_backend::{LogRead, LogRequest};
use tolvo_model::{Fact, State, WrapUp};
use tolvo_store::{Error, LogKey, LogPosition};

use super::{Entry, Leader};
use crate::{IDLE, or_log};

const GAP_MARK: &[u8] = b"\n[tolvo: output is missing here; the cluster dropped it before it was copied]\n";
/// A read this large suggests that more is waiting.
const BACKLOG_BYTES: usize = 64 * 1024;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// What a round found, from least to most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    NoLogs,
    Failure,
    UpToDate,
    Backlog,
}

impl Leader<'_> {
    pub(super) async fn keep_copying_logs(&self) {
        let hints = self.backend.hints();
        let mut changes = self.subscribe();
        loop {
            match or_log("copy logs", self.copy_logs().await).unwrap_or(Found::Failure) {
                Found::NoLogs => changes.changed(IDLE).await,
                Found::Failure => tokio::time::sleep(AFTER_FAILURE).await,
                Found::UpToDate => {
                    drop(tokio::time::timeout(hints.read_logs_every, hints.logs_grew.notified()).await)
                }
                Found::Backlog => {}
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn copy_logs(&self) -> Result<Found, Error> {
        let records = self.followed().await?;
        let mut open = self.entries(&records);
        open.retain(|Entry { attempt, .. }| {
            let may_have_output = attempt.started_at.is_some() || attempt.state() > State::Pending;
            attempt.wrap_up == WrapUp::CopyLog && may_have_output
        });
        if open.is_empty() {
            return Ok(Found::NoLogs);
        }
        let key = |it: &Entry| LogKey {
            job: it.job.clone(),
            task: it.task.index,
            attempt: it.attempt.number,
            node: 0,
        };
        let keys: Vec<LogKey> = open.iter().map(key).collect();
        let positions = self.store.log_positions(&keys).await?;
        let requests: Vec<LogRequest> = open
            .iter()
            .zip(&positions)
            .map(|(it, from)| LogRequest { attempt: it.attempt, cursor: &from.cursor })
            .collect();
        let reads = self.backend.read_logs(&requests).await;

        let logs = open.iter().zip(keys.iter().zip(&positions));
        let found = try_join_all(logs.zip(reads).map(|((entry, (key, from)), read)| async move {
            match read {
                Ok(read) => self.store_read(entry, key, from, read).await,
                Err(error) => {
                    tracing::debug!(job = %entry.job, %error, "cannot read a log");
                    Ok(Found::Failure)
                }
            }
        }));
        Ok(found.await?.into_iter().max().unwrap_or(Found::NoLogs))
    }

    async fn store_read(
        &self,
        entry: &Entry<'_>,
        key: &LogKey,
        from: &LogPosition,
        read: LogRead,
    ) -> Result<Found, Error> {
        let LogRead { after_gap, mut bytes, cursor, complete } = read;
        if after_gap {
            bytes.splice(..0, GAP_MARK.iter().copied());
        }
        let is_news = !from.complete && (complete || !bytes.is_empty() || cursor != from.cursor);
        let stored = is_news && self.store.append_log(key, from, &bytes, &cursor, complete).await?;
        if from.complete || (stored && complete) {
            self.record(entry.job, entry.progress, &entry.attempt.change(Fact::LogCopied)).await;
        }
        Ok(if bytes.len() >= BACKLOG_BYTES { Found::Backlog } else { Found::UpToDate })
    }
}
