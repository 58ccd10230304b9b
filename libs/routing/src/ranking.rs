//! Ranks the pools that fit a job.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tolvo_model::{
    ByteSize, Candidate, InputSource, JobSpec, ProjectName, Reason, Timespan, Verdict, record::Assignment,
};

use crate::{
    estimate::{Delay, StartEstimate},
    evaluation::{Evaluation, TargetPool},
    ledger::Ledger,
};

/// A copy that takes this long counts as a delay, so the job may wait for a busy pool that has its data instead.
const MIN_DELAYING_COPY_TIME: Duration = Duration::from_secs(60);

/// A pool that can run a job, with the facts about it that do not change while the job waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// What the job would get in the pool.
    pub assignment: Assignment,
    pub(crate) suitability: Suitability,
    /// The size of one of the pool's devices, or `None` if it has none.
    device_size: Option<DeviceSize>,
    cluster_weight: u32,
    is_default_pool: bool,
    /// The job's data sets, which must be copied to the cluster unless it has them.
    data_sets: Vec<DataSet>,
    /// The cluster's `hold_limit`.
    pub(crate) hold_limit: Timespan,
    /// The cluster's `array_window`.
    pub(crate) array_window: u32,
}

#[derive(Clone, Debug, PartialEq)]
struct DataSet {
    project: ProjectName,
    source: InputSource,
    size: ByteSize,
}

/// How well a pool suits a job that needs no accelerator. Smaller is better, and earlier fields count more.
///
/// A job waits for a more suitable pool rather than start at once in a less suitable one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Suitability {
    /// Under its own scheduler, a script that names no queue would go to the default one.
    takes_script_from_default_queue: bool,
    shares_nodes_with_accelerators: bool,
    is_for_accelerators: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DeviceSize {
    /// The device's memory. If that is not known, the device counts as the largest.
    memory: ByteSize,
    /// The device's fraction of a whole card, in sevenths.
    sevenths: u32,
}

/// A pool's place in the ranking. Smaller is better, and earlier fields count more. Pools of equal rank
/// stay in the order in which they are listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// Whether a pool of the gateway's own site can start the job now, and this pool is not such a pool.
    loses_to_local_pool: bool,
    rejects_jobs: bool,
    has_no_node_up: bool,
    suitability: Suitability,
    is_delayed: bool,
    is_borrowed: bool,
    /// The smallest device that fits is best, so that larger ones stay free for the jobs that need them.
    device_size: Option<DeviceSize>,
    /// The time until the start, including the time to copy the job's data sets.
    wait: Option<Duration>,
    copy_time: Duration,
    wait_by_limits: Option<Duration>,
    cluster_weight: Reverse<u32>,
    /// Preferring the cluster with fewer of Tolvo's tasks spreads a burst of jobs over equal clusters.
    tasks_in_cluster: u32,
    is_default_pool: Reverse<bool>,
}

/// Whether borrowed pools compete with the pools of the gateway's own site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LocalPreference {
    /// The best local pool can start the job now, so borrowed pools are passed over.
    StayLocal,
    /// Borrowed and local pools are ranked together.
    RankTogether,
}

impl LocalPreference {
    pub(crate) fn among<'f>(fits: impl Iterator<Item = &'f Fit> + Clone, ledger: &Ledger) -> Self {
        if !fits.clone().any(Fit::is_borrowed) {
            return Self::RankTogether;
        }
        let local_fits = fits.filter(|fit| !fit.is_borrowed());
        match lowest_ranked(local_fits, ledger, Self::RankTogether) {
            Some(Choice { fit, estimate })
                if estimate.starts_now() && fit.copy_time(ledger) < MIN_DELAYING_COPY_TIME =>
            {
                Self::StayLocal
            }
            _ => Self::RankTogether,
        }
    }
}

/// The pool that was chosen for a job, and when the job could start there.
pub(crate) struct Choice<'f> {
    pub(crate) fit: &'f Fit,
    pub(crate) estimate: StartEstimate,
}

impl Fit {
    /// Returns `None` if the job does not fit the evaluated pool.
    pub(crate) fn of(project: &ProjectName, spec: &JobSpec, evaluation: &Evaluation) -> Option<Self> {
        let assignment = evaluation.outcome.as_ref().ok()?.clone();
        let TargetPool { policy, pool, .. } = evaluation.target;
        let device = pool.accelerator.as_ref().map(|accelerator| &accelerator.device);

        let suitability = match spec.resources.accelerator {
            Some(_) => Suitability::default(),
            None => Suitability {
                takes_script_from_default_queue: spec.is_imported_script() && !pool.is_default,
                shares_nodes_with_accelerators: pool.accelerated_permille > 0,
                is_for_accelerators: device.is_some(),
            },
        };
        let device_size = device.map(|device| DeviceSize {
            memory: device.memory.unwrap_or(ByteSize::from_bytes(u64::MAX)),
            sevenths: device.sevenths(),
        });
        let data_sets = spec.inputs.iter().filter_map(|input| {
            Some(DataSet { project: project.clone(), source: input.from.clone(), size: input.size? })
        });
        Some(Self {
            data_sets: data_sets.collect(),
            assignment,
            suitability,
            device_size,
            cluster_weight: policy.weight,
            is_default_pool: pool.is_default,
            hold_limit: policy.hold_limit,
            array_window: policy.array_window.get(),
        })
    }

