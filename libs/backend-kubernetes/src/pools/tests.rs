//! Tests of the pools that nodes and settings give.

use kube::ResourceExt;
use serde_json::{Value, json};
use tolvo_formats::kubernetes::PRODUCT_LABEL;
use tolvo_model::{ByteSize, Cpus};

use super::*;

const KARPENTER_LABEL: &str = "karpenter.k8s.aws/instance-gpu-name";
const A100: &str = "NVIDIA-A100-SXM4-80GB";

fn node(product: Option<&str>, resource: &str, ready: bool) -> Node {
    let labels: BTreeMap<_, _> = product.map(|product| (PRODUCT_LABEL, product)).into_iter().collect();
    let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
    let status = json!({"allocatable": {"cpu": "9500m", "memory": "104857600Ki", resource: "4"}, "conditions": conditions});
    serde_json::from_value(json!({"metadata": {"labels": labels}, "status": status})).unwrap()
}

fn inventory_on_day(
    settings: Value,
    nodes: Option<&[Node]>,
    previous: Option<&Inventory>,
    day: i64,
) -> Inventory {
    let now = Timestamp::from_second(day * 86_400).unwrap();
    Inventory::declared(
        current_pools(&serde_json::from_value(settings).unwrap(), nodes, &BTreeSet::new(), previous, now)
            .unwrap(),
    )
}

fn summary(inventory: &Inventory) -> Vec<String> {
    let describe = |pool: &Pool| {
        format!(
            "{} {} {}/{}",
            pool.name,
            pool.address.resource.as_deref().unwrap_or("-"),
            pool.nodes_up,
            pool.nodes
        )
    };
    inventory.pools.iter().map(describe).collect()
}

#[test]
fn nodes_with_the_same_device_form_one_pool() {
    let nodes = [
        node(Some("NVIDIA-A100-SXM4-80GB"), "nvidia.com/gpu", true),
        node(Some("NVIDIA-A100-SXM4-80GB"), "nvidia.com/gpu", false),
        node(Some("A100-PCIE-40GB"), "nvidia.com/gpu", true),
        node(Some("NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"), "nvidia.com/gpu", true),
        node(None, "pods", true),
    ];
    let found = inventory_on_day(json!({}), Some(&nodes), None, 0);
    let expected = [
        "a100 nvidia.com/gpu 1/2",
        "a100:a100-pcie-40gb nvidia.com/gpu 1/1",
        "1g.10gb nvidia.com/gpu 1/1",
        "cpu - 1/1",
    ];
    assert_eq!(summary(&found), expected);
    let sizes = (found.pools[0].cpus_per_node, found.pools[0].memory_per_node);
    assert_eq!(sizes, (Some(Cpus::from_millis(8550)), Some(ByteSize::from_gib(90))));
}

#[test]
fn eks_labels_name_the_model_without_feature_discovery() {
    for label in [KARPENTER_LABEL, "eks.amazonaws.com/instance-gpu-name"] {
        let mut node = node(None, "nvidia.com/gpu", true);
        node.labels_mut().insert(label.to_owned(), "t4".to_owned());
        let found = inventory_on_day(json!({}), Some(&[node]), None, 0);
        assert_eq!(summary(&found), ["t4 nvidia.com/gpu 1/1"]);
        assert_eq!(json!(found.pools[0].address.selector), json!({label: "t4"}));
    }
}

#[test]
fn a_pool_that_scaled_to_zero_is_remembered_for_a_while() {
    let before = inventory_on_day(json!({}), Some(&[node(None, "habana.ai/gaudi", true)]), None, 0);
    let emptied = inventory_on_day(json!({}), Some(&[]), Some(&before), 1);
    assert_eq!(
        summary(&inventory_on_day(json!({}), Some(&[]), Some(&emptied), 30)),
        ["gaudi habana.ai/gaudi 0/0"]
    );
    assert_eq!(inventory_on_day(json!({}), Some(&[]), Some(&emptied), 32).pools, []);
}

#[test]
fn declared_pools_get_default_resource_names() {
    let settings = json!({
        "amd": {"accelerator": {"kind": "gpu", "model": "mi210"}},
        "card": {"accelerator": {"kind": "gpu"}},
        "slice": {"accelerator": {"kind": "gpu", "mig": "1g.10gb"}, "nodes": 2},
    });
    let without_nodes =
        ["amd amd.com/gpu 1/1", "card nvidia.com/gpu 1/1", "slice nvidia.com/mig-1g.10gb 2/2"];
    assert_eq!(summary(&inventory_on_day(settings.clone(), None, None, 0)), without_nodes);
    let with_nodes = ["amd amd.com/gpu 1/1", "card nvidia.com/gpu 0/1", "slice nvidia.com/mig-1g.10gb 0/2"];
    assert_eq!(
        summary(&inventory_on_day(settings, Some(&[node(None, "amd.com/gpu", true)]), None, 0)),
        with_nodes
    );
    assert!(current_pools(&BTreeMap::new(), None, &BTreeSet::new(), None, Timestamp::UNIX_EPOCH).is_err());
}

fn with_label(mut node: Node, key: &str, value: &str) -> Node {
    node.labels_mut().insert(key.to_owned(), value.to_owned());
    node
}

fn with_spec(node: Node, spec: Value) -> Node {
    Node { spec: serde_json::from_value(spec).unwrap(), ..node }
}

