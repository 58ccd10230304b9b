//! Tries a job for each account and in each pool, and works out from the scheduler's refusals which keys a site needs.

use std::{collections::BTreeMap, slice};

use tolvo_backend::{Check, CheckResult, JobTrials, Launch, TrialOutcome};
use tolvo_model::{ClusterName, PoolName, cluster::ClusterStatuses, pool::Pool, site_options::SiteOptions};

use super::{
    option_search::{self, Solution},
    proposals::{self, Proposal, ProposedKey},
    submitters::Submitter,
};
use crate::config::Config;

/// A refusal may be about the pool, so an account is tried in this many before the refusal is put down to the account.
const MAX_POOLS_PER_ACCOUNT: usize = 3;

/// What the trial jobs on one cluster have shown.
#[derive(Default)]
pub struct TrialReport {
    /// The results that no key changes.
    pub checks: Vec<Check>,
    /// The keys that the cluster's section lacks, each with how serious that is.
    pub proposals: Vec<(CheckResult, Proposal)>,
}

/// The trial jobs on one cluster.
pub(super) struct Trials<'a> {
    pub(super) config: &'a Config,
    pub(super) cluster: &'a ClusterName,
    /// This has the status of `cluster` alone.
    pub(super) statuses: &'a ClusterStatuses,
    pub(super) pools: &'a [Pool],
    pub(super) scheduler: &'a dyn JobTrials,
}

/// The pools in which the scheduler has accepted a job, each with what the job needed.
type Solutions<'a> = BTreeMap<&'a PoolName, Solution>;

impl<'a> Trials<'a> {
    /// The trials run one after another, to be gentle with the scheduler.
    pub(super) async fn run(&self, submitters: &[Submitter]) -> TrialReport {
        let mut report = TrialReport::default();
        let mut solutions = Solutions::new();
        let pools = self.pools_in_order();

        let mut accepted = Vec::new();
        for submitter in submitters {
            match self.try_account(submitter, &pools, &mut solutions).await {
                Ok(()) => accepted.push(submitter),
                Err(check) => report.checks.push(check),
            }
        }

        for pool in &pools {
            // A site has many unlisted pools. They differ from the listed ones only if the site has rules of its own.
            let site_has_rules = solutions.values().any(|solution| !solution.refusals.is_empty());
            if solutions.contains_key(&pool.name) || (pool.by_name_only && !site_has_rules) {
                continue;
            }
            let Some(launch) = accepted.iter().find_map(|submitter| self.launch(submitter, pool).ok()) else {
                continue;
            };
            match self.try_pool(&launch, pool, &mut solutions).await {
                TrialOutcome::Accepted => {}
                TrialOutcome::Refused(words) => report.add_refused_pool(pool, &words),
                TrialOutcome::Inconclusive(reason) => {
                    report.checks.push(not_tried(&format!("in {}", pool.name), &reason))
                }
            }
        }

        match self.propose_options(&solutions) {
            Some(proposal) => report.proposals.insert(0, (CheckResult::Failed, proposal)),
            None if accepted.is_empty() => {}
            None => {
                let accounts: Vec<String> = accepted.iter().map(ToString::to_string).collect();
                let message = format!("the scheduler accepts trial jobs from {}", accounts.join(", "));
                report.checks.insert(0, Check::passed(message));
            }
        }
        report.proposals.extend(self.propose_debug_pools().map(|proposal| (CheckResult::Advice, proposal)));
        report
    }

