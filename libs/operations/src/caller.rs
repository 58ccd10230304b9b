//! An authenticated caller: their role in a project, and how they appear in the audit.

use std::{net::IpAddr, sync::Arc};

use tolvo_auth::Identity;
use tolvo_model::{
    ProjectName, Role, Timestamp, TokenName, UserId, identity::Person, policy::Project, record::Submission,
};
use tolvo_store::AuditEntry;

const MAX_AUDIT_TARGET_CHARS: usize = 100;

/// Somebody whose token has been verified.
#[derive(Clone)]
pub struct Caller {
    pub(crate) identity: Arc<Identity>,
    /// Present if the caller is a pipeline or a peer.
    pub(crate) api_token: Option<ApiTokenGrant>,
    pub(crate) address: Option<IpAddr>,
}

/// The one project, and the highest role, for which an API token is valid.
#[derive(Clone)]
pub(crate) struct ApiTokenGrant {
    pub(crate) name: TokenName,
    pub(crate) project: ProjectName,
    pub(crate) role: Role,
    /// A peer always may, and decides itself which of its users and tokens it does that for.
    pub(crate) may_exec: bool,
}

impl Caller {
    pub fn user(&self) -> &UserId {
        &self.identity.person.user
    }

    pub(crate) fn person(&self) -> &Person {
        &self.identity.person
    }

    /// Returns `None` if the caller has no access to the project.
    pub(crate) fn role_in(&self, name: &ProjectName, project: &Project) -> Option<Role> {
        let member_role = project.role_of(self.user(), &self.identity.groups);
        match &self.api_token {
            None => member_role.max(project.role_by_claims(self.user(), &self.identity.claims)),
            Some(token) if token.project != *name => None,
            // A peer's token keeps its role even if its creator leaves.
            Some(token) if self.user().is_peer() => Some(token.role),
            // A pipeline's token never has a higher role than its creator has at present.
            Some(token) => member_role.map(|role| role.min(token.role)),
        }
    }

    /// Records that the caller has done `action`, which is an operation id of the OpenAPI document.
    pub(crate) fn audit_entry(&self, action: &str, target: impl ToString) -> AuditEntry {
        let target: String = target.to_string().chars().take(MAX_AUDIT_TARGET_CHARS).collect();
        AuditEntry {
            at: Timestamp::now(),
            user: Some(self.user().clone()),
            on_behalf_of: self.person().origin.as_ref().map(|origin| origin.on_behalf_of.clone()),
            token: self.api_token.as_ref().map(|token| token.name.clone()),
            address: self.address,
            action: action.to_owned(),
            target: (!target.is_empty()).then_some(target),
            refusal: None,
        }
    }

    /// Records an action on an existing job. If a peer has sent the job, the entry names the peer's user too.
    pub(crate) fn job_audit_entry(&self, action: &str, job: &Submission) -> AuditEntry {
        AuditEntry { on_behalf_of: job.on_behalf_of(), ..self.audit_entry(action, &job.id) }
    }
}
