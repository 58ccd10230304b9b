//! Adds the keys that trial jobs have shown a site to need, and tells the administrator about them.

use anyhow::{Context, Result};
use tolvo_gateway::{ProposedKey, TrialReport};
use tolvo_model::ClusterName;
use toml_edit::{DocumentMut, Item};

use super::section::{TableStyle, child_table};
use crate::output::{say, warn};

/// Adds each proposed key to the section of `cluster`.
pub(super) fn add(file: &mut DocumentMut, cluster: &ClusterName, report: &TrialReport) -> Result<()> {
    for ProposedKey { path, value } in report.proposals.iter().flat_map(|(_, proposal)| &proposal.keys) {
        let (key, parents) = path.split_last().context("a proposed key has no name")?;
        let clusters = child_table(file.as_table_mut(), "clusters", TableStyle::Header)?;
        let mut table = child_table(clusters, cluster.as_str(), TableStyle::Header)?;
        for parent in parents {
            table = child_table(table, parent, TableStyle::Dotted)?;
        }
        table.insert(key, Item::Value(value.clone()));
    }
    Ok(())
}

/// Prints the keys that were added with their reasons, and the problems that no key solves.
pub(super) fn print(report: &TrialReport) {
    for (_, proposal) in &report.proposals {
        say(format_args!("{}. The cluster's section therefore has:{}", proposal.reason, proposal.lines()));
    }
    for check in &report.checks {
        match &check.remedy {
            Some(remedy) => warn(format_args!("{}\n  -> {remedy}", check.message)),
            None => say(&check.message),
        }
    }
}
