//! `tolvo plan`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use tolvo_api::{Plan, display::compare_resources};
use tolvo_client::{Document, JobRequest, ProjectClient};
use tolvo_model::{Candidate, FieldError, JobSpec, Timespan, Timestamp, Verdict};

use crate::{
    args::PlanArgs,
    errors::{InputSource, print_warnings},
    login::connect,
    output::{self, or_dash},
    submission::{self, local_import, set_bundle},
    upload,
};

/// A view of a cluster's load that is younger than this is not worth a remark.
const MIN_NOTABLE_AGE: Timespan = Timespan::from_secs(60);

/// Prints the plan of each job. It fails if a submit would be refused.
pub(super) async fn plan(args: PlanArgs) -> Result<()> {
    let mut request = args.job.request()?;
    let client = connect(&args.client).await?;
    submission::resolve_jobs(&mut request, &client).await?;
    if let Some(directory) = args.job.upload_directory(&request) {
        set_bundle(&mut request, upload::bundle_id(&*upload::read(&client, &directory).await?));
    }

    let source = InputSource::of(&request);
    let Document { value: plans, json } =
        fetch_plans(&client, request).await.map_err(|error| anyhow!(source.describe(&error)))?;

    if args.client.json {
        output::json(&json)?;
    } else {
        print_plans(&plans, &source)?;
    }

    let Some((refusal, plan)) = plans.iter().find_map(|plan| Some((plan.refusal.as_ref()?, plan))) else {
        return Ok(());
    };
    let printed_reasons = match plan.candidates.first() {
        Some(nearest) if !args.client.json => reasons(nearest),
        _ => String::new(),
    };
    let (_, unprinted_errors) = source.annotate(&printed_reasons, &plan.errors);
    bail!(source.describe_refusal(&without_sentence(refusal, &printed_reasons), &unprinted_errors))
}

async fn fetch_plans(
    client: &ProjectClient,
    request: JobRequest,
) -> Result<Document<Vec<Plan>>, tolvo_client::Error> {
    match request {
        JobRequest::File(file) if local_import(&file).is_workflow() => {
            let Document { value, json } = client.plan_workflow(&JobRequest::File(file)).await?;
            Ok(Document { value: value.plans, json })
        }
        request => {
            let Document { value, json } = client.plan(&request).await?;
            Ok(Document { value: vec![value], json })
        }
    }
}

/// Removes the sentence that contains `printed` from a refusal, because the table has already said it.
/// The first sentence always stays, since it says that the job is refused.
fn without_sentence(refusal: &str, printed: &str) -> String {
    let parts = refusal.split_once(printed).filter(|_| !printed.is_empty());
    let Some((before, after)) = parts else { return refusal.to_owned() };
    let Some((earlier, _)) = before.rsplit_once(". ") else { return refusal.to_owned() };

    let later = after.split_once('.').map_or("", |(_, later)| later);
    format!("{earlier}. The table gives the reasons for each pool.{later}")
}

fn print_plans(plans: &[Plan], source: &InputSource) -> Result<()> {
    for (position, plan) in plans.iter().enumerate() {
        if plans.len() > 1 {
            let gap = if position == 0 { "" } else { "\n" };
            let name = or_dash(plan.spec.name.as_ref());
            output::text(format_args!("{gap}Job {} of {}: {name}", position + 1, plans.len()))?;
        }

        print_pools(plan, source)?;
        for remark in age_remarks(&plan.candidates, Timestamp::now()) {
            output::line(format_args!("{remark}"))?;
        }
        if let Some(best) = plan.candidates.first() {
            print_allocation(&plan.spec, best)?;
        }
        print_warnings(&plan.warnings);
    }
    Ok(())
}

fn print_pools(plan: &Plan, source: &InputSource) -> Result<()> {
    let rows = plan.candidates.iter().enumerate().map(|(position, candidate)| {
        // A refusal's errors are about the nearest pool, which comes first.
        let errors: &[FieldError] = if position == 0 { &plan.errors } else { &[] };
        let (note, _) = source.annotate(&note(candidate), errors);
        [format!("{}/{}", candidate.cluster, candidate.pool), candidate.verdict.to_string(), note]
    });
    Ok(output::table_with_header(["POOL", "VERDICT", "NOTE"], rows)?)
}

