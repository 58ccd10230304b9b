//! Tests how jobs are listed, and how their states and notices are interpreted.

use serde_json::json;
use tolvo_model::{
    Cause, WaitReason,
    record::{Attempt, AttemptPhase},
};

use super::*;
use crate::{
    attempt_files::AttemptDirectories,
    scheduler::{EndReason, JobList, JobState, ListRequest, NativeJob, SiteFeatures},
    testing::{attempt_in_phase, recorded_attempt},
    transport::{Account, Reply},
};

fn job_list(dialect: &str, transcript: &str) -> Result<JobList, ClusterError> {
    Pbs::default().parse_job_list(&replay(dialect, transcript))
}

/// Returns the only job in the transcript `qstat-f-CASE`.
fn job(dialect: &str, case: &str) -> NativeJob {
    let mut list = job_list(dialect, &format!("qstat-f-{case}")).unwrap();
    assert_eq!((list.jobs.len(), list.incomplete_because), (1, None), "{dialect} {case}");
    list.jobs.remove(0)
}

/// Returns the state of the job in the transcript `qstat-f-CASE`, after replacing `from` in its text.
fn state_after_edit(dialect: &str, case: &str, from: &str, to: &str) -> JobState {
    let listing = replay(dialect, &format!("qstat-f-{case}")).text().replace(from, to);
    Pbs::default().parse_job_list(&reply(0, &listing, "")).unwrap().jobs.remove(0).state
}

fn failure_cause(state: JobState) -> Cause {
    let JobState::Ended(EndReason::Failed(failure)) = state else {
        panic!("the job has not failed: {state:?}")
    };
    failure.cause
}

#[test]
fn every_ending_means_the_same_in_both_dialects() {
    for dialect in DIALECTS {
        for (case, reason, exit_code) in [
            ("completed", EndReason::Completed, 0),
            ("output-dir-missing", EndReason::Completed, 0),
            ("exit3", EndReason::Exited, 3),
            ("exit255", EndReason::Exited, 255),
            ("sigkill", EndReason::Exited, 137),
            ("sigsegv", EndReason::Exited, 139),
            ("sigkill-session-leader", EndReason::Exited, 137),
            ("bad-shebang", EndReason::Exited, 127),
            ("bad-shell", EndReason::Exited, 254),
        ] {
            let job = job(dialect, case);
            assert_eq!(
                (job.state, job.exit_code),
                (JobState::Ended(reason), Some(exit_code)),
                "{dialect} {case}"
            );
        }
        for case in ["deleted-running", "deleted-traps-term", "deleted-queued", "dependency-failed"] {
            assert_eq!(job(dialect, case).state, JobState::Ended(EndReason::Cancelled), "{dialect} {case}");
        }
        assert_eq!(failure_cause(job(dialect, "walltime").state), Cause::TimeLimit);
    }

    assert_eq!(job("torque", "deleted-running").state_text, "C, status 271");
    assert_eq!(job("torque", "copying-output").state, JobState::Running);
    assert_eq!(job("openpbs", "exiting").state, JobState::Ended(EndReason::Completed));
}

#[test]
fn a_negative_exit_status_has_the_meaning_of_its_own_dialect() {
    for (dialect, captured, status, expected) in [
        ("torque", "= -11", "= -10", Cause::OutOfMemory),
        ("openpbs", "= -29", "= -27", Cause::OutOfMemory),
        ("openpbs", "= -29", "= -10", Cause::NodeFailure),
        ("openpbs", "= -29", "= -11", Cause::NodeFailure),
    ] {
        let state = state_after_edit(dialect, "walltime", captured, status);
        assert_eq!(failure_cause(state), expected, "{dialect} {status}");
    }
}

