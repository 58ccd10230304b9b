//! Divides tasks among PBS arrays. Every task keeps its own index.

use tolvo_model::pool::PbsDialect;

use crate::scheduler::{ArrayPlan, format_ranges};

pub(super) fn plan(tasks: &[u32], dialect: PbsDialect) -> Vec<ArrayPlan> {
    let array = |tasks: &[u32], flag: &str, indices| ArrayPlan {
        first_task: 0,
        tasks: tasks.to_vec(),
        options: vec![flag.to_owned(), indices],
    };
    if dialect == PbsDialect::Torque {
        return vec![array(tasks, "-t", format_ranges(tasks))];
    }

    // An OpenPBS array is one range with a step, and has at least two elements.
    let mut arrays = Vec::new();
    let mut remaining = tasks;
    while let [first, second, ..] = *remaining {
        let step = second - first;
        let length = 1 + remaining.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (range, rest) = remaining.split_at(length);
        arrays.push(array(range, "-J", format!("{first}-{}:{step}", range[length - 1])));
        remaining = rest;
    }
    arrays
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_gets_the_forms_that_it_takes() {
        let options = |dialect| -> Vec<String> {
            plan(&[1, 2, 3, 10, 14, 18, 19], dialect).iter().map(|plan| plan.options.join(" ")).collect()
        };
        assert_eq!(options(PbsDialect::Torque), ["-t 1-3,10,14,18-19"]);
        assert_eq!(options(PbsDialect::OpenPbs), ["-J 1-3:1", "-J 10-18:4"]);
    }
}
