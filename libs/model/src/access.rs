//! Who may use which queue of a batch cluster, and within which limits.
//!
//! A scheduler often accepts a job that these rules forbid, and then keeps it waiting for ever. Tolvo therefore reads
//! the rules, and applies them before it chooses a pool.

mod decision;
mod limits;
mod rules;
mod site;
mod user;

pub use self::{
    decision::{Access, AccessRequest, Permission},
    limits::JobLimits,
    rules::{AccessList, Accounting, Qos, QueueRules},
    site::SiteAccess,
    user::{Association, Associations, Observed, UserAccess},
};
