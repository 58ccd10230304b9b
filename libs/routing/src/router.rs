//! Checks a job against every pool that its project is granted.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    Candidate, ClusterKind, ClusterName, FieldError, JobSpec, ProjectName, Warning,
    cluster::ClusterPolicy,
    identity::Person,
    policy::Project,
    record::{Assignment, Job, script_bytes},
    validation::nearest,
};

use crate::{
    batch_script,
    checks::{accelerator, access, placement},
    evaluation::{Evaluation, TargetPool},
    ledger::Ledger,
    ranking::{self, Fit, LocalPreference},
    refusal::{NoFit, NoPoolFits, UnseenClusters},
    site_options,
    site_pin::{self, SitePin},
    software, warnings,
};

/// Routes the jobs of one project.
#[derive(Clone, Copy)]
pub struct Router<'a> {
    pub project_name: &'a ProjectName,
    pub project: &'a Project,
    /// The policy of every configured cluster, whether or not the project is granted it.
    pub clusters: &'a BTreeMap<ClusterName, ClusterPolicy>,
    pub ledger: &'a Ledger<'a>,
}

/// What admission found out about a job that fits at least one pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admitted {
    /// The ways in which the best pool may surprise the job's author.
    pub warnings: Vec<Warning>,
    /// The cluster to which the job must stay pinned, because it depends on that site's files.
    pub site: Option<ClusterName>,
}

/// The result of routing a job that fits at least one pool.
struct Routes<'a> {
    fits: Vec<Fit>,
    evaluations: Vec<Evaluation<'a>>,
    /// The site that was chosen for a job that depends on one site's files.
    site: Option<ClusterName>,
}

impl<'a> Router<'a> {
    /// Returns the pools that could run a new job of `user`, now or later. The list is never empty.
    pub fn fits(&self, spec: &JobSpec, user: &Person) -> Result<Vec<Fit>, NoFit> {
        Ok(self.route(spec, script_bytes(spec), user, SitePin::default())?.fits)
    }

    /// Returns the pools that can run an admitted job, which stays at the site that it is pinned to.
    ///
    /// `spec` is the job's own spec, or the spec that an update would give it. The job may be a summary.
    pub fn fits_of(&self, job: &Job, spec: &JobSpec) -> Result<Vec<Fit>, NoFit> {
        let submission = &job.submission;
        Ok(self.route(spec, submission.script_bytes(), &submission.owner(), SitePin::of(job))?.fits)
    }

    /// Checks that a new job fits a pool.
    pub fn admit(&self, spec: &JobSpec, user: &Person) -> Result<Admitted, NoFit> {
        self.admit_pinned(spec, user, SitePin::default())
    }

    /// Checks that `job` would fit a pool with the updated `spec`.
    pub fn admit_update(&self, job: &Job, spec: &JobSpec) -> Result<Admitted, NoFit> {
        self.admit_pinned(spec, &job.submission.owner(), SitePin::of(job))
    }

    /// Returns the verdict on every pool, best first. Each has its assignment unless the verdict is `never`.
    pub fn candidates(&self, spec: &JobSpec, user: &Person) -> Vec<(Candidate, Option<Assignment>)> {
        let pin = SitePin::default();
        let mut evaluations = self.evaluate(spec, script_bytes(spec), user, pin);

        // If the site is ambiguous, the pools of every site are listed for the user to choose from.
        _ = pin.choose_site(spec, self.project, &mut evaluations);
        self.sort_best_first(spec, &mut evaluations);

        evaluations
            .into_iter()
            .map(|evaluation| (ranking::candidate(&evaluation, self.ledger), evaluation.outcome.ok()))
            .collect()
    }

    /// Returns an error for each cluster or pool in the job's `placement` that the project does not have.
    pub fn unknown_names(&self, spec: &JobSpec) -> Vec<FieldError> {
        let clusters = self.project.grants.keys().map(ClusterName::as_str).collect();
        let mut errors = unknown_name_errors("cluster", &spec.placement.clusters, &clusters);

        // A cluster that has never answered may turn out to have a pool of any name.
        if !spec.placement.pools.is_empty() && self.unseen_clusters(spec).is_empty() {
            let pools = self.granted_pools().map(|target| target.pool.name.as_str()).collect();
            errors.extend(unknown_name_errors("pool", &spec.placement.pools, &pools));
        }
        errors
    }

    /// Lists every known pool that one of the project's grants opens.
    pub(crate) fn granted_pools(&self) -> impl Iterator<Item = TargetPool<'a>> {
        let project = self.project;
        let policies = self.clusters;
        let statuses = self.ledger.statuses;
        let now = self.ledger.now;

