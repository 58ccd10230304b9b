//! Tests of the script that selects files, and of the collector and the downloads that read its replies.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::Path, process::Command, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tempfile::TempDir;
use tolvo_archive::{ExistingFiles, unpack};
use tolvo_model::{Timestamp, names::JobKey, record::Collected};

use super::{directory_with, file_store, once};
use crate::{
    ArchiveId, ArchiveKind, ByteStream, Disk, FileScript, FileStore, OutputCollector, QuotaRoom, Retention,
    UPLOAD_MANIFEST_FUNCTIONS,
    download::{self, Content, Source},
};

/// A working directory, with the manifest of the files that were uploaded to it.
pub(super) struct Node {
    pub(super) work: TempDir,
    manifest: tempfile::TempPath,
}

impl Node {
    fn with_upload(files: &[(&str, &str)]) -> Self {
        let node = Self::with_results(files);
        node.shell(&format!("{UPLOAD_MANIFEST_FUNCTIONS}\ntolvo_write_manifest \"$1\""), &[]);
        node
    }

    pub(super) fn with_results(files: &[(&str, &str)]) -> Self {
        Self {
            work: directory_with(files),
            manifest: tempfile::NamedTempFile::new().unwrap().into_temp_path(),
        }
    }

    fn shell(&self, script: &str, arguments: &[String]) -> Vec<u8> {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "sh"]).arg(&self.manifest).args(arguments).current_dir(&self.work);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Runs the script, and puts a greeting in front of its reply as a login script would.
    pub(super) fn reply_to(&self, script: &FileScript) -> Vec<u8> {
        [b"Welcome!".to_vec(), self.shell(script.source(), script.arguments())].concat()
    }
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

pub(super) fn archive_id(kind: ArchiveKind) -> ArchiveId {
    let job = JobKey { project: "vision".parse().unwrap(), id: "0".repeat(16).parse().unwrap() };
    ArchiveId { job, task: 0, attempt: 1, kind }
}

async fn collect(store: &FileStore, nodes: &[&Node], patterns: &[&str], disk: Disk) -> Collected {
    let mut collector = OutputCollector::new(store, &strings(patterns), disk.clone()).unwrap();
    for (rank, node) in (0..).zip(nodes) {
        let reply = once(node.reply_to(&collector.outputs_script()));
        collector = collector.add_outputs(rank, reply).await.unwrap();
    }
    for (rank, node) in (0..).zip(nodes).filter(|_| disk != Disk::Persistent) {
        let reply = once(node.reply_to(&collector.other_files_script()));
        collector = collector.add_other_files(rank, reply).await.unwrap();
    }
    collector.store(&archive_id(ArchiveKind::Outputs)).await.unwrap().collected
}

/// Returns the text of each file of an archive, and the archive's list of omissions.
pub(super) async fn read(archive: ByteStream) -> (BTreeMap<String, String>, Vec<String>) {
    let bytes = archive.map_ok(Vec::from).try_concat().await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let unpacked = unpack(&bytes[..], directory.path(), ExistingFiles::Replace).unwrap();

    let read_file = |path: &Path| {
        let name = path.strip_prefix(&directory).ok()?.to_str()?;
        Some((name.to_owned(), fs::read_to_string(path).ok()?))
    };
    let entries = ignore::WalkBuilder::new(&directory).standard_filters(false).build();
    (entries.filter_map(|entry| read_file(entry.unwrap().path())).collect(), unpacked.omissions)
}

pub(super) async fn stored(store: &FileStore, kind: ArchiveKind) -> ByteStream {
    store.archive(&archive_id(kind)).await.unwrap().unwrap().bytes
}

async fn stored_names(store: &FileStore, kind: ArchiveKind) -> Vec<String> {
    read(stored(store, kind).await).await.0.into_keys().collect()
}

fn messages(collected: &Collected) -> Vec<&str> {
    collected.warnings.iter().map(|warning| warning.message.as_str()).collect()
}

pub(super) fn pod_disk(workdir: &str) -> Disk {
    Disk::Ephemeral { workdir: workdir.to_owned() }
}

#[tokio::test]
async fn patterns_select_outputs_and_are_never_evaluated() {
    let data = tempfile::tempdir().unwrap();
    let odd = ["-n.json", "a b.json", "b\\t.json", "c[1].txt", "é'\"$(x).json"];
    let plain = ["deep/er/model.pt", "other", "results/sub/x", "sub/not.json"];
    let node = Node::with_results(&odd.into_iter().chain(plain).map(|name| (name, "1")).collect::<Vec<_>>());
    let patterns = ["*.json", "results/", "./results//sub", "c[1].txt", "**/*.pt", "$(touch ran); *"];
    let collected = collect(&file_store(&data), &[&node], &patterns, Disk::Persistent).await;
    let files = stored_names(&file_store(&data), ArchiveKind::Outputs).await;
    assert_eq!(files, [&odd[..4], &["deep/er/model.pt", "results/sub/x", odd[4]]].concat());
    assert_eq!(messages(&collected), ["the output `$(touch ran); *` matches no file"]);
    assert_eq!((collected.files, collected.is_partial), (7, false));
    assert!(!node.work.path().join("ran").exists());
}

