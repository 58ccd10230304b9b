//! Running a further command inside a job: the request, and the messages that carry its input and output.

use serde::{Deserialize, Serialize};

use crate::FieldError;

/// The most bytes of input or output that one message carries.
pub const MAX_EXEC_CHUNK: usize = 32 << 10;
const MAX_TERMINAL_NAME_BYTES: usize = 64;
/// Starts bash, or sh where there is none. Further arguments are passed to that shell.
const SHELL_LAUNCHER: [&str; 4] = ["sh", "-c", r#"exec "$(command -v bash || echo sh)" "$@""#, "sh"];

/// What to run inside a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExecRequest {
    /// The program and its arguments. The default is a shell.
    #[serde(default)]
    pub command: Vec<String>,
    /// Gives the command a terminal, which merges its stderr into its stdout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<Terminal>,
    /// Connects the input and the output to this TCP port of the node's loopback interface, instead of to a command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    /// The value of `TERM`.
    pub name: String,
    pub size: TerminalSize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

impl ExecRequest {
    pub fn of_command(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Returns the request that has the job's shell run a command line.
    pub fn of_command_line(line: &str) -> Self {
        Self::of_command(SHELL_LAUNCHER.into_iter().chain(["-c", line]))
    }

    /// Returns the words to run, which are never empty.
    pub fn words(&self) -> Vec<String> {
        if self.command.is_empty() { SHELL_LAUNCHER.map(String::from).into() } else { self.command.clone() }
    }

    pub fn check(&self) -> Result<(), FieldError> {
        let is_plain = |name: &str| {
            (1..=MAX_TERMINAL_NAME_BYTES).contains(&name.len())
                && name
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || "-_.+".contains(character))
        };
        if self.command.iter().any(|word| word.contains('\0')) {
            Err(FieldError::new("command", "holds a NUL character, which no program can receive"))
        } else if self.terminal.as_ref().is_some_and(|terminal| !is_plain(&terminal.name)) {
            Err(FieldError::new("terminal.name", "must be a name such as `xterm-256color`"))
        } else if self.port.is_some() && (self.terminal.is_some() || !self.command.is_empty()) {
            Err(FieldError::new("port", "cannot be given with a command or a terminal"))
        } else {
            Ok(())
        }
    }
}

/// A message to the command.
#[derive(Clone, Debug, PartialEq)]
pub enum ExecInput {
    Stdin(Vec<u8>),
    EndOfStdin,
    Resize(TerminalSize),
}

/// A message from the command. If the messages stop before one of the last three, the connection has broken.
#[derive(Clone, Debug, PartialEq)]
pub enum ExecOutput {
    /// The command has been reached, and takes input.
    Started,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u8),
    /// The command could not be started or has been cut off, for this reason.
    Failed(String),
    /// The job's own command has not started yet, so the request should be repeated.
    NotReady(String),
}

/// In a WebSocket, each message is a binary frame whose first byte says what it is.
mod tag {
    pub(super) const STDIN: u8 = 0;
    pub(super) const STDOUT: u8 = 1;
    pub(super) const STDERR: u8 = 2;
    pub(super) const EXIT: u8 = 3;
    pub(super) const RESIZE: u8 = 4;
    pub(super) const STARTED: u8 = 5;
    pub(super) const FAILED: u8 = 6;
    pub(super) const NOT_READY: u8 = 7;
}

fn frame(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag], content].concat()
}

impl ExecInput {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdin(bytes) => frame(tag::STDIN, bytes),
            Self::EndOfStdin => frame(tag::STDIN, &[]),
            Self::Resize(size) => {
                frame(tag::RESIZE, &[size.columns.to_be_bytes(), size.rows.to_be_bytes()].concat())
            }
        }
    }

    pub fn decode(frame: &[u8]) -> Option<Self> {
        match *frame {
            [tag::STDIN] => Some(Self::EndOfStdin),
            [tag::STDIN, ref bytes @ ..] => Some(Self::Stdin(bytes.to_vec())),
            [tag::RESIZE, a, b, c, d] => Some(Self::Resize(TerminalSize {
                columns: u16::from_be_bytes([a, b]),
                rows: u16::from_be_bytes([c, d]),
            })),
            _ => None,
        }
    }
}

impl ExecOutput {
    /// Converts an exit status. One that no process can have, as after a signal, becomes 255.
    pub fn exit(code: Option<impl TryInto<u8>>) -> Self {
        Self::Exit(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }

    pub fn is_last(&self) -> bool {
        matches!(self, Self::Exit(_) | Self::Failed(_) | Self::NotReady(_))
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Started => frame(tag::STARTED, &[]),
            Self::Stdout(bytes) => frame(tag::STDOUT, bytes),
            Self::Stderr(bytes) => frame(tag::STDERR, bytes),
            Self::Exit(code) => frame(tag::EXIT, &[*code]),
            Self::Failed(reason) => frame(tag::FAILED, reason.as_bytes()),
            Self::NotReady(reason) => frame(tag::NOT_READY, reason.as_bytes()),
        }
    }

    pub fn decode(frame: &[u8]) -> Option<Self> {
        let (&tag, content) = frame.split_first()?;
        let text = || String::from_utf8_lossy(content).into_owned();
        match tag {
            tag::STARTED => Some(Self::Started),
            tag::STDOUT => Some(Self::Stdout(content.to_vec())),
            tag::STDERR => Some(Self::Stderr(content.to_vec())),
            tag::EXIT => content.first().copied().map(Self::Exit),
            tag::FAILED => Some(Self::Failed(text())),
            tag::NOT_READY => Some(Self::NotReady(text())),
            _ => None,
        }
    }
}