    /// Returns the pools that have a working node, beginning with those that are the most likely to take any job.
    fn pools_in_order(&self) -> Vec<&'a Pool> {
        let mut pools: Vec<&Pool> = self.pools.iter().filter(|pool| pool.nodes_up > 0).collect();
        pools.sort_by_key(|pool| {
            (pool.by_name_only, !is_named_for_queue(pool), !pool.is_default, pool.accelerator.is_some())
        });
        pools
    }

    fn launch(&self, submitter: &Submitter, pool: &Pool) -> Result<Launch, String> {
        submitter.launch_in(pool, self.config, self.statuses)
    }

    /// Succeeds if the scheduler accepts a job of the account in some pool, if need be with further site options.
    async fn try_account(
        &self,
        submitter: &Submitter,
        pools: &[&'a Pool],
        solutions: &mut Solutions<'a>,
    ) -> Result<(), Check> {
        let fitting = pools.iter().filter_map(|pool| Some((*pool, self.launch(submitter, pool).ok()?)));
        let mut first_refusal = None;
        for (pool, launch) in fitting.take(MAX_POOLS_PER_ACCOUNT) {
            match self.try_pool(&launch, pool, solutions).await {
                TrialOutcome::Accepted => return Ok(()),
                TrialOutcome::Refused(words) => _ = first_refusal.get_or_insert(words),
                TrialOutcome::Inconclusive(reason) => {
                    return Err(not_tried(&format!("of {submitter}"), &reason));
                }
            }
        }

        let routing_refusal = || self.launch(submitter, pools.first()?).err();
        let Some(reason) = first_refusal.or_else(routing_refusal) else {
            return Err(not_tried(&format!("of {submitter}"), "no node is up"));
        };
        let message = format!("the jobs of {submitter} are refused: {reason}");
        Err(if submitter.is_stand_in() {
            Check::advice(
                message,
                "no grant names an account to try in its place, so ask a member to run a job",
            )
        } else {
            Check::failed(
                message,
                "if the site requires an account to bill, set the grant's `account`; if it requires another option, add \
                 it to `options`. Otherwise ask the site whether this user has an allocation",
            )
        })
    }

    /// Tries the job with what its pool is known to need. If that is not known yet, it searches after a refusal.
    async fn try_pool(&self, launch: &Launch, pool: &'a Pool, solutions: &mut Solutions<'a>) -> TrialOutcome {
        if let Some(solution) = solutions.get(&pool.name) {
            return self.scheduler.try_job(&with_additions(launch, &solution.additions)).await;
        }

        let inherited = inherited_solution(pool, solutions).cloned().unwrap_or_default();
        let base = with_additions(launch, &inherited.additions);
        let words = match self.scheduler.try_job(&base).await {
            TrialOutcome::Refused(words) => words,
            TrialOutcome::Accepted => {
                solutions.insert(&pool.name, inherited);
                return TrialOutcome::Accepted;
            }
            inconclusive @ TrialOutcome::Inconclusive(_) => return inconclusive,
        };

        // An inherited option may be the cause, so the refusals that led to it are answered again for this pool.
        let first_refusals = [&inherited.refusals[..], slice::from_ref(&words)].concat();
        let suggest = |additions: &SiteOptions, refusal: &str| {
            let decided = launch.assignment.site_options.overlaid_with(additions);
            let mut suggestions =
                self.scheduler.additions_to_try(&with_additions(&base, additions), pool, refusal);
            suggestions.retain(|suggestion| {
                let mut names = suggestion.options.keys().chain(&suggestion.omit);
                names.all(|name| !decided.options.contains_key(name) && !decided.omits(name))
            });
            suggestions
        };
        let try_with =
            async |additions: &SiteOptions| self.scheduler.try_job(&with_additions(&base, additions)).await;

        let Some(found) = option_search::search(&first_refusals, suggest, try_with).await else {
            return TrialOutcome::Refused(words);
        };
        let additions = inherited.additions.overlaid_with(&found.additions);
        solutions.insert(&pool.name, Solution { additions, ..found });
        TrialOutcome::Accepted
    }

    fn propose_options(&self, solutions: &Solutions) -> Option<Proposal> {
        let policy = self.config.policy.clusters.get(self.cluster)?;
        let own_need = |pool: &'a Pool| {
            let solution = solutions.get(&pool.name)?;
            (inherited_solution(pool, solutions) != Some(solution))
                .then_some((&pool.name, &solution.additions))
        };
        let needs = self.pools.iter().filter_map(own_need).collect();
        let mut common = proposals::common_needs(&needs);
        // A value such as a constraint may be wrong for a pool that nobody could try.
        if self.pools.iter().any(|pool| !pool.by_name_only && !solutions.contains_key(&pool.name)) {
            common.options.clear();
        }
        let keys = proposals::option_keys(&needs, &common, |pool| match pool {
            Some(pool) => policy.pool_options.get(pool),
            None => Some(&policy.site_options),
        });

        let mut refusals: Vec<String> = Vec::new();
        for refusal in solutions.values().flat_map(|solution| &solution.refusals) {
            let quoted = format!("\"{refusal}\"");
            if !refusals.contains(&quoted) {
                refusals.push(quoted);
            }
        }
        let reason = format!("the scheduler refuses Tolvo's usual options: {}", refusals.join(" and "));
        (!keys.is_empty()).then_some(Proposal { reason, keys })
    }

    fn propose_debug_pools(&self) -> Option<Proposal> {
        let is_undecided =
            |pool: &&Pool| pool.opt_in.is_none() && !pool.by_name_only && is_named_for_queue(pool);
        let debug_pools = self.pools.iter().filter(is_undecided);
        let names: Vec<&PoolName> = debug_pools
            .filter(|pool| proposals::is_for_debugging(pool, self.pools))
            .map(|pool| &pool.name)
            .collect();

        let list = names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        let reason =
            format!("ordinary jobs would go to {list}, which the site seems to keep for short tests");
        (!names.is_empty())
            .then(|| Proposal { reason, keys: names.into_iter().map(ProposedKey::opt_in).collect() })
    }
}

impl TrialReport {
    /// Reports a pool that refuses a job of an account whose jobs another pool accepts.
    fn add_refused_pool(&mut self, pool: &Pool, words: &str) {
        let reason = format!("the scheduler refuses an ordinary job in {}: \"{words}\"", pool.name);
        if pool.by_name_only || pool.opt_in == Some(true) {
            self.checks
                .push(Check::advice(reason, "if its jobs need an option, add it to the pool's `options`"));
        } else {
            let keys = vec![ProposedKey::opt_in(&pool.name)];
            self.proposals.push((CheckResult::Failed, Proposal { reason, keys }));
        }
    }
}

fn is_named_for_queue(pool: &Pool) -> bool {
    pool.address.queue.as_deref() == Some(pool.name.as_str())
}

/// The keys of the pool that is named for a queue also apply to the queue's other pools.
fn inherited_solution<'s>(pool: &Pool, solutions: &'s Solutions) -> Option<&'s Solution> {
    let queue: PoolName = pool.address.queue.as_ref()?.parse().ok()?;
    let of_queue = solutions.iter().find(|(name, _)| ***name == queue && queue != pool.name);
    of_queue.map(|(_, solution)| solution)
}

fn with_additions(launch: &Launch, additions: &SiteOptions) -> Launch {
    let mut changed = launch.clone();
    changed.assignment.site_options = launch.assignment.site_options.overlaid_with(additions);
    changed
}

/// `which` says which job it was, as in "in gpu".
fn not_tried(which: &str, reason: &str) -> Check {
    Check::advice(
        format_args!("a job {which} could not be tried: {reason}"),
        "run `tolvo admin check` again later",
    )
}
