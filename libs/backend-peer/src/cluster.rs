//! The state that the backend keeps for one lender.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tolvo_backend::{CacheEntry, PollSchedule};
use tolvo_model::{BundleId, ClusterName, GatewayId, Timespan};

use crate::{connection::LenderConnection, settings::PeerSettings, watch::EventWatch};

/// The lender's events trigger a poll sooner. The regular poll finds what a broken event stream misses.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_LOG_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_INVENTORY_INTERVAL: Duration = Duration::from_secs(10);

/// The backend for one lending gateway.
pub struct PeerCluster {
    pub(crate) lender: LenderConnection,
    /// The id of this gateway, which is the borrower.
    pub(crate) own_id: GatewayId,
    pub(crate) schedule: Arc<PollSchedule>,
    pub(crate) watch: EventWatch,
    /// The id that the lender has given to each recent layer. Finding it out again means reading all its files.
    pub(crate) sent_layers: Mutex<VecDeque<(CacheEntry, BundleId)>>,
}

impl PeerCluster {
    /// Creates the backend without contacting the lender.
    pub fn new(name: &ClusterName, settings: PeerSettings, own_id: &GatewayId) -> Self {
        let schedule = Arc::new(PollSchedule::new(
            POLL_INTERVAL,
            settings.log_interval.map_or(DEFAULT_LOG_INTERVAL, Timespan::duration),
            settings.inventory_interval.map_or(DEFAULT_INVENTORY_INTERVAL, Timespan::duration),
        ));
        Self {
            lender: LenderConnection::new(name.clone(), settings),
            own_id: own_id.clone(),
            watch: EventWatch::new(schedule.clone()),
            schedule,
            sent_layers: Mutex::default(),
        }
    }
}
