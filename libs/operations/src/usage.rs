//! Reports what a project's jobs have used.
//!
//! Usage is counted as allocated, and jobs that are still running are counted up to now.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_api::{Consumption, Efficiency, Usage, UsageKey, UsageQuery, UsageRow};
use tolvo_model::{
    ClusterName, Date, JobId, JobSpec, OnBehalfOf, Period, Timestamp, UserId, names::JobKey, policy::Budget,
    usage::Charge,
};
use tolvo_store::Worklist;

use crate::{Error, Scope, paging::page_size};

const DEFAULT_GROUP_BY: [UsageKey; 5] =
    [UsageKey::Day, UsageKey::User, UsageKey::OnBehalfOf, UsageKey::Cluster, UsageKey::Hardware];
/// Bounds the memory for job records that are read only for their names or labels.
const JOBS_PER_READ: usize = 200;
const SECONDS_PER_HOUR: f64 = 3600.0;

/// Identifies a row of the report. A field is `None` unless the report is grouped by it. Rows are
/// sorted in the order of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    day: Option<Date>,
    user: Option<UserId>,
    on_behalf_of: Option<OnBehalfOf>,
    cluster: Option<ClusterName>,
    hardware: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    job: Option<JobId>,
}

/// Sums charges into the rows of a report.
struct Report<'a> {
    query: &'a UsageQuery,
    /// Present for a peer, which sees only its own usage.
    peer_user: Option<&'a UserId>,
    group_by: &'a [UsageKey],
    from: Date,
    to: Date,
    rows: BTreeMap<RowKey, Consumption>,
    total: Consumption,
}

impl Report<'_> {
    fn add(&mut self, charge: &Charge) {
        if !self.includes(charge) {
            return;
        }
        let days = self.from..=self.to;
        for (day, seconds) in charge.by_day().filter(|(day, _)| days.contains(day)) {
            let used = consumption(charge, seconds / SECONDS_PER_HOUR);
            *self.rows.entry(self.row_key(charge, day)).or_default() += used;
            self.total += used;
        }
    }

    fn includes(&self, charge: &Charge) -> bool {
        self.peer_user.is_none_or(|peer| *peer == charge.user)
            && self.query.user.as_ref().is_none_or(|user| *user == charge.user)
            && self.query.cluster.as_ref().is_none_or(|cluster| *cluster == charge.cluster)
    }

    fn row_key(&self, charge: &Charge, day: Date) -> RowKey {
        let is_grouped_by = |key| self.group_by.contains(&key);
        let hardware = || match &charge.accelerator {
            Some(accelerator) => accelerator.device.to_string(),
            None => "cpu".to_owned(),
        };
        RowKey {
            day: is_grouped_by(UsageKey::Day).then_some(day),
            user: is_grouped_by(UsageKey::User).then(|| charge.user.clone()),
            on_behalf_of: charge.on_behalf_of.clone().filter(|_| is_grouped_by(UsageKey::OnBehalfOf)),
            cluster: is_grouped_by(UsageKey::Cluster).then(|| charge.cluster.clone()),
            hardware: is_grouped_by(UsageKey::Hardware).then(hardware),
            labels: None,
            // Only the job's record has its labels, so the rows are kept apart by job until those are read.
            job: (is_grouped_by(UsageKey::Job) || is_grouped_by(UsageKey::Label)).then(|| charge.job.clone()),
        }
    }
}

fn job_ids<'a>(rows: impl Iterator<Item = &'a RowKey>) -> BTreeSet<JobId> {
    rows.filter_map(|row| row.job.clone()).collect()
}

fn consumption(charge: &Charge, hours: f64) -> Consumption {
    let cpu_hours = charge.cpus.map_or(0.0, |cpus| cpus.millis() as f64 / 1000.0) * hours;
    let accelerator = charge.accelerator.as_ref();
    let device_hours = accelerator.map_or(0.0, |accelerator| f64::from(accelerator.count)) * hours;
    let is_slice = accelerator.is_some_and(|accelerator| accelerator.device.mig.is_some());
    let efficiency = |measured_hours: f64, share: Option<f64>| {
        share.map(|share| Efficiency { measured_hours, busy_hours: measured_hours * share })
    };

    Consumption {
        cpu_hours,
        accelerator_hours: if is_slice { 0.0 } else { device_hours },
        slice_hours: if is_slice { device_hours } else { 0.0 },
        cost: charge.rate.map(|rate| cpu_hours * rate.cpu_hour + device_hours * rate.accelerator_hour),
        cpu_efficiency: efficiency(cpu_hours, charge.cpu_utilization),
        accelerator_efficiency: efficiency(device_hours, charge.accelerator_utilization),
    }
}

