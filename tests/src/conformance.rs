//! The conformance suite: what every backend must do, observed through the REST API of a real gateway. To run
//! it on a cluster, implement [`Target`] and call `conformance_tests!`.

mod data;
mod inside;
mod job_io;
mod lifecycle;
mod recovery;
mod results;
mod transfer;

pub use data::*;
pub use inside::*;
pub use job_io::*;
pub use lifecycle::*;
pub use recovery::*;
pub use results::*;
use serde_json::Value;
use tolvo_model::{
    Timestamp,
    record::{Attempt, Progress},
    transition::Decision,
};
pub use transfer::*;

use crate::{Api, Faults, Site, merged, shell};

/// A cluster under test.
pub trait Target {
    fn site(&self) -> &Site;

    /// Returns the fields that every job on this cluster needs in its spec.
    fn base_spec(&self) -> Value;

    /// Returns the fields to add to a spec so that the job stays pending.
    fn stay_pending_overlay(&self, api: &Api) -> impl Future<Output = Value>;

    /// Counts the native jobs that the scheduler has received for this job.
    fn native_job_count(&self, job: &str) -> impl Future<Output = usize>;

    /// Returns whether the cluster still holds any object or file of this job.
    fn has_leftovers(&self, job: &str) -> impl Future<Output = bool>;

    fn spec(&self, overlay: Value) -> Value {
        merged(&self.base_spec(), &overlay)
    }

    fn shell(&self, script: &str) -> Value {
        self.spec(shell(script))
    }
}

/// Defines one test for each conformance case. `$target` is evaluated once per test, and may use `.await`. An
/// attribute after it, such as `#[ignore]`, is put on every test.
#[macro_export]
macro_rules! conformance_tests {
    ($target:expr) => {
        $crate::conformance_tests!($target, #[cfg(test)]);
    };
    ($target:expr, #[$attribute:meta]) => {
        $crate::conformance_tests!($target, #[$attribute];
            // Cases in lifecycle.rs
            successful_job_reports_its_details,
            nonzero_exit_fails_the_job,
            missing_program_fails_the_job,
            cancel_while_pending,
            update_while_pending,
            started_job_is_not_withdrawn,
            cancel_while_running,
            cleanup_removes_leftovers,
            // Cases in job_io.rs
            log_streams_while_running,
            binary_and_unterminated_output,
            large_log_is_complete,
            special_characters_arrive_unchanged,
            shell_variable_names_arrive_unchanged,
            python_does_not_buffer,
            scripts_run_as_written,
            // Cases in recovery.rs
            lost_request_runs_once,
            lost_reply_runs_once,
            duplicate_submit_runs_once,
            killed_before_prepare,
            killed_after_prepare,
            killed_before_submit,
            killed_after_submit,
            killed_while_job_runs,
            submit_after_cancel_never_starts,
            expired_submit_is_refused,
            // Cases in transfer.rs
            uploads_and_outputs,
            outputs_of_a_failed_job_over_a_broken_connection,
            outputs_of_a_cancelled_job,
            secrets_arrive_unchanged,
            port_forwarding,
            // Cases in data.rs
            inputs_are_in_place,
            a_checkpoint_reaches_retries_and_reruns,
            setup_runs_before_the_command,
            // Cases in inside.rs
            commands_and_a_terminal_reach_a_running_job,
            an_interactive_job_ends_with_its_command_or_its_connection,
            // Cases in results.rs
            results_outlive_cleanup,
            truncated_archive_is_collected_again
        );
    };
    ($target:expr, #[$attribute:meta]; $($case:ident),+) => {
        mod conformance {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                #[$attribute]
                async fn $case() {
                    $crate::conformance::$case(&$target).await;
                }
            )+
        }
    };
}

/// Runs one job on a new gateway until it reaches `state`. Returns the job and its log.
async fn run_job(target: &impl Target, spec: Value, state: &str) -> (Value, Vec<u8>) {
    let gateway = target.site().start().await;
    let api = target.site().api("ada");
    let id = api.submit(&spec).await;
    let job = api.wait_for_state(&id, state).await;
    let log = api.full_log(&id).await;
    gateway.stop().await;
    (job, log)
}

fn utf8(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

async fn assert_ran_once(api: &Api, id: &str) {
    let job = api.wait_for_state(id, "succeeded").await;
    assert_eq!(
        (api.full_log_text(id).await.as_str(), job["attempts"].as_array().unwrap().len()),
        ("ran\n", 1)
    );
}

/// Rebuilds the engine's record of the last attempt that `faults` saw launched.
pub fn recorded_attempt(faults: &Faults) -> Attempt {
    let launch = faults.last_launch();
    let steps = [Decision::Assign(Box::new(launch.assignment)), Decision::BeginAttempt(launch.name)];
    let mut progress = Progress::accepted();
    for step in steps {
        let change = progress.tasks[0].change(step);
        progress = progress.apply(&change, Timestamp::now()).unwrap();
    }
    progress.tasks[0].attempts[0].clone()
}
