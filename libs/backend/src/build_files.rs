//! The uploaded files that the build of a job's environment gets.
//!
//! A build sees only those uploaded files that its `requirements`, `conda_file` or `setup` name.
//! Its cache entry can therefore depend on just those files, and a job never gets an environment that was
//! built from others.

use std::{collections::BTreeSet, path::PathBuf};

use tolvo_files::FileSet;
use tolvo_model::{Digest, JobSpec, spec::path_parts};

/// The uploaded files that a build gets.
#[derive(Clone, Debug, Default)]
pub struct BuildFiles {
    /// Paths from the directory in which the job starts. `.` stands for all of it.
    pub(crate) names: Vec<String>,
    pub(crate) digest: Option<Digest>,
}

impl BuildFiles {
    pub async fn of(spec: &JobSpec, upload: Option<&FileSet>) -> Result<Self, tolvo_files::Error> {
        let Some(upload) = upload.filter(|_| spec.builds_environment()) else { return Ok(Self::default()) };
        let start: PathBuf = path_parts(&spec.path_from_top(".")).into_iter().collect();
        let (found, digest) = upload.digest_of_names(start, possible_paths(spec)).await?;

        let name_of = |path: PathBuf| {
            if path.as_os_str().is_empty() { ".".to_owned() } else { path.display().to_string() }
        };
        Ok(Self {
            digest: (!found.is_empty()).then_some(digest),
            names: found.into_iter().map(name_of).collect(),
        })
    }
}

pub(crate) fn words(spec: &JobSpec) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| !character.is_alphanumeric() && !"_./+@-".contains(character);
    spec.environment_texts()
        .flat_map(move |(_, text)| text.split(is_separator))
        .filter(|word| !word.is_empty())
}

fn possible_paths(spec: &JobSpec) -> BTreeSet<PathBuf> {
    let relative = words(spec).filter(|word| !word.starts_with('/'));
    relative.map(|word| path_parts(word).into_iter().collect()).collect()
}
