//! Decides whether one job of one user may go to a queue.

use jiff::Timestamp;

use super::{
    limits::JobLimits,
    rules::{Accounting, QueueRules},
    site::SiteAccess,
    user::{Association, Associations, UserAccess},
};
use crate::{
    identity::RunAs,
    names::UnixUser,
    pool::Pool,
    spec::Options,
    units::Timespan,
    verdict::{Reason, ReasonCode},
};

/// The parts of a job that decide whether it may use a queue.
#[derive(Clone, Debug, Default)]
pub struct AccessRequest<'a> {
    /// `None` stands for somebody who has no Unix account on the cluster.
    pub user: Option<&'a UnixUser>,
    pub account: Option<&'a str>,
    pub qos: Option<String>,
    pub has_reservation: bool,
    /// The time limit that the job itself asks for.
    pub time: Option<Timespan>,
}

impl<'a> AccessRequest<'a> {
    /// `options` are the job's native options together with the site's, and `time` is the job's own time limit.
    pub fn new(options: Option<&Options>, time: Option<Timespan>, run_as: Option<&'a RunAs>) -> Self {
        let option = |name: &str| options?.get(name);
        let account = match run_as {
            Some(RunAs::Unix { account, .. }) => account.as_deref(),
            _ => None,
        };
        Self {
            user: run_as.and_then(RunAs::unix_user),
            account,
            qos: option("qos").map(|qos| qos.to_string().to_ascii_lowercase()),
            has_reservation: option("reservation").is_some(),
            time,
        }
    }
}

/// Whether a job may use a queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Permission {
    #[default]
    Granted,
    /// The job needs another account or QOS than the user's default. A login script or a plugin of the site may choose
    /// that one, so the job is not refused.
    NeedsOption(Reason),
    /// The facts that would decide are missing or old.
    Doubtful(Reason),
    Denied(Reason),
}

/// The terms on which a job may use a queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub permission: Permission,
    pub limits: JobLimits,
    /// The queue's time limit, if the job's QOS is exempt from it.
    pub waived_time_limit: Option<Timespan>,
    /// Whether the site enforces further limits, which Tolvo cannot read.
    pub has_unreadable_limits: bool,
}

impl Access {
    /// Returns the pool's own time limit, unless the job is exempt from it.
    pub fn time_limit_of(&self, pool: &Pool) -> Option<Timespan> {
        pool.max_time.filter(|limit| Some(*limit) != self.waived_time_limit)
    }
}

impl SiteAccess {
    /// Applies the rules of `queue` to a job.
    pub fn check(&self, queue: &str, request: &AccessRequest, now: Timestamp) -> Access {
        let Some(rules) = self.queues.get(queue) else { return Access::default() };
        let user = request.user.and_then(|name| self.users.get(name));
        let check = QueueCheck { site: self, queue, rules, request, user, now };

        let by_account = check.account_and_qos();
        match check.reservation().or_else(|| check.user_and_groups()) {
            Some(permission) if !matches!(by_account.permission, Permission::Denied(_)) => {
                Access { permission, ..by_account }
            }
            _ => by_account,
        }
    }
}

struct QueueCheck<'a> {
    site: &'a SiteAccess,
    queue: &'a str,
    rules: &'a QueueRules,
    request: &'a AccessRequest<'a>,
    user: Option<&'a UserAccess>,
    now: Timestamp,
}

