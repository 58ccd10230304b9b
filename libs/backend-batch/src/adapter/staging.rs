//! Copies jobs' files to their accounts' caches, and builds environments on the login host where the site allows that.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use tokio::time::timeout;
use tolvo_backend::{
    Cache, CacheHost, ClusterError, ClusterErrorKind, EarlyStaging, Launch, Layer, Protection, StagedLayer,
    async_trait,
};
use tolvo_files::{ByteStream, TransferProgress};
use tolvo_model::{observation::SubmitError, record::Assignment};

use super::cluster::BatchCluster;
use crate::{
    accounts::AccountError,
    transport::{Account, LongCommand, Operation},
    wrapper,
};

const BUILD_TIMEOUT: Duration = Duration::from_hours(2);
/// `build_environment` prints this line before the log of a build that has failed.
const BUILD_FAILED_LINE: &str = "\ntolvo-build-failed\n";

struct AccountCache<'a> {
    cluster: &'a BatchCluster,
    account: Account<'a>,
}

impl AccountCache<'_> {
    fn cache(&self) -> Cache<'_> {
        Cache { host: self, size_limit: self.cluster.staging.cache_size, protection: Protection::Permissions }
    }
}

#[async_trait]
impl CacheHost for AccountCache<'_> {
    async fn call(&self, arguments: Vec<String>) -> Result<Vec<u8>, ClusterError> {
        let reply = self.cluster.transport.run_one(self.account, Operation::Cache(arguments)).await?;
        Ok(reply.require_success()?.stdout.clone())
    }

    async fn stream(
        &self,
        arguments: Vec<String>,
        input: Option<ByteStream>,
    ) -> Result<ByteStream, ClusterError> {
        self.cluster.transport.run_long(self.account, LongCommand::Cache { arguments, input }).await
    }
}

impl BatchCluster {
    /// Errors are only logged, because the next transfer evicts too.
    pub(super) async fn evict_from_cache(&self, account: Account<'_>) {
        if let Err(error) = (AccountCache { cluster: self, account }).cache().evict().await {
            tracing::warn!(error = error.detail(), "cannot evict from an account's cache");
        }
    }
}

#[async_trait]
impl EarlyStaging for BatchCluster {
    fn has_cache(&self, _: &Assignment) -> bool {
        true
    }

    async fn stage_layer(
        &self,
        launch: &Launch,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<StagedLayer, SubmitError> {
        let account = Account::of(&launch.assignment.access);
        self.account_guard.check(&*self.transport, account).await.map_err(AccountError::into_submit_error)?;
        let entries = AccountCache { cluster: self, account }.cache().fill(layer, progress).await;
        Ok(StagedLayer::Cached { entries: entries.map_err(|error| error.into_staging_error(&layer.label))? })
    }

    async fn build_environment(&self, launch: &Launch) -> Result<Option<String>, SubmitError> {
        if !self.staging.builds_on_login_host {
            return Ok(None);
        }
        let account = Account::of(&launch.assignment.access);
        self.account_guard.check(&*self.transport, account).await.map_err(AccountError::into_submit_error)?;

        let command = LongCommand::BuildEnvironment {
            task: wrapper::task_file(launch, self.scheduler.kind()),
            secrets: wrapper::secrets_file(launch),
        };
        let output =
            self.transport.run_long(account, command).await.map_err(ClusterError::into_submit_error)?;
        match timeout(BUILD_TIMEOUT, output.map_ok(Vec::from).try_concat()).await {
            Ok(Ok(output)) => {
                let text = String::from_utf8_lossy(&output).replace('\0', "");
                Ok(text.split_once(BUILD_FAILED_LINE).map(|(_, log)| log.to_owned()))
            }
            Ok(Err(error)) => {
                let message = "the connection broke while the job's environment was being built";
                Err(ClusterError::new(ClusterErrorKind::Unreachable, message)
                    .with_source(error)
                    .into_submit_error())
            }
            Err(_) => Ok(Some("tolvo: the build on the login host was stopped after 2 hours\n".to_owned())),
        }
    }
}
