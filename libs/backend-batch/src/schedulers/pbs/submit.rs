//! Builds the options of `qsub`.

use tolvo_backend::Launch;
use tolvo_formats::pbs::{self, Destination};
use tolvo_model::{
    ByteSize, ClusterKind, JobSpec, OptionValue, Options, Resources, Timespan,
    identity::RunAs,
    pool::{PbsAddress, PbsDialect},
    record::Assignment,
    spec::layout_options::PROCESSORS,
};

use crate::{job_options::native_options, time::format_time_limit};

/// Returns the options of `qsub`. They never include the job's variables, because `-v` corrupts some values and shows
/// all of them to everybody who lists the job.
pub(super) fn options(launch: &Launch) -> Vec<String> {
    let spec = &launch.job.spec;
    let assignment = &launch.assignment;
    let site = &assignment.site_options;

    let mut options = Vec::new();
    let mut add = |flag: &str, value: &str| options.extend([flag.to_owned(), value.to_owned()]);
    add("-N", launch.name.as_str());
    add("-m", "n");
    if spec.is_retried() {
        add("-r", "n");
    }
    if let Some(queue) = assignment.address.queue.as_ref().filter(|_| !site.omits("queue")) {
        add("-q", queue);
    }
    if let RunAs::Unix { account: Some(account), .. } = &assignment.access
        && !site.omits("account")
    {
        add("-A", account);
    }

    let Some(address) = &assignment.address.pbs else { return options };
    let mut native = native_options(launch, ClusterKind::Pbs);
    // If Tolvo retries the job, PBS must not rerun it as well.
    native.retain(|name, _| !spec.is_retried() || name != "rerunnable");
    let request =
        Request { spec, resources: spec.layout_on(assignment.granted.nodes), native, assignment, address };

    let mut resource_lists = match address.dialect {
        PbsDialect::Torque => request.torque_resources(),
        PbsDialect::OpenPbs => request.openpbs_resources(),
    };
    resource_lists.extend(request.time_limit().map(|limit| format!("walltime={}", format_time_limit(limit))));
    for list in request.without_omitted(resource_lists) {
        add("-l", &list);
    }

    for (name, value) in &request.native {
        options.extend(request.arguments_for_native_option(name, value));
    }
    options
}

/// What a job has asked for, and what it was granted.
struct Request<'a> {
    spec: &'a JobSpec,
    /// The job's resources on the number of nodes that it was granted.
    resources: Resources,
    native: Options,
    assignment: &'a Assignment,
    address: &'a PbsAddress,
}

/// Some of a job's nodes, which all have the same number of tasks.
#[derive(Clone, Copy)]
struct NodeGroup {
    nodes: u32,
    tasks: u32,
}

