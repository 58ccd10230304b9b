//! `tolvo cp`, which copies through a shell inside the job.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use flate2::{Compression, read::GzEncoder};
use tokio::task::spawn_blocking;
use tolvo_archive::ExistingFiles;
use tolvo_client::ExecConnection;
use tolvo_model::exec::{ExecInput, ExecRequest};

use crate::{
    args::{CopyArgs, Location},
    job_files::temp_file_near,
    job_reference::JobReference,
    login::connect,
    output::warn,
    session::{JobNode, receive_all, send_all},
};

const EXPAND_HOME: &str = r#"case $1 in '~/'*) path=$HOME/${1#??} ;; *) path=$1 ;; esac"#;

/// Unpacks an archive whose only top entry is named `$2`. A file appears at its path only once it is whole.
const RECEIVE: &str = r#"[ ! -d "$path" ] || path=$path/$2
case $path in */) echo "$path is not a directory" >&2 && exit 1 ;; esac
[ ! -d "$path" ] || exec tar -xof - -C "${path%/*}/"
partial=$(mktemp -d "$path.XXXXXX") || exit
trap 'rm -rf "$partial"' EXIT
trap exit HUP PIPE TERM
tar -xof - -C "$partial" && mv -f "$partial/$2" "$path""#;

/// Prints one of the letters below, and then the archive of a directory or the content of a file.
const SEND: &str = r#"if [ -d "$path" ]; then cd "$path" && printf d && exec tar -cf - .
elif [ -x "$path" ]; then printf x && exec cat "$path"
else printf f && exec cat "$path"
fi"#;
const DIRECTORY: u8 = b'd';
#[cfg(unix)]
const PROGRAM: u8 = b'x';

pub(super) async fn copy(args: CopyArgs) -> Result<()> {
    let node_of = async |job: &JobReference| {
        let client = connect(&args.client).await?;
        anyhow::Ok(JobNode { job: job.resolve(&client).await?, client, query: args.place.query() })
    };
    match (&args.source, &args.destination) {
        (Location::Here(source), Location::InJob(job, path)) => {
            copy_to_job(source, &node_of(job).await?, path).await
        }
        (Location::InJob(job, path), Location::Here(destination)) => {
            copy_from_job(&node_of(job).await?, path, destination).await
        }
        _ => bail!(
            "exactly one of the two paths must be in a job, as in `tolvo cp notes.txt JOB:` or `tolvo cp JOB:out .`"
        ),
    }
}

fn script_request(script: &str, arguments: &[&str]) -> ExecRequest {
    let script = format!("{EXPAND_HOME}\n{script}");
    ExecRequest::of_command(["sh", "-c", &script, "sh"].into_iter().chain(arguments.iter().copied()))
}

async fn copy_to_job(source: &Path, node: &JobNode, path: &str) -> Result<()> {
    let unreadable = || format!("cannot read {}", source.display());
    let real_source = source.canonicalize().with_context(unreadable)?;
    let name = source.file_name().or(real_source.file_name()).and_then(|name| name.to_str());
    let name =
        name.with_context(|| format!("{} has no name that can be copied", source.display()))?.to_owned();

    let ExecConnection { input, output } = node.start(&script_request(RECEIVE, &[path, &name])).await?;
    let (reader, writer) = io::pipe()?;
    let packing = spawn_blocking(move || pack(&real_source, &name, writer));
    spawn_blocking(move || send_all(reader, &input));

    let mut errors = Vec::new();
    let code = receive_all(output, tokio::io::sink(), &mut errors).await?;
    match packing.await? {
        // The job has stopped reading, and says why.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => check_exit(code, &errors),
        result => result.with_context(unreadable).and_then(|()| check_exit(code, &errors)),
    }
}

fn pack(source: &Path, name: &str, writer: impl io::Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(writer);
    archive.follow_symlinks(false);
    // BusyBox cannot unpack sparse files.
    archive.sparse(false);
    if source.is_dir() {
        archive.append_dir_all(name, source)?
    } else {
        archive.append_path_with_name(source, name)?
    }
    archive.finish()
}

async fn copy_from_job(node: &JobNode, path: &str, destination: &Path) -> Result<()> {
    let destination = match Path::new(path).file_name() {
        Some(name) if destination.is_dir() && !path.ends_with("/.") => destination.join(name),
        _ => destination.to_owned(),
    };
    let mut received = temp_file_near(&destination)?;
    let ExecConnection { input, output } = node.start(&script_request(SEND, &[path])).await?;
    let _ = input.send(ExecInput::EndOfStdin).await;

    let mut errors = Vec::new();
    check_exit(receive_all(output, &mut received, &mut errors).await?, &errors)?;
    let unwritable = format!("cannot write {}", destination.display());
    let received = received.into_std().await;
    let omissions = spawn_blocking(move || put_in_place(received, destination)).await?.context(unwritable)?;
    omissions.iter().for_each(warn);
    if !omissions.is_empty() {
        bail!("some files were left out; the warnings above say which");
    }
    Ok(())
}

/// Returns a line for each file that this machine cannot hold.
fn put_in_place(mut received: File, destination: PathBuf) -> Result<Vec<String>> {
    let mut kind = [0];
    received.rewind()?;
    received.read_exact(&mut kind)?;
    if kind == [DIRECTORY] {
        fs::create_dir_all(&destination)?;
        // `unpack` takes a compressed archive, and keeps every entry inside the directory.
        let packed = GzEncoder::new(received, Compression::none());
        return Ok(tolvo_archive::unpack(packed, &destination, ExistingFiles::Replace)?.omissions);
    }

    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if kind == [PROGRAM] { 0o777 } else { 0o666 });
    io::copy(&mut received, &mut options.open(destination)?)?;
    Ok(Vec::new())
}

fn check_exit(code: u8, errors: &[u8]) -> Result<()> {
    if code != 0 {
        bail!("the copy failed inside the job: {}", String::from_utf8_lossy(errors).trim());
    }
    Ok(())
}
