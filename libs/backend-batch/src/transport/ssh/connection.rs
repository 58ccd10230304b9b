//! The SSH connection of one account, which is opened on demand and opened again after it breaks.

use std::{io, num::NonZeroUsize, sync::Arc, time::Duration};

use openssh::{ControlPersist, KnownHosts, Session, SessionBuilder};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tolvo_backend::{ClusterError, ClusterErrorKind};
use tolvo_files::ByteStream;
use tolvo_model::names::UnixUser;

use super::{
    control_master::ControlMaster,
    denials::Denials,
    error::{CallError, Target, has_hung_in_authentication},
    hang::{HangState, HungStep},
    login_files::{CONNECT_TIMEOUT, LoginFiles, SOCKET_DIRECTORY},
    message::Signal,
    penalty::{HostPenalty, LoginOrder},
    remote_shell::RemoteShell,
    settings::SshSettings,
};
use crate::transport::interface::Account;

/// By default sshd allows ten channels on one connection, and frees a channel only a moment after it has closed.
const MAX_CHANNELS: usize = 8;
/// Transfers last long, so they must leave room for the file channel and for commands.
const MAX_TRANSFERS: usize = 5;
const LOGIN_TIMEOUT: Duration = CONNECT_TIMEOUT.saturating_mul(2);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// An idle connection closes after this time. The limit also ends the connections of a gateway that was killed.
const IDLE_TIMEOUT_SECONDS: NonZeroUsize = NonZeroUsize::new(120).unwrap();
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The longest time for which a login waits behind those of other accounts.
const MAX_WAIT_FOR_LOGIN: Duration = Duration::from_secs(60);

pub(super) struct AccountConnection {
    settings: Arc<SshSettings>,
    pub(super) user: UnixUser,
    pub(super) target: Target,
    pub(super) hang: HangState,
    /// Every command holds one of these permits.
    pub(super) channels: Arc<Semaphore>,
    /// A transfer holds one of these permits as well.
    pub(super) transfers: Arc<Semaphore>,
    /// The lock is held during a login, so that concurrent callers wait for one attempt and share its result.
    state: tokio::sync::Mutex<State>,
    /// When the connection was last used, or `None` if the last login failed.
    last_used: Mutex<Option<Instant>>,
    penalty: Arc<HostPenalty>,
    /// The denied accounts of the whole cluster.
    denials: Arc<Mutex<Denials>>,
}

enum State {
    Closed,
    Open(Arc<ControlMaster>),
    Failed { error: CallError, retry_at: Instant },
}

impl State {
    fn has_failed_with(&self, error: &ClusterError) -> bool {
        matches!(self, Self::Failed { error: CallError::Failed(last), .. } if last.detail() == error.detail())
    }
}

impl AccountConnection {
    pub(super) fn new(settings: Arc<SshSettings>, user: UnixUser, denials: Arc<Mutex<Denials>>) -> Self {
        Self {
            target: Target::new(&user, &settings.host),
            penalty: HostPenalty::of(&settings),
            denials,
            settings,
            user,
            hang: HangState::default(),
            channels: Arc::new(Semaphore::new(MAX_CHANNELS)),
            transfers: Arc::new(Semaphore::new(MAX_TRANSFERS)),
            state: tokio::sync::Mutex::new(State::Closed),
            last_used: Mutex::default(),
        }
    }

    /// Whether the connection has been used too recently to have reached its idle timeout.
    pub(super) fn is_open(&self) -> bool {
        let last_used = *self.last_used.lock();
        last_used.is_some_and(|time| time.elapsed().as_secs() < IDLE_TIMEOUT_SECONDS.get() as u64)
    }

    /// Records a request on a channel that was opened earlier.
    pub(super) fn record_use(&self) {
        *self.last_used.lock() = Some(Instant::now());
    }

    pub(super) fn is_polling_account(&self) -> bool {
        self.user == self.settings.user
    }

    /// Fails if the account hangs. `account` is the name by which the caller knows it.
    pub(super) async fn check_not_hung(&self, account: Account<'_>) -> Result<(), ClusterError> {
        self.hang.check().await.map_err(|step| self.target.hung(account, step))
    }

    /// Returns a working control master, and logs in if there is none.
    pub(super) async fn master(&self) -> Result<Arc<ControlMaster>, CallError> {
        let master = self.reuse_or_log_in().await;
        *self.last_used.lock() = master.is_ok().then(Instant::now);
        master
    }