impl Scope {
    /// Returns one page of the report.
    pub async fn usage(&self, query: &UsageQuery) -> Result<Usage, Error> {
        let first_row =
            query.cursor.as_deref().map_or(Ok(0), str::parse).map_err(|_| Error::invalid_cursor())?;
        let page = self.usage_page(query, first_row, page_size(query.limit)?).await?;
        Ok(Usage { storage: self.storage_usage().await, ..page })
    }

    /// Returns every row of the report, whatever the query's `cursor` and `limit` say. It leaves out the storage.
    pub async fn unpaged_usage(&self, query: &UsageQuery) -> Result<Usage, Error> {
        self.usage_page(query, 0, usize::MAX).await
    }

    async fn usage_page(&self, query: &UsageQuery, first_row: usize, limit: usize) -> Result<Usage, Error> {
        let Report { from, to, mut rows, total, .. } = self.build_report(query).await?;
        if query.by.contains(&UsageKey::Label) {
            rows = self.group_by_labels(rows, query).await?;
        }
        let end_row = first_row.saturating_add(limit);
        let next_cursor = (rows.len() > end_row).then(|| end_row.to_string());

        let rows: Vec<_> = rows.into_iter().skip(first_row).take(limit).collect();
        let job_names = self.read_specs(job_ids(rows.iter().map(|(key, _)| key)), |spec| spec.name).await?;
        let items = rows.into_iter().map(|(key, used)| UsageRow {
            job_name: key.job.as_ref().and_then(|id| job_names.get(id)?.clone()),
            labels: key.labels,
            day: key.day,
            user: key.user,
            on_behalf_of: key.on_behalf_of,
            cluster: key.cluster,
            hardware: key.hardware,
            job_id: key.job,
            used,
        });
        Ok(Usage { from, to, items: items.collect(), next_cursor, total, storage: None })
    }

    async fn build_report<'a>(&'a self, query: &'a UsageQuery) -> Result<Report<'a>, Error> {
        let now = Timestamp::now();
        let today = Budget::at(now, Period::Day, None).first_day;
        let to = query.to.unwrap_or(today);
        let from = query.from.unwrap_or(to.first_of_month());
        if from > to {
            return Err(Error::invalid("from", format_args!("is after the last day, {to}")));
        }
        let mut report = Report {
            query,
            peer_user: self.peer_user(),
            group_by: if query.by.is_empty() { &DEFAULT_GROUP_BY[..] } else { &query.by },
            from,
            to,
            rows: BTreeMap::new(),
            total: Consumption::default(),
        };

        // The running jobs are read before the stored charges. A run that ends between the two reads is
        // then in both, and it is counted only from the stored charges.
        let placed_jobs =
            self.store().active_jobs(std::slice::from_ref(&self.project_name), &Worklist::Placed).await?;
        let running = placed_jobs.iter().flat_map(|job| job.progress.charges_until(now, &job.key.id));
        let mut running: BTreeMap<_, _> =
            running.map(|charge| ((charge.job.clone(), charge.task, charge.run.from), charge)).collect();

        let since = Budget { period: Period::Day, first_day: from, user: None }.start();
        let add_ended_run = |charge: Charge| {
            report.add(&charge);
            running.remove(&(charge.job, charge.task, charge.run.from));
        };
        self.store().charges(&self.project_name, since, add_ended_run).await?;

        for charge in running.values() {
            report.add(charge);
        }
        Ok(report)
    }

    /// Merges the rows of jobs that have the same labels.
    async fn group_by_labels(
        &self,
        rows: BTreeMap<RowKey, Consumption>,
        query: &UsageQuery,
    ) -> Result<BTreeMap<RowKey, Consumption>, Error> {
        let chosen_labels = |mut spec: JobSpec| {
            spec.labels.retain(|key, _| query.label_key.is_empty() || query.label_key.contains(key));
            spec.labels
        };
        let labels_by_job = self.read_specs(job_ids(rows.keys()), chosen_labels).await?;

        let mut merged = BTreeMap::<RowKey, Consumption>::new();
        for (key, used) in rows {
            let labels = key.job.as_ref().and_then(|id| labels_by_job.get(id)).cloned().unwrap_or_default();
            let job = key.job.filter(|_| query.by.contains(&UsageKey::Job));
            *merged.entry(RowKey { labels: Some(labels), job, ..key }).or_default() += used;
        }
        Ok(merged)
    }

    /// Returns what `pick` takes from the spec of each job. A job whose record has expired is left out.
    async fn read_specs<T>(
        &self,
        ids: BTreeSet<JobId>,
        pick: impl Fn(JobSpec) -> T,
    ) -> Result<BTreeMap<JobId, T>, Error> {
        let keys: Vec<JobKey> =
            ids.into_iter().map(|id| JobKey { project: self.project_name.clone(), id }).collect();
        let mut picked = BTreeMap::new();
        for batch in keys.chunks(JOBS_PER_READ) {
            for job in self.store().job_summaries(batch).await? {
                picked.insert(job.submission.id, pick(job.submission.spec));
            }
        }
        Ok(picked)
    }
}
