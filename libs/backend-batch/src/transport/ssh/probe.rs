//! Finds out when a hung account answers again, with one shell at a time.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, Semaphore},
    time::{sleep, timeout},
};

use super::{connection::AccountConnection, error::CallError, hang::HungStep, message::Signal};
use crate::transport::shell::{CALL_TIMEOUT, byte_stream};

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// By default, a login that hangs occupies one of sshd's ten places for logins for this long, even if the client leaves.
const LOGIN_GRACE_TIME: Duration = Duration::from_secs(120);
/// The most of those places that the probes of all accounts occupy together.
const MAX_HUNG_LOGINS: usize = 3;
/// sshd counts a penalty of 10 seconds against the gateway's address for each such login, so they must not coincide.
const TIME_BETWEEN_HUNG_LOGINS: Duration = Duration::from_secs(12);
/// If a probe's shell cannot be killed, the next probe waits up to this long for it to end by itself.
const MAX_WAIT_FOR_EXIT: Duration = Duration::from_secs(600);

/// Probes the hung accounts of one cluster.
pub(super) struct Prober {
    script: String,
    /// Only accounts that hang while they log in wait for these permits.
    hung_logins: Semaphore,
    /// Such an account holds this lock during the pause before its probe.
    pause: Mutex<()>,
}

impl Prober {
    /// `script` must use everything that can make an account's calls hang.
    pub(super) fn new(script: String) -> Self {
        Self { script, hung_logins: Semaphore::new(MAX_HUNG_LOGINS), pause: Mutex::default() }
    }

    /// Probes an account that has hung in `step` until it no longer hangs, and then lets its calls through again.
    pub(super) async fn run(self: Arc<Self>, connection: Arc<AccountConnection>, mut step: HungStep) {
        // The whole cluster waits for the polling account, so its probes are never delayed.
        let is_rationed = |step| step == HungStep::Login && !connection.is_polling_account();
        loop {
            let _permit = if is_rationed(step) { Some(self.hung_logins.acquire().await) } else { None };
            if is_rationed(step) && self.hung_logins.available_permits() + 1 < MAX_HUNG_LOGINS {
                let _pause = self.pause.lock().await;
                sleep(TIME_BETWEEN_HUNG_LOGINS).await;
            }

            // Any other failure is quick, so the account's own calls can find it and report it.
            let Err(CallError::Hung(hung_step)) = self.probe(&connection).await else { break };
            step = hung_step;
            connection.hang.record_timeout(step);
            sleep(if is_rationed(step) { LOGIN_GRACE_TIME } else { PROBE_INTERVAL }).await;
        }
        connection.hang.clear();
        tracing::info!(account = %connection.user, "an account on a login host no longer hangs");
    }

    /// The probe takes no channel permit, because calls that hang may hold all of them.
    async fn probe(&self, connection: &AccountConnection) -> Result<(), CallError> {
        connection.forget_hung_login().await;
        let master = connection.master().await?;
        let input = byte_stream(self.script.clone());
        let mut shell = connection.start_shell(&master, input, Signal::Kill).await?;
        if timeout(CALL_TIMEOUT, shell.read_to_end()).await.is_ok() {
            return Ok(());
        }

        if timeout(MAX_WAIT_FOR_EXIT, shell.stop_and_wait()).await.is_err() {
            tracing::warn!(account = %connection.user, "a hung shell on a login host cannot be ended");
            connection.discard(&master).await;
        }
        Err(CallError::Hung(HungStep::Command))
    }
}
