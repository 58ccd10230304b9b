//! SHA-256 digests of files and archives.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
};

use sha2::{Digest, Sha256};
use tolvo_model::BundleId;

/// Returns the id of the bundle in `file`, which is the digest of its bytes, and rewinds the file.
pub fn bundle_id(mut file: &File) -> io::Result<BundleId> {
    file.rewind()?;
    let digest = sha256(file)?;
    file.rewind()?;
    Ok(BundleId::of(digest))
}

pub fn sha256(mut content: impl Read) -> io::Result<[u8; 32]> {
    let mut writer = HashWriter(Sha256::new());
    io::copy(&mut content, &mut writer)?;
    Ok(writer.0.finalize().into())
}

/// Lets [`io::copy`] feed a hasher.
struct HashWriter(Sha256);

impl Write for HashWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
