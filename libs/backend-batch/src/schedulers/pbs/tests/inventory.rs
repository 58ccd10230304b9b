//! Tests the discovery of a PBS server's dialect, features, pools and free capacity.

use serde_json::json;
use tolvo_model::{
    ByteSize,
    access::{AccessList, JobLimits},
};

use super::*;
use crate::{
    scheduler::SiteFeatures,
    schedulers::pbs::{detect_dialect, queue_rules, records::Record},
    testing::import_script,
};

fn describe_hardware(pool: &Pool) -> String {
    match &pool.accelerator {
        Some(accelerator) => format!("{} {accelerator}", accelerator.device.kind),
        None => "none".to_owned(),
    }
}

#[test]
fn the_servers_features_are_detected() {
    for (dialect, server, hides_jobs, keeps_history) in [
        ("torque", "qstat-Bf", true, false),
        ("openpbs", "qstat-Bf", false, true),
        ("openpbs", "history-off-qstat-Bf", false, false),
    ] {
        let features = discover(dialect, server, json!({})).unwrap().features;
        assert_eq!(
            features,
            SiteFeatures { hides_jobs, keeps_history, ..SiteFeatures::CONSERVATIVE },
            "{dialect} {server}"
        );
    }
    assert!(discover("openpbs", "server-down-pbsnodes", json!({})).is_err());
}

#[test]
fn a_qstat_that_is_missing_or_belongs_to_slurm_is_reported() {
    let error = |exit_code, stderr| detect_dialect(&reply(exit_code, "", stderr)).unwrap_err().to_string();
    assert!(error(2, "Unknown option: version\nUsage:").contains("kind = \"slurm\""));
    assert!(error(127, "bash: qstat: command not found").contains("command not found"));
}

#[test]
fn devclouds_properties_become_pools_in_both_dialects() {
    let describe = |pool: &Pool| {
        let hardware = pool.accelerator.as_ref().map(ToString::to_string).unwrap_or_default();
        let times = format!("{}/{}", pool.default_time.unwrap(), pool.max_time.unwrap());
        format!("{} {hardware} up={} {times}", pool.name, pool.nodes_up)
    };
    for dialect in DIALECTS {
        let offered: Vec<String> =
            pools(dialect, json!({})).iter().filter(|pool| !pool.by_name_only).map(describe).collect();
        assert_eq!(
            offered,
            ["arria10 fpga:arria10:1 up=0 6h/1d", "fpga_compile  up=1 6h/1d", "gpu gpu:intel:2 up=1 6h/1d"],
            "{dialect}"
        );
    }
}

#[test]
fn free_capacity_leaves_out_busy_cores_and_nodes_that_are_down() {
    for (dialect, free_millicpus) in [("torque", 5000), ("openpbs", 7000)] {
        let nodes = discover(dialect, "qstat-Bf", json!({})).unwrap().inventory.nodes;
        let free: Vec<_> = nodes.iter().map(|node| node.cpus).collect();
        assert_eq!(free, [Some(0), Some(free_millicpus)], "{dialect}");
    }
}

#[test]
fn a_pools_total_has_the_cpus_of_every_node_that_its_jobs_can_get() {
    let pools = openpbs_pools(&["mem = 8gb", "ngpus = 4;gpu_type = v100"]);
    let total_of = |name: &str| pools.iter().find(|pool| pool.name.as_str() == name).unwrap().total_cpus();
    assert_eq!(total_of("cpu"), total_of("v100").map(|one_node| 2 * one_node));
}

#[test]
fn no_hardware_is_lost_to_a_disabled_queue_a_routing_queue_or_a_shared_name() {
    let queues = "Queue: batch\n    route_destinations = gpuq\n    enabled = False\n\n\
                  Queue: gpuq\n    from_route_only = True\n";
    let node = |name, attributes| {
        format!("{name}\n     state = free\n     resources_available.ncpus = 2\n     {attributes}\n\n")
    };
    let nodes = node("a", "resources_available.gpu = True")
        + &node("b", "resources_available.ngpus = 4\n     queue = gpuq");

    let pools = openpbs_pools_from(queues, &nodes);
    let discovered: Vec<_> = pools
        .iter()
        .map(|pool| (pool.name.as_str(), pool.address.resource.as_deref(), pool.by_name_only))
        .collect();
    assert_eq!(discovered, [("gpu", None, false), ("gpu-2", Some("ngpus"), false)]);
}

