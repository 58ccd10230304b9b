//! A project with its clusters and jobs, which the tests route, dispatch and advance by hand.

use std::{collections::BTreeMap, num::NonZero, time::Duration};

use serde_json::{Value, json};
use tolvo_backend::PoolSettings;
use tolvo_model::{
    AttemptName, Candidate, ClusterKind, ClusterName, Cpus, Finding, FindingCode, JobId, Timestamp,
    WaitReason, Waiting,
    cluster::{ClusterPolicy, ClusterStatus, ClusterStatuses, Inventory},
    identity::RunAs,
    observation::{NativePhase, NativeStatus, Poll},
    peer::{LentCluster, PeerAccount, PeerAddress},
    policy::{Borrowing, Grant, IdentityMapping, Project},
    pool::{ImageSupport, NodeCapacity, Pool, Reservation},
    record::{Assignment, Job, Progress, Submission, Task},
    schedulers::PolicyDefaults,
    transition::{Decision, Fact},
};

use super::jobs::{ada, spec};
use crate::{Admitted, Fit, Ledger, NoFit, Router, WaitingTask, dispatch, needs_decision};

pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn default_hold_limit() -> Duration {
    PolicyDefaults::STANDARD.hold_limit.duration()
}

/// A pool with the settings that a configuration would give it.
pub(super) fn pool(name: &str, settings: Value) -> Pool {
    serde_json::from_value::<PoolSettings>(settings).unwrap().applied_to(Pool::new(name.parse().unwrap()))
}

/// A Slurm partition on a DGX node, whose 64 CPUs are 32 cores of two threads.
pub(super) fn dgx_pool(name: &str, accelerator: Value, accelerated_permille: u32) -> Pool {
    let settings = json!({"accelerator": accelerator, "cpus_per_node": 64, "memory_per_node": "256Gi", "max_time": "1d"});
    let mut pool =
        Pool { accelerated_permille, cpu_step: Cpus::whole(2), threads_per_core: 2, ..pool(name, settings) };
    pool.address.queue = Some(name.to_owned());
    pool
}

/// The partitions `prod10`, `prod40` and `prod80`, which divide the GPUs of one DGX node.
fn dgx_gpu_pools() -> Vec<Pool> {
    let slices = |mig, count| json!({"kind": "gpu", "model": "a100", "mig": mig, "count_per_node": count});
    vec![
        dgx_pool("prod10", slices("1g.10gb", 10), 357),
        dgx_pool("prod40", slices("3g.40gb", 1), 107),
        dgx_pool("prod80", json!({"kind": "gpu", "model": "a100", "memory": "80Gi"}), 250),
    ]
}

pub(super) fn pending(reason: WaitReason, message: &str) -> NativePhase {
    NativePhase::Pending(Waiting::new(reason, message))
}

/// Everything that routing reads. Jobs are addressed by their index in `jobs`.
pub(super) struct World {
    /// The project `vision`.
    pub(super) project: Project,
    pub(super) policies: BTreeMap<ClusterName, ClusterPolicy>,
    pub(super) statuses: ClusterStatuses,
    pub(super) jobs: Vec<Job>,
    pub(super) now: Timestamp,
}

