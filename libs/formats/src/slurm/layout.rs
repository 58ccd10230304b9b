//! Records what a script leaves to Slurm about the division of its tasks and GPUs among nodes.

use tolvo_model::{
    AcceleratorRequest, ClusterKind, OptionValue,
    spec::{
        NodeCounts,
        layout_options::{GPUS, NODES, TASKS},
    },
};

use super::directives::{ScriptOption, ScriptOptions, set_native};
use crate::parsed_job::ParsedJob;

/// Each of these options ties an amount to a node in a way that fixes the number of nodes.
const FIXING_OPTIONS: [&str; 3] = ["ntasks-per-node", "ntasks-per-gpu", "tres-per-task"];

/// The amounts that a script gives for the whole job, each with the option that gives it.
pub(super) struct Totals<'a> {
    pub(super) tasks: Option<(&'a ScriptOption, u32)>,
    pub(super) gpus: Option<(&'a ScriptOption, u32)>,
}

/// Stores under `native` the numbers of nodes that the job may spread over, and the totals that `resources` does not
/// imply. The job's nodes, tasks and accelerator must have been read.
pub(super) fn record(options: &ScriptOptions, totals: Totals, parsed: &mut ParsedJob) {
    let resources = &parsed.spec.resources;
    let nodes = resources.nodes();
    let devices = resources.accelerator.as_ref().map(AcceleratorRequest::count);
    let has_gpus_form = parsed.spec.native.option(ClusterKind::Slurm, GPUS).is_some();

    // A total counts only if no other option has overruled the share that it gives each node.
    let gives_share = |total: u32, share| total >= nodes && Some(total.div_ceil(nodes)) == share;
    let tasks = totals.tasks.filter(|(_, total)| gives_share(*total, resources.tasks_per_node));
    let gpus = totals.gpus.filter(|(_, total)| has_gpus_form && gives_share(*total, devices));

    let has_gpus_per_node = options.contains_key("gpus-per-node")
        || options.get("gres").is_some_and(|gres| gres.text().contains("gpu"));
    let is_fixed = FIXING_OPTIONS.iter().any(|name| options.contains_key(name))
        || (totals.gpus.is_some() && (gpus.is_none() || has_gpus_per_node));
    let smallest_total = [tasks, gpus].into_iter().flatten().min_by_key(|(_, total)| *total);
    let range = smallest_total
        .filter(|(_, max_nodes)| !is_fixed && *max_nodes > nodes)
        .and_then(|(source, max_nodes)| node_range(options, source, nodes, max_nodes));

    if let Some((option, total)) = tasks
        && (range.is_some() || !total.is_multiple_of(nodes))
    {
        set_native(parsed, option.line, TASKS, OptionValue::Number(total.into()));
    }
    if let Some((option, total)) = gpus
        && !total.is_multiple_of(nodes)
    {
        set_native(parsed, option.line, GPUS, OptionValue::Number(total.into()));
    }
    if let Some((line, range)) = range {
        set_native(parsed, line, NODES, OptionValue::Text(range));
    }
}

/// Returns the numbers of nodes that the script accepts, with their line, if it accepts more than `nodes`. Without
/// `--nodes`, those are all numbers up to `max_nodes`, which follows from the option `source`.
fn node_range(
    options: &ScriptOptions,
    source: &ScriptOption,
    nodes: u32,
    max_nodes: u32,
) -> Option<(u32, String)> {
    let Some(option) = options.get(NODES) else { return Some((source.line, format!("{nodes}-{max_nodes}"))) };
    let counts: NodeCounts = option.text().parse().ok()?;
    (counts.largest() > nodes).then(|| (option.line, option.text().to_owned()))
}
