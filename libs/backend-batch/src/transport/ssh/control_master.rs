//! Opens channels through the `ssh` process that holds an account's connection.
//!
//! The gateway must be able to end a command that hangs, even in the account's login scripts. When a channel without a
//! terminal closes, sshd leaves its processes running. A terminal would change what the scripts do and print, and many
//! sites deny it. That leaves the protocol's `signal` request, which neither `ssh` nor the `openssh` crate can send. The
//! gateway therefore uses the control master's proxy mode, in which it exchanges a channel's messages with sshd itself.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use openssh::Session;
use parking_lot::Mutex;
use tokio::{net::UnixStream, time::timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::message::{self, ClientMessage, MAX_DATA_SIZE, ServerMessage};

/// This is shorter than the time after which `ssh` gives up on a silent server, so a hang is reported as a timeout.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

// These numbers are from OpenSSH's `PROTOCOL.mux`.
const MUX_MSG_HELLO: u32 = 0x0000_0001;
const MUX_C_PROXY: u32 = 0x1000_000f;
const MUX_S_PROXY: u32 = 0x8000_000f;
const MUX_VERSION: u32 = 4;
const MUX_REQUEST_ID: u32 = 0;

type ControlSocket = Framed<UnixStream, LengthDelimitedCodec>;

/// The `ssh` process that holds one connection. It exits after this value is dropped.
pub(super) struct ControlMaster {
    pub(super) session: Session,
    /// The sockets of the channels that sshd has not opened. `ssh` exits with an error when such a socket closes, which
    /// would break the connection's other channels.
    unopened_sockets: Mutex<Vec<ControlSocket>>,
}

/// An open channel. The control master closes it when this value is dropped.
pub(super) struct Channel {
    socket: ControlSocket,
    /// The server's number for the channel.
    number: u32,
    /// The number of bytes that the server is ready to receive.
    pub(super) window: usize,
    max_data_size: usize,
    _master: Arc<ControlMaster>,
}

impl ControlMaster {
    pub(super) fn new(session: Session) -> Self {
        Self { session, unopened_sockets: Mutex::default() }
    }

    /// Fails with [`io::ErrorKind::TimedOut`] if sshd does not answer.
    pub(super) async fn open_channel(self: &Arc<Self>) -> io::Result<Channel> {
        // The task continues if the caller is cancelled, because the socket must not close before sshd has answered.
        tokio::spawn(self.clone().open_channel_to_the_end()).await?
    }

    async fn open_channel_to_the_end(self: Arc<Self>) -> io::Result<Channel> {
        let stream = UnixStream::connect(self.session.control_socket()).await?;
        let mut socket = Framed::new(stream, LengthDelimitedCodec::new());

        let error = match timeout(OPEN_TIMEOUT, request_channel(&mut socket)).await {
            Ok(Ok(ServerMessage::OpenConfirmation { channel, window, max_data_size })) => {
                return Ok(Channel {
                    socket,
                    number: channel,
                    window: window as usize,
                    max_data_size: max_data_size.clamp(1, MAX_DATA_SIZE) as usize,
                    _master: self,
                });
            }
            Ok(Ok(ServerMessage::OpenFailure(reason))) => {
                io::Error::other(format!("sshd refused a channel: {reason}"))
            }
            Ok(Ok(_)) => io::Error::other("sshd did not confirm the channel"),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        self.unopened_sockets.lock().push(socket);
        Err(error)
    }
}

impl Channel {
    pub(super) async fn send(&mut self, message: ClientMessage<'_>) -> io::Result<()> {
        self.socket.send(message.encode(self.number)).await
    }

    /// Sends as much of `data` as the server's window allows, and leaves the rest there.
    pub(super) async fn send_data(&mut self, data: &mut Bytes) -> io::Result<()> {
        while !data.is_empty() && self.window > 0 {
            let part = data.split_to(data.len().min(self.window).min(self.max_data_size));
            self.window -= part.len();
            self.send(ClientMessage::Data(&part)).await?;
        }
        Ok(())
    }

    /// No message is lost if the future is dropped.
    pub(super) async fn receive(&mut self) -> io::Result<ServerMessage> {
        ServerMessage::decode(read_frame(&mut self.socket).await?)
    }
}

/// Switches `socket` to proxy mode, asks sshd for a channel, and returns its answer.
async fn request_channel(socket: &mut ControlSocket) -> io::Result<ServerMessage> {
    socket.feed(mux_message(MUX_MSG_HELLO, MUX_VERSION)).await?;
    socket.send(mux_message(MUX_C_PROXY, MUX_REQUEST_ID)).await?;
    let _hello = read_frame(socket).await?;
    if !read_frame(socket).await?.starts_with(&MUX_S_PROXY.to_be_bytes()) {
        return Err(io::Error::other("`ssh` has no proxy mode; the gateway needs OpenSSH 7.4 or later"));
    }

    socket.send(message::open_session()).await?;
    ServerMessage::decode(read_frame(socket).await?)
}

fn mux_message(number: u32, argument: u32) -> Bytes {
    [number.to_be_bytes(), argument.to_be_bytes()].concat().into()
}

async fn read_frame(socket: &mut ControlSocket) -> io::Result<Bytes> {
    let frame = socket.try_next().await?;
    Ok(frame.ok_or_else(|| io::Error::other("`ssh` has exited"))?.freeze())
}
