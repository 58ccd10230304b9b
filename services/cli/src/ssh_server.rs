//! Serves SSH on standard input and output, and maps its channels to commands and ports inside one job.
//!
//! Only the `ssh` that has started this program can reach it, so it asks for no credentials. The gateway checks those
//! of the saved login for each channel.

use std::sync::Arc;

use anyhow::Result;
use russh::{
    Channel, ChannelId, ChannelMsg, ChannelOpenFailure, ChannelReadHalf, Pty,
    keys::ssh_key::private::Ed25519Keypair,
    server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session},
};
use tokio::sync::mpsc::Sender;
use tolvo_client::ExecConnection;
use tolvo_model::exec::{ExecInput, ExecRequest, MAX_EXEC_CHUNK, Terminal, TerminalSize};

use crate::{
    errors,
    output::say,
    session::{JobNode, receive_all},
};

/// The number of stderr among a channel's extended streams.
const STDERR: u32 = 1;
/// `ssh` exits with this code for its own errors too.
const EXIT_WITHOUT_COMMAND: u8 = 255;
/// `scp` and `sftp` ask for a subsystem, which only an installation of OpenSSH in the job can provide.
const SFTP_SERVER: &str = "for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec; do
    [ ! -x $server/sftp-server ] || exec $server/sftp-server
done
echo 'tolvo: the job has no sftp-server; use `tolvo cp` or rsync' >&2
exit 1";

pub(crate) async fn serve(node: JobNode) -> Result<()> {
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&rand::random()).into()];
    config.inactivity_timeout = None;
    let pipe = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
    match russh::server::run_stream(Arc::new(config), pipe, Server(node)).await?.await {
        // `ssh` may hang up without a word.
        Ok(()) | Err(russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Server(JobNode);

/// The requests on a session also arrive on its channel, where [`run_session`] acts on them. Here they only get a reply.
impl Handler for Server {
    type Error = russh::Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth, Self::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        tokio::spawn(run_session(self.0.clone(), channel));
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let port = u16::try_from(port).ok().filter(|_| ["localhost", "127.0.0.1", "::1"].contains(&host));
        let node = self.0.clone();
        tokio::spawn(async move {
            let Some(port) = port else {
                say("a forwarded port must be on the job's localhost");
                return reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
            };
            match node.start(&ExecRequest { port: Some(port), ..ExecRequest::default() }).await {
                Ok(connection) => {
                    reply.accept().await;
                    carry(channel, Ok(connection), false).await;
                }
                Err(error) => {
                    say(errors::describe(&error));
                    reply.reject(ChannelOpenFailure::ConnectFailed).await;
                }
            }
        });
        Ok(())
    }

    async fn pty_request(
        &mut self,
        channel: ChannelId,
        _: &str,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn shell_request(&mut self, channel: ChannelId, session: &mut Session) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    async fn subsystem_request(
        &mut self,
        channel: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if name == "sftp" { session.channel_success(channel) } else { session.channel_failure(channel) }
    }
}

fn size(columns: u32, rows: u32) -> TerminalSize {
    TerminalSize {
        columns: columns.try_into().unwrap_or(u16::MAX),
        rows: rows.try_into().unwrap_or(u16::MAX),
    }
}

async fn run_session(node: JobNode, mut channel: Channel<Msg>) {
    let mut terminal = None;
    let request = loop {
        match channel.wait().await {
            Some(ChannelMsg::RequestPty { term, col_width, row_height, .. }) => {
                let name = if term.is_empty() { "dumb".to_owned() } else { term };
                terminal = Some(Terminal { name, size: size(col_width, row_height) });
            }
            Some(ChannelMsg::RequestShell { .. }) => break ExecRequest::default(),
            Some(ChannelMsg::Exec { command, .. }) => {
                break ExecRequest::of_command_line(&String::from_utf8_lossy(&command));
            }
            Some(ChannelMsg::RequestSubsystem { name, .. }) if name == "sftp" => {
                break ExecRequest::of_command_line(SFTP_SERVER);
            }
            Some(_) => {}
            None => return,
        }
    };
    carry(channel, node.start(&ExecRequest { terminal, ..request }).await, true).await;
}

/// Copies in both directions until either side ends. Only a session has an exit code and a stderr.
async fn carry(channel: Channel<Msg>, connection: Result<ExecConnection>, is_session: bool) {
    let (reader, writer) = channel.split();
    let copying = async {
        let ExecConnection { input, output } = connection?;
        tokio::select! {
            code = receive_all(output, Box::pin(writer.make_writer()), Box::pin(writer.make_writer_ext(Some(STDERR)))) => code,
            () = copy_to_job(reader, input) => Ok(EXIT_WITHOUT_COMMAND),
        }
    };
    let code = copying.await.unwrap_or_else(|error| {
        say(errors::describe(&error));
        EXIT_WITHOUT_COMMAND
    });

    // These fail only if `ssh` has closed the channel already.
    let _ = writer.eof().await;
    if is_session {
        let _ = writer.exit_status(code.into()).await;
    }
    let _ = writer.close().await;
}

/// Returns when `ssh` has closed the channel.
async fn copy_to_job(mut reader: ChannelReadHalf, input: Sender<ExecInput>) {
    loop {
        let message = match reader.wait().await {
            Some(ChannelMsg::Data { data }) => {
                // A packet of `ssh` can be larger than any message that the gateway takes.
                for chunk in data.chunks(MAX_EXEC_CHUNK) {
                    let _ = input.send(ExecInput::Stdin(chunk.to_vec())).await;
                }
                continue;
            }
            Some(ChannelMsg::Eof) => ExecInput::EndOfStdin,
            Some(ChannelMsg::WindowChange { col_width, row_height, .. }) => {
                ExecInput::Resize(size(col_width, row_height))
            }
            Some(ChannelMsg::Close) | None => return,
            Some(_) => continue,
        };
        let _ = input.send(message).await;
    }
}
