//! Reads the message in which Kueue says why a Workload has no quota. Nothing here does I/O.
//!
//! Kueue keeps a Workload that can never be admitted pending forever, and gives it the same reason as one that only has
//! to wait. Only the message tells them apart.

use std::collections::BTreeSet;

/// Parts of the messages that rule out a flavor, or the whole queue, however long the Workload waits.
const PERMANENT_CAUSES: [&str; 11] = [
    "> maximum capacity",
    "ExceedsMaxQuota",
    "insufficient quota for",
    "unavailable in ClusterQueue",
    "doesn't exist",
    "NoMatchingFlavor",
    "doesn't match node affinity",
    "untolerated taint",
    "doesn't match ClusterQueue selector",
    "didn't satisfy LimitRange",
    "resources validation failed",
];
/// Parts of the messages for a flavor whose quota is in use.
const QUOTA_SHORTAGES: [&str; 2] = ["insufficient unused quota", "borrowing limit for"];
const INACTIVE_QUEUE_MESSAGES: [&str; 2] = [" is inactive", " is stopped"];

/// Why a Workload has no quota. If Kueue has said different things of identical Workloads, the first variant counts,
/// so that an outdated message fails no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// A flavor can admit the Workload once other Workloads have ended.
    AwaitsQuota,
    /// The Workload waits for something else, such as room in a topology, or the pods of other Workloads.
    OtherWait,
    /// No flavor can ever admit the Workload.
    Inadmissible,
    /// The LocalQueue or the ClusterQueue is stopped, or refers to something that does not exist.
    InactiveQueue,
}

impl Verdict {
    pub(super) fn of(message: &str) -> Self {
        // The message has a clause for each resource that each flavor lacks.
        let flavors_with = |texts: &[&str]| -> BTreeSet<Option<&str>> {
            message.split(", ").filter(|clause| contains_any(clause, texts)).map(flavor_in).collect()
        };
        let ruled_out = flavors_with(&PERMANENT_CAUSES);
        if !flavors_with(&QUOTA_SHORTAGES).is_subset(&ruled_out) {
            Self::AwaitsQuota
        } else if !ruled_out.is_empty() {
            Self::Inadmissible
        } else if contains_any(message, &INACTIVE_QUEUE_MESSAGES) {
            Self::InactiveQueue
        } else {
            Self::OtherWait
        }
    }
}

fn contains_any(message: &str, texts: &[&str]) -> bool {
    texts.iter().any(|text| message.contains(text))
}

fn flavor_in(clause: &str) -> Option<&str> {
    clause.split(' ').skip_while(|word| *word != "flavor").nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_may_wait_only_for_a_flavor_that_nothing_rules_out() {
        let in_use = |flavor| format!("insufficient unused quota for cpu in flavor {flavor}, 1 more needed");
        let permanent_causes = |flavor| {
            [
                format!(
                    "insufficient quota for memory in flavor {flavor}, previously considered podsets requests (0) + \
                     current podset request (9Gi) > maximum capacity (8Gi)"
                ),
                format!("flavor {flavor} doesn't match node affinity"),
                format!("untolerated taint {{spot true NoSchedule <nil>}} in flavor {flavor}"),
            ]
        };
        let verdict = |clauses: &[&str]| {
            Verdict::of(&format!("couldn't assign flavors to pod set main: {}", clauses.join(", ")))
        };

        assert_eq!(verdict(&[&in_use("a")]), Verdict::AwaitsQuota);
        for cause in permanent_causes("a") {
            assert_eq!(verdict(&[&cause]), Verdict::Inadmissible, "{cause}");
            assert_eq!(verdict(&[&cause, &in_use("a")]), Verdict::Inadmissible, "{cause}");
            assert_eq!(verdict(&[&in_use("a"), &cause]), Verdict::Inadmissible, "{cause}");
            assert_eq!(verdict(&[&cause, &in_use("a"), &in_use("a-2")]), Verdict::AwaitsQuota, "{cause}");
        }
    }
}
