//! Parses the nodes that `sinfo` lists, and corrects them with what `scontrol` adds.

use std::collections::{BTreeSet, HashMap};

use tolvo_backend::ClusterError;
use tolvo_formats::slurm;
use tolvo_model::{ByteSize, Device, Timespan, pool::PoolAddress};

use super::format::split_fields;
use crate::{scheduler::invalid_reply, time::parse_time_limit, transport::Reply};

pub(super) const FIELDS: [&str; 13] = [
    "NodeList",
    "Partition",
    "Available",
    "StateLong",
    "Time",
    "DefaultTime",
    "CPUsState",
    "SocketCoreThread",
    "Memory",
    "AllocMem",
    "Gres",
    "GresUsed",
    "Features",
];
/// The states of a working node on which any job may run.
const USABLE_STATES: [&str; 5] = ["idle", "mixed", "allocated", "completing", "planned"];
/// The states of a working node whose idle CPUs are kept for other jobs.
const RESERVED_STATES: [&str; 2] = ["reserved", "blocked"];

/// A node as a member of one partition. A node that is in several partitions appears once for each.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) partition: String,
    pub(super) in_default_partition: bool,
    pub(super) is_up: bool,
    pub(super) max_time: Option<Timespan>,
    pub(super) default_time: Option<Timespan>,
    pub(super) cpus: u32,
    /// How many of `cpus` make up one core. This is 1 at a site that counts cores as CPUs.
    pub(super) cpus_per_core: u32,
    pub(super) idle_cpus: u32,
    pub(super) memory: ByteSize,
    pub(super) allocated_memory: ByteSize,
    pub(super) devices: Vec<Gres>,
    pub(super) features: BTreeSet<String>,
}

impl Node {
    pub(super) fn gres(&self, name: &str) -> Option<&Gres> {
        self.devices.iter().find(|gres| gres.name == name)
    }

    /// Whether a job that is sent to `address` can get this node.
    pub(super) fn matches(&self, address: &PoolAddress) -> bool {
        address.queue.as_ref() == Some(&self.partition)
            && address.resource.as_ref().is_none_or(|name| self.gres(name).is_some())
            && address.features.iter().all(|feature| self.features.contains(feature))
    }

    /// Returns `None` if the site has not configured the node's memory, which Slurm then reports as 1 MB.
    pub(super) fn known_memory(&self) -> Option<ByteSize> {
        Some(self.memory).filter(|memory| *memory > ByteSize::from_mib(1))
    }
}

/// A node's accelerators of one type. GRES is Slurm's term for a generic resource.
#[derive(Debug)]
pub(super) struct Gres {
    /// The name as the site spells it, such as `gpu:1g.10gb`.
    pub(super) name: String,
    pub(super) device: Device,
    pub(super) count: u32,
    pub(super) used: u32,
}

impl Gres {
    /// Whether the name has a type that is a known model or a MIG profile.
    pub(super) fn names_known_model(&self) -> bool {
        Device::from_known_name(&self.name).is_some()
    }
}

pub(super) fn parse(reply: &Reply) -> Result<Vec<Node>, ClusterError> {
    let mut nodes = Vec::new();
    for line in reply.require_success()?.text().lines().filter(|line| line.contains('|')) {
        let unreadable = || invalid_reply(format!("this line of sinfo cannot be parsed: {line}"));
        nodes.push(parse_node(line).ok_or_else(unreadable)?);
    }

    if nodes.is_empty() {
        return Err(invalid_reply(format!("sinfo lists no nodes. {}", reply.stderr).trim_end()));
    }
    Ok(nodes)
}

/// Removes the cores and the memory that nodes reserve for their own system, which `sinfo` counts as available.
/// `scontrol_nodes` has a line of `scontrol show node` for each node that reserves any.
pub(super) fn subtract_reserved_resources(nodes: &mut [Node], scontrol_nodes: &str) {
    fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
        line.split(' ').find_map(|pair| pair.strip_prefix(key))
    }
    let lines_by_node: HashMap<&str, &str> =
        scontrol_nodes.lines().filter_map(|line| Some((value(line, "NodeName=")?, line))).collect();

    for node in nodes {
        let line = lines_by_node.get(node.name.as_str()).copied().unwrap_or_default();
        let number = |key| value(line, key)?.parse::<u32>().ok();

        node.cpus = number("CPUEfctv=").unwrap_or(node.cpus);
        let unallocated_cpus = node.cpus.saturating_sub(number("CPUAlloc=").unwrap_or(0));
        node.idle_cpus = node.idle_cpus.min(unallocated_cpus);

        let reserved_memory = ByteSize::from_mib(number("MemSpecLimit=").unwrap_or(0).into());
        node.memory = ByteSize::from_bytes(node.memory.bytes().saturating_sub(reserved_memory.bytes()));
    }
}

