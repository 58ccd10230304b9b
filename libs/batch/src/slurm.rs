//! Slurm, through `sbatch`, `squeue`, `sinfo` and `scancel`. It never needs accounting.

mod nodes;
mod pools;
mod queue;
mod submit;

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, Launch, NativeRules};
use tolvo_model::{Attempt, Delivery, Inventory, PoolName, PoolSettings};

use crate::{
    BatchCluster, RemoteSettings,
    call::Reply,
    scheduler::{Habits, Listing, Scheduler, Survey, Words, words},
};

/// What `native.slurm` may hold.
pub const SLURM_RULES: NativeRules = NativeRules {
    harmless: &["constraint", "exclude", "nice", "no-requeue", "nodelist", "qos", "requeue", "signal"],
    objection: submit::objection,
};

impl BatchCluster {
    pub fn slurm(settings: RemoteSettings) -> Self {
        let declared = settings.pools.clone();
        settings.connect(Slurm { declared })
    }
}

#[derive(Default)]
pub(crate) struct Slurm {
    declared: BTreeMap<PoolName, PoolSettings>,
}

/// A value for `--Format`. Without a suffix, a field is silently cut at 20 characters.
fn format_option(fields: &[&str]) -> String {
    format!("--Format={}", fields.iter().map(|field| format!("{field}:|")).collect::<Vec<_>>().join(","))
}

/// The fields of one line. Only the last may hold the separator.
fn fields<const N: usize>(line: &str) -> Option<[&str; N]> {
    line.trim_end().strip_suffix('|')?.splitn(N, '|').collect::<Vec<_>>().try_into().ok()
}

impl Scheduler for Slurm {
    fn library(&self) -> &'static str {
        include_str!("shell/slurm.sh")
    }

    fn survey_commands(&self) -> Vec<Words> {
        vec![nodes::command(), words(["scontrol", "show", "config"])]
    }

    fn read_survey(&self, replies: &[Reply]) -> Result<Survey, ClusterError> {
        let [sinfo, config] = replies else { return Err(ClusterError("a reply is missing".to_owned())) };
        let (nodes, config) = (nodes::parse(sinfo)?, config.succeeded()?.text().to_ascii_lowercase());
        let setting = |key: &str| {
            let mut settings = config.lines().filter_map(|line| line.split_once('='));
            settings.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value)
        };
        let hands_out_cores = setting("selecttypeparameters").contains("cr_core");
        let pools = pools::narrow(pools::discover(&nodes, hands_out_cores), &self.declared)?;
        let habits = Habits { hides_jobs: setting("privatedata").contains("jobs"), keeps_history: false };
        Ok(Survey { inventory: Inventory { pools }, habits })
    }

    fn submit_options(&self, launch: &Launch) -> Words {
        submit::options(launch)
    }

    fn read_submit(&self, reply: &Reply) -> Delivery {
        submit::parse(reply)
    }

    fn list_command(&self, attempts: &[&Attempt], _: Habits) -> Words {
        queue::command(&attempts.iter().map(|attempt| attempt.name.as_str()).collect::<Vec<_>>())
    }

    fn read_list(&self, reply: &Reply) -> Result<Listing, ClusterError> {
        queue::parse(reply)
    }
}
