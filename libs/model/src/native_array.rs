//! Native arrays, in which one submission to a batch scheduler carries several tasks of a job.
//!
//! Each element of a native array is the native job of one attempt. The attempts that are recorded together have names that
//! differ only in the task, so an element's index and its array's name together give the attempt's name.

use crate::names::{AttemptName, JobId};

/// How many tasks an array opens at a time, and therefore the usual size of a native array.
pub const NATIVE_ARRAY_TASKS: usize = 32;
/// Slurm's ids are smaller than this, unless the cluster is in a federation.
const MIN_SUBSTITUTE_ID: u64 = 100_000_000;
/// A script may keep the id in a signed integer of 32 bits.
const MAX_SUBSTITUTE_ID: u64 = i32::MAX as u64;

/// The parts of a native id such as Slurm's `12_3` or PBS's `12[3].server`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementId {
    pub array: u64,
    pub index: u32,
}

impl ElementId {
    /// Returns `None` for the id of a job that is not in an array.
    pub fn parse(native_id: &str) -> Option<Self> {
        let without_server = native_id.split('.').next()?;
        let (array, index) = without_server.trim_end_matches(']').split_once(['_', '['])?;
        Some(Self { array: array.parse().ok()?, index: index.parse().ok()? })
    }
}

impl AttemptName {
    /// Returns the name of the native array that has this attempt, if its element 0 stands for the task `first_task`.
    pub fn of_native_array(&self, first_task: u32) -> Option<Self> {
        let [prefix, job, _task, suffix] = self.as_str().split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        format!("{prefix}-{job}-a{first_task}-{suffix}").parse().ok()
    }

    /// Returns the name of the attempt that is the element `index` of the native array `array_name`.
    pub fn of_element(array_name: &str, index: u32) -> Option<Self> {
        let [prefix, job, first_task, suffix, ..] = array_name.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let task = first_task.strip_prefix('a')?.parse::<u32>().ok()?.checked_add(index)?;
        format!("{prefix}-{job}-{task}-{suffix}").parse().ok()
    }
}

impl JobId {
    /// Returns the number that an imported array's tasks see as its id, unless they are all in one native array.
    pub fn substitute_array_id(&self) -> u64 {
        let microseconds = self.created_at().map_or(0, |time| time.as_microsecond().unsigned_abs());
        MIN_SUBSTITUTE_ID + microseconds % (MAX_SUBSTITUTE_ID - MIN_SUBSTITUTE_ID)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_id_of_one_element_is_parsed() {
        for id in ["12_3", "12[3]", "12[3].head_1.example.org"] {
            assert_eq!(ElementId::parse(id), Some(ElementId { array: 12, index: 3 }), "{id}");
        }
        for id in ["12", "12.head_1", "12[].head", "12_[1-3]", "tolvo-a_1"] {
            assert_eq!(ElementId::parse(id), None, "{id}");
        }
    }

    #[test]
    fn an_element_leads_back_to_its_attempt() {
        let attempt = AttemptName::new(&JobId::new(jiff::Timestamp::UNIX_EPOCH, 0), 2005, 7);
        let array = attempt.of_native_array(2002).unwrap();
        assert_eq!(array.job_and_task(), None);
        // Torque adds the index to the name of each element.
        for name in [array.to_string(), format!("{array}-3")] {
            assert_eq!(AttemptName::of_element(&name, 3).as_ref(), Some(&attempt));
        }
        assert_eq!(AttemptName::of_element(attempt.as_str(), 3), None);
    }
}