impl QueueCheck<'_> {
    fn reason(&self, predicate: impl AsRef<str>) -> Reason {
        Reason::new(ReasonCode::Access, format!("`{}` {}", self.queue, predicate.as_ref()))
    }

    fn reservation(&self) -> Option<Permission> {
        let is_missing = self.rules.needs_reservation && !self.request.has_reservation;
        is_missing.then(|| Permission::Denied(self.reason("takes only jobs that name a reservation")))
    }

    /// Returns `None` if the queue admits the user.
    fn user_and_groups(&self) -> Option<Permission> {
        let QueueRules { users, groups, admits_user_or_group, .. } = self.rules;
        let admits_user = users.admits(self.request.user.map(UnixUser::as_str));
        let either_suffices = *admits_user_or_group && !users.admits_all() && !groups.admits_all();
        if admits_user && (either_suffices || groups.admits_all()) {
            return None;
        }
        if !admits_user && !either_suffices {
            return Some(Permission::Denied(self.reason("does not admit your Unix account")));
        }

        let Some(memberships) = self.user.and_then(|user| user.groups.as_ref()) else {
            return Some(Permission::Doubtful(
                self.reason("admits only some groups, and yours are not known yet"),
            ));
        };
        let reason = self.reason("does not admit your Unix groups");
        if groups.admits(memberships.value.iter().map(String::as_str)) {
            None
        } else if memberships.is_outdated(self.now) {
            Some(Permission::Doubtful(reason))
        } else {
            Some(Permission::Denied(reason))
        }
    }

    fn account_and_qos(&self) -> Access {
        let Some(observed) = self.user.and_then(|user| user.associations.as_ref()) else {
            return self.without_association();
        };
        let Associations::Listed(associations) = &observed.value else {
            let has_unreadable_limits = self.site.accounting == Accounting::LimitsEnforced;
            return Access { has_unreadable_limits, ..self.without_association() };
        };

        let mut access = self.best_association(associations);
        if let Permission::Denied(reason) = &access.permission
            && observed.is_outdated(self.now)
        {
            access.permission = Permission::Doubtful(reason.clone());
            access.limits = self.rules.limits;
        }
        access
    }

    /// Decides by what the job itself names.
    fn without_association(&self) -> Access {
        let QueueRules { accounts, qos, .. } = self.rules;
        let named_qos = self.request.qos.as_deref();
        let account = self.request.account.map(str::to_ascii_lowercase);

        // An account that is not listed may still be below one that is.
        let admits_account =
            accounts.admits_all() || (account.is_some() && accounts.admits(account.as_deref()));
        let permission = match named_qos {
            Some(name) if !qos.admits([name]) => Permission::Denied(self.refuses_qos(name)),
            None if !qos.admits_all() => {
                Permission::Doubtful(self.reason("admits only some QOS, and yours is not known"))
            }
            _ if !admits_account => Permission::Doubtful(
                self.reason("admits only some accounts, and yours is not known to be one"),
            ),
            _ => Permission::Granted,
        };
        Access { permission, ..self.terms(None, named_qos) }
    }

    /// Tries the account and QOS that the job would get, and then the user's others.
    fn best_association(&self, associations: &[Association]) -> Access {
        let named_account = self.request.account;
        let mut candidates: Vec<&Association> = associations
            .iter()
            .filter(|association| {
                named_account.is_none_or(|name| association.account.eq_ignore_ascii_case(name))
            })
            .collect();
        if candidates.is_empty() {
            return self.without_membership();
        }

        // An association for this partition replaces the general one of the same account.
        candidates.retain(|association| association.partition.as_ref().is_none_or(|name| name == self.queue));
        candidates.sort_by_key(|association| {
            (!association.is_default, &association.account, association.partition.is_none())
        });
        candidates.dedup_by_key(|association| association.account.clone());

        let mut first_obstacle = None;
        for association in candidates {
            for qos in self.qos_choices(association) {
                let terms = self.terms(Some(association), Some(qos));
                match self.obstacle(association, qos, &terms) {
                    Some(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
                    None => return Access { permission: self.permission_for(association, qos), ..terms },
                }
            }
        }

        if first_obstacle.is_none() && self.site.accounting < Accounting::AssociationsEnforced {
            return self.without_association();
        }
        let reason =
            first_obstacle.unwrap_or_else(|| self.reason("is not among the partitions of your account"));
        Access { permission: Permission::Denied(reason), limits: self.rules.limits, ..Access::default() }
    }

    /// Decides on a user who has no account, or not the one that the job names. The scheduler refuses such a job at
    /// once, and its message is the one that the site's own guides explain.
    fn without_membership(&self) -> Access {
        let mut access = self.without_association();
        if access.permission == Permission::Granted
            && self.site.accounting >= Accounting::AssociationsEnforced
        {
            let message = match self.request.account {
                Some(account) => format!("Slurm does not list you in the account `{account}`"),
                None => "Slurm lists you in no account".to_owned(),
            };
            access.permission = Permission::Doubtful(Reason::new(ReasonCode::Access, message));
        }
        access
    }

    /// Lists the QOS that the job could run under, beginning with the one that it would get.
    fn qos_choices<'q>(&'q self, association: &'q Association) -> Vec<&'q str> {
        if let Some(named) = &self.request.qos {
            return vec![named.as_str()];
        }
        let others = association.qos.iter().filter(|name| **name != association.default_qos);
        std::iter::once(&association.default_qos).chain(others).map(String::as_str).collect()
    }

    /// Says why the job cannot run with this account and QOS, if it cannot.
    fn obstacle(&self, association: &Association, qos: &str, terms: &Access) -> Option<Reason> {
        let account = &association.account;
        let lineage = association.parents.iter().chain([account]).map(String::as_str);
        if !self.rules.accounts.admits(lineage) {
            return Some(self.reason(format!("does not admit the account `{account}`")));
        }
        if !self.rules.qos.admits([qos]) {
            return Some(self.refuses_qos(qos));
        }

        let (limit, time) = terms.limits.time.zip(self.request.time).filter(|(limit, time)| limit < time)?;
        let message = format!(
            "the time limit with the account `{account}` and the QOS `{qos}` is {limit}, and the job needs {time}"
        );
        Some(Reason::new(ReasonCode::Time, message))
    }

    fn refuses_qos(&self, qos: &str) -> Reason {
        self.reason(format!("does not admit the QOS `{qos}`"))
    }

    /// The permission for a job that could run with this account and QOS.
    fn permission_for(&self, association: &Association, qos: &str) -> Permission {
        let mut options = Vec::new();
        if self.request.account.is_none() && !association.is_default {
            options.push(format!("the account `{}`", association.account));
        }
        if self.request.qos.is_none() && qos != association.default_qos {
            options.push(format!("the QOS `{qos}`"));
        }

        if options.is_empty() {
            return Permission::Granted;
        }
        let options = options.join(" and ");
        Permission::NeedsOption(
            self.reason(format!("takes the job only with {options}, which it does not name")),
        )
    }

    /// Combines the limits as Slurm does. Of the partition's QOS, the job's QOS and the association, the first that
    /// sets a limit decides it. The partition's own limits apply as well, unless the job's QOS is exempt.
    fn terms(&self, association: Option<&Association>, qos_name: Option<&str>) -> Access {
        let find_qos = |name: Option<&str>| self.site.qos.get(name?).cloned();
        let qos = find_qos(qos_name).unwrap_or_default();
        let partition_qos = find_qos(self.rules.partition_qos.as_deref()).unwrap_or_default();

        let mut limits = self.rules.limits;
        limits.nodes = limits.nodes.filter(|_| !qos.overrides_partition_max_nodes);
        limits.min_nodes = limits.min_nodes.filter(|_| !qos.overrides_partition_min_nodes);

        if self.site.accounting == Accounting::LimitsEnforced {
            let of_qos = if qos.overrides_partition_qos {
                qos.limits.or(partition_qos.limits)
            } else {
                partition_qos.limits.or(qos.limits)
            };
            let of_association = association.map(|association| association.limits).unwrap_or_default();
            limits = limits.and(of_qos.or(of_association));
        }
        let waived_time_limit = self.rules.max_time.filter(|_| qos.overrides_partition_time);
        Access { limits, waived_time_limit, ..Access::default() }
    }
}
