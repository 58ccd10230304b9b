//! `tolvo admin add-cluster`, which discovers a cluster and adds it to the configuration.

mod host_key;
mod proposals;
mod run_as;
mod section;

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::NamedTempFile;
use tolvo_backend_kubernetes::KubernetesSettings;
use tolvo_gateway::{Config, ConfigError, Discovery, discover};
use tolvo_model::{ByteSize, ClusterKind, pool::Pool, schedulers::ClusterConnection};
use toml_edit::DocumentMut;

use self::run_as::RunAs;
use crate::{
    args::AddClusterArgs,
    output::{self, or_dash, say, warn},
};

const SSH_REMEDY: &str = "The account must accept a key without a passphrase, which --key-file names, and its login \
                          shell must find the scheduler's commands";
const KUBECONFIG_REMEDY: &str = "Check that the kubeconfig works, for example with `kubectl get jobs`";
const POOL_REMEDY: &str = "If the kubeconfig works but cannot list nodes, describe the hardware with flags, as in:\n  \
                           --accelerator gaudi:8 --nodes 2 --cpus-per-node 90 --memory-per-node 690Gi\n\
                           or for plain CPUs: --pool cpu";

/// Changes the configuration file only after the cluster has answered with the new settings.
pub(super) async fn add_cluster(mut args: AddClusterArgs) -> Result<()> {
    let file = std::path::absolute(&args.config.config)?;
    let directory = file.parent().unwrap_or(&file);
    let original = read_configuration(&file, &args)?;

    let run_as = RunAs::choose(&args, &original)?;
    if args.kubeconfig.is_some() && args.project.is_some() {
        find_namespace_and_queue(&mut args).await?;
    }
    if let Some(login) = &args.ssh
        && args.known_hosts_file.is_none()
    {
        host_key::approve(login, &args, &directory.join(section::KNOWN_HOSTS))?;
    }

    let mut failures = Vec::new();
    for kind in kinds_to_try(&args) {
        let mut draft = section::add(original.clone(), kind, &args, run_as.as_ref(), directory)?;
        match discover(&load_draft(&draft.to_string(), directory)?, &args.name).await {
            Ok(Discovery { pools, trials }) => {
                proposals::add(&mut draft, &args.name, &trials)?;
                let text = draft.to_string();
                load_draft(&text, directory)?;

                print_pools(&pools)?;
                proposals::print(&trials);
                replace_file(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;
                report_success(kind, &args, run_as.as_ref());
                return Ok(());
            }
            Err(error) => failures.push((kind, error)),
        }
    }
    bail!(describe_failures(failures, &args))
}

/// Reads the configuration for editing, and checks that it is valid and that the cluster can be added to it.
fn read_configuration(file: &Path, args: &AddClusterArgs) -> Result<DocumentMut> {
    let path = args.config.config.display();
    let bytes = fs::read(file)
        .map_err(|error| anyhow!("cannot read {path}: {error}; `tolvo admin init` writes one"))?;
    Config::load(file)?;
    let document: DocumentMut = tolvo_formats::decode(&bytes).map_err(|error| anyhow!("{error}"))?.parse()?;

    let has = |table: &str, key: &str| document.get(table).is_some_and(|table| table.get(key).is_some());
    ensure!(!has("clusters", args.name.as_str()), "{path} has a cluster {} already", args.name);
    if let Some(project) = &args.project {
        ensure!(has("projects", project.as_str()), "{path} has no project {project}");
    }
    Ok(document)
}

fn kinds_to_try(args: &AddClusterArgs) -> Vec<ClusterKind> {
    match (&args.ssh, args.kind) {
        (None, _) => ClusterKind::detection_order(ClusterConnection::KubernetesApi),
        (Some(_), Some(kind)) => vec![kind],
        (Some(_), None) => ClusterKind::detection_order(ClusterConnection::Ssh),
    }
}

/// Fills in the grant's namespace and Kueue queue if the flags leave them out.
async fn find_namespace_and_queue(args: &mut AddClusterArgs) -> Result<()> {
    let cluster = KubernetesSettings {
        kubeconfig: args.kubeconfig.clone(),
        context: args.context.clone(),
        ..KubernetesSettings::default()
    };
    let namespace = args.namespace.take().or_else(|| cluster.context_namespace());
    let namespace = namespace.context("the kubeconfig names no namespace; give one with --namespace")?;

    if args.queue.is_none() {
        match cluster.kueue_queues(&namespace).await.as_deref() {
            Ok([]) => {}
            Ok([only]) => {
                say(format_args!("found the Kueue queue {only}"));
                args.queue = Some(only.clone());
            }
            Ok(several) => warn(format_args!(
                "the namespace has several Kueue queues ({}), so the grant names none; choose one with --queue",
                several.join(", ")
            )),
            Err(error) => warn(format_args!(
                "cannot list Kueue queues; if there is one, name it with --queue: {error:#}"
            )),
        }
    }
    args.namespace = Some(namespace);
    Ok(())
}

/// Loads `text` as if it were a configuration file in `directory`.
/// Its errors have no line numbers, because the user has not seen this text.
fn load_draft(text: &str, directory: &Path) -> Result<Config> {
    let mut draft = NamedTempFile::new_in(directory)
        .map_err(|error| anyhow!("cannot write in {}: {error}", directory.display()))?;
    draft.write_all(text.as_bytes())?;

    Config::load(draft.path()).map_err(|ConfigError { errors, .. }| {
        let lines: String = errors.into_iter().map(|error| format!("\n  {}", error.at(None))).collect();
        anyhow!("nothing was added, because the configuration would be invalid{lines}")
    })
}

fn print_pools(pools: &[Pool]) -> Result<()> {
    let rows = pools.iter().filter(|pool| !pool.by_name_only).map(|pool| {
        [
            pool.name.to_string(),
            or_dash(pool.accelerator.as_ref()),
            format!("{}/{}", pool.nodes_up, pool.nodes),
            or_dash(pool.cpus_per_node),
            or_dash(pool.memory_per_node.map(ByteSize::roughly)),
        ]
    });
    Ok(output::table_with_header(["POOL", "ACCELERATOR", "NODES UP", "CPUS", "MEMORY"], rows)?)
}

/// Replaces a file atomically, and keeps its owner and permissions. If it is a link, its target is replaced.
fn replace_file(file: &Path, text: &str) -> Result<()> {
    let file = fs::canonicalize(file)?;
    let metadata = fs::metadata(&file)?;

    let mut replacement = NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    replacement.write_all(text.as_bytes())?;
    fchown(replacement.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
    replacement.as_file().set_permissions(metadata.permissions())?;
    replacement.as_file().sync_all()?;
    replacement.persist(file)?;
    Ok(())
}

fn report_success(kind: ClusterKind, args: &AddClusterArgs, run_as: Option<&RunAs>) {
    let grant = match &args.project {
        Some(project) => format!("with a grant for {project}"),
        None => "which no project may use until it has a grant".to_owned(),
    };
    say(format_args!(
        "added the {kind} cluster {}, {grant}. Test it with `tolvo admin check --run`, and send SIGHUP to any \
         running gateway",
        args.name
    ));
    if let Some(run_as) = run_as {
        say(run_as);
    }
}

/// Says why the cluster did not answer as any of the kinds that were tried, and what to do.
fn describe_failures(mut failures: Vec<(ClusterKind, String)>, args: &AddClusterArgs) -> String {
    // A failed login gives the same error for every kind.
    failures.dedup_by(|(_, later), (_, earlier)| later == earlier);
    let reasons: String = match &failures[..] {
        [(_, only)] => format!(" {only}"),
        several => several.iter().map(|(kind, error)| format!("\n  as {kind}: {error}")).collect(),
    };

    let remedy = match (&args.ssh, section::pool(&args.pool)) {
        (Some(_), _) => SSH_REMEDY,
        (None, Some(_)) => KUBECONFIG_REMEDY,
        (None, None) => POOL_REMEDY,
    };
    format!("{} was not added:{reasons}\n{remedy}", args.name)
}
