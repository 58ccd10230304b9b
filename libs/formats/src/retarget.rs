//! Prepares an imported job for a cluster that its file was not written for.
//!
//! A job file names queues and options of one scheduler at one site. Whatever cannot apply on the target is
//! removed from the spec, with a warning for each item.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tolvo_model::{
    ClusterKind, ClusterName, Native, Placement,
    WarningCode::NotPortable,
    spec::layout_options::{NODES, PROCESSORS, TASKS},
};

use crate::{parsed_job::ParsedJob, registry, text::numbered_lines};

/// What is known about a cluster that the user may name as the target.
#[derive(Clone, Debug)]
pub struct KnownCluster {
    /// The cluster's schedulers. A peer gateway may have several.
    pub schedulers: BTreeSet<ClusterKind>,
    /// The cluster's queues, or `None` until it has answered.
    pub queues: Option<BTreeSet<String>>,
}

/// Where the user wants the job to run.
pub(crate) struct Target<'a> {
    /// The placement that the user's overrides ask for.
    pub(crate) placement: &'a Placement,
    pub(crate) any_cluster: bool,
    pub(crate) known_clusters: &'a BTreeMap<ClusterName, KnownCluster>,
}

impl Target<'_> {
    /// Lists the clusters that the user named, with `None` for an unknown one.
    fn named_clusters(&self) -> impl Iterator<Item = Option<&KnownCluster>> {
        self.placement.clusters.iter().map(|name| self.known_clusters.get(name))
    }

    fn may_use_other_scheduler(&self, origin: ClusterKind) -> bool {
        if let Some(scheduler) = self.placement.scheduler {
            return scheduler != origin;
        }
        self.any_cluster
            || self
                .named_clusters()
                .any(|cluster| cluster.is_none_or(|cluster| !cluster.schedulers.contains(&origin)))
    }

    /// Whether the user named clusters, and each is known to have none of the queues that the file asks for.
    fn lacks_queues_of(&self, file: &Placement) -> bool {
        let lacks_queues = |cluster: Option<&KnownCluster>| {
            let queues = cluster.and_then(|cluster| cluster.queues.as_ref());
            queues.is_some_and(|queues| !file.queues().any(|queue| queues.contains(queue)))
        };
        !self.placement.clusters.is_empty() && self.named_clusters().all(lacks_queues)
    }
}

pub(crate) fn retarget(parsed: &mut ParsedJob, target: &Target) {
    let Some(origin) = parsed.spec.imported_from else {
        if target.any_cluster {
            parsed.spec.placement.clusters.clear();
            parsed.spec.placement.scheduler = None;
        }
        return;
    };

    let changes_scheduler = target.may_use_other_scheduler(origin);
    if changes_scheduler || target.any_cluster || target.lacks_queues_of(&parsed.spec.placement) {
        remove_queue(parsed, origin);
    }
    if changes_scheduler {
        remove_scheduler_settings(parsed, origin);
        warn_of_scheduler_commands(parsed, origin);
        parsed.spec.imported_from = None;
        parsed.spec.placement.scheduler = None;
    }
}

fn remove_queue(parsed: &mut ParsedJob, origin: ClusterKind) {
    if let Some(queue) = parsed.spec.placement.queue.take() {
        let noun = origin.descriptor().queue_noun;
        let message = format!("the {noun} `{queue}` does not carry over; Tolvo chooses the pool");
        parsed.warn(parsed.lines.of("placement.queue"), NotPortable, message);
    }
}

fn remove_scheduler_settings(parsed: &mut ParsedJob, origin: ClusterKind) {
    if let Some(request) = &mut parsed.spec.resources.accelerator {
        request.site_name = None;
    }

    for label in std::mem::take(&mut parsed.spec.placement.labels).keys() {
        let line = parsed.lines.of(&format!("placement.labels.{label}"));
        parsed.warn(line, NotPortable, format_args!("the node property `{label}` does not carry over"));
    }

    if let Some(total) = parsed.spec.total_tasks() {
        let resources = &parsed.spec.resources;
        let message = format!(
            "only {origin} chooses where the script's {total} tasks go; the job asks for `nodes: {}` with \
             `tasks_per_node: {}`",
            resources.nodes(),
            resources.tasks_per_node()
        );
        parsed.warn(parsed.lines.of("resources.tasks_per_node"), NotPortable, message);
    }

    let native = std::mem::take(&mut parsed.spec.native);
    if let Some(operator) = native.kubernetes.as_ref().and_then(|options| options.operator) {
        let message = format!(
            "a {operator:?} gets the variables that its code expects only on Kubernetes; to run it elsewhere, write a \
             spec whose command reads TOLVO_NODE_RANK, MASTER_ADDR and MASTER_PORT"
        );
        parsed.error(parsed.lines.of("resources.nodes"), "placement", message);
    }
    for setting in lost_settings(&native, origin) {
        let line = parsed.lines.of(&format!("native.{origin}.{setting}"));
        parsed.warn(
            line,
            NotPortable,
            format_args!("`{setting}` is a setting for {origin}, and does not carry over"),
        );
    }
}

/// Lists the native settings whose effect the job loses under another scheduler.
fn lost_settings(native: &Native, origin: ClusterKind) -> Vec<String> {
    let is_resource_form =
        |name: &str| registry::batch_format(origin).is_some_and(|format| (format.is_resource_form)(name));
    let section = json!(native)[origin.as_str()].take();

    let mut settings = Vec::new();
    for (name, value) in section.as_object().into_iter().flatten() {
        // These settings only record how a resource was written, and the resource itself carries over.
        let is_task_layout = matches!(name.as_str(), NODES | TASKS | PROCESSORS);
        if name == "unlimited" || is_task_layout || (value.is_boolean() && is_resource_form(name)) {
            continue;
        }
        match value {
            Value::Object(children) => {
                settings.extend(children.keys().map(|child| format!("{name}.{child}")))
            }
            _ => settings.push(name.clone()),
        }
    }
    settings
}

/// Warns once about each command and variable in the script that only the original scheduler provides.
fn warn_of_scheduler_commands(parsed: &mut ParsedJob, origin: ClusterKind) {
    let Some(syntax) = &origin.descriptor().batch_script else { return };
    let script = parsed.spec.script.clone().unwrap_or_default();

    let mut reported = BTreeSet::new();
    for (line, content) in
        numbered_lines(&script).filter(|(_, content)| !content.trim_start().starts_with('#'))
    {
        for word in content.split(|character: char| !character.is_alphanumeric() && character != '_') {
            let is_variable = word.starts_with(syntax.variable_prefix);
            if (is_variable || syntax.commands.contains(&word)) && reported.insert(word) {
                let sigil = if is_variable { "$" } else { "" };
                parsed.warn(
                    line,
                    NotPortable,
                    format_args!("the script uses `{sigil}{word}`, which only {origin} provides"),
                );
            }
        }
    }
}
