//! Writes values as the words of a shell command.

use std::fmt::Write;

/// Returns the numbers with a space in front of each.
pub(super) fn as_words(numbers: &[u32]) -> String {
    numbers.iter().fold(String::new(), |mut words, number| {
        let _ = write!(words, " {number}");
        words
    })
}

/// A shell cannot carry a NUL byte, but no valid spec has one.
pub(super) fn quote(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into_owned()
}
