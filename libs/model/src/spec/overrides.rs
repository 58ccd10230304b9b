//! Applies one spec on top of another, as command-line flags override a job file.

use super::{
    inputs::{Input, path_parts},
    job::JobSpec,
    layout_options,
    native::{KubernetesOptions, Native, OptionValue},
    placement::Placement,
    resources::Resources,
};
use crate::units::{ByteSize, Cpus};

/// Replaces the value in `slot` if a new one is given.
fn replace<T>(slot: &mut Option<T>, given: Option<T>) {
    if given.is_some() {
        *slot = given;
    }
}

/// Replaces `list` if the given list is not empty.
fn replace_list<T>(list: &mut Vec<T>, given: Vec<T>) {
    if !given.is_empty() {
        *list = given;
    }
}

/// Appends the given items that `list` does not have yet.
fn append_missing<T: PartialEq>(list: &mut Vec<T>, mut given: Vec<T>) {
    given.retain(|item| !list.contains(item));
    list.extend(given);
}

impl JobSpec {
    /// Replaces each field that `overrides` sets. Maps, volumes, inputs, checkpoints, outputs and ports are merged
    /// instead, and if this spec has a `command`, the given `args` are appended to it.
    pub fn override_with(&mut self, overrides: Self) {
        let Self {
            name,
            command,
            script,
            args,
            profile,
            image,
            modules,
            conda,
            requirements,
            conda_file,
            setup,
            bundle,
            workdir,
            env,
            secrets,
            volumes,
            inputs,
            checkpoint,
            resume,
            outputs,
            outputs_to,
            ports,
            notify,
            labels,
            resources,
            placement,
            priority,
            array,
            matrix,
            substitute,
            interactive,
            after,
            retry,
            native,
            imported_from,
        } = overrides;

        self.interactive |= interactive;
        self.substitute |= substitute;
        replace(&mut self.name, name);
        replace(&mut self.profile, profile);
        replace(&mut self.bundle, bundle);
        replace(&mut self.workdir, workdir);
        replace(&mut self.requirements, requirements);
        replace(&mut self.conda_file, conda_file);
        replace(&mut self.setup, setup);
        replace(&mut self.resume, resume);
        replace(&mut self.outputs_to, outputs_to);
        append_missing(&mut self.checkpoint, checkpoint);
        self.override_inputs(inputs);
        replace(&mut self.notify, notify);
        replace(&mut self.priority, priority);
        replace_list(&mut self.modules, modules);
        replace_list(&mut self.after, after);
        append_missing(&mut self.volumes, volumes);
        append_missing(&mut self.outputs, outputs);
        append_missing(&mut self.ports, ports);
        self.labels.extend(labels);
        self.placement.override_with(placement);

        // The meaning of `args` depends on where the original spec came from, so that is replaced afterwards.
        self.override_program(command, script, args);
        replace(&mut self.imported_from, imported_from);

        // A job has an image or a conda environment, so giving either replaces both.
        if image.is_some() || conda.is_some() {
            self.image = image;
            self.conda = conda;
        }

        if let Some(given) = array {
            let array = self.array.get_or_insert_default();
            if given.indices.is_some() {
                array.indices = given.indices;
                array.part_of = given.part_of;
            }
            replace(&mut array.max_parallel, given.max_parallel);
            replace(&mut array.workers, given.workers);
            replace(&mut array.worker_time, given.worker_time);
        }
        if let Some(given) = retry {
            let retry = self.retry.get_or_insert_default();
            replace(&mut retry.max, given.max);
            replace_list(&mut retry.when, given.when);
        }

        // A variable is in only one of `env`, `matrix` and `secrets`: the one that it was last given in.
        let is_given =
            |name: &String| env.contains_key(name) || matrix.contains_key(name) || secrets.contains_key(name);
        self.env.retain(|name, _| !is_given(name));
        self.matrix.retain(|name, _| !is_given(name));
        self.secrets.retain(|name, _| !is_given(name));
        self.env.extend(env);
        self.matrix.extend(matrix);
        self.secrets.extend(secrets);

        self.native.remove_qualifiers_of(&resources);
        self.native.override_with(native);
        let original_resources = self.resources.clone();
        self.resources.override_with(resources.clone());
        self.rescale_per_unit_amounts(&original_resources, &resources);
    }

    /// A given input replaces those with the same path, and the dependencies that only they needed.
    fn override_inputs(&mut self, given: Vec<Input>) {
        let is_replaced =
            |own: &mut Input| given.iter().any(|new| path_parts(&new.path) == path_parts(&own.path));
        let replaced: Vec<Input> = self.inputs.extract_if(.., is_replaced).collect();
        self.inputs.extend(given);

        let reads = |inputs: &[Input], job: &str| inputs.iter().any(|input| input.from.job() == Some(job));
        self.after
            .retain(|dependency| !reads(&replaced, &dependency.job) || reads(&self.inputs, &dependency.job));
    }

