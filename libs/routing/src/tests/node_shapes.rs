//! How a job is fitted to a pool whose nodes differ, and to the limits of its partition.

use serde_json::{Value, json};
use tolvo_model::{
    ByteSize, ClusterKind, Cpus,
    access::{JobLimits, QueueRules, SiteAccess},
    pool::{NodeShape, NodeSize, Pool},
    site_options::SiteOptions,
};

use super::{
    jobs::{sbatch, with_field},
    world::{World, pool},
};

/// A Slurm cluster with the partition `p`. Each node is given by its GPUs, CPUs, gibibytes and one feature.
fn world_with(nodes: &[(u32, u32, u64, &str)]) -> World {
    let shapes = NodeShape::group(nodes.iter().map(|&(devices, cpus, memory, feature)| {
        let size = NodeSize { devices, cpus: Cpus::whole(cpus), memory: Some(ByteSize::from_gib(memory)) };
        (size, [feature.to_owned()].into())
    }));
    let sized = pool("p", json!({"accelerator": {"kind": "gpu"}, "nodes": nodes.len()}))
        .with_node_size(shapes[0].size);
    let mut partition = Pool { shapes, is_default: true, ..sized };
    partition.address.queue = Some("p".into());

    let mut world = World::empty();
    world.add_cluster("hpc", ClusterKind::Slurm, vec![partition]);
    world
}

fn uneven() -> World {
    world_with(&[(8, 32, 256, "small"), (4, 96, 1024, "large")])
}

fn limit(world: &mut World, limits: JobLimits) {
    let queues = [("p".to_owned(), QueueRules { limits, ..QueueRules::default() })].into();
    world.inventory("hpc").access = SiteAccess { queues, ..SiteAccess::default() }.into();
}

fn job(resources: Value) -> Value {
    json!({"resources": resources})
}

/// Returns what the job is granted, as `NODES x CPUS MEMORY`.
fn granted(world: &World, job: Value) -> String {
    let granted = world.assignment(job).granted;
    format!("{} x {} {}", granted.nodes, granted.cpus.unwrap(), granted.memory.unwrap())
}

#[test]
fn a_sites_constraint_never_takes_away_the_hardware_that_a_job_asks_for() {
    let mut world = world_with(&[(4, 32, 256, "a100"), (4, 32, 256, "v100"), (4, 32, 512, "bigmem")]);
    for shape in &mut world.pools("hpc")[0].shapes {
        shape.features.insert("gpu".to_owned());
    }

    for (of_site, of_job, sent) in [
        ("gpu", "a100", "a100&gpu"),
        ("gpu", "bigmem", "bigmem&gpu"),
        ("gpu", "a100|v100", "a100|v100&gpu"),
        ("gpu|knl", "a100", "a100&(gpu|knl)"),
    ] {
        world.policy("hpc").site_options = SiteOptions::setting("constraint", of_site);
        let job = sbatch(&format!("-D/a -C {of_job}"));
        assert_eq!(world.assignment(job.clone()).site_options, SiteOptions::setting("constraint", sent));
        assert_eq!(world.warnings(job), "");
    }

    world.policy("hpc").site_options = SiteOptions::setting("constraint", "v100");
    assert!(world.is_refused(sbatch("-C a100")));
}

#[test]
fn a_pool_counts_the_cpus_of_each_of_its_nodes() {
    assert_eq!(uneven().pools("hpc")[0].total_cpus(), Some(128));
}

#[test]
fn a_default_share_fits_as_many_nodes_as_it_can() {
    let world = uneven();
    assert_eq!(granted(&world, job(json!({"accelerator": {"count": 1}}))), "1 x 4 32Gi");
    assert_eq!(granted(&world, job(json!({"accelerator": {"count": 4}, "nodes": 2}))), "2 x 16 128Gi");
    assert_eq!(granted(&world, job(json!({"accelerator": {"count": 1}, "memory": "600Gi"}))), "1 x 24 600Gi");

    let crossed = world_with(&[(4, 64, 128, "a"), (4, 16, 512, "b")]);
    assert_eq!(granted(&crossed, job(json!({"accelerator": {"count": 4}}))), "1 x 64 128Gi");
}

