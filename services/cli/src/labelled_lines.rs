//! Puts a label before each line of a log, so that several logs can share one output.

/// A longer line is broken, so that a log with no line breaks cannot fill the memory.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Holds back the start of a line until its end has arrived, so that no other log's output lands inside it.
pub(crate) struct LabelledLines {
    prefix: String,
    unfinished: Vec<u8>,
}

impl LabelledLines {
    pub(crate) fn new(label: &str) -> Self {
        Self { prefix: format!("[{label}] "), unfinished: Vec::new() }
    }

    /// Returns the lines that `bytes` completes.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                self.end_line(&mut lines);
            }
        }
        lines
    }

    /// Returns the last line, if the log has ended without a line break.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        let mut line = Vec::new();
        if !self.unfinished.is_empty() {
            self.end_line(&mut line);
        }
        line
    }

    fn end_line(&mut self, lines: &mut Vec<u8>) {
        lines.extend(self.prefix.as_bytes());
        lines.append(&mut self.unfinished);
        if !lines.ends_with(b"\n") {
            lines.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_are_the_same_wherever_the_log_is_cut() {
        let log = "one\n\ntwö\nend".as_bytes();
        for cut in 0..=log.len() {
            let mut lines = LabelledLines::new("task 1");
            let printed = [lines.push(&log[..cut]), lines.push(&log[cut..]), lines.finish()].concat();
            assert_eq!(printed, "[task 1] one\n[task 1] \n[task 1] twö\n[task 1] end\n".as_bytes());
        }
    }
}
