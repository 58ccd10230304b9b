//! Creates, lists and revokes the API tokens of pipelines and peers.

use tolvo_api::{NewToken, PageQuery, Token, TokenPage, TokenRequest};
use tolvo_auth::ApiToken;
use tolvo_model::{Role, Timespan, Timestamp, TokenName, UserId};
use tolvo_store::StoredToken;

use crate::{Error, Permission, Scope, paging::page_size};

const DEFAULT_LIFETIME: Timespan = Timespan::from_secs(90 * 86_400);
const MAX_LIFETIME: Timespan = Timespan::from_secs(366 * 86_400);
const MAX_TOKENS_PER_USER: usize = 100;

impl Scope {
    /// Returns the token with its secret. Only a digest is stored, so the secret is never shown again.
    pub async fn create_token(&self, request: TokenRequest) -> Result<NewToken, Error> {
        self.authorize(Permission::CreateToken)?;
        let role = request.role.unwrap_or(Role::Member);
        if request.peer {
            self.check_peer_token(role)?;
        } else {
            self.require_role(role.max(Role::Member), &format!("create a token for the role {role}"))?;
        }

        let lifetime = request.expires_in.unwrap_or(DEFAULT_LIFETIME);
        if lifetime == Timespan::ZERO || lifetime > MAX_LIFETIME {
            return Err(Error::invalid(
                "expires_in",
                format_args!("must be above zero, and at most {MAX_LIFETIME}"),
            ));
        }
        let existing = self.store().tokens(&self.project_name).await?;
        if existing.iter().filter(|token| token.user == *self.user()).count() >= MAX_TOKENS_PER_USER {
            return Err(Error::QuotaExceeded(format!(
                "a user may have {MAX_TOKENS_PER_USER} tokens in a project; revoke some"
            )));
        }

        let name = request.name;
        let token = ApiToken::generate(self.project_name.clone(), name.clone());
        let creator = &self.caller.identity;
        let now = Timestamp::now();
        let stored = StoredToken {
            name: name.clone(),
            digest: token.digest(),
            role,
            is_for_a_peer: request.peer,
            may_exec: request.exec,
            user: self.user().clone(),
            groups: creator.groups.clone(),
            unix_user: creator.person.unix_user.clone(),
            email: creator.person.email.clone(),
            created_at: now,
            expires_at: now.checked_add(lifetime.duration()).unwrap_or(now),
            last_used_at: None,
        };

        let audit_entry = self.caller.audit_entry("create_token", &name);
        if !self.store().add_token(&self.project_name, &stored, &audit_entry).await? {
            return Err(Error::NameTaken(format!(
                "the project has a token `{name}`; revoke it, or choose another name"
            )));
        }
        Ok(NewToken { token: token.reveal(), name, role, expires_at: stored.expires_at })
    }

    /// Lists the caller's own tokens by name. An operator also sees those of peers, and an admin sees all.
    pub async fn tokens(&self, query: PageQuery) -> Result<TokenPage, Error> {
        self.require_member_or_operator("list tokens")?;
        let limit = page_size(query.limit)?;
        let tokens = self.store().tokens(&self.project_name).await?;

        let visible =
            tokens.into_iter().filter(|token| self.role == Role::Admin || self.manages_token(token));
        let mut remaining = visible.filter(|token| Some(token.name.as_str()) >= query.cursor.as_deref());
        let items = remaining.by_ref().take(limit).map(token_view).collect();
        Ok(TokenPage { items, next_cursor: remaining.next().map(|token| token.name.to_string()) })
    }

    pub async fn revoke_token(&self, name: &str) -> Result<Token, Error> {
        self.require_member_or_operator("revoke a token")?;
        let not_found = || {
            let project = &self.project_name;
            Error::NotFound(format!(
                "project {project} has no token of that name; `tolvo token ls` lists them"
            ))
        };
        let name: TokenName = name.parse().map_err(|_| not_found())?;
        let token = self.store().token(&self.project_name, &name).await?.ok_or_else(not_found)?;

        if self.caller.api_token.as_ref().is_some_and(|own| own.name != name) {
            let reason = "a pipeline's token can revoke only itself; log in as a person";
            return Err(Error::Forbidden(reason.to_owned()));
        }
        if !self.manages_token(&token) {
            self.require_role(Role::Admin, "revoke somebody else's token")?;
        }

        let audit_entry = self.caller.audit_entry("revoke_token", &name);
        let was_removed = self.store().remove_token(&self.project_name, &token, &audit_entry).await?;
        if was_removed { Ok(token_view(token)) } else { Err(not_found()) }
    }

    fn check_peer_token(&self, role: Role) -> Result<(), Error> {
        if !self.is_operator() {
            return Err(Error::Forbidden(format!(
                "only a person who is listed in `auth.operators` may create a token for a peer, and {} is not",
                self.user()
            )));
        }
        if role != Role::Member {
            return Err(Error::invalid("role", "a peer is always a member"));
        }
        Ok(())
    }

    /// A pipeline's token is managed by its creator. A peer's is managed by the operators and by the peer itself.
    fn manages_token(&self, token: &StoredToken) -> bool {
        if token.is_for_a_peer {
            self.is_operator() || UserId::of_peer(&token.name) == *self.user()
        } else {
            token.user == *self.user()
        }
    }
}

fn token_view(token: StoredToken) -> Token {
    Token {
        name: token.name,
        user: token.user,
        peer: token.is_for_a_peer,
        exec: token.may_exec || token.is_for_a_peer,
        role: token.role,
        created_at: token.created_at,
        expires_at: token.expires_at,
        last_used_at: token.last_used_at,
    }
}
