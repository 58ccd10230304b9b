//! Tries jobs without running them, and looks for scratch space, for `tolvo admin add-cluster` and `tolvo admin check`.

use std::{collections::BTreeSet, slice};

use tolvo_backend::{JobTrials, Launch, ScratchSpace, TrialOutcome, async_trait};
use tolvo_model::{
    identity::RunAs,
    observation::{SubmitError, SubmitOutcome},
    pool::Pool,
    site_options::SiteOptions,
};

use super::{cluster::BatchCluster, submit::NOT_SUBMITTED_CODE};
use crate::transport::{Account, Operation};

/// The most requests that a trial sends to a scheduler.
const TRIAL_REQUESTS: u32 = 2;
/// The layout of a site's scratch space shows in a few accounts, and each of them costs a login.
const MAX_SCRATCH_ACCOUNTS: usize = 8;

#[async_trait]
impl JobTrials for BatchCluster {
    async fn try_job(&self, launch: &Launch) -> TrialOutcome {
        let account = Account::of(&launch.assignment.access);
        if let Err(error) = self.account_guard.check(&*self.transport, account).await {
            return TrialOutcome::Inconclusive(error.message());
        }
        if let Err(error) = self.wait_for_turn(account, TRIAL_REQUESTS).await {
            return TrialOutcome::Inconclusive(error.detail());
        }

        let options = self.scheduler.submit_options(launch);
        let reply = match self.transport.run_one(account, Operation::TryJob { options }).await {
            Ok(reply) => reply,
            Err(error) => return TrialOutcome::Inconclusive(error.detail()),
        };
        let outcome = match reply.exit_code {
            0 => return TrialOutcome::Accepted,
            NOT_SUBMITTED_CODE => return TrialOutcome::Inconclusive(reply.error_message()),
            _ => self.scheduler.parse_submit_reply(&reply),
        };

        let is_lasting_limit =
            !self.limited_without_jobs(account, &[launch], slice::from_ref(&outcome)).await.is_empty();
        match outcome {
            SubmitOutcome::NotTaken(SubmitError::Refused(words)) => TrialOutcome::Refused(words),
            SubmitOutcome::NotTaken(SubmitError::Later(waiting)) if is_lasting_limit => {
                TrialOutcome::Refused(waiting.message)
            }
            SubmitOutcome::NotTaken(SubmitError::Later(waiting)) => {
                TrialOutcome::Inconclusive(waiting.message)
            }
            _ => TrialOutcome::Inconclusive(reply.error_message()),
        }
    }

    fn additions_to_try(&self, launch: &Launch, pool: &Pool, refusal: &str) -> Vec<SiteOptions> {
        self.scheduler.additions_to_try(&self.scheduler.submit_options(launch), pool, refusal)
    }

    async fn find_scratch_space(&self, identities: &[RunAs]) -> Option<ScratchSpace> {
        if self.job_dir.starts_with('/') {
            return None;
        }

        let accounts: BTreeSet<Account> = identities.iter().map(Account::of).collect();
        let mut listings = Vec::new();
        for account in accounts.into_iter().take(MAX_SCRATCH_ACCOUNTS) {
            // The access check reports an account that cannot be used.
            if self.account_guard.check(&*self.transport, account).await.is_ok()
                && let Ok(reply) = self.transport.run_one(account, Operation::FindScratchDirectories).await
            {
                listings.push(reply.text().into_owned());
            }
        }
        common_scratch_space(&listings)
    }
}

/// Each listing is one account's reply to `Operation::FindScratchDirectories`.
fn common_scratch_space(listings: &[String]) -> Option<ScratchSpace> {
    let templates: Vec<Vec<String>> = listings.iter().map(|listing| directory_templates(listing)).collect();
    if templates.iter().any(Vec::is_empty) {
        return None;
    }

    let fits_all = |template: &&String| templates.iter().all(|of_account| of_account.contains(template));
    match templates.first()?.iter().find(fits_all) {
        Some(template) => Some(ScratchSpace::JobDir(format!("{template}/tolvo"))),
        None => Some(ScratchSpace::Irregular(listings.first()?.lines().nth(1)?.to_owned())),
    }
}

/// Returns the directories of a listing, with `{user}` in the place of the account's name.
fn directory_templates(listing: &str) -> Vec<String> {
    let mut lines = listing.lines();
    let user = lines.next().unwrap_or_default();
    let template = |directory: &str| {
        let components = directory.split('/').map(|name| if name == user { "{user}" } else { name });
        components.collect::<Vec<_>>().join("/")
    };
    lines.map(template).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(listings: &[&str]) -> Option<ScratchSpace> {
        common_scratch_space(&listings.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn a_job_dir_is_proposed_only_if_it_fits_every_account() {
        assert_eq!(
            space(&["ada\n/scratch/01/ada\n/work/adas/ada", "mel\n/scratch/02/mel\n/work/adas/mel"]),
            Some(ScratchSpace::JobDir("/work/adas/{user}/tolvo".into()))
        );
        assert_eq!(
            space(&["ada\n/scratch/01/ada", "mel\n/scratch/02/mel"]),
            Some(ScratchSpace::Irregular("/scratch/01/ada".into()))
        );
        assert_eq!(space(&["ada\n/scratch/ada", "mel\n"]), None);
        assert_eq!(space(&[]), None);
    }
}
