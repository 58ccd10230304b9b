//! The requests that list and remove a project's uploads and stored outputs.

use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use tolvo_api::{PageQuery, Removed, StoredBundlePage, StoredOutputsPage, UnusedBundlesQuery};
use tolvo_model::{BundleId, JobId, Timespan};

use crate::{client::Document, error::Error, project::ProjectClient};

/// How long the gateway may take to go through the files of a large project.
const FILE_STORE_TIMEOUT: Timespan = Timespan::from_secs(600);

impl ProjectClient {
    /// Lists the project's uploads.
    pub async fn bundles(&self, query: &PageQuery) -> Result<Document<StoredBundlePage>, Error> {
        self.fetch_from_file_store(|| self.get(&["bundles"], query)).await
    }

    /// Removes an upload, unless an unfinished job needs it.
    pub async fn remove_bundle(&self, id: &BundleId) -> Result<Document<Removed>, Error> {
        self.fetch_from_file_store(|| self.request(Method::DELETE, &["bundles", id.as_str()])).await
    }

    /// Removes the uploads that no unfinished job needs.
    pub async fn remove_unused_bundles(
        &self,
        query: &UnusedBundlesQuery,
    ) -> Result<Document<Removed>, Error> {
        self.fetch_from_file_store(|| self.request(Method::DELETE, &["bundles"]).query(query)).await
    }

    /// Lists the jobs whose outputs the gateway stores.
    pub async fn stored_outputs(&self, query: &PageQuery) -> Result<Document<StoredOutputsPage>, Error> {
        self.fetch_from_file_store(|| self.get(&["outputs"], query)).await
    }

    /// Removes all that the gateway stores of a job's files.
    pub async fn remove_outputs(&self, id: &JobId) -> Result<Document<Removed>, Error> {
        self.fetch_from_file_store(|| self.request(Method::DELETE, &["jobs", id.as_str(), "outputs"])).await
    }

    pub(crate) async fn fetch_from_file_store<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Document<T>, Error> {
        self.client.fetch_waiting(Some(FILE_STORE_TIMEOUT), request).await
    }
}
