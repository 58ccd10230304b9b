//! This machine's terminal, as a command inside a job uses it.

use std::io::{self, IsTerminal};

use tokio::sync::mpsc::Sender;
use tolvo_model::exec::{ExecInput, Terminal, TerminalSize};

const DEFAULT_NAME: &str = "xterm-256color";
const DEFAULT_SIZE: TerminalSize = TerminalSize { columns: 80, rows: 24 };

/// Describes the terminal, or returns `None` if standard input is not one.
pub(crate) fn describe() -> Option<Terminal> {
    let name = std::env::var("TERM").ok().filter(|name| !name.is_empty());
    io::stdin()
        .is_terminal()
        .then(|| Terminal { name: name.unwrap_or_else(|| DEFAULT_NAME.to_owned()), size: size() })
}

fn size() -> TerminalSize {
    crossterm::terminal::size().map_or(DEFAULT_SIZE, |(columns, rows)| TerminalSize { columns, rows })
}

/// While this value lives, every key goes to the program as it is pressed, and Ctrl-C is a key like any other.
pub(crate) struct RawMode(());

impl RawMode {
    pub(crate) fn enable() -> io::Result<Self> {
        crossterm::terminal::enable_raw_mode().map(Self)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

/// Sends the terminal's size now and after each change. It asks at an interval, which works on every system.
pub(crate) async fn report_sizes(input: Sender<ExecInput>) {
    let mut checks = tokio::time::interval(std::time::Duration::from_millis(200));
    let mut reported = None;
    while !input.is_closed() {
        checks.tick().await;
        let size = size();
        if reported.replace(size) != Some(size) {
            let _ = input.send(ExecInput::Resize(size)).await;
        }
    }
}
