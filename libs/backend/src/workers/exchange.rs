//! Writes and runs the script of one exchange. `exchange.sh` has its functions.

use async_trait::async_trait;
use tolvo_model::record::Attempt;

use super::{
    offer::Offer,
    reply::{ExchangeReply, MAX_RECORD_BYTES},
    words::{as_words, quote},
};
use crate::ClusterError;

/// An exchange reads this much of each log that has not been read before.
const MAX_LOG_START_BYTES: usize = 16 << 10;
const MAX_LOG_BYTES: usize = 1 << 20;
/// An exchange continues at most this many logs.
const MAX_CONTINUED_LOGS: usize = 4;

/// Reaches the directories of workers.
#[async_trait]
pub trait WorkerAccess: Send + Sync {
    /// Runs `commands` in the worker's directory, with the functions of an exchange defined, and with the worker's own
    /// working directory in `$work_directory`. Returns what they print, or `None` if the directory is not there.
    async fn run_in_directory(
        &self,
        worker: &Attempt,
        commands: &str,
    ) -> Result<Option<Vec<u8>>, ClusterError>;
}

/// What the gateway asks of a worker's directory. Each part is safe to repeat.
#[derive(Default)]
pub struct Exchange {
    /// Nothing is done in a directory with another id. With `None`, only the id is read.
    pub directory_id: Option<u64>,
    pub offer: Option<Offer>,
    /// The sequence numbers of the tasks to withdraw, unless they have been claimed.
    pub withdraw: Vec<u32>,
    pub stop: Vec<u32>,
    pub records_read: u64,
    /// The tasks whose logs are wanted, each with the number of bytes that have been copied.
    pub logs: Vec<(u32, u64)>,
    /// Set for the last exchange, with the tasks whose files must be kept.
    pub finish: Option<Vec<u32>>,
}

impl Exchange {
    /// Returns `None` if the worker has no directory yet, or any more.
    pub async fn run(
        &self,
        access: &dyn WorkerAccess,
        worker: &Attempt,
    ) -> Result<Option<ExchangeReply>, ClusterError> {
        let separator = format!("tolvo-separator-{:032x}", rand::random::<u128>());
        match access.run_in_directory(worker, &self.commands(&separator)).await? {
            Some(output) => ExchangeReply::parse(&output, &separator, self.directory_id, self.log_limits()),
            None => Ok(None),
        }
    }

    /// Returns the logs that are read from their start, and then those that are continued.
    fn logs_to_read(&self) -> (Vec<u32>, Vec<(u32, u64)>) {
        let new = self.logs.iter().filter(|(_, offset)| *offset == 0).map(|(sequence, _)| *sequence);
        let continued = self.logs.iter().filter(|(_, offset)| *offset > 0).take(MAX_CONTINUED_LOGS);
        (new.collect(), continued.copied().collect())
    }

    /// Lists the logs in the order of the reply, each with the most bytes that are read of it.
    fn log_limits(&self) -> Vec<(u32, usize)> {
        let (new, continued) = self.logs_to_read();
        let starts = new.into_iter().map(|sequence| (sequence, MAX_LOG_START_BYTES));
        starts.chain(continued.into_iter().map(|(sequence, _)| (sequence, MAX_LOG_BYTES))).collect()
    }

    /// The order matters. Records are read after withdrawals, and logs after the records that say they are complete.
    fn commands(&self, separator: &str) -> String {
        let Some(id) = self.directory_id else { return "tolvo_identify\n".to_owned() };
        let mut lines = vec![format!("tolvo_identify {id}")];
        for (function, tasks) in [("tolvo_withdraw", &self.withdraw), ("tolvo_stop", &self.stop)] {
            lines.extend((!tasks.is_empty()).then(|| format!("{function}{}", as_words(tasks))));
        }
        lines.extend(self.offer.iter().map(|offer| format!("tolvo_offer {}", quote(&offer.commands()))));
        lines.extend(
            self.finish.iter().map(|kept| format!("tolvo_finish \"$work_directory\"{}", as_words(kept))),
        );

        lines.push(format!("tolvo_begin_reading {separator}"));
        lines.push(format!("tolvo_read_from records {} {MAX_RECORD_BYTES}", self.records_read));
        let (new, continued) = self.logs_to_read();
        if !new.is_empty() {
            lines.push(format!("tolvo_read_log_starts {MAX_LOG_START_BYTES}{}", as_words(&new)));
        }
        for (sequence, offset) in continued {
            lines.push(format!("tolvo_read_from log.{sequence} {offset} {MAX_LOG_BYTES}"));
        }
        lines.join("\n") + "\n"
    }
}
