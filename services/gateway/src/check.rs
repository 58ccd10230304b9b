//! The checks of `tolvo admin check`, which test everything that a configuration relies on.
//!
//! The checks take no lease and change no job, so they are safe to run while a gateway is running.

mod clusters;
mod option_search;
mod proposals;
mod submitters;
mod test_jobs;
mod trials;

use futures::future::join_all;
use tolvo_auth::{Issuer, IssuerSettings, SigningKey};
use tolvo_backend::{Check, CheckResult};
use tolvo_engine::Relay;
use tolvo_files::FileStore;
use tolvo_model::{GatewayId, IssuerName};
use tolvo_store::{Error as StoreError, Store};

pub use self::{
    clusters::{Discovery, discover},
    proposals::{Proposal, ProposedKey},
    test_jobs::TestJobs,
    trials::TrialReport,
};
use crate::{config::Config, store::OpenStore, tls::Certificate};

/// The results of the checks for one component, such as the store or a cluster.
pub struct ComponentChecks {
    /// The component's name, as a heading for the results.
    pub subject: String,
    pub checks: Vec<Check>,
}

/// Checks the gateway itself, its store, each issuer and each cluster, and reports them in that order.
///
/// With `test_jobs`, it also runs a small job through each grant.
pub async fn run_checks(config: &Config, test_jobs: Option<&TestJobs>) -> Vec<ComponentChecks> {
    let (store_checks, gateway_id) = check_store(config).await;
    let gateway_id = gateway_id.unwrap_or_else(GatewayId::of_nobody);

    let issuers = config.issuers.iter().map(async |(name, settings)| ComponentChecks {
        subject: format!("issuer {name}"),
        checks: vec![check_issuer(name, settings).await],
    });
    let clusters = config.clusters.keys().map(async |name| ComponentChecks {
        subject: format!("cluster {name}"),
        checks: clusters::check(config, name, &gateway_id, test_jobs).await,
    });
    let (gateway_checks, issuers, clusters) =
        tokio::join!(check_gateway(config), join_all(issuers), join_all(clusters));

    let mut report = vec![
        ComponentChecks { subject: "gateway".to_owned(), checks: gateway_checks },
        ComponentChecks { subject: "store".to_owned(), checks: store_checks },
    ];
    report.extend(issuers);
    report.extend(clusters);
    report
}

async fn check_issuer(name: &IssuerName, settings: &IssuerSettings) -> Check {
    let key_count = async { Issuer::new(name.clone(), settings.clone())?.count_keys().await }.await;
    let result = match key_count {
        Ok(0) => Err("the issuer publishes no signing key".to_owned()),
        Ok(_) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    Check::of(
        &result,
        "the issuer's signing keys can be fetched",
        "check that `url` equals the `iss` claim of the issuer's tokens, and that this machine trusts its certificate",
    )
}

/// Also returns the gateway's id, if the store is reachable.
async fn check_store(config: &Config) -> (Vec<Check>, Option<GatewayId>) {
    let opened = match OpenStore::for_admin_command(config).await {
        Ok(opened) => opened,
        Err(error) => return (vec![failed_store_check(config, error)], None),
    };
    let mut checks = vec![Check::passed("the store is reachable")];
    if let Some(repair) = opened.repair() {
        checks.push(Check::advice(
            repair,
            format_args!("delete {} once the store looks right", repair.copy.display()),
        ));
    }

    for message in opened.store.warnings().await {
        checks.push(Check { result: CheckResult::Warning, message, remedy: None });
    }
    checks.extend(check_stored_secrets(config, &opened.store).await);

    let gateway_id = opened.store.identity().clone();
    opened.close().await;
    (checks, Some(gateway_id))
}

fn failed_store_check(config: &Config, error: StoreError) -> Check {
    match error {
        StoreError::NotStarted { cause, remedy } => Check::failed(cause, remedy),
        _ if config.store.is_private() => {
            Check::failed(error, "run this command as the gateway's user, on the gateway's machine")
        }
        _ => Check::failed(
            error,
            "check that Redis is running, and that the address and password under [store] are correct",
        ),
    }
}

/// Reports secrets that were encrypted with another key, as happens after a restore without the key file.
async fn check_stored_secrets(config: &Config, store: &Store) -> Option<Check> {
    let sealer = SigningKey::load_or_create(&config.key_file).ok()?.sealer();

    let mut unreadable = 0;
    for project in config.policy.projects.keys() {
        let secrets = store.secrets(project).await.ok()?;
        unreadable += secrets
            .iter()
            .filter(|secret| sealer.open(&secret.seal_context(project), &secret.value).is_err())
            .count();
    }

    (unreadable > 0).then(|| {
        Check::failed(
            format_args!("the signing key cannot decrypt {unreadable} of the stored secrets"),
            format_args!(
                "ask their owners to set them again, or add the old key's line to {}. The old key also makes \
                 its tokens valid again, unless you then run `tolvo admin rotate-key --drop-old`",
                config.key_file.display()
            ),
        )
    })
}

async fn check_gateway(config: &Config) -> Vec<Check> {
    let mut checks = vec![Check::passed("the configuration is valid")];

    checks.push(Check::of(
        &SigningKey::load_or_create(&config.key_file),
        "the signing key can be read",
        "run this command as the gateway's user, who must be able to read the key file",
    ));

    let file_storage = async { FileStore::open(&config.files, &config.data_dir)?.self_test().await }.await;
    checks.push(Check::of(
        &file_storage,
        "uploads and outputs can be stored",
        "check the directory or the bucket under [files]",
    ));

    checks.extend(check_tls(config));

    if let Some(mail) = &config.mail {
        let relay = async { Relay::new(mail)?.self_test().await }.await;
        let remedy = "check `host`, `tls` and the credentials under [mail]";
        checks.push(Check::of(&relay, "the mail relay is reachable", remedy));
    }

    if config.policy.projects.is_empty() {
        checks.push(Check::advice("there is no project", "add a [projects.NAME] section with its `members`"));
    }
    for (name, project) in &config.policy.projects {
        if project.grants.is_empty() {
            checks.push(Check::advice(
                format_args!("the project {name} has no cluster"),
                format_args!("tolvo admin add-cluster NAME --project {name} …"),
            ));
        }
    }
    checks
}

fn check_tls(config: &Config) -> Option<Check> {
    if let Some(tls) = &config.tls {
        let remedy = "check the files in `server.tls`";
        return Some(Check::of(&Certificate::load(tls), "the TLS certificate matches its key", remedy));
    }

    let is_exposed = !config.listen.ip().is_loopback() && config.trusted_proxies.is_empty();
    is_exposed.then(|| {
        Check::advice(
            format_args!("the gateway listens on {} without TLS, so tokens are sent unencrypted", config.listen),
            "set `server.tls`, or put a proxy in front of the gateway and list it in `server.trusted_proxies`",
        )
    })
}
