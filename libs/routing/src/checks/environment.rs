//! Checks what a job needs besides hardware: its image, software tools, volumes and namespace permissions.

use tolvo_model::{
    JobSpec, Reason, ReasonCode,
    identity::RunAs,
    policy::IdentityMapping,
    pool::ImageSupport,
    record::WorkClaim,
    software::{ImageFormat, NamespacePermission, Software},
};

use crate::evaluation::TargetPool;

/// A script reaches its pod in a ConfigMap, which holds at most 1 MiB including its other entries.
const MAX_POD_SCRIPT_KIB: usize = 1020;

/// Returns the image in the form that the pool's cluster takes, or `None` if the job runs without one.
pub(super) fn resolve_image(
    spec: &JobSpec,
    script_bytes: usize,
    target: &TargetPool,
) -> Result<Option<String>, Reason> {
    let default_image = match &target.pool.images {
        // A batch scheduler knows nothing of images, so the job wrapper runs them with Apptainer or Pyxis.
        ImageSupport::Unsupported => {
            return match missing_runtime(spec, target.software) {
                Some(message) => Err(Reason::new(ReasonCode::Image, message)),
                None => Ok(spec.image.clone()),
            };
        }
        ImageSupport::Required => None,
        ImageSupport::Default(image) => Some(image.as_str()),
    };
    resolve_pod_image(spec, script_bytes, default_image)
        .map(Some)
        .map_err(|message| Reason::new(ReasonCode::Image, message))
}

/// Says why a batch cluster with this software cannot run the job's image, if that is so.
fn missing_runtime(spec: &JobSpec, software: &Software) -> Option<&'static str> {
    let format = spec.image_format()?;
    if software.apptainer || (software.pyxis && spec.pyxis_can_run_image()) {
        None
    } else if !software.pyxis {
        Some("the pool cannot run a container image, because it has no Apptainer or Pyxis")
    } else if format == ImageFormat::Apptainer {
        Some(
            "the pool has only Pyxis, which runs images from a registry and `.sqsh` files, and this image is for Apptainer",
        )
    } else {
        Some("the pool has only Pyxis, which cannot run an image's own entrypoint; give the job a command")
    }
}

/// Returns the image of the job's pod, or a message that says why the job cannot run as a pod.
fn resolve_pod_image(
    spec: &JobSpec,
    script_bytes: usize,
    default_image: Option<&str>,
) -> Result<String, String> {
    let image = spec.image.as_deref().map(|image| image.trim_start_matches("docker://"));
    if spec.image_format().is_some_and(|format| format != ImageFormat::Registry) {
        return Err(
            "the pool runs only images from a registry, and this image is for Apptainer or Pyxis".to_owned()
        );
    }

    let has_relative_workdir = spec.workdir.as_ref().is_some_and(|workdir| !workdir.starts_with('/'));
    if has_relative_workdir && spec.bundle.is_none() {
        return Err("the pool runs containers, where the `workdir` field must be an absolute path".to_owned());
    }
    if script_bytes > MAX_POD_SCRIPT_KIB * 1024 {
        return Err(format!(
            "the pool runs containers, where a script may have up to {MAX_POD_SCRIPT_KIB} KiB"
        ));
    }

    match image.or(default_image) {
        Some(image) => Ok(image.to_owned()),
        None => Err("the pool runs only containers, and the job does not set the `image` field".to_owned()),
    }
}

/// Returns the job's requirements that the cluster does not meet. The image is checked separately.
/// `run_as` is `None` if the
/// job is not permitted on the cluster.
pub(super) fn check(spec: &JobSpec, target: &TargetPool, run_as: Option<&RunAs>) -> Vec<Reason> {
    let mut reasons = check_tools(spec, target);
    reasons.extend(check_volumes(spec, target));
    if spec.interactive && !target.policy.allows_exec {
        reasons.push(Reason::new(ReasonCode::NotAllowed, "the cluster allows no interactive jobs"));
    }
    if spec.has_workers() && target.lent.is_some() {
        reasons.push(
            Reason::new(ReasonCode::Unsupported, "workers cannot run at a peer").about("array.workers"),
        );
    }
    if target.pool.runs_pods() {
        reasons.extend(check_pod_file_transfer(spec));
    }
    if let Some(RunAs::Namespace { namespace, .. }) = run_as {
        reasons.extend(check_namespace_rights(spec, target, namespace));
    }
    reasons
}