impl Request<'_> {
    fn takes_whole_nodes(&self) -> bool {
        self.address.ppn.is_some()
    }

    /// Removes those of the terms `NAME` and `NAME=VALUE` that the site omits.
    fn without_omitted(&self, mut terms: Vec<String>) -> Vec<String> {
        terms.retain(|term| !self.assignment.site_options.omits(term.split('=').next().unwrap_or_default()));
        terms
    }

    /// Returns the job's nodes. They form two groups if its tasks do not divide evenly among them.
    fn node_groups(&self) -> Vec<NodeGroup> {
        let nodes = self.assignment.granted.nodes;
        let tasks = self.resources.tasks_per_node();
        match self.spec.total_tasks().and_then(|total| total.checked_rem(nodes)) {
            None | Some(0) => vec![NodeGroup { nodes, tasks }],
            Some(fuller_nodes) => vec![
                NodeGroup { nodes: fuller_nodes, tasks },
                NodeGroup { nodes: nodes - fuller_nodes, tasks: tasks.saturating_sub(1) },
            ],
        }
    }

    /// Returns `nodes=...` and `mem=...`.
    fn torque_resources(&self) -> Vec<String> {
        let describe = |group: NodeGroup| {
            let mut terms = self.address.terms.clone();
            terms.push(format!("ppn={}", self.cpus_for(group.tasks)));
            terms.extend(self.device_term(1));
            terms.extend(self.native_node_terms());

            let mut terms = self.without_omitted(terms);
            terms.insert(0, self.host().unwrap_or_else(|| group.nodes.to_string()));
            terms.join(":")
        };
        let groups: Vec<String> = self.node_groups().into_iter().map(describe).collect();

        let mut lists = vec![format!("nodes={}", groups.join("+"))];
        // In Torque, `mem` is the memory of the whole job.
        lists.extend(self.memory_term(self.assignment.granted.nodes));
        lists
    }

    /// Returns `select=...` and `place=...`. For a site that omits `select`, it returns the totals of the whole job.
    fn openpbs_resources(&self) -> Vec<String> {
        let mut lists = if self.assignment.site_options.omits("select") {
            self.job_wide_terms()
        } else {
            let chunks: Vec<String> = self.node_groups().into_iter().map(|group| self.chunk(group)).collect();
            vec![format!("select={}", chunks.join("+"))]
        };
        lists.extend(self.placement());
        lists
    }

    fn chunk(&self, group: NodeGroup) -> String {
        let mut terms = vec![format!("ncpus={}", self.cpus_for(group.tasks))];
        terms.extend(self.resources.tasks_per_node.map(|_| format!("mpiprocs={}", group.tasks)));
        terms.extend(self.memory_term(1));
        terms.extend(self.device_term(1));
        terms.extend(self.node_terms());

        let mut terms = self.without_omitted(terms);
        terms.insert(0, group.nodes.to_string());
        terms.join(":")
    }

    fn job_wide_terms(&self) -> Vec<String> {
        let nodes = self.assignment.granted.nodes;
        let cpus_of = |group: NodeGroup| self.cpus_for(group.tasks).saturating_mul(group.nodes.into());
        let cpus = self.node_groups().into_iter().map(cpus_of).fold(0, u64::saturating_add);

        let mut terms = vec![format!("ncpus={cpus}")];
        terms.extend(self.memory_term(nodes));
        terms.extend(self.device_term(nodes));
        terms.extend(self.node_terms());
        terms
    }

    /// Returns the terms with which OpenPBS chooses among nodes.
    fn node_terms(&self) -> Vec<String> {
        let mut terms = self.address.terms.clone();
        terms.extend(self.native_node_terms());
        terms.extend(self.host().map(|host| format!("host={host}")));
        terms
    }

    fn host(&self) -> Option<String> {
        self.native.get("host").map(ToString::to_string)
    }

    /// Returns the CPUs to ask for on a node that has this many tasks.
    fn cpus_for(&self, tasks: u32) -> u64 {
        match self.address.ppn {
            Some(ppn) => ppn.into(),
            None => self.assignment.cpus_per_task.times(tasks).rounded_up(),
        }
    }

    /// A job that takes a whole node has all its memory anyway, and a request for all of it might never be granted. Such
    /// a job therefore sends only an amount that it has asked for itself.
    fn memory_per_node(&self) -> Option<ByteSize> {
        let has_all_memory = self.takes_whole_nodes() || self.assignment.address.takes_all_memory;
        let should_send = !has_all_memory || self.resources.memory.is_some();
        self.assignment.granted.memory.filter(|_| should_send)
    }

    /// Asks for the memory of this many of the job's nodes.
    fn memory_term(&self, nodes: u32) -> Option<String> {
        Some(format!("mem={}mb", self.memory_per_node()?.times(nodes.into()).whole_mib()))
    }

    /// If a script that was imported from PBS has no time limit, PBS applies its own default, as it would for `qsub`.
    fn time_limit(&self) -> Option<Timespan> {
        let should_send = self.resources.time.is_some() || self.spec.imported_from != Some(ClusterKind::Pbs);
        self.assignment.granted.time.filter(|_| should_send)
    }

    /// Asks for the devices of this many of the job's nodes. A job that has its nodes to itself is granted more.
    fn device_term(&self, nodes: u32) -> Option<String> {
        let resource = self.assignment.address.resource.as_ref()?;
        let per_node = self.resources.accelerator.as_ref()?.count();
        Some(format!("{resource}={}", per_node.saturating_mul(nodes)))
    }

    /// Returns the native options that belong inside the request for a node.
    fn native_node_terms(&self) -> Vec<String> {
        let mut terms = Vec::new();
        for (name, value) in &self.native {
            match (pbs::destination(name), value, self.address.dialect) {
                // Torque has bare properties, whereas OpenPBS needs a value for every resource of a chunk.
                (Destination::Chunk(property), OptionValue::Switch(_), PbsDialect::Torque) => {
                    terms.push(property.to_owned());
                }
                (Destination::Chunk(resource), ..) => terms.push(format!("{resource}={value}")),
                _ => {}
            }
        }
        terms
    }

    /// OpenPBS keeps only the last `place`, so the wishes of the job and those of Tolvo are merged into one.
    fn placement(&self) -> Option<String> {
        let requested = self.native.get("place").map(ToString::to_string).unwrap_or_default();
        let mut parts: Vec<&str> = requested.split(':').filter(|part| !part.is_empty()).collect();

        if self.takes_whole_nodes() || self.native.contains_key("exclusive") {
            parts.retain(|part| !matches!(*part, "excl" | "exclhost" | "shared"));
            parts.push("exclhost");
        }
        let has_arrangement =
            parts.iter().any(|part| matches!(*part, "free" | "pack" | "scatter" | "vscatter"));
        if self.assignment.ranks > 1 && !has_arrangement {
            parts.insert(0, "scatter");
        }
        (!parts.is_empty()).then(|| format!("place={}", parts.join(":")))
    }

    fn arguments_for_native_option(&self, name: &str, value: &OptionValue) -> Vec<String> {
        // The account comes from the assignment. The placement and the processors go with the request for nodes.
        let is_openpbs = self.address.dialect == PbsDialect::OpenPbs;
        let is_handled_elsewhere = match name {
            "account" | PROCESSORS => true,
            "place" => is_openpbs || self.takes_whole_nodes(),
            "exclusive" => is_openpbs,
            _ => false,
        };
        if is_handled_elsewhere {
            return Vec::new();
        }

        match (pbs::destination(name), value) {
            (Destination::Flag(letter), OptionValue::Switch(_)) => vec![format!("-{letter}")],
            (Destination::Flag(letter), _) => vec![format!("-{letter}"), value.to_string()],
            (Destination::Attribute, _) => vec!["-W".to_owned(), format!("{name}={value}")],
            (Destination::Resource, _) => vec!["-l".to_owned(), format!("{name}={value}")],
            (Destination::Wrapper | Destination::Host | Destination::Chunk(_), _) => Vec::new(),
        }
    }
}