/// Says how old the load is on which the verdicts `now` and `later` rest.
fn age_remarks(candidates: &[Candidate], now: Timestamp) -> Vec<String> {
    let mut ages = BTreeMap::new();
    for candidate in candidates.iter().filter(|candidate| candidate.verdict != Verdict::Never) {
        ages.extend(candidate.observed_at.map(|time| (&candidate.cluster, Timespan::between(time, now))));
    }
    let old = ages.into_iter().filter(|(_, age)| *age >= MIN_NOTABLE_AGE);
    old.map(|(cluster, age)| format!("Tolvo last saw what is free in {cluster} {age} ago.")).collect()
}

/// Says what the pool would grant if the job could start now, and otherwise why it cannot.
fn note(candidate: &Candidate) -> String {
    if candidate.verdict == Verdict::Now {
        return candidate.granted.as_ref().map(ToString::to_string).unwrap_or_default();
    }
    match candidate.wait_estimate {
        Some(wait) => format!("{}; the wait is {wait}", reasons(candidate)),
        None => reasons(candidate),
    }
}

fn reasons(candidate: &Candidate) -> String {
    candidate.reasons.iter().map(|reason| reason.message.as_str()).collect::<Vec<_>>().join("; ")
}

/// Prints what the job asks for beside what the pool would grant, and the job as the scheduler would get it.
fn print_allocation(spec: &JobSpec, candidate: &Candidate) -> Result<()> {
    let Some(granted) = &candidate.granted else { return Ok(()) };

    let tasks = match (spec.workers(), spec.indices()) {
        (Some(workers), _) => {
            format!(", for each of up to {workers} workers, which get the command with each task")
        }
        (None, Some(indices)) => format!(", for each of {} tasks", indices.count()),
        (None, None) => String::new(),
    };
    let nodes =
        if granted.nodes > 1 { format!(", on each of {} nodes", granted.nodes) } else { String::new() };
    output::line(format_args!("\nOn {}/{}{tasks}{nodes}:", candidate.cluster, candidate.pool))?;

    let comparison = compare_resources(spec, Some(granted));
    let rows = comparison.into_iter().map(|row| [row.resource, or_dash(row.asked), or_dash(row.granted)]);
    output::table_with_header(["", "ASKED", "GRANTED"], rows)?;

    if let Some(cost) = candidate.hourly_cost {
        output::line(format_args!("An hour costs {cost:.2}."))?;
    }
    if let Some(native_job) = &candidate.native_job {
        output::text(format_args!("\n{}", native_job.trim_end()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_gives_the_age_of_each_old_view_once() {
        let candidate = |cluster: &str, verdict: &str, observed_at: &str| -> Candidate {
            let fields = serde_json::json!({
                "cluster": cluster, "pool": "cpu", "verdict": verdict, "reasons": [], "observed_at": observed_at,
            });
            serde_json::from_value(fields).unwrap()
        };
        let candidates = [
            candidate("old", "now", "2026-03-02T09:20:00Z"),
            candidate("old", "later", "2026-03-02T09:20:00Z"),
            candidate("fresh", "now", "2026-03-02T09:29:50Z"),
            candidate("unfit", "never", "2026-03-02T09:00:00Z"),
        ];
        let remarks = age_remarks(&candidates, "2026-03-02T09:30:00Z".parse().unwrap());
        assert_eq!(remarks, ["Tolvo last saw what is free in old 10m ago."]);
    }

    #[test]
    fn a_refusal_does_not_repeat_the_reasons_in_the_table() {
        let refusal =
            "no pool can run this job. The nearest is a/b, but it has 1.5Gi; it allows 1h. Ask for less.";
        assert_eq!(
            without_sentence(refusal, "it has 1.5Gi; it allows 1h"),
            "no pool can run this job. The table gives the reasons for each pool. Ask for less."
        );
        for printed in ["", "another reason", "no pool"] {
            assert_eq!(without_sentence(refusal, printed), refusal);
        }
    }
}
