//! Searches for the site options with which a scheduler accepts a job that it has refused.

use tolvo_backend::TrialOutcome;
use tolvo_model::site_options::SiteOptions;

/// Each trial is a request to the scheduler.
const MAX_TRIALS: usize = 12;

/// Additions to the configured site options with which the scheduler has accepted the job.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Solution {
    pub(super) additions: SiteOptions,
    /// The refusals that the additions overcome, in the order in which the scheduler gave them.
    pub(super) refusals: Vec<String>,
}

/// A filter reports one fault at a time, so an addition that changes the refusal is kept while further ones are tried.
///
/// The search starts from each of `first_refusals` in turn. `suggest` returns what might overcome a refusal that came with the given additions, and `try_with` asks the
/// scheduler.
pub(super) async fn search(
    first_refusals: &[String],
    suggest: impl Fn(&SiteOptions, &str) -> Vec<SiteOptions>,
    try_with: impl AsyncFn(&SiteOptions) -> TrialOutcome,
) -> Option<Solution> {
    // The last entry is tried first.
    let next_steps = |from: &Solution, refusal: &str| {
        let refusals = [&from.refusals[..], &[refusal.to_owned()]].concat();
        let suggestions = suggest(&from.additions, refusal).into_iter().rev();
        let step = |suggestion: SiteOptions| Solution {
            additions: suggestion.overlaid_with(&from.additions),
            refusals: refusals.clone(),
        };
        suggestions.map(step).collect::<Vec<_>>()
    };

    let first_steps =
        first_refusals.iter().rev().flat_map(|refusal| next_steps(&Solution::default(), refusal));
    let mut pending: Vec<Solution> = first_steps.collect();
    let mut tried = vec![SiteOptions::default()];
    while tried.len() <= MAX_TRIALS
        && let Some(candidate) = pending.pop()
    {
        if tried.contains(&candidate.additions) {
            continue;
        }
        tried.push(candidate.additions.clone());
        match try_with(&candidate.additions).await {
            TrialOutcome::Accepted => return Some(candidate),
            TrialOutcome::Refused(refusal) if candidate.refusals.contains(&refusal) => {}
            TrialOutcome::Refused(refusal) => pending.extend(next_steps(&candidate, &refusal)),
            TrialOutcome::Inconclusive(_) => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn constraint(feature: &str) -> SiteOptions {
        SiteOptions::setting("constraint", feature)
    }

    #[tokio::test]
    async fn the_search_goes_back_when_an_addition_leads_nowhere() {
        let suggest = |_: &SiteOptions, refusal: &str| match refusal {
            "name a constraint" => vec![constraint("cpu"), constraint("gpu")],
            "no memory" => vec![SiteOptions::omitting("mem")],
            _ => Vec::new(),
        };
        let expected = constraint("gpu").overlaid_with(&SiteOptions::omitting("mem"));
        let scheduler = async |additions: &SiteOptions| match additions {
            _ if !additions.omits("mem") => TrialOutcome::Refused("no memory".into()),
            _ if *additions != expected => TrialOutcome::Refused("no such node".into()),
            _ => TrialOutcome::Accepted,
        };

        let solution = search(&["name a constraint".into()], suggest, scheduler).await.unwrap();
        assert_eq!(solution.additions, expected);
        assert_eq!(solution.refusals, ["name a constraint", "no memory"]);
    }

    #[tokio::test]
    async fn the_search_ends_although_every_refusal_is_new() {
        let trials = Cell::new(0);
        let suggest = |_: &SiteOptions, refusal: &str| vec![SiteOptions::setting(refusal, "x")];
        let scheduler = async |_: &SiteOptions| {
            trials.set(trials.get() + 1);
            TrialOutcome::Refused(trials.get().to_string())
        };
        assert_eq!(search(&["first".into()], suggest, scheduler).await, None);
        assert_eq!(trials.get(), MAX_TRIALS);
    }
}
