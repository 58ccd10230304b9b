//! Turns the flags of `add-cluster` into a cluster's section and a project's grant in the configuration.

use std::path::Path;

use anyhow::{Context, Result};
use tolvo_model::ClusterKind;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::run_as::RunAs;
use crate::args::{AddClusterArgs, PoolArgs};

/// The default file for approved host keys, relative to the configuration file.
pub(super) const KNOWN_HOSTS: &str = "known_hosts";

/// Builds a table of the keys that have a value.
fn table<const N: usize>(pairs: [(&str, Option<Value>); N]) -> InlineTable {
    pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn text(value: Option<impl ToString>) -> Option<Value> {
    value.map(|value| value.to_string().into())
}

fn number(value: Option<impl Into<i64>>) -> Option<Value> {
    value.map(|value| value.into().into())
}

/// How a new table is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableStyle {
    /// Under a `[header]`.
    Header,
    /// As dotted keys in its parent.
    Dotted,
}

/// Returns the table under `key`, in whichever style the file writes it. A missing one is created in `style`.
pub(super) fn child_table<'a>(
    parent: &'a mut dyn TableLike,
    key: &str,
    style: TableStyle,
) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        new.set_dotted(style == TableStyle::Dotted);
        parent.insert(key, Item::Table(new));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("`{key}` is not a table"))
}

/// Adds the cluster and any grant to `file`. Paths inside `directory`, which holds the file, are made relative.
pub(super) fn add(
    mut file: DocumentMut,
    kind: ClusterKind,
    args: &AddClusterArgs,
    run_as: Option<&RunAs>,
    directory: &Path,
) -> Result<DocumentMut> {
    let path = |given: Option<&Path>| {
        let absolute = std::path::absolute(given?).ok()?;
        text(Some(absolute.strip_prefix(directory).unwrap_or(&absolute).display()))
    };

    let ssh = args.ssh.as_ref().map(|login| {
        table([
            ("host", text(Some(&login.host))),
            ("port", number(login.port)),
            ("user", text(Some(&login.user))),
            ("key_file", path(args.key_file.as_deref())),
            ("ca_key_file", path(args.ca_key_file.as_deref())),
            ("known_hosts_file", path(args.known_hosts_file.as_deref()).or(Some(KNOWN_HOSTS.into()))),
        ])
    });
    let mut section = table([
        ("kind", text(Some(kind))),
        ("ssh", ssh.map(Value::from)),
        ("kubeconfig", path(args.kubeconfig.as_deref())),
        ("context", text(args.context.as_ref())),
        ("allow", (!args.allow.is_empty()).then(|| args.allow.iter().collect())),
    ])
    .into_table();
    if let Some((name, pool)) = pool(&args.pool) {
        child_table(&mut section, "pools", TableStyle::Header)?.insert(&name, Item::Table(pool.into_table()));
    }

    child_table(file.as_table_mut(), "clusters", TableStyle::Header)?
        .insert(args.name.as_str(), Item::Table(section));
    if let Some(project) = &args.project {
        let projects = child_table(file.as_table_mut(), "projects", TableStyle::Header)?;
        let project = child_table(projects, project.as_str(), TableStyle::Header)?;
        child_table(project, "clusters", TableStyle::Dotted)?
            .insert(args.name.as_str(), toml_edit::value(grant(args, run_as)));
    }
    Ok(file)
}

/// Returns the name and the settings of the pool that the flags declare, or `None` if they declare none.
pub(super) fn pool(args: &PoolArgs) -> Option<(String, InlineTable)> {
    let accelerator = args.accelerator.as_ref().map(|request| {
        table([
            ("kind", text(request.kind())),
            ("vendor", text(request.vendor)),
            ("model", text(request.model.as_ref())),
            ("mig", text(request.mig)),
            ("count_per_node", number(request.count)),
        ])
    });
    let extra = args.extra_per_node.iter().map(|(name, amount)| (name, amount.to_string()));
    let pool = table([
        ("nodes", number(args.nodes)),
        ("cpus_per_node", number(args.cpus_per_node)),
        ("memory_per_node", text(args.memory_per_node)),
        ("accelerator", accelerator.map(Value::from)),
        ("resource", text(args.resource.as_ref())),
        ("extra_per_node", (!args.extra_per_node.is_empty()).then(|| extra.collect())),
        ("default_image", text(args.default_image.as_ref())),
    ]);

    if let Some(name) = &args.pool {
        return Some((name.to_string(), pool));
    }
    let kind = args.accelerator.as_ref().and_then(|request| request.kind());
    let default_name = kind.map_or("cpu", |kind| kind.as_str());
    (!pool.is_empty()).then(|| (default_name.to_owned(), pool))
}

/// Builds the grant. `run_as` is `None` for a Kubernetes cluster, which has a namespace instead of accounts.
fn grant(args: &AddClusterArgs, run_as: Option<&RunAs>) -> InlineTable {
    let accounts = match run_as {
        None => {
            return table([
                ("namespace", text(args.namespace.as_ref())),
                ("queue", text(args.queue.as_ref())),
            ]);
        }
        Some(RunAs::Shared(account)) => ("shared_user", text(Some(account))),
        Some(RunAs::PerMember(accounts)) => {
            let pairs = accounts.iter().map(|(member, account)| (member.as_str(), account.as_str()));
            ("users", Some(pairs.collect()))
        }
    };
    table([accounts, ("account", text(args.account.as_ref()))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_added_however_the_file_writes_its_tables() {
        let line = "add new --ssh poll@[::1]:2222 --project p --unix-user campus:a=b --account x";
        let args = AddClusterArgs::from_line(line);
        for file in [
            "[clusters.old] # kept\r\nkind = 'local'\r\n[projects.p.clusters.old]\r\n",
            "clusters.old.kind = 'local' # kept\nprojects.p.clusters.old = {}",
            "clusters = { old = { kind = 'local' } } # kept\nprojects = { p = { clusters = { old = {} } } }",
            "[projects]\np = {} # kept",
        ] {
            let document: DocumentMut = file.parse().unwrap();
            let run_as = RunAs::choose(&args, &document).unwrap();
            let text = add(document, ClusterKind::Slurm, &args, run_as.as_ref(), Path::new("/"))
                .unwrap()
                .to_string();
            let read: DocumentMut = text.parse().unwrap();
            assert_eq!(read["clusters"]["new"]["ssh"]["host"].as_str(), Some("::1"), "{text}");
            assert_eq!(
                read["projects"]["p"]["clusters"]["new"]["users"]["campus:a"].as_str(),
                Some("b"),
                "{text}"
            );
            assert!(
                text.contains("# kept") && text.matches("old").count() == file.matches("old").count(),
                "{text}"
            );
        }
    }
}
