//! The trait that every transport implements.

use tolvo_backend::{ClusterError, ClusterErrorKind, Connection, Process, SshMetrics, async_trait};
use tolvo_files::{ByteStream, FileScript};
use tolvo_model::{
    AttemptName,
    cluster::UnresponsiveAccounts,
    exec::Terminal,
    identity::RunAs,
    names::{HostName, UnixUser},
    workers::InWorker,
};

use super::{
    file_channel::FileChannel,
    operation::{LongCommand, Operation},
    reply::Reply,
};

/// Carries operations to a login host. After an error, an operation may or may not have taken effect.
///
/// Accounts are independent: a call that hangs must not delay the calls of any other account.
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    /// Tests that the gateway can log in as `account`, without running anything.
    async fn check_login(&self, account: Account<'_>) -> Result<(), ClusterError>;

    /// Runs `operations` in order, in one round trip, and returns exactly one reply for each. An operation that fails
    /// does not stop the ones after it.
    async fn run(&self, account: Account<'_>, operations: &[Operation]) -> Result<Vec<Reply>, ClusterError>;

    /// Returns a channel to the files of the account's attempts. It connects only when it is used.
    fn file_channel(&self, account: Account<'_>) -> Box<dyn FileChannel>;

    /// Runs a command that may take long, and streams what it prints. The stream has no timeout, so its reader must set one.
    async fn run_long(&self, account: Account<'_>, command: LongCommand) -> Result<ByteStream, ClusterError>;

    /// Lists, measures or archives files, and streams the result. The stream has no timeout, so its reader must set one.
    async fn select_files(
        &self,
        account: Account<'_>,
        selection: FileSelection<'_>,
    ) -> Result<ByteStream, ClusterError>;

    /// Runs the script that [`Operation::PrepareExec`] has written. It uses none of the channels that other calls need.
    async fn start_script(
        &self,
        account: Account<'_>,
        path: &str,
        terminal: Option<&Terminal>,
    ) -> Result<Process, ClusterError>;

    /// Opens a TCP connection from the login host to a port on a compute node.
    async fn connect(
        &self,
        account: Account<'_>,
        host: &HostName,
        port: u16,
    ) -> Result<Box<dyn Connection>, ClusterError>;

    /// Returns the accounts whose calls fail at once, because an earlier call has hung.
    fn unresponsive_accounts(&self) -> UnresponsiveAccounts;

    /// Returns `None` if this transport does not use SSH.
    fn ssh_metrics(&self) -> Option<&dyn SshMetrics>;
}

impl dyn Transport + '_ {
    /// Runs a single operation.
    pub(crate) async fn run_one(
        &self,
        account: Account<'_>,
        operation: Operation,
    ) -> Result<Reply, ClusterError> {
        let reply = self.run(account, &[operation]).await?.pop();
        reply.ok_or_else(|| ClusterError::new(ClusterErrorKind::InvalidReply, "the login host sent no reply"))
    }
}

/// The Unix account on the login host that an operation runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Account<'a> {
    /// The gateway's own account. Over SSH this is `ssh.user`, which polls the scheduler.
    Gateway,
    /// An account that a grant names.
    User(&'a UnixUser),
}

impl<'a> Account<'a> {
    pub(crate) fn of(run_as: &'a RunAs) -> Self {
        match run_as {
            RunAs::Unix { user, .. } => Self::User(user),
            RunAs::Gateway | RunAs::Namespace { .. } | RunAs::Peer { .. } => Self::Gateway,
        }
    }

    /// The inverse of [`Account::user`].
    pub(crate) fn from_user(user: Option<&'a UnixUser>) -> Self {
        user.map_or(Self::Gateway, Self::User)
    }

    /// Returns `None` for the gateway's own account.
    pub(crate) fn user(self) -> Option<&'a UnixUser> {
        match self {
            Self::Gateway => None,
            Self::User(user) => Some(user),
        }
    }
}

/// Says which files [`Transport::select_files`] should select, and where it should look.
pub(crate) struct FileSelection<'a> {
    pub(crate) root: SearchRoot<'a>,
    pub(crate) script: &'a FileScript,
}

/// The directory in which files are selected.
pub(crate) enum SearchRoot<'a> {
    /// The top of the working directory that Tolvo made for an attempt.
    WorkDirectory(&'a AttemptName),
    /// The directory in which a job with a working directory started. `workdir` is relative to that directory.
    StartInWorkDirectory { attempt: &'a AttemptName, workdir: String },
    /// The directory that a worker has made for a task.
    TaskDirectory(&'a InWorker),
    /// The directory in which any other job started. `workdir` is absolute or relative to the home directory.
    StartInHome { attempt: &'a AttemptName, workdir: String },
}
