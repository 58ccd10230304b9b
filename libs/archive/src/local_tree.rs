//! Builds the tree of a scanned directory, and reads its blobs. The same files always give the same tree.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sha2::{Digest as _, Sha256};
use tolvo_model::Digest;

use crate::{
    error::Error,
    parallel::map_slices,
    scan::Scan,
    tree::{self, Blob, Piece, Tree, digest_of},
};

/// A file that was written this recently could be written again without getting a new time, so it is read each time.
const MIN_AGE_FOR_CACHING: Duration = Duration::from_secs(2);

/// The digests of a directory's blobs when it was last read, by a digest of the sizes and times of their files.
///
/// It only saves time, so it counts as empty if it cannot be read, and is not saved if it cannot be written.
#[derive(Default)]
pub struct DigestCache(HashMap<Digest, Digest>);

impl DigestCache {
    pub fn load(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(pairs.filter_map(|(stamp, digest)| stamp.parse().ok().zip(digest.parse().ok())).collect())
    }

    pub fn save(&self, file: &Path) {
        let text: String = self.0.iter().map(|(stamp, digest)| format!("{stamp} {digest}\n")).collect();
        let _ = file.parent().map(fs::create_dir_all);
        let _ = fs::write(file, text);
    }
}

/// A tree whose blobs are in the files of a directory on this machine.
pub struct LocalTree {
    pub tree: Tree,
    root: PathBuf,
    pieces: Vec<Piece>,
    /// The range in `pieces` of each blob.
    ranges: HashMap<Digest, Range<usize>>,
}

impl LocalTree {
    /// Reads the files that `cache` does not know, and updates it. `on_progress` gets the bytes read and their total.
    pub fn read(
        scan: Scan,
        cache: &mut DigestCache,
        on_progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Self, Error> {
        let started_at = SystemTime::now();
        let sizes = tree::blob_sizes(&scan.entries);
        let pieces = tree::pieces(&scan.entries, sizes.iter().copied());
        let groups: Vec<&[Piece]> = pieces.chunk_by(|first, second| first.blob == second.blob).collect();
        let stamps: Vec<Digest> = groups.iter().map(|group| stamp_of(&scan, group)).collect();

        let mut local = Self {
            tree: Tree { entries: scan.entries, blobs: Vec::new() },
            root: scan.root,
            pieces: Vec::new(),
            ranges: HashMap::new(),
        };
        let unknown: Vec<_> =
            stamps.iter().zip(&groups).filter(|(stamp, _)| !cache.0.contains_key(*stamp)).collect();
        let mut digests = std::mem::take(&mut cache.0);
        digests.extend(local.hash_in_parallel(&unknown, &on_progress)?);

        let is_settled = |piece: &Piece| {
            started_at
                .duration_since(scan.stamps[piece.entry].modified)
                .is_ok_and(|age| age >= MIN_AGE_FOR_CACHING)
        };
        let mut start = 0;
        for ((stamp, group), size) in stamps.into_iter().zip(&groups).zip(sizes) {
            let digest = digests[&stamp].clone();
            if group.iter().all(is_settled) {
                cache.0.insert(stamp, digest.clone());
            }
            local.ranges.insert(digest.clone(), start..start + group.len());
            local.tree.blobs.push(Blob { digest, size });
            start += group.len();
        }
        Ok(Self { pieces, ..local })
    }

    /// Returns the size of one of the tree's blobs.
    pub fn blob_size(&self, digest: &Digest) -> Option<u64> {
        self.ranges.get(digest).map(|range| self.pieces[range.clone()].iter().map(|piece| piece.size).sum())
    }

    /// Reads one of the tree's blobs. It has another digest if a file has changed since the tree was built.
    pub fn read_blob(&self, digest: &Digest) -> Result<Vec<u8>, Error> {
        let range = self
            .ranges
            .get(digest)
            .ok_or_else(|| Error::Invalid(format!("the directory has no blob {digest}")))?;
        let mut content = Vec::new();
        self.read_pieces(&self.pieces[range.clone()], &mut content)?;
        Ok(content)
    }

    fn hash_in_parallel(
        &self,
        blobs: &[(&Digest, &&[Piece])],
        on_progress: &(impl Fn(u64, u64) + Sync),
    ) -> Result<Vec<(Digest, Digest)>, Error> {
        let total = blobs.iter().flat_map(|(_, pieces)| pieces.iter()).map(|piece| piece.size).sum();
        let done = AtomicU64::new(0);
        let hash_all = |blobs: &[(&Digest, &&[Piece])]| -> Result<Vec<(Digest, Digest)>, Error> {
            let mut content = Vec::new();
            let mut digests = Vec::new();
            for (stamp, pieces) in blobs {
                self.read_pieces(pieces, &mut content)?;
                digests.push(((*stamp).clone(), digest_of(&content)));
                let size = content.len() as u64;
                on_progress(done.fetch_add(size, Relaxed) + size, total);
            }
            Ok(digests)
        };

        let digests: Result<Vec<_>, _> = map_slices(blobs, hash_all).into_iter().collect();
        Ok(digests?.concat())
    }

    fn read_pieces(&self, pieces: &[Piece], content: &mut Vec<u8>) -> Result<(), Error> {
        content.clear();
        for piece in pieces {
            let path = self.root.join(&self.tree.entries[piece.entry].path);
            append_piece(&path, piece, content).map_err(|error| Error::unreadable(&path, error))?;
        }
        Ok(())
    }
}

/// Appends a piece of the file at `path` to `content`.
pub(crate) fn append_piece(path: &Path, piece: &Piece, content: &mut Vec<u8>) -> io::Result<()> {
    let mut file = File::open(path)?;
    if piece.offset_in_file > 0 {
        file.seek(SeekFrom::Start(piece.offset_in_file))?;
    }
    content.reserve(piece.size as usize);
    if (file.take(piece.size).read_to_end(content)? as u64) < piece.size {
        return Err(io::Error::other("the file shrank while it was being read"));
    }
    Ok(())
}

fn stamp_of(scan: &Scan, pieces: &[Piece]) -> Digest {
    let mut hasher = Sha256::new();
    for piece in pieces {
        let entry = &scan.entries[piece.entry];
        let stamp = scan.stamps[piece.entry];
        hasher.update(entry.path.as_os_str().as_encoded_bytes());
        hasher.update([0]);
        hasher.update(stamp.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_le_bytes());
        hasher.update(stamp.change_stamp.map(i64::to_le_bytes).as_flattened());
        hasher.update([entry.attributes.size, piece.offset_in_file].map(u64::to_le_bytes).as_flattened());
    }
    Digest::of(hasher.finalize().into())
}