    fn override_program(&mut self, command: Vec<String>, script: Option<String>, args: Vec<String>) {
        let runs_entrypoint = self.command.is_empty() && self.imported_from.is_some();

        if !command.is_empty() || script.is_some() {
            self.command = command;
            self.script = script;
            self.args = args;
        } else if self.script.is_some() || runs_entrypoint {
            replace_list(&mut self.args, args);
        } else {
            self.command.extend(args);
        }
    }

    /// Scales the amounts that a batch script requested per task, CPU or GPU, after the `given` overrides have changed
    /// the number of those units from what it was in `original`.
    fn rescale_per_unit_amounts(&mut self, original: &Resources, given: &Resources) {
        let is_per_unit = |option| self.native.is_requested_per_unit(option);
        let resources = &mut self.resources;
        let old = UnitCounts::of(original);

        // Each step can change the counts that the next one depends on.
        if is_per_unit("gpus-per-task") && given.accelerator.is_none() {
            let devices = rescale(old.devices, old.tasks, UnitCounts::of(resources).tasks);
            if let Some(request) = &mut resources.accelerator {
                replace(&mut request.count, devices.try_into().ok());
            }
        }

        let new = UnitCounts::of(resources);
        let has_changed = new.devices != old.devices || new.tasks != old.tasks;
        if is_per_unit("cpus-per-gpu") && given.cpus_per_task.is_none() && has_changed {
            let per_task = rescale(old.cpus, old.devices, new.devices).div_ceil(new.tasks.max(1));
            resources.cpus_per_task =
                Some(Cpus::from_millis(per_task.saturating_mul(1000)).clamp(Cpus::ONE, Cpus::MAX));
        }

        let new = UnitCounts::of(resources);
        for (option, old_units, new_units) in
            [("mem-per-cpu", old.cpus, new.cpus), ("mem-per-gpu", old.devices, new.devices)]
        {
            if is_per_unit(option)
                && old_units != new_units
                && let Some(memory) = &mut resources.memory
            {
                *memory = ByteSize::from_bytes(rescale(memory.bytes(), old_units, new_units));
            }
        }
    }
}

/// How many of each unit a job requests on one node.
struct UnitCounts {
    tasks: u64,
    devices: u64,
    cpus: u64,
}

impl UnitCounts {
    fn of(resources: &Resources) -> Self {
        let tasks = u64::from(resources.tasks_per_node());
        Self {
            tasks,
            devices: resources.accelerator.as_ref().map_or(1, |request| request.count().into()),
            cpus: resources.cpus_per_task.unwrap_or(Cpus::ONE).rounded_up().saturating_mul(tasks),
        }
    }
}

/// The amount for `new_units`, given the `amount` for `old_units`.
fn rescale(amount: u64, old_units: u64, new_units: u64) -> u64 {
    (amount / old_units.max(1)).saturating_mul(new_units)
}

impl Resources {
    fn override_with(&mut self, overrides: Self) {
        let Self { accelerator, nodes, tasks_per_node, cpus_per_task, whole_cores, memory, time } = overrides;

        // A request that gives only a count or a memory size adjusts the original request. Any other replaces it.
        match (&mut self.accelerator, accelerator) {
            (Some(own), Some(given)) if !given.names_hardware() => {
                replace(&mut own.min_memory, given.min_memory);
                replace(&mut own.count, given.count);
            }
            (own, given) => replace(own, given),
        }

        // A new number of CPUs counts logical CPUs, even if the job file counted whole cores.
        self.whole_cores = whole_cores || (self.whole_cores && cpus_per_task.is_none());
        replace(&mut self.nodes, nodes);
        replace(&mut self.tasks_per_node, tasks_per_node);
        replace(&mut self.cpus_per_task, cpus_per_task);
        replace(&mut self.memory, memory);
        replace(&mut self.time, time);
    }
}

impl Placement {
    fn override_with(&mut self, overrides: Self) {
        let Self { clusters, pools, scheduler, queue, labels, on_site } = overrides;

        self.on_site |= on_site;
        replace_list(&mut self.clusters, clusters);
        // A pool has one queue, so naming either replaces both.
        if !pools.is_empty() || queue.is_some() {
            self.pools = pools;
            self.queue = queue;
        }
        replace(&mut self.scheduler, scheduler);
        self.labels.extend(labels);
    }
}

impl Native {
    fn override_with(&mut self, overrides: Self) {
        let Self { slurm, pbs, kubernetes } = overrides;

        for (own, given) in [(&mut self.slurm, slurm), (&mut self.pbs, pbs)] {
            if let Some(given) = given {
                own.get_or_insert_default().extend(given);
            }
        }
        if let Some(given) = kubernetes {
            self.kubernetes.get_or_insert_default().override_with(*given);
        }
    }

