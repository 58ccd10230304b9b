//! Turns a token into a [`Caller`], and tells callers who they are and where they can log in.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tolvo_api::{Limits, LoginIssuer, Me, Membership};
use tolvo_auth::{ApiToken, Identity, Issuer, TokenError};
use tolvo_model::{Timestamp, UserId, identity::Person};

use crate::{Caller, Error, Operations, caller::ApiTokenGrant};

const DEFAULT_LOGIN_SCOPES: [&str; 3] = ["openid", "profile", "offline_access"];
/// An API token's last use is recorded at most this often, so that not every request is a write.
const LAST_USED_RESOLUTION: Duration = Duration::from_secs(60);

impl Operations {
    /// Verifies a token of any kind. `address` is the client's, for the audit.
    pub async fn authenticate(&self, token: &str, address: Option<IpAddr>) -> Result<Caller, Error> {
        match ApiToken::parse(token) {
            Some(token) => self.authenticate_api_token(token, address).await,
            None => Ok(Caller { identity: self.verifier.verify(token).await?, api_token: None, address }),
        }
    }

    async fn authenticate_api_token(
        &self,
        token: ApiToken,
        address: Option<IpAddr>,
    ) -> Result<Caller, Error> {
        let stored = self.store.token(&token.project, &token.name).await?;
        let stored = stored.filter(|stored| stored.digest == token.digest()).ok_or(TokenError::Invalid)?;
        let now = Timestamp::now();
        if stored.expires_at <= now {
            return Err(TokenError::Expired.into());
        }

        let since_last_use = stored.last_used_at.map(|used_at| now.duration_since(used_at).unsigned_abs());
        if since_last_use.is_none_or(|elapsed| elapsed >= LAST_USED_RESOLUTION) {
            // A failure is only logged, so that a full store does not lock pipelines out of their running jobs.
            if let Err(error) = self.store.record_token_use(&token.project, &token.name, now).await {
                tracing::warn!(%error, "cannot record the use of a token");
            }
        }

        // A peer's token acts as the peer, and a pipeline's token acts as the user who created it.
        let (person, groups) = if stored.is_for_a_peer {
            (UserId::of_peer(&stored.name).into(), Vec::new())
        } else {
            let creator = Person { unix_user: stored.unix_user, email: stored.email, ..stored.user.into() };
            (creator, stored.groups)
        };
        let identity = Identity { person, groups, claims: [].into(), expires_at: stored.expires_at };
        let may_exec = stored.may_exec || stored.is_for_a_peer;
        let grant = ApiTokenGrant { name: token.name, project: token.project, role: stored.role, may_exec };
        Ok(Caller { identity: Arc::new(identity), api_token: Some(grant), address })
    }

    /// Returns the issuers at which a person can log in. These are the ones that have a `client_id`.
    pub fn login_issuers(&self) -> Vec<LoginIssuer> {
        self.verifier.issuers.iter().filter_map(|issuer| login_issuer(issuer)).collect()
    }

    /// Describes the caller, and lists their projects.
    pub fn me(&self, caller: &Caller) -> Me {
        let memberships = self.policy.projects.iter().filter_map(|(name, project)| {
            let role = caller.role_in(name, project)?;
            Some(Membership { name: name.clone(), role })
        });
        Me {
            gateway: self.store.identity().clone(),
            user: caller.user().clone(),
            expires_at: caller.identity.expires_at,
            groups: caller.identity.groups.clone(),
            is_operator: self.is_operator(caller),
            projects: memberships.collect(),
            limits: Limits {
                bundle: self.files.largest_possible_upload(),
                outputs: self.files.outputs_limit(),
            },
        }
    }

    /// An API token never has an operator's rights, even if an operator created it.
    pub(crate) fn is_operator(&self, caller: &Caller) -> bool {
        let mut names = caller.identity.groups.iter().chain([caller.user()]);
        caller.api_token.is_none() && names.any(|name| self.policy.operators.contains(name))
    }
}

fn login_issuer(issuer: &Issuer) -> Option<LoginIssuer> {
    let settings = issuer.settings().clone();
    Some(LoginIssuer {
        name: issuer.name().clone(),
        url: settings.url,
        client_id: settings.client_id?,
        audience: settings.audience,
        scopes: settings.scopes.unwrap_or_else(|| DEFAULT_LOGIN_SCOPES.map(String::from).into()),
    })
}
