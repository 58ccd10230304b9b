//! Reads what people write, and reports all that is wrong with it at once. No I/O.

mod json;
mod spec;
pub mod strict;

pub use json::parse_json;
pub use spec::read_spec;
