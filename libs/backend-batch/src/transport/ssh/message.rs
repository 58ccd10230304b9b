//! The messages of the SSH connection protocol (RFC 4254) that are needed to run one command on one channel.
//!
//! A control master in proxy mode exchanges them unencrypted, as OpenSSH's `PROTOCOL.mux` describes. Each is a frame
//! that begins with a padding length of zero and the message's number.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tolvo_model::exec::{Terminal, TerminalSize};

const CHANNEL_OPEN: u8 = 90;
const CHANNEL_OPEN_CONFIRMATION: u8 = 91;
const CHANNEL_OPEN_FAILURE: u8 = 92;
const CHANNEL_WINDOW_ADJUST: u8 = 93;
const CHANNEL_DATA: u8 = 94;
const CHANNEL_EXTENDED_DATA: u8 = 95;
const CHANNEL_EOF: u8 = 96;
const CHANNEL_CLOSE: u8 = 97;
const CHANNEL_REQUEST: u8 = 98;
const CHANNEL_FAILURE: u8 = 100;

const WANTS_NO_REPLY: u8 = 0;
const WANTS_REPLY: u8 = 1;
const NO_TERMINAL_MODES: &[u8] = &[0];

/// The number of bytes that the server may send ahead of the reader.
const WINDOW_SIZE: u32 = 2 << 20;
/// The most data that one message carries, in either direction.
pub(super) const MAX_DATA_SIZE: u32 = 32 << 10;

/// A signal for a command's process group.
#[derive(Clone, Copy)]
pub(super) enum Signal {
    Term,
    Kill,
}

/// A message to the server about a channel that is open.
pub(super) enum ClientMessage<'a> {
    RequestTerminal(&'a Terminal),
    Resize(TerminalSize),
    Exec(&'a str),
    Data(&'a [u8]),
    Eof,
    WindowAdjust(u32),
    Signal(Signal),
    RequestFailure,
    Close,
}

/// A message from the server. A connection to the control master has only one channel, so its number is left out.
#[derive(Debug, PartialEq)]
pub(super) enum ServerMessage {
    OpenConfirmation {
        /// The server's number for the channel.
        channel: u32,
        window: u32,
        max_data_size: u32,
    },
    OpenFailure(String),
    WindowAdjust(u32),
    Stdout(Bytes),
    Stderr(Bytes),
    /// The command has exited with this code, or with none if a signal has ended it.
    Exit(Option<u32>),
    /// The server has refused to run the command.
    RequestFailure,
    /// The server waits for a reply to a request that the gateway does not support, such as a keepalive.
    UnsupportedRequest,
    Close,
    /// The message needs no action.
    Other,
}

/// Returns the message that asks the server for a session channel.
pub(super) fn open_session() -> Bytes {
    let mut frame = BytesMut::from(&[0, CHANNEL_OPEN][..]);
    put_string(&mut frame, b"session");
    // The control master replaces this channel number with one of its own.
    frame.put_u32(0);
    frame.put_u32(WINDOW_SIZE);
    frame.put_u32(MAX_DATA_SIZE);
    frame.freeze()
}

impl ClientMessage<'_> {
    /// `channel` is the server's number for the channel.
    pub(super) fn encode(&self, channel: u32) -> Bytes {
        let number = match self {
            Self::RequestTerminal(_) | Self::Resize(_) | Self::Exec(_) | Self::Signal(_) => CHANNEL_REQUEST,
            Self::Data(_) => CHANNEL_DATA,
            Self::Eof => CHANNEL_EOF,
            Self::WindowAdjust(_) => CHANNEL_WINDOW_ADJUST,
            Self::RequestFailure => CHANNEL_FAILURE,
            Self::Close => CHANNEL_CLOSE,
        };
        let mut frame = BytesMut::from(&[0, number][..]);
        frame.put_u32(channel);

        match self {
            Self::RequestTerminal(terminal) => {
                put_string(&mut frame, b"pty-req");
                frame.put_u8(WANTS_REPLY);
                put_string(&mut frame, terminal.name.as_bytes());
                put_size(&mut frame, terminal.size);
                put_string(&mut frame, NO_TERMINAL_MODES);
            }
            Self::Resize(size) => {
                put_string(&mut frame, b"window-change");
                frame.put_u8(WANTS_NO_REPLY);
                put_size(&mut frame, *size);
            }
            Self::Exec(command) => {
                put_string(&mut frame, b"exec");
                frame.put_u8(WANTS_REPLY);
                put_string(&mut frame, command.as_bytes());
            }
            Self::Signal(signal) => {
                put_string(&mut frame, b"signal");
                frame.put_u8(WANTS_NO_REPLY);
                put_string(&mut frame, signal.name().as_bytes());
            }
            Self::Data(data) => put_string(&mut frame, data),
            Self::WindowAdjust(bytes) => frame.put_u32(*bytes),
            Self::Eof | Self::RequestFailure | Self::Close => {}
        }
        frame.freeze()
    }
}

/// The size in characters is followed by that in pixels, which is not known.
fn put_size(frame: &mut BytesMut, size: TerminalSize) {
    for number in [size.columns, size.rows, 0, 0] {
        frame.put_u32(number.into());
    }
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Term => "TERM",
            Self::Kill => "KILL",
        }
    }
}

