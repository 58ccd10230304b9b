//! The files that a batch script's standard streams are redirected to, in addition to the job's log.

/// The redirections of one job. Relative paths start at the job's working directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Streams {
    pub input: Option<PathPattern>,
    pub output: Option<PathPattern>,
    /// With `None`, standard error goes where standard output goes.
    pub error: Option<PathPattern>,
    /// Whether existing files are appended to instead of truncated.
    pub append: bool,
}

/// A file's path, with placeholders for values that are known only when the job runs.
pub type PathPattern = Vec<PathSegment>;

/// One segment of a [`PathPattern`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathSegment {
    /// Literal text.
    Text(String),
    /// The job's name, as [`path_safe`] returns it.
    Name,
    /// The scheduler's job id up to its first dot, padded with zeros to this width.
    Number(usize),
    /// The number that the job's script sees as the id of its array, padded with zeros to this width.
    ArrayId(usize),
    /// The scheduler's complete job id.
    Id,
    /// How often the scheduler has restarted the job, padded with zeros to this width.
    Restarts(usize),
    User,
    Host,
    Home,
    /// Text that is appended unless the path so far is a directory.
    UnlessDirectory(String),
    /// If the path so far is a directory, the remaining segments name a file in it. Otherwise the path ends here.
    InDirectory,
}

/// Replaces every character of `name` that could change a path or make it look like an option.
pub fn path_safe(name: &str) -> String {
    const MAX_BYTES: usize = 200;
    let is_safe = |offset: usize, character: char| {
        character.is_alphanumeric() || (offset > 0 && "-_.+=@,".contains(character))
    };
    name.char_indices()
        .take_while(|(offset, _)| *offset < MAX_BYTES)
        .map(|(offset, character)| if is_safe(offset, character) { character } else { '_' })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_directory_or_become_an_option() {
        assert_eq!(["../a b/$(c)", "-rf", "größe-1.2"].map(path_safe), ["_._a_b___c_", "_rf", "größe-1.2"]);
    }
}
