//! One bash process on a login host, which does not outlive the call that started it.

use std::io;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::Fuse};
use tokio::task::coop::unconstrained;
use tolvo_files::ByteStream;

use super::{
    control_master::Channel,
    message::{ClientMessage, ServerMessage, Signal},
};
use crate::transport::shell::{MAX_STDERR_BYTES, MAX_STDOUT_BYTES, Output};

/// The account's own shell reads this command, and sh, csh and fish agree on it. The second part keeps that shell from
/// replacing itself with bash, so that `login.sh` can read from it the environment that sshd has set.
const COMMAND: &str = "bash && exit";

/// A shell that runs on a channel. If it still runs when this value is dropped, it is sent `stop_signal`.
///
/// sshd starts each command in a new process group, and sends a signal to that whole group. The signal therefore reaches
/// the login scripts and the programs that they run, and no other process of the account.
pub(super) struct RemoteShell {
    channel: Channel,
    stop_signal: Signal,
    input: Fuse<ByteStream>,
    /// The input that waits for room in the server's window.
    unsent_input: Bytes,
    stderr: Vec<u8>,
    process: ProcessState,
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProcessState {
    Running,
    Succeeded,
    Failed,
}

impl RemoteShell {
    pub(super) async fn start(channel: Channel, input: ByteStream, stop_signal: Signal) -> io::Result<Self> {
        let mut shell = Self {
            channel,
            stop_signal,
            input: input.fuse(),
            unsent_input: Bytes::new(),
            stderr: Vec::new(),
            process: ProcessState::Running,
            is_closed: false,
        };
        shell.channel.send(ClientMessage::Exec(COMMAND)).await?;
        Ok(shell)
    }

    /// Returns the next part of the standard output, or `None` at its end. Input is sent only during this call.
    pub(super) async fn read(&mut self) -> io::Result<Option<Bytes>> {
        while !self.is_closed {
            self.channel.send_data(&mut self.unsent_input).await?;
            let needs_input = self.unsent_input.is_empty() && !self.input.is_done();
            tokio::select! {
                message = self.channel.receive() => {
                    if let Some(stdout) = self.handle(message?).await? {
                        return Ok(Some(stdout));
                    }
                }
                input = self.input.next(), if needs_input => match input {
                    Some(bytes) => self.unsent_input = bytes?,
                    None => self.channel.send(ClientMessage::Eof).await?,
                },
            }
        }
        Ok(None)
    }

    /// Reads until the shell has ended, or has printed more than any reply may hold.
    pub(super) async fn read_to_end(&mut self) -> io::Result<Output> {
        let mut stdout = Vec::new();
        while (stdout.len() as u64) < MAX_STDOUT_BYTES
            && let Some(bytes) = self.read().await?
        {
            stdout.extend_from_slice(&bytes);
        }
        Ok(Output { stdout, stderr: std::mem::take(&mut self.stderr) })
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.process == ProcessState::Succeeded
    }

    /// Signals the shell, and waits until no process holds its output open. An old sshd ignores the signal.
    pub(super) async fn stop_and_wait(&mut self) -> io::Result<()> {
        self.signal_if_running().await?;
        while self.read().await?.is_some() {}
        Ok(())
    }

    async fn signal_if_running(&mut self) -> io::Result<()> {
        if self.is_closed || self.process != ProcessState::Running {
            return Ok(());
        }
        self.channel.send(ClientMessage::Signal(self.stop_signal)).await
    }

    /// Acts on a message, and returns the standard output in it, if there is any.
    async fn handle(&mut self, message: ServerMessage) -> io::Result<Option<Bytes>> {
        match message {
            ServerMessage::Stdout(bytes) => {
                self.channel.send(ClientMessage::WindowAdjust(bytes.len() as u32)).await?;
                return Ok(Some(bytes));
            }
            ServerMessage::Stderr(bytes) => {
                if (self.stderr.len() as u64) < MAX_STDERR_BYTES {
                    self.stderr.extend_from_slice(&bytes);
                }
                self.channel.send(ClientMessage::WindowAdjust(bytes.len() as u32)).await?;
            }
            ServerMessage::WindowAdjust(bytes) => {
                self.channel.window = self.channel.window.saturating_add(bytes as usize);
            }
            ServerMessage::Exit(Some(0)) => self.process = ProcessState::Succeeded,
            ServerMessage::Exit(_) => self.process = ProcessState::Failed,
            ServerMessage::UnsupportedRequest => self.channel.send(ClientMessage::RequestFailure).await?,
            ServerMessage::RequestFailure => return Err(io::Error::other("sshd refused to run a command")),
            ServerMessage::Close => {
                self.is_closed = true;
                // The output is complete, so it no longer matters if the connection breaks.
                let _ = self.channel.send(ClientMessage::Close).await;
            }
            ServerMessage::OpenConfirmation { .. } | ServerMessage::OpenFailure(_) | ServerMessage::Other => {
            }
        }
        Ok(None)
    }
}

impl Drop for RemoteShell {
    fn drop(&mut self) {
        // The control master reads its socket at once, so this short write does not have to wait.
        let _ = unconstrained(self.signal_if_running()).now_or_never();
    }
}
