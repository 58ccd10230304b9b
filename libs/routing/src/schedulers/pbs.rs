//! Predicts what PBS allocates for a request, and rejects what one of its dialects would misread.

use tolvo_model::{
    ClusterKind, Cpus, JobSpec, Timespan,
    pool::{PbsDialect, Pool},
    record::Allocation,
};

use super::rules::{SchedulerRules, grant_all_devices, round_up_to_mib};
use crate::evaluation::TargetPool;

pub(super) struct PbsRules;

impl SchedulerRules for PbsRules {
    fn adjust_allocation(&self, spec: &JobSpec, pool: &Pool, _: Cpus, granted: &mut Allocation) {
        if exclusive_option(spec).is_some() {
            granted.cpus = granted.cpus.max(pool.cpus_per_node);
            grant_all_devices(pool, granted);
        }
        granted.memory = granted.memory.map(round_up_to_mib);
        granted.time = granted.time.map(|time| Timespan::from_secs(time.whole_secs()));
    }

    fn takes_whole_nodes(&self, spec: &JobSpec) -> bool {
        exclusive_option(spec).is_some()
    }

    fn may_share_nodes(&self, spec: &JobSpec, pool: &Pool) -> bool {
        // OpenPBS packs the chunks of a script's `select` onto nodes, unless the script scatters them.
        let is_openpbs =
            pool.address.pbs.as_ref().is_some_and(|address| address.dialect == PbsDialect::OpenPbs);
        let place = spec.native.option(ClusterKind::Pbs, "place");
        is_openpbs
            && spec.is_imported_script()
            && place.is_none_or(|place| !place.to_string().contains("scatter"))
    }

    fn why_unusable(&self, setting: &str, target: &TargetPool) -> Option<String> {
        let dialect = target.pool.address.pbs.as_ref()?.dialect;
        (setting == "project" && dialect == PbsDialect::Torque)
            .then(|| format!("{} runs Torque, where `-P` would name another user", target.cluster))
    }

    fn option_taking_all_devices(&self, spec: &JobSpec) -> Option<&'static str> {
        exclusive_option(spec)
    }

    fn option_dedicating_cores(&self, _: &JobSpec) -> Option<&'static str> {
        None
    }
}

/// Returns the option with which the job asks to have its nodes to itself, if it does.
fn exclusive_option(spec: &JobSpec) -> Option<&'static str> {
    let option = |name| spec.native.option(ClusterKind::Pbs, name);
    if option("exclusive").is_some() {
        return Some("exclusive");
    }
    option("place")?.to_string().to_ascii_lowercase().contains("excl").then_some("place")
}
