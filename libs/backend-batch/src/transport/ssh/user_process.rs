//! Runs a script on a login host for a user who is at the other end, with or without a terminal.

use std::io;

use bytes::Bytes;
use futures::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc::Receiver},
    task::coop::unconstrained,
};
use tolvo_backend::{OutputSink, Process};
use tolvo_model::exec::{ExecInput, ExecOutput, Terminal};

use super::{
    control_master::Channel,
    message::{ClientMessage, ServerMessage, Signal},
};

/// The server's window is enlarged in steps of this size, so that an echoed key costs no message of its own.
const WINDOW_STEP: usize = 128 << 10;

/// The script gets SIGTERM if it still runs when this value is dropped.
struct UserProcess {
    channel: Channel,
    exit: Option<ExecOutput>,
    /// The input that waits for room in the server's window.
    unsent: Bytes,
    /// The output that has been passed on since the window was last enlarged.
    consumed: usize,
    _permit: OwnedSemaphorePermit,
}

pub(super) async fn start(
    mut channel: Channel,
    permit: OwnedSemaphorePermit,
    script: &str,
    terminal: Option<&Terminal>,
) -> io::Result<Process> {
    if let Some(terminal) = terminal {
        channel.send(ClientMessage::RequestTerminal(terminal)).await?;
    }
    // The account's own shell reads the command. Sh, csh and fish quote differently, but agree on octal escapes.
    let path: String = script.bytes().map(|byte| format!("\\{byte:03o}")).collect();
    channel.send(ClientMessage::Exec(&format!(r#"bash -c 'exec bash "$(printf "$0")"' '{path}'"#))).await?;

    let mut process = UserProcess { channel, exit: None, unsent: Bytes::new(), consumed: 0, _permit: permit };
    Ok(Process::spawn(async move |input, output| {
        process.carry(input, output).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the connection of a command inside a job broke");
            ExecOutput::Failed("the connection to the login host broke".to_owned())
        })
    }))
}

impl UserProcess {
    async fn carry(&mut self, mut input: Receiver<ExecInput>, output: OutputSink) -> io::Result<ExecOutput> {
        loop {
            self.channel.send_data(&mut self.unsent).await?;
            tokio::select! {
                message = self.channel.receive() => {
                    if let Some(last) = self.handle(message?, &output).await? {
                        return Ok(last);
                    }
                }
                Some(message) = input.recv(), if self.unsent.is_empty() => match message {
                    ExecInput::Stdin(bytes) => self.unsent = bytes.into(),
                    ExecInput::EndOfStdin => self.channel.send(ClientMessage::Eof).await?,
                    ExecInput::Resize(size) => self.channel.send(ClientMessage::Resize(size)).await?,
                },
            }
        }
    }

    /// Acts on a message from the server. Returns the last message for the user once the channel has ended.
    async fn handle(
        &mut self,
        message: ServerMessage,
        output: &OutputSink,
    ) -> io::Result<Option<ExecOutput>> {
        match message {
            ServerMessage::Stdout(bytes) => self.pass_on(output, ExecOutput::Stdout, &bytes).await?,
            ServerMessage::Stderr(bytes) => self.pass_on(output, ExecOutput::Stderr, &bytes).await?,
            ServerMessage::WindowAdjust(bytes) => {
                self.channel.window = self.channel.window.saturating_add(bytes as usize)
            }
            ServerMessage::Exit(code) => self.exit = Some(ExecOutput::exit(code)),
            ServerMessage::UnsupportedRequest => self.channel.send(ClientMessage::RequestFailure).await?,
            ServerMessage::RequestFailure => {
                return Ok(Some(ExecOutput::Failed(
                    "the login host's sshd refuses a terminal or a command".to_owned(),
                )));
            }
            ServerMessage::Close => {
                let _ = self.channel.send(ClientMessage::Close).await;
                return self
                    .exit
                    .clone()
                    .map(Some)
                    .ok_or_else(|| io::Error::other("sshd has closed the channel"));
            }
            ServerMessage::OpenConfirmation { .. } | ServerMessage::OpenFailure(_) | ServerMessage::Other => {
            }
        }
        Ok(None)
    }

    async fn pass_on(
        &mut self,
        output: &OutputSink,
        stream: fn(Vec<u8>) -> ExecOutput,
        bytes: &[u8],
    ) -> io::Result<()> {
        output.send(stream, bytes).await;
        self.consumed += bytes.len();
        if self.consumed >= WINDOW_STEP {
            self.channel.send(ClientMessage::WindowAdjust(std::mem::take(&mut self.consumed) as u32)).await?;
        }
        Ok(())
    }
}

impl Drop for UserProcess {
    fn drop(&mut self) {
        if self.exit.is_none() {
            // The control master reads its socket at once, so this short write does not have to wait.
            let _ = unconstrained(self.channel.send(ClientMessage::Signal(Signal::Term))).now_or_never();
        }
    }
}
