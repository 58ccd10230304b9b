//! Parses what an exchange prints.

use memchr::memmem;
use tolvo_model::{
    Timestamp,
    workers::{ExitCause, WorkerRecord},
};

use crate::{ClusterError, ClusterErrorKind};

pub(super) const MAX_RECORD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct ExchangeReply {
    /// The rest of the reply is empty unless this is the id that the exchange has named.
    pub directory_id: u64,
    /// Whether the offer and the withdrawals could be written.
    pub is_writable: bool,
    pub withdrawn: Vec<u32>,
    pub records: Vec<WorkerRecord>,
    /// The length of the lines that `records` come from.
    pub record_bytes: u64,
    pub has_more_records: bool,
    pub outputs: Vec<TaskOutput>,
}

/// The next part of a task's log.
pub struct TaskOutput {
    pub sequence: u32,
    pub bytes: Vec<u8>,
    /// Whether the read has reached the end of what the log has so far.
    pub is_at_end: bool,
}

impl ExchangeReply {
    /// `limits` has the sequence number of each log in the reply, and the most bytes that were read of it.
    pub(super) fn parse(
        output: &[u8],
        separator: &str,
        expected_id: Option<u64>,
        limits: Vec<(u32, usize)>,
    ) -> Result<Option<Self>, ClusterError> {
        let mut parts = Vec::new();
        let mut start = 0;
        for position in memmem::find_iter(output, separator) {
            parts.push(&output[start..position]);
            start = position + separator.len();
        }

        let head = String::from_utf8_lossy(parts.first().unwrap_or(&output));
        let values_of = |word| head.lines().filter_map(move |line| line.strip_prefix(word));
        let Some(directory_id) = values_of("id ").find_map(|id| id.parse().ok()) else { return Ok(None) };
        if expected_id != Some(directory_id) {
            return Ok(Some(Self { directory_id, ..Self::default() }));
        }

        let (records, logs) = match &parts[..] {
            [_, records, logs @ ..] if logs.len() == limits.len() => (*records, logs),
            _ => {
                return Err(ClusterError::new(
                    ClusterErrorKind::InvalidReply,
                    "a worker's files could not be read",
                ));
            }
        };

        // The worker may be writing the last line.
        let whole_lines = &records[..memchr::memrchr(b'\n', records).map_or(0, |position| position + 1)];
        let output = |((sequence, limit), bytes): ((u32, usize), &&[u8])| TaskOutput {
            sequence,
            bytes: bytes.to_vec(),
            is_at_end: bytes.len() < limit,
        };
        Ok(Some(Self {
            directory_id,
            is_writable: values_of("unwritable").next().is_none(),
            withdrawn: values_of("withdrawn ").filter_map(|sequence| sequence.parse().ok()).collect(),
            records: String::from_utf8_lossy(whole_lines).lines().filter_map(parse_record).collect(),
            record_bytes: whole_lines.len() as u64,
            has_more_records: records.len() >= MAX_RECORD_BYTES && !whole_lines.is_empty(),
            outputs: limits.into_iter().zip(logs).map(output).collect(),
        }))
    }
}

fn parse_record(line: &str) -> Option<WorkerRecord> {
    let time = |text: &str| Timestamp::from_millisecond(text.parse::<i64>().ok()?.checked_mul(10)?).ok();
    Some(match line.split(' ').collect::<Vec<_>>()[..] {
        ["start", sequence, at] => WorkerRecord::Started { sequence: sequence.parse().ok()?, at: time(at)? },
        ["exit", sequence, at, code, cause, has_files] => WorkerRecord::Exited {
            sequence: sequence.parse().ok()?,
            at: time(at)?,
            code: code.parse().ok()?,
            cause: match cause {
                "own" => ExitCause::Own,
                "limit" => ExitCause::TimeLimit,
                "stopped" => ExitCause::Stopped,
                _ => ExitCause::Interrupted,
            },
            has_files: has_files == "yes",
        },
        ["end"] => WorkerRecord::WorkerEnded,
        _ => return None,
    })
}
