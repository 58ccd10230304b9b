//! Task layouts that `resources` alone cannot express, because the scheduler chooses part of them.
//!
//! A batch script can ask for a total of tasks or GPUs, and leave open over how many nodes they spread. Its
//! `resources` then describe the fullest node when the job has its fewest nodes. The totals, and the numbers of
//! nodes that the script accepts, are among its `native` options.

use std::str::FromStr;

use super::{
    job::JobSpec,
    layout_options::{GPUS, NODES, PROCESSORS, TASKS},
    native::{OptionValue, Options},
    resources::Resources,
};
use crate::{
    hardware::AcceleratorRequest,
    units::ByteSize,
    validation::{FieldError, ParseError},
};

/// Routing searches the ranges of a list once for each number of nodes that it tries.
const MAX_RANGES: usize = 100;

/// The numbers of nodes that a script accepts. The notation is Slurm's, as in `4`, `2-8`, `2-8:2` or `1,2,4-6`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCounts(Vec<CountRange>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct CountRange {
    min: u32,
    max: u32,
    step: u32,
}

impl NodeCounts {
    fn up_to(max: u32) -> Self {
        Self(vec![CountRange { min: 1, max, step: 1 }])
    }

    /// Returns the smallest accepted number that is at least `needed`.
    pub fn at_least(&self, needed: u32) -> Option<u32> {
        let candidates = self.0.iter().filter_map(|range| {
            let distance = needed.saturating_sub(range.min).checked_next_multiple_of(range.step)?;
            range.min.checked_add(distance).filter(|count| *count <= range.max)
        });
        candidates.min()
    }

    pub fn largest(&self) -> u32 {
        let last_of = |range: &CountRange| range.max - (range.max - range.min) % range.step;
        self.0.iter().map(last_of).max().unwrap_or(1)
    }
}

impl FromStr for NodeCounts {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let ranges: Option<Vec<CountRange>> = text.split(',').map(parse_range).collect();
        let ranges = ranges.filter(|ranges| ranges.len() <= MAX_RANGES);
        ranges.map(Self).ok_or_else(|| ParseError::new(format!("`{text}` is not a number of nodes")))
    }
}

/// Parses `COUNT` or `[MIN]-MAX[:STEP]`. Like Slurm, it reads a minimum that is 0 or missing as 1.
fn parse_range(text: &str) -> Option<CountRange> {
    let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
    let (min, max) = bounds.split_once('-').unwrap_or((bounds, bounds));

    let min = if min.is_empty() { 1 } else { parse_node_count(min)? };
    let max = parse_node_count(max)?;
    let step = step.parse().ok().filter(|step| *step > 0)?;
    (min <= max).then_some(CountRange { min, max, step })
}

fn parse_node_count(text: &str) -> Option<u32> {
    let (digits, unit) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    Some(digits.parse::<u32>().ok()?.checked_mul(unit)?.max(1))
}

/// Returns the option as a number from 1, if it is one.
fn total(options: Option<&Options>, name: &str) -> Option<u32> {
    options?.get(name)?.to_string().parse().ok().filter(|total| *total > 0)
}

impl JobSpec {
    /// Returns the number of tasks on all nodes together, if the script gave that and left their division open.
    pub fn total_tasks(&self) -> Option<u32> {
        total(self.native.slurm.as_ref(), TASKS).or_else(|| self.total_processors())
    }

    /// Returns the number of GPUs on all nodes together, if the script asked for its GPUs in that form.
    pub fn total_gpus(&self) -> Option<u32> {
        let options = self.native.slurm.as_ref();
        match options?.get(GPUS)? {
            OptionValue::Switch(_) => {
                self.resources.accelerator.as_ref()?.count().checked_mul(self.resources.nodes())
            }
            _ => total(options, GPUS),
        }
    }

    fn total_processors(&self) -> Option<u32> {
        total(self.native.pbs.as_ref(), PROCESSORS)
    }

    fn accepted_node_counts(&self) -> Option<NodeCounts> {
        match self.native.slurm.as_ref().and_then(|options| options.get(NODES)) {
            Some(counts) => counts.to_string().parse().ok(),
            None => self.total_processors().map(NodeCounts::up_to),
        }
    }

