//! What is known about one Unix account on a cluster.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::limits::JobLimits;
use crate::software::Software;

/// How long a fact about an account is used before it is read again.
const REFRESH_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The age from which a fact is too old to refuse a job by. It leaves time for a refresh to be stored.
const OUTDATED_AFTER: SignedDuration = SignedDuration::from_mins(15);

/// A value, and when it was read from the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed<T> {
    pub value: T,
    pub read_at: Timestamp,
}

impl<T> Observed<T> {
    pub fn needs_refresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.read_at) >= REFRESH_AFTER
    }

    pub fn is_outdated(&self, now: Timestamp) -> bool {
        now.duration_since(self.read_at) >= OUTDATED_AFTER
    }
}

/// The facts about one Unix account. Each is `None` until it has been needed and read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserAccess {
    /// Those of the account's groups that the rules of a queue mention.
    pub groups: Option<Observed<BTreeSet<String>>>,
    pub associations: Option<Observed<Associations>>,
    /// The tools that the account has. The names of its modules and environments are left out.
    pub software: Option<Observed<Software>>,
}

impl UserAccess {
    /// When the newest of the facts was read.
    pub fn last_read_at(&self) -> Option<Timestamp> {
        let times = [
            self.groups.as_ref().map(|groups| groups.read_at),
            self.associations.as_ref().map(|associations| associations.read_at),
            self.software.as_ref().map(|software| software.read_at),
        ];
        times.into_iter().flatten().max()
    }
}

/// The answer of Slurm's accounting about one user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Associations {
    Listed(Vec<Association>),
    /// Even the user cannot list them, as when the login host does not reach the database.
    Unreadable,
}

/// A user's membership of one of Slurm's accounts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Association {
    pub account: String,
    /// The accounts above `account`, if a partition's rule for one of them also applies to its subaccounts.
    pub parents: Vec<String>,
    /// Whether a job that names no account gets this one.
    pub is_default: bool,
    /// The only partition that the association is for, if it is not for all.
    pub partition: Option<String>,
    pub qos: Vec<String>,
    pub default_qos: String,
    #[serde(skip_serializing_if = "JobLimits::is_unlimited")]
    pub limits: JobLimits,
}
