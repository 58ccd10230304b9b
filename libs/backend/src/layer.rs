//! The sets of files that are put in an attempt's directory before its command starts.

use std::fmt;

use tolvo_files::{FileSet, digest_of};
use tolvo_model::{BundleId, Digest, ProjectName, record::Assignment, string_enum};

/// The digits of a digest that name an entry. A shorter name keeps the paths inside the entry short.
const ENTRY_DIGITS: usize = 32;

string_enum! {
    /// What a layer is. Layers are put in place in this order.
    pub enum LayerKind {
        /// The job's own directory, which is copied.
        Upload = "upload",
        /// An input that is copied.
        Input = "input",
        /// An input that is read-only. The job gets a link to it.
        Data = "data",
        /// Files of an earlier run, which are copied and count as the job's own results.
        Checkpoint = "checkpoint",
    }
}

/// A set of files, and where it goes.
#[derive(Clone, Debug)]
pub struct Layer {
    pub kind: LayerKind,
    pub files: FileSet,
    /// The directory that gets the files, from the top of the attempt's directory.
    pub path: String,
    /// What users call the files, such as `data:mnist`.
    pub label: String,
    pub scope: CacheScope,
    /// The id under which another gateway has the files, once they have been sent there.
    pub sent_as: Option<BundleId>,
}

impl Layer {
    pub fn entry(&self) -> CacheEntry {
        self.scope.entry(self.kind.as_str(), &self.files.id)
    }

    /// Returns the layer as the scripts take it: its kind, its cache entry and its path.
    pub fn describe(&self) -> [String; 3] {
        [self.kind.to_string(), self.entry().to_string(), self.path.clone()]
    }
}

/// The jobs of one account that may share entries of its cache.
#[derive(Clone, Debug)]
pub struct CacheScope(String);

impl CacheScope {
    /// Projects that use the same account share nothing. Nor do pods that run as different users.
    pub fn of(project: &ProjectName, assignment: &Assignment) -> Self {
        let user = assignment.work_claim.as_ref().and_then(|claim| claim.run_as_user);
        Self(format!("{project} {}", user.map(|id| id.to_string()).unwrap_or_default()))
    }

    pub fn entry(&self, kind: &str, content: &Digest) -> CacheEntry {
        let digest = digest_of(format!("{} {content}", self.0).as_bytes());
        CacheEntry(format!("{kind}-{}", &digest.as_str()[..ENTRY_DIGITS]))
    }
}

/// The name of a directory in an account's cache. It has only letters, digits and one `-`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheEntry(String);

impl CacheEntry {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for CacheEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