fn discovered(nodes: &[Node], previous: Option<&Inventory>) -> Inventory {
    inventory_on_day(json!({}), Some(nodes), previous, 0)
}

fn selectors(inventory: &Inventory) -> Value {
    inventory.pools.iter().map(|pool| (pool.name.to_string(), json!(pool.address.selector))).collect()
}

#[test]
fn selectors_use_the_labels_that_an_autoscaler_knows() {
    let instance_type = "node.kubernetes.io/instance-type";
    let a100 = || with_label(node(Some(A100), "nvidia.com/gpu", true), instance_type, "p4de.24xlarge");
    let at = |provider_id: &str| with_spec(a100(), json!({"providerID": provider_id}));
    for (node, selector) in [
        (with_label(at("aws:///a/i-1"), KARPENTER_LABEL, "a100"), json!({KARPENTER_LABEL: "a100"})),
        (at("aws:///a/i-1"), json!({instance_type: "p4de.24xlarge"})),
        (at("k3s://a"), json!({PRODUCT_LABEL: A100})),
    ] {
        let found = discovered(&[node], None);
        assert_eq!(selectors(&found), json!({"a100": selector}));
        assert_eq!(found.pools[0].accelerator.as_ref().unwrap().device.memory, Some(ByteSize::from_gib(80)));
    }
}

#[test]
fn a_pool_of_whole_cards_never_selects_the_same_hardware_sliced_or_shared() {
    let products = [A100.to_owned(), format!("{A100}-MIG-1g.10gb"), format!("{A100}-SHARED")];
    let nodes = products
        .map(|product| with_label(node(Some(&product), "nvidia.com/gpu", true), KARPENTER_LABEL, "a100"));
    let found = discovered(&nodes, None);
    assert_eq!(
        found.pools.iter().map(|pool| pool.name.as_str()).collect::<Vec<_>>(),
        ["a100", "1g.10gb", "a100-shared"]
    );
    for pool in &found.pools {
        assert_eq!(nodes.iter().filter(|node| belongs_to(node, &pool.address)).count(), 1, "{}", pool.name);
    }
}

#[test]
fn pools_keep_their_names_when_their_selectors_change_or_others_scale_to_zero() {
    let large = node(Some(A100), "nvidia.com/gpu", true);
    let small = node(Some("A100-PCIE-40GB"), "nvidia.com/gpu", true);
    let before = discovered(&[large.clone(), small.clone()], None);

    let only_small = discovered(&[small], Some(&before));
    assert_eq!(summary(&only_small), ["a100:a100-pcie-40gb nvidia.com/gpu 1/1", "a100 nvidia.com/gpu 0/0"]);

    let relabelled = discovered(&[with_label(large, KARPENTER_LABEL, "a100")], Some(&before));
    let expected =
        json!({"a100": {KARPENTER_LABEL: "a100"}, "a100:a100-pcie-40gb": {PRODUCT_LABEL: "A100-PCIE-40GB"}});
    assert_eq!(selectors(&relabelled), expected);
}

#[test]
fn a_job_gets_one_share_of_a_shared_gpu_and_a_whole_gpu_is_preferred() {
    for (product, resource, name) in [
        ("Tesla-T4", "nvidia.com/gpu.shared", "t4-shared"),
        ("Tesla-T4-SHARED", "nvidia.com/gpu", "t4-shared"),
        (A100, "nvidia.com/mig-1g.10gb.shared", "1g.10gb-shared"),
    ] {
        let shared = node(Some(product), resource, true);
        let alone = discovered(std::slice::from_ref(&shared), None);
        assert_eq!(summary(&alone), [format!("{name} {resource} 1/1")]);
        let pool = &alone.pools[0];
        assert_eq!((pool.accelerator.as_ref().unwrap().count, pool.accelerated_permille), (1, 250));
        assert_eq!(pool.opt_in, None);

        let mixed = discovered(&[shared, node(Some(A100), "nvidia.com/gpu", true)], None);
        assert_eq!([mixed.pools[0].opt_in, mixed.pools[1].opt_in], [Some(true), None]);
    }
}

#[test]
fn a_node_whose_gpus_no_device_plugin_offers_is_in_no_pool() {
    let labelled = [
        node(Some(A100), "pods", true),
        with_label(node(None, "pods", true), "nvidia.com/gpu.present", "true"),
    ];
    assert_eq!(discovered(&labelled, None).pools, []);
}

#[test]
fn only_the_taints_that_mark_accelerators_are_tolerated_without_configuration() {
    for (key, value, effect, nodes_up) in [
        ("nvidia.com/gpu", "present", "NoSchedule", 1),
        ("nvidia.com/gpu", "", "NoExecute", 1),
        ("sku", "gpu", "NoSchedule", 1),
        ("team", "astro", "PreferNoSchedule", 1),
        ("team", "astro", "NoSchedule", 0),
        ("kubernetes.azure.com/scalesetpriority", "spot", "NoSchedule", 0),
    ] {
        let taints = json!({"taints": [{"key": key, "value": value, "effect": effect}]});
        let nodes = [with_spec(node(None, "nvidia.com/mig-1g.10gb", true), taints)];
        assert_eq!(discovered(&nodes, None).pools[0].nodes_up, nodes_up, "{key}:{effect}");

        let declared = json!({"a": {"accelerator": {"kind": "gpu", "mig": "1g.10gb"}, "tolerations": [key]}});
        assert_eq!(inventory_on_day(declared, Some(&nodes), None, 0).pools[0].nodes_up, 1);
    }
}