#[test]
fn without_history_the_kill_message_gives_the_cause() {
    for dialect in DIALECTS {
        let output = replay(dialect, "output-walltime").text().into_owned();
        let walltime = output.lines().find(|line| line.starts_with("=>> PBS")).unwrap();
        let memory = walltime.replace("walltime", "mem");

        for (message, expected) in [(walltime, Cause::TimeLimit), (memory.as_str(), Cause::OutOfMemory)] {
            let files = reply(0, &format!("1\ntolvo-a note {message}\n"), "");
            let directories = AttemptDirectories::parse(&files, &Pbs::default()).unwrap();
            let notice = directories.by_attempt["tolvo-a"].notice.clone().unwrap();
            assert_eq!(failure_cause(JobState::Ended(notice)), expected, "{message}");
        }
    }
}

#[test]
fn a_waiting_job_has_the_same_reason_in_both_dialects() {
    for dialect in DIALECTS {
        for (case, reason) in [
            ("queued", WaitReason::Busy),
            ("down-node", WaitReason::Busy),
            ("held", WaitReason::OnHold),
            ("waiting", WaitReason::OnHold),
            ("queued-stopped-queue", WaitReason::OnHold),
        ] {
            let JobState::Pending(waiting) = job(dialect, case).state else { panic!("{dialect} {case}") };
            assert_eq!(waiting.reason, reason, "{dialect} {case}");
        }
    }
}

#[test]
fn a_wait_message_is_the_schedulers_comment_with_wrapped_lines_joined() {
    let JobState::Pending(waiting) = job("torque", "down-node").state else {
        panic!("the job is not pending")
    };
    assert_eq!(waiting.message, "PBS: Not Running: Not enough of the right type of nodes are available");

    let JobState::Stuck(waiting) = job("openpbs", "too-many-cores").state else {
        panic!("the job is not stuck")
    };
    assert_eq!(
        waiting.message,
        "PBS: Can Never Run: Insufficient amount of resource: ncpus (R: 999 A: 12 T: 12)"
    );
}

#[test]
fn a_job_that_is_held_after_too_many_failed_starts_is_stuck() {
    let with_comment = "    comment = job held, too many failed attempts to run\n    substate";
    assert!(matches!(state_after_edit("openpbs", "held", "    substate", with_comment), JobState::Stuck(_)));
}

#[test]
fn ids_and_names_are_not_truncated_and_times_without_a_zone_are_ignored() {
    let running = job("torque", "running");
    assert_eq!(running.id, "445961.head.cluster.test");
    assert_eq!(running.attempt_name, "tf_build_on_fpga_long_name");
    assert_eq!((running.user.as_deref(), running.restarts, running.started_at), (Some("alice"), 0, None));

    assert_eq!(job("openpbs", "name-exponent").attempt_name, "1e5");
    for dialect in DIALECTS {
        assert_eq!(job(dialect, "long-lines").state_text, "H");
    }
}

#[test]
fn known_jobs_are_parsed_whatever_the_exit_code() {
    for dialect in DIALECTS {
        assert_eq!(replay(dialect, "qstat-f-mixed").exit_code, 153);
        let mixed = job_list(dialect, "qstat-f-mixed").unwrap();
        assert_eq!((mixed.jobs.len(), mixed.incomplete_because), (2, None));

        for transcript in ["qstat-f-unknown", "history-off-qstat-f"] {
            assert_eq!(job_list(dialect, transcript).unwrap(), JobList::default());
        }
    }
    assert_eq!(job_list("openpbs", "qstat-f-finished-without-x").unwrap(), JobList::default());
}

#[test]
fn a_failed_poll_never_gives_a_complete_empty_list() {
    for dialect in DIALECTS {
        assert!(job_list(dialect, "server-down-qstat").unwrap_err().to_string().contains("cannot connect"));
    }
    assert!(job_list("torque", "qstat-other-user").unwrap_err().to_string().contains("Unauthorized"));
    for transcript in ["history-off-qstat-x", "history-off-qselect-x"] {
        assert!(job_list("openpbs", transcript).unwrap().incomplete_because.unwrap().contains("history"));
    }
}