/// Setting up the clusters.
impl World {
    pub(super) fn empty() -> Self {
        Self {
            project: Project::default(),
            policies: BTreeMap::new(),
            statuses: ClusterStatuses::new(),
            jobs: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Creates two clusters: `eks`, a Gaudi node under Kubernetes, and `dgx`, a sliced DGX node under Slurm.
    pub(super) fn new() -> Self {
        let mut world = Self::empty();

        let settings = json!({
            "accelerator": {"kind": "gaudi", "model": "gaudi1", "count_per_node": 8},
            "cpus_per_node": 90, "memory_per_node": "690Gi",
            "extra_per_node": {"hugepages-2Mi": "42000Mi", "vpc.amazonaws.com/efa": "4"},
        });
        let gaudi = Pool {
            images: ImageSupport::Required,
            cpu_step: Cpus::from_millis(1),
            ..pool("gaudi", settings)
        };
        world.add_cluster("eks", ClusterKind::Kubernetes, vec![gaudi]);

        let mut dgx_pools = vec![Pool { is_default: true, ..dgx_pool("cpu", Value::Null, 1000) }];
        dgx_pools.extend(dgx_gpu_pools());
        world.add_cluster("dgx", ClusterKind::Slurm, dgx_pools);
        world
    }

    /// Creates a Slurm cluster for each name. Each has one idle DGX node, which all its GPU pools share.
    pub(super) fn with_dgx_clusters(names: &[&str]) -> Self {
        let mut pools = dgx_gpu_pools();
        let mut node = NodeCapacity::default();
        for pool in &mut pools {
            pool.address.resource = Some(pool.name.to_string());
            pool.load.shares_nodes = true;
            pool.load.devices = pool.accelerator.as_ref().unwrap().count;
            node.pools.push(pool.name.clone());
            node.devices.insert(pool.name.to_string(), pool.load.devices);
        }

        let mut world = Self::empty();
        for name in names {
            world.add_cluster(name, ClusterKind::Slurm, Vec::new());
            world.status(name).inventory = Some(Inventory::of_nodes(pools.clone(), vec![node.clone()]));
        }
        world
    }

    /// Creates the clusters of [`World::new`] and the peer `abroad`, which has the highest weight. The peer
    /// lends a free 1g.10gb slice, and CPUs on nodes without accelerators, on the terms of `lent`.
    pub(super) fn with_lender(lent: LentCluster) -> Self {
        let slice = json!({"kind": "gpu", "mig": "1g.10gb"});
        let mut pools = vec![dgx_pool("hpc:slice", slice, 100), dgx_pool("hpc:cpu", Value::Null, 0)];
        for pool in &mut pools {
            pool.address.peer = Some(Box::new(PeerAddress {
                account: PeerAccount { lender: "b".parse().unwrap(), user: "peer:a".parse().unwrap() },
                cluster: "hpc".parse().unwrap(),
                pool: pool.name.clone(),
                scheduler: ClusterKind::Slurm,
                beyond: vec!["c".parse().unwrap()],
            }));
        }

        let mut world = Self::new();
        world.add_cluster("abroad", ClusterKind::Peer, pools);
        world.policy("abroad").weight = 9;
        world.grant("abroad").borrowing = Some(Borrowing::default());
        world.inventory("abroad").lent.insert("hpc".parse().unwrap(), lent);
        world
    }

    /// Adds an idle cluster that allows the usual native settings, and grants it to the project.
    pub(super) fn add_cluster(&mut self, name: &str, kind: ClusterKind, pools: Vec<Pool>) {
        let policy = ClusterPolicy {
            allowed: tolvo_formats::native::allowed_by_default(kind).into_iter().collect(),
            allowed_for_own_accounts: tolvo_formats::native::allowed_for_own_accounts(kind)
                .into_iter()
                .collect(),
            ..ClusterPolicy::new(kind)
        };
        let status = ClusterStatus { inventory: Some(Inventory::declared(pools)), ..Default::default() };
        self.policies.insert(name.parse().unwrap(), policy);
        self.statuses.insert(name.parse().unwrap(), status);
        self.grant(name);
    }

    /// Returns the project's grant on the cluster, and creates it if there is none.
    pub(super) fn grant(&mut self, cluster: &str) -> &mut Grant {
        let new_grant = Grant::new(IdentityMapping::Shared(RunAs::Gateway));
        self.project.grants.entry(cluster.parse().unwrap()).or_insert(new_grant)
    }

    pub(super) fn policy(&mut self, cluster: &str) -> &mut ClusterPolicy {
        self.policies.get_mut(cluster).unwrap()
    }

    pub(super) fn status(&mut self, cluster: &str) -> &mut ClusterStatus {
        self.statuses.get_mut(cluster).unwrap()
    }

    pub(super) fn inventory(&mut self, cluster: &str) -> &mut Inventory {
        self.status(cluster).inventory.as_mut().unwrap()
    }

    pub(super) fn pools(&mut self, cluster: &str) -> &mut Vec<Pool> {
        &mut self.inventory(cluster).pools
    }

    /// Returns the cluster's first node.
    pub(super) fn node(&mut self, cluster: &str) -> &mut NodeCapacity {
        &mut self.inventory(cluster).nodes[0]
    }

    /// Makes `setting` the only native setting that each cluster allows.
    pub(super) fn allow_everywhere(&mut self, setting: &str) {
        for policy in self.policies.values_mut() {
            policy.allowed = [setting].into_iter().collect();
        }
    }

    /// Gives all but `free` of a pool's devices to other users, whose time limits end in `hours`.
    pub(super) fn set_free_devices(&mut self, cluster: &str, pool_name: &str, free: u32, hours: u32) {
        let released_at = self.now + HOUR * hours;
        self.node(cluster).devices.insert(pool_name.to_owned(), free);

        let pool = self.pools(cluster).iter_mut().find(|pool| pool.name.as_str() == pool_name).unwrap();
        pool.load.releases = vec![released_at];
    }

    /// Reserves the cluster's node for another user's job, which gets the 3g.40gb slice in an hour.
    pub(super) fn reserve_node(&mut self, cluster: &str) {
        self.set_free_devices(cluster, "prod40", 0, 1);
        self.node(cluster).reservation =
            Some(Reservation { queue: "prod40".into(), tier: 0, starts_at: Some(self.now + HOUR) });
    }
}

/// Asking about a job without submitting it.
impl World {
    pub(super) fn ledger(&self) -> Ledger<'_> {
        let tasks = self.jobs.iter().map(|job| (&job.submission.project, &job.progress.tasks[0]));
        Ledger::new(&self.statuses, self.now).with_tasks(tasks)
    }

    pub(super) fn with_router<T>(&self, query: impl FnOnce(Router) -> T) -> T {
        query(Router {
            project_name: &"vision".parse().unwrap(),
            project: &self.project,
            clusters: &self.policies,
            ledger: &self.ledger(),
        })
    }

    /// Routes a new job. It also checks that the dispatcher, which reads only the job's summary, gets the same result.
    pub(super) fn fits(&self, job: Value) -> Result<Vec<Fit>, NoFit> {
        let mut summary =
            Job { submission: self.submission("vision", job.clone()), progress: Progress::accepted() };
        summary.submission.summarize();
        let fits_of_summary = self.with_router(|router| router.fits_of(&summary, &summary.submission.spec));

        let fits = self.with_router(|router| router.fits(&spec(job), &ada()));
        assert_eq!(fits_of_summary, fits);
        fits
    }

    pub(super) fn is_refused(&self, job: Value) -> bool {
        matches!(self.fits(job), Err(NoFit::Never(_)))
    }

    /// Returns the message with which the job is refused.
    pub(super) fn refusal(&self, job: Value) -> String {
        match self.fits(job) {
            Err(NoFit::Never(refusal)) => refusal.message,
            other => panic!("the job was not refused: {other:?}"),
        }
    }

    pub(super) fn admission(&self, job: Value) -> Admitted {
        self.with_router(|router| router.admit(&spec(job), &ada())).unwrap()
    }

    /// Returns the warnings of the job's admission, one on each line.
    pub(super) fn warnings(&self, job: Value) -> String {
        self.admission(job).warnings.iter().map(|warning| format!("{warning}\n")).collect()
    }

    pub(super) fn best_candidate(&self, job: Value) -> Candidate {
        let (candidate, _) = self.with_router(|router| router.candidates(&spec(job), &ada())).remove(0);
        candidate
    }

    /// Returns what the dispatcher would decide for the job.
    pub(super) fn decision(&self, job: Value) -> Decision {
        let fits = self.fits(job.clone());
        let submission = self.submission("vision", job);
        let progress = Progress::accepted();
        let task =
            WaitingTask { job: &submission, progress: &progress, task: &progress.tasks[0], fits: &fits };

        let (_, decision) = dispatch(&[task], &BTreeMap::new(), &mut self.ledger()).remove(0);
        decision
    }

    pub(super) fn assignment(&self, job: Value) -> Assignment {
        match self.decision(job) {
            Decision::Assign(assignment) => *assignment,
            other => panic!("the job was not placed: {other:?}"),
        }
    }

    /// Returns the pool that the job would be placed in, as `cluster/pool`.
    pub(super) fn chosen_pool(&self, job: Value) -> String {
        let Assignment { cluster, pool, .. } = self.assignment(job);
        format!("{cluster}/{pool}")
    }

    /// Builds the record of a job. Its id sorts after those of all the accepted jobs.
    pub(super) fn submission(&self, project: &str, job: Value) -> Submission {
        Submission {
            id: JobId::new(self.now + Duration::from_millis(self.jobs.len() as u64), 0),
            project: project.parse().unwrap(),
            user: ada().user,
            unix_user: None,
            email: None,
            origin: None,
            site: None,
            sealed: None,
            member_as: Vec::new(),
            trace: None,
            omitted: None,
            spec: spec(job),
            warnings: Vec::new(),
            created_at: self.now,
        }
    }
}

/// Submitting jobs and advancing their first tasks.
impl World {
    /// Adds a job to Tolvo's queue, and returns its index.
    pub(super) fn accept(&mut self, project: &str, job: Value) -> usize {
        let submission = self.submission(project, job);
        self.jobs.push(Job { progress: Progress::of(&submission.spec), submission });
        self.jobs.len() - 1
    }

