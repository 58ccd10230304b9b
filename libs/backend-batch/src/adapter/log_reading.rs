//! Reads the logs that may have grown, through their account's file channel.

use tolvo_backend::{ClusterError, LogRead, LogRequest};
use tolvo_model::Timestamp;

use super::{
    batching::{UNLIMITED, in_batches_by_account},
    cluster::BatchCluster,
};
use crate::{
    logs::{self, LogParser, Remainder},
    transport::Account,
};

/// The most output that one round trip brings back, from all logs together.
const MAX_LOG_BYTES_PER_CALL: u64 = 4 << 20;
/// A log from which one read brings this much is read as often as a followed one, so that it does not fill the disk.
const FAST_OUTPUT_BYTES: usize = 64 << 10;

impl BatchCluster {
    pub(super) async fn read_attempt_logs(
        &self,
        requests: &[LogRequest<'_>],
    ) -> Vec<Result<LogRead, ClusterError>> {
        let requests =
            requests.iter().map(|request| (Account::of(&request.attempt.assignment.access), request));
        let requests = requests.collect();
        in_batches_by_account(requests, UNLIMITED, |account, batch| self.read_logs_of_account(account, batch))
            .await
    }

    async fn read_logs_of_account(
        &self,
        account: Account<'_>,
        requests: Vec<&LogRequest<'_>>,
    ) -> Vec<Result<LogRead, ClusterError>> {
        let watch = self.watch_of(account);
        let (positions, versions): (Vec<_>, Vec<_>) = {
            // However an attempt has ended, the engine then copies the rest of its log.
            let ended = requests.iter().filter(|request| request.attempt.ending().is_some());
            let mut watched = watch.attempts.lock();
            watched.forget(ended.map(|request| &request.attempt.name));

            let positions = requests.iter().map(|request| logs::position(request));
            let unread = |position| watched.unread_version(&position).map(|version| (position, version));
            positions.filter_map(unread).unzip()
        };

        let mut replies = Vec::new();
        if !positions.is_empty() {
            match watch.channel().await.read_logs(&positions, MAX_LOG_BYTES_PER_CALL).await {
                Ok(new_replies) => replies = new_replies,
                Err(error) => return vec![Err(error); requests.len()],
            }
        }

        let remainders = logs::remainders(&positions, &replies);
        for ((position, version), remainder) in positions.iter().zip(versions).zip(remainders) {
            match remainder {
                Remainder::NothingWasRead => watch.attempts.lock().record_log_end(position, version),
                Remainder::MoreToRead => self.schedule.logs_grew.ask_again(position.attempt.clone()),
                Remainder::ReadToTheEnd => {}
            }
        }

        let parser = LogParser {
            file_visibility: self.timeouts.file_visibility,
            kill_message_is_late: self.scheduler.delivers_kill_message_late(),
            now: Timestamp::now(),
        };
        let reads = parser.parse(&requests, &replies);
        for (request, read) in requests.iter().zip(&reads) {
            if read.as_ref().is_ok_and(|read| read.bytes.len() >= FAST_OUTPUT_BYTES) {
                self.schedule.followed_logs.add(request.attempt.name.clone());
            }
        }
        reads
    }
}
