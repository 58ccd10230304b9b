//! Jobs that were imported from a scheduler's own file.

use serde_json::json;
use tolvo_model::{
    AcceleratorKind, ByteSize, ClusterKind, Device,
    identity::RunAs,
    policy::{IdentityMapping, ObjectKind},
    pool::{Pool, SchedulerDefaults},
    record::Assignment,
};

use super::{
    jobs::{manifest, requesting, sbatch},
    world::{World, dgx_pool, pool},
};
use crate::NoFit;

#[test]
fn a_file_keeps_its_schedulers_defaults() {
    let mut world = World::new();
    let granted = |world: &World, job| json!(world.assignment(job).granted);
    assert_eq!(granted(&world, manifest("", "")), json!({"nodes": 1}));

    let init_containers = "initContainers: [{name: a, restartPolicy: Always, resources: {limits: {cpu: 1}}}, {name: b, resources: {requests: {cpu: 2, memory: 1Gi}}}]";
    assert_eq!(
        granted(&world, manifest("", init_containers)),
        json!({"nodes": 1, "cpus": 3, "memory": "1Gi"})
    );
    assert_eq!(
        granted(&world, sbatch("-t 2:30")),
        json!({"nodes": 1, "cpus": 2, "memory": "256Gi", "time": "3m"})
    );

    world.pools("dgx")[1].scheduler_defaults = SchedulerDefaults {
        memory_per_cpu: Some(ByteSize::from_gib(1)),
        cpus_per_device: Some(3),
        ..Default::default()
    };
    let slices = granted(&world, sbatch("--gres=gpu:1g.10gb:3"));
    assert_eq!((&slices["cpus"], &slices["memory"]), (&json!(10), &json!("10Gi")));
}

#[test]
fn an_untyped_gpu_means_the_partitions_primary_device() {
    let mut world = World::new();
    let mut named_only =
        Pool { name: "prod80:1g.10gb".parse().unwrap(), by_name_only: true, ..world.pools("dgx")[1].clone() };
    named_only.address.queue = Some("prod80".to_owned());
    world.pools("dgx").push(named_only);
    for (options, pool) in [
        ("-p prod10 -G1", "prod10"),
        ("-p prod80 -G1", "prod80"),
        ("-G1", "prod80"),
        ("-p prod80 -G1g.10gb:1", "prod80:1g.10gb"),
        ("-p no,prod40", "prod40"),
    ] {
        assert_eq!(world.chosen_pool(sbatch(options)), format!("dgx/{pool}"), "{options}");
    }
    let either =
        json!({"resources": {"accelerator": {"min_memory": "8Gi"}}, "placement": {"queue": "prod80"}});
    assert_eq!(world.chosen_pool(either), "dgx/prod80");
}

/// Creates the cluster `hpc`, with one pool for each partition and GRES type. The default partition is `main`.
fn with_gpu_types(types: &[(&str, &str)]) -> World {
    let mut world = World::with_dgx_clusters(&[]);
    let pools = types.iter().map(|(partition, gres_type)| {
        let device = Device::from_site_name(AcceleratorKind::Gpu, gres_type);
        let accelerator = json!({"kind": "gpu", "model": device.model, "mig": device.mig});
        let mut pool = dgx_pool(&format!("{partition}:{gres_type}"), accelerator, 1000);
        pool.is_default = *partition == "main";
        pool.address.queue = Some((*partition).to_owned());
        pool.address.resource = Some(format!("gpu:{gres_type}"));
        pool.address.has_mixed_devices = types.iter().filter(|(other, _)| other == partition).count() > 1;
        pool
    });
    world.add_cluster("hpc", ClusterKind::Slurm, pools.collect());
    world
}

#[test]
fn a_script_keeps_to_the_default_partition_even_if_another_is_idle() {
    let mut world = with_gpu_types(&[("idle", "a100"), ("main", "mi210")]);
    world.pools("hpc")[1].nodes_up = 0;
    assert_eq!(world.chosen_pool(sbatch("-G1")), "hpc/main:mi210");
    assert_eq!(world.warnings(sbatch("-D/a -c2 -G1")), "");
    assert_eq!(world.chosen_pool(requesting(json!({"kind": "gpu"}))), "hpc/idle:a100");
}

#[test]
fn a_script_that_sbatch_would_refuse_is_told_what_it_gets_instead() {
    let world = with_gpu_types(&[("cards", "nvidia_a100"), ("main", "v100")]);
    assert_eq!(world.chosen_pool(sbatch("-G a100:1")), "hpc/cards:nvidia_a100");

    let warnings = world.warnings(sbatch("-G a100:1"));
    assert!(warnings.contains("such as `cards`") && warnings.contains("no device type `a100`"), "{warnings}");
    assert!(world.is_refused(sbatch("-G nvidia:1")));
}

