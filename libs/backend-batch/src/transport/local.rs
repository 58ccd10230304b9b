//! Runs bash on the gateway's own machine, as the gateway's own user.

mod pipes;
mod user_process;

use std::{io, net::Ipv4Addr, path::PathBuf, process::Stdio};

use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::timeout,
};
use tolvo_backend::{ClusterError, ClusterErrorKind, Connection, Process, SshMetrics, async_trait};
use tolvo_files::ByteStream;
use tolvo_model::{cluster::UnresponsiveAccounts, exec::Terminal, names::HostName};

use self::pipes::{run_to_end, stream_output};
use super::{
    interface::Account,
    shell::{CALL_TIMEOUT, Output, Shell, StreamPurpose},
};
use crate::open_file_limit::restore_open_file_limit;

/// The only variables that a local job inherits. The rest of the gateway's environment may hold secrets.
const INHERITED_VARIABLES: [&str; 6] = ["HOME", "LANG", "LOGNAME", "PATH", "TZ", "USER"];
/// What users see in place of a path on the gateway's machine.
const HIDDEN_PATH: &str = "<path>";

pub(crate) struct LocalShell {
    /// Replaces the gateway's own `HOME`.
    home: Option<PathBuf>,
    /// The error output that was last logged. A command that fails on every poll is logged only once.
    last_logged_error: Mutex<String>,
}

impl LocalShell {
    pub(crate) fn new(home: Option<PathBuf>) -> Self {
        Self { home, last_logged_error: Mutex::default() }
    }

    /// Given a bare program name and a new environment, `spawn` would fork the whole gateway for each call, so the
    /// command is `env`, to which the caller adds the program.
    fn new_command(&self) -> Command {
        let inherited = INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new("/usr/bin/env");
        command.env_clear().envs(inherited).envs(self.home.as_ref().map(|home| ("HOME", home)));
        command
    }

    fn spawn_bash(&self, stderr: Stdio) -> io::Result<Child> {
        let bash = self
            .new_command()
            .arg("bash")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .kill_on_drop(true)
            .spawn()?;
        // Some sandboxes forbid this call, and most jobs work with the higher limit.
        if let Err(error) = restore_open_file_limit(&bash) {
            tracing::debug!(%error, "cannot lower the limit on open files of a local shell");
        }
        Ok(bash)
    }

    async fn run_bash(&self, script: &str) -> io::Result<Output> {
        let mut bash = self.spawn_bash(Stdio::piped())?;
        let output = run_to_end(bash.stdin.take(), bash.stdout.take(), bash.stderr.take(), script).await?;
        bash.wait().await?;
        Ok(output)
    }
}

#[async_trait]
impl Shell for LocalShell {
    async fn check_login(&self, _: Account<'_>) -> Result<(), ClusterError> {
        Ok(())
    }

    async fn run(&self, _: Account<'_>, script: &str) -> Result<Output, ClusterError> {
        match timeout(CALL_TIMEOUT, self.run_bash(script)).await {
            Ok(result) => result.map_err(cannot_run_bash),
            Err(_) => Err(timed_out()),
        }
    }

    async fn stream(
        &self,
        _: Account<'_>,
        _: StreamPurpose,
        input: ByteStream,
    ) -> Result<ByteStream, ClusterError> {
        let mut bash = self.spawn_bash(Stdio::null()).map_err(cannot_run_bash)?;
        let stdin = bash.stdin.take();
        let stdout = bash.stdout.take();
        Ok(stream_output(stdin, stdout, input, async move { Ok(bash.wait().await?.success()) }))
    }

    async fn begin_request(&self, _: Account<'_>) -> Result<(), ClusterError> {
        Ok(())
    }

    async fn record_timeout(&self, _: Account<'_>) -> ClusterError {
        timed_out()
    }

    async fn start_script(
        &self,
        _: Account<'_>,
        path: &str,
        terminal: Option<&Terminal>,
    ) -> Result<Process, ClusterError> {
        user_process::start(self.new_command(), path, terminal.map(|terminal| terminal.size))
            .map_err(cannot_run_bash)
    }

    /// The host is ignored, because a local job always listens on the loopback interface.
    async fn connect(
        &self,
        _: Account<'_>,
        _: &HostName,
        port: u16,
    ) -> Result<Box<dyn Connection>, ClusterError> {
        let failed = |error: io::Error| {
            let message = "the gateway cannot connect to the job's port";
            ClusterError::new(ClusterErrorKind::Unreachable, message).with_source(error)
        };
        let connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        connection.set_nodelay(true).map_err(failed)?;
        Ok(Box::new(connection))
    }

    /// Every path that a command names here is one of the gateway's, so only the log gets the original text.
    fn redact(&self, stderr: &mut String, job_dir: &str) {
        if !stderr.contains('/') {
            return;
        }
        let redacted = hide_absolute_paths(stderr, job_dir);
        let original = std::mem::replace(stderr, redacted);

        let mut last_logged = self.last_logged_error.lock();
        if original != *stderr && original != *last_logged {
            tracing::warn!(error = original, "a command for a local cluster reported an error");
            *last_logged = original;
        }
    }

    /// There is only the gateway's own account, and the whole cluster is down if that hangs.
    fn unresponsive_accounts(&self) -> UnresponsiveAccounts {
        UnresponsiveAccounts::new()
    }

    fn ssh_metrics(&self) -> Option<&dyn SshMetrics> {
        None
    }
}

fn timed_out() -> ClusterError {
    ClusterError::new(ClusterErrorKind::Timeout, "a command on the gateway's machine timed out")
}

fn cannot_run_bash(cause: io::Error) -> ClusterError {
    ClusterError::new(ClusterErrorKind::Unreachable, "the gateway cannot run bash").with_source(cause)
}

fn hide_absolute_paths(text: &str, job_dir: &str) -> String {
    let is_delimiter = |character: char| character.is_whitespace() || "'\"`‘’:".contains(character);
    // The job directory is replaced first, because its name may have spaces in it.
    let text = text.replace(job_dir, "/");

    let mut redacted = String::new();
    for part in text.split_inclusive(is_delimiter) {
        let word = part.trim_end_matches(is_delimiter);
        redacted.push_str(if word.starts_with('/') { HIDDEN_PATH } else { word });
        redacted.push_str(&part[word.len()..]);
    }
    redacted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_do_not_see_the_gateways_paths_in_errors() {
        let errors = "mkdir: cannot create directory ‘/srv/tolvo’: Permission denied\n\
                      bash: cd: /srv/tolvo/my data/jobs/a: No such file or directory; tolvo-a/log is empty";
        assert_eq!(
            hide_absolute_paths(errors, "/srv/tolvo/my data/jobs"),
            "mkdir: cannot create directory ‘<path>’: Permission denied\n\
             bash: cd: <path>: No such file or directory; tolvo-a/log is empty"
        );
    }
}
