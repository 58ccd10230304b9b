//! Checks one cluster, and each project's grant for it.

use std::collections::BTreeSet;

use tolvo_backend::{Backend, Check, ScratchSpace};
use tolvo_model::{
    ClusterKind, ClusterName, GatewayId, Timestamp,
    cluster::{ClusterStatus, ClusterStatuses, Inventory},
    identity::RunAs,
    policy::IdentityMapping,
    pool::Pool,
    validation::nearest,
};

use super::{
    proposals::ProposedKey,
    submitters::{self, Submitter},
    test_jobs::TestJobs,
    trials::{TrialReport, Trials},
};
use crate::config::Config;

/// What `tolvo admin add-cluster` finds out about a cluster.
pub struct Discovery {
    pub pools: Vec<Pool>,
    pub trials: TrialReport,
}

/// Discovers the pools of a configured cluster, and tries jobs in them. The error is the full text for an operator, with
/// hosts and paths.
pub async fn discover(config: &Config, name: &ClusterName) -> Result<Discovery, String> {
    let cluster = config.clusters.get(name).ok_or_else(|| format!("there is no cluster {name}"))?;
    let backend = cluster.build_backend(name, &config.data_dir, &GatewayId::of_nobody());
    let mut inventory =
        backend.inventory(&identities(config, name), None).await.map_err(|error| error.detail())?;

    let mut trials = try_jobs(config, name, &*backend, &mut inventory).await;
    trials.checks.extend(submitters::check_members(config, name));
    Ok(Discovery { pools: inventory.pools, trials })
}

pub(super) async fn check(
    config: &Config,
    name: &ClusterName,
    gateway_id: &GatewayId,
    test_jobs: Option<&TestJobs>,
) -> Vec<Check> {
    let (Some(cluster), Some(policy)) = (config.clusters.get(name), config.policy.clusters.get(name)) else {
        return Vec::new();
    };
    let backend = cluster.build_backend(name, &config.data_dir, gateway_id);
    let identities = identities(config, name);

    let mut checks = match backend.capabilities().access_check {
        Some(access_check) => access_check.check_access(&identities).await,
        None => Vec::new(),
    };
    checks.extend(submitters::check_members(config, name));

    let mut inventory = match backend.inventory(&identities, None).await {
        Ok(inventory) => inventory,
        Err(error) => {
            // The access check may have reported the same error already.
            let detail = error.detail();
            if checks.iter().all(|check| check.message != detail) {
                checks.push(Check::failed(detail, policy.kind.descriptor().inventory_failure_advice));
            }
            return checks;
        }
    };

    checks.push(match pool_names(&inventory, |_| true) {
        Some(pools) => Check::passed(format_args!("the cluster is reachable, and has the pools {pools}")),
        None => Check::failed(
            "the cluster reports no pool",
            "check that the gateway's account is allowed to see the cluster's nodes",
        ),
    });
    checks.extend(site_advice(&inventory, policy.kind));
    checks.extend(check_granted_pools(config, name, &inventory));

    let trials = try_jobs(config, name, &*backend, &mut inventory).await;
    checks.extend(trials.checks);
    for (result, proposal) in trials.proposals {
        let remedy = format!("put this in [clusters.{name}]:{}", proposal.lines());
        checks.push(Check { result, ..Check::failed(proposal.reason, remedy) });
    }

    let scratch_remedy = scratch_remedy(name, &*backend, &identities).await;
    match test_jobs {
        Some(_) if checks.iter().any(Check::has_failed) => {}
        Some(test_jobs) => {
            let statuses = statuses_with(name, &inventory);
            checks.extend(test_jobs.run(config, name, &statuses, &*backend, scratch_remedy.as_deref()).await);
        }
        None => checks.extend(scratch_remedy.map(|remedy| {
            let message =
                "`job_dir` is in the homes, and the site has scratch space; --run shows whether jobs need it";
            Check::advice(message, remedy)
        })),
    }
    checks
}

/// Returns the statuses of a gateway that has just seen this one cluster.
fn statuses_with(name: &ClusterName, inventory: &Inventory) -> ClusterStatuses {
    let status = ClusterStatus {
        inventory: Some(inventory.clone()),
        seen_at: Some(Timestamp::now()),
        ..ClusterStatus::default()
    };
    ClusterStatuses::from([(name.clone(), status)])
}

/// Runs the trial jobs, if the cluster offers them, and adds what each account may use to `inventory`.
async fn try_jobs(
    config: &Config,
    name: &ClusterName,
    backend: &dyn Backend,
    inventory: &mut Inventory,
) -> TrialReport {
    let Some(scheduler) = backend.capabilities().job_trials else { return TrialReport::default() };
    let submitters = Submitter::all(config, name);

    // A site may show an account's limits only to that account, and a backend reads them when it prepares a job.
    // A batch cluster creates nothing at that step, and the trials report its errors.
    if !inventory.access.queues.is_empty() {
        let statuses = statuses_with(name, inventory);
        for submitter in &submitters {
            let launch =
                inventory.pools.iter().find_map(|pool| submitter.launch_in(pool, config, &statuses).ok());
            if let Some(launch) = launch {
                _ = backend.prepare(&launch).await;
            }
        }
        let with_limits = backend.inventory(&identities(config, name), Some(&*inventory)).await;
        if let Ok(with_limits) = with_limits {
            *inventory = with_limits;
        }
    }

    let statuses = statuses_with(name, inventory);
    Trials { config, cluster: name, statuses: &statuses, pools: &inventory.pools, scheduler }
        .run(&submitters)
        .await
}

