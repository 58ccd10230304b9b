//! Explains why a job fits no pool.
//!
//! The message gives only the reasons of the pool that comes nearest to fitting. The verdicts on all the
//! other pools stay available, as data, in [`NoPoolFits::candidates`].

use std::{collections::BTreeSet, fmt};

use tolvo_model::{
    Candidate, ClusterKind, ClusterName, FieldError, JobSpec, Model, Reason, ReasonCode,
    cluster::ClusterStatuses, validation::nearest,
};

use crate::{evaluation::Evaluation, ledger::Ledger, ranking};

/// The most accelerators that a refusal lists as alternatives.
const MAX_LISTED_ACCELERATORS: usize = 6;

/// Why a job fits no pool.
#[derive(Clone, Debug, PartialEq)]
pub enum NoFit {
    /// The job fits no known pool, but it might fit one of these clusters, which have never answered.
    UnseenClusters(UnseenClusters),
    /// Every cluster that the job may use is known, and none of their pools can run it.
    Never(NoPoolFits),
}

/// The refusal of a job that no pool can run.
#[derive(Clone, Debug, PartialEq)]
pub struct NoPoolFits {
    /// The reasons that matter most, in words for the user.
    pub message: String,
    /// Every pool with its reasons. The pool that comes nearest to fitting is first.
    pub candidates: Vec<Candidate>,
}

impl NoPoolFits {
    /// Returns the reasons that keep the job from the nearest pool, as errors on the fields of its spec.
    pub fn errors(&self) -> Vec<FieldError> {
        let reasons = self.candidates.first().into_iter().flat_map(|nearest| &nearest.reasons);
        reasons.filter_map(|reason| Some(FieldError::new(reason.field.as_ref()?, &reason.message))).collect()
    }

    /// Builds the refusal from the failed `evaluations`. `granted_kinds` are the kinds of all the project's
    /// clusters, including those that have no pool.
    pub(crate) fn explain(
        spec: &JobSpec,
        mut evaluations: Vec<Evaluation>,
        granted_kinds: &[ClusterKind],
        ledger: &Ledger,
    ) -> Self {
        evaluations.sort_by_key(|evaluation| evaluation.rejections().iter().map(distance).sum::<u32>());

        let request = match &spec.resources.accelerator {
            Some(request) => format!(" ({request})"),
            None => String::new(),
        };
        let explanation = explain_missing_scheduler(spec, &evaluations, granted_kinds)
            .unwrap_or_else(|| explain_nearest_pool(spec, &evaluations));

        Self {
            message: format!("no pool can run this job{request}. {explanation}"),
            candidates: evaluations.iter().map(|evaluation| ranking::candidate(evaluation, ledger)).collect(),
        }
    }

    /// Adds why no other cluster was considered, if the job is pinned to a site.
    pub(crate) fn with_pinned_site(mut self, site: Option<&ClusterName>) -> Self {
        if let Some(site) = site {
            self.message = format!(
                "{}. The job depends on files at {site}, and goes elsewhere only if `placement.clusters` says so",
                self.message.trim_end_matches('.')
            );
        }
        self
    }

    /// Refuses a job that depends on one site, for the reason `dependency`, and fits several.
    pub(crate) fn ambiguous_site(dependency: &str, clusters: &BTreeSet<&ClusterName>) -> Self {
        let message = format!(
            "{dependency}, and the job fits several ({}). Name one with `placement.clusters`",
            comma_separated(clusters)
        );
        Self { message, candidates: Vec::new() }
    }

    /// Refuses a job that depends on one site, for the reason `dependency`, and fits several of one lender.
    pub(crate) fn ambiguous_lent_cluster(
        dependency: &str,
        lender: &ClusterName,
        clusters: &BTreeSet<&ClusterName>,
    ) -> Self {
        let message = format!(
            "{dependency}, and the job fits several clusters of {lender} ({}). Name a pool with `placement.pools`",
            comma_separated(clusters)
        );
        Self { message, candidates: Vec::new() }
    }
}

/// The clusters that might run a job but have never answered.
#[derive(Clone, Debug, PartialEq)]
pub struct UnseenClusters(Vec<UnseenCluster>);

#[derive(Clone, Debug, PartialEq)]
struct UnseenCluster {
    name: ClusterName,
    /// Why the request for an inventory failed, or `None` while the first request is under way.
    outage: Option<String>,
}

impl UnseenClusters {
    pub(crate) fn new(names: Vec<ClusterName>, statuses: &ClusterStatuses) -> Self {
        let with_outage = |name: ClusterName| {
            let outage = statuses.get(&name).and_then(|status| status.outage.clone());
            UnseenCluster { name, outage }
        };
        Self(names.into_iter().map(with_outage).collect())
    }

    /// Whether the first request for the inventory of one of the clusters is still under way.
    pub fn is_first_inventory_pending(&self) -> bool {
        self.0.iter().any(|cluster| cluster.outage.is_none())
    }
}

impl fmt::Display for UnseenClusters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the job fits no pool that is known")?;
        for UnseenCluster { name, outage } in &self.0 {
            write!(f, "; cluster {name} has not answered yet")?;
            if let Some(outage) = outage {
                write!(f, " ({outage})")?;
            }
        }
        Ok(())
    }
}

