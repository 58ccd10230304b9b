//! Runs jobs as processes of the gateway's own user. Accelerators are counted, but jobs are not isolated from them.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, num::NonZeroUsize};

use tolvo_backend::{ClusterError, Launch, PoolSettings};
use tolvo_model::{
    ClusterKind, Cpus, PoolName, WaitReason, Waiting, access::SiteAccess, cluster::Inventory,
    names::UnixUser, observation::SubmitOutcome, pool::Pool,
};

use crate::{
    refusal::UserLimit,
    scheduler::{
        AccountingAnswer, Discovery, EndReason, JobList, JobState, ListRequest, NativeJob, RequestCost,
        Scheduler, SiteFeatures, invalid_reply,
    },
    transport::{Reply, SchedulerQuery, SchedulerScripts},
};

/// A job's native id is its process id. Until it has a process, the id is this prefix and its number in the queue.
const WAITING_ID_PREFIX: &str = "waiting-";

pub(crate) struct Local {
    pools: Vec<Pool>,
}

impl Local {
    /// A pool has all of this machine's CPUs, unless its settings give another number.
    pub(crate) fn new(declared: BTreeMap<PoolName, PoolSettings>) -> Self {
        let machine_cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let cpus_per_node = Some(Cpus::whole(machine_cpus.try_into().unwrap_or(u32::MAX)));
        let pools = declared
            .into_iter()
            .map(|(name, settings)| settings.applied_to(Pool { cpus_per_node, ..Pool::new(name) }));
        Self { pools: pools.collect() }
    }
}

impl Scheduler for Local {
    fn kind(&self) -> ClusterKind {
        ClusterKind::Local
    }

    fn scripts(&self) -> SchedulerScripts {
        SchedulerScripts {
            login_host: include_str!("login_host.sh"),
            wrapper_hooks: include_str!("wrapper_hooks.sh"),
            submit_program: None,
        }
    }

    fn required_programs(&self) -> &'static [&'static str] {
        &["flock", "setsid"]
    }

    fn inventory_queries(&self) -> Vec<SchedulerQuery> {
        vec![self.health_query().of_load()]
    }

    fn health_query(&self) -> SchedulerQuery {
        SchedulerQuery::new("programs").with_requests(0)
    }

    fn parse_inventory(&self, replies: &[Reply]) -> Result<Discovery, ClusterError> {
        for reply in replies {
            reply.require_success()?;
        }
        Ok(Discovery {
            inventory: Inventory::declared(self.pools.clone()),
            features: SiteFeatures { hides_jobs: false, keeps_history: false, ..SiteFeatures::CONSERVATIVE },
        })
    }

    /// Returns `SLOT_GROUP CAPACITY NEEDED SECONDS`. A job waits for its devices if it has any, and otherwise for CPUs.
    fn accounting_queries(&self, _: &SiteAccess, _: &[UnixUser]) -> Vec<SchedulerQuery> {
        Vec::new()
    }

    fn parse_accounting(&self, _: &[Reply]) -> Option<AccountingAnswer> {
        None
    }

    fn submit_options(&self, launch: &Launch) -> Vec<String> {
        let granted = &launch.assignment.granted;
        let pool_name = &launch.assignment.pool;
        let pool = self.pools.iter().find(|pool| pool.name == *pool_name);

        let resource;
        let needed: u64;
        let per_node: Option<u64>;
        if let Some(accelerator) = &granted.accelerator {
            resource = "devices";
            needed = accelerator.count.into();
            per_node = pool.and_then(|pool| pool.accelerator.as_ref()).map(|devices| devices.count.into());
        } else {
            resource = "cpus";
            needed = granted.cpus.map_or(1, Cpus::rounded_up);
            per_node = pool.and_then(|pool| pool.cpus_per_node).map(Cpus::rounded_up);
        }

        let nodes = pool.map_or(0, |pool| u64::from(pool.nodes));
        // The capacity is never below the need, or the job would wait for ever after its pool has shrunk.
        let capacity = per_node.unwrap_or(0).saturating_mul(nodes).max(needed);
        let seconds = granted.time.map_or("infinity".to_owned(), |time| time.whole_secs().to_string());
        vec![format!("{pool_name}/{resource}"), capacity.to_string(), needed.to_string(), seconds]
    }

    fn directives(&self, options: &[String]) -> Vec<String> {
        vec![format!(
            "# The slot group, its capacity, the slots needed and the seconds allowed: {}",
            options.join(" ")
        )]
    }

    fn parse_submit_reply(&self, reply: &Reply) -> SubmitOutcome {
        let text = reply.text();
        let native_id = text.trim();
        match native_id.trim_start_matches(WAITING_ID_PREFIX).parse::<u64>() {
            Ok(_) => SubmitOutcome::Accepted { native_id: native_id.to_owned() },
            Err(_) => SubmitOutcome::Unknown(reply.error_message()),
        }
    }

    fn user_limit(&self, _: &str) -> Option<UserLimit> {
        None
    }

    fn list_arguments(&self, request: &ListRequest, _: SiteFeatures) -> Vec<Vec<String>> {
        vec![request.attempts().map(|attempt| attempt.name.to_string()).collect()]
    }

    fn list_cost(&self, _: &ListRequest) -> u32 {
        0
    }

    fn cancel_cost(&self) -> RequestCost {
        RequestCost::per_call(0)
    }

    fn parse_job_list(&self, reply: &Reply) -> Result<JobList, ClusterError> {
        let mut list = JobList::default();
        for line in reply.require_success()?.text().lines() {
            let unreadable =
                || invalid_reply(format!("the line `{line}` in the list of jobs cannot be parsed"));
            list.jobs.push(parse_job(line).ok_or_else(unreadable)?);
        }
        Ok(list)
    }

    /// The only notice that `supervise_job` writes is the one for a time limit.
    fn parse_notice(&self, notice: &str) -> Option<EndReason> {
        notice.contains("TIME LIMIT").then(EndReason::time_limit)
    }

    fn delivers_kill_message_late(&self) -> bool {
        false
    }
}

/// Parses `NAME ID STATE`.
fn parse_job(line: &str) -> Option<NativeJob> {
    let fields: Vec<&str> = line.split(' ').collect();
    let [attempt_name, id, state_text] = fields[..] else { return None };

    let pending = |reason, message: &str| JobState::Pending(Waiting::new(reason, message));
    let state = match state_text {
        "running" => JobState::Running,
        "starting" => pending(WaitReason::Starting, "its process is being started"),
        "pending" => pending(WaitReason::Busy, "waiting for the pool's devices or CPUs to be free"),
        _ => return None,
    };
    Some(NativeJob::new(attempt_name, id, state_text, state))
}