#[tokio::test]
async fn omitted_outputs_are_reported_and_the_rest_are_stored() {
    let data = tempfile::tempdir().unwrap();
    let first = Node::with_results(&[("out/big", &"x".repeat(99)), ("out/small", "12"), ("out/a\nb", "")]);
    symlink("/etc/passwd", first.work.path().join("out/far")).unwrap();
    let second = Node::with_results(&[("out/small", "34"), ("rank1", "")]);
    let collected =
        collect(&file_store(&data), &[&first, &second], &["out", "rank1", "nowhere"], Disk::Persistent).await;
    assert_eq!(
        stored_names(&file_store(&data), ArchiveKind::Outputs).await,
        ["out/a\nb", "out/small", "rank1"]
    );
    assert_eq!(
        messages(&collected),
        [
            "the output `out/big` is left out: it has 99B, and a task's outputs may have 100B and 100000 files in all",
            "the output `out/far` is left out: it is a link that leads out of the directory",
            "the output `out/small` is left out: it appears twice",
            "the output `nowhere` matches no file",
        ]
    );
    assert_eq!((collected.is_partial, collected.not_stored), (true, None), "the originals stay");
}

#[tokio::test]
async fn only_content_decides_whether_a_file_has_changed() {
    let names = ["same", "touched", "rewritten", "same size", "back\\slash", "d é/deep", "gone"];
    let node = Node::with_upload(&names.map(|name| (name, "abc")));
    let edits = r"
        touch touched; printf abc > rewritten
        cp -p 'same size' old; printf abd > 'same size'; touch -r old 'same size'; rm old gone
        mkdir elsewhere; mv 'd é/deep' elsewhere; rmdir 'd é'; ln -s elsewhere 'd é'";
    node.shell(edits, &[]);
    let reply = Content::ScriptReply(once(node.reply_to(&FileScript::list(&[]))));
    let listing = download::list(vec![Source { prefix: "".into(), content: reply }], &[]).await.unwrap();
    let paths: Vec<_> = listing.items.iter().map(|file| file.path.as_str()).collect();
    // GNU sha256sum escapes a backslash, so such a file is kept although it is unchanged.
    assert_eq!(paths, ["back\\slash", "d é", "elsewhere/deep", "same size"]);
    assert_eq!((listing.files, listing.directory.as_deref().map(Path::new)), (4, Some(node.work.path())));
}

#[tokio::test]
async fn each_pods_new_and_changed_files_are_stored_once() {
    let data = tempfile::tempdir().unwrap();
    let store = file_store(&data);
    let nodes = ["0", "1"].map(|rank| {
        let node = Node::with_upload(&[("src/train.py", "a"), ("notes", "a")]);
        node.shell(
            &format!("printf {rank} > src/model.pt; printf {rank} > notes; ln -s /usr/bin/env python"),
            &[],
        );
        node
    });
    let collected = collect(&store, &[&nodes[0], &nodes[1]], &["*.pt"], pod_disk("src")).await;
    assert_eq!(stored_names(&store, ArchiveKind::Outputs).await, ["model.pt"]);
    let (others, omissions) = read(stored(&store, ArchiveKind::OtherFiles).await).await;
    let expected = [("notes", "0"), ("tolvo-node-1/notes", "1"), ("tolvo-node-1/src/model.pt", "1")];
    assert_eq!(others, expected.map(|(name, text)| (name.to_owned(), text.to_owned())).into());
    assert_eq!(omissions[0], "`python` is left out: it is a link that leads out of the directory");
    assert_eq!((collected.working_files.unwrap().files, collected.not_stored), (4, None));

    let source =
        Source { prefix: "".into(), content: Content::Stored(stored(&store, ArchiveKind::OtherFiles).await) };
    let paths = strings(&["./tolvo-node-1/src/", "not*", "none"]);
    let (files, omissions) = read(download::archive(stream::iter([Ok(source)]), &paths)).await;
    assert_eq!(Vec::from_iter(files.keys()), ["notes", "tolvo-node-1/src/model.pt"]);
    assert_eq!(omissions, ["`none` matches no file that the job left"]);
}

