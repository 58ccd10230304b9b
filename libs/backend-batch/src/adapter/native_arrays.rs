//! Submits tasks of one job together, as a native array.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_backend::{ClusterError, Launch};
use tolvo_model::{
    AttemptName, Timestamp, WaitReason,
    observation::{SubmitError, SubmitOutcome},
};

use super::{batching::MAX_OPERATIONS_PER_CALL, cluster::BatchCluster};
use crate::{
    scheduler::ArrayPlan,
    transport::{Account, ArrayInput, Operation},
};

pub(super) struct NativeArray<'a> {
    name: AttemptName,
    plan: ArrayPlan,
    /// One launch for each of the plan's tasks. There is at least one.
    launches: Vec<&'a Launch>,
    is_whole: bool,
}

impl NativeArray<'_> {
    fn index_of(&self, launch: &Launch) -> u32 {
        launch.task - self.plan.first_task
    }
}

impl BatchCluster {
    /// Returns the native arrays that the launches make, and the launches that are in none.
    pub(super) fn plan_submissions<'a>(
        &self,
        launches: &'a [Launch],
    ) -> (Vec<NativeArray<'a>>, Vec<&'a Launch>) {
        let may_join = |launch: &&Launch| launch.assignment.may_join_array && launch.failed_build.is_none();
        let mut groups: Vec<Vec<&Launch>> = Vec::new();
        for launch in launches.iter().filter(may_join) {
            let array_name = launch.name.of_native_array(0);
            let fits = |group: &&mut Vec<&Launch>| {
                group[0].assignment == launch.assignment && group[0].name.of_native_array(0) == array_name
            };
            match groups.iter_mut().find(fits) {
                Some(group) => group.push(launch),
                None => groups.push(vec![launch]),
            }
        }

        let arrays: Vec<NativeArray> = groups.iter().flat_map(|group| self.plan_arrays(group)).collect();
        let elements: BTreeSet<&AttemptName> =
            arrays.iter().flat_map(|array| &array.launches).map(|launch| &launch.name).collect();
        let single_launches: Vec<&Launch> =
            launches.iter().filter(|launch| !elements.contains(&launch.name)).collect();

        // The engine has reserved one request for all of a job's tasks that may join an array.
        let paid_jobs: BTreeSet<_> = launches.iter().filter(may_join).map(|launch| &launch.job.id).collect();
        let requests = arrays.len() + single_launches.iter().copied().filter(may_join).count();
        self.budget.charge(requests.saturating_sub(paid_jobs.len()) as u32);
        (arrays, single_launches)
    }

    /// The launches of `group` differ only in their task.
    fn plan_arrays<'a>(&self, group: &[&'a Launch]) -> Vec<NativeArray<'a>> {
        let by_task: BTreeMap<u32, &Launch> = group.iter().map(|launch| (launch.task, *launch)).collect();
        let tasks: Vec<u32> = by_task.keys().copied().collect();
        let first = group[0];
        let has_all_tasks = first.job.spec.is_imported_script()
            && group.iter().all(|launch| launch.attempt == 1)
            && first.job.spec.indices().is_some_and(|indices| indices.count() == tasks.len() as u64);

        let plans = self.scheduler.plan_arrays(&tasks, &first.assignment.address, self.site_features());
        let to_array = |plan: ArrayPlan| {
            let is_whole = has_all_tasks && plan.first_task == 0 && plan.tasks == tasks;
            Some(NativeArray {
                name: first
                    .name
                    .of_native_array(plan.first_task)
                    .filter(|_| is_whole || plan.tasks.len() > 1)?,
                launches: plan.tasks.iter().map(|task| by_task[task]).collect(),
                plan,
                is_whole,
            })
        };
        plans.into_iter().filter_map(to_array).collect()
    }

    pub(super) async fn submit_array<'a>(
        &self,
        array: &NativeArray<'a>,
        expires_at: Timestamp,
    ) -> Vec<(&'a AttemptName, SubmitOutcome)> {
        let outcome = self.send_array(array, expires_at).await;
        let outcomes = match outcome.unwrap_or_else(|error| SubmitOutcome::Unknown(error.into_message())) {
            SubmitOutcome::Accepted { native_id } => {
                let of_element = |launch: &&Launch| element_id(&native_id, array.index_of(launch));
                array
                    .launches
                    .iter()
                    .map(of_element)
                    .map(|native_id| SubmitOutcome::Accepted { native_id })
                    .collect()
            }
            SubmitOutcome::NotTaken(_) => self.submit_until_refused(&array.launches, expires_at).await,
            unknown => vec![unknown; array.launches.len()],
        };
        array.launches.iter().map(|launch| &launch.name).zip(outcomes).collect()
    }

    async fn send_array(
        &self,
        array: &NativeArray<'_>,
        expires_at: Timestamp,
    ) -> Result<SubmitOutcome, ClusterError> {
        let first = array.launches[0];
        let account = Account::of(&first.assignment.access);
        let create = |launches: &[&Launch]| Operation::CreateAttemptDirectories {
            attempts: launches.iter().map(|launch| self.attempt_input(launch)).collect(),
            expires_at,
        };
        let mut batches = array.launches.chunks(MAX_OPERATIONS_PER_CALL);
        let last_batch = batches.next_back().unwrap_or_default();
        for batch in batches {
            self.transport.run_one(account, create(batch)).await?;
        }

        let mut options = array.plan.options.clone();
        options.extend(self.scheduler.submit_options(&Launch { name: array.name.clone(), ..first.clone() }));
        let elements =
            array.launches.iter().map(|launch| (array.index_of(launch), launch.name.clone())).collect();
        let array = ArrayInput { name: array.name.clone(), elements, is_whole: array.is_whole };
        let operations = [create(last_batch), Operation::SubmitArray { array, options, expires_at }];

        let mut replies = self.transport.run(account, &operations).await?.into_iter();
        let create_reply = replies.next().unwrap_or_default();
        Ok(self.delivery(&replies.next().unwrap_or_default(), &create_reply))
    }

    /// Submits the tasks of an array that was not taken one by one, because the site may forbid arrays, or have room for only
    /// some of the tasks. The batches double in size. Once the scheduler has refused a task, it would refuse the rest too.
    async fn submit_until_refused(&self, launches: &[&Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        let allowed = launches.len().min(self.site_features().max_jobs_at_once());
        let mut outcomes = Vec::new();
        let mut for_the_rest = SubmitOutcome::NotTaken(SubmitError::later(
            WaitReason::Quota,
            "the scheduler has not taken the tasks as an array, so they are submitted a few at a time",
        ));
        while outcomes.len() < allowed {
            let batch = &launches[outcomes.len()..allowed.min(2 * outcomes.len() + 1)];
            self.budget.charge(batch.len() as u32);
            outcomes.extend(self.submit_singly(batch, expires_at).await);
            if let Some(last) = outcomes.last().filter(|last| !matches!(last, SubmitOutcome::Accepted { .. }))
            {
                for_the_rest = last.clone();
                break;
            }
        }
        outcomes.resize(launches.len(), for_the_rest);
        outcomes
    }
}

/// PBS gives an array an id such as `12[].server`, and Slurm a plain number.
fn element_id(array_id: &str, index: u32) -> String {
    match array_id.split_once("[]") {
        Some((number, server)) => format!("{number}[{index}]{server}"),
        None => format!("{array_id}_{index}"),
    }
}
