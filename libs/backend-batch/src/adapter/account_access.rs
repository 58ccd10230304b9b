//! Reads what each Unix account may use, and checks a job against that before it is submitted.
//!
//! The polling account reads the groups and associations of all configured accounts in one call. The gateway logs in as
//! an account only when it has a job to submit, and only to read what the polling account could not.

use std::{sync::Arc, time::Duration};

use tolvo_backend::{ClusterError, Launch};
use tolvo_model::{
    Timestamp, WaitReason, Waiting,
    access::{AccessRequest, Associations, Permission, UserAccess},
    cluster::Inventory,
    identity::RunAs,
    names::UnixUser,
    observation::SubmitError,
};

use super::{
    access_cache::{AccessState, Wanted, just_read, needs_reading},
    cluster::BatchCluster,
};
use crate::{
    groups,
    job_options::native_options,
    software,
    transport::{Account, Operation},
};

/// How long a job waits for routing to learn its account's limits. After that it is sent, and the scheduler judges it.
const MAX_REFIT_DELAY: Duration = Duration::from_secs(120);

impl BatchCluster {
    /// Adds the facts about accounts to an inventory that has the rules of its queues.
    pub(super) async fn add_account_access(
        &self,
        inventory: &mut Inventory,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) {
        if inventory.access.queues.is_empty() {
            return;
        }

        let due = self.access.state.lock().update(inventory, previous);
        if let Some(wanted) = due {
            let mut users: Vec<UnixUser> = grants.iter().filter_map(RunAs::unix_user).cloned().collect();
            users.sort();
            users.dedup();
            match self.read_access(Account::Gateway, &users, wanted).await {
                Ok(()) => self.access.state.lock().last_poll = just_read(()),
                Err(error) => tracing::warn!(error = error.detail(), "cannot read what the accounts may use"),
            }
        }
        inventory.access = Arc::new(self.access.state.lock().site.clone());
    }

    /// Tests the job against its own account's view, which routing may not have had.
    pub(super) async fn check_account_access(&self, launch: &Launch) -> Result<(), SubmitError> {
        let assignment = &launch.assignment;
        let Some((user, queue)) = assignment.access.unix_user().zip(assignment.address.queue.as_ref()) else {
            return Ok(());
        };
        self.refresh_account(user, launch).await.map_err(ClusterError::into_submit_error)?;

        let spec = &launch.job.spec;
        let state = self.access.state.lock();
        let own_tools = state.site.users.get(user).and_then(|facts| facts.software.as_ref());
        if spec.missing_tool(&state.polling_tools).is_some()
            && let Some(tool) = own_tools.and_then(|tools| spec.missing_tool(&tools.value))
        {
            return Err(SubmitError::Refused(format!("the account {user} has no {tool}")));
        }

        let options = native_options(launch, self.scheduler.kind());
        let request = AccessRequest::new(Some(&options), spec.requested_time(), Some(&assignment.access));
        let access = state.site.check(queue, &request, Timestamp::now());
        if let Permission::Denied(reason) = access.permission {
            return Err(SubmitError::Refused(reason.message));
        }

        // A job whose defaults were chosen before the account's limits were known is placed again.
        let lacks_time_decision =
            access.has_unreadable_limits && !assignment.address.omits_time && spec.requested_time().is_none();
        let associations = state.site.users.get(user).and_then(|facts| facts.associations.as_ref());
        let are_limits_new = associations.is_some_and(|fact| {
            Timestamp::now().duration_since(fact.read_at).unsigned_abs() < MAX_REFIT_DELAY
        });
        if are_limits_new
            && (lacks_time_decision || !access.limits.violations(&assignment.granted).is_empty())
        {
            let message = format!("the job is being fitted to the limits of the account {user}");
            return Err(SubmitError::Later(Waiting::new(WaitReason::Submitting, message)));
        }
        Ok(())
    }

    /// Reads, as the account itself, whatever the job depends on that is missing or old.
    async fn refresh_account(&self, user: &UnixUser, launch: &Launch) -> Result<(), ClusterError> {
        let lock = self.access.locks.lock().entry(user.clone()).or_default().clone();
        let _guard = lock.lock().await;

        let (wanted, wants_tools) = {
            let AccessState { site, polling_tools, .. } = &*self.access.state.lock();
            let unknown = UserAccess::default();
            let facts = site.users.get(user).unwrap_or(&unknown);
            let relevant = Wanted::by(site);
            let wanted = Wanted {
                groups: relevant.groups && needs_reading(facts.groups.as_ref()),
                associations: relevant.associations && needs_reading(facts.associations.as_ref()),
            };
            let is_other_account =
                site.polling_user.as_ref().is_some_and(|polling_user| polling_user != user);
            let lacks_tool = is_other_account && launch.job.spec.missing_tool(polling_tools).is_some();
            (wanted, lacks_tool && needs_reading(facts.software.as_ref()))
        };

        let account = Account::User(user);
        if wanted.groups || wanted.associations {
            self.read_access(account, std::slice::from_ref(user), wanted).await?;
        }
        if wants_tools {
            let reply = self.transport.run_one(account, Operation::DiscoverSoftware).await?;
            let tools = just_read(software::parse(&reply.text()).without_names());
            self.access.state.lock().site.users.entry(user.clone()).or_default().software = tools;
        }
        Ok(())
    }

    /// Asks about `users` in one call as `account`, and caches the answers.
    async fn read_access(
        &self,
        account: Account<'_>,
        users: &[UnixUser],
        wanted: Wanted,
    ) -> Result<(), ClusterError> {
        let mut operations =
            vec![Operation::ListGroups(if wanted.groups { users.to_vec() } else { Vec::new() })];
        let asks_accounting = wanted.associations && !users.is_empty();
        if asks_accounting {
            let queries = self.scheduler.accounting_queries(&self.access.state.lock().site, users);
            self.budget.charge(queries.iter().map(|query| query.requests).sum());
            operations.extend(queries.into_iter().map(Operation::QueryScheduler));
        }

        let replies = self.transport.run(account, &operations).await?;
        let Some((groups_reply, accounting_replies)) = replies.split_first() else { return Ok(()) };
        let listing = groups::parse(&groups_reply.text());

        let site = &mut self.access.state.lock().site;
        if account == Account::Gateway {
            site.polling_user = listing.caller;
        }
        for (user, mut groups) in listing.groups {
            groups.retain(|group| site.queues.values().any(|rules| rules.groups.mentions(group)));
            site.users.entry(user).or_default().groups = just_read(groups);
        }
        if !asks_accounting {
            return Ok(());
        }

        let mut answer = self.scheduler.parse_accounting(accounting_replies);
        if let Some(answer) = &mut answer {
            site.qos = std::mem::take(&mut answer.qos);
        }
        for user in users {
            let listed = answer.as_mut().map(|answer| answer.associations.remove(user).unwrap_or_default());
            // A site may hide other users' associations, so only a user's own login shows that they have none.
            if account == Account::Gateway && listed.as_ref().is_none_or(Vec::is_empty) {
                continue;
            }
            // While the database is down, what it has said before is still the best that is known.
            let fact = &mut site.users.entry(user.clone()).or_default().associations;
            let earlier = fact.take().map(|earlier| earlier.value);
            *fact =
                just_read(listed.map(Associations::Listed).or(earlier).unwrap_or(Associations::Unreadable));
        }
        Ok(())
    }
}
