//! `tolvo data`.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::task::block_in_place;
use tolvo_api::{DataSet, DataSetQuery, PageQuery};
use tolvo_archive::{
    ExistingFiles, Scan, TreeDownload, Unpacked,
    tree::{Tree, digest_of},
};
use tolvo_client::{Document, ProjectClient, TreeDestination};
use tolvo_model::{ByteSize, DataSetName};

use crate::{
    args::{ClientArgs, DataCommand, DataSetSelector, GetDataArgs},
    job_files::count_and_size,
    local_tree,
    login::connect,
    output::{self, local_time, pluralize, say, warn},
    progress,
    requests::{full_page, with_transfer_retries},
};

const MAX_CONCURRENT_DOWNLOADS: usize = 3;

pub(super) async fn run(command: DataCommand) -> Result<()> {
    match command {
        DataCommand::Put { name, directory, client } => put(&name, &directory, &client).await,
        DataCommand::Ls { name, client } => list(name, &client).await,
        DataCommand::Get(args) => get(args).await,
        DataCommand::Rm { data_set, yes, client } => remove(data_set, yes, &client).await,
    }
}

/// Prints the version in the form that `--input` takes, so that a shell can capture it.
async fn put(name: &DataSetName, directory: &Path, args: &ClientArgs) -> Result<()> {
    let client = connect(args).await?;
    // This request fails at once for a user who may not put a data set, and reading a large one takes minutes.
    client.data_sets(&PageQuery { limit: Some(1), cursor: None }).await?;

    let local = local_tree::read(Scan::of_data_set(directory)?)?;
    let sent = local_tree::send(&client, &local, TreeDestination::DataSet(name)).await?;
    if args.json {
        return Ok(output::json(&sent.reply.json["data_set"])?);
    }
    let version = sent.reply.value.data_set.context("the gateway returned no data set")?.version;
    say(format_args!("stored `{}`: {}", directory.display(), local_tree::describe(&local, sent.sent_bytes)));
    Ok(output::line(format_args!("data:{name}@{version}"))?)
}

/// Returns every version of every data set.
pub(super) async fn all_versions(client: &ProjectClient) -> Result<Vec<DataSet>> {
    let mut versions = Vec::new();
    let mut cursor = None;
    loop {
        let page = client.data_sets(&full_page(cursor)).await?.value;
        versions.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(versions);
        }
    }
}

async fn list(name: Option<DataSetName>, args: &ClientArgs) -> Result<()> {
    let client = connect(args).await?;
    if let Some(name) = &name {
        // The gateway's error for an unknown name suggests a similar one.
        client.data_set(name, &DataSetQuery::default()).await?;
    }
    let mut versions = all_versions(&client).await?;
    versions.retain(|version| name.as_ref().is_none_or(|name| *name == version.name));
    if args.json {
        return Ok(output::json(&json!({"items": versions}))?);
    }
    if versions.is_empty() {
        say("the project has no data sets; `tolvo data put NAME DIRECTORY` stores one");
        return Ok(());
    }

    let row = |DataSet { name, version, files, size, user, created_at, .. }| {
        [
            name.to_string(),
            version.to_string(),
            files.to_string(),
            size.roughly(),
            user.to_string(),
            local_time(created_at),
        ]
    };
    Ok(output::table_with_header(
        ["NAME", "VERSION", "FILES", "SIZE", "USER", "CREATED"],
        versions.into_iter().map(row),
    )?)
}

async fn get(args: GetDataArgs) -> Result<()> {
    let DataSetSelector { name, version } = args.data_set;
    let client = connect(&args.client).await?;
    let Document { value: data_set, json } = client.data_set(&name, &DataSetQuery { version }).await?;
    let client = with_transfer_retries(&client);
    let directory = args.directory.unwrap_or_else(|| name.as_str().into());
    let unwritable = |error| anyhow!("cannot download to {}: {error}", directory.display());

    let tree = read_tree(&client, &data_set).await?;
    let download = block_in_place(|| TreeDownload::new(tree, &directory));
    let missing = block_in_place(|| download.missing_blobs());
    let missing_bytes = missing.iter().map(|(_, blob)| blob.size).sum();
    let bar = progress::transfer_bar("downloading")?;
    bar.set_length(missing_bytes);

    let fetches = missing
        .iter()
        .map(async |(position, blob)| client.blob(&blob.digest).await.map(|content| (*position, content)));
    let mut blobs = stream::iter(fetches).buffered(MAX_CONCURRENT_DOWNLOADS);
    while let Some((position, content)) = blobs.try_next().await? {
        block_in_place(|| download.write_blob(position, &content)).map_err(unwritable)?;
        bar.inc(content.len() as u64);
    }
    bar.finish_and_clear();

    let existing = if args.overwrite { ExistingFiles::Replace } else { ExistingFiles::KeepIfNewer };
    let Unpacked { files, bytes, kept, omissions } =
        block_in_place(|| download.finish(existing)).map_err(unwritable)?;
    omissions.iter().for_each(warn);
    for path in &kept {
        warn(format_args!(
            "{} was kept, although it differs from the data set's; --overwrite replaces it",
            path.display()
        ));
    }
    if !omissions.is_empty() || !kept.is_empty() {
        bail!("{} is not a whole copy of the data set; the warnings above say why", directory.display());
    }

    let contents = count_and_size(files, ByteSize::from_bytes(bytes));
    let fetched = ByteSize::from_bytes(missing_bytes).roughly();
    let message = format_args!(
        "{} has {name}@{}: {contents}, of which {fetched} had to be fetched",
        directory.display(),
        data_set.version
    );
    Ok(output::json_or_message(args.client.json.then_some(&json), message)?)
}

async fn read_tree(client: &ProjectClient, data_set: &DataSet) -> Result<Tree> {
    let mut tree = Tree::default();
    for digest in &data_set.index {
        let blob = client.blob(digest).await?;
        if digest_of(&blob) != *digest {
            bail!("the gateway's copy of the blob {digest} is damaged");
        }
        tree.read_index_blob(&blob)?;
    }
    tree.validate()?;
    Ok(tree)
}

async fn remove(
    DataSetSelector { name, version }: DataSetSelector,
    yes: bool,
    args: &ClientArgs,
) -> Result<()> {
    let client = connect(args).await?;
    let subject = version
        .as_ref()
        .map_or_else(|| format!("all versions of {name}"), |version| format!("{name}@{version}"));
    if !yes
        && io::stdin().is_terminal()
        && !output::confirm(format_args!("remove {subject} permanently? [y/N]"))?
    {
        bail!("nothing was removed");
    }
    let Document { value: removed, json } = client.remove_data_set(&name, &DataSetQuery { version }).await?;
    let message = format_args!(
        "removed {} of {name} ({})",
        pluralize(removed.archives, "version"),
        removed.size.roughly()
    );
    Ok(output::json_or_message(args.json.then_some(&json), message)?)
}
