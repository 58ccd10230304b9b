//! Writes the user's command and settings as assignments of quoted values, which the wrapper reads.

use std::time::Duration;

use tolvo_backend::{
    Launch, Layer, LayerKind,
    workers::{WORKER_SCRIPT, task_start_directory},
};
use tolvo_formats::streams::{PathPattern, PathSegment, Streams, path_safe};
use tolvo_model::{
    AcceleratorKind, ClusterKind, Device, JobSpec, PortName, Program, Vendor, VolumeName,
    schedulers::ArrayVariable, software::ImageFormat, spec::is_special_to_bash, volume::VolumeSource,
};

use super::{pyxis_image, quoting::quote};

const NVIDIA_GPU_FLAG: &str = "--nv";

/// Returns the contents of the file `task`, for a cluster of this `kind`.
pub(crate) fn task_file(launch: &Launch, kind: ClusterKind) -> String {
    let mut file = TaskFile::default();
    file.add_command(launch);
    file.add_streams(launch, kind);
    file.add_array(launch);
    file.set("ranks", &launch.assignment.ranks.to_string());
    file.set_flag("rendezvous", launch.needs_rendezvous());
    file.add_layers(launch);
    file.add_environment(launch, kind);
    file.add_built_environment(launch);
    file.add_container(launch);
    file.text
}

/// Returns what the file `task` of a worker has in addition, and nothing for any other launch.
pub(crate) fn worker_settings(launch: &Launch, idle_timeout: Duration) -> String {
    let mut file = TaskFile::default();
    if launch.job.spec.has_workers() {
        file.set("worker_script", WORKER_SCRIPT);
        file.set_list(
            "worker_arguments",
            &[task_start_directory(&launch.job.spec), idle_timeout.as_secs().to_string()],
        );
    }
    file.text
}

/// Returns the contents of the file `secrets`, which is empty if the job has none.
pub(crate) fn secrets_file(launch: &Launch) -> String {
    let secrets = launch.secrets.iter();
    secrets.map(|(name, value)| format!("export {name}={} || return\n", quote(value.reveal()))).collect()
}

/// Returns the user's script, which is empty if the job has a `command`.
pub(crate) fn user_script(spec: &JobSpec) -> &str {
    match spec.program() {
        Program::Script { text, .. } => text,
        Program::Command(_) | Program::Entrypoint { .. } => "",
    }
}

/// Returns the directory in which the job starts. It is absolute, or relative to the upload or else to the home.
pub(crate) fn workdir(spec: &JobSpec) -> String {
    path_for_cd(spec.workdir.as_deref().unwrap_or("~"))
}

/// A file of assignments to the wrapper's variables. Each name gets the prefix `tolvo_`.
#[derive(Default)]
struct TaskFile {
    text: String,
}

impl TaskFile {
    fn set(&mut self, name: &str, value: &str) {
        self.text.push_str(&format!("tolvo_{name}={}\n", quote(value)));
    }

