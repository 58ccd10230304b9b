//! Computes the resources of one node from options that count for a job, a node, a task or a device.

use tolvo_model::{AcceleratorKind, AcceleratorRequest, Cpus, OptionValue, spec::NodeCounts};

use super::{
    directives::{ScriptOption, ScriptOptions},
    layout::{self, Totals},
    options::is_resource_form,
    values,
};
use crate::{parsed_job::ParsedJob, script};

const NO_GPU_REQUESTED: &str = "the script asks for no GPU";

/// Fills in `resources`. The order matters, because each step uses the counts that earlier steps have set.
pub(super) fn read(options: &ScriptOptions, parsed: &mut ParsedJob) {
    let mut reader = ResourceReader { options, parsed };
    let devices_per_task = reader.read_per_task_options();
    let tasks = reader.read_nodes_and_tasks(devices_per_task.as_ref().map(|(_, request)| request.count()));
    reader.read_accelerator(devices_per_task);
    let gpus = reader.gpu_count_of("gpus");
    layout::record(options, Totals { tasks, gpus }, reader.parsed);
    reader.read_cpus();
    reader.read_threads();
    reader.read_memory();
    reader.read_time();
}

struct ResourceReader<'a> {
    options: &'a ScriptOptions,
    parsed: &'a mut ParsedJob,
}

/// A value, with the option that it came from.
type Sourced<'a, T> = (&'a ScriptOption, T);

