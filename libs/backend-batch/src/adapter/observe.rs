//! Polls the status of attempts: first the scheduler's job list, and then the account's files.
//!
//! The engine may ask at any time. The scheduler is called only for the attempts that need it, and the others are
//! skipped. No observation is ever made from an earlier list.

use std::{collections::BTreeSet, sync::atomic::Ordering};

use rand::seq::IteratorRandom;
use tokio::time::{Instant, sleep_until};
use tolvo_backend::ClusterError;
use tolvo_model::{
    AttemptName,
    observation::{NativePhase, NativeStatus, Observation},
    record::{Attempt, AttemptPhase},
};

use super::{
    account_watch::AccountWatch,
    batching::{UNLIMITED, in_batches_by_account},
    cluster::BatchCluster,
    poll_state::Need,
    request_budget::Purpose,
};
use crate::{
    attempt_files::AttemptDirectories,
    scheduler::{JobIndex, ListRequest, RequestCost},
    status::PollData,
    transport::{Account, Operation},
};

/// A job's reason for waiting can change while its state does not. Each poll therefore lists this many of the waiting
/// jobs in full, chosen at random, even if the scheduler could confirm their state more cheaply.
const MAX_QUIET_WAITING_JOBS_IN_FULL: usize = 20;

impl BatchCluster {
    pub(super) async fn observe_attempts(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        let attempts =
            attempts.iter().map(|attempt| (Account::of(&attempt.assignment.access), *attempt)).collect();
        in_batches_by_account(attempts, UNLIMITED, |account, batch| self.observe_account(account, batch))
            .await
    }

    async fn observe_account(&self, owner: Account<'_>, attempts: Vec<&Attempt>) -> Vec<Observation> {
        let watch = self.watch_of(owner);
        let mut observations = vec![Observation::Skipped; attempts.len()];
        let is_due = watch.attempts.lock().needs(&attempts).iter().any(|need| *need >= Need::Routine);
        watch.activity.notify_one();
        if !is_due {
            return observations;
        }

        let next_listing_at = *watch.next_listing_at.lock();
        sleep_until(next_listing_at).await;
        let needs = begin_polls(&watch, &attempts);
        let request = list_request(owner, &attempts, &needs);
        let purpose = if needs.contains(&Need::Prompt) { Purpose::PromptPoll } else { Purpose::RoutinePoll };

        let index = match self.list_within_budget(&watch, &request, purpose).await.transpose() {
            Some(index) => index,
            None => {
                for attempt in request.attempts() {
                    self.schedule.jobs_changed.ask_again(attempt.name.clone());
                }
                return observations;
            }
        };
        let listing = match index {
            Ok(index) => Ok((self.read_attempt_files(&watch, &request, &index).await, index)),
            Err(error) => Err(error.into_message()),
        };

        let mut watched = watch.attempts.lock();
        for ((attempt, need), observation) in attempts.iter().zip(needs).zip(&mut observations) {
            if need == Need::None {
                continue;
            }
            *observation = match &listing {
                Ok((directories, index)) => self.observation_of(attempt, index, directories.as_ref()),
                Err(message) => Observation::PollFailed(message.clone()),
            };
            watched.record_poll(attempt, observation);
        }
        observations
    }

    /// Returns `None` if a routine poll has not had its turn yet. Such a poll does not wait for it, because the engine
    /// could meanwhile not ask about the account's jobs that change.
    async fn list_within_budget(
        &self,
        watch: &AccountWatch,
        request: &ListRequest<'_>,
        purpose: Purpose,
    ) -> Result<Option<JobIndex>, ClusterError> {
        let account = self.listing_account(request);
        let requests = self.scheduler.list_cost(request);

        let earlier_ticket = watch.routine_ticket.lock().take();
        if earlier_ticket.is_none() {
            // An account that hangs or cannot log in must not use up the budget of the others.
            self.transport.check_login(account).await?;
        }
        if purpose == Purpose::RoutinePoll {
            let new_ticket = || self.budget.enqueue(purpose, RequestCost::per_call(requests), 1);
            let ticket = earlier_ticket.unwrap_or_else(new_ticket);
            if self.budget.granted_items(&ticket).is_none() {
                *watch.routine_ticket.lock() = Some(ticket);
                return Ok(None);
            }
        } else {
            drop(earlier_ticket);
            self.budget.take(purpose, requests).await;
        }

        *watch.next_listing_at.lock() = Instant::now() + self.schedule.poll_interval;
        let index = self.list_jobs(account, request).await?;
        watch.may_have_new_starts.store(true, Ordering::Relaxed);
        Ok(Some(index))
    }

