//! Validates the options under `native.slurm`, and turns them into arguments for `sbatch`.

use tolvo_model::{
    ByteSize, ClusterKind, JobSpec, OptionValue,
    spec::layout_options::{GPUS, NODES, TASKS},
};

use super::{
    options::{self, Argument, Handling},
    values,
};
use crate::{script, setting::Permission};

/// These GRES are shares of an accelerator, or accelerators of a kind that Tolvo does not count.
const UNCOUNTED_DEVICES: [&str; 7] = ["dcu", "ipu", "mic", "mps", "npu", "shard", "tpu"];

/// Returns the permission that an option with this value needs.
pub(super) fn permission(name: &str, value: &OptionValue) -> Permission {
    let text = value.to_string().to_ascii_lowercase();
    let is_uncounted_device = |gres: &str| {
        values::strip_gres_prefix(gres.trim())
            .split([':', '='])
            .next()
            .is_some_and(|gres_name| UNCOUNTED_DEVICES.contains(&gres_name) || gres_name.ends_with("gpu"))
    };

    match name {
        // This scope takes all the nodes of a topology segment, and Tolvo cannot know how many those are.
        "exclusive" if text.starts_with("topo") => Permission::Restricted,
        "gres" if text.split(',').any(is_uncounted_device) => Permission::Restricted,
        _ => options::permission(name),
    }
}

/// Says what is wrong with the value of an option, if anything. The value of an unknown option is not checked.
pub(super) fn value_error(name: &str, value: &OptionValue) -> Option<String> {
    let definition = options::by_name(name)?;
    let text = value.to_string();
    let is_switch = *value == OptionValue::ON;

    let message = match name {
        "mem" if text != "0" => {
            "may only be 0, for all of a node's memory; give an amount as `resources.memory`"
        }
        "mem-per-cpu" if values::memory(&text).is_ok() => return None,
        _ if definition.handling == Handling::ResourceForm => {
            if is_switch {
                return None;
            }
            "may only be `true`, which sends the matching resource in this form"
        }
        "gres" if text.split(',').any(|gres| values::accelerator_kind(gres).is_some()) => {
            "must not name accelerators; give those as `resources.accelerator`"
        }
        "open-mode" if is_switch || !text.starts_with(['a', 'A', 't', 'T']) => {
            "must be `append` or `truncate`"
        }
        "cores-per-socket" | "mincpus" | "ntasks-per-core" | "ntasks-per-socket" | "sockets-per-node"
        | "threads-per-core" => return script::parse_count(&text).err(),
        "time-min" => return values::time_limit(&text).err(),
        "tmp" => return values::memory(&text).err(),
        _ if definition.argument == Argument::Optional && !is_switch && text.eq_ignore_ascii_case("true") => {
            "would be sent with `true` as its value; write `true` without quotes"
        }
        _ if definition.argument == Argument::Required && is_switch => "needs a value",
        _ if definition.argument == Argument::NoValue && !is_switch => "takes no value; write `true`",
        _ => return None,
    };
    Some(message.to_owned())
}

/// Returns the arguments for `sbatch` that an option under `native.slurm` becomes.
///
/// There are none for an option that Tolvo applies itself or merges into another argument.
pub fn arguments(name: &str, value: &OptionValue) -> Vec<String> {
    let handling = options::by_name(name).map(|definition| definition.handling);
    match (handling, value) {
        (Some(Handling::Stream), _) | (Some(Handling::ResourceForm), OptionValue::Switch(_)) => Vec::new(),
        _ if matches!(name, "account" | "gres" | NODES | TASKS | GPUS) => Vec::new(),
        (Some(_), OptionValue::Switch(_)) => vec![format!("--{name}")],
        // An unknown option belongs to a plugin, and may need a value after all. It then consumes the redundant
        // `--parsable` instead of an argument that matters.
        (None, OptionValue::Switch(_)) => vec![format!("--{name}"), "--parsable".to_owned()],
        _ => vec![format!("--{name}={value}")],
    }
}

/// Renders an argument for `sbatch` as an `#SBATCH` line.
pub fn directive(argument: &str) -> String {
    script::render_directive(ClusterKind::Slurm, &[argument.to_owned()])
}

/// Returns the memory for each CPU, if `native.slurm` gives it as an amount.
pub fn memory_per_cpu(spec: &JobSpec) -> Option<ByteSize> {
    let value = spec.native.option(ClusterKind::Slurm, "mem-per-cpu")?;
    values::memory(&value.to_string()).ok()
}