#[test]
fn an_unusual_environment_neither_forges_a_state_nor_hides_the_next_job() {
    let mut transcripts_tested = 0;
    for (dialect, ended) in [("torque", "C, status 0"), ("openpbs", "F, status 0")] {
        for entry in std::fs::read_dir(transcript_directory(dialect)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if !name.starts_with("qstat-f-env-") {
                continue;
            }

            let mut two_jobs = replay(dialect, name.trim_end_matches(".txt"));
            two_jobs.stdout.extend(replay(dialect, "qstat-f-running").stdout);
            let list = Pbs::default().parse_job_list(&two_jobs).unwrap();

            let states: Vec<&str> = list.jobs.iter().map(|job| job.state_text.as_str()).collect();
            assert_eq!(states, [ended, "R"], "{name}");
            assert_eq!(list.incomplete_because, None, "{name}");
            transcripts_tested += 1;
        }
    }
    assert!(transcripts_tested > 15);
}

#[test]
fn a_poll_names_only_our_jobs_and_asks_for_history_only_where_it_is_kept() {
    let launch = launch(pools("openpbs", json!({})), json!({}));
    let without_id = recorded_attempt(&launch.name, &launch.assignment);
    let with_id = Attempt { native_id: Some("21.head".into()), ..without_id.clone() };
    let owner = Account::of(&without_id.assignment.access);
    let request = ListRequest { owner, in_full: vec![&without_id, &with_id], quiet: Vec::new() };

    for (keeps_history, history_flag) in [(true, "-x"), (false, "")] {
        let features = SiteFeatures { keeps_history, ..SiteFeatures::CONSERVATIVE };
        let arguments = Pbs::default().list_arguments(&request, features);
        assert_eq!(arguments, [[history_flag, "alice/tolvo-a", "21.head"]]);
    }
}

/// The two commands are stand-ins that record their calls. The server has 999 of the 1,000 jobs in the state `R`.
#[test]
fn a_thousand_quiet_jobs_cost_one_request_and_only_one_that_has_changed_is_listed() {
    let first = Attempt { native_state: Some("R".into()), ..attempt_in_phase(AttemptPhase::Running) };
    let attempts: Vec<Attempt> = (1..=1000)
        .map(|number| Attempt { native_id: Some(format!("{number}.head")), ..first.clone() })
        .collect();
    let owner = Account::of(&first.assignment.access);
    let request = ListRequest { owner, in_full: Vec::new(), quiet: attempts.iter().collect() };
    assert_eq!(Pbs::default().list_cost(&request), 1);

    let commands = r#"
        exec 3>&2
        qselect() { echo "qselect $*" >&3; seq -f %g.head.example.org 999; }
        qstat() { echo "qstat $*" >&3; }
        scheduler_list "$@""#;
    let script = [Pbs::default().scripts().login_host, commands].concat();
    let arguments = Pbs::default().list_arguments(&request, SiteFeatures::CONSERVATIVE).remove(0);
    let output =
        std::process::Command::new("bash").args(["-c", &script, "bash"]).args(arguments).output().unwrap();

    assert_eq!(String::from_utf8(output.stderr).unwrap(), "qselect -u alice -s R\nqstat -f 1000.head\n");
    let list = Pbs::default().parse_job_list(&Reply { stdout: output.stdout, ..Reply::default() }).unwrap();
    assert_eq!(list.unchanged_ids.len(), 999);
}

#[test]
fn a_job_cannot_claim_that_another_is_unchanged() {
    let listing = replay("torque", "qstat-f-running").text().into_owned() + "\nUnchanged: 9.head\n";
    let list = Pbs::default().parse_job_list(&Reply { stdout: listing.into(), ..Reply::default() }).unwrap();
    assert_eq!(list.unchanged_ids, Vec::<String>::new());
}
