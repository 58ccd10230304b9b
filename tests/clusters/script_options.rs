//! Tests that the scheduler, and not Tolvo, judges what a person's script asks for. Slurm is real, and PBS is a
//! stand-in.

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, SlurmBed, peer_section};

use crate::{pbs_bed::Login, slurm_bed::until_native_id};

const SHAPES: SlurmBed = SlurmBed::SHAPES;

/// Returns a script that stays in Slurm's queue, so that it takes no node from another test.
fn postponed_script(options: &str) -> String {
    format!("#!/bin/sh\n#SBATCH --begin=now+1day --time=5\n#SBATCH {options}\nsrun uname -n\n")
}

/// Returns these fields of `squeue` for a job that is in Slurm's queue, with a space after each.
async fn queued_fields(api: &Api, id: &str, fields: &[&str]) -> String {
    let native_id = until_native_id(api, id).await;
    let format: Vec<String> = fields.iter().map(|field| format!("{field}: ")).collect();
    SHAPES.admin(&format!("squeue --noheader --jobs={native_id} --Format='{}'", format.join(","))).await
}

/// Submits a script with these options, and returns its fields in Slurm's queue and its plan's allocation.
async fn queue_script(api: &Api, options: &str, fields: &[&str]) -> (String, Value) {
    let script = postponed_script(options);
    let mut plan = api.post_file("plans", script.clone()).await.expect(200);
    let id = api.submit_file(&script).await;
    let values = queued_fields(api, &id, fields).await;
    api.stop(&id).await;
    (values, plan["candidates"][0]["granted"].take())
}

#[tokio::test]
async fn a_persons_script_may_take_whole_nodes_a_reservation_licences_and_local_disk() {
    let site = SHAPES.site("");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let (queued, granted) =
        queue_script(&api, "-p cpu -N2 --exclusive", &["NumNodes", "OverSubscribe"]).await;
    assert_eq!((queued.as_str(), &granted["nodes"], &granted["cpus"]), ("2 NO", &json!(2), &json!(64)));
    assert_eq!(queue_script(&api, "-p cpu -L solver:1", &["Licenses"]).await.0, "solver:1");
    assert!(queue_script(&api, "-p disks --gres=nvme:20", &["tres-per-node"]).await.0.ends_with("nvme:20"));

    let name = format!("class{}", rand::random::<u32>());
    let terms = "StartTime=now+300days Duration=60 Nodes=dgx Users=alice80 Flags=OVERLAP";
    SHAPES.admin(&format!("scontrol create reservation ReservationName={name} {terms}")).await;
    let (reservation, _) =
        queue_script(&api, &format!("-p cpu --reservation={name}"), &["Reservation"]).await;
    SHAPES.admin(&format!("scontrol delete ReservationName={name}")).await;
    assert_eq!(reservation, name);
}

#[tokio::test]
async fn a_shared_account_and_a_cluster_that_denies_them_keep_the_strict_list() {
    let shared = Site::new(&SHAPES.section(""), "shapes.shared_user = 'alice80'");
    let denying = SHAPES.site("deny = ['exclusive', 'reservation', 'licenses', 'gres']");

    for (site, ending) in [(shared, " under a shared account"), (denying, "")] {
        let _gateway = site.start().await;
        let api = site.api("ada");
        let refusal =
            api.post_file("jobs", postponed_script("-p cpu --exclusive")).await.problem(422, "cannot_run");
        assert_eq!(refusal["errors"][0]["message"], format!("shapes does not allow `exclusive`{ending}"));
        assert!(!api.cluster("shapes").await["allowed"].to_string().contains("exclusive"));
    }
}

#[tokio::test]
async fn a_plugins_option_needs_allow_and_then_reaches_sbatch() {
    let site = SHAPES.site("allow = ['uenv']");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = postponed_script("-p cpu --uenv=chem/2:v3 --view=tools");
    let refusal = api.post_file("jobs", script).await.problem(422, "cannot_run");
    let error = json!({"field": "native.slurm.view", "message": "shapes does not allow `view`", "line": 3});
    assert_eq!(refusal["errors"], json!([error]));

    // The test bed has no such plugin, so the proof that the option arrives is that `sbatch` names it.
    let id = api.submit_file(&postponed_script("-p cpu --uenv=chem/2:v3")).await;
    let failed = api.wait_for_failure(&id, "rejected").await;
    assert!(failed["failure"]["message"].to_string().contains("'--uenv=chem/2:v3'"), "{failed:#}");
}

#[tokio::test]
async fn tasks_spread_over_as_many_nodes_as_they_need() {
    let site = SHAPES.site("");
    let _gateway = site.start().await;
    let api = site.api("ada");

    // Each node has 64 CPUs.
    for (options, nodes_and_tasks) in [
        ("-n96 --mem-per-cpu=100M", "2 96"),
        ("-n8", "1 8"),
        ("-N1-4 -n65", "2 65"),
        ("-N2 -n5", "2 5"),
        ("-n5 --ntasks-per-node=4", "2 5"),
        ("-w dgx,dgx2", "2 2"),
    ] {
        let (queued, _) = queue_script(&api, &format!("-p cpu {options}"), &["NumNodes", "NumTasks"]).await;
        assert_eq!(queued, nodes_and_tasks, "{options}");
    }
    api.post_file("jobs", postponed_script("-p cpu -n129")).await.problem(422, "cannot_run");
}

#[tokio::test]
async fn untyped_gpus_stay_untyped_in_a_borrowed_pool_unless_the_grant_lists_its_pools() {
    let lender = Site::new(&SHAPES.section(""), "shapes.shared_user = 'alice80'");
    let _lenders_gateway = lender.start().await;
    let token = lender.peer("borrower").await;

    for (grant, gres) in [("", "gpu:1"), (", pools = ['shapes:prod20']", "gpu:2g.20gb:1")] {
        let site = Site::new(
            &peer_section("partner", &lender.url),
            &format!("partner = {{ project = 'vision'{grant} }}"),
        );
        site.save_token("partner", &token);
        let _gateway = site.start().await;
        let api = site.api("ada");
        api.wait_for_health("partner", "healthy").await;

        let id = api.submit_file(&postponed_script("-p prod20 --gres=gpu:1")).await;
        let loan = until_native_id(&api, &id).await;
        let queued = queued_fields(&lender.api("ada"), &loan, &["Partition", "tres-per-node"]).await;
        api.stop(&id).await;
        assert_eq!(queued, format!("prod20 gres:{gres}"));
    }
}

#[tokio::test]
async fn a_pbs_script_may_use_the_sites_own_resources_and_starts_in_its_directory() {
    for server in ["torque", "openpbs"] {
        let login = Login::stand_in(server);
        let site = Site::new(&login.cluster(""), &format!("devcloud.users.ada = '{}'", login.user));
        let _gateway = site.start().await;
        let api = site.api("ada");

        let script = "#PBS -l ncpus=1,walltime=5:00 -d /usr -j oe -o /dev/null\n#PBS -l filesystems=home:work\n#PBS -l wd\npwd\n";
        let id = api.submit_file(script).await;
        let arguments = login.submit_arguments(&until_native_id(&api, &id).await);
        assert!(
            arguments.contains("-l filesystems=home:work ") && !arguments.contains("-l wd"),
            "{arguments}"
        );
        assert_eq!(api.full_log_text(&id).await, "/usr\n");
    }
}
