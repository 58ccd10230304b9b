//! A set of files that the gateway can send to a cluster, wherever they are stored.

mod entries;
mod outgoing_tree;
mod tar_stream;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, path::Path as Key};
use sha2::{Digest as _, Sha256};
use tolvo_archive::tree::{Tree, TreeEntry, digest_of};
use tolvo_model::{Digest, ProjectName};

pub use self::{
    outgoing_tree::OutgoingTree,
    tar_stream::{TarOptions, TransferProgress},
};
use crate::{
    error::Error,
    store::{ArchiveId, BucketDirectory, FileStore, TreeRoot},
    stream::{ByteStream, run_blocking, write_blocking},
};

const MAX_CONCURRENT_LOOKUPS: usize = 16;

/// A reference to files. Their content is read only if a cluster turns out to need it.
#[derive(Clone)]
pub struct FileSet {
    /// Two sets of one project that have the same id have the same files.
    pub id: Digest,
    /// The total size of the files. For an upload that was sent as an archive, it is the size of that archive.
    pub size: u64,
    store: FileStore,
    project: ProjectName,
    source: Arc<Source>,
}

enum Source {
    /// The tree with this index.
    Tree(Vec<Digest>),
    /// Stored archives, each in a directory of its own, and small files beside them.
    Archives {
        archives: Vec<(PathBuf, Option<Key>)>,
        files: Vec<(PathBuf, Vec<u8>)>,
    },
    Bucket {
        directory: BucketDirectory,
        objects: Vec<(PathBuf, ObjectMeta)>,
    },
}

/// How a set of files differs from one that a cluster has.
#[derive(Default)]
pub struct Difference {
    /// The entries that are the same in both.
    pub unchanged: HashSet<PathBuf>,
    pub unchanged_bytes: u64,
    /// The entries of the other set that this one lacks, or has with other content.
    pub outdated: Vec<PathBuf>,
}

impl std::fmt::Debug for FileSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "FileSet({})", self.id)
    }
}

impl FileSet {
    fn new(store: &FileStore, project: &ProjectName, id: Digest, size: u64, source: Source) -> Self {
        Self { id, size, store: store.clone(), project: project.clone(), source: Arc::new(source) }
    }

    pub fn of_tree(store: &FileStore, project: &ProjectName, root: TreeRoot) -> Self {
        Self::new(store, project, root.digest(), root.size, Source::Tree(root.index))
    }

    pub(crate) fn of_archive_at(store: &FileStore, project: &ProjectName, key: Key, size: u64) -> Self {
        let id = digest_of(key.as_ref().as_bytes());
        Self::new(
            store,
            project,
            id,
            size,
            Source::Archives { archives: vec![(PathBuf::new(), Some(key))], files: Vec::new() },
        )
    }

    /// Joins archives, each in the directory that is given with it, and small files. A directory without an archive stays
    /// empty. `size` is the unpacked size of all. Fails with [`Error::Expired`] if an archive is gone.
    pub async fn of_archives(
        store: &FileStore,
        project: &ProjectName,
        archives: Vec<(PathBuf, Option<ArchiveId>)>,
        files: Vec<(PathBuf, Vec<u8>)>,
        size: u64,
    ) -> Result<Self, Error> {
        let look_up = |(directory, archive): (PathBuf, Option<ArchiveId>)| async move {
            let Some(archive) = archive else { return Ok::<_, Error>((directory, None, 0)) };
            let packed_size = store.archive_size(&archive).await?.ok_or(Error::Expired)?;
            Ok((directory, Some(archive.archive_key()), packed_size))
        };
        let mut found = stream::iter(archives).map(look_up).buffered(MAX_CONCURRENT_LOOKUPS);
        let mut hasher = Sha256::new();
        let mut keys = Vec::new();
        while let Some((directory, key, packed_size)) = found.try_next().await? {
            hasher.update(format!("{directory:?} {key:?} {packed_size}\n"));
            keys.push((directory, key));
        }
        for (path, content) in &files {
            hasher.update(format!("{path:?} {}\n", digest_of(content)));
        }
        let id = Digest::of(hasher.finalize().into());
        Ok(Self::new(store, project, id, size, Source::Archives { archives: keys, files }))
    }

