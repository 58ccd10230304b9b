//! The lines that Tolvo adds to a pod's log, and when it adds them. Nothing here does I/O.

use std::time::Duration;

use tolvo_model::Timestamp;

pub(super) const RESTART_NOTICE: &[u8] =
    b"\n[tolvo: the job was evicted, and its command starts again here]\n";
pub(super) const ROTATION_NOTICE: &[u8] =
    b"[tolvo: output may be missing here; no gateway was reading this log, and a node keeps only the last part]\n";

/// A running gateway opens a log within this time of the command's start.
const MAX_NORMAL_DELAY: Duration = Duration::from_secs(30);
/// A line within this time of the start is taken to be the first. The start is known only to the second.
const FIRST_LINE_MARGIN: Duration = Duration::from_secs(2);
/// Allows for the difference between the clocks of the gateway and the node.
const CLOCK_MARGIN: Duration = Duration::from_secs(1);

/// A log of which no line has been read yet.
///
/// A kubelet serves only the newest file of a log, and does not say whether there were others. A log that was rotated
/// looks like that of a command which was silent at first. All that is known is whether anybody was reading at the time.
#[derive(Clone, Copy)]
pub(super) struct UnreadLog {
    pub(super) started_at: Timestamp,
    pub(super) finished_at: Option<Timestamp>,
    pub(super) opened_at: Timestamp,
    /// Whether an earlier stream has found the log empty.
    pub(super) was_seen_empty: bool,
}

impl UnreadLog {
    /// Whether output may have been rotated away before the line with the time `first_line`, or before an empty file.
    pub(super) fn may_have_rotated(self, first_line: Option<Timestamp>) -> bool {
        let is_later_by = |later: Timestamp, earlier, margin| {
            Duration::try_from(later.duration_since(earlier)).is_ok_and(|difference| difference > margin)
        };
        let was_unobserved = !self.was_seen_empty
            || first_line.is_some_and(|time| is_later_by(self.opened_at, time, CLOCK_MARGIN));
        let silent_until = first_line.or(self.finished_at).unwrap_or(self.opened_at);
        was_unobserved
            && is_later_by(self.opened_at, self.started_at, MAX_NORMAL_DELAY)
            && is_later_by(silent_until, self.started_at, FIRST_LINE_MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_is_suspected_only_where_a_silence_had_no_reader() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        for (opened, was_seen_empty, first_line, finished, is_suspected) in [
            (1, false, Some(600), None, false),
            (600, false, Some(1), None, false),
            (600, false, Some(20), None, true),
            (600, false, None, None, true),
            (600, false, None, Some(1), false),
            (600, true, None, None, false),
            (600, true, Some(700), None, false),
            (600, true, Some(500), None, true),
        ] {
            let log = UnreadLog {
                started_at: at(0),
                finished_at: finished.map(at),
                opened_at: at(opened),
                was_seen_empty,
            };
            assert_eq!(log.may_have_rotated(first_line.map(at)), is_suspected, "{opened} {first_line:?}");
        }
    }
}
