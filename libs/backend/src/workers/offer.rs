//! Writes the commands that tell a worker which tasks it may start.

use std::hash::{DefaultHasher, Hash, Hasher};

use tolvo_model::{JobSpec, Timespan, Timestamp};

use super::words::{as_words, quote};

/// An offer takes no further task once it has this size.
const MAX_OFFER_BYTES: usize = 512 << 10;

/// The content of a worker's file `offer`. The worker skips the tasks that it has seen in an earlier one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Offer {
    text: String,
}

impl Offer {
    /// `deadline` is the end of the worker's allocation.
    pub fn new(spec: &JobSpec, task_time: Option<Timespan>, deadline: Option<Timestamp>) -> Self {
        let limit = task_time.map(|time| (time.whole_secs() * 100).to_string()).unwrap_or_default();
        let end = deadline.map(|time| (time.as_millisecond() / 10).to_string()).unwrap_or_default();
        let has_outputs = if spec.outputs.is_empty() { "" } else { "yes" };
        Self {
            text: format!("tolvo_task_limit={limit} tolvo_end_time={end} tolvo_has_outputs={has_outputs}\n"),
        }
    }

    /// Lets the worker remove what is left of the tasks before the sequence number `limit`, except the files of `kept`.
    pub fn remove_tasks_before(&mut self, limit: u32, kept: &[u32]) {
        self.text += &format!("tolvo_remove_tasks {limit}{}\n", as_words(kept));
    }

    /// Tasks must be added by rising sequence number. Once the offer is full, the rest are left for a later one.
    pub fn add_task(&mut self, spec: &JobSpec, sequence: u32, task: u32, attempt: u32) {
        if self.text.len() >= MAX_OFFER_BYTES {
            return;
        }
        self.text += &format!("tolvo_run_task {sequence} TOLVO_TASK_INDEX={task} TOLVO_ATTEMPT={attempt}");
        let variables = spec.parameters(task).map(|(name, value)| format!("{name}={value}"));
        for word in variables.chain(["--".to_owned()]).chain(spec.words_of(task)) {
            self.text.push(' ');
            self.text += &quote(&word);
        }
        self.text.push('\n');
    }

    /// Tells the worker that no work is left.
    pub fn add_end(&mut self) {
        self.text += "tolvo_end 0\n";
    }

    /// The first line differs between offers, so the worker need not read on to see that it knows one.
    pub(super) fn commands(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.text.hash(&mut hasher);
        format!("# {}\n{}", hasher.finish(), self.text)
    }
}
