//! Torque and OpenPBS, through `qsub`, `qstat`, `qselect`, `qdel` and `pbsnodes`.
//!
//! Only the plain full listings of these commands are parsed. Their tables truncate job ids, and a single unusual value
//! in a job's environment makes a whole XML or JSON document unparsable.

mod arrays;
mod hardware;
mod job_list;
mod job_state;
mod load;
mod nodes;
mod pools;
mod queue_rules;
mod queues;
mod records;
mod submit;
mod submit_reply;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod transcript;
mod trial;

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, ClusterErrorKind, Launch, PoolSettings};
use tolvo_model::{
    ClusterKind, PoolName,
    access::SiteAccess,
    names::UnixUser,
    observation::SubmitOutcome,
    pool::{PbsDialect, Pool, PoolAddress},
    site_options::SiteOptions,
};

use self::{pools::Site, records::Record};
use crate::{
    refusal::UserLimit,
    scheduler::{
        AccountingAnswer, ArrayPlan, Discovery, EndReason, JobList, ListRequest, RequestCost, Scheduler,
        SiteFeatures, invalid_reply,
    },
    transport::{Reply, SchedulerQuery, SchedulerScripts},
};

#[derive(Default)]
pub(crate) struct Pbs {
    /// The pools in the gateway's configuration. If there are none, every discovered pool is offered.
    declared_pools: BTreeMap<PoolName, PoolSettings>,
}

impl Pbs {
    pub(crate) fn new(declared_pools: BTreeMap<PoolName, PoolSettings>) -> Self {
        Self { declared_pools }
    }
}

impl Scheduler for Pbs {
    fn kind(&self) -> ClusterKind {
        ClusterKind::Pbs
    }

    fn scripts(&self) -> SchedulerScripts {
        SchedulerScripts {
            login_host: include_str!("login_host.sh"),
            wrapper_hooks: concat!(
                include_str!("../../wrapper/login_environment.sh"),
                include_str!("wrapper_hooks.sh")
            ),
            submit_program: Some("qsub"),
        }
    }

    fn required_programs(&self) -> &'static [&'static str] {
        &["qsub", "qstat", "qselect", "qdel"]
    }

    fn inventory_programs(&self) -> &'static [&'static str] {
        &["pbsnodes", "qselect", "qstat"]
    }

    fn inventory_queries(&self) -> Vec<SchedulerQuery> {
        vec![
            SchedulerQuery::new("version").with_requests(0),
            SchedulerQuery::new("server"),
            // A queue's record has the number of its waiting jobs.
            SchedulerQuery::new("queues").of_load(),
            SchedulerQuery::new("nodes").of_load(),
        ]
    }

    /// The server's record counts its jobs, so a change to it says nothing about the configuration.
    fn health_query(&self) -> SchedulerQuery {
        SchedulerQuery::new("server").of_load()
    }

    fn parse_inventory(&self, replies: &[Reply]) -> Result<Discovery, ClusterError> {
        let [version, server, queues, nodes] = replies else {
            return Err(invalid_reply("a reply from PBS is missing"));
        };

        let dialect = detect_dialect(version)?;
        let server =
            Record::parse_all("Server: ", &server.require_success()?.text()).pop().unwrap_or_default();
        let queues = queues::parse(&server, &queues.require_success()?.text());
        let nodes = nodes::parse(dialect, &nodes.require_success()?.text());
        let site = Site { dialect, queues: &queues, nodes: &nodes };

        Ok(Discovery {
            inventory: load::inventory(site.pools(&self.declared_pools)?, &site),
            features: SiteFeatures {
                hides_jobs: !server.is_true("query_other_jobs"),
                keeps_history: server.is_true("job_history_enable"),
                ..SiteFeatures::CONSERVATIVE
            },
        })
    }

    fn accounting_queries(&self, _: &SiteAccess, _: &[UnixUser]) -> Vec<SchedulerQuery> {
        Vec::new()
    }

    fn parse_accounting(&self, _: &[Reply]) -> Option<AccountingAnswer> {
        None
    }

    fn submit_options(&self, launch: &Launch) -> Vec<String> {
        submit::options(launch)
    }

    fn plan_arrays(&self, tasks: &[u32], pool: &PoolAddress, _: SiteFeatures) -> Vec<ArrayPlan> {
        pool.pbs.as_ref().map(|pbs| arrays::plan(tasks, pbs.dialect)).unwrap_or_default()
    }

    /// Each flag starts a line, and its value follows on the same line.
    fn directives(&self, options: &[String]) -> Vec<String> {
        let is_flag =
            |word: &str| word.strip_prefix('-').is_some_and(|name| name.starts_with(char::is_alphabetic));
        options.chunk_by(|_, next| !is_flag(next)).map(tolvo_formats::pbs::directive).collect()
    }

    fn parse_submit_reply(&self, reply: &Reply) -> SubmitOutcome {
        submit_reply::parse(reply)
    }

    fn user_limit(&self, refusal: &str) -> Option<UserLimit> {
        submit_reply::user_limit(refusal)
    }

    fn additions_to_try(&self, sent: &[String], _: &Pool, refusal: &str) -> Vec<SiteOptions> {
        trial::additions_to_try(sent, refusal)
    }

    fn list_arguments(&self, request: &ListRequest, features: SiteFeatures) -> Vec<Vec<String>> {
        job_list::arguments(request, features)
    }

    fn list_cost(&self, request: &ListRequest) -> u32 {
        job_list::cost(request)
    }

    /// Each job takes a `qselect` and a `qdel`.
    fn cancel_cost(&self) -> RequestCost {
        RequestCost { per_call: 0, per_job: 2 }
    }

    fn parse_job_list(&self, reply: &Reply) -> Result<JobList, ClusterError> {
        job_list::parse(reply)
    }

    fn parse_notice(&self, notice: &str) -> Option<EndReason> {
        job_state::parse_notice(notice)
    }

    /// PBS spools a job's own output on the node, and copies it back only after the job has ended.
    fn delivers_kill_message_late(&self) -> bool {
        true
    }
}

/// Tells Torque from OpenPBS by the reply to `qstat --version`.
fn detect_dialect(version: &Reply) -> Result<PbsDialect, ClusterError> {
    // Some releases of Torque print their version on stderr.
    let output = format!("{}\n{}", version.text(), version.stderr).to_ascii_lowercase();

    if output.contains("unknown option: version") {
        let message = "this `qstat` is one of Slurm's wrappers and not PBS; configure the cluster with kind = \"slurm\"";
        Err(ClusterError::new(ClusterErrorKind::Configuration, message))
    } else if output.contains("pbs_version") {
        Ok(PbsDialect::OpenPbs)
    } else if output.contains("version:") {
        Ok(PbsDialect::Torque)
    } else {
        let message =
            format!("`qstat --version` names neither Torque nor OpenPBS: {}", version.error_message());
        Err(ClusterError::new(ClusterErrorKind::Configuration, message))
    }
}
