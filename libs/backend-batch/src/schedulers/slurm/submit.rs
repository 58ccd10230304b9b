//! Builds the options of `sbatch`.

use tolvo_backend::Launch;
use tolvo_formats::slurm;
use tolvo_model::{
    ByteSize, ClusterKind, Cpus, JobSpec, OptionValue, Options, Resources, identity::RunAs,
    record::Assignment,
};

use crate::{job_options::native_options, time::format_time_limit};

/// Returns the options of `sbatch`. They are all arguments, so no value can start a new `#SBATCH` line.
pub(super) fn options(launch: &Launch) -> Vec<String> {
    let spec = &launch.job.spec;
    let assignment = &launch.assignment;
    let mut native = native_options(launch, ClusterKind::Slurm);
    require_features(&mut native, &assignment.address.features);
    let request = Request { spec, resources: spec.layout_on(assignment.granted.nodes), native, assignment };

    // The native options come first, so that Tolvo's override them.
    let mut options = request.native_arguments();
    options.extend([
        "--parsable".to_owned(),
        format!("--job-name={}", launch.name),
        format!("--comment=tolvo:{}", launch.job.key()),
        "--open-mode=append".to_owned(),
    ]);
    if spec.is_retried() {
        options.push("--no-requeue".to_owned());
    }
    if let Some(partition) = &assignment.address.queue {
        options.push(format!("--partition={partition}"));
    }
    if let RunAs::Unix { account: Some(account), .. } = &assignment.access {
        options.push(format!("--account={account}"));
    }

    options.extend(request.cpu_options());
    options.extend(request.device_options());
    options.extend(request.memory_option());
    options.extend(request.time_option());

    options.retain(|option| !assignment.site_options.omits(option_name(option)));
    options
}

/// Adds the pool's features to the constraint of the job or the site.
fn require_features(options: &mut Options, features: &[String]) {
    for feature in features {
        let constraint = match options.get("constraint").map(ToString::to_string) {
            None => feature.clone(),
            Some(own)
                if !own.contains(['|', '(', '[']) && own.split(['&', ',']).any(|name| name == feature) =>
            {
                own
            }
            // Slurm reads a constraint from left to right, so the last term applies to all that comes before it.
            Some(own) => format!("{own}&{feature}"),
        };
        options.insert("constraint".to_owned(), OptionValue::Text(constraint));
    }
}

/// Returns the name in `--NAME` or `--NAME=VALUE`.
fn option_name(option: &str) -> &str {
    option.trim_start_matches('-').split('=').next().unwrap_or_default()
}

/// What a job has asked for, and what it was granted.
struct Request<'a> {
    spec: &'a JobSpec,
    /// The job's resources on the number of nodes that it was granted.
    resources: Resources,
    native: Options,
    assignment: &'a Assignment,
}

