//! Reads why `sbatch --test-only` has refused a job, and suggests site options that may overcome the refusal.

use std::{cmp::Reverse, collections::BTreeMap};

use tolvo_model::{OptionValue, pool::Pool, site_options::SiteOptions};

use crate::scheduler::contains_any;

/// The options that Tolvo can leave out if a refusal names them.
const OMITTABLE_OPTIONS: [&str; 5] = ["mem", "gres", "partition", "comment", "time"];
/// The options whose value may be taken from a refusal. Slurm checks these values, so a placeholder is not accepted.
const VERIFIABLE_OPTIONS: [(&str, &str); 2] = [("qos", "-q"), ("licenses", "-L")];
/// With these phrases Slurm itself refuses a job, for reasons that no option removes.
const SLURMS_OWN_REFUSALS: [&str; 6] = [
    "Invalid ",
    "not available",
    "can not be satisfied",
    "Job violates",
    "permission denied",
    "not permitted",
];
/// The features to try for each refusal. The most common features come first, and the rare ones are seldom required.
const MAX_FEATURES: usize = 4;

/// `sent` are the options of the job that was refused.
pub(super) fn additions_to_try(sent: &[String], pool: &Pool, refusal: &str) -> Vec<SiteOptions> {
    let words: Vec<&str> = refusal
        .split(|character: char| !character.is_alphanumeric() && !"-_.:@".contains(character))
        .map(|word| word.trim_end_matches(['.', ':']))
        .filter(|word| !word.is_empty())
        .collect();
    let is_named = |option: &str| words.contains(&format!("--{option}").as_str());
    let is_sent = |option: &str| sent.iter().any(|argument| argument.starts_with(&format!("--{option}=")));
    let mut additions = Vec::new();

    // Another form of a request is better than none, because the job then still gets what it has asked for.
    if is_sent("mem") && is_named("mem-per-cpu") {
        additions.push(SiteOptions::setting("mem-per-cpu", OptionValue::ON));
    }
    if is_sent("gres") && (is_named("gres") || is_named("gpus-per-node")) {
        additions.push(SiteOptions::setting("gpus-per-node", OptionValue::ON));
    }
    let omittable = OMITTABLE_OPTIONS.into_iter().filter(|option| is_named(option) && is_sent(option));
    additions.extend(omittable.map(SiteOptions::omitting));
    for (option, short_form) in VERIFIABLE_OPTIONS {
        let is_flag = |word: &str| word == short_form || word.strip_prefix("--") == Some(option);
        let values = words.windows(2).filter(|pair| is_flag(pair[0])).map(|pair| pair[1]);
        additions.extend(values.map(|value| SiteOptions::setting(option, value)));
    }

    let mut features = common_features(pool);
    features.sort_by_key(|feature| !words.contains(feature));
    features.truncate(MAX_FEATURES);
    let constraints = features.into_iter().map(|feature| SiteOptions::setting("constraint", feature));

    let lower_case = refusal.to_lowercase();
    if contains_any(refusal, &SLURMS_OWN_REFUSALS) && additions.is_empty() {
        return additions;
    }
    if words.contains(&"-C") || contains_any(&lower_case, &["constraint", "feature"]) {
        additions.extend(constraints);
    } else if additions.is_empty() {
        // The filter does not say what it wants, so the two most common requirements are tried, alone and together.
        let no_memory = is_sent("mem").then(|| SiteOptions::omitting("mem"));
        additions.extend(no_memory.clone());
        for constraint in constraints {
            let both = no_memory.as_ref().map(|no_memory| constraint.overlaid_with(no_memory));
            additions.push(constraint);
            additions.extend(both);
        }
    }
    additions
}

/// Returns the features of the pool's nodes. Those that more nodes have come first, because they keep jobs from fewer
/// nodes. In a pool without accelerators, a feature that selects GPU nodes comes last.
fn common_features(pool: &Pool) -> Vec<&str> {
    let mut node_counts = BTreeMap::<&str, u32>::new();
    for shape in &pool.shapes {
        for feature in &shape.features {
            *node_counts.entry(feature).or_default() += shape.nodes;
        }
    }

    let mut features: Vec<(&str, u32)> = node_counts.into_iter().collect();
    features.sort_by_key(|(feature, nodes)| {
        (pool.accelerator.is_none() && feature.contains("gpu"), Reverse(*nodes))
    });
    features.into_iter().map(|(feature, _)| feature).collect()
}

#[cfg(test)]
mod tests {
    use tolvo_model::{
        Cpus,
        pool::{NodeShape, NodeSize},
    };

    use super::*;

    fn additions(refusal: &str) -> Vec<SiteOptions> {
        let shape = |features: [&str; 2], nodes| NodeShape {
            size: NodeSize { devices: 0, cpus: Cpus::ONE, memory: None },
            features: features.map(String::from).into(),
            nodes,
        };
        let shapes = vec![shape(["x86", "knl"], 3), shape(["x86", "haswell"], 1)];
        let pool = Pool { shapes, ..Pool::new("compute".parse().unwrap()) };
        let sent = ["--partition=compute", "--mem=2048M", "--gres=gpu:1"].map(String::from);
        additions_to_try(&sent, &pool, refusal)
    }

    fn constraint(feature: &str) -> SiteOptions {
        SiteOptions::setting("constraint", feature)
    }

    #[test]
    fn the_options_that_a_refusal_names_are_tried() {
        for (refusal, expected) in [
            ("Memory by node is not supported, so remove --mem.", vec![SiteOptions::omitting("mem")]),
            ("Use --mem-per-cpu", vec![SiteOptions::setting("mem-per-cpu", OptionValue::ON)]),
            (
                "No --gres here",
                vec![SiteOptions::setting("gpus-per-node", OptionValue::ON), SiteOptions::omitting("gres")],
            ),
            ("Choose a QOS, as in `--qos=regular`", vec![SiteOptions::setting("qos", "regular")]),
            ("Add -C haswell or -C gpu", ["haswell", "x86", "knl"].map(constraint).into()),
            ("A constraint is required", ["x86", "knl", "haswell"].map(constraint).into()),
        ] {
            assert_eq!(additions(refusal), expected, "{refusal}");
        }
    }

    #[test]
    fn a_refusal_that_names_nothing_is_met_with_the_common_requirements() {
        let no_memory = SiteOptions::omitting("mem");
        let both = constraint("x86").overlaid_with(&no_memory);
        assert_eq!(
            additions("This request fits no policy; Unspecified error")[..3],
            [no_memory, constraint("x86"), both]
        );
    }

    #[test]
    fn nothing_is_tried_against_slurms_own_refusals() {
        for refusal in [
            "Invalid account or account/partition combination specified",
            "Invalid feature specification",
            "Invalid generic resource (gres) specification",
            "Requested node configuration is not available",
            "User's group not permitted to use this partition",
        ] {
            assert_eq!(additions(refusal), [], "{refusal}");
        }
    }
}