#[test]
fn a_nodes_gpus_are_discovered_however_its_site_names_them() {
    for (resources, expected) in [
        ("ngpus = 4;gpu_type = v100", "gpu v100:4"),
        ("ngpus = 4;gpu_model = Tesla_V100-SXM2-32GB", "gpu v100:4"),
        ("ngpus = 2;accelerator_model = NVIDIA H100 PCIe", "gpu h100:2"),
        ("ngpus = 2;gputype = teslat4", "gpu t4:2"),
        ("ngpus = 8;features = ib,mi250x", "gpu mi250x:8"),
        ("ngpus = 1;A100 = True", "gpu a100:1"),
        ("ngpus = 7;gpu_type = a100_1g.10gb", "gpu 1g.10gb:7"),
        ("ngpus = 4;cpu_type = amd_epyc;gpu_type = l4;rack = a10", "gpu l4:4"),
        ("ngpus = 8;gpu_type = RTX6000;rack = a10", "gpu rtx6000:8"),
        ("ngpus = 4;cpu_type = intel_xeon", "gpu gpu:4"),
        ("ngpus = 8;accelerator = gaudi2", "gaudi gaudi2:8"),
        ("gpu_type = a40", "gpu a40:1"),
        ("ngpus = 0;gpu_type = none", "none"),
        ("cpu_type = amd_epyc;rack = a10", "none"),
        ("features = arria10", "fpga fpga:arria10:1"),
    ] {
        assert_eq!(describe_hardware(&openpbs_pools(&[resources])[0]), expected, "{resources}");
    }
}

#[test]
fn torques_gpus_are_named_by_a_property() {
    let nodes = "n1\n     state = free\n     np = 8\n     properties = intel_xeon,v100\n     gpus = 4\n";
    let [version, server, queues] =
        ["version-qstat", "qstat-Bf", "qstat-Qf"].map(|name| replay("torque", name));
    let discovery = Pbs::default().parse_inventory(&[version, server, queues, reply(0, nodes, "")]).unwrap();

    let pool = discovery.inventory.pools.iter().find(|pool| pool.is_default).unwrap();
    assert_eq!(pool.name.as_str(), "v100");
    assert_eq!(describe_hardware(pool), "gpu v100:4");
}

#[test]
fn if_no_declared_pool_exists_the_error_names_those_that_do() {
    let discovery = discover("torque", "qstat-Bf", json!({"typo": {}}));
    assert!(discovery.is_err_and(|error| error.to_string().contains("arria10")));
}

#[test]
fn a_queues_access_lists_and_limits_are_parsed() {
    let server = Record::parse_all(
        "Server: ",
        "Server: s\n    resources_max.nodect = 8\n    resources_max.ncpus = 512\n",
    );
    let rules = |attributes: &str| {
        let listing = format!("Queue: q\n    {}\n", attributes.replace(';', "\n    "));
        queue_rules::parse(&server[0], &Record::parse_all("Queue: ", &listing)[0])
    };
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();

    for (attributes, expected) in [
        ("acl_users = alice", AccessList::All),
        (
            "acl_user_enable = True;acl_users = alice@login1,+bob,-eve",
            AccessList::Only(names(&["alice", "bob"])),
        ),
        ("acl_user_enable = True;acl_users = -eve,-bob@login2,+", AccessList::Except(names(&["eve"]))),
    ] {
        assert_eq!(rules(attributes).users, expected, "{attributes}");
    }
    assert_eq!(
        rules("acl_group_enable = True;acl_groups = Staff").groups,
        AccessList::Only(names(&["staff"]))
    );

    let expected = JobLimits {
        nodes: Some(8),
        min_nodes: Some(2),
        cpus: Some(64),
        memory: Some(ByteSize::from_gib(100)),
        gpus: Some(4),
        ..JobLimits::default()
    };
    let limits =
        "resources_min.nodect = 2;resources_max.ncpus = 64;resources_max.mem = 100gb;resources_max.ngpus = 4";
    assert_eq!(rules(limits).limits, expected);
}

#[test]
fn other_queues_are_offered_if_the_default_one_is_not_for_everybody() {
    let queues =
        "Queue: batch\n    acl_user_enable = True\n    acl_users = bob\n\nQueue: other\n    enabled = True\n";
    let pools = openpbs_pools_from(queues, "a\n     state = free\n     resources_available.ncpus = 2\n");
    assert_eq!(pools.iter().map(|pool| pool.by_name_only).collect::<Vec<_>>(), [false, false]);
}

#[test]
fn a_job_fits_any_shape_of_node_in_its_pool() {
    let pools = openpbs_pools(&["ngpus = 8;mem = 256gb", "ngpus = 4;mem = 1024gb"]);
    let resources = json!({"accelerator": {"count": 1}, "memory": "600Gi"});
    let granted = launch(pools, json!({"resources": resources})).assignment.granted;
    assert_eq!((granted.cpus.unwrap().rounded_up(), granted.memory), (2, Some(ByteSize::from_gib(600))));
}

#[test]
fn a_scripts_chunks_may_share_the_nodes_of_its_gpu_type() {
    let pools = openpbs_pools(&["ngpus = 4;gpu_type = v100"]);
    assert_eq!(describe_hardware(&pools[0]), "gpu v100:4");

    for (select, chunks) in [("1:ncpus=4:ngpus=1:gpu_type=v100", 1), ("4:ncpus=2:ngpus=1:gpu_type=v100", 4)] {
        let script = import_script(&format!("#PBS -l select={select}"));
        let assignment = route(ClusterKind::Pbs, pools.clone(), script).assignment;
        assert_eq!((assignment.pool.as_str(), assignment.granted.nodes), ("v100", chunks));
    }
}
