//! A project's API tokens. Only a digest of each token's secret is stored.

use std::collections::BTreeMap;

use redis::AsyncCommands;
use serde::{Deserialize, Serialize};
use tolvo_model::{ProjectName, Role, Timestamp, TokenName, UserId, names::UnixUser};

use crate::{AuditEntry, Error, Store, keys, scripts};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredToken {
    pub name: TokenName,
    pub digest: String,
    pub role: Role,
    /// Whether the token belongs to a peer gateway. Such a token acts as that peer, and not as its creator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_a_peer: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_exec: bool,
    /// The token's creator. This and the next three fields are copied from the creator's own token.
    pub user: UserId,
    pub groups: Vec<UserId>,
    pub unix_user: Option<UnixUser>,
    pub email: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// Stored separately, so that a use does not rewrite the token.
    #[serde(skip)]
    pub last_used_at: Option<Timestamp>,
}

fn parse_token(stored: &str, last_use: Option<&String>) -> Result<StoredToken, Error> {
    let last_used_at = last_use.and_then(|time| time.parse().ok());
    Ok(StoredToken { last_used_at, ..serde_json::from_str(stored)? })
}

impl Store {
    /// Adds a token. Returns `false`, and changes nothing, if its name is taken.
    pub async fn add_token(
        &self,
        project: &ProjectName,
        token: &StoredToken,
        audit: &AuditEntry,
    ) -> Result<bool, Error> {
        self.swap_token(project, &token.name, "", &serde_json::to_string(token)?, audit).await
    }

    /// Removes a token. Returns `false` if it has been removed or replaced since it was read.
    pub async fn remove_token(
        &self,
        project: &ProjectName,
        token: &StoredToken,
        audit: &AuditEntry,
    ) -> Result<bool, Error> {
        self.swap_token(project, &token.name, &token.digest, "", audit).await
    }

    /// Replaces the token that has `expected_digest` with `record`. An empty string stands for no token in both.
    async fn swap_token(
        &self,
        project: &ProjectName,
        name: &TokenName,
        expected_digest: &str,
        record: &str,
        audit: &AuditEntry,
    ) -> Result<bool, Error> {
        let mut script = scripts::TOKEN.key(keys::tokens(project));
        script.key(keys::token_uses(project)).key(keys::audit(Some(project)));
        script.arg((name.as_str(), expected_digest, record)).arg(&audit.xadd_arguments()?);
        Ok(script.invoke_async(&mut self.redis()).await?)
    }

    pub async fn token(&self, project: &ProjectName, name: &TokenName) -> Result<Option<StoredToken>, Error> {
        let mut reads = redis::pipe();
        reads.hget(keys::tokens(project), name.as_str()).hget(keys::token_uses(project), name.as_str());
        let (stored, last_use): (Option<String>, Option<String>) =
            reads.query_async(&mut self.redis()).await?;
        stored.map(|stored| parse_token(&stored, last_use.as_ref())).transpose()
    }

    /// Returns the project's tokens, sorted by name.
    pub async fn tokens(&self, project: &ProjectName) -> Result<Vec<StoredToken>, Error> {
        let mut reads = redis::pipe();
        reads.hgetall(keys::tokens(project)).hgetall(keys::token_uses(project));
        let (stored, last_uses): (BTreeMap<String, String>, BTreeMap<String, String>) =
            reads.query_async(&mut self.redis()).await?;
        stored.iter().map(|(name, stored)| parse_token(stored, last_uses.get(name))).collect()
    }

    pub async fn record_token_use(
        &self,
        project: &ProjectName,
        name: &TokenName,
        at: Timestamp,
    ) -> Result<(), Error> {
        Ok(self.redis().hset(keys::token_uses(project), name.as_str(), at.to_string()).await?)
    }
}
