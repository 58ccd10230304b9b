//! Tests of working directories on a grant's claim.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tolvo_tests::{
    Faults,
    conformance::{self, Target, download_files, results_outlive_cleanup, run_cleanup},
    eventually, merged, ok_if,
};

use crate::kubernetes_bed::{Kubernetes, RESTART_NOTICE};

/// Returns a namespace whose grant names a claim, and the claim's directory on the host.
async fn with_claim(extra_settings: &str) -> (Kubernetes, PathBuf) {
    let bed = Kubernetes::with_grant(&format!(", work_claim = 'work' {extra_settings}")).await;
    let directory = bed.site().create_directory("claim", &[("other", "not Tolvo's")]);
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    bed.create_claim("work", &directory).await;
    (bed, directory.into())
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Returns the path on the host of the working directory that a job's record names.
fn work_directory(claim: &Path, job: &Value) -> PathBuf {
    assert_eq!(job["files"][0]["location"], "cluster", "{job:#}");
    claim.join(job["files"][0]["directory"].as_str().unwrap().strip_prefix("work:").unwrap())
}

#[tokio::test]
async fn files_on_a_claim_outlive_cleanup_and_can_be_downloaded_and_removed() {
    let (bed, claim) = with_claim("").await;
    results_outlive_cleanup(&bed).await;
    assert_eq!(names_in(&claim), ["cache", "jobs", "other"]);
    assert_eq!(names_in(&claim.join("jobs")), [""; 0]);
}

/// The pods that write and read the claim wait for Kueue too. This stands in for it until `work` is done.
async fn admitting_claim_pods<T>(bed: &Kubernetes, work: impl Future<Output = T>) -> T {
    let admit = async {
        loop {
            for job in bed.kubectl("get jobs -l tolvo/files -o name").await.lines() {
                bed.kubectl(&format!("patch {job} -p {}", json!({"spec": {"suspend": false}}))).await;
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    tokio::select! { result = work => result, () = admit => unreachable!() }
}

#[tokio::test]
async fn all_ranks_share_one_directory_that_survives_an_eviction_with_no_gateway() {
    let (bed, claim) = with_claim(", queue = 'team'").await;
    let gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "cat code >> out$TOLVO_NODE_RANK; echo up; [ $(cat out* | wc -l) -gt 2 ] || exec sleep 600";
    let files = json!({"bundle": api.upload(&[("code", "run\n")]).await, "outputs": ["out*"], "resources": {"nodes": 2}});
    let id = api.submit(&merged(&bed.shell(script), &files)).await;
    admitting_claim_pods(&bed, bed.resume(&id)).await;
    for node in 0..2 {
        let log = format!("jobs/{id}/logs?node={node}");
        eventually(async || ok_if(api.get(&log).await.text(), |log| log == "up\n")).await;
    }
    gateway.stop().await;
    bed.suspend(&id).await;
    bed.resume(&id).await;
    let have_exited = |pods: &Vec<Value>| {
        let exit_code =
            |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone();
        pods.iter().map(exit_code).eq([0, 0])
    };
    eventually(async || ok_if(bed.objects("pods", &id).await, have_exited)).await;

    let _gateway = bed.site().start().await;
    let job = admitting_claim_pods(&bed, api.wait_for_state(&id, "succeeded")).await;
    assert_eq!(names_in(&work_directory(&claim, &job)), ["code", "out0", "out1"]);
    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!(
        (fs::read_to_string(outputs.path().join("out1")).unwrap().as_str(), warnings),
        ("run\nrun\n", Vec::new())
    );
    assert!(api.full_log_text(&id).await.ends_with(&format!("{RESTART_NOTICE}up\n")));
}

#[tokio::test]
async fn a_deleted_pods_outputs_are_read_from_the_claim_and_a_link_leads_to_no_other_job() {
    let (bed, claim) = with_claim("").await;
    let faults = Faults::default();
    let _gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let script = "umask 077; ln -s ../../../.. top; echo half > out; echo up; exec sleep 600";
    let native = json!({"kubernetes": {"container": {"securityContext": {"runAsUser": 1234}}}});
    let files =
        json!({"bundle": api.upload(&[("src/code", "")]).await, "outputs": ["out"], "native": native});
    let id = api.submit(&merged(&bed.shell(script), &files)).await;
    api.wait_for_log_text(&id, "up\n").await;
    bed.kubectl(&format!("delete pod -l tolvo/job={id} --wait=false")).await;

    let job = api.wait_for_failure(&id, "preempted").await;
    assert_eq!(fs::read_to_string(api.outputs(&id).await.0.path().join("out")).unwrap(), "half\n");
    let download = tempfile::tempdir().unwrap();
    let omissions = download_files(&api, &id, &["top/other"], download.path()).await;
    assert_eq!(omissions, ["`top/other` matches no file that the job left"]);

    assert!(
        work_directory(&claim, &job).join("top/other").exists(),
        "the link must lead to the top of the claim"
    );

    run_cleanup(&faults).await;
    assert_eq!(names_in(&work_directory(&claim, &job)), ["out", "top"]);
}

#[tokio::test]
async fn a_claim_that_the_jobs_user_cannot_write_to_is_named_as_the_cause() {
    let (bed, claim) = with_claim("").await;
    fs::set_permissions(&claim, fs::Permissions::from_mode(0o755)).unwrap();
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let native = json!({"kubernetes": {"pod": {"securityContext": {"runAsUser": 1234}}}});
    let id = api.submit(&merged(&bed.shell("true"), &json!({"outputs": ["out"], "native": native}))).await;
    let message = api.wait_for_failure(&id, "environment").await["failure"]["message"].take();
    assert!(
        message
            .as_str()
            .unwrap()
            .ends_with("the user 1234 cannot create a directory on the grant's work_claim")
    );
}

#[tokio::test]
async fn inputs_come_from_the_cache_on_a_claim() {
    let (bed, claim) = with_claim("").await;
    conformance::inputs_are_in_place(&bed).await;
    assert_eq!(names_in(&claim.join("cache")).iter().filter(|name| name.starts_with("data-")).count(), 2);
}

#[tokio::test]
async fn a_checkpoint_is_passed_on_through_a_claim() {
    conformance::a_checkpoint_reaches_retries_and_reruns(&with_claim("").await.0).await;
}

#[tokio::test]
async fn the_tasks_of_a_sweep_share_one_environment_on_a_claim_and_cannot_change_a_data_set() {
    let (bed, _) = with_claim("").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");
    api.put_data_set("corpus", &[("a", "")]).await;

    let fields = json!({"array": {"indices": "1-3"}, "setup": "sleep 2; hostname > builder", "inputs": ["data:corpus=in"]});
    let (id, _) =
        api.run(&merged(&bed.shell("! touch in/a 2>/dev/null && cat $TOLVO_ENV/builder"), &fields)).await;
    let mut builders = BTreeSet::new();
    for task in 1..=3 {
        builders
            .insert(api.selected_log(&id, &format!("task={task}")).await.lines().last().unwrap().to_owned());
    }
    assert_eq!(builders.len(), 1, "{builders:?}");
}
