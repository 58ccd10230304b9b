//! The rules of a site that are the same for all its users.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::limits::JobLimits;
use crate::units::Timespan;

/// The names of the users, groups, accounts or QOS that a queue admits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessList {
    #[default]
    All,
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl AccessList {
    pub fn admits_all(&self) -> bool {
        *self == Self::All
    }

    /// Whether the list admits somebody who has all of `names`, such as a user who is in several groups.
    pub fn admits<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let mut names = names.into_iter();
        match self {
            Self::All => true,
            Self::Only(listed) => names.any(|name| listed.contains(name)),
            Self::Except(listed) => !names.any(|name| listed.contains(name)),
        }
    }

    pub fn mentions(&self, name: &str) -> bool {
        matches!(self, Self::Only(listed) | Self::Except(listed) if listed.contains(name))
    }
}

/// Who may use a partition or queue, and what it allows one job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueRules {
    pub users: AccessList,
    pub groups: AccessList,
    /// Whether it is enough to be admitted by either `users` or `groups`.
    pub admits_user_or_group: bool,
    pub accounts: AccessList,
    pub qos: AccessList,
    /// The QOS whose limits apply to every job in the partition.
    pub partition_qos: Option<String>,
    pub needs_reservation: bool,
    /// Whether the jobs of another partition can preempt those of this one.
    pub is_outranked: bool,
    /// The queue's own time limit, which its pools have too. Some QOS are exempt from it.
    pub max_time: Option<Timespan>,
    /// The queue's other limits.
    #[serde(skip_serializing_if = "JobLimits::is_unlimited")]
    pub limits: JobLimits,
}

impl QueueRules {
    /// Whether any user may send any job here.
    pub fn is_open(&self) -> bool {
        let lists = [&self.users, &self.groups, &self.accounts, &self.qos];
        lists.into_iter().all(AccessList::admits_all) && !self.needs_reservation
    }
}

/// A quality of service, which is a named set of limits that a Slurm job runs under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Qos {
    #[serde(skip_serializing_if = "JobLimits::is_unlimited")]
    pub limits: JobLimits,
    pub overrides_partition_qos: bool,
    pub overrides_partition_time: bool,
    pub overrides_partition_max_nodes: bool,
    pub overrides_partition_min_nodes: bool,
    /// Whether the jobs of another QOS can preempt those of this one.
    pub is_preemptible: bool,
}

/// How far a site uses Slurm's accounting. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accounting {
    #[default]
    Unused,
    /// The site has a database, which gives users their default account and QOS.
    Recorded,
    /// A job needs an association.
    AssociationsEnforced,
    /// The limits of associations and QOS apply.
    LimitsEnforced,
}
