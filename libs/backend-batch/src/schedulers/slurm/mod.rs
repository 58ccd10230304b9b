//! Slurm, through `sbatch`, `squeue`, `sinfo`, `scontrol` and `scancel`. `sacctmgr` is used if the site has accounting.

mod accounting;
mod arrays;
mod config;
mod declared_pools;
mod features;
mod format;
mod hostlist;
mod job_list;
mod job_state;
mod load;
mod nodes;
mod partition_rules;
mod pools;
mod queued_jobs;
mod submit;
mod submit_reply;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, Launch, PoolSettings};
use tolvo_model::{
    ClusterKind, PoolName, Timestamp,
    access::SiteAccess,
    cluster::Inventory,
    names::UnixUser,
    observation::SubmitOutcome,
    pool::{Pool, PoolAddress},
    site_options::SiteOptions,
};

use self::{config::SlurmConfig, pools::Site};
use crate::{
    refusal::UserLimit,
    scheduler::{
        AccountingAnswer, ArrayPlan, Discovery, EndReason, JobList, ListRequest, RequestCost, Scheduler,
        SiteFeatures, invalid_reply,
    },
    transport::{Reply, SchedulerQuery, SchedulerScripts},
};

#[derive(Default)]
pub(crate) struct Slurm {
    /// The pools in the gateway's configuration. If there are none, every discovered pool is offered.
    declared_pools: BTreeMap<PoolName, PoolSettings>,
}

impl Slurm {
    pub(crate) fn new(declared_pools: BTreeMap<PoolName, PoolSettings>) -> Self {
        Self { declared_pools }
    }
}

impl Scheduler for Slurm {
    fn kind(&self) -> ClusterKind {
        ClusterKind::Slurm
    }

    fn scripts(&self) -> SchedulerScripts {
        SchedulerScripts {
            login_host: include_str!("login_host.sh"),
            wrapper_hooks: concat!(include_str!("wrapper_hooks.sh"), include_str!("pyxis.sh")),
            submit_program: Some("sbatch"),
        }
    }

    fn required_programs(&self) -> &'static [&'static str] {
        &["sbatch", "squeue", "scancel"]
    }

    fn inventory_programs(&self) -> &'static [&'static str] {
        &["scontrol", "sinfo", "squeue"]
    }

    fn inventory_queries(&self) -> Vec<SchedulerQuery> {
        vec![
            SchedulerQuery::with_format("nodes", format::format_string(&nodes::FIELDS))
                .of_load()
                .with_requests(2),
            SchedulerQuery::new("reserved-resources").with_requests(2),
            SchedulerQuery::new("config").with_requests(2),
            SchedulerQuery::new("partitions"),
            SchedulerQuery::with_format("all-jobs", format::format_string(&queued_jobs::FIELDS))
                .of_load()
                .with_requests(2),
        ]
    }

    fn health_query(&self) -> SchedulerQuery {
        SchedulerQuery::new("partitions")
    }

    fn parse_inventory(&self, replies: &[Reply]) -> Result<Discovery, ClusterError> {
        let [sinfo, reserved_resources, config, partitions, squeue] = replies else {
            return Err(invalid_reply("a reply from Slurm is missing"));
        };

        let mut nodes = nodes::parse(sinfo)?;
        // The exit code is ignored, because the query fails if no node reserves anything.
        nodes::subtract_reserved_resources(&mut nodes, &reserved_resources.text());
        let config =
            SlurmConfig::parse(&config.require_success()?.text(), &partitions.require_success()?.text());
        let access = partition_rules::site_access(&nodes, &config);
        let pools = declared_pools::resolve(&Site::new(&nodes, &config, &access), &self.declared_pools)?;

        let squeue = squeue.require_success()?.text();
        let inventory =
            load::inventory(pools, &nodes, &queued_jobs::parse(&squeue), &config, Timestamp::now());
        Ok(Discovery {
            inventory: Inventory { access: access.into(), ..inventory },
            features: SiteFeatures {
                hides_jobs: config.hides_jobs(),
                keeps_history: false,
                throttles_accounts: config.limits_request_rate(),
                array_index_limit: config.array_index_limit(),
            },
        })
    }

    fn accounting_queries(&self, site: &SiteAccess, users: &[UnixUser]) -> Vec<SchedulerQuery> {
        accounting::queries(site, users)
    }

    fn parse_accounting(&self, replies: &[Reply]) -> Option<AccountingAnswer> {
        accounting::parse(replies)
    }

    fn submit_options(&self, launch: &Launch) -> Vec<String> {
        submit::options(launch)
    }

    fn plan_arrays(&self, tasks: &[u32], _: &PoolAddress, features: SiteFeatures) -> Vec<ArrayPlan> {
        arrays::plan(tasks, features.array_index_limit)
    }

    fn directives(&self, options: &[String]) -> Vec<String> {
        options.iter().map(|option| tolvo_formats::slurm::directive(option)).collect()
    }

    fn parse_submit_reply(&self, reply: &Reply) -> SubmitOutcome {
        submit_reply::parse(reply)
    }

    fn user_limit(&self, refusal: &str) -> Option<UserLimit> {
        submit_reply::user_limit(refusal)
    }

    fn additions_to_try(&self, sent: &[String], pool: &Pool, refusal: &str) -> Vec<SiteOptions> {
        trial::additions_to_try(sent, pool, refusal)
    }

    fn list_arguments(&self, request: &ListRequest, _: SiteFeatures) -> Vec<Vec<String>> {
        let separator = format!("|{:016x}|", rand::random::<u64>());
        vec![job_list::arguments(request.owner.user(), &separator)]
    }

    fn list_cost(&self, _: &ListRequest) -> u32 {
        job_list::REQUESTS
    }

    fn cancel_cost(&self) -> RequestCost {
        RequestCost { per_call: job_list::REQUESTS, per_job: 1 }
    }

    fn parse_job_list(&self, reply: &Reply) -> Result<JobList, ClusterError> {
        job_list::parse(reply)
    }

    fn parse_notice(&self, notice: &str) -> Option<EndReason> {
        job_state::parse_notice(notice)
    }

    fn delivers_kill_message_late(&self) -> bool {
        false
    }
}
