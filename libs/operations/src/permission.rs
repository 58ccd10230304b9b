//! The access checks that several operations share, or that a handler makes before it parses a request.

use tolvo_model::Role;

use crate::{Error, Scope};

/// Something that not every member of a project may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    SubmitJob,
    PlanJob,
    ImportJob,
    UploadBundle,
    UseDataSets,
    SetSecret,
    CreateToken,
}

impl Scope {
    /// Refuses a caller who lacks the permission.
    ///
    /// Every operation makes this check itself. A handler also makes it before it parses a request,
    /// so that a caller without access is told that, and not what is wrong with the request.
    pub fn authorize(&self, permission: Permission) -> Result<(), Error> {
        match permission {
            Permission::SubmitJob => self.authorize_submit(),
            Permission::PlanJob => self.require_role(Role::Member, "plan a job"),
            Permission::ImportJob => self.require_role(Role::Member, "import a job file"),
            Permission::UploadBundle => self.require_role(Role::Member, "upload a directory"),
            Permission::UseDataSets if self.peer_user().is_some() => Err(Error::Forbidden(
                "a peer may not use the project's data sets; it sends files with each job".to_owned(),
            )),
            Permission::UseDataSets => self.require_role(Role::Member, "use data sets"),
            Permission::SetSecret => self.require_secret_access("set a secret"),
            Permission::CreateToken => self.authorize_create_token(),
        }
    }

    fn authorize_submit(&self) -> Result<(), Error> {
        self.require_role(Role::Member, "submit a job")?;
        if self.peer_user().is_some() {
            let reason = "a peer's token submits only through its gateway, which says whose job it is";
            return Err(Error::Forbidden(reason.to_owned()));
        }
        Ok(())
    }

    fn authorize_create_token(&self) -> Result<(), Error> {
        self.require_member_or_operator("create a token")?;

        // Only a person may create a token. If a token could create another, it could outlive its own
        // expiry and revocation. A CI job that is let in by its claims is not a listed member.
        let groups = &self.caller.identity.groups;
        let is_listed = self.is_operator() || self.project()?.role_of(self.user(), groups).is_some();
        if self.caller.api_token.is_some() || !is_listed {
            let reason = "a pipeline's token cannot create another token; log in as a person";
            return Err(Error::Forbidden(reason.to_owned()));
        }
        Ok(())
    }

    /// Members have access to the project's secrets, and peers do not.
    pub(crate) fn require_secret_access(&self, action: &str) -> Result<(), Error> {
        if self.peer_user().is_some() {
            return Err(Error::Forbidden(format!("a peer may not {action}; it sends secrets with each job")));
        }
        self.require_role(Role::Member, action)
    }

    pub(crate) fn require_member_or_operator(&self, action: &str) -> Result<(), Error> {
        if self.is_operator() { Ok(()) } else { self.require_role(Role::Member, action) }
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.operations.is_operator(&self.caller)
    }
}
