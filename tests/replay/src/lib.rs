//! Replays jobs through Tolvo's real routing and transition functions, on simulated clusters.
//!
//! `docs/waiting.md` describes the method and gives the results.

mod gateway;
pub mod policies;
pub mod scheduler;
pub mod trace;

pub use gateway::{Cluster, Gateway, Prediction};
use tolvo_model::Timestamp;

/// A time since the start of a simulation, or a duration.
pub type Seconds = u64;

pub fn time(seconds: Seconds) -> Timestamp {
    Timestamp::from_second(seconds.cast_signed()).unwrap()
}
