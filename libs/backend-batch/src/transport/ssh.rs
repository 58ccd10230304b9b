//! Runs bash on a login host over SSH. Each account has one connection, which all its calls share, and further ones for
//! the commands that users run inside jobs.

mod connection;
mod control_master;
mod denials;
mod error;
mod hang;
mod login_files;
mod message;
mod penalty;
mod probe;
mod remote_shell;
mod settings;
mod user_process;

use std::{collections::BTreeMap, error::Error, io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use openssh::{ForwardType, Session, Socket};
use parking_lot::Mutex;
use tokio::{net::UnixStream, sync::OwnedSemaphorePermit, task::JoinSet, time::timeout};
use tolvo_backend::{
    ClusterError, ClusterErrorKind, Connection, GuardedConnection, Process, SshMetrics, async_trait,
};
use tolvo_files::ByteStream;
use tolvo_model::{
    cluster::{UnresponsiveAccount, UnresponsiveAccounts},
    exec::Terminal,
    names::{HostName, UnixUser},
};

pub use self::settings::{JumpSettings, SshSettings};
use self::{
    connection::AccountConnection,
    denials::Denials,
    error::{CallError, Target},
    hang::{HungStep, Recorded},
    login_files::private_temp_dir,
    message::Signal,
    probe::Prober,
    remote_shell::RemoteShell,
};
use super::{
    interface::Account,
    shell::{CALL_TIMEOUT, Output, Shell, StreamPurpose, byte_stream},
};

type BoxError = Box<dyn Error + Send + Sync>;

/// How many connections one account may have for its users' commands.
const MAX_USER_CONNECTIONS: usize = 8;

pub(crate) struct SshShell {
    settings: Arc<SshSettings>,
    connections: Mutex<BTreeMap<UnixUser, Arc<AccountConnection>>>,
    user_connections: Mutex<BTreeMap<UnixUser, Vec<Arc<AccountConnection>>>>,
    denials: Arc<Mutex<Denials>>,
    prober: Arc<Prober>,
    /// There is one task for each account that hangs. The tasks end when this set is dropped.
    probe_tasks: Mutex<JoinSet<()>>,
}

impl SshShell {
    /// No connection is opened until an account is first used. `probe_script` tests whether a hung account is back.
    pub(crate) fn new(settings: SshSettings, probe_script: String) -> Self {
        Self {
            settings: Arc::new(settings),
            connections: Mutex::default(),
            user_connections: Mutex::default(),
            denials: Arc::default(),
            prober: Arc::new(Prober::new(probe_script)),
            probe_tasks: Mutex::default(),
        }
    }

    fn connection_of(&self, account: Account<'_>) -> Arc<AccountConnection> {
        let user = account.user().unwrap_or(&self.settings.user);
        let new_connection =
            || Arc::new(AccountConnection::new(self.settings.clone(), user.clone(), self.denials.clone()));
        self.connections.lock().entry(user.clone()).or_insert_with(new_connection).clone()
    }

    /// Reserves a channel on the first of the account's further connections that has one free.
    fn reserve_user_channel(
        &self,
        account: Account<'_>,
    ) -> Option<(Arc<AccountConnection>, OwnedSemaphorePermit)> {
        let user = account.user().unwrap_or(&self.settings.user);
        let new_connection =
            || Arc::new(AccountConnection::new(self.settings.clone(), user.clone(), self.denials.clone()));
        let mut all = self.user_connections.lock();
        let connections = all.entry(user.clone()).or_default();
        connections.resize_with(MAX_USER_CONNECTIONS, new_connection);
        connections.iter().find_map(|connection| {
            Some((connection.clone(), connection.channels.clone().try_acquire_owned().ok()?))
        })
    }

    /// Returns the account's connection, unless the account hangs.
    async fn connection(&self, account: Account<'_>) -> Result<Arc<AccountConnection>, ClusterError> {
        let connection = self.connection_of(account);
        connection.check_not_hung(account).await?;
        Ok(connection)
    }

    /// Converts the error of a call. If the call has hung, the account's further calls fail until a probe succeeds.
    fn record_failure(
        &self,
        account: Account<'_>,
        connection: &Arc<AccountConnection>,
        error: CallError,
    ) -> ClusterError {
        let step = match error {
            CallError::Failed(error) => return error,
            CallError::Hung(step) => step,
        };
        if connection.hang.record_timeout(step) == Recorded::FirstTimeout {
            tracing::warn!(account = %connection.user, cause = step.cause(), "an account on a login host hangs");
            let mut tasks = self.probe_tasks.lock();
            while tasks.try_join_next().is_some() {}
            tasks.spawn(self.prober.clone().run(connection.clone(), step));
        }
        connection.target.hung(account, step)
    }
}

#[async_trait]
impl Shell for SshShell {
    async fn check_login(&self, account: Account<'_>) -> Result<(), ClusterError> {
        let connection = self.connection(account).await?;
        connection.master().await.map_err(|error| self.record_failure(account, &connection, error))?;
        Ok(())
    }

    #[tracing::instrument(level = "debug", name = "ssh", skip(self, script))]
    async fn run(&self, account: Account<'_>, script: &str) -> Result<Output, ClusterError> {
        let connection = self.connection(account).await?;
        let _channel_permit = connection.channels.acquire().await;
        // The permit may come from a call that has just timed out.
        connection.check_not_hung(account).await?;

        let output = run_script(&connection, script).await;
        output.map_err(|error| self.record_failure(account, &connection, error))
    }

    async fn stream(
        &self,
        account: Account<'_>,
        purpose: StreamPurpose,
        input: ByteStream,
    ) -> Result<ByteStream, ClusterError> {
        let connection = self.connection(account).await?;
        let (transfer_permit, stop_signal) = match purpose {
            // SIGTERM lets the script of an abandoned transfer remove its temporary files.
            StreamPurpose::Transfer => {
                (connection.transfers.clone().acquire_owned().await.ok(), Signal::Term)
            }
            StreamPurpose::FileChannel => (None, Signal::Kill),
        };
        let channel_permit = connection.channels.clone().acquire_owned().await.ok();
        connection.check_not_hung(account).await?;

        let record_failure = |error| self.record_failure(account, &connection, error);
        let master = connection.master().await.map_err(record_failure)?;
        let shell = connection.start_shell(&master, input, stop_signal).await;
        let shell = shell.map_err(record_failure)?;

        let transfer = (shell, connection, [transfer_permit, channel_permit]);
        let output = stream::try_unfold(transfer, |(mut shell, connection, permits)| async move {
            let bytes = read_transfer(&mut shell, &connection.target).await?;
            Ok(bytes.map(|bytes| (bytes, (shell, connection, permits))))
        });
        Ok(output.boxed())
    }

    async fn begin_request(&self, account: Account<'_>) -> Result<(), ClusterError> {
        self.connection(account).await?.record_use();
        Ok(())
    }

    async fn record_timeout(&self, account: Account<'_>) -> ClusterError {
        let connection = self.connection_of(account);
        // A shell that cannot be killed would keep its channel for as long as the connection lasts.
        connection.discard_current().await;
        self.record_failure(account, &connection, CallError::Hung(HungStep::Command))
    }

    async fn start_script(
        &self,
        account: Account<'_>,
        path: &str,
        terminal: Option<&Terminal>,
    ) -> Result<Process, ClusterError> {
        let (connection, permit) = self.reserve_user_channel(account).ok_or_else(|| {
            let message =
                "the job's account has as many commands and shells open as the gateway allows; close some";
            ClusterError::new(ClusterErrorKind::Rejected, message)
        })?;
        let master = connection.master().await.map_err(|error| match error {
            CallError::Failed(error) => error,
            CallError::Hung(step) => connection.target.hung(account, step),
        })?;

        let started =
            async { user_process::start(master.open_channel().await?, permit, path, terminal).await }.await;
        if started.is_err() {
            connection.discard(&master).await;
        }
        started.map_err(|cause| connection.target.connection_broke(&cause))
    }

    /// A forwarded port does not count against the server's limit on channels, so it needs no permit.
    async fn connect(
        &self,
        account: Account<'_>,
        host: &HostName,
        port: u16,
    ) -> Result<Box<dyn Connection>, ClusterError> {
        let connection = self.connection(account).await?;
        let master = connection.master().await;
        let master = master.map_err(|error| self.record_failure(account, &connection, error))?;

        let socket = timeout(CALL_TIMEOUT, forward_port(&master.session, host, port))
            .await
            .map_err(|_| connection.target.timed_out("forwarding a port", CALL_TIMEOUT))?
            .map_err(|cause| connection.target.connection_broke(&*cause))?;
        Ok(Box::new(GuardedConnection::new(socket, master)))
    }

    /// A command on the login host knows nothing about the gateway's machine.
    fn redact(&self, _: &mut String, _: &str) {}

    fn unresponsive_accounts(&self) -> UnresponsiveAccounts {
        let mut accounts = UnresponsiveAccounts::new();
        for (user, connection) in self.connections.lock().iter() {
            if let Some(hang) = connection.hang.confirmed() {
                let cause = hang.step.cause().to_owned();
                accounts.insert(user.clone(), UnresponsiveAccount { since: hang.since, cause });
            }
        }
        accounts
    }

    fn ssh_metrics(&self) -> Option<&dyn SshMetrics> {
        Some(self)
    }
}

impl SshMetrics for SshShell {
    fn open_connections(&self) -> u32 {
        let for_calls = self.connections.lock().values().filter(|connection| connection.is_open()).count();
        let for_users =
            self.user_connections.lock().values().flatten().filter(|connection| connection.is_open()).count();
        (for_calls + for_users) as u32
    }
}

/// Runs `script` on a channel of its own. If the script times out, its shell is killed.
async fn run_script(connection: &AccountConnection, script: &str) -> Result<Output, CallError> {
    let master = connection.master().await?;
    let mut shell = connection.start_shell(&master, byte_stream(script.to_owned()), Signal::Kill).await?;

    let error = match timeout(CALL_TIMEOUT, shell.read_to_end()).await {
        Ok(Ok(output)) => return Ok(output),
        Ok(Err(cause)) => {
            let error = connection.target.connection_broke(&cause);
            tracing::warn!(error = error.detail(), "a command on a login host failed");
            CallError::Failed(error)
        }
        Err(_) => CallError::Hung(HungStep::Command),
    };
    drop(shell);
    // A shell that cannot be killed would keep its channel for as long as the connection lasts.
    connection.discard(&master).await;
    Err(error)
}

/// Returns the next part of a transfer's output. The output ends with an error unless the shell has succeeded.
async fn read_transfer(shell: &mut RemoteShell, target: &Target) -> io::Result<Option<Bytes>> {
    match shell.read().await {
        Ok(None) if !shell.has_succeeded() => Err(io::Error::other("the shell ended early")),
        Ok(bytes) => Ok(bytes),
        Err(cause) => {
            let error = target.connection_broke(&cause);
            tracing::warn!(error = error.detail(), "a stream to or from a login host broke");
            Err(io::Error::other(error.to_string()))
        }
    }
}

/// Connects to `host:port` through a Unix socket, which is removed as soon as the connection is open.
async fn forward_port(session: &Session, host: &HostName, port: u16) -> Result<UnixStream, BoxError> {
    let directory = private_temp_dir()?;
    let local_socket = directory.path().join("port");
    let remote_socket = Socket::new(host.as_str(), port);

    session.request_port_forward(ForwardType::Local, &*local_socket, remote_socket.clone()).await?;
    let stream = UnixStream::connect(&local_socket).await;
    // This is a round trip to the control master, which has accepted the connection by the time that it answers.
    session.check().await?;
    session.close_port_forward(ForwardType::Local, &*local_socket, remote_socket).await?;
    Ok(stream?)
}
