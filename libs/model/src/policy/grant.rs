//! Grants, which give a project access to a cluster.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    allow_list::AllowList,
    identity::{Person, RunAs},
    names::{AttemptName, IssuerName, PoolName, UnixUser, UserId, VolumeName},
    pod_defaults::PodDefaults,
    pool::Pool,
    site_options::SiteOptions,
    volume::Volume,
};

/// A project's access to one cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub identity: IdentityMapping,
    /// The pools that the project may use. `None` allows every pool.
    pub pools: Option<Vec<PoolName>>,
    /// The objects in the grant's namespace that jobs may refer to, by name or pattern.
    pub objects: BTreeMap<ObjectKind, AllowList>,
    pub volumes: BTreeMap<VolumeName, Volume>,
    /// What is added to the project's pods, on top of the cluster's defaults.
    pub pod_defaults: Option<Box<PodDefaults>>,
    /// The Secrets in the grant's namespace that every image is pulled with.
    pub pull_secrets: Vec<String>,
    /// The PersistentVolumeClaim in the grant's namespace that holds the working directories of jobs.
    pub work_claim: Option<String>,
    /// Set only if the cluster is a peer gateway.
    pub borrowing: Option<Borrowing>,
    /// These outrank the site options of the cluster and of its pools.
    pub site_options: SiteOptions,
}

/// Which identity the jobs of a project's members run under in a cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum IdentityMapping {
    /// All members share one identity.
    Shared(RunAs),
    /// The configuration maps each member to a Unix account.
    Mapped { users: BTreeMap<UserId, UnixUser>, account: Option<String> },
    /// Each user of this issuer has the Unix account that a claim of their token names.
    Claimed { issuer: IssuerName, account: Option<String> },
}

/// What a grant for a peer gateway allows to be sent to that peer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Borrowing {
    /// Whether jobs that use secrets may run at the peer.
    pub send_secrets: bool,
    /// Whether jobs that other peers send to the project may be passed on to this peer.
    pub lend_on: bool,
    /// The volumes that hold the same data as the lender's volumes of the same name.
    pub volumes: BTreeSet<VolumeName>,
}

/// The kinds of Kubernetes object that a pod can refer to by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
}

impl ObjectKind {
    /// The key in a grant's configuration that lists the allowed objects of this kind.
    pub const fn grant_key(self) -> &'static str {
        match self {
            Self::ConfigMap => "config_maps",
            Self::Secret => "secrets",
            Self::PersistentVolumeClaim => "volume_claims",
        }
    }
}

/// A grant maps a member to no Unix account.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoUnixAccount {
    #[error("{0} has no Unix account in the project's grant; an administrator can add one under `users`")]
    NotMapped(UserId),
    #[error(
        "{0} has no Unix account there: the project's grant takes it from a login through {1}, and this token names none"
    )]
    NotClaimed(UserId, IssuerName),
}

impl Grant {
    /// A grant that allows every pool, and no objects or volumes.
    pub fn new(identity: IdentityMapping) -> Self {
        Self {
            identity,
            pools: None,
            objects: BTreeMap::new(),
            volumes: BTreeMap::new(),
            pod_defaults: None,
            pull_secrets: Vec::new(),
            work_claim: None,
            borrowing: None,
            site_options: SiteOptions::default(),
        }
    }

    /// The identity that the jobs of `person` run under.
    pub fn run_as_for(&self, person: &Person) -> Result<RunAs, NoUnixAccount> {
        let member = &person.user;
        match &self.identity {
            IdentityMapping::Shared(run_as) => Ok(run_as.clone()),
            IdentityMapping::Mapped { users, account } => {
                // A peer's user can be mapped as `peer:TOKEN:USER`. The peer is trusted to name only its own users, and
                // not those whose jobs it passes on.
                let direct_origin = person.origin.as_ref().filter(|origin| origin.via.is_empty());
                let peer_user = direct_origin.map(|origin| format!("{member}:{}", origin.on_behalf_of.user));

                let user = peer_user.and_then(|name| users.get(name.as_str())).or(users.get(member));
                let user = user.ok_or_else(|| NoUnixAccount::NotMapped(member.clone()))?;
                Ok(RunAs::Unix { user: user.clone(), account: account.clone() })
            }
            IdentityMapping::Claimed { issuer, account } => {
                let user = person.unix_user.clone().filter(|_| member.issuer() == Some(issuer.as_str()));
                let user = user.ok_or_else(|| NoUnixAccount::NotClaimed(member.clone(), issuer.clone()))?;
                Ok(RunAs::Unix { user, account: account.clone() })
            }
        }
    }