    pub(crate) fn all_of(project: &ProjectName, spec: &JobSpec, evaluations: &[Evaluation]) -> Vec<Self> {
        evaluations.iter().filter_map(|evaluation| Self::of(project, spec, evaluation)).collect()
    }

    pub(crate) fn rank(
        &self,
        estimate: &StartEstimate,
        ledger: &Ledger,
        preference: LocalPreference,
    ) -> Rank {
        let copy_time = self.copy_time(ledger);
        let is_delayed = !estimate.starts_now() || copy_time >= MIN_DELAYING_COPY_TIME;
        let waits_for_devices = estimate.is_busy() || matches!(estimate.delay, Some(Delay::Reserved(_)));
        let by_queue_length =
            waits_for_devices.then(|| ledger.wait_by_queue_length(&self.assignment)).flatten();
        let wait = by_queue_length.or(estimate.wait);
        Rank {
            loses_to_local_pool: preference == LocalPreference::StayLocal
                && (self.is_borrowed() || is_delayed),
            rejects_jobs: !estimate.accepts_jobs(),
            has_no_node_up: estimate.delay == Some(Delay::NodesUnavailable),
            suitability: self.suitability,
            is_delayed,
            is_borrowed: self.is_borrowed(),
            device_size: self.device_size,
            wait: wait.map(|wait| wait.saturating_add(copy_time)),
            wait_by_limits: estimate.wait,
            copy_time,
            cluster_weight: Reverse(self.cluster_weight),
            tasks_in_cluster: ledger.tasks_in(&self.assignment.cluster),
            is_default_pool: Reverse(self.is_default_pool),
        }
    }

    /// Returns how long it would take to copy those of the job's data sets that its account does not have.
    pub(crate) fn copy_time(&self, ledger: &Ledger) -> Duration {
        let Assignment { cluster, access, .. } = &self.assignment;
        let Some(status) = ledger.statuses.get(cluster) else { return Duration::ZERO };
        let time_for = |data: &DataSet| status.data.copy_time(&data.project, access, &data.source, data.size);
        self.data_sets.iter().map(time_for).fold(Duration::ZERO, Duration::saturating_add)
    }

    pub(crate) fn has_accelerators(&self) -> bool {
        self.device_size.is_some()
    }

    pub(crate) fn is_same_pool(&self, other: &Assignment) -> bool {
        self.assignment.cluster == other.cluster && self.assignment.pool == other.pool
    }

    fn is_borrowed(&self) -> bool {
        self.assignment.address.peer.is_some()
    }
}

/// Makes the most suitable pools of each cluster count as equals, so that an array fills every cluster.
pub(crate) fn equalize_clusters(fits: &mut [Fit]) {
    let mut best_by_cluster = BTreeMap::new();
    for fit in fits.iter() {
        let best = best_by_cluster.entry(fit.assignment.cluster.clone()).or_insert(fit.suitability);
        *best = fit.suitability.min(*best);
    }

    for fit in fits {
        if best_by_cluster.get(&fit.assignment.cluster) == Some(&fit.suitability) {
            fit.suitability = Suitability::default();
        }
    }
}

/// Chooses the best of `fits`. Returns `None` only if there are none.
pub(crate) fn best<'f>(fits: impl Iterator<Item = &'f Fit>, ledger: &Ledger) -> Option<Choice<'f>> {
    let fits: Vec<&Fit> = fits.collect();
    let preference = LocalPreference::among(fits.iter().copied(), ledger);
    lowest_ranked(fits.into_iter(), ledger, preference)
}

fn lowest_ranked<'f>(
    fits: impl Iterator<Item = &'f Fit>,
    ledger: &Ledger,
    preference: LocalPreference,
) -> Option<Choice<'f>> {
    fits.map(|fit| Choice { fit, estimate: ledger.estimate_start(&fit.assignment) })
        .min_by_key(|choice| choice.fit.rank(&choice.estimate, ledger, preference))
}

/// Builds the verdict on one pool that users are shown: whether the job can run there now, later or never.
pub(crate) fn candidate(evaluation: &Evaluation, ledger: &Ledger) -> Candidate {
    let assignment = evaluation.outcome.as_ref().ok();
    let mut reasons: Vec<Reason> = evaluation.rejections().to_vec();
    let mut expected_wait = None;

    if let Some(assignment) = assignment {
        let estimate = ledger.estimate_start(assignment);
        expected_wait = estimate.expected_wait();
        reasons.extend(estimate.delay.map(|delay| delay.to_reason(assignment, ledger.statuses)));
    }

    Candidate {
        cluster: evaluation.target.cluster.clone(),
        pool: evaluation.target.pool.name.clone(),
        verdict: reasons.iter().map(|reason| reason.code.verdict()).max().unwrap_or(Verdict::Now),
        reasons,
        expected_wait,
        wait_estimate: assignment
            .zip(expected_wait)
            .and_then(|(assignment, wait)| ledger.correct_wait(assignment, wait)),
        observed_at: ledger.statuses.get(evaluation.target.cluster).and_then(|status| status.seen_at),
        granted: assignment.map(|assignment| assignment.granted.clone().into()),
        hourly_cost: assignment.and_then(|assignment| Some(assignment.granted.hourly_cost(assignment.rate?))),
        native_job: None,
    }
}