    /// Removes the settings that say how the job file's own CPUs and memory were meant, where `new` replaces those amounts.
    fn remove_qualifiers_of(&mut self, new: &Resources) {
        if let (Some(options), Some(_)) = (&mut self.slurm, new.memory) {
            options.retain(|name, _| !matches!(name.as_str(), "mem" | "mem-per-cpu" | "mem-per-gpu"));
        }
        self.remove_layout_replaced_by(new);
        if let Some(options) = &mut self.kubernetes {
            let is_new = |name: &str| {
                (name == "cpu" && new.cpus_per_task.is_some()) || (name == "memory" && new.memory.is_some())
            };
            options.requests.retain(|name, _| !is_new(name));
            options.unlimited.retain(|name| !is_new(name));
        }
    }

    /// Removes a script's totals and its range of nodes, where `new` gives the counts that they were divided into.
    fn remove_layout_replaced_by(&mut self, new: &Resources) {
        let has_new_layout = new.nodes.is_some() || new.tasks_per_node.is_some();
        if let Some(options) = &mut self.slurm {
            if has_new_layout {
                options.retain(|name, _| {
                    !matches!(name.as_str(), layout_options::NODES | layout_options::TASKS)
                });
            }
            if let Some(gpus) = options.get_mut(layout_options::GPUS)
                && (has_new_layout || new.accelerator.is_some())
            {
                *gpus = OptionValue::ON;
            }
        }
        if let Some(options) = self.pbs.as_mut().filter(|_| has_new_layout) {
            options.remove(layout_options::PROCESSORS);
        }
    }
}

impl KubernetesOptions {
    fn override_with(&mut self, given: Self) {
        self.host_network |= given.host_network;
        self.host_ipc |= given.host_ipc;
        replace(&mut self.namespace, given.namespace);
        replace(&mut self.operator, given.operator);
        self.claims.extend(given.claims);
        self.capabilities.extend(given.capabilities);
        self.extra.extend(given.extra);
        self.requests.extend(given.requests);
        self.unlimited.extend(given.unlimited);
        self.labels.extend(given.labels);
        self.annotations.extend(given.annotations);
        self.expand.extend(given.expand);
        self.pod.extend(given.pod);
        self.container.extend(given.container);
        self.config_maps.extend(given.config_maps);
        self.secrets.extend(given.secrets);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn overridden(spec: Value, overrides: Value) -> Value {
        let mut spec: JobSpec = serde_json::from_value(spec).unwrap();
        spec.override_with(serde_json::from_value(overrides).unwrap());
        json!(spec)
    }

    #[test]
    fn overrides_replace_only_the_fields_that_they_set() {
        let file = json!({
            "script": "true", "env": {"A": "1", "B": "1"}, "placement": {"queue": "gpu"},
            "resources": {"accelerator": {"model": "a100"}, "cpus_per_task": 4, "whole_cores": true, "time": "1h"},
            "native": {"slurm": {"mem": "0", "qos": "low"}},
        });
        let flags = json!({
            "args": ["x"], "env": {"B": "2"}, "placement": {"pools": ["prod80"]},
            "resources": {"accelerator": {"min_memory": "80Gi"}, "cpus_per_task": 4, "memory": "1Gi"},
        });
        let expected = json!({
            "script": "true", "args": ["x"], "env": {"A": "1", "B": "2"}, "placement": {"pools": ["prod80"]},
            "resources": {"accelerator": {"model": "a100", "min_memory": "80Gi"}, "cpus_per_task": 4, "memory": "1Gi", "time": "1h"},
            "native": {"slurm": {"qos": "low"}},
        });
        assert_eq!(overridden(file.clone(), flags), expected);
        assert_eq!(overridden(file.clone(), json!({})), file);
    }

    #[test]
    fn per_unit_amounts_scale_with_the_number_of_units() {
        let native = json!({"slurm": {"gpus-per-task": true, "cpus-per-gpu": true, "mem-per-cpu": true}});
        let file = json!({"resources": {"accelerator": {"count": 2}, "tasks_per_node": 2, "cpus_per_task": 8, "memory": "16Gi"}, "native": native});
        let resources = |flags| overridden(file.clone(), json!({"resources": flags}))["resources"].take();
        assert_eq!(
            resources(json!({"tasks_per_node": 4})),
            json!({"accelerator": {"count": 4}, "tasks_per_node": 4, "cpus_per_task": 8, "memory": "32Gi"})
        );
        assert_eq!(resources(json!({"accelerator": {"count": 4}}))["cpus_per_task"], 16);
        assert_eq!(resources(json!({"cpus_per_task": 1}))["memory"], "2Gi");
    }

    #[test]
    fn arguments_are_appended_to_the_command_or_become_it() {
        assert_eq!(
            overridden(json!({"command": ["a"]}), json!({"args": ["b"]})),
            json!({"command": ["a", "b"]})
        );
        assert_eq!(overridden(json!({}), json!({"args": ["b"]})), json!({"command": ["b"]}));
    }
}
