//! Tests of packing, checking and unpacking.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::symlink,
    path::Path,
    process::Command,
};

use flate2::{Compression, write::GzEncoder};
use tar::EntryType::{self, Char, GNULongName, Link, Regular, Symlink, XGlobalHeader, XHeader};
use tempfile::TempDir;
use tolvo_model::ByteSize;

use crate::{
    ArchiveWriter, Attributes, DigestCache, EntryKind, Error, ExistingFiles, LocalTree, MAX_ENTRIES, Scan,
    TreeDownload, platform::Platform, unpack, unpack::unpack_on, validate,
};

const LIMIT: ByteSize = ByteSize::from_mib(1);

fn directory_with(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    directory
}

fn pack(directory: &Path) -> Result<LocalTree, Error> {
    LocalTree::read(Scan::of_upload(directory)?, &mut DigestCache::default(), |_, _| ())
}

/// Writes up to `limit` of the blobs that `destination` lacks, and returns the download with the number that it lacked.
fn fetch(local: &LocalTree, destination: &Path, limit: usize) -> (TreeDownload, usize) {
    let download = TreeDownload::new(local.tree.clone(), destination);
    let missing = download.missing_blobs();
    for (position, blob) in missing.iter().take(limit) {
        download.write_blob(*position, &local.read_blob(&blob.digest).unwrap()).unwrap();
    }
    (download, missing.len())
}

/// Returns the text of each file under `directory`, by its relative path.
fn files_in(directory: &Path) -> BTreeMap<String, String> {
    let read = |path: &Path| {
        let name = path.strip_prefix(directory).ok()?.to_str()?;
        Some((name.to_owned(), fs::read_to_string(path).ok()?))
    };
    let entries = ignore::WalkBuilder::new(directory).standard_filters(false).build();
    entries.filter_map(|entry| read(entry.unwrap().path())).collect()
}

fn contents(local: &LocalTree) -> BTreeMap<String, String> {
    let destination = tempfile::tempdir().unwrap();
    fetch(local, destination.path(), usize::MAX).0.finish(ExistingFiles::Replace).unwrap();
    files_in(destination.path())
}

fn names(packed: &LocalTree) -> Vec<String> {
    contents(packed).into_keys().collect()
}

