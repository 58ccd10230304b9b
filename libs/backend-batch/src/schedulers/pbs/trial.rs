//! Reads why `qsub` has refused a trial job, and suggests site options that may overcome the refusal.

use tolvo_model::site_options::SiteOptions;

/// `sent` are the options of the job that was refused.
pub(super) fn additions_to_try(sent: &[String], refusal: &str) -> Vec<SiteOptions> {
    let is_sent = |resource: &str| {
        let mut requests = sent.iter().flat_map(|argument| argument.split([':', ',']));
        requests.any(|request| request.split_once('=').is_some_and(|(name, _)| name == resource))
    };
    let mut additions = Vec::new();

    let mut words = refusal.split(|character: char| !character.is_alphanumeric());
    if is_sent("mem") && words.any(|word| word == "mem") {
        additions.push(SiteOptions::omitting("mem"));
    }

    // A hook that requires a resource often gives an example, such as `-l filesystems=home`.
    for example in refusal.split("-l ").skip(1).filter_map(|rest| rest.split_whitespace().next()) {
        let example = example.trim_matches(['"', '\'', '`', '.', ',', ';', ')']);
        let Some((resource, value)) = example.split_once('=') else { continue };
        let is_literal = |text: &str| {
            !text.is_empty()
                && text.chars().all(|character| character.is_alphanumeric() || "_-:+/".contains(character))
        };
        if is_literal(resource) && is_literal(value) && !is_sent(resource) {
            additions.push(SiteOptions::setting(resource, value));
        }
    }
    additions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_taken_from_the_example_in_a_refusal() {
        let sent = ["-l", "select=1:ncpus=1:mem=2048mb"].map(String::from);
        for (refusal, expected) in [
            (
                "qsub: add \"-l filesystems=home:eagle\".",
                vec![SiteOptions::setting("filesystems", "home:eagle")],
            ),
            ("qsub: do not request mem here", vec![SiteOptions::omitting("mem")]),
            ("qsub: add -l filesystems=<list>", vec![]),
            ("qsub: use -l select=2 or more", vec![]),
            ("qsub: Resource: filesystems is required to be set.", vec![]),
        ] {
            assert_eq!(additions_to_try(&sent, refusal), expected, "{refusal}");
        }
    }
}
