//! Warns about a script that reads its own paths from the scheduler's record of its job.
//!
//! That record describes Tolvo's wrapper, which is what the scheduler runs, and a running job's paths cannot be changed.

use crate::{parsed_job::ParsedJob, text::numbered_lines};

/// How a script reads its job's record from one scheduler.
pub(crate) struct RecordQuery {
    /// The command that prints the record.
    pub(crate) command: &'static str,
    /// The fields that hold Tolvo's paths, each with what the script can use instead.
    pub(crate) fields: &'static [(&'static str, &'static str)],
}

/// Warns once about each of the query's fields that the script mentions, if it runs the query's command.
pub(crate) fn warn_of_own_record(text: &str, query: &RecordQuery, parsed: &mut ParsedJob) {
    let first_line_with = |word: &str| {
        let has_word = |content: &str| {
            let mut words = content.split(|character: char| !character.is_alphanumeric() && character != '_');
            !content.trim_start().starts_with('#') && words.any(|other| other == word)
        };
        // The script may keep the record in a variable, and pick a field from it later.
        let mut lines = numbered_lines(text).skip_while(|(_, content)| !content.contains(query.command));
        lines.find(|(_, content)| has_word(content)).map(|(line, _)| line)
    };
    if first_line_with(query.command).is_none() {
        return;
    }

    for (field, alternative) in query.fields {
        if let Some(line) = first_line_with(field) {
            let message = format!(
                "`{field}` from `{}` is that of Tolvo's wrapper, and not the script's own; {alternative}",
                query.command
            );
            parsed.warn_changed(line, message);
        }
    }
}
