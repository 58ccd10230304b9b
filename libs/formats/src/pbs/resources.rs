//! Computes the resources of one node from a script's node request and its resources for the whole job.

use std::collections::BTreeMap;

use tolvo_model::{
    AcceleratorKind, AcceleratorRequest, ByteSize, Cpus, Device, OptionValue,
    spec::layout_options::PROCESSORS, validation::is_typo_of,
};

use super::{
    native::{CHUNK_PREFIX, Destination, destination, set_native},
    node_request::{NodeRequest, RequestSyntax},
    values,
};
use crate::{parsed_job::ParsedJob, script};

/// The key of Torque's `-L` in a [`ResourceList`]. No resource of `-l` can have this name.
pub(super) const TASK_REQUEST_KEY: &str = "=L";

/// The keys in a [`ResourceList`] that ask for nodes. A script may use only one of them.
const NODE_REQUEST_KEYS: [(&str, RequestSyntax); 3] = [
    ("select", RequestSyntax::Select),
    ("nodes", RequestSyntax::Nodes),
    (TASK_REQUEST_KEY, RequestSyntax::Tasks),
];

/// With any of these keys, the processors of `procs` cannot spread over whatever number of nodes they need.
const NODE_FIXING_KEYS: [&str; 8] =
    ["select", "nodes", TASK_REQUEST_KEY, "host", "ncpus", "mpiprocs", "gpus", "ngpus"];

/// The resources of a script, by name. If a resource is repeated, the last one counts.
pub(super) type ResourceList = BTreeMap<String, ResourceValue>;

pub(super) struct ResourceValue {
    pub(super) line: u32,
    pub(super) text: String,
}

pub(super) fn read(mut resources: ResourceList, parsed: &mut ParsedJob) {
    let has_select = resources.contains_key("select");
    let has_job_memory = resources.contains_key("mem");
    let fixes_nodes = NODE_FIXING_KEYS.iter().any(|key| resources.contains_key(*key));
    let spreading_line = resources.get(PROCESSORS).filter(|_| !fixes_nodes).map(|processors| processors.line);
    let mut request = take_node_request(&mut resources, parsed).unwrap_or_else(|| NodeRequest::with_count(1));

    // `pmem` is the memory of each process, so it is applied after every resource that counts processes.
    let process_memory = resources.remove_entry("pmem");
    for (name, ResourceValue { line, text }) in resources.into_iter().chain(process_memory) {
        let result = match name.as_str() {
            "mem" | "ncpus" | "ngpus" | "mpiprocs" if has_select => {
                Err("cannot be given beside `select`; put it inside the chunk".to_owned())
            }
            "pmem" if has_job_memory || request.memory.is_some() => {
                values::size(&text).map(|_| set_native(parsed, line, &name, text.as_str().into()))
            }
            _ => apply_job_resource(&name, &text, line, &mut request, parsed),
        };
        if let Err(message) = result {
            parsed.error(line, option_name(&name), message);
        }
    }

    if let (Some(line), Some(total @ 2..)) = (spreading_line, request.tasks) {
        set_native(parsed, line, PROCESSORS, OptionValue::Number(total.into()));
    }
    set_spec_fields(request, parsed);
}

/// Returns a key of the resource list as the script wrote it.
fn option_name(key: &str) -> String {
    if key == TASK_REQUEST_KEY { "-L".to_owned() } else { format!("-l {key}") }
}

/// Removes the node request from the list and parses it. Returns `None` if it is missing or invalid.
fn take_node_request(resources: &mut ResourceList, parsed: &mut ParsedJob) -> Option<NodeRequest> {
    let mut requests =
        NODE_REQUEST_KEYS.into_iter().filter_map(|(key, syntax)| Some((key, syntax, resources.remove(key)?)));
    let (key, syntax, ResourceValue { line, text }) = requests.next()?;
    if let Some((other_key, _, other)) = requests.next() {
        let message = format!(
            "cannot be given together with `{}`; keep one (lines {line} and {})",
            option_name(other_key),
            other.line
        );
        parsed.error(line.max(other.line), option_name(key), message);
    }

    for field in ["resources", "placement.labels", "native.pbs"] {
        parsed.lines.insert(field, line);
    }
    let request = NodeRequest::parse(syntax, &text)
        .map_err(|message| parsed.error(line, option_name(key), message))
        .ok()?;

    let is_on_one_node = match syntax {
        RequestSyntax::Select => {
            resources.get("place").is_some_and(|place| place.text.split(':').any(|word| word == "pack"))
        }
        RequestSyntax::Nodes => false,
        RequestSyntax::Tasks => true,
    };
    Some(if is_on_one_node { request.packed() } else { request })
}

