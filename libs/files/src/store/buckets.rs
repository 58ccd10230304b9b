//! The S3 buckets that a project's jobs may read inputs from, and write outputs to.
//!
//! Only the gateway talks to a bucket, so its credentials never reach a job.

use std::{
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, path::Path as Key};
use tokio::runtime::Handle;
use tolvo_archive::{EntryKind, Layout, MAX_TREE_ENTRIES, for_each_entry};
use tolvo_model::{BucketPath, ProjectName, spec::path_parts};

use super::{
    archives::ArchiveId,
    objects::{FileStore, none_if_missing, part_size},
};
use crate::{error::Error, stream::read_blocking};

/// What a job wants to do in a bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BucketAccess {
    Read,
    Write,
}

/// A place in a bucket that a project may use.
#[derive(Clone)]
pub struct BucketDirectory {
    pub(crate) objects: Arc<dyn ObjectStore>,
    path: BucketPath,
}

impl FileStore {
    /// Fails unless the project's configuration covers `path`.
    pub fn bucket(
        &self,
        project: &ProjectName,
        path: &BucketPath,
        access: BucketAccess,
    ) -> Result<BucketDirectory, Error> {
        let of_project = self.buckets.of_project(project).iter();
        let mut usable = of_project.filter(|bucket| bucket.is_writable || access == BucketAccess::Read);
        let places: Vec<String> = usable.clone().map(|bucket| bucket.place.to_string()).collect();
        if let Some(bucket) = usable.find(|bucket| path.below(&bucket.place).is_some()) {
            return Ok(BucketDirectory { objects: bucket.objects.clone(), path: path.clone() });
        }

        let verb = if access == BucketAccess::Read { "read" } else { "write to" };
        let advice = match places[..] {
            [] => "an administrator can add it to the project's `buckets`".to_owned(),
            _ => format!("it may {verb} {}", places.join(" and ")),
        };
        Err(Error::Bucket(format!("project {project} may not {verb} {path}; {advice}")))
    }

    /// Copies the files of a stored archive to `subdirectory` of a bucket's directory. Returns the paths of its symbolic
    /// links, which a bucket cannot hold.
    pub async fn export_archive(
        &self,
        id: &ArchiveId,
        directory: BucketDirectory,
        subdirectory: PathBuf,
    ) -> Result<Vec<PathBuf>, Error> {
        let archive = self.archive(id).await?.ok_or(Error::Expired)?;
        read_blocking(archive.bytes, move |reader| {
            let key_of = |path: &Path| directory.key(&subdirectory.join(path).to_string_lossy());
            let mut links = Vec::new();
            let mut export = |content: &mut dyn Read, size, path: &Path, kind| match kind {
                Ok(EntryKind::File) => directory.put(&key_of(path)?, size, content),
                Ok(EntryKind::HardLink(original)) => Handle::current()
                    .block_on(directory.objects.copy(&key_of(&original)?, &key_of(path)?))
                    .map_err(|error| directory.error(error)),
                _ => {
                    links.push(path.to_owned());
                    Ok(())
                }
            };

            let mut failure = None;
            let result = for_each_entry(MultiGzDecoder::new(reader), |entry, path, kind| {
                let size = entry.size();
                failure = export(entry, size, path, kind).err();
                failure.as_ref().map_or(Ok(()), |error| Err(tolvo_archive::Error::Invalid(error.to_string())))
            });
            failure.map_or_else(|| Ok(result?), Err).map(|()| links)
        })
        .await
    }
}

impl BucketDirectory {
    /// Lists the objects in this directory with their paths in it. If the place is an object itself, that is the only one.
    pub(crate) async fn list(&self) -> Result<Vec<(PathBuf, ObjectMeta)>, Error> {
        let top = self.key("")?;
        let listing = self.objects.list(Some(&top)).take(MAX_TREE_ENTRIES as usize + 1);
        let objects: Vec<ObjectMeta> = listing.try_collect().await.map_err(|error| self.error(error))?;
        if objects.len() as u64 > MAX_TREE_ENTRIES {
            return Err(Error::Bucket(format!("{} has more than {MAX_TREE_ENTRIES} objects", self.path)));
        }

        let relative = |object: ObjectMeta| {
            let path = Path::new(object.location.as_ref()).strip_prefix(top.as_ref()).ok()?.to_owned();
            (path != Path::new("")).then_some((path, object))
        };
        let mut files: Vec<_> = objects.into_iter().filter_map(relative).collect();
        // Consoles mark a directory with an empty object, whose name loses its last slash in a listing.
        let parents: HashSet<PathBuf> =
            files.iter().flat_map(|(path, _)| path.ancestors().skip(1)).map(Path::to_owned).collect();
        files.retain(|(path, object)| object.size > 0 || !parents.contains(path));
        if files.is_empty() {
            let single = self
                .single_object()
                .await?
                .ok_or_else(|| Error::Bucket(format!("{} has no objects", self.path)))?;
            files.push((single.location.filename().unwrap_or_default().into(), single));
        }

        files.sort_by(|(first, _), (second, _)| first.cmp(second));
        let mut layout = Layout::default();
        for (path, _) in &files {
            layout
                .add(path, &EntryKind::File)
                .map_err(|error| Error::Bucket(format!("`{}` in {} {error}", path.display(), self.path)))?;
        }
        Ok(files)
    }

    async fn single_object(&self) -> Result<Option<ObjectMeta>, Error> {
        if self.path.prefix.is_empty() {
            return Ok(None);
        }
        match none_if_missing(self.objects.head(&self.key("")?).await) {
            Err(Error::Store(error)) => Err(self.error(error)),
            result => result,
        }
    }

    /// Stores one object, with only one part of it in memory at a time. It must be called on a blocking thread.
    fn put(&self, key: &Key, size: u64, content: &mut dyn Read) -> Result<(), Error> {
        let runtime = Handle::current();
        let part_size = part_size(size);
        let mut next_part = || -> Result<Bytes, Error> {
            let mut part = Vec::with_capacity(part_size.min(size) as usize);
            content.take(part_size).read_to_end(&mut part)?;
            Ok(part.into())
        };
        let failed = |error| self.error(error);
        if size <= part_size {
            return runtime.block_on(self.objects.put(key, next_part()?.into())).map(drop).map_err(failed);
        }

        let mut upload = runtime.block_on(self.objects.put_multipart(key)).map_err(failed)?;
        let result = (0..size.div_ceil(part_size))
            .try_for_each(|_| runtime.block_on(upload.put_part(next_part()?.into())).map_err(failed))
            .and_then(|()| runtime.block_on(upload.complete()).map(drop).map_err(failed));
        if result.is_err() {
            let _ = runtime.block_on(upload.abort());
        }
        result
    }

    fn key(&self, below: &str) -> Result<Key, Error> {
        let path = [path_parts(&self.path.prefix), path_parts(below)].concat().join("/");
        Key::parse(&path)
            .map_err(|_| Error::Bucket(format!("`{}` is no valid name in S3", path.escape_debug())))
    }

    /// A refusal is for the user. The text of any error can have the bucket's address and key, so it is for the log.
    pub(crate) fn error(&self, error: object_store::Error) -> Error {
        let is_refusal = matches!(
            error,
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }
        );
        if is_refusal {
            Error::Bucket(format!("{} refuses the credentials in the project's configuration", self.path))
        } else {
            Error::BucketUnavailable { path: self.path.clone(), source: Box::new(error) }
        }
    }
}
