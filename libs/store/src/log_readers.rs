//! Tells the clusters' leaders, on whichever replica they run, whose logs are being read.
//!
//! An announcement is a Pub/Sub message and is not stored. A reader repeats it, so one that is lost only delays output.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tolvo_model::JobId;

/// How often a replica announces a task whose logs are read without pause.
const REPEAT_INTERVAL: Duration = Duration::from_secs(8);
const MAX_UNREAD_ANNOUNCEMENTS: usize = 1024;
const PREFIX: &str = "reading:";

/// Says that somebody is reading a log of this task.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogReaderSeen {
    pub job: JobId,
    pub task: u32,
}

pub(crate) struct LogReaders {
    received: broadcast::Sender<LogReaderSeen>,
    /// When this replica last announced each task.
    announced: Mutex<HashMap<LogReaderSeen, Instant>>,
}

impl LogReaders {
    pub(crate) fn new() -> Self {
        Self { received: broadcast::Sender::new(MAX_UNREAD_ANNOUNCEMENTS), announced: Mutex::default() }
    }

    pub(crate) fn subscribe(&self) -> broadcast::Receiver<LogReaderSeen> {
        self.received.subscribe()
    }

    /// Returns the message to publish, or `None` if this replica has announced the task recently.
    pub(crate) fn announcement(&self, reader: LogReaderSeen) -> Option<String> {
        let mut announced = self.announced.lock();
        if announced.get(&reader).is_some_and(|time| time.elapsed() < REPEAT_INTERVAL) {
            return None;
        }
        announced.retain(|_, time| time.elapsed() < REPEAT_INTERVAL);

        let message = format!("{PREFIX}{}:{}", reader.job, reader.task);
        announced.insert(reader, Instant::now());
        Some(message)
    }

    /// Passes `message` on to the subscribers, if it is an announcement.
    pub(crate) fn receive(&self, message: &str) {
        if let Some((job, task)) = message.strip_prefix(PREFIX).and_then(|rest| rest.split_once(':'))
            && let (Ok(job), Ok(task)) = (job.parse(), task.parse())
        {
            // There is no subscriber on a replica that leads no cluster.
            let _ = self.received.send(LogReaderSeen { job, task });
        }
    }
}
