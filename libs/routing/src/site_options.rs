//! Applies the `options` and `omit` of a cluster, a pool and a grant to a job, before it is checked against the pool.

use std::borrow::Cow;

use tolvo_formats::site_options::{self, Override};
use tolvo_model::{
    Device, JobSpec, OptionValue, Reason, ReasonCode, Vendor, Warning, WarningCode, access::AccessRequest,
    identity::Person, record::Assignment, site_options::SiteOptions,
};

use crate::{
    checks, constraint,
    evaluation::{CONSTRAINT_OPTION, Evaluation, TargetPool},
    schedulers,
};

/// The names under which the schedulers take a job's memory, and its time limit.
const MEMORY_OPTION: &str = "mem";
const TIME_OPTIONS: [&str; 2] = ["time", "walltime"];

/// Checks the job against the pool as the site would receive it there.
pub(crate) fn evaluate<'a>(
    spec: &JobSpec,
    script_bytes: usize,
    user: &Person,
    vendor: Option<Vendor>,
    target: TargetPool<'a>,
) -> Evaluation<'a> {
    let mut site = target.site_options();
    if let Some(joined) = joined_constraint(spec, &site, &target) {
        site.options.insert(CONSTRAINT_OPTION.to_owned(), OptionValue::Text(joined));
    }
    let spec = with_site_options(spec, &site, &target);

    let mut evaluation = checks::evaluate(&spec, script_bytes, user, vendor, target);
    let address = &target.pool.address;
    if site.omits(CONSTRAINT_OPTION) && address.has_mixed_devices && !address.features.is_empty() {
        let message =
            format!("only a constraint leads to the pool's nodes, and {} takes none", target.cluster);
        evaluation.outcome =
            Err([evaluation.rejections(), &[Reason::new(ReasonCode::Constraint, message)]].concat());
    }
    if let Ok(assignment) = &mut evaluation.outcome {
        grant_defaults_for_omitted(&spec, &site, &target, assignment);
        assignment.site_options = site;
    }
    evaluation
}

/// Returns a constraint that requires both the job's and the site's, where the site's alone would give the job other
/// hardware than it has asked for. That is so if some node satisfies both, or if the job's names an accelerator.
fn joined_constraint(spec: &JobSpec, site: &SiteOptions, target: &TargetPool) -> Option<String> {
    let own = spec.native.option(target.scheduler, CONSTRAINT_OPTION)?;
    let Override::Replaced(_, required) =
        site_options::override_of(site, target.scheduler, CONSTRAINT_OPTION, own)?
    else {
        return None;
    };
    let own = own.to_string();
    let joined = constraint::join(&own, &required.to_string())?;

    let mut shapes = target.inventory.pools.iter().flat_map(|pool| &pool.shapes);
    let fits_a_node =
        shapes.any(|shape| constraint::is_satisfied(&joined, &shape.features, &|_| true) == Some(true));
    let names_accelerator = constraint::features(&own).any(|name| Device::from_known_name(name).is_some());
    (fits_a_node || names_accelerator).then_some(joined)
}

fn with_site_options<'s>(spec: &'s JobSpec, site: &SiteOptions, target: &TargetPool) -> Cow<'s, JobSpec> {
    // The site's options must not make a job that has settings only for other schedulers fit this one.
    if site.is_empty() || !spec.native.suits(target.scheduler) {
        return Cow::Borrowed(spec);
    }
    let mut changed = spec.clone();
    changed.native.set_options(target.scheduler, site_options::apply(site, spec, target.scheduler));
    Cow::Owned(changed)
}

fn omits_time(site: &SiteOptions) -> bool {
    TIME_OPTIONS.iter().any(|name| site.omits(name))
}

