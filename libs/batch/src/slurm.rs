//! Slurm, through `sbatch`, `squeue`, `sinfo` and `scancel`. It never needs accounting.

mod nodes;
mod pools;
mod queue;
mod submit;

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use tolvo_backend::{ClusterError, Hints, Launch};
use tolvo_model::{Delivery, FieldError, Inventory, PoolName, PoolSettings, Timespan};

use crate::{
    BatchCluster, SshSettings,
    call::Reply,
    scheduler::{Listing, Patience, Scheduler, Survey, Words},
    ssh::Ssh,
    transport::Transport,
};

const POLL_INTERVAL: Timespan = Timespan::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_millis(250);
const INVENTORY_INTERVAL: Timespan = Timespan::from_secs(15);
/// NFS clients remember for up to a minute that a file does not exist.
const LOST_AFTER: Timespan = Timespan::from_secs(90);
const STUCK_AFTER: Timespan = Timespan::from_secs(300);

/// The settings of a cluster with `kind = "slurm"`.
#[derive(Clone, Debug, Deserialize)]
pub struct SlurmSettings {
    pub ssh: SshSettings,
    /// Under each account's home. Login and compute nodes must share it.
    pub job_dir: Option<String>,
    /// The least time between two queries of the scheduler.
    pub poll_interval: Option<Timespan>,
    pub log_interval: Option<Timespan>,
    pub inventory_interval: Option<Timespan>,
    /// How long a job may be missing, with no sign of its end, before it is called lost.
    pub lost_after: Option<Timespan>,
    /// How long a job may be unable to start before it is failed.
    pub stuck_after: Option<Timespan>,
    /// With none, every pool that is discovered.
    #[serde(default)]
    pub pools: BTreeMap<PoolName, PoolSettings>,
}

impl SlurmSettings {
    /// The `sbatch` options that any job may use unless the site denies them.
    pub const HARMLESS_OPTIONS: &[&str] =
        &["constraint", "exclude", "nice", "no-requeue", "nodelist", "qos", "requeue", "signal"];

    /// Why no site can allow `option`, if that is so.
    pub fn objection_to(option: &str) -> Option<String> {
        match option {
            _ if option.starts_with('-') => {
                Some("write the option's long name without dashes in front".to_owned())
            }
            _ if submit::is_reserved(option) => {
                Some(format!("`{option}` would undo what Tolvo itself tells sbatch"))
            }
            _ => None,
        }
    }

    /// What is wrong with these settings, by key.
    pub fn check(&self) -> Vec<FieldError> {
        FieldError::for_short_intervals(&[
            ("poll_interval", self.poll_interval),
            ("log_interval", self.log_interval),
            ("inventory_interval", self.inventory_interval),
        ])
    }
}

impl BatchCluster {
    pub fn slurm(settings: SlurmSettings) -> Self {
        let hints = Hints::new(
            settings.poll_interval.unwrap_or(POLL_INTERVAL).duration(),
            settings.log_interval.map_or(LOG_INTERVAL, Timespan::duration),
            settings.inventory_interval.unwrap_or(INVENTORY_INTERVAL).duration(),
        );
        let patience = Patience {
            files: settings.lost_after.unwrap_or(LOST_AFTER).duration(),
            stuck: settings.stuck_after.unwrap_or(STUCK_AFTER).duration(),
        };
        let job_dir =
            settings.job_dir.as_deref().map_or(".tolvo/jobs", |dir| dir.trim_start_matches("~/")).to_owned();
        let transport = Transport::Ssh(Box::new(Ssh::new(settings.ssh)));
        Self::new(Slurm { declared: settings.pools }, transport, job_dir, patience, hints)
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
        vec![nodes::command(), ["scontrol", "show", "config"].map(String::from).into()]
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
        Ok(Survey { inventory: Inventory { pools }, hides_jobs: setting("privatedata").contains("jobs") })
    }

    fn submit_options(&self, launch: &Launch) -> Words {
        submit::options(launch)
    }

    fn read_submit(&self, reply: &Reply) -> Delivery {
        submit::parse(reply)
    }

    fn list_command(&self, names: &[&str]) -> Words {
        queue::command(names)
    }

    fn read_list(&self, reply: &Reply) -> Result<Listing, ClusterError> {
        queue::parse(reply)
    }
}
