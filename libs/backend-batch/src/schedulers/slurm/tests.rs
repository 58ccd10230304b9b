//! Tests the discovery of pools and rules from the output of Slurm's commands, and the routing of jobs to those pools.

use serde_json::{Value, json};
use tolvo_backend::ClusterError;
use tolvo_model::{ByteSize, ClusterKind, Cpus, access::AccessList, cluster::Inventory, pool::Pool};

use super::{Slurm, submit};
use crate::{
    scheduler::Scheduler,
    testing::{import_script, reply, route},
};

const CONFIG: &str = "SelectTypeParameters = CR_CORE_MEMORY\nPreemptType = preempt/partition_prio\n";

fn inventory(sinfo: &str, partitions: &str, declared_pools: Value) -> Result<Inventory, ClusterError> {
    let slurm = Slurm::new(serde_json::from_value(declared_pools).unwrap());
    let answer = |name| match name {
        "nodes" => sinfo,
        "config" => CONFIG,
        "partitions" => partitions,
        _ => "",
    };
    let replies: Vec<_> =
        slurm.inventory_queries().iter().map(|query| reply(0, answer(query.name), "")).collect();
    Ok(slurm.parse_inventory(&replies)?.inventory)
}

fn discover_from(sinfo: &str) -> Vec<Pool> {
    inventory(sinfo, "", json!({})).unwrap().pools
}

/// The line of `sinfo` for an idle node with 32 CPUs.
fn node(name: &str, partition: &str, gres: &str, features: &str) -> String {
    format!("{name}|{partition}|up|idle|1-00:00:00|n/a|0/32/0/32|1:32:1|256000|0|{gres}|(null)|{features}|\n")
}

/// Describes each offered pool by its name, its device, the features that it needs and its number of nodes.
fn describe_models(pools: &[Pool]) -> Vec<String> {
    let describe_pool = |pool: &Pool| {
        let device = pool.accelerator.as_ref().map_or("-".to_owned(), |devices| devices.device.to_string());
        format!("{} {device} [{}] {}", pool.name, pool.address.features.join(","), pool.nodes)
    };
    pools.iter().filter(|pool| !pool.by_name_only).map(describe_pool).collect()
}

/// The lines of `sinfo` for one node that has a whole GPU and three sizes of MIG slice, with a partition for each.
fn dgx_nodes() -> String {
    let line = |partition| {
        format!(
            "dgx|{partition}|up|mixed|1-00:00:00|n/a|0/64/0/64|1:32:2|262144|0|\
                 gpu:1g.10gb:10,gpu:2g.20gb:4,gpu:3g.40gb:1,gpu:a100:1|\
                 gpu:1g.10gb:1(IDX:0),gpu:2g.20gb:0(IDX:N/A),gpu:3g.40gb:1(IDX:14),gpu:a100:0(IDX:N/A)|(null)|\n"
        )
    };
    ["cpu*", "prod10", "prod20", "prod40", "prod80"].map(line).concat()
}

/// Describes the pools that a job can get without naming them.
fn describe(pools: &[Pool]) -> Vec<String> {
    let describe_pool = |pool: &Pool| {
        let gres = pool.address.resource.as_deref().unwrap_or("-");
        format!("{} {gres} up={}/{}", pool.name, pool.nodes_up, pool.nodes)
    };
    pools.iter().filter(|pool| !pool.by_name_only).map(describe_pool).collect()
}

#[test]
fn a_partition_for_each_slice_size_gives_a_pool_for_each() {
    let pools = discover_from(&dgx_nodes());
    assert_eq!(
        describe(&pools),
        [
            "cpu - up=1/1",
            "prod10 gpu:1g.10gb up=1/1",
            "prod20 gpu:2g.20gb up=1/1",
            "prod40 gpu:3g.40gb up=1/1",
            "prod80 gpu:a100 up=1/1",
        ]
    );

    let slices = pools.iter().find(|pool| pool.name.as_str() == "prod10").unwrap();
    assert_eq!(slices.accelerator.as_ref().unwrap().device.model, "a100".parse().ok());
    assert_eq!((slices.accelerated_permille, slices.cpu_step), (357, Cpus::whole(2)));
    assert!(pools.iter().any(|pool| pool.name.as_str() == "prod10:a100" && pool.by_name_only));
}