    fn set_flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.set(name, "yes");
        }
    }

    fn set_list(&mut self, name: &str, values: &[String]) {
        let words: Vec<_> = values.iter().map(|value| quote(value)).collect();
        self.text.push_str(&format!("tolvo_{name}=({})\n", words.join(" ")));
    }

    fn set_list_unless_empty(&mut self, name: &str, values: &[String]) {
        if !values.is_empty() {
            self.set_list(name, values);
        }
    }

    fn add_command(&mut self, launch: &Launch) {
        let spec = &launch.job.spec;

        let mut variables = Vec::new();
        let mut special_variables = Vec::new();
        for (name, value) in launch.environment() {
            let list = if is_special_to_bash(name) { &mut special_variables } else { &mut variables };
            list.push(format!("{name}={value}"));
        }
        for volume in host_volumes(launch) {
            variables.push(format!("{}={}", volume.name.variable(), volume.path));
        }

        // The wrapper puts a script's path in front of its arguments.
        let (Program::Command(command)
        | Program::Entrypoint { args: command }
        | Program::Script { args: command, .. }) = spec.program();

        self.set("workdir", &workdir(spec));
        self.set_list("variables", &variables);
        self.set_list("special_variables", &special_variables);
        self.set_list("command", command);
    }

    /// Adds the files that an imported script has named for its input, output and errors.
    fn add_streams(&mut self, launch: &Launch, kind: ClusterKind) {
        let spec = &launch.job.spec;
        let given_name = spec.name.as_deref().filter(|name| !name.is_empty());
        let job_name = path_safe(given_name.unwrap_or(launch.name.as_str()));
        self.set("name", &job_name);

        let streams = Streams::of(spec, kind, spec.is_array().then_some(launch.task));
        for (stream, pattern) in
            [("input", &streams.input), ("output", &streams.output), ("error", &streams.error)]
        {
            if let Some(pattern) = pattern {
                self.set_list(stream, &pattern_pieces(pattern, &job_name));
            }
        }
        self.set_flag("append", streams.append);
    }

    fn add_array(&mut self, launch: &Launch) {
        let spec = &launch.job.spec;
        if !spec.is_array() {
            return;
        }
        self.set("array_id", &launch.array_id.to_string());
        let variables = spec.imported_from.map_or(&[][..], |kind| kind.descriptor().array_variables);
        if let Some((name, _)) = variables.iter().find(|(_, meaning)| *meaning == ArrayVariable::ArrayId) {
            self.set("array_id_variable", name);
        }
    }

    fn add_layers(&mut self, launch: &Launch) {
        let linked = launch.layers.iter().filter(|layer| layer.kind == LayerKind::Data);

        self.set_flag("has_work_directory", launch.job.spec.has_work_directory());
        if !launch.layers.is_empty() {
            self.set(
                "job",
                launch.job.origin.as_ref().map_or(&launch.job.id, |origin| &origin.job_id).as_str(),
            );
            self.set_list("layers", &launch.layers.iter().flat_map(Layer::describe).collect::<Vec<_>>());
        }
        self.set_list_unless_empty(
            "linked_entries",
            &linked.map(|layer| layer.entry().to_string()).collect::<Vec<_>>(),
        );
        if let Some(time) = launch.assignment.stop_time().filter(|_| launch.assignment.has_checkpoint) {
            self.set("stop_after", &time.whole_secs().to_string());
        }
    }

    fn add_built_environment(&mut self, launch: &Launch) {
        let Some(entry) = launch.environment_entry() else { return };
        self.set("environment_entry", entry.as_str());

        let variables = launch.build_variables().into_iter().map(|(name, value)| format!("{name}={value}"));
        self.set_list("build_variables", &variables.collect::<Vec<_>>());
        if let Some(upload) = launch.layers.iter().find(|layer| layer.kind == LayerKind::Upload) {
            self.set(
                "build_source",
                &format!("{}/files/{}", upload.entry(), launch.job.spec.path_from_top(".")),
            );
        }
    }

    fn add_environment(&mut self, launch: &Launch, kind: ClusterKind) {
        let spec = &launch.job.spec;
        let secret_names: Vec<String> = launch.secrets.keys().cloned().collect();
        let port_variables: Vec<String> = spec.ports.iter().map(PortName::variable).collect();

        self.set_flag("is_local", kind.descriptor().runs_on_gateway_host() && !spec.ports.is_empty());
        if let Some(conda) = &spec.conda {
            self.set("conda", conda);
        }
        self.set_flag("needs_terminal_environment", needs_terminal_environment(spec));
        if let Some(devices) = tolvo_backend::sampled_devices(&launch.assignment.granted) {
            self.set_list("sampled_devices", &devices);
        }
        self.set_list_unless_empty("modules", &spec.modules);
        self.set_list_unless_empty("secrets", &secret_names);
        self.set_list_unless_empty("ports", &port_variables);
        self.set_flag("has_other_nodes", !port_variables.is_empty() && launch.assignment.granted.nodes > 1);
        self.set_flag("forbids_exec", launch.assignment.has_ports_without_exec);
    }

    /// Adds the arguments for Apptainer and Pyxis, if the job has an image.
    fn add_container(&mut self, launch: &Launch) {
        let Some(image) = &launch.assignment.image else { return };
        let spec = &launch.job.spec;

        if spec.image_is_a_path() || image.contains("://") {
            self.set("image", image);
        } else {
            self.set("image", &format!("docker://{image}"));
        }

        let subcommand = if matches!(spec.program(), Program::Entrypoint { .. }) { "run" } else { "exec" };
        let accelerator = launch.assignment.granted.accelerator.as_ref();
        let gpu_flag = accelerator.and_then(|accelerator| apptainer_gpu_flag(&accelerator.device));
        let options: Vec<String> = [subcommand].into_iter().chain(gpu_flag).map(String::from).collect();
        self.set_list("image_options", &options);

        if spec.pyxis_can_run_image() {
            let is_squashfs = spec.image_format() == Some(ImageFormat::Squashfs);
            let name = if is_squashfs { image.clone() } else { pyxis_image::from_registry_name(image) };
            self.set("pyxis_image", &name);
            self.set_flag("prefers_pyxis", is_squashfs);
            self.set_flag("has_nvidia_gpu", gpu_flag == Some(NVIDIA_GPU_FLAG));
        }

        let bind =
            |volume: HostVolume| format!("{}:{}", if volume.read_only { "ro" } else { "rw" }, volume.path);
        let binds: Vec<String> = host_volumes(launch).map(bind).collect();
        self.set_list_unless_empty("binds", &binds);
    }
}

