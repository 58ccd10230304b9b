//! Leases divide the work between replicas. Nothing's safety rests on them.

use std::time::Duration;

use crate::{Duty, Error, Store, keys, scripts};

impl Store {
    /// Takes or renews the lease on `duty` for `term`, by Redis's clock. Says whether `holder` has it.
    pub async fn hold(&self, duty: &Duty, holder: &str, term: Duration) -> Result<bool, Error> {
        let mut script = scripts::LEASE.key(keys::lease(duty));
        Ok(script.arg(holder).arg(term.as_millis().to_string()).invoke_async(&mut self.redis()).await?)
    }

    /// Frees `duty` at once, if `holder` has it.
    pub async fn release(&self, duty: &Duty, holder: &str) -> Result<(), Error> {
        self.hold(duty, holder, Duration::ZERO).await.map(drop)
    }
}
