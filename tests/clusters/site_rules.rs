//! Tests of a site's `options` and `omit`, and of its refusals. Slurm is real, and PBS is a stand-in.

use serde_json::{Value, json};
use tolvo_tests::{Site, SlurmBed, merged, shell};

use crate::{pbs_bed::Login, slurm_bed::until_native_id};

const STRICT: SlurmBed = SlurmBed::STRICT;

/// Returns a site in which `ada` has the Unix account `user` on the strict cluster.
fn strict_site(user: &str, keys: &str) -> Site {
    let job_dir = format!("job_dir = '{}/{{user}}/tolvo'", STRICT.path("scratch").display());
    Site::new(&STRICT.section(&format!("{job_dir}\n{keys}")), &format!("strict.users.ada = '{user}'"))
}

fn job_with(options: Value) -> Value {
    merged(&shell("echo $SLURM_JOB_QOS"), &json!({"resources": {"time": "5m"}, "native": {"slurm": options}}))
}

fn failure_message(job: &Value) -> &str {
    job["failure"]["message"].as_str().unwrap()
}

#[tokio::test]
async fn a_job_that_the_submit_filter_refuses_runs_once_the_site_has_its_keys() {
    let site = strict_site("alice60", "options.constraint = 'cpu'");
    let gateway = site.start().await;
    let api = site.api("ada");
    let job = job_with(json!({"qos": "normal"}));

    let refused = api.submit(&job).await;
    let failed = api.wait_for_failure(&refused, "rejected").await;
    assert!(failure_message(&failed).contains("This site does not accept --mem"), "{failed:#}");
    assert!(api.wait_for_finding(&refused, "rejected").await.to_string().contains("`options` or `omit`"));

    gateway.stop().await;
    site.edit(
        "options.constraint = 'cpu'",
        "options = { constraint = 'cpu', qos = 'short' }\nomit = ['mem']",
    );
    let _gateway = site.start().await;

    let plan = api.plan(&job).await;
    let directives = plan["candidates"][0]["native_job"].as_str().unwrap();
    assert!(
        directives.contains("#SBATCH --constraint=cpu\n") && !directives.contains("--mem"),
        "{directives}"
    );
    assert!(plan["warnings"].to_string().contains("`qos=short`, in place of `qos=normal`"), "{plan:#}");

    let id = api.submit(&job).await;
    assert_eq!(api.full_log_text(&id).await, "short\n");
    assert_eq!(api.wait_for_state(&id, "succeeded").await["allocated"], plan["candidates"][0]["granted"]);
}

#[tokio::test]
async fn a_site_that_refuses_memory_for_each_node_can_have_it_for_each_cpu() {
    let site = strict_site("alice60", "options = { constraint = 'cpu', mem-per-cpu = true }");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api
        .submit(&merged(&job_with(json!({})), &json!({"resources": {"cpus_per_task": 4, "memory": "3Gi"}})))
        .await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["allocated"]["memory"], "3Gi");
}

#[tokio::test]
async fn a_spent_allocation_fails_the_job_at_its_first_submission() {
    let site = strict_site("erin60", "options.constraint = 'cpu'\nomit = ['mem']");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&job_with(json!({}))).await;
    let failed = api.wait_for_failure(&id, "rejected").await;
    let message = failure_message(&failed);
    assert!(message.contains("AssocMaxSubmitJobLimit") && message.contains("may be spent"), "{message}");
}

#[tokio::test]
async fn a_limit_that_the_users_own_jobs_fill_only_delays_the_next() {
    // The QOS lets each user have two jobs.
    let site = strict_site("zoe60", "options = { constraint = 'cpu', qos = 'few' }\nomit = ['mem']");
    let _gateway = site.start().await;
    let api = site.api("ada");
    STRICT.admin("scancel --user=zoe60 --qos=few").await;

    let postponed = job_with(json!({"begin": "now+1day"}));
    let mut ahead = Vec::new();
    for _ in 0..2 {
        let id = api.submit(&postponed).await;
        until_native_id(&api, &id).await;
        ahead.push(id);
    }

    let third = api.submit(&postponed).await;
    let finding = api.wait_for_finding(&third, "scheduler_limit").await;
    let message = finding["message"].as_str().unwrap();
    assert!(
        message.contains("QOSMaxSubmitJobPerUserLimit") && message.contains("7d after the first"),
        "{message}"
    );

    api.stop(&ahead[0]).await;
    until_native_id(&api, &third).await;
    for id in [&ahead[1], &third] {
        api.stop(id).await;
    }
}

#[tokio::test]
async fn a_pbs_sites_keys_reach_qsub_and_its_wrappers_words_reach_the_user() {
    for server in ["torque", "openpbs"] {
        let login = Login::stand_in(server);
        let cluster =
            login.cluster("omit = ['mem']\npools.any = { properties = [], options.filesystems = 'work' }");
        let grant = format!("devcloud = {{ shared_user = '{}', options.account = 'lab' }}", login.user);
        let site = Site::new(&cluster, &grant);
        let gateway = site.start().await;
        let api = site.api("ada");

        let id = api.submit(&shell("true")).await;
        let arguments = login.submit_arguments(&until_native_id(&api, &id).await);
        assert!(arguments.contains("-A lab ") && arguments.contains("-l filesystems=work "), "{arguments}");
        assert!(!arguments.contains("mem="), "{arguments}");
        api.wait_for_state(&id, "succeeded").await;

        gateway.stop().await;
        site.edit("'lab'", "'spent'");
        let _gateway = site.start().await;
        let refused = api.submit(&shell("true")).await;
        assert_eq!(
            failure_message(&api.wait_for_failure(&refused, "rejected").await),
            "The project has no hours left."
        );
    }
}