impl Request<'_> {
    /// Whether to send a resource, given the job's own request for it. If a script that was imported from Slurm does not
    /// ask for a resource, Slurm applies its own default, as it would for `sbatch`.
    fn should_send<T>(&self, requested: Option<T>) -> bool {
        requested.is_some() || self.spec.imported_from != Some(ClusterKind::Slurm)
    }

    /// Whether the job's script used this option to ask for a resource. The resource is then sent in the same form.
    fn was_requested_with(&self, option: &str) -> bool {
        self.native.get(option) == Some(&OptionValue::ON)
    }

    /// Whether the site wants this form in place of Tolvo's usual one.
    fn site_prefers(&self, option: &str) -> bool {
        self.assignment.site_options.options.contains_key(option)
    }

    fn cpus_per_node(&self) -> u64 {
        self.assignment.cpus_per_task.times(self.resources.tasks_per_node()).rounded_up()
    }

    /// Returns the devices to ask for on each node. A job that has its nodes to itself is granted more than that.
    fn devices_per_node(&self) -> Option<u32> {
        Some(self.resources.accelerator.as_ref()?.count())
    }

    fn native_arguments(&self) -> Vec<String> {
        // If Tolvo retries the job, Slurm must not requeue it as well.
        let conflicts_with_retry = |name: &str| self.spec.is_retried() && name.ends_with("requeue");
        let sent = self.native.iter().filter(|(name, _)| !conflicts_with_retry(name));
        sent.flat_map(|(name, value)| slurm::arguments(name, value)).collect()
    }

    /// The number of nodes is always fixed, because quotas and usage count what the job has on each.
    fn cpu_options(&self) -> Vec<String> {
        let requested = &self.resources;
        let nodes = self.assignment.granted.nodes;
        let tasks_per_node = requested.tasks_per_node();
        let cpus_per_gpu = self.cpus_per_gpu();

        let mut options = Vec::new();
        if let Some(cpus) = cpus_per_gpu {
            options.push(format!("--cpus-per-gpu={cpus}"));
        }
        options.push(format!("--nodes={nodes}"));
        if self.should_send(requested.tasks_per_node) {
            let tasks =
                self.spec.total_tasks().map_or(u64::from(tasks_per_node) * u64::from(nodes), u64::from);
            options.push(format!("--ntasks={tasks}"));
        }
        if self.was_requested_with("ntasks-per-node") || self.assignment.ranks > 1 {
            options.push(format!("--ntasks-per-node={tasks_per_node}"));
        }
        if cpus_per_gpu.is_none() && self.should_send(requested.cpus_per_task) {
            options.push(format!("--cpus-per-task={}", self.assignment.cpus_per_task.rounded_up()));
        }
        if requested.whole_cores {
            options.push("--threads-per-core=1".to_owned());
        }
        options
    }

    /// Returns the value for `--cpus-per-gpu`, if the job used that option and its CPUs divide evenly among its GPUs.
    fn cpus_per_gpu(&self) -> Option<u64> {
        let devices = u64::from(self.devices_per_node()?);
        let cpus = self.cpus_per_node();
        if self.was_requested_with("cpus-per-gpu") && cpus.is_multiple_of(devices) {
            cpus.checked_div(devices)
        } else {
            None
        }
    }

    /// The GRES type is sent whenever the assignment has one, because a partition does not determine the type.
    fn device_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        let mut gres = Vec::new();

        if let Some(resource) = &self.assignment.address.resource
            && let Some(count) = self.devices_per_node()
        {
            options = self.gpu_options(resource, count);
            if options.is_empty() {
                gres.push(format!("{resource}:{count}"));
            }
        }

        gres.extend(self.native.get("gres").map(ToString::to_string));
        if !gres.is_empty() {
            options.push(format!("--gres={}", gres.join(",")));
        }
        options
    }

    /// Asks for the GPUs with those of the `--gpus` options that the job's script used, or else that the site prefers.
    fn gpu_options(&self, resource: &str, gpus_per_node: u32) -> Vec<String> {
        // For the resource `gpu:a100` the prefix is `a100:`, and for a plain `gpu` it is empty.
        let resource = format!("{resource}:");
        let Some(type_prefix) = resource.strip_prefix("gpu:") else { return Vec::new() };

        let tasks = self.resources.tasks_per_node();
        let total = self.spec.total_gpus().filter(|_| !self.assignment.site_options.omits("gpus"));
        let per_node = self.was_requested_with("gpus-per-node").then_some(gpus_per_node);
        let per_task = gpus_per_node
            .checked_div(tasks)
            .filter(|_| gpus_per_node.is_multiple_of(tasks) && self.was_requested_with("gpus-per-task"));

        let has_own_form = total.or(per_node).or(per_task).is_some();
        let per_node =
            per_node.or((!has_own_form && self.site_prefers("gpus-per-node")).then_some(gpus_per_node));
        [("gpus", total), ("gpus-per-node", per_node), ("gpus-per-task", per_task)]
            .into_iter()
            .filter_map(|(option, count)| Some(format!("--{option}={type_prefix}{}", count?)))
            .collect()
    }

    fn memory_option(&self) -> Option<String> {
        let requested = self.resources.memory;
        let granted = &self.assignment.granted;
        let all_memory = self.assignment.address.takes_all_memory.then(|| "--mem=0".to_owned());
        let Some(granted_memory) = granted.memory else { return all_memory };
        let divided = |option: &str, memory: ByteSize, units: u64| {
            format!("--{option}={}M", memory.whole_mib().div_ceil(units.max(1)))
        };

        if let Some(memory) = requested {
            if self.was_requested_with("mem-per-cpu") {
                return Some(divided("mem-per-cpu", memory, self.cpus_per_node()));
            }
            if let Some(devices) = self.devices_per_node().filter(|_| self.was_requested_with("mem-per-gpu"))
            {
                return Some(divided("mem-per-gpu", memory, devices.into()));
            }
        } else if self.native.contains_key("mem") || self.has_amount_per_cpu() {
            // One of the job's native options already asks for memory.
            return None;
        }

        if !self.should_send(requested) {
            return None;
        }
        if self.site_prefers("mem-per-cpu") {
            // Slurm multiplies by the CPUs that it allocates, except for the threads that a job leaves idle.
            let allocated = granted.cpus.filter(|_| !self.resources.whole_cores).map(Cpus::rounded_up);
            return Some(divided("mem-per-cpu", granted_memory, allocated.unwrap_or(self.cpus_per_node())));
        }
        all_memory.or_else(|| Some(format!("--mem={}M", granted_memory.whole_mib())))
    }

    fn has_amount_per_cpu(&self) -> bool {
        self.native.get("mem-per-cpu").is_some_and(|value| *value != OptionValue::ON)
    }

    fn time_option(&self) -> Option<String> {
        let limit = self
            .assignment
            .granted
            .time
            .filter(|_| self.should_send(self.resources.time) && !self.assignment.address.omits_time)?;
        Some(format!("--time={}", format_time_limit(limit)))
    }
}