fn check_tools(spec: &JobSpec, target: &TargetPool) -> Vec<Reason> {
    let TargetPool { cluster, pool, software, .. } = target;
    let mut reasons = Vec::new();

    if !spec.modules.is_empty() && software.modules.is_none() {
        let message = format!("{cluster} has no `module` command");
        reasons.push(Reason::new(ReasonCode::Software, message).about("modules"));
    }

    let module_may_provide_conda = !spec.modules.is_empty() && !pool.runs_pods();
    if spec.conda.is_some() && software.conda.is_none() && !module_may_provide_conda {
        let message = format!("{cluster} has no conda, mamba or micromamba");
        reasons.push(Reason::new(ReasonCode::Software, message).about("conda"));
    }
    reasons
}

fn check_volumes(spec: &JobSpec, target: &TargetPool) -> Vec<Reason> {
    let available: Vec<&str> = target
        .grant
        .volume_names()
        .filter(|name| target.lent.is_none_or(|lent| lent.volumes.contains(*name)))
        .map(|name| name.as_str())
        .collect();

    let mut reasons = Vec::new();
    for (position, name) in spec.volumes.iter().enumerate() {
        if available.contains(&name.as_str()) {
            continue;
        }
        let alternatives =
            if available.is_empty() { String::new() } else { format!(", only {}", available.join(", ")) };
        let message = format!("the project has no volume `{name}` on {}{alternatives}", target.cluster);
        reasons.push(Reason::new(ReasonCode::Volume, message).about(format!("volumes[{position}]")));
    }
    reasons
}

/// Returns the claim for the job's working directory. A job that has chosen another namespace cannot reach the grant's.
pub(super) fn work_claim(spec: &JobSpec, target: &TargetPool, run_as: &RunAs) -> Option<WorkClaim> {
    let is_in_grants_namespace =
        matches!(&target.grant.identity, IdentityMapping::Shared(granted) if granted == run_as);
    // The files of a worker's tasks go to the gateway as each task ends.
    let has_use_for_claim = spec.has_files() && !spec.has_workers();
    let name = target.grant.work_claim.clone().filter(|_| has_use_for_claim && is_in_grants_namespace)?;

    let mut sections = spec.native.kubernetes.iter().flat_map(|options| [&options.container, &options.pod]);
    let run_as_user = sections.find_map(|fields| fields.get("securityContext")?["runAsUser"].as_u64());
    Some(WorkClaim { name, run_as_user })
}

/// Rejects a pod whose settings would keep the gateway from copying its files in or out.
fn check_pod_file_transfer(spec: &JobSpec) -> Option<Reason> {
    if !spec.has_files() {
        return None;
    }

    let pod_boolean = |key| spec.native.kubernetes.as_ref()?.pod.get(key)?.as_bool();
    let message = if spec.names_files() && spec.workdir.is_some() && spec.has_lasting_workdir() {
        "Tolvo chooses the working directory of a pod with files; leave out the `workdir` field"
    } else if pod_boolean("hostPID") == Some(true) || pod_boolean("shareProcessNamespace") == Some(false) {
        "a pod with an upload, outputs or workers cannot have `hostPID: true` or `shareProcessNamespace: false`"
    } else {
        return None;
    };
    Some(Reason::new(ReasonCode::Unsupported, message).about(field_with_files(spec)))
}

/// Names a field because of which the job's pod needs the containers that copy files.
fn field_with_files(spec: &JobSpec) -> &'static str {
    let fields = [
        ("bundle", spec.bundle.is_some()),
        ("outputs", !spec.outputs.is_empty()),
        ("inputs", !spec.inputs.is_empty()),
        ("checkpoint", !spec.checkpoint.is_empty()),
        ("array.workers", spec.has_workers()),
    ];
    let given = fields.into_iter().find_map(|(field, is_given)| is_given.then_some(field));
    given.or_else(|| Some(spec.environment_texts().next()?.0)).unwrap_or("resume")
}

/// Rejects a job that uses a feature for which the gateway lacks the permission in `namespace`.
fn check_namespace_rights(spec: &JobSpec, target: &TargetPool, namespace: &str) -> Vec<Reason> {
    let Some(missing_rights) = target.inventory.missing_rights.get(namespace) else { return Vec::new() };
    let mut reasons = Vec::new();
    let mut require = |right: NamespacePermission, field: &str, action: &str| {
        if missing_rights.contains(&right) {
            let message = format!("the gateway may not {action} in the namespace `{namespace}`");
            reasons.push(Reason::new(ReasonCode::Unsupported, message).about(field));
        }
    };

    if spec.has_files() {
        let field = field_with_files(spec);
        require(NamespacePermission::Exec, field, "use `pods/exec`, which it needs to copy files,");
    }
    if !spec.ports.is_empty() {
        require(NamespacePermission::PortForward, "ports", "use `pods/portforward`");
    }
    // A job with ports has an access token, which reaches its pod in a Secret.
    if !spec.secrets.is_empty() || !spec.ports.is_empty() {
        require(NamespacePermission::CreateSecrets, "secrets", "create Secrets");
    }
    reasons
}
