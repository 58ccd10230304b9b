//! Lists the pools that one user can use, whatever the job.

use tolvo_model::{
    ClusterName, Timespan,
    access::{AccessRequest, Permission},
    identity::Person,
    pool::Pool,
};

use crate::{checks::access, evaluation::ACCOUNT_OPTION, router::Router};

/// A pool, as it is for one user.
#[derive(Clone, Copy, Debug)]
pub struct UsablePool<'a> {
    pub pool: &'a Pool,
    /// Whether the pool takes only those of the user's jobs that name it.
    pub is_opt_in: bool,
    /// The longest time limit under the user's default account and QOS.
    pub max_time: Option<Timespan>,
    /// Whether the user's own account has a container runtime.
    pub has_own_container_runtime: bool,
}

impl<'a> Router<'a> {
    /// Lists the pools of `cluster` that are offered to the project, and that the scheduler is known to let `user` use.
    /// Somebody who has no account on the cluster gets the pools that are open to everybody.
    pub fn usable_pools(&self, cluster: &ClusterName, user: &Person) -> Vec<UsablePool<'a>> {
        let offered = self
            .granted_pools()
            .filter(|target| target.cluster == cluster && target.grant.allows_without_naming(target.pool));

        let mut pools = Vec::new();
        for target in offered {
            let pool = target.pool;
            let run_as = target.grant.run_as_for(user).ok();
            let options = target.site_options().options;
            let site_account = options.get(ACCOUNT_OPTION).map(ToString::to_string);
            let mut request = AccessRequest::new(Some(&options), None, run_as.as_ref());
            request.account = request.account.or(site_account.as_deref());
            let terms = access::terms(&request, pool, &target);
            if !matches!(terms.permission, Permission::Granted | Permission::NeedsOption(_)) {
                continue;
            }

            let facts = request.user.and_then(|name| target.inventory.access.users.get(name));
            let own_software = facts.and_then(|facts| facts.software.as_ref());
            pools.push(UsablePool {
                pool,
                is_opt_in: access::is_opt_in(&request, &target),
                max_time: [terms.time_limit_of(pool), terms.limits.time].into_iter().flatten().min(),
                has_own_container_runtime: own_software.is_some_and(|own| own.value.runs_images()),
            });
        }
        pools
    }
}
