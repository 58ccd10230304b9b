//! Divides tasks among Slurm arrays.

use crate::scheduler::{ArrayPlan, format_ranges};

/// A task keeps its own index if that is below `index_limit`. Larger ones are counted from a multiple of the limit.
pub(super) fn plan(tasks: &[u32], index_limit: u32) -> Vec<ArrayPlan> {
    if index_limit == 0 {
        return Vec::new();
    }
    let plan_array = |tasks: &[u32]| {
        let first_task = tasks[0] - tasks[0] % index_limit;
        let indices: Vec<u32> = tasks.iter().map(|task| task - first_task).collect();
        ArrayPlan {
            first_task,
            tasks: tasks.to_vec(),
            options: vec![format!("--array={}", format_ranges(&indices))],
        }
    };
    tasks.chunk_by(|task, next| task / index_limit == next / index_limit).map(plan_array).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_index_reaches_the_limit() {
        let describe = |plan: ArrayPlan| format!("{} {}", plan.first_task, plan.options[0]);
        let plans: Vec<String> = plan(&[1, 2, 3, 7, 9, 10, 11, 35], 10).into_iter().map(describe).collect();
        assert_eq!(plans, ["0 --array=1-3,7,9", "10 --array=0-1", "30 --array=5"]);
        assert_eq!(plan(&[1, 2], 0), []);
    }
}