#[tokio::test]
async fn a_pods_file_that_does_not_fit_is_a_loss_whose_name_only_its_owner_sees() {
    let data = tempfile::tempdir().unwrap();
    let node = Node::with_results(&[("private.pt", &"x".repeat(101)), ("small", "1")]);
    let collected = collect(&file_store(&data), &[&node], &[], pod_disk(".")).await;
    assert!(collected.not_stored.is_some() && !format!("{collected:?}").contains("private"), "{collected:?}");
    let (files, omissions) = read(stored(&file_store(&data), ArchiveKind::OtherFiles).await).await;
    assert!(files.contains_key("small") && omissions[0].contains("private.pt"), "{omissions:?}");
}

#[tokio::test]
async fn a_reply_that_is_truncated_anywhere_before_its_report_is_an_error() {
    let data = tempfile::tempdir().unwrap();
    let node = Node::with_results(&[("a", "1"), ("b", "2")]);
    let collector = || OutputCollector::new(&file_store(&data), &strings(&["."]), Disk::Persistent).unwrap();
    let reply = node.reply_to(&collector().outputs_script());
    let report = reply.windows(20).rposition(|bytes| bytes == b"tolvo-file-selection").unwrap();
    for length in (0..=report).rev().step_by(128) {
        assert!(collector().add_outputs(0, once(reply[..length].to_vec())).await.is_err(), "{length}");
        let content = Content::ScriptReply(once(reply[..length].to_vec()));
        let archive = download::archive(stream::iter([Ok(Source { prefix: "".into(), content })]), &[]);
        assert!(archive.any(async |chunk| chunk.is_err()).await, "{length}");
    }
}

#[tokio::test]
async fn a_tar_error_is_reported() {
    let data = tempfile::tempdir().unwrap();
    let node = Node::with_results(&[("a", "1"), ("b", "2")]);
    // This `tar` deletes a file after the script has found it, and before it is read.
    let tools = directory_with(&[("tar", "#!/bin/sh\nrm -f b; PATH=${PATH#*:} exec tar \"$@\"")]);
    fs::set_permissions(tools.path().join("tar"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    let collector = OutputCollector::new(&file_store(&data), &strings(&["."]), Disk::Persistent).unwrap();
    let script = collector.outputs_script();
    let reply = node
        .shell(&format!("PATH={}:$PATH\n{}", tools.path().display(), script.source()), script.arguments());
    let collector = collector.add_outputs(0, once(reply)).await.unwrap();
    assert!(collector.saw_tar_errors());
    let collected = collector.store(&archive_id(ArchiveKind::Outputs)).await.unwrap().collected;
    assert!(collected.is_partial && messages(&collected)[0].contains("./b: Cannot stat"), "{collected:?}");
}

#[tokio::test]
async fn the_only_copy_expires_only_after_it_was_downloaded() {
    let data = tempfile::tempdir().unwrap();
    let store = file_store(&data);
    let id = archive_id(ArchiveKind::Outputs);
    collect(&store, &[&Node::with_results(&[("a", "1")])], &["a"], Disk::Persistent).await;
    let has_expired = async |days: u64| {
        let now = Timestamp::now() + Duration::from_hours(24 * days);
        let archives = store.archives_by_job(&id.job.project, now).await.unwrap().remove(&id.job.id).unwrap();
        [Retention::SinceStored, Retention::UntilDownloaded]
            .map(|retention| archives[0].has_expired(retention))
    };
    assert_eq!(has_expired(13).await, [false, false]);
    assert_eq!(has_expired(15).await, [true, false]);

    store.record_download(&id).await.unwrap();
    assert_eq!(has_expired(13).await, [false, false]);
    assert_eq!(has_expired(15).await, [true, true]);
}

#[tokio::test]
async fn a_full_quota_leaves_out_only_the_files_whose_originals_stay() {
    let node = Node::with_results(&[("large", &"x".repeat(50)), ("small", "1")]);
    // The quota has room for 10 bytes from the start, or other transfers have taken the rest since.
    for room_at_start in [10, 1000] {
        for (disk, expected) in [(Disk::Persistent, &["small"][..]), (pod_disk("."), &["large", "small"])] {
            let data = tempfile::tempdir().unwrap();
            let store = file_store(&data);
            let reserve = Box::new(|wanted: u64| std::future::ready(wanted.min(10)).boxed());
            let collector = OutputCollector::new(&store, &strings(&["."]), disk).unwrap();
            let collector = collector.within_quota(QuotaRoom { bytes: room_at_start, reserve });

            let reply = once(node.reply_to(&collector.outputs_script()));
            let collector = collector.add_outputs(0, reply).await.unwrap();
            let stored = collector.store(&archive_id(ArchiveKind::Outputs)).await.unwrap();

            assert_eq!(stored_names(&store, ArchiveKind::Outputs).await, expected);
            let warnings = messages(&stored.collected).concat();
            assert_eq!(
                warnings.contains("storage quota had room for 10B"),
                expected.len() == 1,
                "{warnings}"
            );
            assert_eq!((stored.stored_bytes, stored.collected.not_stored), (4096, None));
        }
    }
}