/// Whether the job needs an interactive login even under a scheduler that would give it a plain one. Its script may ask
/// for that with `qsub -V`, and tools such as conda are often set up only there.
fn needs_terminal_environment(spec: &JobSpec) -> bool {
    let uses_tools =
        !spec.modules.is_empty() || spec.conda.is_some() || spec.image.is_some() || spec.builds_environment();
    let export_option =
        |kind: ClusterKind| spec.native.option(kind, kind.descriptor().export_environment_option?);
    uses_tools || ClusterKind::ALL.iter().any(|kind| export_option(*kind).is_some())
}

/// A volume that is a directory on the cluster's nodes.
struct HostVolume<'a> {
    name: &'a VolumeName,
    path: &'a str,
    read_only: bool,
}

fn host_volumes(launch: &Launch) -> impl Iterator<Item = HostVolume<'_>> {
    launch.assignment.volumes.iter().filter_map(|(name, volume)| match &volume.source {
        VolumeSource::Path(path) => {
            Some(HostVolume { name, path: path.as_str(), read_only: volume.read_only })
        }
        VolumeSource::Claim(_) => None,
    })
}

/// Returns the flag that mounts the host's driver libraries. Other devices need only `/dev`, which is always mounted.
fn apptainer_gpu_flag(device: &Device) -> Option<&'static str> {
    match (device.kind, device.vendor) {
        (AcceleratorKind::Gpu, Some(Vendor::Amd)) => Some("--rocm"),
        (AcceleratorKind::Gpu, Some(Vendor::Nvidia) | None) => Some(NVIDIA_GPU_FLAG),
        _ => None,
    }
}

/// Converts a file name pattern to the arguments of the wrapper's `tolvo_expand_path`.
fn pattern_pieces(pattern: &PathPattern, job_name: &str) -> Vec<String> {
    let argument = |piece: &PathSegment| match piece {
        PathSegment::Text(text) => format!("text:{text}"),
        PathSegment::Name => format!("text:{job_name}"),
        PathSegment::Number(width) => format!("number:{width}"),
        PathSegment::Restarts(width) => format!("restarts:{width}"),
        PathSegment::ArrayId(width) => format!("array:{width}"),
        PathSegment::Id => "id".to_owned(),
        PathSegment::User => "user".to_owned(),
        PathSegment::Host => "host".to_owned(),
        PathSegment::Home => "home".to_owned(),
        PathSegment::UnlessDirectory(text) => format!("unless-directory:{text}"),
        PathSegment::InDirectory => "in-directory".to_owned(),
    };
    pattern.iter().map(argument).collect()
}

/// Converts a job's `workdir` to an argument for `cd`. The wrapper starts from the home directory, so `~` becomes `.`.
/// A leading `./` keeps `cd` from interpreting `-` or searching `CDPATH`.
fn path_for_cd(workdir: &str) -> String {
    if workdir == "~" {
        ".".to_owned()
    } else if workdir.starts_with('/') {
        workdir.to_owned()
    } else {
        format!("./{}", workdir.strip_prefix("~/").unwrap_or(workdir))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_tilde_is_special() {
        for (workdir, path) in
            [("~", "."), ("~/repo", "./repo"), ("-", "./-"), ("/a/~", "/a/~"), ("$HOME", "./$HOME")]
        {
            assert_eq!(path_for_cd(workdir), path);
        }
    }
}
