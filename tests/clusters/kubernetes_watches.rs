//! Tests of what the Kubernetes backend asks of the API server, and that a late or broken watch does no harm.

use std::{collections::BTreeSet, fs};

use serde_json::json;
use tolvo_model::Timestamp;
use tolvo_tests::{
    Faults, KubernetesProxy, LinkState, Site, conformance::Target, eventually, merged, ok_if,
    withhold_optional_watches,
};

use crate::{
    kubernetes_bed::{IMAGE, Kubernetes},
    kueue_stand_in::{admit, write_workload},
};

/// The test bed takes an inventory each second, so this many take longer than the 10 seconds between two full polls.
const INVENTORIES: usize = 12;

fn is_review(request: &str) -> bool {
    request.contains("/selfsubjectaccessreviews")
}

/// Waits for `count` more inventories that review a permission, and returns all other requests from that time.
async fn requests_during_inventories(proxy: &KubernetesProxy, start: usize, count: usize) -> Vec<String> {
    let has_enough = |requests: &Vec<String>| requests.iter().filter(|line| is_review(line)).count() >= count;
    let mut requests = eventually(async || ok_if(proxy.requests().split_off(start), has_enough)).await;
    requests.retain(|request| !is_review(request));
    requests
}

#[tokio::test]
async fn quiet_jobs_cause_no_lists_whether_they_run_or_wait() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let proxy = KubernetesProxy::replacing(&bed.kubeconfig()).await;
    let faults = Faults::default();
    let _gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let running = api.submit(&bed.shell("echo up; exec sleep 300")).await;
    let unschedulable = api.submit(&merged(&bed.shell("true"), &bed.stay_pending_overlay(&api).await)).await;
    let queued = api.submit(&bed.shell("true")).await;
    write_workload(&bed, &queued, "awaits-quota").await;
    admit(&bed, &running).await;
    admit(&bed, &unschedulable).await;
    api.wait_for_log_text(&running, "up").await;
    api.wait_for_finding(&queued, "kueue_quota").await;
    api.wait_until(&unschedulable, |job| job["waiting"]["message"].to_string().contains("node affinity"))
        .await;

    let start = proxy.requests().len();
    let backend = faults.backend();
    let sweeper = backend.capabilities().orphan_sweep.unwrap();
    sweeper.sweep(&faults.last_launch().assignment.access, &BTreeSet::new(), Timestamp::MAX).await.unwrap();
    let mut requests = requests_during_inventories(&proxy, start, INVENTORIES).await;
    // Positions cannot be watched. An early inventory, which is due while jobs change, asks for the version.
    requests.retain(|request| !request.contains("/pendingworkloads") && request != "GET /version");
    assert_eq!(requests, [""; 0]);

    let mut lists = proxy.requests();
    lists.retain(|request| request.starts_with("GET /api") && !request.contains("/pendingworkloads"));
    assert!(!lists.is_empty() && lists.iter().all(|list| list.contains("limit=500")), "{lists:#?}");
    api.stop(&running).await;
}

#[tokio::test]
async fn the_end_of_a_job_frees_its_devices_without_a_list_of_all_nodes_or_pods() {
    let bed = Kubernetes::new().await;
    fs::copy(crate::bed("kubernetes").join("admin.kubeconfig"), bed.kubeconfig()).unwrap();
    let proxy = KubernetesProxy::replacing(&bed.kubeconfig()).await;
    // No other test uses this device, so only this job changes how many are free.
    let resource = format!("example.org/{}", bed.namespace);
    let set_capacity = async |count: Option<&str>| {
        let patch = json!({"status": {"capacity": {&resource: count}, "allocatable": {&resource: count}}});
        bed.kubectl(&format!("patch node 127.0.0.1 --subresource status --type merge -p {patch}")).await;
    };
    set_capacity(Some("1")).await;
    let cluster = format!(
        "[clusters.all]\nkind = 'kubernetes'\nkubeconfig = {:?}\ninventory_interval = '1s'
         pools.board = {{ accelerator.kind = 'fpga', resource = '{resource}' }}",
        bed.kubeconfig()
    );
    let site = Site::new(&cluster, &format!("all.namespace = '{}'", bed.namespace));
    let _gateway = site.start().await;
    let api = site.api("ada");
    let wait_for_free_devices = async |count: u32| {
        eventually(async || ok_if(api.cluster("all").await, |all| all["pools"][0]["free_devices"] == count))
            .await;
    };

    wait_for_free_devices(1).await;
    let resources = json!({"accelerator": "fpga", "cpus_per_task": 0.1, "memory": "64Mi"});
    let id = api.submit(&json!({"command": ["sleep", "300"], "image": IMAGE, "resources": resources})).await;
    api.wait_for_state(&id, "running").await;
    wait_for_free_devices(0).await;
    bed.kubectl(&format!("delete pod -l tolvo/job={id} --grace-period=1")).await;
    api.wait_for_failure(&id, "preempted").await;
    wait_for_free_devices(1).await;
    set_capacity(None).await;

    requests_during_inventories(&proxy, proxy.requests().len(), 2).await;
    for list in ["GET /api/v1/nodes?", "GET /api/v1/pods?"] {
        let is_first_page = |request: &&String| request.starts_with(list) && !request.contains("continue=");
        assert_eq!(proxy.requests().iter().filter(is_first_page).count(), 1, "{list}");
    }
}

