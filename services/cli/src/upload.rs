//! Implements `--upload`: sends those files of a directory that the gateway lacks.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow};
use tolvo_archive::{
    LocalTree, Scan,
    tree::{digest_of, tree_digest},
};
use tolvo_client::{ProjectClient, TreeDestination};
use tolvo_model::{BundleId, ByteSize, Digest};

use crate::{
    local_tree,
    output::{self, say, warn},
};

/// The message about ignored paths names this many, and counts the rest.
const MAX_IGNORED_SHOWN: usize = 20;

/// Uploads a directory, and returns the id of its bundle.
pub(crate) async fn upload(client: &ProjectClient, directory: &Path) -> Result<BundleId> {
    let local = read(client, directory).await?;
    let sent = local_tree::send(client, &local, TreeDestination::Upload).await?;
    say(format_args!(
        "uploaded `{}`: {}",
        directory.display(),
        local_tree::describe(&local, sent.sent_bytes)
    ));
    Ok(sent.reply.value.bundle.context("the gateway returned no upload")?.id)
}

/// Returns the id that an upload of these files has.
pub(crate) fn bundle_id(local: &LocalTree) -> BundleId {
    let index: Vec<Digest> = local.tree.index().iter().map(|blob| digest_of(blob)).collect();
    tree_digest(&index).to_bundle_id()
}

/// Reads a directory that is within the gateway's size limit, and says what is left out.
pub(crate) async fn read(client: &ProjectClient, directory: &Path) -> Result<Arc<LocalTree>> {
    let scan = Scan::of_upload(directory)?;
    match scan.check_size(client.me().await?.value.limits.bundle) {
        Err(tolvo_archive::Error::TooLarge { limit, largest }) => return Err(too_large(limit, &largest)),
        result => result?,
    }
    report_omissions(&scan);
    local_tree::read(scan)
}

fn report_omissions(scan: &Scan) {
    for reason in &scan.left_out {
        warn(format_args!("{reason}, so it is not uploaded"));
    }

    let shown = scan.ignored.iter().take(MAX_IGNORED_SHOWN).map(|path| output::escape_controls(path));
    if let Some(names) = output::comma_separated(shown) {
        let rest = match scan.ignored.len().saturating_sub(MAX_IGNORED_SHOWN) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        say(format_args!("these paths are ignored and not uploaded: {names}{rest}"));
        for error in &scan.git_errors {
            warn(format_args!("some of those may be tracked, but {error}"));
        }
    }
}

fn too_large(limit: ByteSize, largest_files: &[(ByteSize, String)]) -> anyhow::Error {
    let lines: String =
        largest_files.iter().map(|(size, path)| format!("\n  {:>7}  {path}", size.roughly())).collect();
    anyhow!(
        "the upload is over the limit of {limit}. List what the job does not need in .tolvoignore, and \
         keep large data in a data set (`tolvo data put`). The largest files are:{lines}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_about_a_large_upload_names_the_limit_the_remedy_and_the_largest_files() {
        let largest =
            [(ByteSize::from_bytes(1 << 40), "model.ckpt".into()), (ByteSize::from_bytes(7), "a.py".into())];
        let message = too_large(ByteSize::from_mib(1), &largest).to_string();
        assert!(message.contains("limit of 1Mi") && message.contains("tolvo data put"), "{message}");
        assert!(message.ends_with("1Ti  model.ckpt\n       7B  a.py"), "{message}");
    }
}
