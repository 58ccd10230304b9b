//! What a job needs besides hardware: software, volumes and permissions in a namespace.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tolvo_model::{
    ClusterKind, WarningCode,
    identity::RunAs,
    policy::IdentityMapping,
    software::{NamespacePermission, Software},
    volume::{Volume, VolumeSource},
};

use super::world::{World, dgx_pool};
use crate::NoFit;

impl World {
    /// Makes a cluster list this software, and adds the cluster if it is new. Only `dgx` has Apptainer.
    fn with_software(mut self, cluster: &str, modules: &[&str], conda: &[&str]) -> Self {
        if !self.statuses.contains_key(cluster) {
            self.add_cluster(cluster, ClusterKind::Slurm, vec![dgx_pool("cpu", Value::Null, 1000)]);
        }
        let names = |names: &[&str]| Some(names.iter().map(ToString::to_string).collect());
        self.inventory(cluster).software = Software {
            modules: names(modules),
            conda: names(conda),
            apptainer: cluster == "dgx",
            pyxis: false,
        };
        self
    }

    /// Returns the clusters that fit the job, or the message that refuses it.
    fn clusters_for(&self, job: Value) -> Result<Vec<String>, String> {
        match self.fits(job) {
            Ok(fits) => {
                let clusters: BTreeSet<String> =
                    fits.iter().map(|fit| fit.assignment.cluster.to_string()).collect();
                Ok(clusters.into_iter().collect())
            }
            Err(NoFit::Never(refusal)) => Err(refusal.message),
            Err(unseen) => panic!("{unseen:?}"),
        }
    }
}

#[test]
fn a_job_goes_where_its_software_is() {
    let refusal = World::new().clusters_for(json!({"modules": ["gcc"]})).unwrap_err();
    assert!(refusal.contains("dgx has no `module` command"), "{refusal}");

    let world = World::new().with_software("dgx", &["gcc/12", "cuda/12"], &[]).with_software(
        "hpc",
        &["gcc/9"],
        &["ml"],
    );
    for (job, clusters) in [
        (json!({"modules": ["gcc"]}), &["dgx", "hpc"][..]),
        (json!({"modules": ["gcc", "cuda"]}), &["dgx"]),
        (json!({"conda": "ml"}), &["hpc"]),
        (json!({"image": "torch"}), &["dgx", "eks"]),
        (json!({"image": "docker://torch"}), &["dgx", "eks"]),
        (json!({"image": "~/torch.sif"}), &["dgx"]),
    ] {
        assert_eq!(world.clusters_for(job.clone()).unwrap(), clusters, "{job}");
    }
}

#[test]
fn pyxis_runs_a_command_in_an_image_from_a_registry_or_a_squashfs_file() {
    let mut world = World::new();
    world.inventory("dgx").software.pyxis = true;

    let command_in = |image| json!({"image": image, "command": ["true"]});
    assert_eq!(world.clusters_for(command_in("torch")).unwrap(), ["dgx", "eks"]);
    assert_eq!(world.clusters_for(command_in("torch.sqsh")).unwrap(), ["dgx"]);
    assert_eq!(world.clusters_for(json!({"image": "torch"})).unwrap(), ["eks"]);
    for image in ["~/torch.sif", "oras://registry/torch"] {
        let refusal = world.clusters_for(command_in(image)).unwrap_err();
        assert!(refusal.contains("has only Pyxis"), "{refusal}");
    }
}

#[test]
fn software_that_nobody_lists_may_be_the_users_own_at_one_site() {
    let world = World::new().with_software("dgx", &[], &[]).with_software("hpc", &[], &[]);
    for job in [json!({"conda": "mine"}), json!({"conda": "~/envs/ml"}), json!({"modules": ["mine"]})] {
        assert!(world.clusters_for(job).unwrap_err().contains("fits several (dgx, hpc)"));
    }
    let job = json!({"conda": "mine", "placement": {"clusters": ["hpc"]}});
    assert_eq!(world.admission(job).warnings[0].code, WarningCode::UnlistedSoftware);
}

#[test]
fn only_clusters_with_the_volume_are_considered_and_an_upload_ties_a_job_to_none() {
    let mut world = World::new().with_software("hpc", &[], &[]);
    let volume = Volume { source: VolumeSource::Path("/data".into()), read_only: false };
    world.grant("hpc").volumes.insert("datasets".parse().unwrap(), volume);
    assert_eq!(world.clusters_for(json!({"volumes": ["datasets"]})).unwrap(), ["hpc"]);
    assert!(world.clusters_for(json!({"volumes": ["models"]})).unwrap_err().contains("no volume `models`"));
    assert_eq!(
        world.clusters_for(json!({"bundle": "0".repeat(64), "workdir": "src"})).unwrap(),
        ["dgx", "hpc"]
    );
}

#[test]
fn a_pod_needs_the_rights_for_what_it_uses() {
    let mut world = World::new();
    world.project.grants.remove("dgx");
    let access = RunAs::Namespace { namespace: "ns".into(), queue: None };
    world.grant("eks").identity = IdentityMapping::Shared(access);
    let rights =
        [NamespacePermission::Exec, NamespacePermission::PortForward, NamespacePermission::CreateSecrets]
            .into();
    world.inventory("eks").missing_rights.insert("ns".into(), rights);
    assert_eq!(world.clusters_for(json!({"image": "a"})).unwrap(), ["eks"]);

    for (job, expected) in [
        (json!({"image": "a", "outputs": ["b"]}), "pods/exec"),
        (json!({"image": "a", "outputs": ["b"], "workdir": "/app"}), "leave out the `workdir` field"),
        (json!({"image": "a", "ports": ["web"]}), "pods/portforward"),
        (json!({"image": "a", "secrets": {"A": "a"}}), "create Secrets"),
    ] {
        assert!(world.clusters_for(job).unwrap_err().contains(expected), "{expected}");
    }
}

#[test]
fn a_module_may_bring_conda() {
    let mut world = World::new().with_software("dgx", &["miniforge"], &[]);
    world.inventory("dgx").software.conda = None;
    assert!(world.clusters_for(json!({"conda": "ml"})).unwrap_err().contains("has no conda"));
    assert_eq!(world.clusters_for(json!({"conda": "ml", "modules": ["miniforge"]})).unwrap(), ["dgx"]);
}

#[test]
fn an_assignment_says_whether_outputs_are_to_be_collected() {
    let jobs = [json!({}), json!({"outputs": ["a"]})];
    assert_eq!(jobs.map(|job| World::new().assignment(job).has_files), [false, true]);
}
