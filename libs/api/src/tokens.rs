//! API tokens for pipelines and peer gateways.

use serde::{Deserialize, Serialize};
use tolvo_model::{Role, Timespan, Timestamp, TokenName, UserId};
use utoipa::ToSchema;

/// A request to create an API token for a project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TokenRequest {
    pub name: TokenName,
    /// The token's role, which cannot be higher than the caller's. The default is `member`.
    pub role: Option<Role>,
    /// How long the token is valid. The default is 90 days, and the limit is 366 days.
    pub expires_in: Option<Timespan>,
    /// Creates the token for another gateway, which can then borrow the project's pools. Only an operator may set this.
    #[serde(default)]
    pub peer: bool,
    /// Lets the token run commands and shells inside its creator's running jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exec: bool,
}

/// An API token for one project. A pipeline's token acts as the user who created it, and a peer's token acts as
/// `peer:NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: TokenName,
    /// The user who created the token.
    pub user: UserId,
    /// Whether the token is for another gateway.
    pub peer: bool,
    /// Whether the token may run commands inside running jobs.
    #[serde(default)]
    pub exec: bool,
    pub role: Role,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// When the token was last used, to within a minute.
    pub last_used_at: Option<Timestamp>,
}

/// A token that has just been created, with its secret value.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// The value to send as a bearer token. It is never shown again.
    pub token: String,
    pub name: TokenName,
    pub role: Role,
    pub expires_at: Timestamp,
}
