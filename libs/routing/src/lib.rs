//! Decides which pool runs a job, and explains why the other pools cannot.
//!
//! Everything here is a pure function of its arguments: the crate does no I/O and reads no clock.
//!
//! - [`Router`] checks one job against the pools that its project is granted, and explains a job's state.
//! - [`Ledger`] holds what is free in every cluster and what every project is using. [`PlacedTasks`] keeps its
//!   totals up to date.
//! - [`dispatch()`] decides, in a fair order, whether each waiting task is placed, held or moved.

mod allocation;
mod array_window;
mod batch_script;
mod checks;
mod constraint;
mod diagnosis;
mod dispatch;
mod estimate;
mod evaluation;
mod ledger;
mod moves;
mod multiset;
mod quota;
mod ranking;
mod refusal;
mod router;
mod schedulers;
mod site_options;
mod site_pin;
mod software;
#[cfg(test)]
mod tests;
mod usable_pools;
mod warnings;

pub use dispatch::{WaitingTask, decision_due, dispatch, needs_decision};
pub use ledger::{Capacity, Ledger, PlacedTasks};
pub use quota::QuotaExcess;
pub use ranking::Fit;
pub use refusal::{NoFit, NoPoolFits, UnseenClusters};
pub use router::{Admitted, Router};
pub use usable_pools::UsablePool;
