//! Parses the output of `scontrol show config` and `scontrol show partition`.

use std::{collections::HashMap, time::Duration};

use tolvo_model::{ByteSize, pool::SchedulerDefaults};

use crate::scheduler::DEFAULT_ARRAY_INDEX_LIMIT;

/// Parameters by name. Both names and values are in lower case.
type Parameters = HashMap<String, String>;

/// The parameters of a Slurm cluster and of its partitions.
pub(super) struct SlurmConfig {
    cluster: Parameters,
    /// The parameters by the partition's name, which keeps its case.
    partitions: HashMap<String, Parameters>,
}

impl SlurmConfig {
    pub(super) fn parse(config: &str, partitions: &str) -> Self {
        let parse_partition = |line: &str| {
            let name = line.strip_prefix("PartitionName=")?.split(' ').next()?;
            Some((name.to_owned(), parse_parameters(line.split(' '))))
        };
        Self {
            cluster: parse_parameters(config.lines()),
            partitions: partitions.lines().filter_map(parse_partition).collect(),
        }
    }

    /// Whether each user sees only their own jobs.
    pub(super) fn hides_jobs(&self) -> bool {
        self.cluster_value("privatedata").contains("jobs")
    }

    /// Whether the controller makes a user's commands wait when they send too many requests.
    pub(super) fn limits_request_rate(&self) -> bool {
        self.cluster_value("slurmctldparameters").contains("rl_enable")
    }

    /// The indices of an array must be below this, which is 0 if the site allows no arrays.
    pub(super) fn array_index_limit(&self) -> u32 {
        self.cluster_value("maxarraysize").parse().unwrap_or(DEFAULT_ARRAY_INDEX_LIMIT)
    }

    /// How long a job must have waited before backfill reserves nodes for it.
    pub(super) fn min_age_to_reserve(&self) -> Duration {
        let parameters = parse_parameters(self.cluster_value("schedulerparameters").split(','));
        let seconds = parameters.get("bf_min_age_reserve").and_then(|seconds| seconds.parse().ok());
        Duration::from_secs(seconds.unwrap_or(0))
    }

    pub(super) fn priority_tier(&self, partition: &str) -> u32 {
        self.value(partition, "prioritytier").parse().unwrap_or(1)
    }

    pub(super) fn is_hidden(&self, partition: &str) -> bool {
        self.value(partition, "hidden") == "yes"
    }

    /// Whether memory is a consumable resource.
    pub(super) fn tracks_memory(&self, partition: &str) -> bool {
        self.value(partition, "selecttypeparameters").contains("memory")
    }

    /// Whether a job is given whole cores, with all their threads.
    pub(super) fn allocates_whole_cores(&self, partition: &str) -> bool {
        self.value(partition, "selecttypeparameters").contains("cr_core")
    }

    pub(super) fn allocates_whole_nodes(&self, partition: &str) -> bool {
        self.value(partition, "selecttype").ends_with("linear")
            || self.value(partition, "oversubscribe") == "exclusive"
            // Slurm has this parameter since 26.05.
            || ["node", "topo"].contains(&self.value(partition, "exclusive"))
    }

    /// What Slurm gives a job that does not ask for memory or CPUs.
    pub(super) fn defaults(&self, partition: &str) -> SchedulerDefaults {
        let (memory_per_node, memory_per_cpu) =
            self.memory_setting(partition, "defmempernode", "defmempercpu");
        let gpu_parameters = parse_parameters(self.value(partition, "jobdefaults").split(','));

        SchedulerDefaults {
            memory_per_cpu,
            memory_per_node,
            memory_per_device: mebibytes(&gpu_parameters, "defmempergpu"),
            cpus_per_device: gpu_parameters.get("defcpupergpu").and_then(|count| count.parse().ok()),
            one_task_per_core: self.value(partition, "selecttypeparameters").contains("cr_one_task_per_core"),
        }
    }

    /// The most memory that a job may have on each node, and for each CPU.
    pub(super) fn memory_limits(&self, partition: &str) -> (Option<ByteSize>, Option<ByteSize>) {
        self.memory_setting(partition, "maxmempernode", "maxmempercpu")
    }

