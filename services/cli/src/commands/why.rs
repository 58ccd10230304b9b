//! `tolvo why`.

use anyhow::Result;
use tolvo_api::Diagnosis;
use tolvo_model::{Actor, Finding, Remedy, State};

use crate::{args::JobArgs, errors::with_flag_names, login::connect_to_job, output};

pub(super) async fn why(args: JobArgs) -> Result<()> {
    let (client, id) = connect_to_job(&args).await?;
    let diagnosis = client.diagnosis(&id).await?;
    if args.client.json {
        return Ok(output::json(&diagnosis.json)?);
    }

    let Diagnosis { job_id, state, findings, wait_estimate } = diagnosis.value;
    let verb = if matches!(state, State::Succeeded | State::Failed) { "has" } else { "is" };
    let no_findings = if findings.is_empty() { " There is nothing to explain." } else { "" };
    output::line(format_args!("Job {job_id} {verb} {state}.{no_findings}"))?;
    if let Some(wait) = wait_estimate {
        output::text(format_args!("It should start in {wait}."))?;
    }

    for Finding { code, message, log, remedies } in findings {
        output::text(format_args!("\n{code}: {}", with_flag_names(&message)))?;
        for line in log.into_iter().flat_map(|log| log.lines) {
            output::text(format_args!("  | {line}"))?;
        }
        for Remedy { by, message, command } in remedies {
            let actor = if by == Actor::User { "You" } else { "An administrator" };
            output::text(format_args!("  {actor}: {}", with_flag_names(&message)))?;
            // The command is alone on its line and is never wrapped, so that it can be copied.
            if let Some(command) = command {
                output::text(format_args!("    {command}"))?;
            }
        }
    }
    Ok(())
}