    /// The polling account lists jobs, which spares the owner's login scripts. A site may have begun to hide jobs since
    /// the last inventory, so only the owner can confirm that a job is absent.
    fn listing_account<'a>(&self, request: &ListRequest<'a>) -> Account<'a> {
        let may_be_absent = |attempt: &&Attempt| attempt.absent_since.is_some();
        if self.site_features().hides_jobs || request.in_full.iter().any(may_be_absent) {
            request.owner
        } else {
            Account::Gateway
        }
    }

    async fn list_jobs(
        &self,
        account: Account<'_>,
        request: &ListRequest<'_>,
    ) -> Result<JobIndex, ClusterError> {
        let calls = self.scheduler.list_arguments(request, self.site_features());
        let operations: Vec<Operation> =
            calls.into_iter().map(|arguments| Operation::ListJobs { arguments }).collect();

        let mut index = JobIndex::default();
        for reply in self.transport.run(account, &operations).await? {
            index.add(self.scheduler.parse_job_list(&reply)?);
        }

        if index.incomplete_because.is_some() {
            // One cause is a request for a history that the site has stopped keeping since the last inventory.
            self.features.lock().keeps_history = false;
        } else if account == Account::Gateway {
            *self.answered_at.lock() = Some(Instant::now());
        }
        Ok(index)
    }

    async fn read_attempt_files(
        &self,
        watch: &AccountWatch,
        request: &ListRequest<'_>,
        index: &JobIndex,
    ) -> Result<AttemptDirectories, ClusterError> {
        let listed = request.attempts().filter(|attempt| !index.is_unchanged(attempt));
        let names: Vec<&AttemptName> = listed.map(|attempt| &attempt.name).collect();

        let reply = watch.channel().await.read_attempt_files(&names).await;
        let directories = reply.and_then(|reply| AttemptDirectories::parse(&reply, &*self.scheduler));
        if let Err(error) = &directories {
            tracing::debug!(error = error.detail(), "the files of an account's attempts could not be read");
        }
        directories
    }

    fn observation_of(
        &self,
        attempt: &Attempt,
        index: &JobIndex,
        directories: Result<&AttemptDirectories, &ClusterError>,
    ) -> Observation {
        if index.is_unchanged(attempt)
            && let Some(status) = recorded_status(attempt)
        {
            return status.into();
        }
        let data = PollData {
            attempt,
            jobs: index.by_attempt.get(attempt.name.as_str()).map_or(&[][..], Vec::as_slice),
            incomplete_because: index.incomplete_because.as_deref(),
            directories,
            timeouts: self.timeouts,
        };
        data.observation()
    }
}

/// Returns how much each attempt needs a poll, and records that a poll of those with any need begins.
fn begin_polls(watch: &AccountWatch, attempts: &[&Attempt]) -> Vec<Need> {
    let mut watched = watch.attempts.lock();
    let needs = watched.needs(attempts);
    for (attempt, need) in attempts.iter().zip(&needs) {
        if *need != Need::None {
            watched.begin_poll(attempt);
        }
    }
    needs
}

fn list_request<'a>(owner: Account<'a>, attempts: &[&'a Attempt], needs: &[Need]) -> ListRequest<'a> {
    let is_quiet = |attempt: &Attempt, need: Need| {
        matches!(need, Need::Soon | Need::Routine)
            && attempt.is_steady()
            && recorded_status(attempt).is_some()
    };
    let with_needs = || attempts.iter().copied().zip(needs.iter().copied());

    let quiet_and_waiting = with_needs()
        .filter(|(attempt, need)| is_quiet(attempt, *need) && attempt.phase != AttemptPhase::Running);
    let sample = quiet_and_waiting.sample(&mut rand::rng(), MAX_QUIET_WAITING_JOBS_IN_FULL);
    let sample: BTreeSet<&AttemptName> = sample.into_iter().map(|(attempt, _)| &attempt.name).collect();

    let mut request = ListRequest { owner, in_full: Vec::new(), quiet: Vec::new() };
    for (attempt, need) in with_needs().filter(|(_, need)| *need != Need::None) {
        if is_quiet(attempt, need) && !sample.contains(&attempt.name) {
            request.quiet.push(attempt);
        } else {
            request.in_full.push(attempt);
        }
    }
    request
}

/// Returns the status that leaves the attempt's record as it is.
fn recorded_status(attempt: &Attempt) -> Option<NativeStatus> {
    let phase = match &attempt.phase {
        AttemptPhase::Running => NativePhase::Running,
        AttemptPhase::Pending(waiting) => NativePhase::Pending(waiting.clone()),
        AttemptPhase::Sent(_) | AttemptPhase::Missed(_) | AttemptPhase::Ended(_) => return None,
    };
    Some(NativeStatus::new(attempt.native_id.as_ref()?, attempt.native_state.as_ref()?, phase))
}