    /// Whether the jobs of `person` run under a Unix account that is theirs alone. They could then ask the scheduler
    /// for the same by hand. A peer's users have no login here, so they never have such an account.
    pub fn gives_own_account(&self, person: &Person) -> bool {
        if person.user.is_peer() {
            return false;
        }
        match &self.identity {
            IdentityMapping::Shared(_) => false,
            IdentityMapping::Mapped { users, .. } => users
                .get(&person.user)
                .is_some_and(|account| users.values().filter(|other| *other == account).count() == 1),
            IdentityMapping::Claimed { .. } => self.run_as_for(person).is_ok(),
        }
    }

    /// The scheduler account that the grant bills all its jobs to, if it names one.
    pub fn billed_account(&self) -> Option<&str> {
        match &self.identity {
            IdentityMapping::Shared(RunAs::Unix { account, .. })
            | IdentityMapping::Mapped { account, .. }
            | IdentityMapping::Claimed { account, .. } => account.as_deref(),
            IdentityMapping::Shared(_) => None,
        }
    }

    /// The scheduler's queue that a job in `pool` is submitted to.
    pub fn queue_for<'a>(&'a self, pool: &'a Pool) -> Option<&'a str> {
        match &self.identity {
            IdentityMapping::Shared(RunAs::Namespace { queue, .. }) => queue.as_deref(),
            _ => pool.address.queue.as_deref(),
        }
    }

    /// Whether the project may use `pool`.
    pub fn allows_pool(&self, pool: &PoolName) -> bool {
        self.pools.as_ref().is_none_or(|pools| pools.contains(pool))
    }

    /// Whether a job may be placed in `pool` without naming it. Listing a pool in the grant counts as naming it.
    pub fn allows_without_naming(&self, pool: &Pool) -> bool {
        self.allows_pool(&pool.name) && (!pool.by_name_only || self.pools.is_some())
    }

    /// The names of the volumes that jobs may use on the cluster, including those shared with a lender.
    pub fn volume_names(&self) -> impl Iterator<Item = &VolumeName> {
        self.volumes.keys().chain(self.borrowing.iter().flat_map(|borrowing| &borrowing.volumes))
    }

    /// Whether jobs may refer to this object. No pattern matches an object that Tolvo has created, because such an
    /// object belongs to another job.
    pub fn allows_object(&self, kind: ObjectKind, name: &str) -> bool {
        !AttemptName::is_prefix_of(name) && self.objects.get(&kind).is_some_and(|allowed| allowed.has(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_peers_user_gets_their_own_account_only_if_the_lender_maps_them() {
        let users = json!({"ada": "alovelace", "peer:a": "guest", "peer:a:mel": "mkaye"});
        let grant = Grant::new(IdentityMapping::Mapped {
            users: serde_json::from_value(users).unwrap(),
            account: None,
        });
        let account = |peer: &str, user: &str, via: &[&str]| {
            let origin = json!({"on_behalf_of": {"gateway": "x", "user": user}, "via": via, "job_id": "0".repeat(16), "task": 0, "attempt": 1});
            let person = Person {
                origin: serde_json::from_value(origin).unwrap(),
                ..UserId::of_peer(&peer.parse().unwrap()).into()
            };
            grant.run_as_for(&person).map_or("none".into(), |run_as| json!(run_as)["unix"]["user"].take())
        };
        assert_eq!(
            [
                account("a", "ada", &[]),
                account("a", "mel", &[]),
                account("a", "mel", &["y"]),
                account("b", "ada", &[])
            ],
            ["guest", "mkaye", "guest", "none"]
        );
    }
}