fn parse_node(line: &str) -> Option<Node> {
    let [
        name,
        partition,
        availability,
        state,
        max_time,
        default_time,
        cpu_states,
        topology,
        memory,
        allocated_memory,
        configured_gres,
        used_gres,
        features,
    ] = split_fields(line)?;

    let cpu_counts: Vec<u32> =
        cpu_states.split('/').map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let [_allocated, idle_cpus, _other, cpus] = cpu_counts[..] else { return None };

    let has_state = |states: &[&str]| states.iter().any(|known| state.starts_with(known));
    let is_reserved = has_state(&RESERVED_STATES);
    // `*` marks a node that does not respond. Other marks, such as the one for powered down, do not keep jobs away.
    let is_working = (has_state(&USABLE_STATES) || is_reserved) && !state.contains('*');

    Some(Node {
        name: name.to_owned(),
        partition: partition.trim_end_matches('*').to_owned(),
        in_default_partition: partition.ends_with('*'),
        is_up: availability == "up" && is_working,
        max_time: parse_time_limit(max_time),
        default_time: parse_time_limit(default_time),
        cpus,
        cpus_per_core: cpus_per_core(topology, cpus),
        idle_cpus: if is_reserved { 0 } else { idle_cpus },
        memory: ByteSize::from_mib(memory.parse().ok()?),
        allocated_memory: ByteSize::from_mib(allocated_memory.parse().unwrap_or(0)),
        devices: parse_devices(configured_gres, used_gres),
        features: features
            .split(',')
            .filter(|name| !["", "(null)"].contains(name))
            .map(String::from)
            .collect(),
    })
}

/// `topology` is `SOCKETS:CORES:THREADS`. The site counts threads as CPUs if their product is the number of CPUs.
fn cpus_per_core(topology: &str, cpus: u32) -> u32 {
    let counts: Vec<u32> = topology.split(':').filter_map(|count| count.parse().ok()).collect();
    let total_threads = counts.iter().try_fold(1_u32, |product, count| product.checked_mul(*count));
    match counts.last() {
        Some(threads_per_core) if total_threads == Some(cpus) => *threads_per_core,
        _ => 1,
    }
}

fn parse_devices(configured: &str, used: &str) -> Vec<Gres> {
    let used = parse_gres_counts(used);
    let mut devices = Vec::new();
    for (name, count) in parse_gres_counts(configured) {
        let Some(device) = parse_device(&name).filter(|_| count > 0) else { continue };
        let used = used.iter().find(|(used_name, _)| *used_name == name).map_or(0, |(_, used)| *used);
        devices.push(Gres { name, device, count, used });
    }
    infer_mig_models(&mut devices);
    devices
}

/// Parses a list such as `gpu:a100:4(S:0-1),gpu:1g.10gb:7(IDX:0,2)` into names and counts. A name is repeated if its
/// devices are on different sockets, and the counts are then added up.
fn parse_gres_counts(list: &str) -> Vec<(String, u32)> {
    let without_parentheses: String = list.split(['(', ')']).step_by(2).collect();

    let mut totals: Vec<(String, u32)> = Vec::new();
    for entry in without_parentheses.split(',') {
        let Some((name, count)) = entry.rsplit_once(':') else { continue };
        let Ok(count) = count.parse::<u32>() else { continue };
        let name = name.trim_end_matches(":no_consume").trim_end_matches(':');

        match totals.iter_mut().find(|(known_name, _)| known_name == name) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => totals.push((name.to_owned(), count)),
        }
    }
    totals
}

/// Returns `None` for a GRES that is not an accelerator.
fn parse_device(gres_name: &str) -> Option<Device> {
    let kind = slurm::accelerator_kind(gres_name)?;
    Some(match gres_name.split_once(':') {
        Some((_, type_name)) => Device::from_site_name(kind, type_name),
        None => Device::of_kind(kind),
    })
}

/// A MIG slice whose name has no model is taken to be part of the node's whole GPUs, if those are all of one type.
fn infer_mig_models(devices: &mut [Gres]) {
    let whole_gpus = devices.iter().filter(|gres| gres.device.mig.is_none());
    let models: Vec<_> = whole_gpus.map(|gres| gres.device.model.clone()).collect();
    let [model] = &models[..] else { return };

    for gres in devices {
        if gres.device.mig.is_some() && gres.device.model.is_none() {
            gres.device.model = model.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gres_is_parsed_as_sites_write_it() {
        let configured =
            "gpu:nvidia_h100_nvl_1g.12gb:4(S:0),gpu:nvidia_h100_nvl_1g.12gb:3(S:1),mps:400,fpga:2";
        let used = "gpu:nvidia_h100_nvl_1g.12gb:2(IDX:0,2),mps:0,fpga:(null):1(IDX:0)";
        let devices = parse_devices(configured, used);

        let parsed: Vec<_> = devices
            .iter()
            .map(|gres| (gres.name.as_str(), gres.device.to_string(), gres.count, gres.used))
            .collect();
        assert_eq!(
            parsed,
            [("gpu:nvidia_h100_nvl_1g.12gb", "1g.12gb".into(), 7, 2), ("fpga", "fpga".into(), 2, 1)]
        );
        assert!(parse_devices("(null)", "(null)").is_empty());
    }

    #[test]
    fn what_a_node_reserves_for_itself_or_for_other_jobs_is_not_available() {
        let line = |name, state| {
            format!("{name}|gpu|up|{state}|infinite|n/a|8/56/0/64|2:16:2|515000|0|(null)|(null)|(null)|")
        };
        let mut nodes = [line("g1", "mixed"), line("g2", "reserved")].map(|line| parse_node(&line).unwrap());

        let scontrol = "NodeName=g1 CPUAlloc=8 CPUEfctv=60 CPUTot=64 CoreSpecCount=2 MemSpecLimit=15000\n";
        subtract_reserved_resources(&mut nodes, scontrol);

        assert_eq!(
            nodes.map(|node| (node.is_up, node.cpus, node.idle_cpus, node.memory)),
            [(true, 60, 52, ByteSize::from_mib(500_000)), (true, 64, 0, ByteSize::from_mib(515_000))]
        );
    }
}
