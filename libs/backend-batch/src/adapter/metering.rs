//! Tells the engine what the scheduler can bear, so that it asks for no more than that.

use std::time::Duration;

use tolvo_backend::{ClusterError, MeteredScheduler, async_trait};
use tolvo_model::{cluster::Inventory, identity::RunAs};

use super::{cluster::BatchCluster, request_budget::Purpose};
use crate::{scheduler::RequestCost, transport::Account};

const SUBMIT_COST: RequestCost = RequestCost { per_call: 0, per_job: 1 };

#[async_trait]
impl MeteredScheduler for BatchCluster {
    async fn reserve_submissions(&self, run_as: &RunAs, wanted: usize) -> usize {
        // Nothing is submitted for an account that cannot log in, so it must not use up the budget of the others.
        let account = Account::of(run_as);
        if self.account_guard.check(&*self.transport, account).await.is_err()
            || self.transport.check_login(account).await.is_err()
        {
            return wanted;
        }
        let wanted = wanted.min(self.site_features().max_jobs_at_once());
        self.budget.take_up_to(Purpose::Submit, SUBMIT_COST, wanted).await
    }

    fn pause_after_inventory(&self) -> Duration {
        self.kept_replies.lock().pause()
    }

    fn has_configuration_changed(&self) -> bool {
        self.kept_replies.lock().has_configuration_changed()
    }

    async fn check_health(
        &self,
        grants: &[RunAs],
        previous: &Inventory,
        max_age: Duration,
    ) -> Result<Inventory, ClusterError> {
        self.require_recent_answer(max_age).await?;
        let mut inventory = self.with_current_details(previous.clone()).await?;
        self.add_account_access(&mut inventory, grants, Some(previous)).await;
        Ok(inventory)
    }
}
