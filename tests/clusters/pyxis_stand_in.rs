//! Tests of jobs with an image on a cluster that has only Pyxis. Slurm is real, but Pyxis is a stand-in that starts no
//! container; see `tests/beds/pyxis-standin.sh`.

use serde_json::json;
use tolvo_tests::{Api, merged, shell};

use crate::logins_bed::{Logins, home_of};

/// Returns the job's log without the notices of Slurm itself.
async fn own_lines(api: &Api, id: &str) -> Vec<String> {
    let log = api.full_log_text(id).await;
    log.lines().filter(|line| !line.starts_with("srun: ")).map(String::from).collect()
}

#[tokio::test]
async fn the_stand_in_gets_the_image_the_mounts_the_variables_and_all_of_the_jobs_resources() {
    let logins = Logins::slurm(&["pyxis"]).await;
    let _gateway = logins.site.start().await;
    let api = logins.site.api("pyxis");

    let software = api.wait_for_health("logins", "healthy").await["software"].take();
    assert_eq!((&software["pyxis"], &software["apptainer"]), (&json!(true), &json!(false)));

    let script = "#!/bin/sh\ncat a; echo \"$OWNER\" \"$1\"
                  echo $SLURM_CPUS_ON_NODE $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES";
    let spec = json!({
        "script": script,
        "args": ["$HOME `id`"],
        "image": "nvcr.io/nvidia/pytorch:24.01-py3",
        "env": {"OWNER": "$(id), \"job\""},
        "bundle": api.upload(&[("a", "uploaded\n")]).await,
        "resources": {"accelerator": "1g.10gb", "cpus_per_task": 2, "tasks_per_node": 2},
    });
    let id = api.submit(&spec).await;

    let mut lines = own_lines(&api, &id).await;
    let resources = lines.pop().unwrap();
    let expected = [
        "image nvcr.io#nvidia/pytorch:24.01-py3",
        "mount script ro",
        "mount work rw",
        "uploaded",
        "$(id), \"job\" $HOME `id`",
    ];
    assert_eq!(lines, expected);
    assert!(matches!(resources.split(' ').collect::<Vec<_>>()[..], ["4", "2", _, "all"]), "{resources}");
    api.wait_for_state(&id, "succeeded").await;
}

#[tokio::test]
async fn a_command_that_fails_is_told_from_an_image_that_the_stand_in_cannot_start() {
    let logins = Logins::slurm(&["pyxis"]).await;
    let _gateway = logins.site.start().await;
    let api = logins.site.api("pyxis");
    let in_image = |script: &str, image: &str| merged(&shell(script), &json!({"image": image}));

    let failing = api.submit(&in_image("echo $NVIDIA_VISIBLE_DEVICES; exit 1", "~/work.sqsh")).await;
    let missing = api.submit(&in_image("true", "nonesuch:1")).await;

    assert_eq!(api.wait_for_failure(&failing, "exit_code").await["exit_code"], 1);
    let image = format!("image {}", home_of("pyxis").join("work.sqsh").display());
    assert_eq!(own_lines(&api, &failing).await, [&image, "mount login-pyxis rw", "void"]);

    assert_eq!(
        api.wait_for_failure(&missing, "image").await["failure"]["message"],
        "Pyxis could not start the image: failed to import docker image: nonesuch:1"
    );
}

#[tokio::test]
async fn a_cancelled_command_under_the_stand_in_gets_the_signal() {
    let logins = Logins::slurm(&["pyxis"]).await;
    let _gateway = logins.site.start().await;
    let api = logins.site.api("pyxis");

    let script = "trap 'echo saved; exit' TERM; echo up; while :; do sleep 0.1; done";
    let id = api.submit(&merged(&shell(script), &json!({"image": "python:3.12"}))).await;
    api.wait_for_log_text(&id, "up\n").await;
    api.stop(&id).await;
    assert!(own_lines(&api, &id).await.contains(&"saved".to_owned()));
}
