//! The test jobs of `tolvo admin check --run`.

use futures::future::join_all;
use serde_json::json;
use tolvo_backend::{Backend, Check};
use tolvo_model::{
    ClusterName, JobId, JobSpec, Timestamp,
    cluster::ClusterStatuses,
    identity::Person,
    policy::{Grant, IdentityMapping, Project},
    pool::{ImageSupport, Pool},
    record::Submission,
};
use tolvo_routing::{Ledger, NoFit, Router};

use crate::config::Config;

/// The options for running a small test job through each grant.
pub struct TestJobs {
    /// The container image for pools that require one and have no default.
    pub image: Option<String>,
}

impl TestJobs {
    /// Runs one job for each project that has a grant for `cluster`, all at once. `job_dir_remedy` is the advice
    /// for a job that fails, if a better `job_dir` is known.
    pub(super) async fn run(
        &self,
        config: &Config,
        cluster: &ClusterName,
        statuses: &ClusterStatuses,
        backend: &dyn Backend,
        job_dir_remedy: Option<&str>,
    ) -> Vec<Check> {
        let inventories = statuses.values().filter_map(|status| status.inventory.as_ref());
        let specs: Vec<JobSpec> =
            inventories.flat_map(|inventory| self.candidate_specs(cluster, &inventory.pools)).collect();
        let now = Timestamp::now();

        let jobs = config.grants_for(cluster).map(async |(name, project, grant)| {
            let Some(owner) = test_user(project, grant) else {
                return Check::advice(
                    format_args!("no test job was run for {name}, because its grant names no account"),
                    "ask a member of the project to run a job",
                );
            };

            let mut reason = "the project may use none of the pools".to_owned();
            for spec in &specs {
                let fits = Router {
                    project_name: name,
                    project,
                    clusters: &config.policy.clusters,
                    ledger: &Ledger::new(statuses, now),
                }
                .fits(spec, &owner);
                match fits.map(|fits| fits.into_iter().next()) {
                    Ok(Some(fit)) => {
                        let job =
                            Submission::outline(JobId::new(now, 0), name.clone(), &owner, spec.clone(), now);
                        return tolvo_engine::run_test_job(backend, job, fit.assignment, job_dir_remedy)
                            .await;
                    }
                    Err(NoFit::Never(refusal)) => reason = refusal.message,
                    Ok(None) | Err(NoFit::UnseenClusters(_)) => {}
                }
            }
            Check::failed(
                format_args!("no job of {name} can run: {reason}"),
                "check the grant's `pools` and the project's quota",
            )
        });
        join_all(jobs).await
    }

    /// Returns a test job for each pool, in the order in which to try them: opt-in pools last, pools without
    /// accelerators first, and among those the ones with the shortest queue.
    fn candidate_specs(&self, cluster: &ClusterName, pools: &[Pool]) -> Vec<JobSpec> {
        let mut pools: Vec<&Pool> = pools.iter().filter(|pool| !pool.by_name_only).collect();
        pools.sort_by_key(|pool| {
            (
                pool.opt_in == Some(true),
                pool.accelerator.is_some(),
                pool.load.waiting_jobs.unwrap_or(0),
                !pool.is_default,
            )
        });
        pools.into_iter().filter_map(|pool| self.spec_for(cluster, pool)).collect()
    }

    fn spec_for(&self, cluster: &ClusterName, pool: &Pool) -> Option<JobSpec> {
        let image = self.image.as_deref().unwrap_or(tolvo_backend_kubernetes::DEFAULT_STAGING_IMAGE);
        let accelerator = pool.accelerator.as_ref().map(|accelerator| accelerator.device.to_string());
        let tree = json!({
            "name": "tolvo admin check",
            "command": ["true"],
            "image": (pool.images == ImageSupport::Required).then_some(image),
            "resources": {"accelerator": accelerator, "cpus_per_task": 0.1, "memory": "256Mi", "time": "5m"},
            "placement": {"clusters": [cluster], "pools": [pool.name]},
        });
        tolvo_formats::read_spec(tree, |_| Vec::new()).ok()
    }
}

/// Picks a user who can run jobs through `grant`. There is none if accounts come from the claims of tokens.
fn test_user(project: &Project, grant: &Grant) -> Option<Person> {
    let user = match &grant.identity {
        IdentityMapping::Shared(_) => project.members.keys().next(),
        IdentityMapping::Mapped { users, .. } => users.keys().next(),
        IdentityMapping::Claimed { .. } => None,
    };
    user.cloned().map(Person::from)
}