/// Builds an archive with names that `tar::Builder` would refuse. The text is a file's content or a link's target.
fn raw_archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (kind, name, text) in entries {
        let is_link = kind.is_symlink() || kind.is_hard_link();
        let target = if is_link { *text } else { "" };
        let content = if is_link { "" } else { *text };

        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_mtime(1);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

#[test]
fn ignore_files_apply_in_any_encoding_and_the_id_depends_only_on_content() {
    let files = [
        (".gitignore", "\u{feff}*.log\r\nbuild/\r\n"),
        (".tolvoignore", "data/ \n!keep.log"),
        (".env.example", ""),
        (".git/HEAD", ""),
        ("a.log", ""),
        ("keep.log", ""),
        ("build/x", ""),
        ("data/x", ""),
        ("src/.gitignore", "x"),
        ("src/x", ""),
        ("src/train.py", "print()"),
    ];
    let original = directory_with(&files);
    let copy = directory_with(&files);
    fs::remove_dir_all(copy.path().join(".git")).unwrap();
    File::open(copy.path().join("src/train.py")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    let packed = pack(original.path()).unwrap();
    assert_eq!(
        names(&packed),
        [".env.example", ".gitignore", ".tolvoignore", "keep.log", "src/.gitignore", "src/train.py"]
    );
    assert_eq!(packed.tree.index(), pack(copy.path()).unwrap().tree.index());
}

#[test]
fn parent_ignore_files_apply_only_inside_a_repository() {
    let parent = directory_with(&[(".gitignore", "*.bin"), ("sub/a.bin", ""), ("sub/b", "")]);
    let packed_names = || names(&pack(&parent.path().join("sub")).unwrap());
    assert_eq!(packed_names(), ["a.bin", "b"]);

    fs::create_dir(parent.path().join(".git")).unwrap();
    assert_eq!(packed_names(), ["b"]);
}

#[test]
fn an_ignore_file_with_only_cr_line_ends_is_refused() {
    let directory = directory_with(&[(".tolvoignore", "data\r.env\r")]);
    let message = pack(directory.path()).err().unwrap().to_string();
    assert!(message.contains("CR alone"), "{message}");
}

#[test]
fn a_link_out_of_the_directory_is_left_out_and_reported() {
    let directory = directory_with(&[("src/a", "text")]);
    symlink("../src/a", directory.path().join("src/near")).unwrap();
    symlink("/etc/passwd", directory.path().join("far")).unwrap();

    let packed = pack(directory.path()).unwrap();
    assert_eq!(contents(&packed)["src/near"], "text");
    let left_out = Scan::of_upload(directory.path()).unwrap().left_out;
    assert_eq!(left_out, ["`far` is a link that leads out of the directory"]);

    let refusal = Scan::of_data_set(directory.path()).err().unwrap().to_string();
    assert!(refusal.contains("`far` is a link") && refusal.contains("incomplete"), "{refusal}");
}

#[test]
fn a_data_set_has_the_files_that_git_ignores() {
    let directory = directory_with(&[(".gitignore", "*.csv"), (".git/HEAD", ""), ("a.csv", "1")]);
    let scan = Scan::of_data_set(directory.path()).unwrap();
    assert_eq!(
        names(&LocalTree::read(scan, &mut DigestCache::default(), |_, _| ()).unwrap()),
        [".gitignore", "a.csv"]
    );
}

#[test]
fn only_changed_files_are_read_again_even_if_their_size_and_time_are_the_same() {
    let directory = directory_with(&[("a", "old"), ("b", "unchanged")]);
    let backdate =
        |name| File::open(directory.path().join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut cache = DigestCache::default();
    let mut bytes_read = || {
        let bytes = std::sync::Mutex::new(0);
        let scan = Scan::of_upload(directory.path()).unwrap();
        LocalTree::read(scan, &mut cache, |_, total| *bytes.lock().unwrap() = total).unwrap();
        bytes.into_inner().unwrap()
    };
    ["a", "b"].into_iter().for_each(backdate);
    assert_eq!([bytes_read(), bytes_read()], [12, 0]);

    fs::write(directory.path().join("new"), "new").unwrap();
    fs::rename(directory.path().join("new"), directory.path().join("a")).unwrap();
    backdate("a");
    assert_eq!(bytes_read(), 3);
}

#[test]
fn a_download_resumes_shows_no_half_file_and_keeps_what_differs() {
    let large = "x".repeat(5 << 20);
    let source =
        directory_with(&[("a/large", &large), ("edited", "theirs"), ("empty", ""), ("same", "same")]);
    let local = pack(source.path()).unwrap();
    let destination = directory_with(&[("edited", "mine!!"), ("same", "same")]);

    assert_eq!(fetch(&local, destination.path(), 1).1, 3);
    assert!(!destination.path().join("a/large").exists());
    let (download, missing) = fetch(&local, destination.path(), usize::MAX);
    assert_eq!(missing, 2);
    assert_eq!(
        download.finish(ExistingFiles::KeepIfNewer).unwrap().kept,
        [destination.path().join("edited")]
    );

    let (download, missing) = fetch(&local, destination.path(), usize::MAX);
    assert_eq!(missing, 1);
    download.finish(ExistingFiles::Replace).unwrap();
    assert!(files_in(destination.path()) == files_in(source.path()));
}

#[test]
fn a_directory_over_the_limit_is_refused_without_being_read() {
    let directory = directory_with(&[("a.py", "print()")]);
    File::create(directory.path().join("model.ckpt")).unwrap().set_len(1 << 40).unwrap();

    let result = Scan::of_upload(directory.path()).unwrap().check_size(LIMIT);
    let Err(Error::TooLarge { limit, largest }) = result else { panic!("the limit was not applied") };
    assert_eq!(limit, LIMIT);
    assert_eq!(
        largest,
        [
            (ByteSize::from_bytes(1 << 40), "model.ckpt".to_owned()),
            (ByteSize::from_bytes(7), "a.py".to_owned())
        ]
    );
}

#[test]
fn no_archive_writes_outside_its_directory() {
    let outer = directory_with(&[("victim", "untouched")]);
    let victim = outer.path().join("victim").display().to_string();
    let cases: [(&[_], &str); 11] = [
        (&[(Regular, "../victim", "x")], "leads out"),
        (&[(Regular, "a/../../victim", "x")], "leads out"),
        (&[(Regular, &victim, "x")], "leads out"),
        (&[(Symlink, "a", &victim), (Regular, "a", "x")], "is a link that leads out"),
        (&[(Symlink, "a", ".."), (Regular, "a/victim", "x")], "is a link that leads out"),
        (
            &[(Symlink, "a", "."), (Symlink, "b", "a/.."), (Regular, "b/victim", "x")],
            "is a link that leads out",
        ),
        (&[(Symlink, "a", "."), (Symlink, "a/b", ".."), (Regular, "b/victim", "x")], "in place of a parent"),
        (&[(Link, "a", "../victim"), (Regular, "a", "x")], "not in the archive"),
        (&[(Symlink, "d/a", "../victim"), (Link, "b", "d/a")], "not in the archive"),
        (&[(Char, "disk", "")], "neither a file"),
        (&[(XHeader, "x", "10 path=a\n18 path=../victim\n"), (Regular, "a", "x")], "neither a file"),
    ];
    for (number, (entries, expected)) in cases.into_iter().enumerate() {
        let archive = raw_archive(entries);
        let destination = outer.path().join(number.to_string());
        let validated = validate(&archive[..], LIMIT);
        let unpacked = unpack(&archive[..], &destination, ExistingFiles::Replace).map(drop);
        for result in [validated, unpacked] {
            assert!(
                result.as_ref().is_err_and(|error| error.to_string().contains(expected)),
                "{entries:?}: {result:?}"
            );
        }
    }

    // Links that already exist in the destination are not followed either.
    let destination = outer.path().join("used");
    fs::create_dir(&destination).unwrap();
    symlink("..", destination.join("up")).unwrap();
    symlink(&victim, destination.join("file")).unwrap();
    let archive = raw_archive(&[(Regular, "file", "x"), (Regular, "up/victim", "x")]);

    assert!(unpack(&archive[..], &destination, ExistingFiles::Replace).is_err());
    assert_eq!(fs::read_to_string(destination.join("file")).unwrap(), "x");
    assert_eq!(fs::read_to_string(&victim).unwrap(), "untouched");
}

#[test]
fn archives_from_tar_and_git_are_accepted_unless_truncated_or_oversized() {
    let directory = directory_with(&[("a", "text"), (&format!("{}/b", "long".repeat(40)), "")]);
    fs::hard_link(directory.path().join("a"), directory.path().join("twin")).unwrap();
    for format in ["--format=gnu", "--format=posix"] {
        let archive =
            Command::new("tar").args([format, "-cz", "."]).current_dir(&directory).output().unwrap().stdout;
        validate(&archive[..], LIMIT).unwrap();
        assert!(validate(&archive[..archive.len() - 9], LIMIT).is_err());
        assert!(validate(&archive[..], ByteSize::from_bytes(3)).is_err());
    }

    let git_comment = (XGlobalHeader, "pax_global_header", "15 comment=abc\n");
    validate(&raw_archive(&[git_comment, (Regular, "a", "x")])[..], LIMIT).unwrap();

    let huge_name = raw_archive(&[(GNULongName, "././@LongLink", &"a".repeat(2 << 20))]);
    assert!(validate(&huge_name[..], LIMIT).unwrap_err().to_string().contains("too long"));
}

#[test]
fn a_download_keeps_and_reports_a_newer_local_file() {
    let directory = directory_with(&[("edited", "mine"), ("same", "jobs")]);
    let names = ["edited", "same", "new"];
    let archive = raw_archive(&names.map(|name| (Regular, name, "jobs")));

    let unpacked = unpack(&archive[..], directory.path(), ExistingFiles::KeepIfNewer).unwrap();
    assert_eq!(unpacked.kept, [directory.path().join("edited")]);
    assert_eq!(
        names.map(|name| fs::read_to_string(directory.path().join(name)).unwrap()),
        ["mine", "jobs", "jobs"]
    );
}

/// Returns the files that are created under the rules of `platform`, and the omissions that are reported.
fn unpack_as(
    platform: Platform,
    entries: &[(EntryType, &str, &str)],
) -> (BTreeMap<String, String>, Vec<String>) {
    let directory = tempfile::tempdir().unwrap();
    let archive = raw_archive(entries);
    let unpacked = unpack_on(platform, &archive[..], directory.path(), ExistingFiles::Replace).unwrap();
    (files_in(directory.path()), unpacked.omissions)
}

#[test]
fn names_that_windows_would_misread_are_left_out_and_reported() {
    let misread = [
        r"..\up",
        r"a\b",
        "C:x",
        "a/C:/x",
        "log:stream",
        "NUL",
        "a/con.txt",
        "COM1 .x",
        "dot.",
        ".. /x",
        "a?",
    ];
    for name in misread {
        let entries = [(Regular, name, "x"), (Link, "twin", name), (Regular, "./console/com10.txt", "x")];

        let (files, omissions) = unpack_as(Platform::Windows, &entries);
        assert_eq!(Vec::from_iter(files.keys()), ["console/com10.txt"], "{name}");
        assert!(omissions.len() == 2 && omissions[0].contains(name), "{omissions:?}");

        assert_eq!(unpack_as(Platform::Linux, &entries).0.len(), 3, "{name}");
    }

    let (files, omissions) = unpack_as(Platform::Windows, &[(Regular, "a", "x"), (Symlink, "latest", "a")]);
    assert!(files.len() == 1 && omissions[0].contains("symbolic link"), "{omissions:?}");
}

#[test]
fn names_that_differ_only_in_case_do_not_overwrite_each_other() {
    let entries = [(Regular, "Log", "first"), (Regular, "log", "second"), (Link, "twin", "log")];
    for platform in [Platform::MacOs, Platform::Windows] {
        let (files, omissions) = unpack_as(platform, &entries);
        assert_eq!(files, [("Log".to_owned(), "first".to_owned())].into());
        assert_eq!(omissions.len(), 2, "{omissions:?}");
    }

    // Where `A` is the link `a`, the second link would be created one level higher and lead out.
    let (_, omissions) = unpack_as(Platform::MacOs, &[(Symlink, "a", "."), (Symlink, "A/b", "..")]);
    assert!(omissions[0].starts_with("`A/b` is left out"), "{omissions:?}");
}

#[test]
fn an_archive_may_have_exactly_the_limit_of_files_and_of_directories() {
    let archive_of = |files: u64, directories: u64| {
        let mut writer = ArchiveWriter::new(Vec::new(), Compression::fast());
        let attributes = Attributes { size: 0, is_executable: false, modified: 0 };
        let top = [(".".to_owned(), EntryKind::Directory)];
        let directories = (0..directories).map(|number| (format!("d{number}"), EntryKind::Directory));
        let files = (0..files).map(|number| (format!("f{number}"), EntryKind::File));
        for (name, kind) in top.into_iter().chain(directories).chain(files) {
            writer.append(Path::new(&name), &kind, attributes, std::io::empty()).unwrap();
        }
        writer.finish().unwrap()
    };

    validate(&archive_of(MAX_ENTRIES, MAX_ENTRIES)[..], LIMIT).unwrap();
    for archive in [archive_of(MAX_ENTRIES + 1, 0), archive_of(1, MAX_ENTRIES + 1)] {
        let message = validate(&archive[..], LIMIT).unwrap_err().to_string();
        assert!(message.contains("more than 100000"), "{message}");
    }
}
