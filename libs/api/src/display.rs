//! Describes API documents for people, in the words that the CLI and the console share.

use tolvo_model::{ByteSize, Candidate, Cpus, JobSpec, State, wire::Allocation};

use crate::{clusters::Pool, jobs::Job, plans::Plan};

/// One row of a table that compares what a job requested on each node with what it is granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceComparison {
    pub resource: String,
    pub asked: Option<String>,
    pub granted: Option<String>,
}

impl ResourceComparison {
    fn new(resource: &str, asked: Option<String>, granted: Option<String>) -> Self {
        let granted = match asked {
            Some(_) => granted,
            None => granted.map(|amount| format!("{amount} (default)")),
        };
        Self { resource: resource.to_owned(), asked, granted }
    }
}

/// Compares the resources that `spec` requests on each node with those that it is `granted`.
pub fn compare_resources(spec: &JobSpec, granted: Option<&Allocation>) -> Vec<ResourceComparison> {
    let asked = &spec.resources;
    let mut rows = vec![
        ResourceComparison::new("CPUs", requested_cpus(spec), text(granted.and_then(|granted| granted.cpus))),
        ResourceComparison::new(
            "memory",
            asked.memory.map(ByteSize::roughly),
            granted.and_then(|granted| granted.memory).map(ByteSize::roughly),
        ),
        ResourceComparison::new(
            "accelerator",
            text(asked.accelerator.as_ref()),
            text(granted.and_then(|granted| granted.accelerator.as_ref())),
        ),
        ResourceComparison::new("time", text(asked.time), text(granted.and_then(|granted| granted.time))),
    ];

    for (name, amount) in granted.into_iter().flat_map(|granted| &granted.extra) {
        let asked = spec.native.kubernetes.as_ref().and_then(|options| options.extra.get(name));
        rows.push(ResourceComparison::new(name, text(asked), Some(amount.to_string())));
    }
    rows
}

/// The CPUs that `spec` requests on each node, if it requests any.
fn requested_cpus(spec: &JobSpec) -> Option<String> {
    let resources = &spec.resources;

    // An imported job file that gives only a number of tasks asks for one CPU for each.
    let implies_one_cpu = spec.imported_from.is_some() && resources.tasks_per_node.is_some();
    let cpus_per_task = resources.cpus_per_task.or(implies_one_cpu.then_some(Cpus::ONE))?;

    let unit = if resources.whole_cores { " cores" } else { "" };
    Some(format!("{}{unit}", cpus_per_task.times(resources.tasks_per_node())))
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

impl Job {
    /// The job's name or, if it has none, the program that it runs.
    pub fn title(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.spec.program().to_string())
    }

    /// Where the job is placed, as `cluster/pool`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}/{}", self.cluster.as_ref()?, self.pool.as_ref()?))
    }

    /// Whether the job's command has ended, and its state is `running` only until its files have been collected.
    pub fn is_collecting(&self) -> bool {
        self.state == State::Running && self.attempts.last().is_some_and(|attempt| attempt.state.is_final())
    }

    /// The short remark that a list of jobs shows next to the job's state.
    pub fn note(&self) -> Option<String> {
        if let Some(error) = &self.poll_error {
            Some(format!("no news: {error}"))
        } else if self.awaits_operator {
            Some("held after a restore".to_owned())
        } else if self.spec.is_array() && self.started_at.is_some() {
            Some(self.task_counts.to_string())
        } else if let Some(failure) = &self.failure {
            Some(failure.message.clone())
        } else if self.is_collecting() {
            Some("its files are being collected".to_owned())
        } else if self.cancel_requested && !self.state.is_final() {
            Some("being cancelled".to_owned())
        } else {
            self.waiting.as_ref().map(|waiting| waiting.message.clone())
        }
    }

    /// Compares the resources that the job requested with those that the cluster allocated to it.
    pub fn compare_resources(&self) -> Vec<ResourceComparison> {
        compare_resources(&self.spec, self.allocated.as_ref())
    }
}

impl Plan {
    /// Compares the resources that the job requests with those that it would be granted in the pool of `candidate`.
    pub fn compare_resources(&self, candidate: &Candidate) -> Vec<ResourceComparison> {
        compare_resources(&self.spec, candidate.granted.as_ref())
    }
}

impl Pool {
    /// The free and the total number of the pool's accelerators or, if it has none, of its CPUs.
    pub fn free_and_total(&self) -> Option<(u64, u64)> {
        if let (Some(free), Some(total)) = (self.free_devices, self.total_devices) {
            return Some((free.into(), total.into()));
        }
        self.free_cpus.zip(self.total_cpus)
    }
}
