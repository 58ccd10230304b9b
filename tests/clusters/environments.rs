//! Tests of Slurm jobs that use real Lmod, micromamba and Apptainer.

use serde_json::{Value, json};
use tolvo_tests::{Api, merged, shell};

use crate::{lab_bed::Lab, slurm_bed};

/// Runs `script` with `overrides` merged into its spec, asserts that it succeeds, and returns its log.
async fn run_to_success(api: &Api, script: &str, overrides: Value) -> String {
    let id = api.submit(&merged(&shell(script), &overrides)).await;
    let log = api.full_log_text(&id).await;
    let job = api.wait_until(&id, |job| job["finished_at"].is_string()).await;
    assert_eq!(job["state"], "succeeded", "{log}");
    log
}

#[tokio::test]
async fn a_clusters_software_is_discovered_and_jobs_that_need_it_are_routed_there() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");

    let software = api.wait_for_health("dgx", "healthy").await["software"].take();
    assert_eq!(
        software,
        json!({"modules": ["broken/1", "greeting/1.2"], "conda": ["base", "jupyter"], "apptainer": true, "pyxis": false})
    );

    assert_eq!(
        run_to_success(&api, "echo $GREETING", json!({"modules": ["greeting"]})).await,
        "hello from 1.2\n"
    );

    let prefix = run_to_success(
        &api,
        "python -c 'import jupyterlab'; echo $CONDA_PREFIX",
        json!({"conda": "jupyter"}),
    )
    .await;
    let by_path = json!({"conda": "~/micromamba/envs/jupyter", "placement": {"clusters": ["dgx"]}});
    assert_eq!(run_to_success(&api, "echo $CONDA_PREFIX", by_path).await, prefix);

    assert_eq!(
        run_to_success(&api, "cat $TOLVO_VOLUME_DATASETS/train.csv", json!({"volumes": ["datasets"]})).await,
        "samples\n"
    );
}

#[tokio::test]
async fn an_environment_that_fails_stops_the_job_before_its_command() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");

    for (overrides, cause, message, log_excerpt) in [
        (
            json!({"modules": ["greeting", "broken"]}),
            "environment",
            "the module broken could not be loaded",
            "licence server",
        ),
        (
            json!({"modules": ["nonesuch"]}),
            "environment",
            "the module nonesuch could not be loaded",
            "unknown",
        ),
        (
            json!({"conda": "nonesuch"}),
            "environment",
            "nonesuch could not be activated",
            "command was not run",
        ),
        (json!({"image": "nonesuch.sif"}), "image", "nonesuch.sif", "FATAL"),
        (json!({"image": "127.0.0.1:1/torch"}), "image", "docker://127.0.0.1:1/torch", "connection refused"),
    ] {
        let spec = merged(&shell("echo it ran"), &overrides);
        let on_slurm = json!({"placement": {"clusters": ["dgx"]}});
        let id = api.submit(&merged(&spec, &on_slurm)).await;
        let job = api.wait_for_failure(&id, cause).await;
        let log = api.full_log_text(&id).await;
        assert!(job["failure"]["message"].as_str().unwrap().contains(message), "{job:#}");
        assert!(log.contains(log_excerpt), "{log}");
        assert!(!log.contains("it ran"), "{log}");
    }
}

#[tokio::test]
async fn apptainer_gets_the_upload_the_volumes_the_variables_and_the_gpu_flag() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");

    let script = "#!/bin/sh\ncat a $TOLVO_VOLUME_DATASETS/train.csv > out; touch $TOLVO_VOLUME_DATASETS/b 2>/dev/null || echo read-only
                  echo $IN_IMAGE \"$OWNER\" $TOLVO_NODE_RANK \"$1\"";
    let spec = json!({
        "script": script,
        "args": ["$HOME `id`"],
        "image": "~/work.sif",
        "env": {"OWNER": "$(id), \"job\""},
        "volumes": ["datasets"],
        "bundle": api.upload(&[("a", "uploaded\n")]).await,
        "outputs": ["out"],
        "resources": {"accelerator": "1g.10gb"},
    });

    let plan = api.plan(&spec).await;
    assert!(plan["candidates"][0]["native_job"].as_str().unwrap().contains("(exec --nv)"), "{plan:#}");

    let id = api.submit(&spec).await;
    assert_eq!(api.full_log_text(&id).await, "read-only\nyes $(id), \"job\" 0 $HOME `id`\n");
    let (outputs, _) = api.outputs(&id).await;
    assert_eq!(std::fs::read_to_string(outputs.path().join("out")).unwrap(), "uploaded\nsamples\n");
}

#[tokio::test]
async fn a_tool_that_the_polling_account_lacks_is_looked_for_in_the_users_own_account() {
    let _bed_guard = slurm_bed::share_the_bed().await;
    let site = slurm_bed::site();
    site.edit("ada = 'alice0', mel = 'bob0'", "ada = 'lab', mel = 'alice0'");
    let _gateway = site.start().await;
    let needs_module = json!({"modules": ["greeting"]});

    let log = run_to_success(&site.api("ada"), "echo $GREETING", needs_module.clone()).await;
    assert_eq!(log, "hello from 1.2\n");

    let api = site.api("mel");
    let id = api.submit(&merged(&shell("true"), &needs_module)).await;
    let failed = api.wait_for_failure(&id, "rejected").await;
    assert!(failed.to_string().contains("alice0 has no `module` command"), "{failed}");
}

#[tokio::test]
async fn a_failed_build_is_not_cached_on_a_node_or_on_the_login_host() {
    for (setting, place) in [("", "node"), (", build_on_login_host = true", "")] {
        let lab = Lab::new().await;
        lab.site.edit("kind = 'slurm'", &format!("kind = 'slurm'{setting}"));
        let _gateway = lab.site.start().await;
        let api = lab.site.api("ada");
        api.set_secret("token", &json!({"value": "opens"})).await.expect(200);

        // The first build fails, and creates what the second needs.
        let builds = format!("~/builds-{}", lab.namespace);
        let setup = format!(
            "echo built >> {builds}; [ $(wc -l < {builds}) = 2 ] || cat /no/licence
             echo \"export TOOL=$TOKEN/${{SLURM_JOB_ID:+node}}\" > activate"
        );
        let fields =
            json!({"setup": setup, "secrets": {"TOKEN": "token"}, "placement": {"clusters": ["dgx"]}});
        let spec = merged(&shell("echo $TOOL"), &fields);
        let id = api.submit(&spec).await;
        let failed = api.wait_for_failure(&id, "environment").await;
        assert!(api.full_log_text(&id).await.contains("licence: No such file"), "{failed:#}");

        for _ in 0..2 {
            let (_, log) = api.run(&spec).await;
            assert!(log.ends_with(&format!("opens/{place}\n")), "{log}");
        }
    }
}
