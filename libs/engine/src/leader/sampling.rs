//! Records what running attempts have used, and ends those that stay idle for longer than their project allows.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep};
use tolvo_backend::{UsageSampling, WantedSamples};
use tolvo_model::{
    AttemptName, State, Timespan, Timestamp, measurement::AttemptUsage, steps::AttemptStep, transition::Fact,
};

use super::{account::AccountLeader, queue::QueueKind};
use crate::work::WorkItem;

/// An attempt is read again after a tenth of its age, within these bounds. Each read costs the cluster a session.
const MIN_INTERVAL: Duration = Duration::from_secs(60);
const MAX_INTERVAL: Duration = Duration::from_secs(300);
const READS_PER_AGE: u32 = 10;
/// A shorter `idle_timeout` makes the reads this many times as frequent as itself.
const READS_PER_IDLE_TIMEOUT: u32 = 4;
const MIN_PAUSE: Duration = Duration::from_secs(1);

impl AccountLeader<'_> {
    pub(super) async fn sampling_loop(self) {
        let policy = &self.leader.engine.policy;
        let allows_exec = policy.clusters.get(self.leader.cluster).is_some_and(|cluster| cluster.allows_exec);
        let sampling = self.leader.backend.capabilities().usage_sampling;
        let Some(sampling) = sampling.filter(|sampling| allows_exec || !sampling.uses_exec()) else { return };

        let for_idle_timeout = |timeout: Timespan| timeout.duration() / READS_PER_IDLE_TIMEOUT;
        let pauses =
            policy.projects.values().filter_map(|project| project.idle_timeout.map(for_idle_timeout));
        let pause = pauses.fold(MIN_INTERVAL, Duration::min).max(MIN_PAUSE);
        let mut read_at = BTreeMap::<AttemptName, Instant>::new();
        loop {
            sleep(pause).await;
            let jobs = self.queues.get(QueueKind::Poll).jobs();
            let mut running = self.due(&jobs, AttemptStep::Poll);
            running.retain(|item| item.attempt.state() == State::Running && item.attempt.stop.is_none());

            let earlier = std::mem::take(&mut read_at);
            running.retain(|item| {
                let age = Timespan::between(
                    item.attempt.started_at.unwrap_or(item.attempt.created_at),
                    Timestamp::now(),
                );
                let interval = (age.duration() / READS_PER_AGE).clamp(MIN_INTERVAL, MAX_INTERVAL);
                let interval = self
                    .idle_timeout(item)
                    .map_or(interval, |timeout| for_idle_timeout(timeout).min(interval));
                let recent_read = earlier.get(&item.attempt.name).filter(|time| time.elapsed() < interval);
                read_at.insert(item.attempt.name.clone(), recent_read.copied().unwrap_or_else(Instant::now));
                recent_read.is_none()
            });
            self.measure(sampling, &running).await;
        }
    }

    fn idle_timeout(self, item: &WorkItem) -> Option<Timespan> {
        self.leader.engine.policy.projects.get(&item.job.project)?.idle_timeout
    }

    async fn measure(self, sampling: &dyn UsageSampling, items: &[WorkItem<'_>]) {
        if items.is_empty() {
            return;
        }
        let attempts: Vec<_> = items.iter().map(|item| item.attempt).collect();
        let mut changes = Vec::new();
        for (item, nodes) in items.iter().zip(sampling.read_samples(&attempts, WantedSamples::Last).await) {
            // Many images have no shell to take a sample with.
            let nodes = nodes.inspect_err(
                |error| tracing::debug!(job = %item.job, error = error.detail(), "no sample was read"),
            );
            let Ok(nodes) = nodes else { continue };
            let measured = AttemptUsage::of_nodes(&nodes, item.attempt.assignment.granted.nodes);

            // A peer reports the usage with each poll. What an earlier run has left says nothing about this one.
            let reported = item.attempt.usage.as_deref().filter(|_| item.attempt.restarts == 0);
            let idle_time =
                measured.as_ref().or(reported).and_then(|usage| usage.idle_seconds).map(Timespan::from_secs);
            let exceeded = self.idle_timeout(item).filter(|timeout| idle_time >= Some(*timeout));
            changes.extend(
                measured
                    .map(Fact::Measured)
                    .into_iter()
                    .chain(exceeded.map(Fact::Idle))
                    .map(|fact| item.report(fact)),
            );
        }
        self.leader.engine.apply_changes(changes).await;
    }
}