impl ServerMessage {
    pub(super) fn decode(mut frame: Bytes) -> io::Result<Self> {
        let _padding_length = frame.try_get_u8()?;
        let number = frame.try_get_u8()?;
        let _own_channel = frame.try_get_u32()?;

        Ok(match number {
            CHANNEL_OPEN_CONFIRMATION => Self::OpenConfirmation {
                channel: frame.try_get_u32()?,
                window: frame.try_get_u32()?,
                max_data_size: frame.try_get_u32()?,
            },
            CHANNEL_OPEN_FAILURE => {
                let _reason_code = frame.try_get_u32()?;
                Self::OpenFailure(String::from_utf8_lossy(&take_string(&mut frame)?).into_owned())
            }
            CHANNEL_WINDOW_ADJUST => Self::WindowAdjust(frame.try_get_u32()?),
            CHANNEL_DATA => Self::Stdout(take_string(&mut frame)?),
            CHANNEL_EXTENDED_DATA => {
                let _data_type = frame.try_get_u32()?;
                Self::Stderr(take_string(&mut frame)?)
            }
            CHANNEL_REQUEST => Self::decode_request(frame)?,
            CHANNEL_FAILURE => Self::RequestFailure,
            CHANNEL_CLOSE => Self::Close,
            _ => Self::Other,
        })
    }

    fn decode_request(mut frame: Bytes) -> io::Result<Self> {
        let name = take_string(&mut frame)?;
        let wants_reply = frame.try_get_u8()? != WANTS_NO_REPLY;
        Ok(match &name[..] {
            b"exit-status" => Self::Exit(Some(frame.try_get_u32()?)),
            b"exit-signal" => Self::Exit(None),
            _ if wants_reply => Self::UnsupportedRequest,
            _ => Self::Other,
        })
    }
}

fn put_string(frame: &mut BytesMut, bytes: &[u8]) {
    frame.put_u32(bytes.len() as u32);
    frame.put_slice(bytes);
}

fn take_string(frame: &mut Bytes) -> io::Result<Bytes> {
    let length = frame.try_get_u32()? as usize;
    if length > frame.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.split_to(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_sshd_are_decoded_and_truncated_ones_are_errors() {
        let cases: [(&[u8], ServerMessage); 5] = [
            (b"\0\x5d\0\0\0\0\0\x20\0\0", ServerMessage::WindowAdjust(2 << 20)),
            (b"\0\x5f\0\0\0\0\0\0\0\x01\0\0\0\x02no", ServerMessage::Stderr("no".into())),
            (b"\0\x62\0\0\0\0\0\0\0\x0bexit-status\0\0\0\0\x03", ServerMessage::Exit(Some(3))),
            (b"\0\x62\0\0\0\0\0\0\0\x0feow@openssh.com\0", ServerMessage::Other),
            (b"\0\x62\0\0\0\0\0\0\0\x15keepalive@openssh.com\x01", ServerMessage::UnsupportedRequest),
        ];
        for (frame, expected) in cases {
            assert_eq!(ServerMessage::decode(Bytes::from_static(frame)).unwrap(), expected);
            for length in 0..frame.len() {
                assert!(ServerMessage::decode(Bytes::from_static(&frame[..length])).is_err(), "{length}");
            }
        }
    }
}