impl<'a> ResourceReader<'a> {
    /// Parses the option `name`, if the script has it. An invalid value is recorded as an error.
    fn parse<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<Sourced<'a, T>> {
        let option = self.options.get(name)?;
        let value = option.ok_or_reject(self.parsed, parse(option.text()))?;
        Some((option, value))
    }

    fn parse_count(&mut self, name: &str) -> Option<Sourced<'a, u32>> {
        self.parse(name, script::parse_count)
    }

    fn parse_gpus(&mut self, name: &str) -> Option<Sourced<'a, AcceleratorRequest>> {
        self.parse(name, |text| values::devices(AcceleratorKind::Gpu, text))
    }

    fn tasks_per_node(&self) -> u32 {
        self.parsed.spec.resources.tasks_per_node()
    }

    fn devices_per_node(&self) -> Option<u32> {
        self.parsed.spec.resources.accelerator.as_ref().map(AcceleratorRequest::count)
    }

    fn set_tasks_per_node(&mut self, option: &ScriptOption, tasks: u32) {
        self.parsed.spec.resources.tasks_per_node = Some(tasks);
        self.parsed.lines.insert("resources.tasks_per_node", option.line);
    }

    fn set_cpus_per_task(&mut self, option: &ScriptOption, cpus: u32) {
        self.parsed.spec.resources.cpus_per_task =
            option.ok_or_reject(self.parsed, Cpus::try_from(f64::from(cpus)));
        self.parsed.lines.insert("resources.cpus_per_task", option.line);
    }

    /// Returns the largest share of `total` that a node gets.
    fn divide_among_nodes(&self, total: u32) -> u32 {
        total.div_ceil(self.parsed.spec.resources.nodes())
    }

    /// Parses `--nodes`. Of several numbers, the result is the first that is at least `needed`, or else the largest.
    fn parse_nodes(&mut self, needed: u32) -> Option<Sourced<'a, u32>> {
        let (option, counts) = self.parse("nodes", |text| {
            text.parse::<NodeCounts>()
                .map_err(|_| script::invalid_value(text, "a number of nodes such as `2` or `2-4`"))
        })?;
        let nodes = counts.at_least(needed).unwrap_or(counts.largest());
        if counts.at_least(1) < Some(counts.largest()) {
            let message =
                format!("`--nodes={}` gives the job the fewest nodes that it fits on", option.text());
            self.parsed.warn_changed(option.line, message);
        }
        Some((option, nodes))
    }

    /// Returns the number of GPUs that an option such as `--gpus` gives. Its errors are reported where it is read.
    fn gpu_count_of(&self, name: &str) -> Option<Sourced<'a, u32>> {
        let option = self.options.get(name)?;
        Some((option, gpu_count(option.text())?))
    }

    /// Derives the number of nodes from the GPUs of the whole job and the GPUs of each node.
    fn nodes_implied_by_gpus(&self) -> Option<Sourced<'a, u32>> {
        let from_gres = || {
            self.options.get("gres")?.text().split(',').find_map(|gres| gpu_count(gres.strip_prefix("gpu:")?))
        };
        let (option, total) = self.gpu_count_of("gpus")?;
        let per_node = self.gpu_count_of("gpus-per-node").map(|(_, count)| count).or_else(from_gres)?;
        Some((option, total.div_ceil(per_node)))
    }

    /// Returns the tasks of the whole job, if the script gives them or its GPUs imply them.
    fn read_nodes_and_tasks(&mut self, gpus_per_task: Option<u32>) -> Option<Sourced<'a, u32>> {
        let max_per_node = self.parse_count("ntasks-per-node");
        let total_tasks = self.parse_count("ntasks").or_else(|| {
            let (option, gpus) = self.gpu_count_of("gpus").filter(|_| max_per_node.is_none())?;
            Some((option, gpus.checked_div(gpus_per_task?)?.max(1)))
        });
        self.read_nodes(total_tasks, max_per_node);

        let (source, tasks) =
            total_tasks.map(|(option, total)| (option, self.divide_among_nodes(total))).or(max_per_node)?;
        self.set_tasks_per_node(source, tasks);

        match max_per_node {
            Some((option, max)) if max < tasks => {
                option.reject(self.parsed, format_args!("is {max}, but --ntasks puts {tasks} on each node"));
            }
            Some((option, _)) => option.set_native(self.parsed, OptionValue::ON),
            None => {}
        }
        total_tasks
    }

    fn read_nodes(&mut self, total_tasks: Option<Sourced<'a, u32>>, max_per_node: Option<Sourced<'a, u32>>) {
        let implied_by_tasks = total_tasks
            .zip(max_per_node)
            .map(|((option, total), (_, per_node))| (option, total.div_ceil(per_node)));
        let listed = self
            .options
            .get("nodelist")
            .and_then(|option| Some((option, values::host_count(option.text())?)));
        // With `--nodes`, recent releases of Slurm choose that many of the listed nodes.
        let listed = listed.filter(|_| !self.options.contains_key("nodes"));
        let implied = [implied_by_tasks, self.nodes_implied_by_gpus(), listed].into_iter().flatten();
        let implied = implied.max_by_key(|(_, nodes)| *nodes);

        let nodes = match self.parse_nodes(implied.map_or(1, |(_, nodes)| nodes)) {
            // A job has no more nodes than tasks.
            Some((option, nodes)) => Some((option, total_tasks.map_or(nodes, |(_, total)| nodes.min(total)))),
            None => implied,
        };
        self.parsed.spec.resources.nodes = Some(nodes.map_or(1, |(_, count)| count));
        if let Some((option, _)) = nodes {
            self.parsed.lines.insert("resources.nodes", option.line);
        }
    }

    /// Returns the devices for each task. If `--tres-per-task` gives CPUs, they are set too.
    fn read_per_task_options(&mut self) -> Option<Sourced<'a, AcceleratorRequest>> {
        let mut devices = self.parse_gpus("gpus-per-task");
        let Some(option) = self.options.get("tres-per-task") else { return devices };

        for item in option.text().split(',') {
            let resource = values::strip_gres_prefix(item).replace('=', ":");
            match (resource.split_once(':'), values::accelerator_kind(&resource)) {
                (Some(("cpu", count)), _) => {
                    if let Some(cpus) = option.ok_or_reject(self.parsed, script::parse_count(count)) {
                        self.set_cpus_per_task(option, cpus);
                    }
                }
                (Some((_, amount)), Some(kind)) => {
                    let request = option.ok_or_reject(self.parsed, values::devices(kind, amount));
                    devices = request.map(|request| (option, request));
                }
                _ => {
                    let reason = "only CPUs and accelerators are read from this option";
                    self.parsed.warn_ignored(option.line, format_args!("{option}={item}"), reason);
                }
            }
        }
        devices
    }

    /// Returns the accelerators that `--gres` lists. Its other items are stored under `native`.
    fn read_gres(&mut self) -> Vec<Sourced<'a, AcceleratorRequest>> {
        let Some(option) =
            self.options.get("gres").filter(|option| !option.text().eq_ignore_ascii_case("none"))
        else {
            return Vec::new();
        };

        let mut requests = Vec::new();
        let mut other_items = Vec::new();
        for item in option.text().split(',').map(values::strip_gres_prefix) {
            if item.contains(['=', '$']) {
                option.reject(
                    self.parsed,
                    script::invalid_value(item, "a form such as `gpu:2` or `gpu:a100:2`"),
                );
            } else if let Some(kind) = values::accelerator_kind(item) {
                let amount = item.split_once(':').map_or("1", |(_, amount)| amount);
                let request = option.ok_or_reject(self.parsed, values::devices(kind, amount));
                requests.extend(request.map(|request| (option, request)));
            } else {
                other_items.push(item);
            }
        }

        if !other_items.is_empty() {
            option.set_native(self.parsed, other_items.join(",").as_str().into());
        }
        requests
    }

    /// Returns the requests that do not depend on the number of tasks, each converted to a count for one node.
    fn read_node_devices(&mut self) -> Vec<Sourced<'a, AcceleratorRequest>> {
        let mut requests = self.read_gres();
        if let Some((option, request)) = self.parse_gpus("gpus") {
            let nodes = self.parsed.spec.resources.nodes();
            if (1..nodes).contains(&request.count()) {
                option.reject(self.parsed, format_args!("gives fewer GPUs than the job's {nodes} nodes"));
            }
            let count = self.divide_among_nodes(request.count());
            requests.push((option, with_count(request, count)));
        }
        requests.extend(self.parse_gpus("gpus-per-node"));

        if let Some((option, request)) = self.parse_gpus("gpus-per-socket") {
            match self.parse_count("sockets-per-node") {
                Some((_, sockets)) => {
                    let count = request.count().saturating_mul(sockets);
                    requests.push((option, with_count(request, count)));
                }
                None => option.reject(self.parsed, "needs --sockets-per-node"),
            }
        }
        requests
    }

    fn read_accelerator(&mut self, devices_per_task: Option<Sourced<'a, AcceleratorRequest>>) {
        let mut requests = self.read_node_devices();
        let node_devices = requests.iter().map(|(_, request)| request.count()).max();

        if let Some((option, tasks_per_gpu)) = self.parse_count("ntasks-per-gpu") {
            match node_devices {
                Some(devices) => self.set_tasks_per_node(option, devices.saturating_mul(tasks_per_gpu)),
                None => {
                    let count = self.tasks_per_node().div_ceil(tasks_per_gpu);
                    requests.push((option, with_count(AcceleratorRequest::default(), count)));
                }
            }
        }

        if let Some((option, request)) = devices_per_task.filter(|(_, request)| request.count() > 0) {
            if self.parsed.spec.resources.tasks_per_node.is_none()
                && let Some(devices) = node_devices
            {
                self.set_tasks_per_node(option, (devices / request.count()).max(1));
            }
            let count = request.count().saturating_mul(self.tasks_per_node());
            requests.push((option, with_count(request, count)));
        }

        requests.retain(|(_, request)| request.count() > 0);
        self.merge_device_requests(&requests);
    }

    /// Sets the accelerator. The largest count wins, and any of the options may name the type.
    fn merge_device_requests(&mut self, requests: &[Sourced<'a, AcceleratorRequest>]) {
        let Some((largest_option, largest)) = requests.iter().max_by_key(|(_, request)| request.count())
        else {
            return;
        };
        let typed = || requests.iter().filter(|(_, request)| request.site_name.is_some());
        let chosen = typed().next().map_or(largest, |(_, request)| request);

        let other_type = typed().find(|(_, request)| request.site_name != chosen.site_name);
        let other_kind = requests.iter().find(|(_, request)| request.kind() != chosen.kind());
        if let Some((option, _)) = other_type.or(other_kind) {
            option.reject(self.parsed, values::SEVERAL_ACCELERATOR_TYPES);
            return;
        }

        self.parsed.spec.resources.accelerator =
            Some(AcceleratorRequest { count: largest.count, ..chosen.clone() });
        self.parsed.lines.insert("resources.accelerator", largest_option.line);
        for (option, request) in requests {
            if is_resource_form(option.definition.name) && request.count == largest.count {
                option.set_native(self.parsed, OptionValue::ON);
            }
        }
    }

    fn read_cpus(&mut self) {
        let per_task = self.parse_count("cpus-per-task");
        let per_gpu = self.parse_count("cpus-per-gpu");
        match (per_task, per_gpu) {
            (Some(_), Some((option, _))) => {
                option.reject(self.parsed, "cannot be given together with --cpus-per-task")
            }
            (Some((option, cpus)), None) => self.set_cpus_per_task(option, cpus),
            (None, Some((option, cpus))) => match self.devices_per_node() {
                Some(devices) => {
                    let node_cpus = cpus.saturating_mul(devices);
                    self.set_cpus_per_task(option, node_cpus.div_ceil(self.tasks_per_node().max(1)));
                    option.set_native(self.parsed, OptionValue::ON);
                }
                None => self.parsed.warn_ignored(option.line, option, NO_GPU_REQUESTED),
            },
            (None, None) => {}
        }
    }

    fn read_threads(&mut self) {
        let hint = self.parse("hint", hint_asks_for_whole_cores);
        if let Some((option, _)) = hint
            && option.text().contains("memory_bound")
        {
            let message =
                "`--hint=memory_bound` is read as one thread on each core, with no limit for each socket";
            self.parsed.warn_changed(option.line, message);
        }

        let whole_cores =
            self.parse_count("threads-per-core").map(|(option, threads)| (option, threads == 1)).or(hint);
        if let Some((option, true)) = whole_cores {
            self.parsed.spec.resources.whole_cores = true;
            self.parsed.lines.insert("resources.whole_cores", option.line);

            // `whole_cores` says the same as `--threads-per-core=1`.
            let native = &mut self.parsed.spec.native.slurm;
            if let Some(options) = native {
                options.remove("threads-per-core");
            }
            native.take_if(|options| options.is_empty());
        }
    }

    fn read_memory(&mut self) {
        let mut amounts = ["mem", "mem-per-cpu", "mem-per-gpu"]
            .map(|name| self.parse(name, values::memory))
            .into_iter()
            .flatten();
        let Some((option, amount)) = amounts.next() else { return };
        if let Some((second, _)) = amounts.next() {
            second.reject(
                self.parsed,
                format_args!("cannot be given together with {option}, on line {}", option.line),
            );
            return;
        }

        let name = option.definition.name;
        let multiplier = match name {
            "mem" if amount.bytes() == 0 => return option.set_native(self.parsed, "0".into()),
            "mem" => 1,
            // The job gets a whole node, and only the cluster knows how many CPUs that has.
            "mem-per-cpu" if amount.bytes() == 0 || self.options.contains_key("exclusive") => {
                return option.set_native(self.parsed, option.text().into());
            }
            "mem-per-cpu" => {
                let cpus_per_task = self.parsed.spec.resources.cpus_per_task.unwrap_or(Cpus::ONE);
                cpus_per_task.times(self.tasks_per_node()).rounded_up()
            }
            _ => match self.devices_per_node() {
                Some(devices) => devices.into(),
                None => return self.parsed.warn_ignored(option.line, option, NO_GPU_REQUESTED),
            },
        };

        self.parsed.spec.resources.memory = Some(amount.times(multiplier));
        self.parsed.lines.insert("resources.memory", option.line);
        if name != "mem" {
            option.set_native(self.parsed, OptionValue::ON);
        }
    }

    fn read_time(&mut self) {
        let Some((option, time)) = self.parse("time", values::time_limit) else { return };
        self.parsed.spec.resources.time = time;
        self.parsed.lines.insert("resources.time", option.line);
        if time.is_none() {
            let message =
                format!("`--time={}` asks for no limit; the job gets the partition's default", option.text());
            self.parsed.warn_changed(option.line, message);
        }
    }
}

/// Parses `[TYPE:]COUNT`, and returns the count unless it is invalid or 0.
fn gpu_count(text: &str) -> Option<u32> {
    let request = values::devices(AcceleratorKind::Gpu, text).ok()?;
    Some(request.count()).filter(|count| *count > 0)
}

fn with_count(request: AcceleratorRequest, count: u32) -> AcceleratorRequest {
    AcceleratorRequest { count: Some(count), ..request }
}

/// Parses the list in `--hint`, in which the last item counts.
fn hint_asks_for_whole_cores(hints: &str) -> Result<bool, String> {
    const EXPECTED: &str = "a hint: `nomultithread`, `multithread`, `compute_bound` or `memory_bound`";
    hints.split(',').try_fold(false, |_, hint| match hint {
        "nomultithread" | "compute_bound" | "memory_bound" => Ok(true),
        "multithread" => Ok(false),
        _ => Err(script::invalid_value(hint, EXPECTED)),
    })
}