    /// Lists a directory of a bucket. A transfer fails if one of its objects is replaced after this.
    pub async fn of_bucket(
        store: &FileStore,
        project: &ProjectName,
        directory: BucketDirectory,
    ) -> Result<Self, Error> {
        let objects = directory.list().await?;
        let mut hasher = Sha256::new();
        for (path, ObjectMeta { location, size, e_tag, last_modified, .. }) in &objects {
            hasher.update(format!("{path:?} {location} {size} {e_tag:?} {last_modified}\n"));
        }
        let size = objects.iter().map(|(_, object)| object.size).fold(0, u64::saturating_add);
        Ok(Self::new(
            store,
            project,
            Digest::of(hasher.finalize().into()),
            size,
            Source::Bucket { directory, objects },
        ))
    }

    /// Whether the set can be compared with another, so that only the difference is sent.
    pub fn is_tree(&self) -> bool {
        matches!(*self.source, Source::Tree(_))
    }

    /// Finds another tree of the same project, which is an upload or a version of a data set.
    pub async fn find_related(&self, id: &Digest) -> Result<Option<Self>, Error> {
        let Self { store, project, .. } = self;
        let mut root = store.bundle(project, &id.to_bundle_id()).tree().await?;
        if root.is_none() {
            let versions = store.data_set_versions(project, None).await?;
            if let Some(version) = versions.iter().find(|stored| stored.version == id.to_data_version()) {
                root = store.data_set_root(version).await?;
            }
        }
        Ok(root.filter(|root| root.digest() == *id).map(|root| Self::of_tree(store, project, root)))
    }

    /// Lists the entries. For archives, that means reading them.
    pub async fn entries(&self) -> Result<Vec<TreeEntry>, Error> {
        let files = self.clone();
        run_blocking(move || {
            let mut entries = Vec::new();
            files.for_each_entry(|entry, _| {
                entries.push(entry.clone());
                Ok(())
            })?;
            Ok(entries)
        })
        .await
    }

    /// Streams the content of one file from `offset` on.
    pub fn read_file(&self, path: PathBuf, offset: u64) -> ByteStream {
        let files = self.clone();
        write_blocking(move |output| {
            files.for_each_entry(|entry, content| {
                if entry.path == path {
                    io::copy(&mut content.read_from(offset)?, output)?;
                }
                Ok(())
            })?;
            Ok(output.flush()?)
        })
    }

    /// Returns those of `names` that are files or directories in `directory`, and a digest of all that they hold.
    pub async fn digest_of_names(
        &self,
        directory: PathBuf,
        names: BTreeSet<PathBuf>,
    ) -> Result<(BTreeSet<PathBuf>, Digest), Error> {
        let files = self.clone();
        run_blocking(move || {
            let mut found = BTreeSet::new();
            let mut hasher = Sha256::new();
            files.for_each_entry(|entry, content| {
                let Ok(path) = entry.path.strip_prefix(&directory) else { return Ok(()) };
                if let Some(name) = path.ancestors().filter(|ancestor| names.contains(*ancestor)).last() {
                    found.insert(name.to_owned());
                    hasher.update(format!("{path:?} {:?} {:?}\n", entry.kind, entry.attributes));
                    hasher.update(tolvo_archive::sha256(content.read_from(0)?)?);
                }
                Ok(())
            })?;
            Ok((found, Digest::of(hasher.finalize().into())))
        })
        .await
    }

    /// Compares two trees. Nothing counts as unchanged if either set is no tree.
    pub async fn difference_from(&self, other: &Self) -> Result<Difference, Error> {
        let (Source::Tree(index), Source::Tree(other_index)) = (&*self.source, &*other.source) else {
            return Ok(Difference::default());
        };
        let tree = self.store.read_tree(&self.project, index).await?;
        let other_tree = self.store.read_tree(&other.project, other_index).await?;
        run_blocking(move || {
            let own = fingerprints(&tree);
            let mut difference = Difference::default();
            for (path, (entry, content)) in fingerprints(&other_tree) {
                if own.get(path) == Some(&(entry, content)) {
                    difference.unchanged.insert(path.to_owned());
                    difference.unchanged_bytes += entry.attributes.size;
                } else {
                    difference.outdated.push(path.to_owned());
                }
            }
            Ok(difference)
        })
        .await
    }
}

/// The blobs that a file's content comes from, each with the offset in it.
type Origins<'a> = Vec<(&'a Digest, u64)>;

fn fingerprints(tree: &Tree) -> HashMap<&Path, (&TreeEntry, Origins<'_>)> {
    let mut contents = vec![Vec::new(); tree.entries.len()];
    for piece in tree.pieces() {
        contents[piece.entry].push((&tree.blobs[piece.blob].digest, piece.offset_in_blob));
    }
    tree.entries
        .iter()
        .zip(contents)
        .map(|(entry, content)| (entry.path.as_path(), (entry, content)))
        .collect()
}
