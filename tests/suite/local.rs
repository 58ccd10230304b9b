//! The `local` backend: the conformance tests, and the behaviour that only this backend has.

use std::{fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tolvo_tests::{
    Api, Site, WRAPPER_PROCESS_GROUP, conformance::Target, conformance_tests, eventually, merged, ok_if,
};

use crate::{fpga_job, shell, site, tolvo_cli, wait_for_file};

struct LocalTarget(Site);

impl LocalTarget {
    fn attempt_directories(&self, job: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.directory().join("data/jobs/here")).into_iter().flatten();
        entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.to_str().unwrap().contains(job))
            .collect()
    }

    /// Counts the files in the job's attempt directories whose names start with `prefix`.
    fn count_files(&self, job: &str, prefix: &str) -> usize {
        let files =
            self.attempt_directories(job).into_iter().flat_map(|directory| fs::read_dir(directory).unwrap());
        files.filter(|file| file.as_ref().unwrap().file_name().to_str().unwrap().starts_with(prefix)).count()
    }
}

impl Target for LocalTarget {
    fn site(&self) -> &Site {
        &self.0
    }

    fn base_spec(&self) -> Value {
        json!({})
    }

    async fn stay_pending_overlay(&self, api: &Api) -> Value {
        api.wait_for_state(&api.submit(&fpga_job("exec sleep 300")).await, "running").await;
        json!({"resources": {"accelerator": "fpga"}})
    }

    async fn native_job_count(&self, job: &str) -> usize {
        self.count_files(job, "copy.")
    }

    async fn has_leftovers(&self, job: &str) -> bool {
        !self.attempt_directories(job).is_empty()
    }
}

conformance_tests!(LocalTarget(site()));
tolvo_tests::worker_tests!(LocalTarget(site()));

#[tokio::test]
async fn a_job_waits_for_its_device_and_starts_when_it_is_free() {
    let local = LocalTarget(site());
    let site = local.site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let gate = site.directory().join("gate");

    let first = api.submit(&fpga_job(&wait_for_file(&gate))).await;
    api.wait_for_state(&first, "running").await;
    let second = api.submit(&fpga_job(&format!("test -e '{}'", gate.display()))).await;
    api.wait_for_waiting_reason(&second, "busy").await;
    assert_eq!([&first, &second].map(|job| local.count_files(job, "copy.")), [1, 0]);

    fs::write(gate, "").unwrap();
    api.wait_for_state(&second, "succeeded").await;
}

#[tokio::test]
async fn the_time_limit_ends_even_a_job_that_ignores_it() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let with_time_limit = |script| merged(&shell(script), &json!({"resources": {"time": "8s"}}));
    let exits_on_term = api.submit(&with_time_limit("trap 'exit 0' TERM; sleep 300 & wait")).await;
    let ignores_term = api.submit(&with_time_limit("trap '' TERM; echo $$; exec sleep 300")).await;
    api.wait_for_failure(&exits_on_term, "time_limit").await;
    api.wait_for_failure(&ignores_term, "time_limit").await;
    let process = format!("/proc/{}/cwd", api.full_log_text(&ignores_term).await.trim_end());
    eventually(async || ok_if(fs::read_link(&process), Result::is_err)).await.unwrap_err();
}

#[tokio::test]
async fn a_job_whose_processes_are_killed_is_reported_as_lost() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&shell("echo up; exec sleep 30")).await;
    api.wait_for_log_text(&id, "up").await;
    let leader = api.job(&id).await["native_id"].as_str().unwrap().parse().unwrap();
    kill_process_group(Pid::from_raw(leader).unwrap(), Signal::KILL).unwrap();
    assert_eq!(api.wait_for_failure(&id, "lost").await["attempts"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_exit_code_is_kept_when_the_exit_races_with_a_signal_or_a_timer() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let mut ids = Vec::new();
    for round in 0..20 {
        ids.push(api.submit(&shell(&format!("sleep 0.99{}; exit 3", round % 10))).await);
        let signals_itself =
            format!("trap 'exit 3' TERM; sleep 0.3; kill -TERM {WRAPPER_PROCESS_GROUP} 0; sleep 60");
        ids.push(api.submit(&shell(&signals_itself)).await);
    }

    for id in ids {
        assert_eq!(api.wait_until(&id, |job| job["finished_at"].is_string()).await["exit_code"], 3);
    }
}

#[tokio::test]
async fn a_job_inherits_no_secret_and_no_ignored_signal() {
    let site = site();
    let _gateway = tolvo_cli(&site).with_env("SECRET", "hunter2").serve(&site).await;
    let api = site.api("ada");

    let id = api.submit(&shell("echo ${SECRET-unset} ${LC_ALL-unset}; kill -INT $$; echo survived")).await;
    assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], 130);
    assert_eq!(api.full_log_text(&id).await, "unset unset\n");
}

#[tokio::test]
async fn a_missing_workdir_fails_the_job_instead_of_running_it_elsewhere() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&merged(&shell("echo ran"), &json!({"workdir": "/no/such $dir"}))).await;
    api.wait_for_failure(&id, "exit_code").await;
    assert_eq!(api.full_log_text(&id).await, "tolvo: cannot enter the working directory /no/such $dir\n");
}

#[tokio::test]
async fn slow_login_scripts_delay_the_first_job_and_count_against_its_time_limit() {
    let site = site();
    fs::write(site.directory().join(".profile"), "sleep 6").unwrap();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&merged(&shell("true"), &json!({"resources": {"time": "1s"}}))).await;
    api.wait_for_failure(&id, "time_limit").await;
}
