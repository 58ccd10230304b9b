//! What the adapter remembers about the rules of its cluster and about the accounts that use it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tolvo_model::{
    Timestamp,
    access::{Accounting, Observed, SiteAccess},
    cluster::Inventory,
    names::UnixUser,
    software::Software,
};

/// How long the facts about an account that submits no job are kept.
const RETENTION_SECONDS: i64 = 30 * 24 * 3600;

/// What the adapter has read about access to its cluster.
#[derive(Default)]
pub(super) struct AccessCache {
    pub(super) state: Mutex<AccessState>,
    /// An account's lock is held while its facts are read, so that a batch of jobs causes only one call.
    pub(super) locks: Mutex<BTreeMap<UnixUser, Arc<tokio::sync::Mutex<()>>>>,
}

#[derive(Default)]
pub(super) struct AccessState {
    pub(super) site: SiteAccess,
    pub(super) polling_tools: Software,
    /// When the polling account last asked about all the accounts.
    pub(super) last_poll: Option<Observed<()>>,
}

/// The facts to ask for in one call.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) groups: bool,
    pub(super) associations: bool,
}

impl Wanted {
    /// The facts that the site's rules depend on.
    pub(super) fn by(site: &SiteAccess) -> Self {
        Self {
            groups: site.queues.values().any(|rules| !rules.groups.admits_all()),
            associations: site.accounting != Accounting::Unused,
        }
    }
}

pub(super) fn needs_reading<T>(fact: Option<&Observed<T>>) -> bool {
    fact.is_none_or(|fact| fact.needs_refresh(Timestamp::now()))
}

pub(super) fn just_read<T>(value: T) -> Option<Observed<T>> {
    Some(Observed { value, read_at: Timestamp::now() })
}

impl AccessState {
    /// Takes the rules of a new inventory, and keeps the facts about accounts. After a restart, those come from the
    /// `previous` inventory. Returns what the polling account must read, if that is due.
    pub(super) fn update(&mut self, inventory: &Inventory, previous: Option<&Inventory>) -> Option<Wanted> {
        let is_first = self.site.queues.is_empty();
        let known = match previous {
            Some(previous) if is_first => SiteAccess::clone(&previous.access),
            _ => std::mem::take(&mut self.site),
        };

        // Only the groups that a rule mentions were kept, so a new rule needs them read again.
        let rules = &*inventory.access;
        let group_rules = |site: &SiteAccess| -> Vec<_> {
            site.queues.values().map(|queue| queue.groups.clone()).collect()
        };
        let has_same_groups = group_rules(&known) == group_rules(rules);

        let SiteAccess { qos, mut users, polling_user, .. } = known;
        let expired_before = Timestamp::now().as_second() - RETENTION_SECONDS;
        users.retain(|_, facts| facts.last_read_at().is_some_and(|time| time.as_second() > expired_before));
        for facts in users.values_mut() {
            facts.groups.take_if(|_| !has_same_groups);
            facts.associations.take_if(|_| rules.accounting == Accounting::Unused);
        }

        self.site = SiteAccess { qos, users, polling_user, ..rules.clone() };
        self.polling_tools = inventory.software.clone().without_names();
        (!has_same_groups || needs_reading(self.last_poll.as_ref())).then(|| Wanted::by(&self.site))
    }
}