/// Whether the job's memory is not sent in any form.
fn omits_memory(spec: &JobSpec, site: &SiteOptions, target: &TargetPool) -> bool {
    let has_other_form = ["mem-per-cpu", "mem-per-gpu"].iter().any(|form| {
        let is_own = spec.native.option(target.scheduler, form).is_some();
        (is_own || site.options.contains_key(*form)) && !site.omits(form)
    });
    site.omits(MEMORY_OPTION) && !has_other_form
}

/// The job has been checked with the memory and time that it needs. If either is not sent, the scheduler's default is
/// what the job gets, and therefore what is counted.
fn grant_defaults_for_omitted(
    spec: &JobSpec,
    site: &SiteOptions,
    target: &TargetPool,
    assignment: &mut Assignment,
) {
    let pool = target.pool;
    if !omits_time(site) && !omits_memory(spec, site, target) {
        return;
    }
    let options = spec.native.options(target.scheduler);
    let request = AccessRequest::new(options, spec.requested_time(), Some(&assignment.access));
    let limits = checks::access::terms(&request, pool, target).limits;

    if omits_time(site) {
        assignment.granted.time = [pool.default_time, pool.max_time, limits.time].into_iter().flatten().min();
    }
    if omits_memory(spec, site, target) {
        let mut without_memory = JobSpec {
            resources: spec.layout_on(assignment.granted.nodes),
            native: spec.native.clone(),
            ..JobSpec::default()
        };
        without_memory.resources.memory = None;

        let mut granted = assignment.granted.clone();
        granted.memory = None;
        let rules = schedulers::rules_for(target.scheduler);
        rules.adjust_allocation(&without_memory, pool, assignment.cpus_per_task, &mut granted);
        let memory = granted.memory.filter(|_| !pool.has_untracked_memory);
        assignment.granted.memory =
            memory.map(|memory| limits.memory_for(&granted).map_or(memory, |limit| limit.min(memory)));
    }
}

/// Names each part of the job's own request that the site replaces or leaves out.
pub(crate) fn warnings(spec: &JobSpec, target: &TargetPool, assignment: &Assignment) -> Vec<Warning> {
    let TargetPool { cluster, scheduler, .. } = *target;
    let site = &assignment.site_options;
    let left_out = |name: &str| format!("`{name}` is left out: {cluster} does not take it");

    let mut warnings = Vec::new();
    let keeps_constraint = joined_constraint(spec, &target.site_options(), target).is_some();
    for (name, value) in spec.native.options(scheduler).into_iter().flatten() {
        if keeps_constraint && name == CONSTRAINT_OPTION {
            continue;
        }
        let (code, message) = match site_options::override_of(site, scheduler, name, value) {
            None => continue,
            Some(Override::Omitted) => (WarningCode::Ignored, left_out(name)),
            Some(Override::Replaced(site_name, site_value)) => {
                let replacement = describe(site_name, site_value);
                let own = describe(name, value);
                (WarningCode::Changed, format!("{cluster} gives every job {replacement}, in place of {own}"))
            }
        };
        warnings.push(Warning::new(code, message).about(format!("native.{scheduler}.{name}")));
    }

    let granted = &assignment.granted;
    let mut warn_of_default = |field: &str, noun: &str, default: Option<String>| {
        let amount = default.map(|amount| format!(", which is {amount}")).unwrap_or_default();
        let message = format!("{cluster} takes no request for {noun}, so the job gets the default{amount}");
        warnings.push(Warning::new(WarningCode::Ignored, message).about(field));
    };
    if spec.resources.memory.is_some() && omits_memory(spec, site, target) {
        warn_of_default("resources.memory", "memory", granted.memory.map(|memory| memory.to_string()));
    }
    if spec.requested_time().is_some() && omits_time(site) {
        warn_of_default("resources.time", "a time limit", granted.time.map(|time| time.to_string()));
    }
    warnings
}

fn describe(name: &str, value: &OptionValue) -> String {
    if *value == OptionValue::ON { format!("`{name}`") } else { format!("`{name}={value}`") }
}
