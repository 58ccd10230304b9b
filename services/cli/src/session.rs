//! Starts a further command inside a job, and connects it to readers and writers on this machine.

use std::{io::Read, time::Duration};

use anyhow::{Result, bail};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::mpsc::{Receiver, Sender},
    time::sleep,
};
use tolvo_api::{ExecQuery, ProblemCode};
use tolvo_client::{ExecConnection, ProjectClient};
use tolvo_model::{
    JobId,
    exec::{ExecInput, ExecOutput, ExecRequest, MAX_EXEC_CHUNK},
};

use crate::{
    output::say,
    terminal::{self, RawMode},
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
/// Each try may cost the site a session on its login host.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// One node of one job.
#[derive(Clone)]
pub(crate) struct JobNode {
    pub(crate) client: ProjectClient,
    pub(crate) job: JobId,
    pub(crate) query: ExecQuery,
}

impl JobNode {
    /// Starts the command. It waits for a job that has not started yet.
    pub(crate) async fn start(&self, request: &ExecRequest) -> Result<ExecConnection> {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let reason = match self.client.exec(&self.job, &self.query, request).await {
                Ok(mut connection) => match connection.output.recv().await {
                    Some(ExecOutput::Started) => return Ok(connection),
                    Some(ExecOutput::NotReady(reason)) => reason,
                    Some(ExecOutput::Failed(reason)) => bail!(reason),
                    _ => bail!("the connection to the gateway broke"),
                },
                Err(error) if error.code() == Some(ProblemCode::NotReady) => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if delay == FIRST_RETRY_DELAY * 4 {
                say(format_args!("{reason}; waiting"));
            }
            sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }

    /// Runs the command with this program's standard streams, and returns its exit code.
    pub(crate) async fn run_in_foreground(&self, request: &ExecRequest) -> Result<u8> {
        let ExecConnection { input, output } = self.start(request).await?;
        let _raw_mode = request.terminal.as_ref().map(|_| RawMode::enable()).transpose()?;
        if request.terminal.is_some() {
            tokio::spawn(terminal::report_sizes(input.clone()));
        }
        // A read of standard input cannot be cancelled, so it has a thread that nothing waits for.
        std::thread::spawn(move || send_all(std::io::stdin(), &input));
        receive_all(output, tokio::io::stdout(), tokio::io::stderr()).await
    }
}

/// Sends all of `source` as the command's input. It blocks, and stops early if the command has ended.
pub(crate) fn send_all(mut source: impl Read, input: &Sender<ExecInput>) -> std::io::Result<()> {
    let mut buffer = vec![0; MAX_EXEC_CHUNK];
    let result = loop {
        match source.read(&mut buffer) {
            Ok(count @ 1..) if input.blocking_send(ExecInput::Stdin(buffer[..count].to_vec())).is_ok() => {}
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            result => break result.map(drop),
        }
    };
    let _ = input.blocking_send(ExecInput::EndOfStdin);
    result
}

/// Writes what the command prints as it arrives, and returns its exit code.
pub(crate) async fn receive_all(
    mut output: Receiver<ExecOutput>,
    mut stdout: impl AsyncWrite + Unpin,
    mut stderr: impl AsyncWrite + Unpin,
) -> Result<u8> {
    async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> std::io::Result<()> {
        stream.write_all(bytes).await?;
        stream.flush().await
    }
    loop {
        match output.recv().await {
            Some(ExecOutput::Stdout(bytes)) => write(&mut stdout, &bytes).await?,
            Some(ExecOutput::Stderr(bytes)) => write(&mut stderr, &bytes).await?,
            Some(ExecOutput::Exit(code)) => return Ok(code),
            Some(ExecOutput::Failed(reason)) => bail!(reason),
            _ => bail!("the connection to the gateway broke"),
        }
    }
}
