//! Adapts a Job to its site: the configured defaults, the namespace's Pod Security level, and its queue's resources.
//!
//! A field that the job has set stays as it is, so a job that contradicts the site's policy is refused by that policy.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use tolvo_model::pod_defaults::{PodDefaults, SecurityLevel};

use super::{container_list::containers_mut, merge::merge};
use crate::names::{ASSIGNED_USER_ANNOTATION, JOB_CONTAINER};

/// The user and group of a container that must not be root, if neither the job nor the site names one. The gateway
/// cannot see an image's own user. Most images have root, and most others have this one.
pub(crate) const DEFAULT_USER_ID: u32 = 1000;
/// The names of Tolvo's own containers begin with this.
const HELPER_PREFIX: &str = "tolvo-";

/// What the site requires of one Job.
#[derive(Default)]
pub(crate) struct SiteRules {
    /// The defaults of the cluster and of the grant. The level is filled in if it is known.
    pub(crate) defaults: PodDefaults,
    /// The resources that the pod must not request, because Kueue would then never admit it.
    pub(crate) omitted_resources: BTreeSet<String>,
}

impl SiteRules {
    /// Returns the Job with the rules applied.
    pub(crate) fn apply(&self, mut job: Value) -> Value {
        let PodDefaults { labels, annotations, .. } = &self.defaults;
        // Policies and cost reports read labels on either object. A job cannot replace them.
        if !labels.is_empty() {
            merge(&mut job["metadata"], json!({"labels": labels}));
            merge(&mut job["spec"]["template"]["metadata"], json!({"labels": labels}));
        }
        let template = &mut job["spec"]["template"];
        if !annotations.is_empty() {
            merge(&mut template["metadata"], json!({"annotations": annotations}));
        }

        let own_user = job_user(&template["spec"]);
        self.apply_to_pod(&mut template["spec"]);
        if let Some(user) = job_user(&template["spec"]).filter(|user| own_user.is_none() && *user != 0) {
            prepare_for_assigned_user(template, user);
        }
        job
    }

    fn apply_to_pod(&self, pod: &mut Value) {
        let defaults = &self.defaults;
        // `serviceAccount` is the older name of the same field.
        if let Some(account) = &defaults.service_account
            && pod["serviceAccount"].as_str().is_none_or(str::is_empty)
        {
            set_default(pod, "serviceAccountName", json!(account));
        }
        if let Some(class) = &defaults.priority_class {
            set_default(pod, "priorityClassName", json!(class));
        }
        for (key, value) in &defaults.security_context {
            set_default(&mut pod["securityContext"], key, value.clone());
        }

        let is_restricted = defaults.security_level == Some(SecurityLevel::Restricted);
        let pod_context = pod.get("securityContext").cloned().unwrap_or_default();
        for container in containers_mut(pod) {
            if needs_default_user(container, &pod_context, defaults.security_level) {
                container["securityContext"]["runAsUser"] = json!(DEFAULT_USER_ID);
                if pod_context["runAsGroup"].is_null() {
                    set_default(&mut container["securityContext"], "runAsGroup", json!(DEFAULT_USER_ID));
                }
            }
            if is_restricted {
                restrict_container(&mut container["securityContext"]);
            }
            self.omit_resources(container);
        }

        // There is no `fsGroup`, because the kubelet would change the group of every file on the job's volumes.
        if is_restricted {
            set_default(&mut pod["securityContext"], "runAsNonRoot", json!(true));
            set_default(&mut pod["securityContext"], "seccompProfile", json!({"type": "RuntimeDefault"}));
        }
    }

    fn omit_resources(&self, container: &mut Value) {
        let resources = container.get_mut("resources").and_then(Value::as_object_mut);
        for amounts in resources.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
            amounts.retain(|resource, _| !self.omitted_resources.contains(resource));
        }
    }
}

/// Sets a field unless it has a value. Kubernetes reads an empty string as no value.
fn set_default(fields: &mut Value, key: &str, value: Value) {
    if fields[key].is_null() || fields[key] == "" {
        fields[key] = value;
    }
}

/// Returns a field of a container's security context, or else the same field of its pod's.
fn effective<'a>(container: &'a Value, pod_context: &'a Value, key: &str) -> &'a Value {
    let own = &container["securityContext"][key];
    if own.is_null() { &pod_context[key] } else { own }
}

/// Returns the user that the pod's spec gives the job's container.
fn job_user(pod: &Value) -> Option<u64> {
    let container =
        pod["containers"].as_array()?.iter().find(|container| container["name"] == JOB_CONTAINER)?;
    effective(container, &pod["securityContext"], "runAsUser").as_u64()
}

fn needs_default_user(container: &Value, pod_context: &Value, level: Option<SecurityLevel>) -> bool {
    if !effective(container, pod_context, "runAsUser").is_null() {
        return false;
    }
    match effective(container, pod_context, "runAsNonRoot").as_bool() {
        // This says that the job's image has a user of its own. The staging image has none.
        Some(true) => container["name"].as_str().is_some_and(|name| name.starts_with(HELPER_PREFIX)),
        Some(false) => false,
        None => level == Some(SecurityLevel::Restricted),
    }
}

fn restrict_container(context: &mut Value) {
    // Kubernetes would call the Job invalid, and hide that Pod Security is what refuses it.
    if context["privileged"] != true {
        set_default(context, "allowPrivilegeEscalation", json!(false));
    }
    let dropped = context["capabilities"]["drop"].as_array();
    if !dropped.is_some_and(|dropped| dropped.contains(&json!("ALL"))) {
        merge(context, json!({"capabilities": {"drop": ["ALL"]}}));
    }
}

/// Helps a job whose image may not know the `user` that it runs as.
fn prepare_for_assigned_user(template: &mut Value, user: u64) {
    merge(&mut template["metadata"], json!({"annotations": {ASSIGNED_USER_ANNOTATION: user.to_string()}}));

    for container in
        containers_mut(&mut template["spec"]).filter(|container| container["name"] == JOB_CONTAINER)
    {
        // Such a user has no name and cannot write to its home, `/`. Python and most caches need both.
        for (name, value) in [("HOME", "/tmp"), ("USER", "tolvo")] {
            let mut variables = container["env"].as_array().into_iter().flatten();
            if variables.all(|variable| variable["name"] != name) {
                merge(container, json!({"env": [{"name": name, "value": value}]}));
            }
        }
        // The pod's status then has the end of a failed command's log, which shows whether it needed root.
        set_default(container, "terminationMessagePolicy", json!("FallbackToLogsOnError"));
    }
}
