//! The requests that list, read and remove a project's data sets.

use bytes::Bytes;
use reqwest::Method;
use tolvo_api::{DataSet, DataSetPage, DataSetQuery, PageQuery, Removed};
use tolvo_model::{DataSetName, Digest};

use crate::{client::Document, error::Error, project::ProjectClient, trees::BLOB_TIMEOUT};

impl ProjectClient {
    /// Lists all versions of all data sets.
    pub async fn data_sets(&self, query: &PageQuery) -> Result<Document<DataSetPage>, Error> {
        self.fetch_from_file_store(|| self.get(&["data"], query)).await
    }

    /// Describes one version of a data set, with the blobs of its index.
    pub async fn data_set(
        &self,
        name: &DataSetName,
        query: &DataSetQuery,
    ) -> Result<Document<DataSet>, Error> {
        self.client.fetch(|| self.get(&["data", name.as_str()], query)).await
    }

    /// Removes a data set or one of its versions, unless an unfinished job needs it.
    pub async fn remove_data_set(
        &self,
        name: &DataSetName,
        query: &DataSetQuery,
    ) -> Result<Document<Removed>, Error> {
        self.fetch_from_file_store(|| self.request(Method::DELETE, &["data", name.as_str()]).query(query))
            .await
    }

    pub async fn blob(&self, digest: &Digest) -> Result<Bytes, Error> {
        self.client
            .fetch_bytes(Some(BLOB_TIMEOUT), || self.request(Method::GET, &["blobs", digest.as_str()]))
            .await
    }
}
