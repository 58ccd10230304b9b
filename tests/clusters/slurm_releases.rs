//! Tests on the releases of Slurm that are newer than that of the other test beds. `tests/run clusters` runs a
//! smoke test on each, and `tests/run full` also runs the ignored tests.

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, SlurmBed, conformance::Target, eventually, merged, ok_if, shell};

use crate::{
    native_arrays::{
        assert_tasks_share_a_submission_and_nothing_else,
        assert_waiting_tasks_are_cancelled_without_their_siblings,
    },
    slurm_bed::until_native_id,
};

struct Release {
    bed: SlurmBed,
    site: Site,
}

impl Release {
    fn new(bed: SlurmBed) -> Self {
        Self { bed, site: bed.site("allow = ['hold']\nlost_after = '5s'") }
    }

    /// Starts a job that uses a slice and runs until it is stopped. Returns its id and Slurm's.
    async fn start_long_job(&self, api: &Api, slice: &str) -> (String, String) {
        let script = shell("trap 'exit 0' TERM; echo up; sleep 300 & wait");
        let id = api.submit(&merged(&script, &json!({"resources": {"accelerator": slice}}))).await;
        api.wait_for_log_text(&id, "up").await;
        let native_id = until_native_id(api, &id).await;
        (id, native_id)
    }
}

impl Target for Release {
    fn site(&self) -> &Site {
        &self.site
    }

    fn base_spec(&self) -> Value {
        json!({})
    }

    async fn stay_pending_overlay(&self, _: &Api) -> Value {
        json!({"native": {"slurm": {"hold": true}}})
    }

    async fn native_job_count(&self, job_id: &str) -> usize {
        self.bed.count_native_jobs(job_id).await
    }

    async fn has_leftovers(&self, job_id: &str) -> bool {
        !self.bed.attempt_directories(job_id).is_empty()
    }
}

async fn smoke_test(release: Release, version: &str) {
    let Release { bed, site } = &release;
    let settings = bed.admin("scontrol show config | grep -E '^(SLURM_VERSION|SlurmctldParameters)'").await;
    assert!(settings.contains(version) && settings.contains("rl_enable"), "{settings}");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = shell("echo $SLURM_JOB_PARTITION; sbatch --version; exit 3");
    let failing = api.submit(&merged(&script, &json!({"resources": {"accelerator": "2g.20gb"}}))).await;
    let (cancelled, _) = release.start_long_job(&api, "1g.10gb").await;
    api.stop(&cancelled).await;

    assert_eq!(api.wait_for_failure(&failing, "exit_code").await["exit_code"], 3);
    let log = api.full_log_text(&failing).await;
    assert!(log.starts_with("prod20\n") && log.contains(version), "{log}");
}

/// The message that Slurm has left in the job's directory is all that says why the job ended.
async fn forgotten_jobs_end_by_slurms_messages(release: Release) {
    let Release { bed, site } = &release;
    let gateway = site.start().await;
    let api = site.api("ada");
    let (timed_out, timed_out_native) = release.start_long_job(&api, "1g.10gb").await;
    let (cancelled, cancelled_native) = release.start_long_job(&api, "1g.10gb").await;

    gateway.stop().await;
    bed.admin(&format!("scontrol update JobId={timed_out_native} EndTime=now+1; scancel {cancelled_native}"))
        .await;
    let is_forgotten = |names: &String| !names.contains(&timed_out) && !names.contains(&cancelled);
    eventually(async || ok_if(bed.admin("squeue -h -t all -o %j").await, is_forgotten)).await;

    let _gateway = site.start().await;
    api.wait_for_failure(&timed_out, "time_limit").await;
    api.wait_for_state(&cancelled, "cancelled").await;
}

async fn memory_kill_is_reported(release: Release) {
    let _gateway = release.site.start().await;
    let api = release.site.api("ada");

    let memory_hog = shell("x=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 120");
    let id = api.submit(&merged(&memory_hog, &json!({"resources": {"memory": "50Mi"}}))).await;
    let job = api.wait_for_failure(&id, "out_of_memory").await;
    let message = job["failure"]["message"].as_str().unwrap();
    assert!(!message.contains(['[', ']']), "Slurm's timestamp is in the message: {message}");
}

/// Slurm shows a busy node that it has planned for a waiting job as `mixed-`.
async fn planned_node_is_up_and_reserved(release: Release) {
    let Release { bed, site } = &release;
    let sbatch = format!(
        "runuser -u {} -- sbatch -J planned -D /tmp -o /dev/null -p prod40 --gres=gpu:3g.40gb:1 -t 60 --wrap 'sleep 300'",
        bed.polling_user
    );
    bed.admin(&format!("{sbatch}; {sbatch}")).await;
    eventually(async || ok_if(bed.admin("sinfo -h -p cpu -o %T").await, |state| state == "mixed-")).await;

    let _gateway = site.start().await;
    let cluster = site.api("ada").wait_for_health(bed.name, "healthy").await;
    bed.admin("scancel --name=planned").await;
    let pool =
        |name: &str| cluster["pools"].as_array().unwrap().iter().find(|pool| pool["name"] == name).unwrap();
    assert_eq!(pool("prod40")["nodes_up"], 1, "{cluster:#}");
    assert_eq!(pool("prod40")["waiting_jobs"], 1, "{cluster:#}");
    assert_eq!(pool("prod10")["set_aside_devices"], pool("prod10")["free_devices"], "{cluster:#}");
}

macro_rules! release_tests {
    ($module:ident, $bed:expr, $version:literal) => {
        mod $module {
            use super::*;

            tolvo_tests::conformance_tests!(Release::new($bed), #[ignore = "tests/run full runs it"]);

            #[tokio::test]
            async fn jobs_run_fail_and_are_cancelled_under_a_rate_limit() {
                smoke_test(Release::new($bed), $version).await;
            }

            #[tokio::test]
            #[ignore = "tests/run full runs it"]
            async fn a_job_that_slurm_has_forgotten_ends_by_slurms_message() {
                forgotten_jobs_end_by_slurms_messages(Release::new($bed)).await;
            }

            #[tokio::test]
            #[ignore = "tests/run full runs it"]
            async fn tasks_share_a_native_array_and_are_cancelled_one_by_one() {
                assert_tasks_share_a_submission_and_nothing_else(&Release::new($bed)).await;
                assert_waiting_tasks_are_cancelled_without_their_siblings(&Release::new($bed)).await;
            }

            #[tokio::test]
            #[ignore = "tests/run full runs it"]
            async fn a_job_that_exceeds_its_memory_fails_as_out_of_memory() {
                memory_kill_is_reported(Release::new($bed)).await;
            }

            #[tokio::test]
            #[ignore = "it reserves the only node, so tests/run full runs it by itself"]
            async fn a_planned_node_is_up_and_reserved() {
                planned_node_is_up_and_reserved(Release::new($bed)).await;
            }
        }
    };
}

release_tests!(slurm_24_11, SlurmBed::RELEASE_24_11, "24.11");
release_tests!(slurm_26_05, SlurmBed::RELEASE_26_05, "26.05");
