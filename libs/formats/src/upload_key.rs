//! Reads the key `upload`, with which a file in Tolvo's YAML names the directory that all its jobs start in.
//!
//! The directory is on its author's machine. The client uploads it, and passes the result as the override `bundle`.

use serde_json::json;
use tolvo_model::FieldError;

use crate::yaml::Document;

const UPLOAD_KEY: &str = "upload";

/// Removes the key from all documents, and the documents that have nothing else. Returns its value and its line.
pub(crate) fn take(documents: &mut Vec<Document>) -> Result<Option<(String, u32)>, FieldError> {
    let mut values = Vec::new();
    documents.retain_mut(|document| {
        let Some(value) = document.take(UPLOAD_KEY) else { return true };
        values.push((value.to_tree_with(|_, _, _| true).0, value.line()));
        document.to_tree().0 != json!({})
    });

    let Some((first, line)) = values.first() else { return Ok(None) };
    if let Some((_, other_line)) = values.iter().find(|(value, _)| value != first) {
        return Err(FieldError::new(UPLOAD_KEY, "must be the same for all jobs of a file").at(*other_line));
    }
    match first.as_str().filter(|directory| !directory.is_empty()) {
        Some(directory) => Ok(Some((directory.to_owned(), *line))),
        None => Err(FieldError::new(UPLOAD_KEY, "must name a directory, such as `.`").at(*line)),
    }
}

/// The error for a file whose directory nobody has uploaded.
pub(crate) fn not_uploaded(line: u32) -> FieldError {
    let message = "names a directory on your machine, which only `tolvo run` and `tolvo submit` can send; \
                   elsewhere, upload it first and give its id as `bundle`";
    FieldError::new(UPLOAD_KEY, message).at(line)
}
