//! Decides when an account that a login host has denied may try again.
//!
//! Sites ban an address that keeps failing, whichever accounts it tries. The denied accounts of a cluster therefore
//! share one back-off, and take turns.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use tolvo_model::names::UnixUser;

use super::penalty::LoginOrder;

const MIN_RETRY_DELAY: Duration = Duration::from_secs(30);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// An account that has not asked to log in for this long gives up its turn.
const MAX_TIME_BETWEEN_REQUESTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Denials {
    accounts: BTreeMap<UnixUser, DeniedAccount>,
    /// When the last retry began, or the first account was denied.
    last_tried_at: Option<Instant>,
    /// The retries since a denied account was last accepted.
    retries: u32,
}

struct DeniedAccount {
    tried_at: Instant,
    asked_at: Instant,
}

impl Denials {
    /// Returns whether `user` may try to log in now. If it was denied before, this uses up the current turn.
    pub(super) fn may_try(&mut self, user: &UnixUser, order: LoginOrder, now: Instant) -> bool {
        let Some(account) = self.accounts.get_mut(user) else { return true };
        account.asked_at = now;
        let tried_at = account.tried_at;

        let delay = MIN_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(self.retries)).min(MAX_RETRY_DELAY);
        let is_due = self.last_tried_at.is_none_or(|time| time + delay <= now);
        let has_waited_longer = |other: &DeniedAccount| {
            other.tried_at < tried_at && now < other.asked_at + MAX_TIME_BETWEEN_REQUESTS
        };
        if !is_due || (order == LoginOrder::InTurn && self.accounts.values().any(has_waited_longer)) {
            return false;
        }

        self.accounts.insert(user.clone(), DeniedAccount { tried_at: now, asked_at: now });
        self.last_tried_at = Some(now);
        self.retries = self.retries.saturating_add(1);
        true
    }

    pub(super) fn record_denial(&mut self, user: &UnixUser, now: Instant) {
        self.accounts.insert(user.clone(), DeniedAccount { tried_at: now, asked_at: now });
        self.last_tried_at.get_or_insert(now);
    }

    /// One repair often serves all accounts, so after a denied account gets in, the next one may try at once.
    pub(super) fn record_success(&mut self, user: &UnixUser) {
        if self.accounts.remove(user).is_some() {
            self.last_tried_at = None;
            self.retries = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users() -> Vec<UnixUser> {
        ["ada", "bob", "cy", "di"].map(|name| name.parse().unwrap()).into()
    }

    #[test]
    fn denied_accounts_take_turns_in_one_growing_back_off() {
        let start = Instant::now();
        let users = users();
        let mut denials = Denials::default();
        for user in &users {
            assert!(denials.may_try(user, LoginOrder::InTurn, start));
            denials.record_denial(user, start);
        }

        let mut retries = Vec::new();
        for second in 1..900 {
            let now = start + Duration::from_secs(second);
            for user in &users {
                if denials.may_try(user, LoginOrder::InTurn, now) {
                    denials.record_denial(user, now);
                    retries.push((second, user.as_str()));
                }
            }
        }
        assert_eq!(retries, [(30, "ada"), (90, "bob"), (210, "cy"), (450, "di"), (750, "ada")]);
    }

    #[test]
    fn all_accounts_return_at_once_after_a_repair() {
        let start = Instant::now();
        let users = users();
        let mut denials = Denials::default();
        for user in &users {
            denials.record_denial(user, start);
        }

        for user in &users {
            assert!(denials.may_try(user, LoginOrder::InTurn, start + MIN_RETRY_DELAY), "{user}");
            denials.record_success(user);
        }
    }
}
