//! Strips the timestamps from a pod's log, and resumes the log without repeating or losing output.
//!
//! No simple position works as a cursor. Byte offsets change when the log is rotated, timestamps go backwards between
//! stdout and stderr, and `sinceTime` is truncated to whole seconds. The cursor is therefore the latest timestamp seen,
//! and the number of bytes read since the first line that had it. Every line before that one has an earlier time.

use std::{fmt, mem, time::Duration};

use serde::{Deserialize, Serialize};
use tolvo_backend::LogRead;
use tolvo_model::Timestamp;

const MAX_TIMESTAMP_BYTES: usize = "2026-01-01T00:00:00.000000000+00:00 ".len();
/// A resumed stream starts this much before the cursor, to include later lines that have an earlier timestamp.
const RESUME_OVERLAP: Duration = Duration::from_secs(2);

/// A position in a pod's log. The engine stores it as JSON, so the serialized names must not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    #[serde(rename = "pod")]
    pod_uid: String,
    #[serde(rename = "latest")]
    latest_time: Option<Timestamp>,
    /// The bytes of output that have been read, from the start of the first line with `latest_time`.
    #[serde(rename = "taken")]
    bytes_read: u64,
    /// Whether a stream ended cleanly here. Nothing is then lost if the pod has been deleted since.
    pub(super) reached_end: bool,
}

impl Cursor {
    /// Parses a stored cursor. Any other text gives the start of the log.
    pub(super) fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    /// Returns the uid of the pod that the cursor is in, or `None` at the start of the log.
    pub(super) fn pod_uid(&self) -> Option<&str> {
        Some(self.pod_uid.as_str()).filter(|uid| !uid.is_empty())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

pub(super) struct Decoder {
    cursor: Cursor,
    /// The start of the current line while its timestamp is incomplete, and `None` in the rest of the line.
    partial_timestamp: Option<Vec<u8>>,
    /// Whether the cursor's line has yet to arrive. Everything before it is skipped.
    is_seeking: bool,
    /// How many of the next bytes an earlier stream has delivered already.
    bytes_to_skip: u64,
    /// Whether output was lost before the next bytes that are returned.
    after_gap: bool,
    /// Whether the current line has no timestamp. The kubelet writes such a line for an error after it has sent status 200.
    is_kubelet_error: bool,
    /// The time of this stream's first line.
    pub(super) first_line_time: Option<Timestamp>,
}

impl Decoder {
    /// Continues at `cursor`. If the cursor is for another pod, the Job was suspended and restarted, and the new
    /// pod's log is read from its start.
    pub(super) fn resume(cursor: Cursor, pod_uid: &str) -> Self {
        let is_same_pod = cursor.pod_uid == pod_uid;
        let after_gap = !is_same_pod && !cursor.pod_uid.is_empty() && !cursor.reached_end;
        let cursor =
            if is_same_pod { cursor } else { Cursor { pod_uid: pod_uid.to_owned(), ..Cursor::default() } };
        Self {
            is_seeking: cursor.latest_time.is_some(),
            cursor,
            partial_timestamp: Some(Vec::new()),
            bytes_to_skip: 0,
            after_gap,
            is_kubelet_error: false,
            first_line_time: None,
        }
    }

    /// Returns the `sinceTime` for the log request.
    pub(super) fn since_time(&self) -> Option<Timestamp> {
        self.cursor.latest_time?.checked_sub(RESUME_OVERLAP).ok()
    }

    /// Decodes the next bytes of the stream, which may begin and end anywhere in a line.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> LogRead {
        let mut output = Vec::new();
        for mut line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = line.ends_with(b"\n");
            if let Some(mut timestamp) = self.partial_timestamp.take() {
                let space = memchr::memchr(b' ', line);
                let (head, rest) = line.split_at(space.map_or(line.len(), |index| index + 1));
                timestamp.extend(head);
                line = rest;
                if space.is_none() && !ends_line && timestamp.len() < MAX_TIMESTAMP_BYTES {
                    self.partial_timestamp = Some(timestamp);
                    continue;
                }
                self.begin_line(&timestamp);
            }
            self.append_new_bytes(line, &mut output);
            self.partial_timestamp = ends_line.then(Vec::new);
        }

        let after_gap = !output.is_empty() && mem::take(&mut self.after_gap);
        LogRead { after_gap, bytes: output, cursor: self.cursor.to_string(), complete: false }
    }

    /// Returns a line of Tolvo's own, which does not move the cursor.
    pub(super) fn notice(&mut self, text: &[u8]) -> LogRead {
        let after_gap = mem::take(&mut self.after_gap);
        LogRead { after_gap, bytes: text.to_vec(), cursor: self.cursor.to_string(), complete: false }
    }