#[test]
fn a_mixed_partition_gives_a_pool_for_each_type_of_node() {
    let pools = discover_from(
        "n1|all*|up|idle~|infinite|n/a|0/32/0/32|2:16:2|64000|0|(null)|(null)|(null)|\n\
             n2|all*|up|drained|infinite|n/a|0/32/0/32|2:16:2|64000|0|gpu:v100:4(S:0-1)|gpu:v100:0(IDX:N/A)|(null)|\n\
             n3|all*|up|idle*|infinite|n/a|0/32/0/32|2:16:2|64000|0|gpu:gaudi2:8|gpu:gaudi2:0|(null)|\n",
    );
    assert_eq!(
        describe(&pools),
        ["all - up=1/3", "all:gaudi2 gpu:gaudi2 up=0/1", "all:v100 gpu:v100 up=0/1"]
    );
    assert_eq!((pools[0].accelerated_permille, pools[0].cpu_step), (0, Cpus::ONE));
}

#[test]
fn a_pools_sizes_are_those_of_the_nodes_with_the_most_devices() {
    let pools = discover_from(
        "n1|gpu|up|idle|infinite|n/a|0/32/0/32|2:16:1|512000|0|gpu:8|gpu:0|(null)|\n\
             n2|gpu|up|idle|infinite|n/a|0/64/0/64|2:32:1|999000|0|gpu:4|gpu:0|(null)|\n",
    );
    assert_eq!(pools[0].cpus_per_node, Some(Cpus::whole(32)));
    assert_eq!(pools[0].memory_per_node, Some(ByteSize::from_mib(512_000)));
}

#[test]
fn a_script_gets_the_partition_and_the_gres_type_that_sbatch_would_use() {
    let node = |name, partition, gres| {
        format!("{name}|{partition}|up|idle|infinite|n/a|0/32/0/32|1:32:1|256000|0|{gres}|(null)|(null)|\n")
    };
    let sinfo = [
        node("dgx", "main*", "gpu:1g.10gb:10,gpu:a100:1"),
        node("dgx", "prod80", "gpu:1g.10gb:10,gpu:a100:1"),
        node("a40", "cards", "gpu:a100-40gb:4"),
        node("a80", "cards", "gpu:a100:4"),
    ];
    let pools = discover_from(&sinfo.concat());

    for (directives, expected) in [
        ("-p cards --gres=gpu:a100:1", ["--partition=cards", "--gres=gpu:a100:1"]),
        ("-p cards --gres=gpu:a100-40gb:1", ["--partition=cards", "--gres=gpu:a100-40gb:1"]),
        ("-p cards --gpus=a100:2", ["--partition=cards", "--gpus=a100:2"]),
        ("-p cards --gres=gpu:1", ["--partition=cards", "--gres=gpu:1"]),
        ("--gres=gpu:1 --time=10", ["--partition=main", "--gres=gpu:1"]),
        ("--gpus-per-node=2", ["--partition=main", "--gpus-per-node=2"]),
        ("--gres=gpu:a100:1", ["--partition=main", "--gres=gpu:a100:1"]),
    ] {
        let spec = import_script(&format!("#SBATCH {directives}"));
        let mut options = submit::options(&route(ClusterKind::Slurm, pools.clone(), spec));
        options.retain(|option| option.starts_with("--partition") || option.starts_with("--g"));
        assert_eq!(options, expected, "{directives}");
    }
}

#[test]
fn declared_pools_replace_and_override_the_discovered_ones() {
    let apply = |declared| inventory(&dgx_nodes(), "", declared).map(|inventory| inventory.pools);
    let declared = json!({
        "prod80": {"accelerator": {"kind": "gpu", "memory": "80Gi"}},
        "small": {"queue": "cpu", "accelerator": {"kind": "gpu", "mig": "2g.20gb"}},
        "typo": {},
    });

    let pools = apply(declared).unwrap();
    assert_eq!(describe(&pools), ["prod80 gpu:a100 up=1/1", "small gpu:2g.20gb up=1/1"]);
    assert_eq!(pools[0].accelerator.as_ref().unwrap().device.memory, Some(ByteSize::from_gib(80)));
    assert!(apply(json!({"typo": {}})).is_err());
}

