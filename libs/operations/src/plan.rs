//! Plans a job: a dry run that gives each pool's verdict. It stores nothing and asks no scheduler.

use tolvo_api::Plan;
use tolvo_backend::Launch;
use tolvo_formats::Imported;
use tolvo_model::{AttemptName, Candidate, JobId, JobSpec, Timestamp, record::Submission};
use tolvo_routing::Ledger;

use crate::{
    Error, JobRequest, Permission, Scope, WorkflowRequest,
    admission::{Admission, Refusal},
};

/// A native job that is larger than this is rendered for the best candidate only, since every other
/// candidate would repeat most of it.
const MAX_REPEATED_NATIVE_JOB_BYTES: usize = 64 << 10;

impl Scope {
    /// A job that no pool can run still has a plan, which holds the refusal.
    pub async fn plan(&self, request: JobRequest) -> Result<Plan, Error> {
        self.authorize(Permission::PlanJob)?;
        let job = self.resolve_job(request).await?;
        self.plan_job(job, &[]).await
    }

    /// Plans each job of a workflow as if it were submitted alone.
    pub async fn plan_workflow(&self, request: WorkflowRequest) -> Result<Vec<Plan>, Error> {
        self.authorize(Permission::PlanJob)?;
        let jobs = self.resolve_workflow(request).await?;
        let names: Vec<_> = jobs.iter().map(|job| job.spec.name.clone()).collect();

        let mut plans = Vec::new();
        for job in jobs {
            plans.push(self.plan_job(job, &names).await?);
        }
        Ok(plans)
    }

    async fn plan_job(&self, mut job: Imported, sibling_names: &[Option<String>]) -> Result<Plan, Error> {
        self.resolve_inputs(&mut job, sibling_names).await?;
        self.check_dependencies(&job, sibling_names).await?;
        self.check_secrets(&job).await?;
        let Admission { statuses, warnings, refusal, .. } = self.admit(&job).await?;
        let mut spec = job.spec;
        spec.native.hide_secrets();

        let mut plan = Plan { spec, warnings, candidates: Vec::new(), refusal: None, errors: Vec::new() };
        if let Some(Refusal { reason, errors }) = refusal {
            plan.candidates = reason.candidates;
            plan.refusal = Some(reason.message);
            plan.errors = errors;
        }
        if plan.candidates.is_empty() {
            let ledger = self.ledger_with_spending(&statuses, self.user(), None).await?;
            plan.candidates = self.candidates(&plan.spec, &ledger)?;
        }

        // A submit would also be refused for these reasons, whatever the pools say.
        match self.check_file_store(&plan.spec).await.and(self.check_budget(&plan.spec, None).await) {
            Ok(()) => {}
            Err(Error::QuotaExceeded(message)) => plan.refusal = Some(message),
            Err(Error::CannotRun(reason, _)) => plan.refusal = Some(reason.message),
            Err(error) => return Err(error),
        }
        Ok(plan)
    }

    /// Returns every pool's verdict, best first. A pool that fits also has the native job that it would be sent.
    fn candidates(&self, spec: &JobSpec, ledger: &Ledger) -> Result<Vec<Candidate>, Error> {
        let project = self.project()?;
        let person = self.caller.person();

        // The job's id and the attempt's name are not known before a submit, so they are all zeros.
        let id = JobId::new(Timestamp::UNIX_EPOCH, 0);
        let first_task = spec.indices().and_then(|indices| indices.first()).unwrap_or(0);
        let attempt_name = AttemptName::new(&id, first_task, 0);
        let job = Submission::outline(id, self.project_name.clone(), person, spec.clone(), Timestamp::now());

        let mut candidates = Vec::new();
        let mut should_render = true;
        for (mut candidate, assignment) in self.router(ledger)?.candidates(spec, person) {
            if let Some(assignment) = assignment {
                if let Some(excess) = ledger.excess(&self.project_name, project, &assignment) {
                    let reason = excess.into_reason();
                    candidate.verdict = candidate.verdict.max(reason.code.verdict());
                    candidate.reasons.push(reason);
                }
                if should_render {
                    let launch =
                        Launch::outline(attempt_name.clone(), job.clone(), first_task, 1, assignment);
                    candidate.native_job = self.operations.adapters.render(&launch);
                    should_render = candidate
                        .native_job
                        .as_ref()
                        .is_none_or(|text| text.len() <= MAX_REPEATED_NATIVE_JOB_BYTES);
                }
            }
            candidates.push(candidate);
        }
        Ok(candidates)
    }
}
