//! Paces logins, so that a login host does not refuse the gateway's address for the failures of some accounts.
//!
//! Since OpenSSH 9.8, sshd counts a penalty against the client's address for each denied login. The penalty runs down
//! with time, and sshd refuses every connection from that address once it exceeds a threshold. The constants are the
//! defaults of `PerSourcePenalties`.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tolvo_model::names::HostName;

use super::settings::SshSettings;

const PENALTY_FOR_DENIAL: Duration = Duration::from_secs(5);
const MAX_PENALTY: Duration = Duration::from_secs(15);
/// A login that has taken this long probably hangs, and no longer keeps others waiting.
const MAX_TIME_TO_DENIAL: Duration = Duration::from_secs(5);
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// A host's name and port.
type Address = (HostName, Option<u16>);

/// The penalty belongs to the gateway's address, so clusters on one host share it, and it outlasts a reload.
static HOSTS: LazyLock<Mutex<BTreeMap<Address, Arc<HostPenalty>>>> = LazyLock::new(Mutex::default);

/// The gateway's own count of its penalty at one host.
#[derive(Default)]
pub(super) struct HostPenalty {
    count: Mutex<PenaltyCount>,
    /// The logins that wait take this lock in the order of their arrival.
    queue: tokio::sync::Mutex<()>,
    login_ended: Notify,
}

#[derive(Default)]
struct PenaltyCount {
    expires_at: Option<Instant>,
    /// When each login began whose result is not known yet.
    logins: Vec<Instant>,
}

/// Whether a login waits behind those that came before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoginOrder {
    InTurn,
    First,
}

/// The permission for one login. Drop it when the login has ended.
pub(super) struct LoginPermit<'h> {
    host: &'h HostPenalty,
    began_at: Instant,
}

impl HostPenalty {
    /// Returns the count for the host that sees the gateway's own address, which is the jump host if there is one.
    pub(super) fn of(settings: &SshSettings) -> Arc<Self> {
        let address = match &settings.jump {
            Some(jump) => (jump.host.clone(), jump.port),
            None => (settings.host.clone(), settings.port),
        };
        HOSTS.lock().entry(address).or_default().clone()
    }

    /// Waits until the penalty would stay within its threshold even if this login and all current ones were denied.
    pub(super) async fn admit(&self, order: LoginOrder) -> LoginPermit<'_> {
        let _place_in_queue = if order == LoginOrder::InTurn { Some(self.queue.lock().await) } else { None };
        loop {
            let login_ended = self.login_ended.notified();
            let now = Instant::now();
            if self.count.lock().try_begin_login(now) {
                return LoginPermit { host: self, began_at: now };
            }
            let _ = timeout(RECHECK_INTERVAL, login_ended).await;
        }
    }
}

impl LoginPermit<'_> {
    pub(super) fn record_denial(&self) {
        self.host.count.lock().add_denial(Instant::now());
    }
}

impl Drop for LoginPermit<'_> {
    fn drop(&mut self) {
        self.host.count.lock().end_login(self.began_at);
        self.host.login_ended.notify_waiters();
    }
}

impl PenaltyCount {
    fn try_begin_login(&mut self, now: Instant) -> bool {
        self.logins.retain(|began_at| now < *began_at + MAX_TIME_TO_DENIAL);
        let penalty = self.expires_at.map_or(Duration::ZERO, |time| time.saturating_duration_since(now));
        let has_room = penalty + PENALTY_FOR_DENIAL * (self.logins.len() as u32 + 1) <= MAX_PENALTY;
        if has_room {
            self.logins.push(now);
        }
        has_room
    }

    fn end_login(&mut self, began_at: Instant) {
        if let Some(position) = self.logins.iter().position(|time| *time == began_at) {
            self.logins.swap_remove(position);
        }
    }

    fn add_denial(&mut self, now: Instant) {
        self.expires_at = Some(self.expires_at.map_or(now, |time| time.max(now)) + PENALTY_FOR_DENIAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(100);

    #[test]
    fn fifty_denied_accounts_never_take_the_penalty_over_its_threshold() {
        let mut count = PenaltyCount::default();
        let mut now = Instant::now();
        // A stand-in for the count that sshd keeps, with its defaults of 5 seconds for a denial and a threshold of 15.
        let mut penalty_ends_at = now;
        let mut logins = Vec::new();

        let mut denials = 0;
        for _ in 0..2500 {
            while count.try_begin_login(now) {
                logins.push((now, now + STEP * (1 + logins.len() as u32 * 7 % 20)));
            }
            now += STEP;
            for (began_at, _) in logins.iter().filter(|(_, denied_at)| *denied_at == now) {
                penalty_ends_at = penalty_ends_at.max(now) + Duration::from_secs(5);
                assert!(penalty_ends_at - now <= Duration::from_secs(15));
                count.add_denial(now);
                count.end_login(*began_at);
                denials += 1;
            }
        }
        assert!(denials >= 50, "{denials}");
    }

    #[test]
    fn logins_that_succeed_are_not_slowed_and_those_that_hang_are_passed() {
        let mut count = PenaltyCount::default();
        let start = Instant::now();
        for _ in 0..50 {
            assert!(count.try_begin_login(start));
            count.end_login(start);
        }

        assert_eq!([(); 4].map(|()| count.try_begin_login(start)), [true, true, true, false]);
        assert!(count.try_begin_login(start + MAX_TIME_TO_DENIAL));
    }
}