#[tokio::test]
async fn a_stale_cache_neither_loses_a_job_nor_withdraws_or_fails_one_that_has_started() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    bed.site().edit("stuck_after = '3s'", "stuck_after = '10s'");
    let proxy = KubernetesProxy::replacing(&bed.kubeconfig()).await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let updated = api.submit(&bed.shell("echo ran")).await;
    // Its request differs from the other job's, so Kueue's message about that one does not apply to it.
    let stuck =
        api.submit(&merged(&bed.shell("echo ran"), &json!({"resources": {"cpus_per_task": 0.11}}))).await;
    write_workload(&bed, &updated, "awaits-quota").await;
    api.wait_for_waiting_reason(&updated, "quota").await;
    write_workload(&bed, &stuck, "exceeds-quota").await;
    api.wait_for_waiting_reason(&stuck, "cannot_start").await;

    // From here on, the cache shows both jobs as waiting, and never shows a third.
    proxy.relay.hold_watches(true);
    proxy.relay.set(LinkState::Stalled);
    admit(&bed, &stuck).await;
    proxy.relay.set(LinkState::Up);
    admit(&bed, &updated).await;
    bed.kubectl(&format!("wait job -l tolvo/job={updated} --for=condition=Complete --timeout=120s")).await;
    api.update(&updated, &json!({"resources": {"time": "7m"}})).await.expect(200);
    let unseen = api.submit(&bed.shell("echo ran")).await;
    admit(&bed, &unseen).await;

    api.wait_for_state(&unseen, "succeeded").await;
    api.wait_until(&stuck, |job| job["waiting"]["reason"] != "cannot_start").await;
    api.wait_until(&updated, |job| job["waiting"]["reason"] != "moving").await;
    proxy.relay.hold_watches(false);
    for id in [updated, stuck, unseen] {
        let job = api.wait_for_state(&id, "succeeded").await;
        assert_eq!(job["attempts"].as_array().unwrap().len(), 1, "{job:#}");
        assert_eq!(api.full_log_text(&id).await, "ran\n");
    }
}

#[tokio::test]
async fn a_job_that_ends_while_the_watches_are_broken_is_seen_afterwards() {
    let bed = Kubernetes::new().await;
    let proxy = KubernetesProxy::replacing(&bed.kubeconfig()).await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id =
        api.submit(&bed.shell("echo up; until [ -e /tmp/end ]; do sleep 0.2; done; sleep 1; exit 3")).await;
    api.wait_for_log_text(&id, "up").await;
    proxy.relay.set(LinkState::Down);
    assert_eq!(api.wait_until(&id, |job| job["poll_error"].is_string()).await["state"], "running");

    bed.kubectl(&format!("exec {} -- touch /tmp/end", bed.name_of("pods", &id).await)).await;
    bed.kubectl(&format!("wait job -l tolvo/job={id} --for=condition=Failed --timeout=120s")).await;
    proxy.relay.set(LinkState::Up);
    assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], 3);
}

#[tokio::test]
async fn objects_that_may_not_be_watched_are_listed_and_the_check_says_so() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    withhold_optional_watches(&bed.namespace).await;
    let faults = Faults::default();
    let _gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let id = api.submit(&bed.shell("true")).await;
    for (recording, finding) in [("awaits-quota", "kueue_quota"), ("cluster-queue-stopped", "queue_inactive")]
    {
        write_workload(&bed, &id, recording).await;
        api.wait_for_finding(&id, finding).await;
    }
    bed.kubectl("create quota small --hard=requests.memory=1Mi").await;
    eventually(async || {
        ok_if(bed.kubectl("get quota small -o jsonpath={.status.used}").await, |used| !used.is_empty())
    })
    .await;
    admit(&bed, &id).await;
    api.wait_for_finding(&id, "resource_quota").await;

    let backend = faults.backend();
    let identities = [faults.last_launch().assignment.access];
    let checks =
        format!("{:?}", backend.capabilities().access_check.unwrap().check_access(&identities).await);
    for resource in ["configmaps", "events", "resourcequotas", "workloads"] {
        assert!(checks.contains(&format!("may not watch {resource}, so it lists them instead")), "{checks}");
    }
}
