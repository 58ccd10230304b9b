//! Tests of the format of trees.

use std::collections::BTreeSet;

use super::*;

fn file(path: &str, size: u64) -> TreeEntry {
    TreeEntry {
        path: path.into(),
        kind: EntryKind::File,
        attributes: Attributes { size, ..Attributes::UPLOADED },
    }
}

/// Builds a tree in which a blob's digest depends on the paths and sizes of its files.
fn tree_of(entries: Vec<TreeEntry>) -> Tree {
    let pieces = pieces(&entries, blob_sizes(&entries));
    let blob_of = |pieces: &[Piece]| {
        let described: Vec<_> = pieces
            .iter()
            .map(|piece| (&entries[piece.entry].path, piece.offset_in_file, piece.size))
            .collect();
        Blob {
            digest: digest_of(format!("{described:?}").as_bytes()),
            size: pieces.iter().map(|piece| piece.size).sum(),
        }
    };
    let blobs = pieces.chunk_by(|first, second| first.blob == second.blob).map(blob_of).collect();
    Tree { entries, blobs }
}

fn read(index: &[Vec<u8>]) -> Result<Tree, Error> {
    let mut tree = Tree::default();
    index.iter().try_for_each(|blob| tree.read_index_blob(blob))?;
    tree.validate().map(|()| tree)
}

fn many_files(count: u64) -> Vec<TreeEntry> {
    (0..count).map(|number| file(&format!("src/{number}.py"), 1000)).collect()
}

#[test]
fn an_index_gives_back_its_tree() {
    let link = TreeEntry { kind: EntryKind::Symlink("a\nb".into()), ..file("link", 0) };
    let mut entries = vec![file("a\nb", 3), file("empty", 0), link, file("large", 2 * MAX_BLOB_BYTES + 1)];
    entries.extend(many_files(3000));

    let tree = tree_of(entries);
    assert!(tree.blobs.iter().all(|blob| blob.size <= MAX_BLOB_BYTES));
    assert_eq!(read(&tree.index()).unwrap(), tree);
}

#[test]
fn a_change_to_one_file_changes_one_blob_and_one_blob_of_the_index() {
    for (count, max_new_bytes) in [(500, 1001), (20_000, 400_000)] {
        let before = tree_of(many_files(count));
        let mut entries = many_files(count);
        entries[123].attributes.size += 1;
        let after = tree_of(entries);

        let known: BTreeSet<&Digest> = before.blobs.iter().map(|blob| &blob.digest).collect();
        let new_blobs: Vec<&Blob> = after.blobs.iter().filter(|blob| !known.contains(&blob.digest)).collect();
        assert!(matches!(new_blobs[..], [blob] if blob.size <= max_new_bytes), "{new_blobs:?}");
        let known_index = before.index();
        assert_eq!(after.index().iter().filter(|blob| !known_index.contains(blob)).count(), 1);
    }
}

#[test]
fn an_index_that_could_write_outside_its_directory_is_refused() {
    for records in [
        "f 0 0|../victim|",
        "f 0 0|/victim|",
        "l|a|..|",
        "l|a|.|f 0 0|a/b|",
        "h|a|../victim|",
        "f 0 0|a|f 0 0|a|",
        "f 5 0|a|",
        "f 0 0|a",
        "p|a|",
    ] {
        assert!(read(&[records.replace('|', "\0").into_bytes()]).is_err(), "{records}");
    }
}