/// Applies a resource that is given for the whole job.
fn apply_job_resource(
    name: &str,
    text: &str,
    line: u32,
    request: &mut NodeRequest,
    parsed: &mut ParsedJob,
) -> Result<(), String> {
    let nodes = request.count;
    let per_node = |total: u32| {
        if !total.is_multiple_of(nodes) {
            return Err(format!("{total} cannot be divided evenly among {nodes} nodes"));
        }
        Ok(total / nodes)
    };

    let field = match name {
        "walltime" | "max_walltime" => {
            parsed.spec.resources.time = Some(values::duration(text)?);
            "time"
        }
        "mem" => {
            request.memory = Some(ByteSize::from_bytes(values::size(text)?.bytes().div_ceil(nodes.into())));
            "memory"
        }
        "pmem" => {
            let processes = request.tasks.max(request.cpus).unwrap_or(1);
            request.memory = Some(values::size(text)?.times(processes.into()));
            "memory"
        }
        "ncpus" => {
            request.cpus = Some(per_node(script::parse_count(text)?)?).max(request.tasks);
            "cpus_per_task"
        }
        "procs" | "mpiprocs" => {
            request.tasks = Some(per_node(script::parse_count(text)?)?);
            "tasks_per_node"
        }
        "ngpus" => {
            request.gpus = per_node(values::whole_number(text)?)?;
            "accelerator"
        }
        "gpus" => {
            request.gpus = values::whole_number(text)?;
            "accelerator"
        }
        _ => {
            apply_other_resource(name, text, line, parsed);
            return Ok(());
        }
    };
    parsed.lines.insert(format!("resources.{field}"), line);
    Ok(())
}

/// Stores a resource that has no field in the spec under `native`, or warns that it is ignored.
fn apply_other_resource(name: &str, text: &str, line: u32, parsed: &mut ParsedJob) {
    let option = option_name(name);
    // At the sites that define `wd`, it starts the job in its submit directory, where Tolvo starts every script.
    if name == "wd" && text.eq_ignore_ascii_case("true") {
        return;
    }
    if name == "min_walltime" {
        parsed.warn_ignored(line, option, "the job always asks for its maximum time");
    } else if matches!(destination(name), Destination::Resource | Destination::Host) {
        script::warn_of_variables(parsed, line, &option, text);
        warn_of_typo(name, Some(line), parsed);
        set_native(parsed, line, name, text.into());
    } else {
        parsed.warn_ignored(line, option, "Tolvo does not pass this resource on");
    }
}

/// Warns if `name` is nearly that of a standard resource. It is not an error, because a site may define any name.
fn warn_of_typo(name: &str, line: Option<u32>, parsed: &mut ParsedJob) {
    const STANDARD_RESOURCES: [&str; 6] = ["walltime", "select", "nodes", "ncpus", "ngpus", "mpiprocs"];

    if let Some(standard) =
        STANDARD_RESOURCES.into_iter().find(|standard| name.len() < 10 && is_typo_of(name, standard))
    {
        parsed.warn_changed(
            line,
            format_args!("`{name}` is read as a site-defined resource; did you mean `{standard}`?"),
        );
    }
}

fn set_spec_fields(mut request: NodeRequest, parsed: &mut ParsedJob) {
    let line = parsed.lines.of("native.pbs");
    if !request.other_hosts.is_empty() {
        let first_host = request.native.remove("host").map(|host| host.to_string());
        let hosts: Vec<String> = first_host.into_iter().chain(request.other_hosts.drain(..)).collect();
        parsed.warn_ignored(line, hosts.join("+"), "only a job on one node can name its host");
    }

    if let Some(node_cpus) = request.cpus {
        let tasks = *request.tasks.get_or_insert(1);
        let millicpus_per_task = (1000.0 * f64::from(node_cpus) / f64::from(tasks)).floor();
        match Cpus::try_from(millicpus_per_task / 1000.0) {
            Ok(cpus) => parsed.spec.resources.cpus_per_task = Some(cpus),
            Err(error) => parsed.error(parsed.lines.of("resources.cpus_per_task"), "ncpus", error),
        }
    }

    let resources = &mut parsed.spec.resources;
    resources.accelerator = take_accelerator(&mut request);
    resources.nodes = Some(request.count);
    resources.tasks_per_node = request.tasks;
    resources.memory = request.memory;
    parsed.spec.placement.labels = request.labels;

    for (name, value) in request.native {
        warn_of_typo(name.trim_start_matches(CHUNK_PREFIX), line, parsed);
        set_native(parsed, line.unwrap_or(1), &name, value);
    }
}

/// Returns the requested accelerator, and removes the labels that describe it.
///
/// Only `fpga_runtime` asks for an FPGA. An `fpga_compile` node is labelled with a board that it does not have.
fn take_accelerator(request: &mut NodeRequest) -> Option<AcceleratorRequest> {
    let wants_fpga = request.labels.remove("fpga_runtime").is_some();
    let wants_gpu = request.gpus > 0 || request.labels.contains_key("gpu");
    request.labels.retain(|name, value| name != "gpu" || value != "true");
    if !wants_fpga && !wants_gpu {
        return None;
    }

    let known_devices = request.labels.iter().rev().filter_map(|(label, value)| {
        let name = if value == "true" { label } else { value };
        let device = Device::from_known_name(name)?;
        ((device.kind == AcceleratorKind::Fpga) == wants_fpga).then(|| (label.clone(), name.clone(), device))
    });
    // A resource such as `gpu_type` wins over other labels, because a rack can be called `a10` too.
    let accelerator = match known_devices.max_by_key(|(label, ..)| values::is_gpu_type_resource(label)) {
        Some((label, name, device)) => {
            request.labels.remove(&label);
            AcceleratorRequest {
                site_name: (!wants_fpga).then_some(name),
                ..AcceleratorRequest::for_device(device)
            }
        }
        None => {
            let kind = if wants_fpga { AcceleratorKind::Fpga } else { AcceleratorKind::Gpu };
            AcceleratorRequest { kind: Some(kind), ..AcceleratorRequest::default() }
        }
    };
    Some(AcceleratorRequest { count: Some(request.gpus.max(1)), ..accelerator })
}
