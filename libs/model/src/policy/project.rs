//! Projects, and the roles of their members.

use std::{borrow::Cow, collections::BTreeMap, num::NonZeroU32};

use jiff::Timestamp;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    grant::Grant,
    quota::{Budget, Quota},
};
use crate::{
    allow_list::AllowList,
    names::{ClusterName, IssuerName, ProfileName, UserId},
    record::Submission,
    spec::Profile,
    string_enum,
    units::Timespan,
};

string_enum! {
    /// What a member may do in a project. Each role includes the roles before it.
    pub enum Role {
        /// Reads jobs and logs, but sees no arguments, scripts or environment values.
        Viewer = "viewer",
        /// Submits jobs and manages their own.
        Member = "member",
        /// Manages every job of the project.
        Admin = "admin",
    }
}

/// Gives a role to the tokens that a CI system issues to its own pipelines.
#[derive(Clone, Debug, PartialEq, Deserialize, ToSchema)]
pub struct PipelineRule {
    pub issuer: IssuerName,
    /// The claims that a token must all have. In a value, `*` matches any text.
    pub claims: BTreeMap<String, String>,
    /// The default is `member`.
    pub role: Option<Role>,
}

impl PipelineRule {
    fn matches(&self, user: &UserId, claims: &BTreeMap<String, String>) -> bool {
        let has_claim = |(name, pattern): (&String, &String)| {
            claims.get(name).is_some_and(|value| AllowList::from_iter([pattern.as_str()]).has(value))
        };
        user.issuer() == Some(self.issuer.as_str()) && self.claims.iter().all(has_claim)
    }
}

/// A group of users who share jobs, quotas and access to clusters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Project {
    /// The role of each user and group.
    pub members: BTreeMap<UserId, Role>,
    pub grants: BTreeMap<ClusterName, Grant>,
    /// The cluster for a job that depends on one site's files and names no cluster.
    pub default_cluster: Option<ClusterName>,
    /// The project's weight when several projects wait for the same accelerators. The default is 1.
    pub share: Option<NonZeroU32>,
    pub pipelines: Vec<PipelineRule>,
    /// The limits on the whole project.
    pub quota: Quota,
    /// The limits on each of the project's users.
    pub user_quota: Quota,
    /// A job that stays idle for this long is ended.
    pub idle_timeout: Option<Timespan>,
    /// The site's profiles and the project's own.
    pub profiles: BTreeMap<ProfileName, Profile>,
}

impl Project {
    /// The highest role that the user has, directly or through one of their `groups`.
    pub fn role_of(&self, user: &UserId, groups: &[UserId]) -> Option<Role> {
        groups.iter().chain([user]).filter_map(|name| self.members.get(name)).copied().max()
    }

    /// The highest role that the project's pipeline rules give to a token with these claims.
    pub fn role_by_claims(&self, user: &UserId, claims: &BTreeMap<String, String>) -> Option<Role> {
        let matching_rules = self.pipelines.iter().filter(|rule| rule.matches(user, claims));
        matching_rules.map(|rule| rule.role.unwrap_or(Role::Member)).max()
    }

    /// The entries of `members` that let the user submit jobs: their own name, or those of their `groups`.
    pub fn memberships_of(&self, user: &UserId, groups: &[UserId]) -> Vec<UserId> {
        let may_submit = |name: &&UserId| self.members.get(*name) >= Some(&Role::Member);
        groups.iter().chain([user]).filter(may_submit).cloned().collect()
    }

    /// Whether the job's owner has lost the right to submit since the job was accepted.
    pub fn has_removed_owner_of(&self, job: &Submission) -> bool {
        !job.member_as.is_empty() && self.role_of(&job.user, &job.member_as) < Some(Role::Member)
    }

    /// The project as `user` may use it. A peer gets borrowed pools only if their grant allows lending them on.
    pub fn available_to(&self, user: &UserId) -> Cow<'_, Self> {
        let mut project = Cow::Borrowed(self);
        if user.is_peer() {
            let grants = &mut project.to_mut().grants;
            grants.retain(|_, grant| grant.borrowing.as_ref().is_none_or(|borrowing| borrowing.lend_on));
        }
        project
    }

    /// The two quotas that apply to a job of `user`: the per-user quota with that user, and the project's with `None`.
    pub fn quotas<'a>(&'a self, user: &'a UserId) -> [(&'a Quota, Option<&'a UserId>); 2] {
        [(&self.user_quota, Some(user)), (&self.quota, None)]
    }

    /// Whether one of the project's quotas can keep a job waiting in Tolvo's queue.
    pub fn limits_placement(&self) -> bool {
        self.quota.limits_placement() || self.user_quota.limits_placement()
    }

    /// The budgets of accelerator time that a job of `user` is charged to at `now`.
    pub fn budgets<'a>(&'a self, user: &'a UserId, now: Timestamp) -> impl Iterator<Item = Budget> {
        let with_budget =
            self.quotas(user).into_iter().filter(|(quota, _)| quota.accelerator_hours.is_some());
        with_budget.map(move |(quota, user)| Budget::at(now, quota.period(), user))
    }
}
