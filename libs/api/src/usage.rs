//! Reports of the resources that a project has used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tolvo_model::{ClusterName, Date, JobId, OnBehalfOf, UserId, string_enum};
use utoipa::{IntoParams, ToSchema};

use crate::storage::Storage;

string_enum! {
    /// A property that usage can be grouped by.
    pub enum UsageKey {
        /// The day, in UTC.
        Day = "day",
        /// The job's owner.
        User = "user",
        /// The user for whom a peer gateway sent the job.
        OnBehalfOf = "on_behalf_of",
        /// The cluster.
        Cluster = "cluster",
        /// The type of accelerator, or `cpu` for jobs that have none.
        Hardware = "hardware",
        /// The job.
        Job = "job",
        /// The job's labels.
        Label = "label",
    }
}

string_enum! {
    /// The format of a usage report.
    pub enum UsageFormat {
        /// JSON, in pages.
        Json = "json",
        /// CSV, with all rows in one response.
        Csv = "csv",
    }
}

/// Selects and groups the rows of a usage report.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// The first day to include, in UTC. The default is the first day of the month of `to`.
    pub from: Option<Date>,
    /// The last day to include. The default is today.
    pub to: Option<Date>,
    /// The report has one row for each combination of these keys. The default is all keys except `job` and `label`.
    #[serde(default)]
    #[param(value_type = Vec<String>)]
    pub by: Vec<UsageKey>,
    /// With `by=label`, groups only by the labels that have these keys. The default is all labels.
    #[serde(default)]
    pub label_key: Vec<String>,
    /// Counts only this user's jobs.
    pub user: Option<UserId>,
    /// Counts only jobs on this cluster.
    pub cluster: Option<ClusterName>,
    /// Either `json` or `csv`. The header `Accept: text/csv` also selects CSV.
    #[param(value_type = Option<String>)]
    pub format: Option<UsageFormat>,
    /// The maximum number of items in the page. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page. Omit it for the first page.
    pub cursor: Option<String>,
}

/// A usage report. Usage is the resources that jobs were allocated, multiplied by how long they ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub from: Date,
    pub to: Date,
    pub items: Vec<UsageRow>,
    /// The `cursor` for the next page. The list has ended only when this is null, even if a page has few items or none.
    pub next_cursor: Option<String>,
    /// The sum over all pages.
    pub total: Consumption,
    /// The project's storage at present, whatever the period and the filters. Null for a peer, and if the file store
    /// cannot be read.
    pub storage: Option<Storage>,
}

/// One row of a usage report. The keys that the report is not grouped by are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub day: Option<Date>,
    pub user: Option<UserId>,
    pub on_behalf_of: Option<OnBehalfOf>,
    pub cluster: Option<ClusterName>,
    pub hardware: Option<String>,
    pub job_id: Option<JobId>,
    pub job_name: Option<String>,
    /// Present only in a report that is grouped by labels. It is empty for jobs whose records have expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    pub used: Consumption,
}

impl UsageRow {
    /// Returns the labels as `KEY=VALUE`, separated by commas.
    pub fn label_list(&self) -> Option<String> {
        let pairs = self.labels.as_ref()?.iter().map(|(key, value)| format!("{key}={value}"));
        Some(pairs.collect::<Vec<_>>().join(","))
    }
}

/// Amounts of resources used, and their cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Consumption {
    pub cpu_hours: f64,
    /// Hours of whole accelerators.
    pub accelerator_hours: f64,
    /// Hours of MIG slices, regardless of their size.
    pub slice_hours: f64,
    /// The cost at the clusters' rates. Null if none of the clusters has rates.
    pub cost: Option<f64>,
    /// How much of the CPU hours was really used. Absent if no run was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_efficiency: Option<Efficiency>,
    /// The same for the hours of accelerators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator_efficiency: Option<Efficiency>,
}

/// The hours of those runs that were measured, and how many of them were busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Efficiency {
    pub measured_hours: f64,
    pub busy_hours: f64,
}

impl std::ops::Add for Efficiency {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            measured_hours: self.measured_hours + other.measured_hours,
            busy_hours: self.busy_hours + other.busy_hours,
        }
    }
}

fn add_present<T: std::ops::Add<Output = T>>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).reduce(T::add)
}

impl std::ops::AddAssign for Consumption {
    fn add_assign(&mut self, other: Self) {
        self.cpu_hours += other.cpu_hours;
        self.accelerator_hours += other.accelerator_hours;
        self.slice_hours += other.slice_hours;
        self.cost = add_present(self.cost, other.cost);
        self.cpu_efficiency = add_present(self.cpu_efficiency, other.cpu_efficiency);
        self.accelerator_efficiency = add_present(self.accelerator_efficiency, other.accelerator_efficiency);
    }
}
