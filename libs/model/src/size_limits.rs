//! Measures and limits the size of what is stored or sent.

use std::io;

use serde::Serialize;

/// The longest message that a record keeps. A message can quote a user's or a cluster's text, and each of an array's
/// tasks has its own copy.
const MAX_MESSAGE_BYTES: usize = 2048;
const ELLIPSIS: &str = "…";

/// Returns how many bytes `value` has as JSON.
pub fn json_size(value: &impl Serialize) -> usize {
    let mut counter = ByteCounter(0);
    // The counter never fails, and neither does the serialization of any type that is stored or sent.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Cuts a text of more than `max_bytes` down to that size, with an ellipsis as its end.
pub(crate) fn shorten(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text;
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub(ELLIPSIS.len()));
    format!("{}{ELLIPSIS}", &text[..end])
}

/// Shortens a message to the size that a record keeps.
pub fn limit_message(message: impl Into<String>) -> String {
    shorten(message.into(), MAX_MESSAGE_BYTES)
}

/// Counts bytes against a limit. The item that reaches the limit is still let in, so that every batch has at least one.
#[derive(Clone, Copy, Debug)]
pub struct ByteBudget {
    remaining: usize,
}

impl ByteBudget {
    pub const fn new(bytes: usize) -> Self {
        Self { remaining: bytes }
    }

    /// Counts an item of this size. Returns `false` if the budget was already spent, so that the item must wait.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let has_room = self.remaining > 0;
        self.remaining = self.remaining.saturating_sub(bytes);
        has_room
    }
}