#[test]
fn an_untyped_request_is_not_reported_as_one_type_and_stays_within_the_grant() {
    let mut world = with_gpu_types(&[("main", "1g.10gb"), ("main", "a100")]);
    let request = |world: &World| {
        let Assignment { address, granted, .. } = world.assignment(sbatch("-G1"));
        (address.resource.unwrap(), granted.accelerator.unwrap().to_string())
    };
    assert_eq!(request(&world), ("gpu".into(), "gpu:1".into()));

    world.grant("hpc").pools = Some(vec!["main:1g.10gb".parse().unwrap()]);
    assert_eq!(request(&world), ("gpu:1g.10gb".into(), "1g.10gb:1".into()));
    assert!(world.warnings(sbatch("-G1")).contains("grant lists its pools"));
}

#[test]
fn a_named_pool_adds_its_type_only_if_nothing_else_leads_there() {
    let mut world = with_gpu_types(&[("main", "v100"), ("main", "a100"), ("cards", "h100")]);
    world.pools("hpc")[0].name = "main".parse().unwrap();

    for (pool, resource) in [("cards:h100", "gpu"), ("main", "gpu"), ("main:a100", "gpu:a100")] {
        let mut job = sbatch("-D/a -G1");
        job["placement"]["pools"] = json!([pool]);
        assert_eq!(world.assignment(job.clone()).address.resource.unwrap(), resource, "{pool}");
        assert_eq!(world.warnings(job).contains("only the type leads"), resource != "gpu", "{pool}");
    }
}

#[test]
fn a_script_needs_one_site() {
    let mut world = World::new();
    assert!(world.warnings(sbatch("-J a")).contains("the `workdir` field"));
    assert_eq!(world.warnings(sbatch("-D /repo")), "");

    world.add_cluster("plain", ClusterKind::Slurm, vec![pool("batch", json!({}))]);
    assert!(world.refusal(sbatch("-J a")).contains("fits several (dgx, plain)"));
}

#[test]
fn a_scripts_account_counts_only_where_the_site_and_the_grant_leave_that_open() {
    let mut world = World::new();
    for (granted, is_allowed, billed) in
        [(None, false, None), (None, true, Some("mine")), (Some("lab"), true, Some("lab"))]
    {
        let access = |account: Option<&str>| RunAs::Unix {
            user: "ada".parse().unwrap(),
            account: account.map(String::from),
        };
        world.grant("dgx").identity = IdentityMapping::Shared(access(granted));
        world.policy("dgx").allowed = is_allowed.then_some("account").into_iter().collect();
        assert_eq!(world.assignment(sbatch("-A mine")).access, access(billed));
        assert_eq!(
            world.warnings(sbatch("-A mine")).contains("`account` is left out"),
            billed != Some("mine")
        );
        let written_by_hand = world.fits(json!({"native": {"slurm": {"account": "mine"}}}));
        assert_eq!(matches!(written_by_hand, Err(NoFit::Never(_))), billed != Some("mine"));
    }
}

#[test]
fn a_manifest_stays_inside_its_grant() {
    let mut world = World::new();
    let grant = world.grant("eks");
    grant.identity = IdentityMapping::Shared(RunAs::Namespace { namespace: "ours".into(), queue: None });
    grant.objects.insert(ObjectKind::Secret, ["hf-*", "tolvo*"].into_iter().collect());
    let secret = |name| manifest("namespace: ours", &format!("imagePullSecrets: [{{name: {name}}}]"));
    assert_eq!(world.chosen_pool(secret("hf-token")), "eks/gaudi");

    for name in ["database", "tolvo-0000000000000001-0000000-0"] {
        assert!(
            world.refusal(secret(name)).contains(&format!("the Secret `{name}` is not in the job's file"))
        );
    }
    assert_eq!(world.assignment(manifest("namespace: theirs", "")).access.namespace(), Some("ours"));
    let written_by_hand = json!({"image": "a", "native": {"kubernetes": {"namespace": "theirs"}}});
    assert!(world.refusal(written_by_hand).contains("is `ours`, not `theirs`"));

    world.policy("eks").allowed = ["namespace:th*", "host_path:/data/*"].into_iter().collect();
    assert_eq!(
        world.assignment(manifest("namespace: theirs", "")).access,
        RunAs::Namespace { namespace: "theirs".into(), queue: None }
    );

    let mount =
        |path| world.fits(manifest("", &format!("volumes: [{{name: a, hostPath: {{path: {path}}}}}]")));
    assert!(matches!((mount("/data/sets"), mount("/etc")), (Ok(_), Err(NoFit::Never(_)))));
}
