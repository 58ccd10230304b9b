//! The files that a job reads from other jobs, data sets and buckets.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    names::{BundleId, DataSetName, DataVersion},
    text_type,
    units::ByteSize,
    validation::ParseError,
};

const MAX_SOURCE_BYTES: usize = 1024;

/// Files that are put in place before the job's command starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Input {
    pub from: InputSource,
    /// The directory that gets the files, relative to the directory in which the job starts.
    pub path: String,
    /// Whether the job gets a copy that it may change, and not a link to files that are read-only. By default, only
    /// another job's outputs are copied, and so is any input whose `path` is `.`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<bool>,
    /// The size of a data set. The gateway sets this when it accepts the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<ByteSize>,
}

impl Input {
    pub fn is_copied(&self) -> bool {
        self.copy.unwrap_or(matches!(self.from, InputSource::Job(_)) || path_parts(&self.path).is_empty())
    }
}

/// Returns the names in a relative path, without `.` and empty ones.
pub fn path_parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect()
}

/// Where an input comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputSource {
    /// A job's id or, in a workflow that has not been accepted yet, a job's name.
    Job(String),
    /// Without a version, this is the newest. The gateway adds the version when it accepts the job.
    Data {
        name: DataSetName,
        version: Option<DataVersion>,
    },
    Bucket(BucketPath),
    Bundle(BundleId),
}

text_type!(
    InputSource,
    "`job:ID`, `data:NAME`, `data:NAME@VERSION`, `s3://BUCKET/PREFIX` or `bundle:ID`. In a workflow, `job:NAME` \
     names another of its jobs.",
    "data:imagenet"
);

impl InputSource {
    pub fn job(&self) -> Option<&str> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }
}

impl FromStr for InputSource {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once(':').filter(|_| text.len() <= MAX_SOURCE_BYTES) {
            Some(("job", job)) if !job.is_empty() => Ok(Self::Job(job.to_owned())),
            Some(("data", data)) => match data.split_once('@') {
                Some((name, version)) => {
                    Ok(Self::Data { name: name.parse()?, version: Some(version.parse()?) })
                }
                None => Ok(Self::Data { name: data.parse()?, version: None }),
            },
            Some(("s3", _)) => text.parse().map(Self::Bucket),
            Some(("bundle", id)) => id.parse().map(Self::Bundle),
            _ => Err(ParseError::new("a source is `job:ID`, `data:NAME` or `s3://BUCKET/PREFIX`")),
        }
    }
}

impl fmt::Display for InputSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job:{job}"),
            Self::Data { name, version: Some(version) } => write!(f, "data:{name}@{version}"),
            Self::Data { name, version: None } => write!(f, "data:{name}"),
            Self::Bucket(path) => path.fmt(f),
            Self::Bundle(id) => write!(f, "bundle:{id}"),
        }
    }
}

/// A directory or an object in an S3 bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketPath {
    pub bucket: String,
    /// The prefix has no slash at either end, and is empty for the whole bucket.
    pub prefix: String,
}

text_type!(BucketPath, "A place in S3, as `s3://BUCKET/PREFIX`.", "s3://lab-data/runs");

impl BucketPath {
    /// Returns the part of this path below `parent`, or `None` if this path is not inside it.
    pub fn below(&self, parent: &Self) -> Option<String> {
        let parts = path_parts(&self.prefix);
        let rest =
            parts.strip_prefix(&path_parts(&parent.prefix)[..]).filter(|_| self.bucket == parent.bucket)?;
        Some(rest.join("/"))
    }
}

impl FromStr for BucketPath {
    type Err = ParseError;

    /// No error quotes the text, because people put credentials in such URLs.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rest = text.strip_prefix("s3://").filter(|_| text.len() <= MAX_SOURCE_BYTES);
        let rest = rest.ok_or_else(|| ParseError::new("a place in S3 is written `s3://BUCKET/PREFIX`"))?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));

        let is_bucket_character =
            |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
        if bucket.is_empty() || !bucket.chars().all(is_bucket_character) || prefix.contains('?') {
            return Err(ParseError::new(
                "a place in S3 has only a bucket's name and a prefix; credentials belong in the project's configuration",
            ));
        }
        let parts = path_parts(prefix);
        if parts.contains(&"..") || prefix.contains(char::is_control) {
            return Err(ParseError::new("a prefix in S3 may have no `..` and no control character"));
        }
        Ok(Self { bucket: bucket.to_owned(), prefix: parts.join("/") })
    }
}

impl fmt::Display for BucketPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.prefix.is_empty() { "" } else { "/" };
        write!(f, "s3://{}{separator}{}", self.bucket, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_printed_as_it_is_read() {
        for text in ["job:prepare", "data:mnist", "data:mnist@0123456789abcdef", "s3://lab", "s3://lab/a/b c"]
        {
            assert_eq!(text.parse::<InputSource>().unwrap().to_string(), text);
        }
        for text in ["mnist", "job:", "data:../a", "data:a@1", "s3://", "s3://lab/a/../b", "ftp://lab"] {
            assert!(text.parse::<InputSource>().is_err(), "{text}");
        }
    }

    #[test]
    fn credentials_in_a_url_are_refused_without_being_quoted() {
        for text in ["s3://key:hunter2@lab/a", "s3://lab/a?secret=hunter2"] {
            assert!(!text.parse::<InputSource>().unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_prefix_covers_only_whole_names() {
        let below =
            |path: &str| path.parse::<BucketPath>().unwrap().below(&"s3://lab/team/".parse().unwrap());
        assert_eq!(below("s3://lab/team").as_deref(), Some(""));
        assert_eq!(below("s3://lab//team/a/").as_deref(), Some("a"));
        for outside in ["s3://lab/team2", "s3://lab", "s3://other/team"] {
            assert_eq!(below(outside), None, "{outside}");
        }
    }
}
