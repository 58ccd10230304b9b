//! The people in whose name trial jobs are routed, and the members who cannot use a grant.

use std::fmt;

use serde_json::json;
use tolvo_backend::{Check, Launch};
use tolvo_model::{
    AttemptName, ClusterName, JobId, ProjectName, Role, Timestamp, UserId,
    cluster::ClusterStatuses,
    identity::{Person, RunAs},
    policy::{Grant, IdentityMapping, Project},
    pool::Pool,
    record::Submission,
};
use tolvo_routing::{Ledger, NoFit, Router};

use crate::config::Config;

/// The name of the project and the user of a trial job that belongs to neither.
const PLACEHOLDER_NAME: &str = "check";

/// One account of one grant.
pub(super) struct Submitter {
    project_name: ProjectName,
    /// This has only the grant, because a trial job uses no quota.
    project: Project,
    person: Person,
    run_as: RunAs,
}

impl Submitter {
    /// Returns every account that the grants for `cluster` name. The polling account stands in for those that are
    /// known only from tokens, and for all accounts if there is no grant.
    pub(super) fn all(config: &Config, cluster: &ClusterName) -> Vec<Self> {
        let (Ok(no_project), Ok(nobody)) =
            (PLACEHOLDER_NAME.parse::<ProjectName>(), PLACEHOLDER_NAME.parse::<UserId>())
        else {
            return Vec::new();
        };
        let polling_account = IdentityMapping::Shared(RunAs::Gateway);
        let new = |project_name: &ProjectName, grant: &Grant, user: &UserId| {
            let person = Person::from(user.clone());
            let run_as = grant.run_as_for(&person).ok()?;
            let project = Project { grants: [(cluster.clone(), grant.clone())].into(), ..Project::default() };
            Some(Self { project_name: project_name.clone(), project, person, run_as })
        };

        let mut submitters = Vec::new();
        for (name, _, grant) in config.grants_for(cluster) {
            match &grant.identity {
                IdentityMapping::Shared(_) => submitters.extend(new(name, grant, &nobody)),
                IdentityMapping::Mapped { users, .. } => {
                    submitters.extend(users.keys().filter_map(|user| new(name, grant, user)));
                }
                IdentityMapping::Claimed { .. } => {
                    let grant = Grant { identity: polling_account.clone(), ..grant.clone() };
                    submitters.extend(new(name, &grant, &nobody));
                }
            }
        }
        if submitters.is_empty() {
            submitters.extend(new(&no_project, &Grant::new(polling_account), &nobody));
        }
        submitters
    }

    /// Whether the polling account stands in for the real ones. It need not be allowed to run jobs.
    pub(super) fn is_stand_in(&self) -> bool {
        self.run_as == RunAs::Gateway
    }

    /// Routes the job that `tolvo run` would send to `pool` with no flag but the accelerator. The error says why the
    /// job does not fit.
    pub(super) fn launch_in(
        &self,
        pool: &Pool,
        config: &Config,
        statuses: &ClusterStatuses,
    ) -> Result<Launch, String> {
        let accelerator = pool.accelerator.as_ref().map(|accelerator| accelerator.device.to_string());
        let tree = json!({
            "command": ["true"],
            "resources": {"accelerator": accelerator},
            "placement": {"pools": [pool.name]},
        });
        let does_not_fit = || format!("no job fits the pool {}", pool.name);
        let spec = tolvo_formats::read_spec(tree, |_| Vec::new()).map_err(|_| does_not_fit())?;

        let now = Timestamp::now();
        let ledger = Ledger::new(statuses, now);
        let router = Router {
            project_name: &self.project_name,
            project: &self.project,
            clusters: &config.policy.clusters,
            ledger: &ledger,
        };
        let fits = router.fits(&spec, &self.person).map_err(|error| match error {
            NoFit::Never(refusal) => refusal.message,
            NoFit::UnseenClusters(_) => does_not_fit(),
        })?;
        let fit = fits.into_iter().find(|fit| fit.assignment.pool == pool.name).ok_or_else(does_not_fit)?;

        let job = Submission::outline(JobId::new(now, 0), self.project_name.clone(), &self.person, spec, now);
        Ok(Launch::outline(AttemptName::new(&job.id, 0, 0), job, 0, 1, fit.assignment))
    }
}

impl fmt::Display for Submitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.run_as {
            RunAs::Unix { user, .. } => write!(f, "{user} in {}", self.project_name),
            _ => f.write_str("the polling account"),
        }
    }
}

/// Names the members of each project who may submit jobs, but whom its grant gives no Unix account.
pub(super) fn check_members(config: &Config, cluster: &ClusterName) -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, project, grant) in config.grants_for(cluster) {
        let has_no_account = |member: &UserId| match &grant.identity {
            IdentityMapping::Shared(_) => false,
            // The configuration does not say who is in a group.
            IdentityMapping::Mapped { users, .. } => !member.is_group() && !users.contains_key(member),
            IdentityMapping::Claimed { issuer, .. } => member.issuer() != Some(issuer.as_str()),
        };
        let submitters = project.members.iter().filter(|(_, role)| **role >= Role::Member);
        let members: Vec<&str> = submitters
            .filter(|(member, _)| has_no_account(member))
            .map(|(member, _)| member.as_str())
            .collect();
        if members.is_empty() {
            continue;
        }

        let remedy = match &grant.identity {
            IdentityMapping::Claimed { issuer, .. } => {
                format!("the grant takes accounts from {issuer}, so they must log in through it")
            }
            _ => format!("add them to `users` in projects.{name}.clusters.{cluster}"),
        };
        let message = format!("these members of {name} have no Unix account here: {}", members.join(", "));
        checks.push(Check::advice(message, remedy));
    }
    checks
}
