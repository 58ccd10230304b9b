//! Uploads bundles. A bundle is an archive of the directory that a job starts in.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{Stream, stream};
use tolvo_api::{Bundle, BundleFile, BundleFiles};
use tolvo_model::{ByteSize, JobSpec, Role};

use crate::{Error, Permission, Scope};

impl Scope {
    /// Stores a `.tar.gz` archive. If the sender has declared a size over a limit or the quota, nothing is read.
    #[tracing::instrument(skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn upload(
        &self,
        archive: impl Stream<Item = io::Result<Bytes>>,
        declared_size: Option<u64>,
    ) -> Result<Bundle, Error> {
        self.authorize(Permission::UploadBundle)?;
        self.require_shared_file_store().await?;

        let (id, size) = self.storage().put_bundle(self.user(), archive, declared_size).await?;
        let audit_entry = self.caller.audit_entry("upload_bundle", &id);
        self.operations.write_audit(Some(&self.project_name), audit_entry).await;
        Ok(Bundle { id, size: ByteSize::from_bytes(size) })
    }

    /// Packs a few small files into a bundle, and stores it.
    pub async fn upload_files(&self, request: BundleFiles) -> Result<Bundle, Error> {
        self.authorize(Permission::UploadBundle)?;

        let mut entries = Vec::new();
        for (position, file) in request.files.iter().enumerate() {
            let content =
                file_content(file).map_err(|rule| Error::invalid(&format!("files[{position}]"), rule))?;
            entries.push((file.path.as_str(), content, file.executable));
        }
        let archive = tolvo_files::pack_files(entries)?;
        let size = archive.len() as u64;
        self.upload(stream::iter([Ok(archive.into())]), Some(size)).await
    }

    /// Looks a bundle up, and restarts its time to expiry, since whoever asks is about to use it.
    pub async fn bundle(&self, id: &str) -> Result<Bundle, Error> {
        self.require_role(Role::Member, "look up an upload")?;
        let id = id.parse().map_err(|_| self.bundle_not_found())?;
        let bundle = self.operations.files.bundle(&self.project_name, &id);
        let size = bundle.size().await?.ok_or_else(|| self.bundle_not_found())?;
        bundle.record_use().await?;
        Ok(Bundle { id: bundle.id, size: ByteSize::from_bytes(size) })
    }

    pub(crate) fn bundle_not_found(&self) -> Error {
        Error::NotFound(format!("project {} has no such bundle; it may have expired", self.project_name))
    }

    /// Refuses a job with an upload or outputs if the gateway cannot store files, or none of this project.
    pub(crate) async fn check_file_store(&self, spec: &JobSpec) -> Result<(), Error> {
        if !spec.has_files() {
            return Ok(());
        }
        self.require_shared_file_store().await?;
        self.check_storage_quota().await
    }

    /// Refuses a job that needs an upload which is missing. A plan skips this check, because it is made before the upload.
    pub(crate) async fn check_bundles(&self, spec: &JobSpec) -> Result<(), Error> {
        for id in spec.bundles() {
            let field = if spec.bundle.as_ref() == Some(id) { "bundle" } else { "inputs" };
            self.bundle(id.as_str()).await.map_err(|error| match error {
                Error::NotFound(message) => {
                    Error::invalid_spec(field, format_args!("{message}. Upload the directory again"))
                }
                other => other,
            })?;
        }
        Ok(())
    }

    pub(crate) async fn require_shared_file_store(&self) -> Result<(), Error> {
        if self.store().membership().await?.all_share_files() {
            return Ok(());
        }
        Err(Error::cannot_run(
            "this gateway takes no uploads or outputs, since its replicas have no place in common for them; \
             an administrator can set `files.s3`, or a `files.folder` that all of them see",
        ))
    }
}

fn file_content(file: &BundleFile) -> Result<Vec<u8>, &'static str> {
    match (&file.text, &file.base64) {
        (Some(text), None) => Ok(text.clone().into_bytes()),
        (None, Some(encoded)) => {
            BASE64_STANDARD.decode(encoded).map_err(|_| "its `base64` cannot be decoded")
        }
        _ => Err("give one of `text` and `base64`"),
    }
}