#[test]
fn a_request_must_fit_one_shape_whole_and_enough_nodes() {
    let world = uneven();
    let refusal = |resources| world.refusal(job(resources));
    assert!(
        refusal(json!({"accelerator": {"count": 8}, "memory": "600Gi"}))
            .contains("a node has 256Gi of memory")
    );
    assert!(refusal(json!({"memory": "600Gi", "nodes": 2})).contains("1 node that the job can use"));
    assert!(refusal(json!({"accelerator": {"count": 9}})).contains("a node has 8 devices"));
}

#[test]
fn a_constraint_narrows_the_nodes_unless_only_the_scheduler_can_read_it() {
    let world = uneven();
    let constrained = |count: u32, constraint: &str| {
        let native = json!({"slurm": {"constraint": constraint}});
        with_field(job(json!({"accelerator": {"count": count}})), "native", native)
    };
    assert_eq!(granted(&world, constrained(1, "large")), "1 x 24 256Gi");
    assert_eq!(granted(&world, constrained(1, "[small|large]")), "1 x 4 32Gi");
    assert!(world.refusal(constrained(1, "small&large")).contains("satisfies the constraint"));
    assert!(world.refusal(constrained(8, "large")).contains("has 8 devices"));
}

#[test]
fn a_job_on_a_whole_node_gets_all_its_memory_and_counts_the_most_devices_that_it_could_get() {
    let mut world = uneven();
    let partition = &mut world.pools("hpc")[0];
    partition.is_exclusive = true;
    partition.cpu_step = Cpus::whole(32);

    let one_gpu = || job(json!({"accelerator": {"count": 1}}));
    let assignment = world.assignment(one_gpu());
    assert!(assignment.address.takes_all_memory);
    assert_eq!(assignment.granted.accelerator.unwrap().count, 8);
    assert_eq!(granted(&world, one_gpu()), "1 x 32 256Gi");

    limit(&mut world, JobLimits { memory_per_node: Some(ByteSize::from_gib(200)), ..JobLimits::default() });
    assert!(!world.assignment(one_gpu()).address.takes_all_memory);
    assert_eq!(granted(&world, one_gpu()), "1 x 32 200Gi");
}

#[test]
fn defaults_stay_within_a_partitions_limits_and_requests_beyond_them_are_refused() {
    let mut world = world_with(&[(4, 64, 512, "a"); 3]);
    let two_gpus = || job(json!({"accelerator": {"count": 2}}));

    let memory_per_node = Some(ByteSize::from_gib(100));
    limit(&mut world, JobLimits { memory_per_node, cpus: Some(8), nodes: Some(2), ..JobLimits::default() });
    assert_eq!(granted(&world, two_gpus()), "1 x 8 100Gi");
    for (resources, limited) in [
        (json!({"memory": "101Gi"}), "memory on each node to 100Gi"),
        (json!({"cpus_per_task": 5, "nodes": 2}), "CPUs on each node to 4"),
        (json!({"nodes": 3}), "nodes to 2"),
    ] {
        assert!(world.refusal(job(resources)).contains(limited), "{limited}");
    }

    limit(&mut world, JobLimits { memory_per_cpu: Some(ByteSize::from_gib(1)), ..JobLimits::default() });
    assert_eq!(granted(&world, two_gpus()), "1 x 32 32Gi");
    let needs_more_cpus = || job(json!({"cpus_per_task": 1, "memory": "5Gi"}));
    assert_eq!(granted(&world, needs_more_cpus()), "1 x 5 5Gi");
    assert!(world.warnings(needs_more_cpus()).contains("each CPU comes with at most 1Gi"));
}

#[test]
fn a_script_that_leaves_its_nodes_open_gets_the_fewest_that_hold_it() {
    let world = world_with(&[(4, 64, 512, "a"); 4]);
    for (options, expected) in [
        ("-n 64 --mem-per-cpu=1G", "1 x 64 64Gi"),
        ("-n 96 --mem-per-cpu=1G", "2 x 48 48Gi"),
        ("-n 130 --mem-per-cpu=1G", "3 x 44 44Gi"),
        ("-n 96 -N 3-4 --mem-per-cpu=1G", "3 x 32 32Gi"),
        ("-n 16 --mem-per-cpu=64G", "2 x 8 512Gi"),
        ("-n 2 --gpus=8 --mem=1G", "2 x 1 1Gi"),
    ] {
        assert_eq!(granted(&world, sbatch(options)), expected, "{options}");
    }
    assert!(world.is_refused(sbatch("-n 96 -N 1")));
    assert!(world.is_refused(sbatch("-n 257")));
}