/// Says how to move `job_dir` to the site's scratch space, if the site has any and `job_dir` is in the homes.
async fn scratch_remedy(name: &ClusterName, backend: &dyn Backend, identities: &[RunAs]) -> Option<String> {
    let condition = "if compute nodes have no homes, or the site wants jobs to run elsewhere";
    let warning = "Jobs' results stay in `job_dir`, so ask whether the site purges that space";
    Some(match backend.capabilities().job_trials?.find_scratch_space(identities).await? {
        ScratchSpace::JobDir(job_dir) => {
            format!(
                "{condition}, put this in [clusters.{name}]:\n  {}\n{warning}",
                ProposedKey::job_dir(&job_dir)
            )
        }
        ScratchSpace::Irregular(example) => format!(
            "{condition}, set `job_dir`. The accounts have scratch space, such as {example}, but no one pattern fits \
             all its paths. If the nodes do have the homes, `job_dir` can be a symlink in each.\n{warning}"
        ),
    })
}

/// Every identity under which the configuration runs jobs on the cluster, without duplicates.
fn identities(config: &Config, cluster: &ClusterName) -> Vec<RunAs> {
    let mut identities = BTreeSet::new();
    for (_, _, grant) in config.grants_for(cluster) {
        match &grant.identity {
            IdentityMapping::Shared(run_as) => identities.extend([run_as.clone()]),
            IdentityMapping::Mapped { users, account } => identities.extend(
                users.values().map(|user| RunAs::Unix { user: user.clone(), account: account.clone() }),
            ),
            // These accounts are known only from the tokens of their users.
            IdentityMapping::Claimed { .. } => {}
        }
    }
    identities.into_iter().collect()
}

/// Lists the pools that `predicate` accepts, if there are any. Pools that a job gets only by naming them are
/// left out.
fn pool_names(inventory: &Inventory, predicate: impl Fn(&Pool) -> bool) -> Option<String> {
    let pools = inventory.pools.iter().filter(|pool| !pool.by_name_only && predicate(pool));
    let names: Vec<&str> = pools.map(|pool| pool.name.as_str()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Reports each pool that a grant lists and the cluster does not have.
fn check_granted_pools(config: &Config, cluster: &ClusterName, inventory: &Inventory) -> Vec<Check> {
    let known_pools: Vec<_> = inventory.pools.iter().map(|pool| &pool.name).collect();

    let mut checks = Vec::new();
    for (project, _, grant) in config.grants_for(cluster) {
        for pool in grant.pools.iter().flatten().filter(|pool| !known_pools.contains(pool)) {
            let remedy = match nearest(pool.as_str(), known_pools.iter().copied()) {
                Some(similar) => format!("correct the grant's `pools`; did you mean `{similar}`?"),
                None => "correct the grant's `pools`".to_owned(),
            };
            let message = format!("the grant of {project} lists `{pool}`, but the cluster has no such pool");
            checks.push(Check::failed(message, remedy));
        }
    }
    checks
}

/// Points out settings of the cluster that cause trouble for its users.
fn site_advice(inventory: &Inventory, kind: ClusterKind) -> Vec<Check> {
    let scheduler = kind.descriptor();
    let mut advice = Vec::new();

    let has_mig_slices =
        |pool: &Pool| pool.accelerator.as_ref().is_some_and(|accelerator| accelerator.device.mig.is_some());
    if scheduler.reserves_whole_nodes
        && let Some(pools) = pool_names(inventory, |pool| pool.load.shares_nodes && has_mig_slices(pool))
    {
        advice.push(Check::advice(
            format_args!(
                "the pools {pools} share nodes, and {} reserves a whole node for a waiting job, so one size of \
                 slice blocks the others",
                scheduler.display_name
            ),
            "Tolvo holds its own jobs back to avoid that. For jobs that are submitted directly, set \
             `bf_min_age_reserve` in SchedulerParameters, or give the small slices' partitions a higher PriorityTier",
        ));
    }

    let has_no_time_limit = |pool: &Pool| pool.default_time.is_none() && pool.max_time.is_none();
    if let Some(pools) = pool_names(inventory, |pool| pool.accelerator.is_some() && has_no_time_limit(pool)) {
        advice.push(Check::advice(
            format_args!("in {pools}, a job without a time limit can hold its devices indefinitely"),
            "give each pool a `default_time`",
        ));
    }

    if let Some(pools) = pool_names(inventory, |pool| pool.nodes_up == 0) {
        advice.push(Check::advice(
            format_args!("no node of {pools} is up"),
            "ask the cluster's administrators",
        ));
    }
    advice
}
