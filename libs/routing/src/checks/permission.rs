//! Checks that a cluster's allow list and a project's grant permit a job and all its native settings.

use tolvo_formats::{RequiredSetting, kubernetes, native};
use tolvo_model::{
    JobSpec, KubernetesOptions, Reason, ReasonCode,
    identity::{Person, RunAs},
};

use crate::{
    evaluation::{ACCOUNT_OPTION, TargetPool},
    schedulers,
};

/// The most denials that are reported for one pool. More would only bury the first.
const MAX_DENIALS: usize = 50;

pub(crate) const NAMESPACE_FIELD: &str = "native.kubernetes.namespace";

/// The terms on which a job may run in a pool.
pub(super) struct Permit {
    pub(super) run_as: RunAs,
    /// The fields of `native` that are not allowed, and that an imported file can run without.
    pub(super) omitted_fields: Vec<String>,
}

pub(super) fn check(spec: &JobSpec, user: &Person, target: &TargetPool) -> Result<Permit, Vec<Reason>> {
    let mut run_as = target
        .grant
        .run_as_for(user)
        .map_err(|error| vec![Reason::new(ReasonCode::Account, error.to_string())])?;

    let site = target.site_options();
    let is_set_by_site = |name: &str| {
        site.options.get(name).is_some_and(|value| spec.native.option(target.scheduler, name) == Some(value))
    };

    let mut denials = Vec::new();
    let mut omitted_fields = Vec::new();
    for need in native::required_settings(spec, target.scheduler) {
        if is_set_by_site(option_name(&need)) {
            continue;
        }
        let Some(mut message) = why_denied(spec, &need.setting, &run_as, target) else { continue };
        match who_may_use(spec, &need, target) {
            Users::Everybody => continue,
            Users::OwnAccounts if target.grant.gives_own_account(user) => continue,
            Users::OwnAccounts => message += " under a shared account",
            Users::Nobody => {}
        }

        if need.is_droppable && spec.imported_from.is_some() {
            omitted_fields.push(need.field);
        } else if let Some(manifest_key) = manifest_key(&need.setting) {
            denials.push(denial(need.field, format!("{message} ({manifest_key})")));
        } else {
            denials.push(denial(need.field, message));
        }
    }

    match (&mut run_as, &spec.native.kubernetes) {
        // A job may choose its account only where the grant does not fix one.
        (RunAs::Unix { account: account @ None, .. }, _)
            if is_allowed(ACCOUNT_OPTION, target) || is_set_by_site(ACCOUNT_OPTION) =>
        {
            *account = spec.native.option(target.scheduler, ACCOUNT_OPTION).map(ToString::to_string);
        }
        (RunAs::Namespace { namespace, .. }, Some(options)) => {
            match switch_namespace(namespace, options, target) {
                // Most manifests name the namespace of the cluster that they were written for.
                Err(_) if spec.imported_from.is_some() => omitted_fields.push(NAMESPACE_FIELD.to_owned()),
                result => denials.extend(result.err()),
            }
            denials.extend(check_object_references(options, target));
        }
        _ => {}
    }

    denials.truncate(MAX_DENIALS);
    if denials.is_empty() { Ok(Permit { run_as, omitted_fields }) } else { Err(denials) }
}

/// Says why the job may not use `setting` in the pool, or returns `None` if it may.
pub(crate) fn why_denied(
    spec: &JobSpec,
    setting: &str,
    run_as: &RunAs,
    target: &TargetPool,
) -> Option<String> {
    let cluster = target.cluster;

    if setting == ACCOUNT_OPTION
        && let RunAs::Unix { account: Some(granted), .. } = run_as
    {
        let requested = spec.native.option(target.scheduler, ACCOUNT_OPTION);
        let is_granted_account = requested.is_some_and(|requested| requested.to_string() == *granted);
        return (!is_granted_account)
            .then(|| format!("the project's grant on {cluster} bills the account `{granted}`"));
    }
    if let Some(message) = schedulers::rules_for(target.scheduler).why_unusable(setting, target) {
        return Some(message);
    }
    (!is_allowed(setting, target)).then(|| format!("{cluster} does not allow `{setting}`"))
}

