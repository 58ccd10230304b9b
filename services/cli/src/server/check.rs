//! `tolvo admin check`.

use anyhow::{Result, ensure};
use tolvo_gateway::{ComponentChecks, Config, TestJobs, run_checks};

use crate::{
    args::CheckArgs,
    output::{self, pluralize},
};

/// A remedy lines up with the message of its check.
const REMEDY_INDENT: usize = 11;

/// Prints the result of every check, and fails if any check has failed. Advice and warnings are not failures.
pub(super) async fn check(CheckArgs { run, image, config }: CheckArgs) -> Result<()> {
    let config = Config::load(&config.config)?;

    let mut failures = 0;
    for ComponentChecks { subject, checks } in run_checks(&config, run.then_some(&TestJobs { image })).await {
        output::line(subject)?;
        for check in checks {
            failures += u64::from(check.has_failed());
            output::line(format_args!("  {:8} {}", check.result, output::escape_controls(&check.message)))?;
            if let Some(remedy) = &check.remedy {
                let indent = " ".repeat(REMEDY_INDENT);
                output::text(format_args!("{indent}-> {}", remedy.replace('\n', &format!("\n{indent} "))))?;
            }
        }
    }

    ensure!(failures == 0, "{} failed", pluralize(failures, "check"));
    Ok(())
}