#[test]
fn features_name_the_models_of_an_untyped_gres() {
    let sinfo = [
        node("c1", "cpu", "(null)", "a10"),
        node("g1", "mixed", "gpu:4", "ib,v100,a10"),
        node("g2", "mixed", "gpu:4", "ib,a100,A100_80GB"),
        node("g3", "mixed", "gpu:4", "a10"),
        node("g4", "mixed", "gpu:4", "h100,t4"),
        node("g5", "same", "gpu:4", "h100"),
        node("g6", "tesla", "gpu:tesla:2", "v100"),
        node("g7", "typed", "gpu:l4:2", "v100"),
    ];
    assert_eq!(
        describe_models(&discover_from(&sinfo.concat())),
        [
            "cpu - [] 1",
            "mixed gpu [] 4",
            "mixed:A100_80GB a100 [A100_80GB] 1",
            "mixed:v100 v100 [v100] 1",
            "same h100 [h100] 1",
            "tesla tesla [] 1",
            "tesla:v100 v100 [v100] 1",
            "typed l4 [] 1",
        ]
    );
}

#[test]
fn a_declared_model_gets_only_nodes_that_can_have_it() {
    let sinfo = [
        node("g1", "mixed", "gpu:4", "v100,ib"),
        node("g2", "mixed", "gpu:4", "nvidia_a100,ib"),
        node("g3", "mixed", "gpu:4", "RTX2080"),
        node("g4", "mixed", "gpu:4", "ampere"),
        node("g1", "volta", "gpu:4", "v100,ib"),
        node("g5", "typed", "gpu:v100:4", "(null)"),
        node("g6", "silent", "gpu:4", "(null)"),
    ];
    let declare = |queue: &str, model: &str, mut settings: Value| {
        settings["queue"] = json!(queue);
        settings["accelerator"] = json!({"kind": "gpu", "model": model});
        let pools = inventory(&sinfo.concat(), "", json!({"p": settings})).ok()?.pools;
        describe_models(&pools).pop()
    };

    for (queue, model, settings, expected) in [
        ("mixed", "a100", json!({}), Some("p a100 [nvidia_a100] 1")),
        ("mixed", "a100", json!({"resource": "gpu"}), Some("p a100 [nvidia_a100] 1")),
        ("mixed", "a100", json!({"features": ["ampere"]}), Some("p a100 [ampere] 1")),
        ("mixed", "rtx2080", json!({}), Some("p rtx2080 [RTX2080] 1")),
        ("silent", "a100", json!({}), Some("p a100 [] 1")),
        ("mixed", "h100", json!({}), None),
        ("mixed", "a100", json!({"features": ["missing"]}), None),
        ("volta", "a100", json!({}), None),
        ("typed", "a100", json!({}), None),
    ] {
        assert_eq!(declare(queue, model, settings).as_deref(), expected, "{model} in {queue}");
    }
}

#[test]
fn a_type_stays_offered_if_its_own_partition_is_not_for_everybody() {
    let sinfo = |own_partition: &str| {
        let own = node("g1", "own", "gpu:a100:4", "").replace("1-00:00:00", own_partition);
        [node("g1", "gpu", "gpu:a100:4", ""), node("g2", "gpu", "gpu:v100:4", ""), own].concat()
    };
    for (time_limit, parameters, declared, is_offered) in [
        ("1-00:00:00", "", json!({}), false),
        ("30:00", "", json!({}), true),
        ("1-00:00:00", "AllowAccounts=astro", json!({}), true),
        ("1-00:00:00", "Hidden=YES", json!({}), true),
        ("1-00:00:00", "PriorityTier=0 PreemptMode=CANCEL", json!({}), true),
        ("1-00:00:00", "", json!({"own": {"opt_in": true}}), true),
    ] {
        let pools = inventory(&sinfo(time_limit), &format!("PartitionName=own {parameters}"), declared)
            .unwrap()
            .pools;
        let shared = pools.iter().find(|pool| pool.name.as_str() == "gpu:a100").unwrap();
        assert_eq!(!shared.by_name_only, is_offered, "{time_limit} {parameters}");
    }
}

#[test]
fn opting_a_partition_in_covers_all_its_pools_and_hides_no_other() {
    let sinfo = [
        node("c1", "cpu", "(null)", ""),
        node("c1", "debug", "(null)", ""),
        node("g1", "debug", "gpu:4", ""),
    ];
    let pools = inventory(&sinfo.concat(), "", json!({"debug": {"opt_in": true}})).unwrap().pools;
    let opt_in: Vec<_> = pools.iter().map(|pool| (pool.name.as_str(), pool.opt_in)).collect();
    assert_eq!(opt_in, [("cpu", None), ("debug", Some(true)), ("debug:gpu", Some(true))]);
}

