//! Writes to and reads from the pipes of a local shell.

use std::{future::ready, io};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tolvo_files::{ByteStream, CHUNK_SIZE};

use crate::transport::shell::{MAX_STDERR_BYTES, MAX_STDOUT_BYTES, Output};

/// Writes `script` to a shell while reading what the shell prints, so that neither side can block the other.
pub(super) async fn run_to_end(
    stdin: Option<impl AsyncWrite + Unpin>,
    stdout: Option<impl AsyncRead + Unpin>,
    stderr: Option<impl AsyncRead + Unpin>,
    script: &str,
) -> io::Result<Output> {
    let write_script = async move {
        if let Some(mut stdin) = stdin {
            // A write error is ignored. If the shell has exited early, its output explains more than a broken pipe does.
            let _ = stdin.write_all(script.as_bytes()).await;
        }
    };
    let ((), stdout, stderr) = tokio::join!(
        write_script,
        read_at_most(stdout, MAX_STDOUT_BYTES),
        read_at_most(stderr, MAX_STDERR_BYTES)
    );
    Ok(Output { stdout: stdout?, stderr: stderr? })
}

async fn read_at_most(pipe: Option<impl AsyncRead + Unpin>, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(max_bytes).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// Returns a stream of a shell's output, which also writes `input` to the shell while it is being read. When the output
/// ends, the stream awaits `has_succeeded`, and ends with an error unless the shell succeeded.
pub(super) fn stream_output(
    stdin: Option<impl AsyncWrite + Send + Unpin + 'static>,
    stdout: Option<impl AsyncRead + Send + 'static>,
    mut input: ByteStream,
    has_succeeded: impl Future<Output = io::Result<bool>> + Send + 'static,
) -> ByteStream {
    let write_input = async move {
        let mut stdin = stdin.ok_or(io::ErrorKind::BrokenPipe)?;
        while let Some(chunk) = input.try_next().await? {
            // If the shell has exited early, its output explains more than a broken pipe does.
            if stdin.write_all(&chunk).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let check_exit =
        async { if has_succeeded.await? { Ok(()) } else { Err(io::Error::other("the shell ended early")) } };

    let keep_error = async |result: io::Result<()>| result.err().map(Err);
    let input_errors = stream::once(write_input).filter_map(keep_error);
    let exit_errors = stream::once(check_exit).filter_map(keep_error);
    let output = stream::iter(stdout).flat_map(|stdout| ReaderStream::with_capacity(stdout, CHUNK_SIZE));

    // The end of the output is marked, because the input of a shell that has died may never end.
    let merged = stream::select(input_errors.map(Some), output.map(Some).chain(stream::iter([None])));
    merged.take_while(|item| ready(item.is_some())).filter_map(ready).chain(exit_errors).boxed()
}
