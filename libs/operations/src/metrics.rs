//! Reads the gauges of a metrics scrape from the store and the backends.

use std::collections::BTreeMap;

use tolvo_model::{ClusterName, State, Timestamp, cluster::ClusterStatus};
use tolvo_routing::Ledger;
use tolvo_telemetry::metrics::{GaugeKind, Scrape};

use crate::{Error, Operations};

impl Operations {
    /// Returns all metrics in the OpenMetrics format. While the store is unreachable, it returns those
    /// that the process knows by itself.
    pub async fn metrics(&self) -> String {
        let mut scrape = Scrape::default();
        let is_store_up = self.scrape_store(&mut scrape).await.is_ok();
        scrape.add(GaugeKind::StoreUp, &[], is_store_up);
        for (cluster, connections) in self.adapters.ssh_connections() {
            scrape.add(GaugeKind::SshConnections, &[("cluster", cluster.as_str())], connections);
        }
        scrape.into_text()
    }

    async fn scrape_store(&self, scrape: &mut Scrape) -> Result<(), Error> {
        let projects = self.store.projects().await?;
        for state in State::ALL {
            let count = self.store.count(&projects, state).await?;
            scrape.add(GaugeKind::Jobs, &[("state", state.as_str())], count);
        }

        let logs = self.store.log_usage().await?;
        scrape.add(GaugeKind::LogBytes, &[("location", "memory")], logs.memory as f64);
        scrape.add(GaugeKind::LogBytes, &[("location", "files")], logs.files as f64);
        scrape.add(GaugeKind::LogMemoryBudget, &[], logs.budget as f64);

        let statuses = self.cluster_statuses().await?;
        let mut placed = self.placed_jobs().await?;
        let mut task_counts = BTreeMap::<(&ClusterName, State), u32>::new();
        for task in placed.reader.jobs().flat_map(|job| job.progress.tasks.iter()) {
            if let Some(assignment) = task
                .assignment()
                .filter(|assignment| !task.state().is_final() && assignment.in_worker.is_none())
            {
                *task_counts.entry((&assignment.cluster, task.state())).or_default() += 1;
            }
        }
        for ((cluster, state), count) in task_counts {
            scrape.add(GaugeKind::Tasks, &[("cluster", cluster.as_str()), ("state", state.as_str())], count);
        }

        let now = Timestamp::now();
        let ledger = placed.ledger(&statuses, &self.policy, None);
        for name in self.policy.clusters.keys() {
            scrape_cluster(scrape, name, statuses.get(name), &ledger, now);
        }
        Ok(())
    }
}

fn scrape_cluster(
    scrape: &mut Scrape,
    name: &ClusterName,
    status: Option<&ClusterStatus>,
    ledger: &Ledger,
    now: Timestamp,
) {
    let cluster_label = ("cluster", name.as_str());
    scrape.add(GaugeKind::ClusterUp, &[cluster_label], status.is_some_and(|status| status.outage.is_none()));
    // Adding zero creates the series, so that an idle cluster has one too.
    scrape.add(GaugeKind::Tasks, &[cluster_label, ("state", State::Running.as_str())], 0);

    let Some(status) = status else { return };
    if let Some(answered_at) = status.answered_at() {
        scrape.add(GaugeKind::InventoryAge, &[cluster_label], now.duration_since(answered_at).as_secs_f64());
    }

    let pools = status.inventory.iter().flat_map(|inventory| &inventory.pools);
    for pool in pools.filter(|pool| pool.accelerator.is_some()) {
        let labels = [cluster_label, ("pool", pool.name.as_str())];
        let free_devices =
            ledger.capacity(name, &pool.name, None).map_or(0, |capacity| capacity.free_devices);
        scrape.add(GaugeKind::Devices, &labels, pool.load.devices);
        scrape.add(GaugeKind::FreeDevices, &labels, free_devices);
    }
}
