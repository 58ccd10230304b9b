//! The client for one project. Other modules add its requests, by topic.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use tolvo_api::{ClusterPage, Me, PageQuery, ProfilePage};
use tolvo_model::ProjectName;

use crate::{
    client::{Client, Document},
    error::Error,
};

/// A client whose requests are about one project.
#[derive(Clone)]
pub struct ProjectClient {
    pub(crate) client: Client,
    name: ProjectName,
}

impl Client {
    /// Returns a client for the project `name`, without checking that the project exists.
    pub fn project(self, name: ProjectName) -> ProjectClient {
        ProjectClient { client: self, name }
    }
}

impl ProjectClient {
    /// See [`Client::patient`].
    pub fn patient(self, retry_for: Duration, on_retry: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self { client: self.client.patient(retry_for, on_retry), ..self }
    }

    /// Returns the client for requests that are about no project.
    pub const fn gateway(&self) -> &Client {
        &self.client
    }

    /// See [`Client::me`].
    pub async fn me(&self) -> Result<Document<Me>, Error> {
        self.client.me().await
    }

    /// Lists the clusters and pools that the project can use.
    pub async fn clusters(&self, query: &PageQuery) -> Result<Document<ClusterPage>, Error> {
        self.client.fetch(|| self.get(&["clusters"], query)).await
    }

    /// Lists the profiles that the project's jobs can name.
    pub async fn profiles(&self, query: &PageQuery) -> Result<Document<ProfilePage>, Error> {
        self.client.fetch(|| self.get(&["profiles"], query)).await
    }

    /// Starts a request for a path under the project.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.client.request(method, &[&["projects", self.name.as_str()], path].concat())
    }

    /// Starts a GET request for a path under the project.
    pub(crate) fn get(&self, path: &[&str], query: &impl Serialize) -> RequestBuilder {
        self.client.get(&[&["projects", self.name.as_str()], path].concat(), query)
    }
}