fn is_allowed(setting: &str, target: &TargetPool) -> bool {
    target.allowed.has(setting) && !target.policy.denied.has(setting)
}

/// Returns the name of the batch scheduler's option that needs the setting.
fn option_name(need: &RequiredSetting) -> &str {
    need.field.rsplit('.').next().unwrap_or_default()
}

/// Who may use a setting that the cluster's allow list does not name.
enum Users {
    Everybody,
    /// Those whose jobs run under a Unix account of their own.
    OwnAccounts,
    Nobody,
}

fn who_may_use(spec: &JobSpec, need: &RequiredSetting, target: &TargetPool) -> Users {
    let Some(entry) = &need.own_account_entry else { return Users::Nobody };
    // PBS ignores the case of a resource's name.
    let is_denied = target.policy.denied.entries().any(|denied| denied.eq_ignore_ascii_case(&need.setting))
        || target.policy.denied.has(&need.setting);

    if is_denied || names_devices_of_a_pool(spec, need, target) {
        Users::Nobody
    } else if is_allowed(entry, target) {
        Users::Everybody
    } else if target.policy.allowed_for_own_accounts.has(entry) {
        Users::OwnAccounts
    } else {
        Users::Nobody
    }
}

/// Whether the option asks for a resource that the site has declared to be a pool's accelerator. Asked for in this way,
/// the devices would escape quotas and usage.
fn names_devices_of_a_pool(spec: &JobSpec, need: &RequiredSetting, target: &TargetPool) -> bool {
    let name = option_name(need);
    let gres = spec.native.option(target.scheduler, name).filter(|_| name == "gres").map(ToString::to_string);
    let mut requested: Vec<&str> = gres.iter().flat_map(|gres| gres.split([',', ':', '/', '='])).collect();
    requested.push(name.trim_start_matches("chunk-"));

    let pools = target.inventory.pools.iter().filter(|pool| pool.accelerator.is_some());
    let mut counted = pools.filter_map(|pool| pool.address.resource.as_deref()?.split(':').next());
    counted.any(|resource| requested.iter().any(|word| word.eq_ignore_ascii_case(resource)))
}

/// Replaces the grant's `namespace` by the one that the job names, if the cluster allows that one.
fn switch_namespace(
    namespace: &mut String,
    options: &KubernetesOptions,
    target: &TargetPool,
) -> Result<(), Reason> {
    let Some(wanted) = options.namespace.as_ref().filter(|wanted| *wanted != namespace) else {
        return Ok(());
    };

    if !is_allowed(&format!("namespace:{wanted}"), target) {
        let message =
            format!("the project's namespace on {} is `{namespace}`, not `{wanted}`", target.cluster);
        return Err(denial(NAMESPACE_FIELD, message));
    }
    namespace.clone_from(wanted);
    Ok(())
}

/// Rejects each existing ConfigMap, Secret or volume claim that the pod uses and the grant does not list.
fn check_object_references(options: &KubernetesOptions, target: &TargetPool) -> Vec<Reason> {
    let mut denials = Vec::new();
    for kubernetes::Reference { kind, name, field } in kubernetes::references(options) {
        if !target.grant.allows_object(kind, &name) {
            let message = format!(
                "the {kind:?} `{name}` is not in the job's file, nor among the `{}` of the project's grant",
                kind.grant_key()
            );
            denials.push(denial(field, message));
        }
    }
    denials
}

/// Returns the key by which a Kubernetes manifest sets an entry of the allow list, where the two differ.
fn manifest_key(setting: &str) -> Option<&'static str> {
    let name = setting.split_once(':').map_or(setting, |(name, _value)| name);
    match name {
        "host_network" => Some("hostNetwork"),
        "host_ipc" => Some("hostIPC"),
        "host_pid" => Some("hostPID"),
        "host_path" => Some("hostPath"),
        "host_port" => Some("hostPort"),
        "service_account" => Some("serviceAccountName"),
        _ => None,
    }
}

fn denial(field: impl Into<String>, message: String) -> Reason {
    Reason::new(ReasonCode::NotAllowed, message).about(field)
}
