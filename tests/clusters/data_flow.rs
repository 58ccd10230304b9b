//! Files that follow jobs from one kind of cluster to another, and to and from a bucket.

use std::fs;

use serde_json::json;
use tolvo_tests::{Minio, merged, shell, training};

use crate::lab_bed::Lab;

const WORKFLOW: &str = "upload: .
jobs:
- name: prepare
  placement: {clusters: [eks]}
  command: [sh, -c, 'mkdir out; sh step.sh < raw/text > out/text']
  inputs: ['data:raw=raw']
  outputs: [out/]
- name: train
  placement: {clusters: [dgx]}
  command: [sh, -c, 'sh step.sh < in/out/text > model']
  inputs: ['job:prepare=in']
  outputs: [model]
- name: report
  placement: {clusters: [here]}
  command: [sh, -c, 'sh step.sh < model']
  inputs: ['job:train=.']
";

#[tokio::test]
async fn a_workflow_passes_files_from_kubernetes_to_slurm_to_local() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    api.put_data_set("raw", &[("text", "raw\n")]).await;
    let step = "cat; echo ${KUBERNETES_PORT:+kubernetes}${SLURM_JOB_ID:+slurm}.";
    let project = lab.site.create_directory("project", &[("flow.yaml", WORKFLOW), ("step.sh", step)]);

    let ids = lab.tolvo.run(&["submit", &format!("{project}/flow.yaml"), "--cpus", "0.2"]).await.expect(0);
    let report = ids.lines().last().unwrap();
    api.wait_for_state(report, "succeeded").await;
    assert_eq!(api.full_log_text(report).await, "raw\nkubernetes.\nslurm.\n.\n");
}

#[tokio::test]
#[ignore = "Slurm's shortest time limit is a minute, so this takes four"]
async fn a_training_of_three_time_limits_finishes_on_slurm() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    let id = api.submit(&merged(&training::spec(180), &json!({"placement": {"clusters": ["dgx"]}}))).await;
    training::assert_finishes(&api, &id, 180).await;
}

#[tokio::test]
async fn a_training_of_three_time_limits_finishes_although_it_moves_between_clusters() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    let operator = lab.site.api("opal");
    let set = async |cluster: &str, action: &str| {
        operator
            .post(&format!("/v1/clusters/{cluster}/{action}"), &json!({"reason": "a test"}))
            .await
            .expect(200);
    };

    set("here", "drain").await;
    let fields = json!({"placement": {"clusters": ["eks", "here"]}, "resources": {"cpus_per_task": 0.2}});
    let id = api.submit(&merged(&training::spec(18), &fields)).await;
    for (attempt, (current, next)) in [("eks", "here"), ("here", "eks")].into_iter().enumerate() {
        api.wait_until(&id, |job| job["attempts"][attempt]["started_at"].is_string()).await;
        set(current, "drain").await;
        set(next, "resume").await;
    }
    let attempts = training::assert_finishes(&api, &id, 18).await;
    assert_eq!(
        attempts[..3].iter().map(|attempt| &attempt["cluster"]).collect::<Vec<_>>(),
        ["eks", "here", "eks"]
    );
}

#[tokio::test]
async fn jobs_write_to_and_read_from_a_projects_bucket_and_never_see_its_credentials() {
    let lab = Lab::new().await;
    let minio = Minio::start(&lab.site).await;
    let bucket = |prefix, writable| {
        format!(
            "[[projects.vision.buckets]]\n{}\nprefix = '{prefix}'\nwritable = {writable}\n",
            minio.settings
        )
    };
    lab.site.edit(
        "[projects.other]",
        &format!("{}{}[projects.other]", bucket("runs", true), bucket("reference", false)),
    );
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    let on = |cluster| json!({"placement": {"clusters": [cluster]}, "resources": {"cpus_per_task": 0.2}});

    let writer = json!({"array": {"indices": "1-2"}, "outputs": ["out"], "outputs_to": "s3://tolvo/runs/a"});
    let writer = merged(
        &merged(
            &shell("mkdir out; echo $TOLVO_TASK_INDEX > 'out/é +%'; head -c 6000000 /dev/zero > out/large"),
            &writer,
        ),
        &on("eks"),
    );
    api.run(&writer).await;
    for cluster in ["dgx", "eks"] {
        let reader = merged(
            &shell("cat in/*/out/é*; wc -c < in/2/out/large; env"),
            &json!({"inputs": ["s3://tolvo/runs/a/=in"]}),
        );
        let (id, log) = api.run(&merged(&reader, &on(cluster))).await;
        assert!(log.contains("1\n2\n6000000\n"), "{log}");
        let visible =
            [log, api.job(&id).await.to_string(), api.get(&format!("jobs/{id}/native")).await.text()];
        assert!(!visible.concat().contains(Minio::SECRET_KEY));
    }
    assert!(!lab.site.store_journal().contains(Minio::SECRET_KEY));

    for forbidden in
        [json!({"outputs_to": "s3://tolvo/reference"}), json!({"inputs": ["s3://tolvo/runs2=in"]})]
    {
        api.post_job(&merged(&writer, &forbidden)).await.problem(422, "invalid_spec");
    }
    let empty = merged(&shell("true"), &json!({"inputs": ["s3://tolvo/reference/typo=in"]}));
    let failed = api.wait_for_failure(&api.submit(&empty).await, "rejected").await;
    assert!(failed["failure"]["message"].as_str().unwrap().contains("has no objects"), "{failed:#}");

    let failing = merged(
        &writer,
        &json!({"command": ["sh", "-c", "touch out; false"], "outputs_to": "s3://tolvo/runs/failed"}),
    );
    api.wait_for_state(&api.submit(&failing).await, "failed").await;
    assert_eq!(fs::read_dir(minio.bucket.join("runs")).unwrap().count(), 1);
}
