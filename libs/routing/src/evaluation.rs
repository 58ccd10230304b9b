//! A pool that a job is checked against, and the result of that check.

use tolvo_model::{
    ClusterKind, ClusterName, Reason, Timestamp,
    allow_list::AllowList,
    cluster::{ClusterPolicy, Inventory},
    peer::LentCluster,
    policy::{Grant, Project},
    pool::Pool,
    record::Assignment,
    site_options::SiteOptions,
    software::Software,
};

/// The native option that names the account to bill.
pub(crate) const ACCOUNT_OPTION: &str = "account";
/// The native option that selects nodes by their features.
pub(crate) const CONSTRAINT_OPTION: &str = "constraint";

/// A pool that a project is granted, with everything that is needed to check a job against it.
///
/// For a borrowed pool, `scheduler`, `allowed` and `software` describe the lender's cluster that holds the
/// pool. The other fields describe the peer as this gateway has configured it.
#[derive(Clone, Copy)]
pub(crate) struct TargetPool<'a> {
    pub(crate) cluster: &'a ClusterName,
    pub(crate) policy: &'a ClusterPolicy,
    pub(crate) project: &'a Project,
    pub(crate) grant: &'a Grant,
    pub(crate) inventory: &'a Inventory,
    pub(crate) pool: &'a Pool,
    /// The lender's cluster, if the pool is borrowed.
    pub(crate) lent: Option<&'a LentCluster>,
    pub(crate) scheduler: ClusterKind,
    /// The native settings that jobs may use.
    pub(crate) allowed: &'a AllowList,
    pub(crate) software: &'a Software,
    pub(crate) now: Timestamp,
}

impl<'a> TargetPool<'a> {
    /// Combines the site options of the cluster, the pool and the grant. Each outranks those before it.
    pub(crate) fn site_options(&self) -> SiteOptions {
        // The settings of the pool that is named for a queue also apply to the queue's other pools.
        let of_queue =
            self.pool.address.queue.as_deref().and_then(|queue| self.policy.pool_options.get(queue));
        let of_pool = self.policy.pool_options.get(&self.pool.name);

        let mut combined = self.policy.site_options.clone();
        for level in [of_queue, of_pool, Some(&self.grant.site_options)].into_iter().flatten() {
            combined.override_with(level);
        }
        if self.grant.billed_account().is_some() {
            combined.options.remove(ACCOUNT_OPTION);
        }
        combined
    }

    /// Returns the lender's name for the pool's cluster, if the pool is borrowed.
    pub(crate) fn lent_cluster_name(&self) -> Option<&'a ClusterName> {
        self.pool.address.peer.as_ref().map(|address| &address.cluster)
    }
}

/// The result of checking one job against one pool.
pub(crate) struct Evaluation<'a> {
    pub(crate) target: TargetPool<'a>,
    /// What the job would get in the pool, or the reasons why it can never run there.
    pub(crate) outcome: Result<Assignment, Vec<Reason>>,
    /// What may keep the job from running in the pool although it fits. Such a pool is a last resort.
    pub(crate) doubts: Vec<Reason>,
}

impl Evaluation<'_> {
    pub(crate) fn fits(&self) -> bool {
        self.outcome.is_ok()
    }

    /// Returns the reasons why the job can never run in the pool. There are none if it fits.
    pub(crate) fn rejections(&self) -> &[Reason] {
        match &self.outcome {
            Ok(_) => &[],
            Err(reasons) => reasons,
        }
    }
}
