//! The configuration of the file store.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use object_store::{ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder, prefix::PrefixStore};
use serde::{Deserialize, Serialize};
use tolvo_model::{BucketPath, ByteSize, ProjectName, Timespan};
use utoipa::ToSchema;

use crate::error::Error;

const S3_TIMEOUT: Duration = Duration::from_secs(60);

/// The `[files]` section of the configuration.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = FileSettings)]
pub struct Settings {
    /// The directory for uploads and outputs. Without this or `s3`, it is `files` in the data directory.
    #[schema(value_type = Option<String>)]
    pub folder: Option<PathBuf>,
    /// An S3 bucket to use instead of a directory.
    pub s3: Option<S3Settings>,
    /// The maximum size of one upload. By default, only the project's storage quota limits it.
    pub bundle_limit: Option<ByteSize>,
    /// The maximum size of the files that are stored for one task. Free disk space limits it too.
    pub outputs_limit: Option<ByteSize>,
    /// The storage quota of a project that sets none. By default, it follows from the free space.
    pub quota: Option<ByteSize>,
    /// The disk space that uploads and outputs always leave free.
    pub reserve: Option<ByteSize>,
    /// How long stored files are kept.
    pub keep: Timespan,
    /// The `buckets` of each project, which are not in this section.
    #[serde(skip)]
    pub buckets: BTreeMap<ProjectName, Vec<BucketSettings>>,
}

impl Settings {
    /// Whether the files are in this gateway's data directory, which other replicas cannot be assumed to share.
    pub fn is_private(&self) -> bool {
        self.folder.is_none() && self.s3.is_none()
    }

    /// Returns the directory that holds the files, or `None` if they are in a bucket.
    pub(super) fn directory(&self, data_dir: &Path) -> Option<PathBuf> {
        self.s3.is_none().then(|| self.folder_or_default(data_dir))
    }

    pub(super) fn folder_or_default(&self, data_dir: &Path) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| data_dir.join("files"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            folder: None,
            s3: None,
            bundle_limit: None,
            buckets: BTreeMap::new(),
            outputs_limit: None,
            quota: None,
            reserve: None,
            keep: Timespan::from_secs(14 * 86_400),
        }
    }
}

/// An S3 bucket. Settings that are left out come from the usual `AWS_` variables, or from the role of the pod
/// or machine.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct S3Settings {
    pub bucket: String,
    pub prefix: Option<String>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    #[schema(value_type = Option<String>)]
    pub secret_key_file: Option<PathBuf>,
}

impl S3Settings {
    /// Returns the bucket with its prefix.
    pub fn place(&self) -> BucketPath {
        let prefix = self.prefix.as_deref().unwrap_or_default().trim_matches('/');
        BucketPath { bucket: self.bucket.clone(), prefix: prefix.to_owned() }
    }

    pub(super) fn connect(&self) -> Result<impl ObjectStore + use<>, Error> {
        let is_plain_http = self.endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        // A download lasts as long as its reader takes, so there is a timeout for each read but none in total.
        let client = ClientOptions::new()
            .with_allow_http(is_plain_http)
            .with_timeout_disabled()
            .with_read_timeout(S3_TIMEOUT);
        let retry = RetryConfig { max_retries: 2, retry_timeout: S3_TIMEOUT, ..RetryConfig::default() };

        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&self.bucket)
            .with_client_options(client)
            .with_retry(retry);
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(region) = &self.region {
            builder = builder.with_region(region);
        }
        if let Some(access_key_id) = &self.access_key_id {
            builder = builder.with_access_key_id(access_key_id);
        }
        if let Some(file) = &self.secret_key_file {
            builder = builder.with_secret_access_key(fs::read_to_string(file)?.trim());
        }

        Ok(PrefixStore::new(builder.build()?, self.prefix.as_deref().unwrap_or_default()))
    }
}

/// One entry of a project's `buckets`. Settings that are left out come from the gateway's `AWS_` variables or its role.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub struct BucketSettings {
    pub bucket: String,
    /// Limits the project to the objects under this prefix.
    pub prefix: Option<String>,
    /// Whether jobs may copy their outputs there.
    #[serde(default)]
    pub writable: bool,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    #[schema(value_type = Option<String>)]
    pub secret_key_file: Option<PathBuf>,
}

impl BucketSettings {
    /// Returns the settings for connecting to the bucket.
    pub fn s3(&self) -> S3Settings {
        let Self { bucket, prefix, endpoint, region, access_key_id, secret_key_file, writable: _ } =
            self.clone();
        S3Settings { bucket, prefix, endpoint, region, access_key_id, secret_key_file }
    }
}
