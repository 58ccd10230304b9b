//! The result that every reader fills in: a spec, the problems found so far, and the line of each field.

use std::fmt::Display;

use tolvo_model::{FieldError, JobSpec, Warning, WarningCode};

use crate::{field_lines::FieldLines, strict::MAX_ERRORS};

const MAX_WARNINGS: usize = 100;
/// Messages are cut to this length, because they quote words from the file and a word can be the whole file.
const MAX_MESSAGE_BYTES: usize = 500;

/// A job as read from a file, before overrides are applied and before it is validated.
#[derive(Default)]
pub(crate) struct ParsedJob {
    pub(crate) spec: JobSpec,
    pub(crate) errors: Vec<FieldError>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) lines: FieldLines,
}

impl ParsedJob {
    /// Records an error. `subject` is the field or option that the message is about, and may be empty.
    pub(crate) fn error(
        &mut self,
        line: impl Into<Option<u32>>,
        subject: impl Into<String>,
        message: impl Display,
    ) {
        if self.errors.len() < MAX_ERRORS {
            let error = FieldError::new(truncate(subject.into()), truncate(message.to_string()));
            self.errors.push(error.at(line));
        }
    }

    pub(crate) fn warn(&mut self, line: impl Into<Option<u32>>, code: WarningCode, message: impl Display) {
        let warning = match self.warnings.len() {
            ..MAX_WARNINGS => {
                Warning { line: line.into(), ..Warning::new(code, truncate(message.to_string())) }
            }
            MAX_WARNINGS => Warning::new(
                code,
                format_args!("there are over {MAX_WARNINGS} warnings; the rest are not listed"),
            ),
            _ => return,
        };
        self.warnings.push(warning);
    }

    /// Takes over the errors and warnings of another part of the same file.
    pub(crate) fn add_problems_of(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.errors.truncate(MAX_ERRORS);
        for warning in other.warnings {
            self.warn(warning.line, warning.code, warning.message);
        }
    }

    /// Warns that something in the file has no effect.
    pub(crate) fn warn_ignored(
        &mut self,
        line: impl Into<Option<u32>>,
        subject: impl Display,
        reason: impl Display,
    ) {
        self.warn(line, WarningCode::Ignored, format_args!("`{subject}` is ignored: {reason}"));
    }

    /// Warns that Tolvo reads something differently from what its author probably expects.
    pub(crate) fn warn_changed(&mut self, line: impl Into<Option<u32>>, message: impl Display) {
        self.warn(line, WarningCode::Changed, message);
    }
}

fn truncate(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push('…');
    }
    text
}
