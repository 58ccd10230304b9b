//! What jobs really use: measuring it, showing it, and ending those that use nothing.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tolvo_tests::{Site, eventually, known_load, merged, ok_if};

use crate::{logged_in_cli, shell, site};

#[tokio::test]
async fn a_known_load_is_measured_and_shown_and_the_advice_works_as_printed() {
    let site = site();
    let _gateway = site.start().await;
    let (api, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    let id = api.submit(&json!({"command": known_load::command()})).await;
    let wasteful =
        api.submit(&merged(&shell("sleep 11"), &json!({"resources": {"cpus_per_task": 16}}))).await;

    let usage = api.wait_for_state(&id, "succeeded").await["attempts"][0]["usage"].take();
    known_load::assert_measured(&usage);
    assert_eq!(usage.get("accelerator_utilization"), None);
    assert!(tolvo.run(&["show", &id]).await.expect(0).contains("of 1 CPUs, at most 4"));
    assert!(tolvo.run(&["top", &id]).await.expect(0).contains("has ended. It used"));
    assert!(tolvo.run(&["usage", "--by", "user"]).await.expect(0).contains("CPUS BUSY"));

    api.wait_for_state(&wasteful, "succeeded").await;
    assert!(tolvo.run(&["why", &wasteful]).await.expect(0).contains("of 16 CPUs"));
    let copy = tolvo.run_suggested_command(&wasteful).await.expect(0);
    assert_eq!(api.job(copy.trim()).await["spec"]["resources"]["cpus_per_task"], 1);
    api.stop(copy.trim()).await;
}

#[tokio::test]
async fn top_shows_what_stand_ins_for_the_vendors_tools_report() {
    let pools = "pools.gpu = { accelerator = { kind = 'gpu', model = 'a100' } }
                 pools.gaudi = { accelerator = { kind = 'gaudi' } }";
    let site = Site::new(&format!("[clusters.here]\nkind = 'local'\nhome = '.'\n{pools}"), "here = {}");
    let tools = site.create_directory(
        "bin",
        &[("nvidia-smi", "#!/bin/sh\necho '80, 6144'"), ("hl-smi", "#!/bin/sh\necho '[N/A], 512'")],
    );
    for tool in fs::read_dir(&tools).unwrap() {
        fs::set_permissions(tool.unwrap().path(), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(site.directory().join(".bash_profile"), format!("PATH={tools}:$PATH")).unwrap();
    let _gateway = site.start().await;
    let (api, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));

    for (kind, shown, utilization, mib) in
        [("gpu", "80%", json!(0.8), 6144_u64), ("gaudi", "512Mi", json!(null), 512)]
    {
        let id = api
            .submit(&merged(&shell("exec sleep 600"), &json!({"resources": {"accelerator": {"kind": kind}}})))
            .await;
        api.wait_for_state(&id, "running").await;
        let screen = eventually(async || {
            ok_if(tolvo.run(&["top", &id]).await.expect(0), |screen| screen.contains(shown))
        })
        .await;
        assert!(screen.contains("memory") && screen.contains('▁'), "{screen}");
        api.stop(&id).await;
        let usage = api.job(&id).await["attempts"][0]["usage"].take();
        assert_eq!(
            (&usage["accelerator_utilization"], &usage["peak_accelerator_memory_bytes"]),
            (&utilization, &json!(mib << 20))
        );
    }
}

#[tokio::test]
async fn a_project_can_end_idle_jobs_and_leaves_busy_ones() {
    let site = site();
    site.edit("[projects.vision]", "[projects.vision]\nidle_timeout = '8s'");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let busy = api.submit(&shell("while :; do :; done")).await;
    api.wait_for_state(&busy, "running").await;
    let idle = api.submit(&shell("exec sleep 600")).await;

    assert_eq!(api.wait_for_state(&idle, "failed").await["failure"]["finding"], "idle");
    let job = api.job(&busy).await;
    api.stop(&busy).await;
    assert!(
        job["state"] == "running" && job["attempts"][0]["usage"]["cpu_seconds"].as_f64() > Some(0.0),
        "{job:#}"
    );
}
