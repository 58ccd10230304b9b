//! A Kubernetes client that is built on first use, and built again when its credentials may have changed.

use std::{error::Error, fmt::Debug, time::Duration};

use kube::{
    Api, Client, Config,
    api::ListParams,
    config::{ExecInteractiveMode, KubeConfigOptions},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, time::timeout};
use tolvo_model::Timestamp;

use crate::{error::ApiError, kubeconfig::KubeconfigSource};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CREDENTIAL_PLUGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// Every list is paged, because an API server charges a list by its size, and a large one would not arrive in time.
pub(crate) const PAGE_SIZE: u32 = 500;

pub(crate) struct Connection {
    /// With `None`, the gateway uses the service account of the pod that it runs in.
    kubeconfig: Option<KubeconfigSource>,
    client: Mutex<Option<Client>>,
}

impl Connection {
    pub(crate) fn new(kubeconfig: Option<KubeconfigSource>) -> Self {
        Self { kubeconfig, client: Mutex::default() }
    }

    /// Makes one request with a timeout, which `kube` does not set by itself.
    pub(crate) async fn call<T, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let client = self.client().await?;
        let result = match timeout(REQUEST_TIMEOUT, request(client)).await {
            Ok(result) => result.map_err(ApiError::from),
            Err(_) => Err(ApiError::Timeout),
        };

        if let Err(error) = &result {
            self.note_failure(error).await;
        }
        result
    }

    /// Drops the client if the error may be due to it. `kube` neither renews a token after a 401 nor reads the
    /// kubeconfig again.
    pub(crate) async fn note_failure(&self, error: &ApiError) {
        if matches!(error.status_code(), None | Some(401)) {
            *self.client.lock().await = None;
        }
    }

    /// Lists objects, with one request for each page.
    pub(crate) async fn list<K>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        params: ListParams,
    ) -> Result<Vec<K>, ApiError>
    where
        K: Clone + Debug + DeserializeOwned,
    {
        let mut params = params.limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let page = self.call(async |client| api(client).list(&params).await).await?;
            objects.extend(page.items);

            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    pub(crate) async fn client(&self) -> Result<Client, ApiError> {
        let mut cached = self.client.lock().await;
        if let Some(client) = cached.as_ref()
            && client.valid_until().is_none_or(|expiry| Timestamp::now() < expiry)
        {
            return Ok(client.clone());
        }
        let client = self.build_client().await.map_err(|error| ApiError::Credentials(error.to_string()))?;
        Ok(cached.insert(client).clone())
    }

    async fn build_client(&self) -> Result<Client, Box<dyn Error + Send + Sync>> {
        let mut config = match &self.kubeconfig {
            Some(source) => {
                let options = KubeConfigOptions { context: source.context.clone(), ..Default::default() };
                Config::from_custom_kubeconfig(source.read()?, &options).await?
            }
            None => Config::incluster()?,
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The retries of `kube` can take minutes, and the engine retries by itself.
        config.default_retry = false;

        // `kube` would let a credential plugin prompt for input and wait for it forever, so it runs under `timeout`.
        if let Some(plugin) = &mut config.auth_info.exec {
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
            let command = plugin.command.replace("timeout".to_owned()).unwrap_or_default();
            let seconds = CREDENTIAL_PLUGIN_TIMEOUT.as_secs().to_string();
            plugin.args.get_or_insert_default().splice(..0, [seconds, command]);
        }

        // Building the client runs that plugin, which blocks.
        Ok(tokio::task::spawn_blocking(|| Client::try_from(config)).await??)
    }
}
