//! Connects to the buckets that the projects' configuration names.

use std::{collections::BTreeMap, sync::Arc};

use object_store::ObjectStore;
use tolvo_model::{BucketPath, ProjectName};

use super::settings::{BucketSettings, S3Settings};
use crate::error::Error;

/// The connections to all projects' buckets.
#[derive(Debug, Default)]
pub(super) struct Buckets(BTreeMap<ProjectName, Vec<Bucket>>);

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) place: BucketPath,
    pub(super) is_writable: bool,
    pub(super) objects: Arc<dyn ObjectStore>,
}

impl Buckets {
    pub(super) fn connect(settings: &BTreeMap<ProjectName, Vec<BucketSettings>>) -> Result<Self, Error> {
        let mut buckets = Self::default();
        for (project, entries) in settings {
            for entry in entries {
                let s3 = entry.s3();
                let objects = Arc::new(S3Settings { prefix: None, ..s3.clone() }.connect()?);
                let bucket = Bucket { place: s3.place(), is_writable: entry.writable, objects };
                buckets.0.entry(project.clone()).or_default().push(bucket);
            }
        }
        Ok(buckets)
    }

    pub(super) fn of_project(&self, project: &ProjectName) -> &[Bucket] {
        self.0.get(project).map_or(&[], Vec::as_slice)
    }
}
