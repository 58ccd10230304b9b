//! Scripts that leave the division of their tasks among nodes to the scheduler.

use tolvo_model::{AcceleratorRequest, JobSpec, Resources};

use super::*;

/// Returns the nodes, the tasks and the GPUs on each, of the script's first layouts.
fn layouts(content: &str) -> Vec<(u32, u32, u32)> {
    let spec = read(content).unwrap().spec;
    let counts = |layout: Resources| {
        (
            layout.nodes(),
            layout.tasks_per_node(),
            layout.accelerator.as_ref().map_or(0, AcceleratorRequest::count),
        )
    };
    [spec.resources.clone()].into_iter().chain(spec.alternative_layouts()).take(3).map(counts).collect()
}

#[test]
fn totals_spread_over_the_nodes_that_the_script_accepts() {
    for (directives, expected) in [
        ("-n96", &[(1, 96, 0), (2, 48, 0), (3, 32, 0)][..]),
        ("-n2", &[(1, 2, 0), (2, 1, 0)]),
        ("-N1 -n96", &[(1, 96, 0)]),
        ("-N2 -n5", &[(2, 3, 0)]),
        ("-N2-3 -n100", &[(2, 50, 0), (3, 34, 0)]),
        ("-N0-2 -n8", &[(1, 8, 0), (2, 4, 0)]),
        ("-N2-16:4 -n60", &[(2, 30, 0), (6, 10, 0), (10, 6, 0)]),
        ("-N8,2,4 -n16", &[(2, 8, 0), (4, 4, 0), (8, 2, 0)]),
        ("-N2-4", &[(2, 1, 0)]),
        ("-n10 --ntasks-per-node=4", &[(3, 4, 0)]),
        ("-n8 --gres=gpu:1", &[(1, 8, 1), (2, 4, 1), (3, 3, 1)]),
        ("-n8 --gpus-per-task=1", &[(1, 8, 8), (2, 4, 4), (3, 3, 3)]),
        ("-G8", &[(1, 1, 8), (2, 1, 4), (3, 1, 3)]),
        ("-G8 --gpus-per-task=2", &[(1, 4, 8), (2, 2, 4), (3, 2, 4)]),
        ("-G8 -n1", &[(1, 1, 8)]),
        ("-N2 -G3", &[(2, 1, 2)]),
        ("-w a,b[01-03,7]", &[(5, 1, 0)]),
        ("-w r[1-2]n[1-2] -n8", &[(4, 2, 0), (5, 2, 0), (6, 2, 0)]),
    ] {
        assert_eq!(layouts(&sbatch(directives)), expected, "{directives}");
    }
    assert_eq!(layouts(&qsub("-l procs=65")), [(1, 65, 0), (2, 33, 0), (3, 22, 0)]);
    assert_eq!(layouts(&qsub("-l nodes=1,procs=65")), [(1, 65, 0)]);
}

#[test]
fn memory_follows_the_tasks_unless_it_is_given_for_each_node() {
    let on_two_nodes =
        |content: String| read(&content).unwrap().spec.layout_on(2).memory.unwrap().to_string();
    assert_eq!(on_two_nodes(sbatch("-n8 -c2 --mem-per-cpu=1G")), "8Gi");
    assert_eq!(on_two_nodes(sbatch("-G8 --mem-per-gpu=1G")), "4Gi");
    assert_eq!(on_two_nodes(sbatch("-n8 --mem=6G")), "6Gi");
    assert_eq!(on_two_nodes(qsub("-l procs=8,mem=6gb")), "3Gi");
}

#[test]
fn a_flag_for_nodes_or_tasks_replaces_the_scripts_layout() {
    let overrides: JobSpec = serde_json::from_value(json!({"resources": {"tasks_per_node": 4}})).unwrap();
    let spec =
        read_with(Import { content: &sbatch("-N2-4 -n9 -G3"), overrides, ..Import::default() }).unwrap().spec;
    assert_eq!(
        (spec.total_tasks(), spec.total_gpus(), spec.alternative_layouts().count()),
        (None, Some(4), 0)
    );
}

#[test]
fn a_lender_gets_a_fixed_number_of_nodes() {
    let fixed = |directives| {
        let mut spec = read(&sbatch(directives)).unwrap().spec;
        spec.fix_layout(2);
        assert_eq!(spec.layout_errors(), []);
        (spec.resources.tasks_per_node(), json!(spec.native.slurm))
    };
    assert_eq!(fixed("-n96"), (48, json!({})));
    assert_eq!(fixed("-n95 -G3"), (48, json!({"ntasks": 95, "gpus": 3})));
}

#[test]
fn a_total_cannot_exceed_what_the_resources_count() {
    let converted = spec(&sbatch("-n96"));
    assert_eq!(spec(&converted.to_string()), converted);

    for (option, value) in [("ntasks", json!(97)), ("nodes", json!("2-4")), ("gpus", json!(8))] {
        let mut edited = converted.clone();
        edited["native"]["slurm"][option] = value;
        assert_messages(&errors(&edited.to_string()), &[&format!("native.slurm.{option}: may only be")]);
    }
    assert_messages(
        &errors(&spec_with_native(json!({"slurm": {"ntasks": 1}}))),
        &["only to an imported script"],
    );
}
