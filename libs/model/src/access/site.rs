//! All that is known about access to one cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    rules::{AccessList, Accounting, Qos, QueueRules},
    user::UserAccess,
};
use crate::names::UnixUser;

/// The rules of a cluster's queues, and the facts about its users that those rules depend on. It covers the users of
/// every project, so it must not be shown to any of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteAccess {
    /// The rules by the name of the partition or queue. A queue that is not listed has none.
    pub queues: BTreeMap<String, QueueRules>,
    pub accounting: Accounting,
    /// The cluster's name in the accounting database.
    pub accounting_cluster: String,
    /// Whether a queue's rule for an account also applies to the accounts below it.
    pub account_rules_cover_subaccounts: bool,
    pub qos: BTreeMap<String, Qos>,
    pub users: BTreeMap<UnixUser, UserAccess>,
    /// The account whose software the inventory lists, if jobs can run as other accounts.
    pub polling_user: Option<UnixUser>,
}

impl SiteAccess {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether other jobs can preempt every job in `queue`.
    pub fn is_preemptible(&self, queue: &str) -> bool {
        let Some(rules) = self.queues.get(queue) else { return false };
        let is_preemptible_qos = |name: &String| self.qos.get(name).is_some_and(|qos| qos.is_preemptible);
        let admits_only_preemptible_qos =
            matches!(&rules.qos, AccessList::Only(names) if names.iter().all(is_preemptible_qos));
        rules.is_outranked || admits_only_preemptible_qos
    }
}