    /// Starts bash on a new channel. If that fails, the next call logs in again.
    pub(super) async fn start_shell(
        &self,
        master: &Arc<ControlMaster>,
        input: ByteStream,
        stop_signal: Signal,
    ) -> Result<RemoteShell, CallError> {
        let started = match master.open_channel().await {
            Ok(channel) => RemoteShell::start(channel, input, stop_signal).await,
            Err(cause) => Err(cause),
        };
        let cause = match started {
            Ok(shell) => return Ok(shell),
            Err(cause) => cause,
        };

        self.discard(master).await;
        if cause.kind() == io::ErrorKind::TimedOut {
            return Err(CallError::Hung(HungStep::Login));
        }
        let error = self.target.connection_broke(&cause);
        tracing::warn!(error = error.detail(), "a command on a login host could not be started");
        Err(error.into())
    }

    /// Makes the next call log in again, unless another call has already replaced `master`.
    pub(super) async fn discard(&self, master: &Arc<ControlMaster>) {
        let mut state = self.state.lock().await;
        if matches!(&*state, State::Open(current) if Arc::ptr_eq(current, master)) {
            *state = State::Closed;
        }
    }

    /// Makes the next call log in again, unless the last login has failed.
    pub(super) async fn discard_current(&self) {
        let mut state = self.state.lock().await;
        if matches!(&*state, State::Open(_)) {
            *state = State::Closed;
        }
    }

    /// Makes the next call log in again, instead of sharing the result of a login that has just hung.
    pub(super) async fn forget_hung_login(&self) {
        let mut state = self.state.lock().await;
        if matches!(&*state, State::Failed { error: CallError::Hung(_), .. }) {
            *state = State::Closed;
        }
    }

    async fn reuse_or_log_in(&self) -> Result<Arc<ControlMaster>, CallError> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(master) if is_alive(&master.session).await => return Ok(master.clone()),
            State::Failed { error, retry_at } if Instant::now() < *retry_at => return Err(error.clone()),
            State::Closed | State::Open(_) | State::Failed { .. } => {}
        }

        // The whole cluster waits for the polling account.
        let order = if self.is_polling_account() { LoginOrder::First } else { LoginOrder::InTurn };
        if let State::Failed { error, .. } = &*state
            && error.is_denial()
            && !self.denials.lock().may_try(&self.user, order, Instant::now())
        {
            return Err(error.clone());
        }

        let error = match self.log_in_when_admitted(order).await {
            Ok(session) => {
                let master = Arc::new(ControlMaster::new(session));
                *state = State::Open(master.clone());
                return Ok(master);
            }
            Err(error) => error,
        };
        if let CallError::Failed(error) = &error
            && !state.has_failed_with(error)
        {
            tracing::warn!(error = error.detail(), "the gateway cannot log in to a login host");
        }
        *state = State::Failed { error: error.clone(), retry_at: Instant::now() + RETRY_DELAY };
        Err(error)
    }

    async fn log_in_when_admitted(&self, order: LoginOrder) -> Result<Session, CallError> {
        let Ok(permit) = timeout(MAX_WAIT_FOR_LOGIN, self.penalty.admit(order)).await else {
            let message = "the gateway is waiting for other logins to the login host, so that its address is not refused";
            return Err(ClusterError::new(ClusterErrorKind::NotReady, message).into());
        };

        let result =
            timeout(LOGIN_TIMEOUT, self.log_in()).await.unwrap_or(Err(CallError::Hung(HungStep::Login)));
        match &result {
            Ok(_) => self.denials.lock().record_success(&self.user),
            Err(error) if error.is_denial() => {
                permit.record_denial();
                self.denials.lock().record_denial(&self.user, Instant::now());
            }
            Err(_) => {}
        }
        result
    }

    async fn log_in(&self) -> Result<Session, CallError> {
        let files = LoginFiles::create(&self.settings, &self.user).await;
        let files = files.map_err(|cause| self.target.credentials_unusable(&cause))?;

        let mut builder = SessionBuilder::default();
        builder
            .user(self.user.to_string())
            .config_file(files.config_file())
            .known_hosts_check(KnownHosts::Strict)
            .connect_timeout(CONNECT_TIMEOUT)
            .server_alive_interval(KEEPALIVE_INTERVAL)
            .control_directory(SOCKET_DIRECTORY)
            .control_persist(ControlPersist::IdleFor(IDLE_TIMEOUT_SECONDS));
        if let Some(port) = self.settings.port {
            builder.port(port);
        }

        let session = builder.connect_mux(self.settings.host.as_str()).await;
        session.map_err(|cause| {
            let jump_log = files.jump_log();
            if jump_log.is_none() && has_hung_in_authentication(&cause) {
                return CallError::Hung(HungStep::Login);
            }
            self.target.login_failed(&cause, jump_log.as_deref()).into()
        })
    }
}

async fn is_alive(session: &Session) -> bool {
    matches!(timeout(CONNECT_TIMEOUT, session.check()).await, Ok(Ok(())))
}
