//! Tests of the PBS backend, on stand-ins over real SSH. If `TOLVO_TEST_PBS_*` is set, each server's
//! tests run on that real host instead.

use serde_json::json;
use tolvo_tests::{Site, WRAPPER_PROCESS_GROUP, conformance::Target, conformance_tests, merged, shell};

use crate::pbs_bed::{Login, Pbs};

macro_rules! tests_for_each_server {
    ($($module:ident = $server:literal),+) => {$(
        mod $module {
            use super::*;

            conformance_tests!(Pbs::new($server, ""));
            tolvo_tests::worker_tests!(Pbs::new($server, ""); tasks_are_kept_apart, a_killed_worker_is_replaced);

            #[tokio::test]
            async fn each_way_of_ending_is_reported() {
                assert_each_way_of_ending_is_reported(&Pbs::new($server, "")).await;
            }

            #[tokio::test]
            async fn a_job_fails_at_its_walltime() {
                assert_a_job_fails_at_its_walltime(&Pbs::new($server, "")).await;
            }
        }
    )+};
}

tests_for_each_server!(
    torque = "torque",
    openpbs = "openpbs",
    torque_forgets = "torque-forgets",
    openpbs_forgets = "openpbs-forgets"
);

async fn assert_each_way_of_ending_is_reported(pbs: &Pbs) {
    let _gateway = pbs.site().start().await;
    let api = pbs.site().api("ada");

    let mut expected_exits = Vec::new();
    for (script, code) in [("exit 255", 255), ("kill -SEGV $$", 139), ("kill -KILL $$", 137)] {
        expected_exits.push((api.submit(&pbs.shell(script)).await, code));
    }
    let bad_shebang = api.submit(&pbs.spec(json!({"script": "#!/no/such/shell\n"}))).await;
    let killed_outright = api.submit(&pbs.shell(&format!("kill -KILL {WRAPPER_PROCESS_GROUP} 0"))).await;
    let kills_its_children =
        api.submit(&pbs.shell("trap 'trap \"\" TERM; kill 0' EXIT; sleep 300 & echo done")).await;
    let deleted =
        api.submit(&pbs.shell("trap 'exit 0' TERM; echo up; while :; do sleep 300 & wait; done")).await;

    api.wait_for_log_text(&deleted, "up").await;
    let native_id = api.job(&deleted).await["native_id"].as_str().unwrap().to_owned();
    assert_eq!(pbs.login.run(&format!("qdel {native_id}")).await.0, 0);
    api.wait_for_state(&deleted, "cancelled").await;

    for (id, code) in expected_exits {
        assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], code);
    }
    api.wait_for_state(&kills_its_children, "succeeded").await;
    api.wait_for_failure(&bad_shebang, "exit_code").await;

    // This job writes no status file, so its exit code is known only while the server remembers it.
    let job = api.wait_for_state(&killed_outright, "failed").await;
    assert!(job["exit_code"] == 137 || job["failure"]["cause"] == "lost", "{job:#}");
}

async fn assert_a_job_fails_at_its_walltime(pbs: &Pbs) {
    let _gateway = pbs.site().start().await;
    let api = pbs.site().api("ada");

    let spec = pbs.shell("trap 'exit 0' TERM; echo up; while :; do sleep 300 & wait; done");
    let id = api.submit(&merged(&spec, &json!({"resources": {"time": "6s"}}))).await;
    api.wait_for_failure(&id, "time_limit").await;
    let log = api.full_log_text(&id).await;
    assert!(log.starts_with("up\n=>> PBS: job killed: walltime "), "{log}");
    assert!(log.ends_with(" exceeded limit 6\n"), "{log}");
}

#[tokio::test]
async fn a_job_that_pbs_can_never_run_shows_the_reason_and_is_then_rejected() {
    let pbs = Pbs::new("openpbs", ", cpus_per_node = 9999");
    let _gateway = pbs.site().start().await;
    let api = pbs.site().api("ada");

    let id = api.submit(&merged(&pbs.shell("true"), &json!({"resources": {"cpus_per_task": 9999}}))).await;
    assert!(api.wait_for_waiting_reason(&id, "cannot_start").await.contains("Can Never Run"));
    api.wait_for_failure(&id, "rejected").await;
}

#[tokio::test]
async fn a_job_that_was_renamed_is_still_tracked_and_cancelled() {
    let pbs = Pbs::new("openpbs", "");
    let _gateway = pbs.site().start().await;
    let api = pbs.site().api("ada");

    let id = api.submit(&pbs.shell("sleep 300")).await;
    let native_id = api.wait_for_state(&id, "running").await["native_id"].as_str().unwrap().to_owned();
    let rename =
        format!("qalter -N renamed {native_id} || echo renamed >$PBS_STANDIN/jobs/{native_id}/Job_Name");
    assert_eq!(pbs.login.run(&rename).await.0, 0);

    api.cancel(&id).await.expect(200);
    assert_eq!(api.wait_for_state(&id, "cancelled").await["exit_code"], 143);
}

#[tokio::test]
async fn jobs_that_the_polling_account_cannot_see_are_queried_as_their_owner() {
    let poller = Login::stand_in("poller");
    let owner = Login::stand_in("torque");
    let site = Site::new(&poller.cluster(""), &format!("devcloud.shared_user = '{}'", owner.user));
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&merged(&shell("true"), &json!({"native": {"pbs": {"hold": true}}}))).await;
    api.wait_for_waiting_reason(&id, "on_hold").await;
    let native_id = api.job(&id).await["native_id"].as_str().unwrap().to_owned();
    let (exit_code, _, _) = poller.run(&format!("qstat -f {native_id}")).await;
    assert_eq!(exit_code, 159, "PBS must deny the polling account access to the job");

    api.cancel(&id).await.expect(200);
    api.wait_for_state(&id, "cancelled").await;
}