    /// Ends the stream. Returns `None` if its last line was an error from the kubelet.
    pub(super) fn finish(mut self, complete: bool) -> Option<LogRead> {
        if self.is_kubelet_error {
            return None;
        }
        self.cursor.reached_end = true;
        Some(LogRead {
            after_gap: self.after_gap,
            bytes: Vec::new(),
            cursor: self.cursor.to_string(),
            complete,
        })
    }

    fn begin_line(&mut self, timestamp: &[u8]) {
        let time: Option<Timestamp> =
            str::from_utf8(timestamp).ok().and_then(|text| text.trim_end().parse().ok());
        self.is_kubelet_error = time.is_none();
        if self.is_kubelet_error {
            return;
        }

        self.first_line_time = self.first_line_time.or(time);
        if time > self.cursor.latest_time {
            // If the cursor's line has not come before a later one, it was rotated away.
            self.after_gap |= mem::take(&mut self.is_seeking);
            self.cursor.latest_time = time;
            self.cursor.bytes_read = 0;
            self.bytes_to_skip = 0;
        } else if time == self.cursor.latest_time && self.is_seeking {
            self.is_seeking = false;
            self.bytes_to_skip = self.cursor.bytes_read;
        }
    }

    fn append_new_bytes(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        if self.is_seeking || self.is_kubelet_error {
            return;
        }
        let (repeated, new) =
            bytes.split_at(bytes.len().min(self.bytes_to_skip.try_into().unwrap_or(usize::MAX)));
        self.bytes_to_skip -= repeated.len() as u64;
        self.cursor.bytes_read += new.len() as u64;
        self.cursor.reached_end &= new.is_empty();
        output.extend(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times repeat and go backwards. One line is empty, one is not UTF-8, and the last has no line ending.
    const LINES: [(u32, &[u8]); 7] = [
        (1, b"one\n"),
        (3, b"two words\n"),
        (2, b"\xff\r\n"),
        (3, b"\n"),
        (3, b"same time\n"),
        (5, b"x\n"),
        (4, b"50%"),
    ];

    fn stream(lines: &[(u32, &[u8])]) -> Vec<u8> {
        lines
            .iter()
            .flat_map(|(nanos, text)| [format!("2026-01-01T00:00:00.{nanos:09}Z ").as_bytes(), text].concat())
            .collect()
    }

    fn plain(lines: &[(u32, &[u8])]) -> Vec<u8> {
        lines.iter().flat_map(|(_, text)| text.to_vec()).collect()
    }

    #[test]
    fn a_stream_broken_at_any_byte_resumes_exactly() {
        let whole = stream(&LINES);
        for cut in 0..=whole.len() {
            let first = Decoder::resume(Cursor::default(), "pod").feed(&whole[..cut]);
            let mut decoder = Decoder::resume(Cursor::parse(&first.cursor), "pod");
            let rest: Vec<LogRead> = whole.chunks(7).map(|bytes| decoder.feed(bytes)).collect();
            assert!(rest.iter().all(|chunk| !chunk.after_gap), "{cut}");
            let output: Vec<u8> = [first].into_iter().chain(rest).flat_map(|chunk| chunk.bytes).collect();
            assert_eq!(output, plain(&LINES), "{cut}");
        }
    }

    #[test]
    fn lines_rotated_away_are_marked_as_a_gap() {
        let first = Decoder::resume(Cursor::default(), "pod").feed(&stream(&LINES[..1]));
        let rest = Decoder::resume(Cursor::parse(&first.cursor), "pod").feed(&stream(&LINES[5..]));
        assert_eq!((rest.after_gap, rest.bytes), (true, plain(&LINES[5..])));
    }

    #[test]
    fn a_kubelet_error_is_neither_output_nor_the_end_of_the_log() {
        let mut decoder = Decoder::resume(Cursor::default(), "pod");
        let body =
            [&stream(&LINES[..2]), &b"unable to retrieve container logs for containerd://1a"[..]].concat();
        assert_eq!((decoder.feed(&body).bytes, decoder.finish(true)), (plain(&LINES[..2]), None));
    }

    #[test]
    fn a_cursor_keeps_its_stored_form() {
        let stored = r#"{"pod":"uid","latest":"2026-01-01T00:00:00Z","taken":3,"reached_end":true}"#;
        assert_eq!(Cursor::parse(stored).to_string(), stored);
    }

    #[test]
    fn a_new_pod_is_read_from_its_start() {
        let mut old = Decoder::resume(Cursor::default(), "old");
        let interrupted = old.feed(&stream(&LINES)).cursor;
        for (cursor, after_gap) in [(interrupted, true), (old.finish(false).unwrap().cursor, false)] {
            let read = Decoder::resume(Cursor::parse(&cursor), "new").feed(&stream(&LINES));
            assert_eq!((read.after_gap, read.bytes), (after_gap, plain(&LINES)));
        }
    }
}
