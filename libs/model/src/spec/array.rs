//! Job arrays, which run many tasks from one spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::indices::{Indices, parse_number};
use crate::{units::Timespan, validation::ParseError};

/// Makes the job an array of tasks, and limits how many of them run at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArraySpec {
    /// The indices of the tasks: numbers and ranges with an optional step, such as `1-9:2,20`. If the job has a
    /// `matrix`, they select among its combinations, and may be omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indices: Option<String>,
    /// The indices of the larger array that these tasks were taken from, for example by a rerun of some tasks. An
    /// imported script is told the size of that array, so that it divides its work as before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    /// The maximum number of tasks that are in clusters at the same time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
    /// Runs the tasks in up to this many allocations of the job's resources, one after another in each. This suits short
    /// tasks, which then do not each wait in a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<u32>,
    /// The time limit of each worker's allocation. `resources.time` then limits one task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_time: Option<Timespan>,
}

impl ArraySpec {
    /// Parses `INDICES[%LIMIT]`, the form that Slurm and both PBS dialects use.
    pub fn from_directive(text: &str) -> Result<Self, ParseError> {
        let (indices, limit) = match text.split_once('%') {
            Some((indices, limit)) => (indices, Some(parse_number(limit)?)),
            None => (text, None),
        };
        let indices = indices.trim_matches(['[', ']']).to_owned();
        parse_nonempty_indices(&indices)?;

        Ok(Self { indices: Some(indices), max_parallel: limit.filter(|limit| *limit > 0), ..Self::default() })
    }
}

/// Parses a set of indices, and refuses an empty one.
pub(super) fn parse_nonempty_indices(text: &str) -> Result<Indices, ParseError> {
    let indices: Indices = text.parse()?;
    if indices.is_empty() {
        return Err(ParseError::new("the array has no tasks; write a form such as `1-9:2`"));
    }
    Ok(indices)
}
