//! Amounts with units. They are held exactly, and each prints in one canonical form.

mod cpus;
mod size;
mod timespan;

pub use cpus::Cpus;
pub use size::{ByteSize, Quantity};
pub use timespan::Timespan;
