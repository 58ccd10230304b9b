//! Tests of collections that are interrupted, and then continued by another gateway process.

use std::{collections::BTreeMap, fs, io, os::unix::fs::symlink};

use futures::{StreamExt, stream};
use tempfile::TempDir;

use super::{
    collection::{Node, archive_id, pod_disk, read, stored},
    once,
};
use crate::{
    ArchiveKind, ByteStream, CheckpointOutcome, CheckpointWriter, Disk, FileStore, OutputCollector, Settings,
    digest_of,
};

const MIB: usize = 1 << 20;

/// Returns files of 10 MiB in all, whose text hardly compresses.
fn results() -> BTreeMap<String, String> {
    let block: String = (0..1025_u32).map(|number| digest_of(&number.to_le_bytes()).to_string()).collect();
    let text = |size: usize| block.repeat(size / block.len() + 1)[..size].to_owned();
    [("out/small", 10), ("out/a b", 5000), ("out/medium", 2 * MIB), ("out/large", 8 * MIB + 7)]
        .map(|(name, size)| (name.to_owned(), text(size)))
        .into()
}

fn node_with(files: &BTreeMap<String, String>) -> Node {
    Node::with_results(&files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect::<Vec<_>>())
}

fn open(data: &TempDir) -> FileStore {
    FileStore::open(&Settings::default(), data.path()).unwrap()
}

fn broken_after(mut reply: Vec<u8>, bytes: usize) -> ByteStream {
    reply.truncate(bytes);
    once(reply).chain(stream::iter([Err(io::ErrorKind::BrokenPipe.into())])).boxed()
}

async fn collector(data: &TempDir, disk: &Disk) -> OutputCollector {
    let collector = OutputCollector::new(&open(data), &["out".to_owned()], disk.clone()).unwrap();
    collector.resuming(&archive_id(ArchiveKind::Outputs)).await.unwrap()
}

async fn interrupt(data: &TempDir, node: &Node, after_bytes: usize) {
    let collector = collector(data, &Disk::Persistent).await;
    let reply = broken_after(node.reply_to(&collector.outputs_script()), after_bytes);
    assert!(collector.add_outputs(0, reply).await.is_err());
}

/// Completes the collection, checks what is stored, and returns the whole mebibytes that the cluster had to send.
async fn finish(data: &TempDir, node: &Node, expected: &BTreeMap<String, String>) -> usize {
    let collector = collector(data, &Disk::Persistent).await;
    let reply = node.reply_to(&collector.outputs_script());
    let sent = reply.len() / MIB;
    let collector = collector.add_outputs(0, once(reply)).await.unwrap();
    collector.store(&archive_id(ArchiveKind::Outputs)).await.unwrap();

    let store = open(data);
    assert!(read(stored(&store, ArchiveKind::Outputs).await).await.0 == *expected);
    assert_eq!(fs::read_dir(&store.incoming_dir).unwrap().count(), 0);
    sent
}

#[tokio::test]
async fn only_the_rest_is_sent_after_each_interruption() {
    let files = results();
    let node = node_with(&files);
    symlink("/etc/passwd", node.work.path().join("out/far")).unwrap();
    for (interruptions, rest) in [(&[1000][..], 10), (&[5 * MIB / 2], 8), (&[9 * MIB / 2, 7 * MIB / 2], 3)] {
        let data = tempfile::tempdir().unwrap();
        for after_bytes in interruptions {
            interrupt(&data, &node, *after_bytes).await;
        }
        assert_eq!(finish(&data, &node, &files).await, rest, "{interruptions:?}");
    }
}

#[tokio::test]
async fn files_that_have_changed_since_the_interruption_are_sent_again() {
    let (data, mut files) = (tempfile::tempdir().unwrap(), results());
    interrupt(&data, &node_with(&files), 13 * MIB / 2).await;
    files.get_mut("out/large").unwrap().replace_range(..1, "#");
    assert_eq!(finish(&data, &node_with(&files), &files).await, 10);
}

#[tokio::test]
async fn a_pods_other_files_and_a_checkpoint_are_resumed_too() {
    let (data, files) = (tempfile::tempdir().unwrap(), results());
    let node = node_with(&files);
    let other_files = async || {
        let collector = OutputCollector::new(&open(&data), &[], pod_disk(".")).unwrap();
        let collector = collector.resuming(&archive_id(ArchiveKind::Outputs)).await.unwrap();
        (node.reply_to(&collector.other_files_script()), collector)
    };
    let (reply, collector) = other_files().await;
    assert!(collector.add_other_files(0, broken_after(reply, 13 * MIB / 2)).await.is_err());
    let (reply, collector) = other_files().await;
    assert_eq!(reply.len() / MIB, 4);
    let collector = collector.add_other_files(0, once(reply)).await.unwrap();
    collector.store(&archive_id(ArchiveKind::Outputs)).await.unwrap();
    assert!(read(stored(&open(&data), ArchiveKind::OtherFiles).await).await.0 == files);

    let id = archive_id(ArchiveKind::Checkpoint);
    let checkpoint = async || {
        let writer =
            CheckpointWriter::new(&open(&data), &["out".to_owned()], &Disk::Persistent, u64::MAX).unwrap();
        let writer = writer.resuming(&id).await.unwrap();
        (node.reply_to(&writer.script()), writer)
    };
    let (reply, writer) = checkpoint().await;
    assert!(writer.add_reply(broken_after(reply, 13 * MIB / 2), None).await.is_err());
    let (reply, writer) = checkpoint().await;
    assert_eq!(reply.len() / MIB, 4);
    let outcome = writer.add_reply(once(reply), None).await.unwrap().store(&id).await.unwrap();
    assert!(matches!(outcome, CheckpointOutcome::Stored(..)));
    assert!(read(stored(&open(&data), ArchiveKind::Checkpoint).await).await.0 == files);
}