        let known_clusters = project.grants.iter().filter_map(|(cluster, grant)| {
            let policy = policies.get(cluster)?;
            let inventory = statuses.get(cluster)?.inventory.as_ref()?;
            Some((cluster, grant, policy, inventory))
        });
        known_clusters.flat_map(move |(cluster, grant, policy, inventory)| {
            inventory.pools.iter().filter(|pool| grant.allows_pool(&pool.name)).map(move |pool| {
                let peer_address = pool.address.peer.as_ref();
                let lent = peer_address.and_then(|address| inventory.lent.get(&address.cluster));
                TargetPool {
                    cluster,
                    policy,
                    project,
                    grant,
                    inventory,
                    pool,
                    lent,
                    scheduler: pool.scheduler(policy.kind),
                    allowed: lent.map_or(&policy.allowed, |lent| &lent.allowed),
                    software: lent.map_or(&inventory.software, |lent| &lent.software),
                    now,
                }
            })
        })
    }

    fn admit_pinned(&self, spec: &JobSpec, user: &Person, pin: SitePin) -> Result<Admitted, NoFit> {
        let Routes { mut evaluations, site, .. } = self.route(spec, script_bytes(spec), user, pin)?;
        self.sort_best_first(spec, &mut evaluations);

        Ok(Admitted {
            warnings: evaluations.first().map(|best| warnings::collect(spec, best)).unwrap_or_default(),
            site: site.filter(|_| pin.cluster(spec).is_none()),
        })
    }

    /// `script_bytes` is the size of the job's script, which the spec of a summary does not have.
    fn route(
        &self,
        spec: &JobSpec,
        script_bytes: usize,
        user: &Person,
        pin: SitePin,
    ) -> Result<Routes<'a>, NoFit> {
        let mut evaluations = self.evaluate(spec, script_bytes, user, pin);
        let site = pin.choose_site(spec, self.project, &mut evaluations).map_err(NoFit::Never)?;

        let mut fits = Fit::all_of(self.project_name, spec, &evaluations);
        if fits.is_empty() {
            return Err(self.explain_no_fit(spec, evaluations, pin));
        }

        let may_move = fits.len() > 1 && site_pin::site_dependency(spec, &evaluations).is_none();
        for fit in &mut fits {
            fit.assignment.may_move = may_move;
        }
        if spec.is_array() {
            ranking::equalize_clusters(&mut fits);
        }
        Ok(Routes { fits, evaluations, site })
    }

    /// Checks the job against each pool by itself, and then applies the rules that compare pools.
    fn evaluate(
        &self,
        spec: &JobSpec,
        script_bytes: usize,
        user: &Person,
        pin: SitePin,
    ) -> Vec<Evaluation<'a>> {
        let targets: Vec<TargetPool> = self
            .granted_pools()
            .filter(|target| placement::is_considered(spec, target) && pin.allows(spec, target))
            .collect();
        let vendor = accelerator::required_vendor(spec, &targets);
        let mut evaluations: Vec<Evaluation> = targets
            .into_iter()
            .map(|target| site_options::evaluate(spec, script_bytes, user, vendor, target))
            .collect();

        batch_script::prefer_default_queue(spec, &mut evaluations);
        placement::prefer_primary_pools(spec, &mut evaluations);
        placement::prefer_unconstrained_pools(spec, &mut evaluations);
        access::prefer_certain(&mut evaluations);
        software::prefer_listed(spec, &mut evaluations);
        evaluations
    }

    /// Sorts the pools that fit by their rank, and puts all the others after them.
    fn sort_best_first(&self, spec: &JobSpec, evaluations: &mut [Evaluation]) {
        let fits = Fit::all_of(self.project_name, spec, evaluations);
        let preference = LocalPreference::among(fits.iter(), self.ledger);

        evaluations.sort_by_cached_key(|evaluation| {
            let rank = Fit::of(self.project_name, spec, evaluation).map(|fit| {
                let estimate = self.ledger.estimate_start(&fit.assignment);
                fit.rank(&estimate, self.ledger, preference)
            });
            (rank.is_none(), rank)
        });
    }

    fn explain_no_fit(&self, spec: &JobSpec, evaluations: Vec<Evaluation>, pin: SitePin) -> NoFit {
        let pinned_site = pin.cluster(spec);
        let mut unseen = self.unseen_clusters(spec);
        unseen.retain(|cluster| pinned_site.is_none_or(|site| site == cluster));
        if !unseen.is_empty() {
            return NoFit::UnseenClusters(UnseenClusters::new(unseen, self.ledger.statuses));
        }

        let granted_policies = self.project.grants.keys().filter_map(|cluster| self.clusters.get(cluster));
        let granted_kinds: Vec<ClusterKind> = granted_policies.map(|policy| policy.kind).collect();
        let refusal = NoPoolFits::explain(spec, evaluations, &granted_kinds, self.ledger);
        NoFit::Never(refusal.with_pinned_site(pinned_site))
    }

    /// Lists the clusters that the job may use but whose hardware is not known yet.
    fn unseen_clusters(&self, spec: &JobSpec) -> Vec<ClusterName> {
        let is_unseen = |cluster: &ClusterName| {
            self.ledger.statuses.get(cluster).is_none_or(|status| status.inventory.is_none())
        };
        let is_allowed = |cluster: &ClusterName| {
            let policy = self.clusters.get(cluster);
            policy
                .is_some_and(|policy| placement::check_cluster(spec, cluster, policy, policy.kind).is_empty())
        };
        let granted = self.project.grants.keys();
        granted.filter(|cluster| is_unseen(cluster) && is_allowed(cluster)).cloned().collect()
    }
}

/// Reports the entries of `placement.clusters` or `placement.pools` that are not among the `known` names.
fn unknown_name_errors(noun: &str, names: &[impl AsRef<str>], known: &BTreeSet<&str>) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for (position, name) in names.iter().map(AsRef::as_ref).enumerate() {
        if known.contains(name) {
            continue;
        }
        let hint = match nearest(name, known.iter().copied()) {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => "`tolvo clusters` lists them".to_owned(),
        };
        let field = format!("placement.{noun}s[{position}]");
        errors.push(FieldError::new(field, format_args!("this project has no {noun} `{name}`; {hint}")));
    }
    errors
}