#[test]
fn a_partitions_rules_are_read() {
    let sinfo = ["high", "low", "safe"].map(|partition| node("n1", partition, "(null)", "")).concat()
        + &node("n2", "alone", "(null)", "");
    let partitions = "PartitionName=high AllowGroups=Staff AllowAccounts=ALL DenyQos=free QoS=N/A PriorityTier=9 \
                      PreemptMode=REQUEUE MaxNodes=UNLIMITED MinNodes=0 MaxMemPerNode=UNLIMITED\n\
                      PartitionName=low AllowAccounts=a,b QoS=part PreemptMode=GANG,SUSPEND MaxNodes=2 MaxMemPerCPU=500\n\
                      PartitionName=safe PreemptMode=OFF RootOnly=YES ReqResv=YES\n\
                      PartitionName=alone PreemptMode=REQUEUE\n";
    let access = inventory(&sinfo, partitions, json!({})).unwrap().access;
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();

    let preemptible: Vec<_> = access.queues.keys().filter(|name| access.is_preemptible(name)).collect();
    assert_eq!(preemptible, ["low"]);

    let [high, low, safe] = ["high", "low", "safe"].map(|name| &access.queues[name]);
    assert_eq!(
        (&high.groups, &high.qos),
        (&AccessList::Only(names(&["staff"])), &AccessList::Except(names(&["free"])))
    );
    assert!(high.accounts.admits_all() && high.partition_qos.is_none() && high.limits.is_unlimited());
    assert_eq!(
        (&low.accounts, low.partition_qos.as_deref()),
        (&AccessList::Only(names(&["a", "b"])), Some("part"))
    );
    assert_eq!((low.limits.nodes, low.limits.memory_per_cpu), (Some(2), Some(ByteSize::from_mib(500))));
    assert!(safe.needs_reservation && !safe.users.admits(["alice"]));
}

#[test]
fn memory_is_sent_only_as_far_as_the_site_tracks_it() {
    for (real_memory, parameters, requested, expected) in [
        ("256000", "", None, Some("--mem=2048M")),
        ("256000", "OverSubscribe=EXCLUSIVE", None, Some("--mem=0")),
        ("256000", "OverSubscribe=EXCLUSIVE", Some("8Gi"), Some("--mem=8192M")),
        ("256000", "SelectTypeParameters=CR_CORE", None, None),
        ("256000", "SelectTypeParameters=CR_CORE", Some("8Gi"), Some("--mem=8192M")),
        ("1", "SelectTypeParameters=CR_CORE", Some("8Gi"), None),
        ("1", "", None, None),
        ("1", "DefMemPerCPU=1024", Some("8Gi"), Some("--mem=0")),
    ] {
        let sinfo = node("n1", "p", "(null)", "").replace("256000", real_memory);
        let pools = inventory(&sinfo, &format!("PartitionName=p {parameters}"), json!({})).unwrap().pools;
        let spec = serde_json::from_value(json!({"resources": {"memory": requested}})).unwrap();

        let options = submit::options(&route(ClusterKind::Slurm, pools, spec));
        let sent = options.iter().find(|option| option.starts_with("--mem"));
        assert_eq!(sent.map(String::as_str), expected, "{real_memory} {parameters} {requested:?}");
    }
}

#[test]
fn a_pools_feature_is_added_to_the_jobs_constraint() {
    let pools =
        discover_from(&(node("g1", "gpu", "gpu:4", "a100,ib,eth") + &node("g2", "gpu", "gpu:4", "v100,ib")));
    let sent = |spec| {
        let options = submit::options(&route(ClusterKind::Slurm, pools.clone(), spec));
        options.iter().find_map(|option| option.strip_prefix("--constraint=").map(String::from))
    };

    for (directives, expected) in [
        ("--gres=gpu:a100:1", Some("a100")),
        ("--gres=gpu:a100:1 -C ib", Some("ib&a100")),
        ("--gres=gpu:a100:1 -C a100&ib", Some("a100&ib")),
        ("--gres=gpu:a100:1 -C v100|a100", Some("v100|a100&a100")),
        ("--gres=gpu:a100:1 -C [ib|eth]", Some("[ib|eth]&a100")),
        ("--gres=gpu:1 -C ib", Some("ib")),
        ("--gres=gpu:1", None),
    ] {
        assert_eq!(
            sent(import_script(&format!("#SBATCH {directives}"))).as_deref(),
            expected,
            "{directives}"
        );
    }
}