    /// A setting is either per node or per CPU, and a partition's setting replaces the cluster's of either kind.
    fn memory_setting(
        &self,
        partition: &str,
        per_node: &str,
        per_cpu: &str,
    ) -> (Option<ByteSize>, Option<ByteSize>) {
        self.scopes(partition)
            .map(|parameters| (mebibytes(parameters, per_node), mebibytes(parameters, per_cpu)))
            .find(|amounts| *amounts != (None, None))
            .unwrap_or_default()
    }

    /// Returns the partition's parameters and then the cluster's, which is their order of precedence.
    fn scopes(&self, partition: &str) -> impl Iterator<Item = &Parameters> {
        self.partitions.get(partition).into_iter().chain([&self.cluster])
    }

    /// Returns the value that applies in a partition, or an empty string if the parameter is not set.
    pub(super) fn value(&self, partition: &str, name: &str) -> &str {
        self.scopes(partition).find_map(|parameters| value_if_set(parameters, name)).unwrap_or("")
    }

    pub(super) fn cluster_value(&self, name: &str) -> &str {
        value_if_set(&self.cluster, name).unwrap_or("")
    }
}

fn mebibytes(parameters: &Parameters, name: &str) -> Option<ByteSize> {
    parameters.get(name)?.parse().ok().filter(|mib| *mib > 0).map(ByteSize::from_mib)
}

fn value_if_set<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    parameters.get(name).map(String::as_str).filter(|value| !["none", "(null)"].contains(value))
}

/// Parses pairs of the form `Name = Value`, and ignores anything else.
fn parse_parameters<'a>(pairs: impl Iterator<Item = &'a str>) -> Parameters {
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_ascii_lowercase())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stand-in for `scontrol` replies as Slurm 24.11 and 26.05 do when a rate limit refuses their ping.
    #[test]
    fn the_configuration_query_fails_only_if_it_prints_no_settings() {
        let succeeds = |settings: &str| {
            let scontrol = format!(
                "scontrol() {{ echo '{settings}'; echo 'Slurmctld(primary) at head is DOWN'; return 1; }}"
            );
            let script = [include_str!("login_host.sh"), &scontrol, "scheduler_query config"].join("\n");
            std::process::Command::new("bash").args(["-c", &script]).output().unwrap().status.success()
        };
        assert!(succeeds("PrivateData = jobs"));
        assert!(!succeeds(""));
    }

    #[test]
    fn a_partitions_parameters_override_the_clusters() {
        let config = SlurmConfig::parse(
            "DefMemPerCPU            = 1024\nJobDefaults = (null)\nSelectTypeParameters    = CR_CORE_MEMORY\n",
            "PartitionName=cpu OverSubscribe=NO SelectTypeParameters=NONE JobDefaults=(null) DefMemPerNode=UNLIMITED\n\
             PartitionName=GPU OverSubscribe=EXCLUSIVE JobDefaults=DefCpuPerGPU=4,DefMemPerGPU=8192 DefMemPerNode=500\n",
        );
        assert_eq!(
            config.defaults("cpu"),
            SchedulerDefaults { memory_per_cpu: Some(ByteSize::from_gib(1)), ..Default::default() }
        );

        let gpu = config.defaults("GPU");
        assert_eq!((gpu.memory_per_cpu, gpu.memory_per_node), (None, Some(ByteSize::from_mib(500))));
        assert_eq!((gpu.cpus_per_device, gpu.memory_per_device), (Some(4), Some(ByteSize::from_gib(8))));

        assert!(config.allocates_whole_cores("cpu"));
        assert!(!config.allocates_whole_nodes("cpu"));
        assert!(config.allocates_whole_nodes("GPU"));
    }

    #[test]
    fn the_exclusive_parameter_of_newer_releases_means_whole_nodes() {
        let config = SlurmConfig::parse("", "PartitionName=big Exclusive=NODE OverSubscribe=NO");
        assert!(config.allocates_whole_nodes("big"));
    }
}
