//! Finds out what a Job must look like for its namespace to admit it.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_backend::Launch;
use tolvo_model::{
    identity::RunAs,
    pod_defaults::{PodDefaults, SecurityLevel},
    record::Assignment,
};

use crate::{cluster::KubernetesCluster, error::ApiError, kueue, manifest::SiteRules, names::namespace_of};

/// The cluster's answers during one batch of submissions, so that each question is asked once.
#[derive(Default)]
pub(crate) struct Answers {
    levels: BTreeMap<RunAs, SecurityLevel>,
    queue_resources: BTreeMap<RunAs, Option<BTreeSet<String>>>,
}

impl KubernetesCluster {
    fn pod_defaults_for(&self, assignment: &Assignment) -> PodDefaults {
        match &assignment.pod_defaults {
            Some(of_grant) => self.pod_defaults.overridden_by(of_grant),
            None => self.pod_defaults.clone(),
        }
    }

    /// Returns the rules as far as they are known without asking the cluster.
    pub(crate) fn last_known_rules(&self, assignment: &Assignment) -> SiteRules {
        let mut defaults = self.pod_defaults_for(assignment);
        let last_known = self.security_levels.last_known(namespace_of(&assignment.access));
        defaults.security_level = defaults.security_level.or(last_known);
        SiteRules { defaults, ..SiteRules::default() }
    }

    /// Returns the rules for any Job in the assignment's namespace.
    pub(crate) async fn namespace_rules(
        &self,
        assignment: &Assignment,
        answers: &mut Answers,
    ) -> Result<SiteRules, ApiError> {
        let access = &assignment.access;
        let mut defaults = self.pod_defaults_for(assignment);
        if defaults.security_level.is_none() && !answers.levels.contains_key(access) {
            let evidence =
                self.security_levels.learn(&self.namespace(access), &defaults, &self.staging.image).await?;
            answers.levels.insert(access.clone(), evidence.level());
        }
        defaults.security_level = defaults.security_level.or(answers.levels.get(access).copied());
        Ok(SiteRules { defaults, ..SiteRules::default() })
    }

    /// Returns the rules for the Job of each launch.
    pub(crate) async fn rules_for(&self, launches: &[Launch]) -> Result<Vec<SiteRules>, ApiError> {
        let mut answers = Answers::default();
        let mut all_rules = Vec::new();
        for launch in launches {
            let mut rules = self.namespace_rules(&launch.assignment, &mut answers).await?;
            rules.omitted_resources = self.resources_outside_queue(launch, &mut answers).await?;
            all_rules.push(rules);
        }
        Ok(all_rules)
    }

    /// Returns the resources that discovery has added to the job, and that its Kueue queue has no quota for.
    ///
    /// What the job or the configuration names is always requested. Kueue may be set up to ignore it.
    async fn resources_outside_queue(
        &self,
        launch: &Launch,
        answers: &mut Answers,
    ) -> Result<BTreeSet<String>, ApiError> {
        let access = &launch.assignment.access;
        let options = launch.job.spec.native.kubernetes.as_ref();
        let is_discovered = |resource: &&String| {
            self.declared_pools.is_empty()
                && options.is_none_or(|options| !options.extra.contains_key(*resource))
        };
        let discovered: BTreeSet<String> =
            launch.assignment.granted.extra.keys().filter(is_discovered).cloned().collect();
        if discovered.is_empty() {
            return Ok(discovered);
        }

        if !answers.queue_resources.contains_key(access) {
            answers.queue_resources.insert(access.clone(), self.queue_resources(access).await?);
        }
        let covered = answers.queue_resources.get(access).and_then(Option::as_ref);
        Ok(covered.map(|covered| &discovered - covered).unwrap_or_default())
    }

    /// Returns the resources that the grant's queue covers, or `None` if it has no queue or Kueue does not say.
    pub(crate) async fn queue_resources(&self, access: &RunAs) -> Result<Option<BTreeSet<String>>, ApiError> {
        let RunAs::Namespace { namespace, queue: Some(queue) } = access else { return Ok(None) };
        match kueue::covered_resources(&self.connection, namespace, queue).await {
            Err(error) if error.status_code() == Some(403) => Ok(None),
            covered => covered,
        }
    }
}
