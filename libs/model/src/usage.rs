//! Usage accounting: which resources jobs have held, for how long, and at what price.

use std::{collections::BTreeMap, iter::successors};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    hardware::{Accelerator, Device},
    identity::OnBehalfOf,
    names::{ClusterName, JobId, UserId},
    policy::{Budget, Period, Spending},
    units::Cpus,
};

/// How far a cluster's clock may differ from the gateway's. A reported time that is further off is not believed.
pub(crate) const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// A cluster's prices.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, ToSchema)]
pub struct Rates {
    /// The price of one CPU for one hour.
    #[serde(default)]
    pub cpu_hour: f64,
    /// The price of one accelerator for one hour, by MIG profile, model or kind.
    #[serde(default)]
    pub accelerator_hour: BTreeMap<String, f64>,
}

/// The prices of one attempt, as they were when it was placed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub cpu_hour: f64,
    pub accelerator_hour: f64,
}

impl Rates {
    /// Returns the prices for a job that uses `device`, or no accelerator.
    pub fn of(&self, device: Option<&Device>) -> Rate {
        let accelerator_hour = device.and_then(|device| self.price_of_device(device));
        Rate { cpu_hour: self.cpu_hour, accelerator_hour: accelerator_hour.unwrap_or(0.0) }
    }

    /// A MIG slice that has no price of its own costs its share of the whole card's price.
    fn price_of_device(&self, device: &Device) -> Option<f64> {
        let price = |name: String| self.accelerator_hour.get(&name).copied();
        let profile_price = device.mig.and_then(|profile| price(profile.to_string()));
        let model_price = device.model.as_ref().and_then(|model| price(model.to_string()));
        let card_price = model_price.or_else(|| price(device.kind.to_string()));
        profile_price.or(card_price.map(|card_price| card_price * f64::from(device.sevenths()) / 7.0))
    }
}

/// A period in which an attempt ran, from a start until the attempt's end or a requeue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub from: Timestamp,
    pub to: Timestamp,
}

/// The resources that one run held, summed over all its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub job: JobId,
    pub task: u32,
    pub user: UserId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<OnBehalfOf>,
    pub cluster: ClusterName,
    pub cpus: Option<Cpus>,
    pub accelerator: Option<Accelerator>,
    pub rate: Option<Rate>,
    /// The share of the CPUs that was busy, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_utilization: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator_utilization: Option<f64>,
    pub run: Run,
}

impl Accelerator {
    /// Returns the amount in sevenths of a card, which is the size of the smallest MIG slice.
    pub fn sevenths(&self) -> u64 {
        u64::from(self.count) * u64::from(self.device.sevenths())
    }
}

impl Charge {
    /// Returns how many seconds of the run fell on each day, in UTC.
    pub fn by_day(&self) -> impl Iterator<Item = (Date, f64)> {
        let Run { from, to } = self.run;
        let midnight = |day: Date| TimeZone::UTC.to_timestamp(day.into()).ok();
        let days = successors(Some(TimeZone::UTC.to_datetime(from).date()), |day| day.tomorrow().ok());
        days.map_while(move |day| {
            let start = midnight(day)?.max(from);
            let end = midnight(day.tomorrow().ok()?)?.min(to);
            (start <= to).then(|| (day, end.duration_since(start).as_secs_f64()))
        })
    }

    /// Adds the charge to every budget that it could count towards, whether or not that budget is configured. A budget
    /// that is set in the middle of a period then includes what was spent before.
    pub fn add_to(&self, spending: &mut Spending) {
        let Some(accelerator) = &self.accelerator else { return };
        for (day, seconds) in self.by_day() {
            let amount = (seconds * accelerator.sevenths() as f64) as u64;
            for period in Period::ALL.iter().copied() {
                for user in [None, Some(self.user.clone())] {
                    let budget = Budget { period, first_day: period.first_day(day), user };
                    *spending.entry(budget).or_default() += amount;
                }
            }
        }
    }
}