    /// Lists the layouts that the script accepts besides its `resources`, with ever more nodes.
    pub fn alternative_layouts(&self) -> impl Iterator<Item = Resources> {
        let counts = self.accepted_node_counts();
        let next_after = move |nodes: &u32| counts.as_ref()?.at_least(nodes.checked_add(1)?);
        // Every node needs a task and, if the GPUs are given as a total, a GPU. Without a total, more nodes would not
        // make the job's share of each any smaller.
        let max_nodes = [self.total_tasks(), self.total_gpus()].into_iter().flatten().min().unwrap_or(0);

        std::iter::successors(Some(self.resources.nodes()), next_after)
            .skip(1)
            .take_while(move |nodes| *nodes <= max_nodes)
            .map(|nodes| self.layout_on(nodes))
    }

    /// Returns the resources of the job's fullest node when the job has this many nodes.
    pub fn layout_on(&self, nodes: u32) -> Resources {
        if nodes == self.resources.nodes() || nodes == 0 {
            return self.resources.clone();
        }

        // GPUs that are requested for each task are scaled with the tasks.
        let divided_gpus = self.total_gpus().filter(|_| !self.native.is_requested_per_unit("gpus-per-task"));
        let request_for = |gpus: u32| AcceleratorRequest {
            count: Some(gpus.div_ceil(nodes)),
            ..AcceleratorRequest::default()
        };
        // Torque's memory is that of the whole job.
        let divided_memory = self.resources.memory.filter(|_| self.total_processors().is_some());

        let changes = Resources {
            nodes: Some(nodes),
            tasks_per_node: self.total_tasks().map(|tasks| tasks.div_ceil(nodes)),
            accelerator: divided_gpus.map(request_for),
            memory: divided_memory.map(|memory| {
                ByteSize::from_bytes(
                    memory.times(self.resources.nodes().into()).bytes().div_ceil(nodes.into()),
                )
            }),
            ..Resources::default()
        };
        let mut layout =
            Self { resources: self.resources.clone(), native: self.native.clone(), ..Self::default() };
        layout.override_with(Self { resources: changes, ..Self::default() });
        layout.resources
    }

    /// Fixes the job's number of nodes. A total stays only if it does not divide evenly among them.
    pub fn fix_layout(&mut self, nodes: u32) {
        let uneven = |total: Option<u32>| {
            total.filter(|total| !total.is_multiple_of(nodes)).map(|total| OptionValue::Number(total.into()))
        };
        let tasks = uneven(self.total_tasks());
        let gpus = uneven(self.total_gpus());
        self.resources = self.layout_on(nodes);

        if let Some(options) = &mut self.native.slurm {
            options.remove(NODES);
            if tasks.is_none() {
                options.remove(TASKS);
            }
            if let Some(value) = options.get_mut(GPUS) {
                *value = gpus.unwrap_or(OptionValue::ON);
            }
        }
        if let (Some(options), None) = (&mut self.native.pbs, tasks) {
            options.remove(PROCESSORS);
        }
    }

    /// Returns an error for each layout option that `resources` contradicts. Quotas count `resources`, so the job
    /// would otherwise get more than is counted.
    pub fn layout_errors(&self) -> Vec<FieldError> {
        let nodes = self.resources.nodes().max(1);
        let tasks = Some(self.resources.tasks_per_node());
        let devices = self.resources.accelerator.as_ref().map(AcceleratorRequest::count);
        let slurm = self.native.slurm.as_ref();
        let pbs = self.native.pbs.as_ref();

        let divides_into = |options, name, share: Option<u32>| {
            total(options, name).is_some_and(|total| total >= nodes && Some(total.div_ceil(nodes)) == share)
        };
        let has_nodes =
            self.accepted_node_counts().is_some_and(|counts| counts.at_least(nodes) == Some(nodes));
        let total_of_tasks = "the total that gives `resources.tasks_per_node`";
        let checks = [
            ("slurm", slurm, NODES, has_nodes, "a range that has `resources.nodes` in it"),
            ("slurm", slurm, TASKS, divides_into(slurm, TASKS, tasks), total_of_tasks),
            (
                "slurm",
                slurm,
                GPUS,
                divides_into(slurm, GPUS, devices),
                "`true`, or the total that gives `resources.accelerator`",
            ),
            ("pbs", pbs, PROCESSORS, divides_into(pbs, PROCESSORS, tasks), total_of_tasks),
        ];

        let mut errors = Vec::new();
        for (section, options, name, agrees, expected) in checks {
            let Some(value) = options.and_then(|options| options.get(name)) else { continue };
            let field = format!("native.{section}.{name}");
            if name == GPUS && *value == OptionValue::ON {
                continue;
            } else if !agrees {
                errors.push(FieldError::new(field, format_args!("may only be {expected}")));
            } else if !self.is_imported_script() {
                errors.push(FieldError::new(field, "applies only to an imported script; use `resources`"));
            }
        }
        errors
    }
}
