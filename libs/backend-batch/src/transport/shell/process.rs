//! The interface to a bash process, wherever it runs.

use std::time::Duration;

use tolvo_backend::{ClusterError, Connection, Process, SshMetrics, async_trait};
use tolvo_files::ByteStream;
use tolvo_model::{cluster::UnresponsiveAccounts, exec::Terminal, names::HostName};

use crate::transport::interface::Account;

/// The time limit for one script. It is longer than a scheduler's commands take to give up on their controller.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(45);
pub(crate) const MAX_STDOUT_BYTES: u64 = 128 << 20;
pub(crate) const MAX_STDERR_BYTES: u64 = 1 << 20;

/// Starts bash processes on a login host, and gives them their script on standard input.
#[async_trait]
pub(crate) trait Shell: Send + Sync + 'static {
    /// Tests that the gateway can log in as `account`, without running anything.
    async fn check_login(&self, account: Account<'_>) -> Result<(), ClusterError>;

    /// Runs `script` to its end, within [`CALL_TIMEOUT`]. After an error, the script may still have run.
    async fn run(&self, account: Account<'_>, script: &str) -> Result<Output, ClusterError>;

    /// Feeds `input` to a shell, and streams what it prints. The reader of the stream must set a timeout.
    async fn stream(
        &self,
        account: Account<'_>,
        purpose: StreamPurpose,
        input: ByteStream,
    ) -> Result<ByteStream, ClusterError>;

    /// Precedes each further request to a shell that [`Shell::stream`] has started. Fails if the account hangs.
    async fn begin_request(&self, account: Account<'_>) -> Result<(), ClusterError>;

    /// Records that such a request has taken longer than [`CALL_TIMEOUT`], and returns the error for it.
    async fn record_timeout(&self, account: Account<'_>) -> ClusterError;

    /// Runs a bash script that is in a file, for a user who is at the other end.
    async fn start_script(
        &self,
        account: Account<'_>,
        path: &str,
        terminal: Option<&Terminal>,
    ) -> Result<Process, ClusterError>;

    /// Opens a TCP connection from the machine on which the shell runs.
    async fn connect(
        &self,
        account: Account<'_>,
        host: &HostName,
        port: u16,
    ) -> Result<Box<dyn Connection>, ClusterError>;

    /// Removes from a command's error output whatever users must not learn about the gateway's own machine.
    fn redact(&self, stderr: &mut String, job_dir: &str);

    /// Returns the accounts whose calls fail at once, because an earlier call has hung.
    fn unresponsive_accounts(&self) -> UnresponsiveAccounts;

    fn ssh_metrics(&self) -> Option<&dyn SshMetrics>;
}

/// What a shell with a streamed input is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamPurpose {
    Transfer,
    FileChannel,
}

/// Everything that a shell printed.
pub(crate) struct Output {
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}
