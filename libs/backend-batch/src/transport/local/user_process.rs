//! Runs a script on the gateway's machine for a user who is at the other end, with pipes or with a terminal.

use std::{io, os::fd::OwnedFd, process::Stdio, time::Duration};

use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal, kill_process_group},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, Command},
    sync::mpsc::Receiver,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tolvo_backend::{OutputSink, Process};
use tolvo_model::exec::{ExecInput, ExecOutput, MAX_EXEC_CHUNK, TerminalSize};

/// A program in the background may keep a terminal open. The output ends when it has been silent for this long after
/// the script's exit.
const SILENCE_AFTER_EXIT: Duration = Duration::from_millis(100);

/// The leader of a new session. Its process group gets SIGHUP if it still runs when this value is dropped.
struct Session(Child);

impl Session {
    async fn exit(&mut self) -> ExecOutput {
        ExecOutput::exit(self.0.wait().await.ok().and_then(|status| status.code()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::HUP);
        }
    }
}

/// `env` is a command that runs its arguments.
pub(super) fn start(mut env: Command, script: &str, terminal: Option<TerminalSize>) -> io::Result<Process> {
    env.arg("setsid").args(terminal.map(|_| "--ctty")).args(["bash", script]);
    match terminal {
        Some(size) => start_with_terminal(env, size),
        None => start_with_pipes(env),
    }
}

fn start_with_pipes(mut command: Command) -> io::Result<Process> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let mut session = Session(child);
    Ok(Process::spawn(async move |input, output| {
        let never = CancellationToken::new();
        let reading = async {
            tokio::join!(
                copy_output(stdout, ExecOutput::Stdout, &output, &never),
                copy_output(stderr, ExecOutput::Stderr, &output, &never)
            );
            session.exit().await
        };
        tokio::select! { exit = reading => exit, last = copy_input(input, stdin, None) => last }
    }))
}

fn start_with_terminal(mut command: Command, size: TerminalSize) -> io::Result<Process> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&master)?;
    resize(&master, size)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    let mut session =
        Session(command.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device).spawn()?);

    rustix::io::ioctl_fionbio(&master, true)?;
    let reader = pipe::Receiver::from_owned_fd_unchecked(master.try_clone()?)?;
    let writer = pipe::Sender::from_owned_fd_unchecked(master.try_clone()?)?;
    Ok(Process::spawn(async move |input, output| {
        let exited = CancellationToken::new();
        let waiting = async {
            let _cancels_when_dropped = exited.drop_guard_ref();
            session.exit().await
        };
        let reading =
            async { tokio::join!(waiting, copy_output(reader, ExecOutput::Stdout, &output, &exited)).0 };
        tokio::select! { exit = reading => exit, last = copy_input(input, writer, Some(master)) => last }
    }))
}

fn resize(master: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// Never returns, because the script may go on without input.
async fn copy_input(
    mut input: Receiver<ExecInput>,
    stdin: impl AsyncWrite + Unpin,
    terminal: Option<OwnedFd>,
) -> ExecOutput {
    let mut stdin = Some(stdin);
    while let Some(message) = input.recv().await {
        // A script that has closed its input makes a write fail, which loses nothing that it wants.
        match (message, &mut stdin, &terminal) {
            (ExecInput::Stdin(bytes), Some(stdin), _) => drop(stdin.write_all(&bytes).await),
            (ExecInput::EndOfStdin, ..) => stdin = None,
            (ExecInput::Resize(size), _, Some(master)) => drop(resize(master, size)),
            _ => {}
        }
    }
    std::future::pending().await
}

async fn copy_output(
    mut pipe: impl AsyncRead + Unpin,
    stream: fn(Vec<u8>) -> ExecOutput,
    output: &OutputSink,
    exited: &CancellationToken,
) {
    let mut buffer = vec![0; MAX_EXEC_CHUNK];
    loop {
        let silence = async {
            exited.cancelled().await;
            sleep(SILENCE_AFTER_EXIT).await;
        };
        let count = tokio::select! {
            biased;
            // A terminal reports its end as an error.
            count = pipe.read(&mut buffer) => count.unwrap_or(0),
            () = silence => 0,
        };
        if count == 0 {
            return;
        }
        output.send(stream, &buffer[..count]).await;
    }
}
