//! Tells the user where the files of a finished job are, and how to get them.

use std::{fmt::Display, path::Path};

use anyhow::{Result, anyhow};
use tolvo_api::{Job, KeptFiles, Outputs, OutputsQuery};
use tolvo_client::{Document, ProjectClient};
use tolvo_model::{ByteSize, FileLocation, JobId};

use crate::{
    errors::print_warnings,
    output::{local_time, pluralize, say},
    requests::LONG_POLL,
};

/// Formats a number of files and their size, as in "3 files (2Gi)".
pub(crate) fn count_and_size(files: u64, size: ByteSize) -> String {
    format!("{} ({})", pluralize(files, "file"), size.roughly())
}

/// Describes a job's files on one cluster, as in "3 files (2Gi) in dgx:/home/ada/.tolvo/jobs/NAME/work".
pub(crate) fn describe(kept: &KeptFiles) -> String {
    let KeptFiles { cluster, attempts, .. } = kept;
    let place = match (&kept.directory, kept.location) {
        (_, FileLocation::Gateway) => format!("at the gateway, collected from {cluster}"),
        (Some(directory), _) if *attempts == 1 => format!("in {cluster}:{directory}"),
        (Some(directory), _) => format!("in {attempts} directories, such as {cluster}:{directory}"),
        (None, _) => format!("on {cluster}"),
    };
    let expiry = match kept.expires_at {
        _ if kept.removing => ", being removed".to_owned(),
        Some(time) => format!(", until {}", local_time(time)),
        None => String::new(),
    };
    format!("{} {place}{expiry}", count_and_size(kept.files, kept.size))
}

/// Waits until the outputs of a task whose command has ended are collected.
pub(crate) async fn wait_for_outputs(
    client: &ProjectClient,
    id: &JobId,
    query: OutputsQuery,
) -> Result<Document<Outputs>> {
    let query = OutputsQuery { wait: Some(LONG_POLL), ..query };
    loop {
        let outputs = client.outputs(id, &query).await?;
        if outputs.value.complete {
            return Ok(outputs);
        }
        say(format_args!("the outputs of job {id} are still being collected"));
    }
}

/// Says which files a finished job has left, and which commands fetch them.
pub(crate) async fn print_summary(client: &ProjectClient, job: &Job) -> Result<()> {
    let Job { id, spec, files, .. } = job;
    for kept in files {
        say(format_args!("job {id} left {}", describe(kept)));
    }
    if spec.outputs.is_empty() {
        if !files.is_empty() {
            say(format_args!("`tolvo download {id}` fetches them, and `tolvo clean {id}` removes them"));
        }
        return Ok(());
    }

    let mut output_count = 0;
    if spec.is_array() {
        say(format_args!("`tolvo download {id}` fetches each task's outputs"));
    } else {
        let outputs = wait_for_outputs(client, id, OutputsQuery::default()).await?.value;
        print_warnings(&outputs.warnings);
        output_count = outputs.files;
        if output_count > 0 {
            let count = pluralize(output_count, "file");
            say(format_args!(
                "`tolvo download {id}` fetches its outputs: {count}, {}",
                outputs.size.roughly()
            ));
        }
    }

    let total_count: u64 = files.iter().map(|kept| kept.files).sum();
    if total_count > output_count {
        say(format_args!(
            "`tolvo download {id} --list` lists all its files, and `tolvo download {id} PATH` fetches any of them"
        ));
    }
    Ok(())
}

/// Creates a temporary file for an archive, on the same disk as `destination` because /tmp may be small.
/// It creates no directory, so that a download that brings nothing leaves nothing.
pub(crate) fn temp_file_near(destination: &Path) -> Result<tokio::fs::File> {
    let directory = destination.ancestors().find(|directory| directory.is_dir()).unwrap_or(Path::new("."));
    Ok(tempfile::tempfile_in(directory).map_err(|error| unwritable(destination, error))?.into())
}

pub(crate) fn unwritable(destination: &Path, error: impl Display) -> anyhow::Error {
    anyhow!("cannot download to {}: {error}", destination.display())
}