    pub(super) fn task(&self, job: usize) -> &Task {
        &self.jobs[job].progress.tasks[0]
    }

    /// Applies a decision, unless it does not apply to the task in its present stage.
    fn apply_decision(&mut self, job: usize, decision: Decision) {
        if let Some(progress) = self.jobs[job].progress.apply(&self.task(job).change(decision), self.now) {
            self.jobs[job].progress = progress;
        }
    }

    pub(super) fn record_fact(&mut self, job: usize, fact: Fact) {
        let change = self.task(job).live_attempt().unwrap().change(fact);
        self.jobs[job].progress = self.jobs[job].progress.apply(&change, self.now).unwrap();
    }

    pub(super) fn begin_attempt(&mut self, job: usize) {
        let number = self.task(job).next_attempt_number();
        self.apply_decision(
            job,
            Decision::BeginAttempt(AttemptName::new(&self.jobs[job].submission.id, 0, number)),
        );
    }

    /// Sends the job to its cluster if it is only assigned, and lets a poll find it in `phase`.
    pub(super) fn observe(&mut self, job: usize, phase: NativePhase) {
        self.begin_attempt(job);
        let observation = NativeStatus::new("7", "", phase).into();
        let poll = Poll { observation, asked_at: self.now, last_successful_poll: None };
        self.apply_decision(job, Decision::Observe(poll));
    }

