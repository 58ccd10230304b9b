//! Evaluates a job's constraint, such as `a100&(ib|opa)`, against the features of a node.

use std::collections::BTreeSet;

/// Returns whether a node with `features` can satisfy `constraint`, or `None` if only the scheduler can tell. That is so
/// for brackets and counts, which are about several nodes together, and for a feature that `is_known` does not know.
pub(crate) fn is_satisfied(
    constraint: &str,
    features: &BTreeSet<String>,
    is_known: &impl Fn(&str) -> bool,
) -> Option<bool> {
    // Slurm gives `&` no precedence over `|`. It reads from left to right.
    let mut result = true;
    let mut is_conjunction = true;
    let mut rest = constraint;
    loop {
        let (value, after_operand) = match rest.strip_prefix('(') {
            // Parentheses do not nest, so the group has none and the recursion ends there.
            Some(inside) => {
                let (group, after_group) = inside.split_once(')')?;
                (is_satisfied(group, features, is_known)?, after_group)
            }
            None => {
                let (name, after_name) = rest.split_at(rest.find(['&', ',', '|']).unwrap_or(rest.len()));
                (is_known(name).then(|| features.contains(name))?, after_name)
            }
        };
        result = if is_conjunction { result && value } else { result || value };

        if after_operand.is_empty() {
            return Some(result);
        }
        is_conjunction = !after_operand.starts_with('|');
        rest = after_operand.strip_prefix(['&', ',', '|'])?;
    }
}

/// Lists the features that a constraint names.
pub(crate) fn features(constraint: &str) -> impl Iterator<Item = &str> {
    constraint.split(['&', ',', '|', '(', ')', '[', ']', '*']).filter(|name| !name.is_empty())
}

/// Returns a constraint that requires both, or `None` if Slurm's syntax cannot express that.
pub(crate) fn join(first: &str, second: &str) -> Option<String> {
    // A term at the end applies to all that comes before it, so only the second may need parentheses, which do not nest.
    if !second.contains('|') {
        Some(format!("{first}&{second}"))
    } else if !second.contains(['(', '[']) {
        Some(format!("{first}&({second})"))
    } else {
        (!first.contains('|')).then(|| format!("{second}&{first}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_is_read_from_left_to_right() {
        let features = ["a100", "ib"].map(String::from).into();
        let is_known = |name: &str| ["a100", "v100", "ib", "eth"].contains(&name);
        for (constraint, expected) in [
            ("a100", Some(true)),
            ("v100", Some(false)),
            ("a100,eth", Some(false)),
            ("v100|a100", Some(true)),
            ("a100|v100&eth", Some(false)),
            ("a100|(v100&eth)", Some(true)),
            ("(v100|a100)&ib", Some(true)),
            ("[a100|v100]", None),
            ("a100*2", None),
            ("a100&unlisted", None),
            ("((a100))", None),
            ("(a100)ib", None),
            ("a100&", None),
            ("", None),
        ] {
            assert_eq!(is_satisfied(constraint, &features, &is_known), expected, "{constraint}");
        }
    }
}
