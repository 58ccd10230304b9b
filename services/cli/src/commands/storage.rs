//! `tolvo storage`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
};

use anyhow::{Result, bail};
use serde_json::json;
use tolvo_api::{DataSet, Removed, StoredBundle, StoredOutputs, UnusedBundlesQuery};
use tolvo_client::ProjectClient;
use tolvo_model::ByteSize;

use crate::{
    args::{ClientArgs, RemoveStoredArgs, StorageCommand, StoredItem},
    errors,
    login::connect,
    output::{self, local_time, or_dash, pluralize, say, warn},
    requests::full_page,
};

pub(super) async fn run(command: StorageCommand) -> Result<()> {
    match command {
        StorageCommand::Ls(args) => list(args).await,
        StorageCommand::Rm(args) => remove(args).await,
    }
}

async fn list(args: ClientArgs) -> Result<()> {
    let client = connect(&args).await?;
    let uploads = all_uploads(&client).await?;
    let outputs = all_outputs(&client).await?;
    // A peer may not list data sets.
    let is_peer = client.me().await?.value.user.is_peer();
    let data_sets = if is_peer { Vec::new() } else { super::data::all_versions(&client).await? };
    if args.json {
        return Ok(output::json(&json!({"uploads": uploads, "outputs": outputs, "data_sets": data_sets}))?);
    }
    if uploads.is_empty() && outputs.is_empty() && data_sets.is_empty() {
        say("the project has no uploads or stored outputs");
        return Ok(());
    }

    let mut rows: Vec<_> = uploads.iter().map(upload_row).chain(outputs.iter().map(outputs_row)).collect();
    rows.extend(data_sets.iter().map(data_set_row));
    rows.sort_by_key(|(size, _)| Reverse(*size));
    let rows = rows.into_iter().map(|(_, cells)| cells);
    Ok(output::table_with_header(["SIZE", "KIND", "USER", "LAST USED", "ID"], rows)?)
}

fn upload_row(upload: &StoredBundle) -> (ByteSize, [String; 5]) {
    let StoredBundle { id, size, user, used_at } = upload;
    (
        *size,
        [size.roughly(), "upload".to_owned(), or_dash(user.as_ref()), local_time(*used_at), id.to_string()],
    )
}

fn data_set_row(data_set: &DataSet) -> (ByteSize, [String; 5]) {
    let DataSet { name, version, size, user, created_at, .. } = data_set;
    (
        *size,
        [
            size.roughly(),
            "data set".to_owned(),
            user.to_string(),
            local_time(*created_at),
            format!("data:{name}@{version}"),
        ],
    )
}

fn outputs_row(outputs: &StoredOutputs) -> (ByteSize, [String; 5]) {
    let StoredOutputs { job_id, user, size, stored_at, only_copy } = outputs;
    let kind = if *only_copy { "outputs (only copy)" } else { "outputs" };
    (
        *size,
        [size.roughly(), kind.to_owned(), or_dash(user.as_ref()), local_time(*stored_at), job_id.to_string()],
    )
}

async fn all_uploads(client: &ProjectClient) -> Result<Vec<StoredBundle>> {
    let mut uploads = Vec::new();
    let mut cursor = None;
    loop {
        let page = client.bundles(&full_page(cursor)).await?.value;
        uploads.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(uploads);
        }
    }
}

async fn all_outputs(client: &ProjectClient) -> Result<Vec<StoredOutputs>> {
    let mut outputs = Vec::new();
    let mut cursor = None;
    loop {
        let page = client.stored_outputs(&full_page(cursor)).await?.value;
        outputs.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(outputs);
        }
    }
}

/// Removes all that it can, and then fails if anything was refused.
async fn remove(args: RemoveStoredArgs) -> Result<()> {
    let client = connect(&args.client).await?;
    if !args.yes && io::stdin().is_terminal() {
        confirm_removal_of_outputs(&args.items)?;
    }

    let mut removals = Vec::new();
    if args.unused_uploads {
        let query = UnusedBundlesQuery { all_users: args.all_users };
        removals.push(client.remove_unused_bundles(&query).await?.value);
    }
    let mut refusals = 0;
    for item in &args.items {
        let (id, result) = match item {
            StoredItem::Upload(id) => (id.as_str(), client.remove_bundle(id).await),
            StoredItem::Outputs(id) => (id.as_str(), client.remove_outputs(id).await),
        };
        match result {
            Ok(removed) => removals.push(removed.value),
            Err(error) => {
                warn(format_args!("{id} is not removed: {}", errors::describe(&error.into())));
                refusals += 1;
            }
        }
    }

    let total = Removed {
        archives: removals.iter().map(|removed| removed.archives).sum(),
        size: ByteSize::from_bytes(removals.iter().map(|removed| removed.size.bytes()).sum()),
    };
    output::json_or_message(
        args.client.json.then_some(&json!(total)),
        format_args!("removed {} ({})", pluralize(total.archives, "archive"), total.size.roughly()),
    )?;
    if refusals > 0 {
        bail!("{} could not be removed", pluralize(refusals, "item"));
    }
    Ok(())
}

/// An upload can be sent again, but outputs may be the only copy of a job's results.
fn confirm_removal_of_outputs(items: &[StoredItem]) -> Result<()> {
    let jobs = items.iter().filter(|item| matches!(item, StoredItem::Outputs(_))).count() as u64;
    let question = format!("remove the stored outputs of {} permanently? [y/N]", pluralize(jobs, "job"));
    if jobs > 0 && !output::confirm(question)? {
        bail!("nothing was removed");
    }
    Ok(())
}
