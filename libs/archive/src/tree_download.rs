//! Writes a tree to a directory on the user's machine, in a way that can be resumed.
//!
//! The files are filled in a hidden directory, and get their names only when all blobs have arrived.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use crate::{
    digest::sha256,
    error::Error,
    layout::EntryKind,
    local_tree::append_piece,
    omissions::Omissions,
    platform::{Platform, make_executable, path_bytes, symlink},
    read::invalid_entry,
    tree::{Blob, Piece, Tree, TreeEntry, digest_of},
    unpack::{Decision, EntryChecker, ExistingFiles, Unpacked},
};

const PARTIAL_DIRECTORY: &str = ".tolvo-partial";

/// A download of a tree that has passed [`Tree::validate`].
pub struct TreeDownload {
    tree: Tree,
    directory: PathBuf,
    /// The pieces of each blob.
    pieces: Vec<Vec<Piece>>,
    /// The files that the directory does not have with the right content, by their position among the entries.
    wanted_files: BTreeSet<usize>,
}

impl TreeDownload {
    /// Compares `directory` with the tree.
    pub fn new(tree: Tree, directory: &Path) -> Self {
        let pieces =
            tree.pieces().chunk_by(|first, second| first.blob == second.blob).map(<[_]>::to_vec).collect();
        let mut download =
            Self { tree, directory: directory.to_owned(), pieces, wanted_files: BTreeSet::new() };

        let mut wanted = BTreeSet::new();
        for (position, entry) in download.tree.entries.iter().enumerate() {
            let found = fs::symlink_metadata(download.final_path(position));
            let has_size = found.is_ok_and(|found| found.is_file() && found.len() == entry.attributes.size);
            if entry.kind == EntryKind::File && !has_size {
                wanted.insert(position);
            }
        }
        for (blob, pieces) in download.pieces.iter().enumerate() {
            let files = pieces.iter().map(|piece| piece.entry);
            if files.clone().any(|file| !wanted.contains(&file)) && !download.has_blob(blob, Self::final_path)
            {
                wanted.extend(files);
            }
        }
        download.wanted_files = wanted;
        download
    }

    /// Lists the blobs that must be fetched, each with its position. An earlier download may have left the others.
    pub fn missing_blobs(&self) -> Vec<(usize, Blob)> {
        let path_so_far = |download: &Self, file| {
            if download.wanted_files.contains(&file) {
                download.partial_path(file)
            } else {
                download.final_path(file)
            }
        };
        let is_missing = |(position, _): &(usize, &Blob)| {
            self.pieces[*position].iter().any(|piece| self.wanted_files.contains(&piece.entry))
                && !self.has_blob(*position, path_so_far)
        };
        self.tree
            .blobs
            .iter()
            .enumerate()
            .filter(is_missing)
            .map(|(position, blob)| (position, blob.clone()))
            .collect()
    }

    pub fn write_blob(&self, position: usize, content: &[u8]) -> Result<(), Error> {
        let blob = &self.tree.blobs[position];
        if digest_of(content) != blob.digest || content.len() as u64 != blob.size {
            return Err(Error::Invalid(format!("the gateway's copy of the blob {} is damaged", blob.digest)));
        }
        for piece in self.pieces[position].iter().filter(|piece| self.wanted_files.contains(&piece.entry)) {
            let mut file = self.open_partial(piece.entry)?;
            file.seek(SeekFrom::Start(piece.offset_in_file))?;
            file.write_all(&content[piece.range_in_blob()])?;
        }
        Ok(())
    }

    /// Gives the files their names. Unless `existing` says to replace it, a file that differs is kept, whatever its age.
    pub fn finish(self, existing: ExistingFiles) -> Result<Unpacked, Error> {
        fs::create_dir_all(&self.directory)?;
        let mut checker = EntryChecker::new(Platform::HOST);
        let mut omissions = Omissions::default();
        let mut unpacked = Unpacked::default();

        for (position, TreeEntry { path, kind, attributes }) in self.tree.entries.iter().enumerate() {
            let decision =
                checker.check(&path_bytes(path), path, kind).map_err(|error| invalid_entry(path, error))?;
            if let Decision::Skip(reason) = decision {
                omissions.add_file(path, reason);
                continue;
            }
            let is_placed = self.place(position, existing);
            if !is_placed
                .map_err(|error| Error::Invalid(format!("cannot write `{}`: {error}", path.display())))?
            {
                unpacked.kept.push(self.final_path(position));
            }
            unpacked.files += u64::from(*kind != EntryKind::Directory);
            unpacked.bytes += attributes.size;
        }

        let partial_directory = self.directory.join(PARTIAL_DIRECTORY);
        if partial_directory.exists() {
            fs::remove_dir_all(partial_directory)?;
        }
        Ok(Unpacked { omissions: omissions.into_lines(), ..unpacked })
    }

    /// Returns false if something else has the entry's name, and is kept.
    fn place(&self, position: usize, existing: ExistingFiles) -> io::Result<bool> {
        let TreeEntry { path, kind, attributes } = &self.tree.entries[position];
        let destination = self.final_path(position);
        if *kind == EntryKind::File && !self.wanted_files.contains(&position) {
            return Ok(true);
        }
        let mut parents = path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
        if parents.any(|parent| self.directory.join(parent).is_symlink()) {
            return Err(io::Error::other("one of its parent directories is a link"));
        }

        let partial = self.partial_path(position);
        fs::create_dir_all(self.directory.join(PARTIAL_DIRECTORY))?;
        match kind {
            EntryKind::Directory => return fs::create_dir_all(destination).map(|()| true),
            EntryKind::File => self.open_partial(position)?.set_len(attributes.size)?,
            EntryKind::Symlink(target) if fs::read_link(&destination).is_ok_and(|found| found == *target) => {
                return Ok(true);
            }
            EntryKind::Symlink(target) => symlink(target, &partial)?,
            EntryKind::HardLink(original) => fs::hard_link(self.directory.join(original), &partial)?,
        }
        if attributes.is_executable {
            make_executable(&partial)?;
        }

        if existing != ExistingFiles::Replace && destination.symlink_metadata().is_ok() {
            let digest = |path: &Path| File::open(path).and_then(sha256).ok();
            return Ok(destination.is_file() && digest(&destination) == digest(&partial));
        }
        destination.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(partial, destination).map(|()| true)
    }

    fn has_blob(&self, position: usize, path_of: impl Fn(&Self, usize) -> PathBuf) -> bool {
        let mut content = Vec::new();
        self.pieces[position]
            .iter()
            .all(|piece| append_piece(&path_of(self, piece.entry), piece, &mut content).is_ok())
            && digest_of(&content) == self.tree.blobs[position].digest
    }

    fn open_partial(&self, position: usize) -> io::Result<File> {
        fs::create_dir_all(self.directory.join(PARTIAL_DIRECTORY))?;
        File::options().write(true).create(true).truncate(false).open(self.partial_path(position))
    }

    fn final_path(&self, position: usize) -> PathBuf {
        self.directory.join(&self.tree.entries[position].path)
    }

    /// The name depends on the kind too, so that a link which an earlier download left is never written through.
    fn partial_path(&self, position: usize) -> PathBuf {
        let TreeEntry { path, kind, .. } = &self.tree.entries[position];
        let suffix = if *kind == EntryKind::File { "" } else { ".link" };
        self.directory.join(PARTIAL_DIRECTORY).join(format!("{}{suffix}", digest_of(&path_bytes(path))))
    }
}