    /// Runs one round of the dispatcher, and returns a [`summary`] of each job. The project `big` has four
    /// times the share of any other.
    pub(super) fn dispatch_round(&mut self) -> Vec<String> {
        let projects = BTreeMap::from([
            ("big".parse().unwrap(), Project { share: NonZero::new(4), ..Project::default() }),
            ("vision".parse().unwrap(), self.project.clone()),
        ]);
        let due_jobs: Vec<usize> =
            (0..self.jobs.len()).filter(|job| needs_decision(self.task(*job), self.now)).collect();
        let fits: Vec<_> = due_jobs.iter().map(|job| self.fits_of(*job)).collect();

        let mut tasks = Vec::new();
        for (job, fits) in due_jobs.iter().zip(&fits) {
            let Job { submission, progress } = &self.jobs[*job];
            tasks.push(WaitingTask { job: submission, progress, task: self.task(*job), fits });
        }
        let decisions = dispatch(&tasks, &projects, &mut self.ledger());

        for (index, decision) in decisions {
            self.apply_decision(due_jobs[index], decision);
        }
        (0..self.jobs.len()).map(|job| summary(self.task(job))).collect()
    }

    /// Routes an accepted job.
    pub(super) fn fits_of(&self, job: usize) -> Result<Vec<Fit>, NoFit> {
        let job = &self.jobs[job];
        self.with_router(|router| router.fits_of(job, &job.submission.spec))
    }

    pub(super) fn diagnose(&self, job: usize) -> Vec<Finding> {
        self.with_router(|router| router.diagnose(&self.jobs[job], false))
    }

    /// Creates the DGX clusters `a` and `b`. The job waits behind others on `a`, while `b` is idle.
    pub(super) fn with_blocked_job(job: Value) -> Self {
        let mut world = Self::with_dgx_clusters(&["a", "b"]);
        world.project.default_cluster = Some("a".parse().unwrap());
        world.accept("vision", job);
        assert_eq!(world.dispatch_round(), ["a/prod10"]);
        world.observe(0, pending(WaitReason::Priority, ""));
        world
    }
}

/// Says in one word why the task is held or that it is moving, or else gives its pool or its state.
fn summary(task: &Task) -> String {
    match (task.waiting(), task.assignment()) {
        (Some(waiting), _) if waiting.reason == WaitReason::Moving => "moving".to_owned(),
        (Some(waiting), _) if waiting.finding == Some(FindingCode::HeldForSlice) => "held".to_owned(),
        (Some(waiting), _) if waiting.finding == Some(FindingCode::HeldForQuota) => "quota".to_owned(),
        (Some(waiting), _) if waiting.finding == Some(FindingCode::HeldForBudget) => "budget".to_owned(),
        (_, Some(assignment)) => format!("{}/{}", assignment.cluster, assignment.pool),
        _ => task.state().to_string(),
    }
}