/// Scores how far a reason puts a pool from what the user meant. What is easy to change scores least.
fn distance(reason: &Reason) -> u32 {
    match reason.code {
        // Only the reasons about a queue, a label or a node selector have a field. The others mean that
        // the user asked for another cluster, pool or scheduler.
        ReasonCode::Placement if reason.field.is_some() => 300,
        ReasonCode::Placement => 1000,
        ReasonCode::Kind => 200,
        ReasonCode::Vendor => 100,
        ReasonCode::Model => 20,
        ReasonCode::Mig => 10,
        ReasonCode::Access | ReasonCode::Constraint => 5,
        ReasonCode::OptIn => 2,
        _ => 1,
    }
}

fn explain_missing_scheduler(
    spec: &JobSpec,
    evaluations: &[Evaluation],
    granted_kinds: &[ClusterKind],
) -> Option<String> {
    let wanted = spec.placement.scheduler?;
    let is_lent = evaluations.iter().any(|evaluation| evaluation.target.scheduler == wanted);
    if granted_kinds.contains(&wanted) || is_lent {
        return None;
    }

    let advice = match spec.imported_from {
        Some(_) => "; set the `any_cluster` field to run the file under another scheduler",
        None => "",
    };
    Some(format!("This project has no {wanted} cluster{advice}."))
}

/// Explains the first of `evaluations`, which are sorted nearest first.
fn explain_nearest_pool(spec: &JobSpec, evaluations: &[Evaluation]) -> String {
    let Some(nearest) = evaluations.first() else {
        return "This project has no pool for it; an administrator can grant it one.".to_owned();
    };

    // The other pools matter only to a user who has to choose another type of accelerator.
    if !nearest.rejections().iter().any(is_about_accelerator_type) {
        return describe_rejections(nearest);
    }
    let cause = suggest_spelling(spec, evaluations).unwrap_or_else(|| describe_rejections(nearest));
    match list_accelerators(spec, evaluations) {
        Some(accelerators) => format!("{cause} Available accelerators: {accelerators}"),
        None => cause,
    }
}

fn is_about_accelerator_type(reason: &Reason) -> bool {
    use ReasonCode::{Kind, Mig, MinMemory, Model, Vendor};
    matches!(reason.code, Kind | Vendor | Model | Mig | MinMemory)
}

fn describe_rejections(nearest: &Evaluation) -> String {
    let reasons = nearest.rejections();
    let has_reason = |code| reasons.iter().any(|reason| reason.code == code);
    let lacks_permission = has_reason(ReasonCode::NotAllowed);
    if has_reason(ReasonCode::Kind) && !lacks_permission {
        return "No pool that the job may use has that kind of accelerator.".to_owned();
    }

    let messages: Vec<&str> = reasons.iter().map(|reason| reason.message.as_str()).collect();
    let advice =
        if lacks_permission { " Leave out what is not allowed, or ask an administrator for it." } else { "" };
    let target = &nearest.target;
    format!("The nearest is {}/{}, but {}.{advice}", target.cluster, target.pool.name, messages.join("; "))
}

/// Suggests a known model or kind that is close to the requested model. The short form of a request reads
/// any unknown word as a model, so a mistyped kind ends up here too.
fn suggest_spelling(spec: &JobSpec, evaluations: &[Evaluation]) -> Option<String> {
    let request = spec.resources.accelerator.as_ref().filter(|request| request.vendor().is_none())?;
    let typed = request.model.as_ref()?.as_str();

    let known_names: Vec<&str> = evaluations
        .iter()
        .filter_map(|evaluation| evaluation.target.pool.accelerator.as_ref())
        .flat_map(|accelerator| {
            let device = &accelerator.device;
            device.model.iter().map(Model::as_str).chain([device.kind.as_str()])
        })
        .collect();
    let suggestion = nearest(typed, known_names).filter(|suggestion| *suggestion != typed)?;
    Some(format!("Did you mean `{suggestion}`?"))
}

/// Lists the distinct accelerators of the pools, those of the requested kind first. Returns `None` if no
/// pool has any.
fn list_accelerators(spec: &JobSpec, evaluations: &[Evaluation]) -> Option<String> {
    let requested_kind = spec.resources.accelerator.as_ref()?.kind();

    let mut sorted = BTreeSet::new();
    let is_closed = |evaluation: &Evaluation| {
        evaluation.rejections().iter().any(|reason| reason.code == ReasonCode::Access)
    };
    for Evaluation { target, .. } in evaluations.iter().filter(|evaluation| !is_closed(evaluation)) {
        if let Some(accelerator) = &target.pool.accelerator {
            let is_other_kind = requested_kind != Some(accelerator.device.kind);
            sorted.insert((is_other_kind, target.cluster, accelerator.to_string()));
        }
    }

    let listed = sorted.iter().take(MAX_LISTED_ACCELERATORS);
    let mut entries: Vec<String> =
        listed.map(|(_, cluster, accelerator)| format!("{accelerator} on {cluster}")).collect();
    if sorted.len() > entries.len() {
        entries.push(format!("and {} more", sorted.len() - entries.len()));
    }
    (!entries.is_empty()).then(|| entries.join(", "))
}

fn comma_separated(clusters: &BTreeSet<&ClusterName>) -> String {
    let names: Vec<&str> = clusters.iter().map(|name| name.as_str()).collect();
    names.join(", ")
}
