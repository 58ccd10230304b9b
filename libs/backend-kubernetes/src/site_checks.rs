//! The checks of `tolvo admin check` that say whether pods will be admitted, and can reach their nodes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use tolvo_backend::{Check, ClusterError};
use tolvo_model::{Timestamp, identity::RunAs, pool::Pool};

use crate::{
    cluster::KubernetesCluster, manifest::DEFAULT_USER_ID, names::namespace_of, pod_security::LevelEvidence,
    pools, taints,
};

impl KubernetesCluster {
    /// Returns no check for what cannot be read. The checks of the permissions and of the inventory report why.
    pub(crate) async fn check_site(&self, identities: &[RunAs]) -> Vec<Check> {
        let (pools, mut checks) = self.check_nodes().await.unwrap_or_default();
        for access in identities {
            checks.extend(self.check_security_level(access).await);
            checks.extend(self.check_queue_resources(access, &pools).await);
        }
        checks
    }

    /// Returns the pools, and the checks of their nodes.
    async fn check_nodes(&self) -> Result<(Vec<Pool>, Vec<Check>), ClusterError> {
        let nodes = self.connection.list(Api::<Node>::all, ListParams::default()).await.ok();
        let dra_nodes = self.dra_nodes_among(nodes.as_deref()).await?;
        let pools =
            pools::current_pools(&self.declared_pools, nodes.as_deref(), &dra_nodes, None, Timestamp::now())?;

        let nodes = nodes.unwrap_or_default();
        let mut checks: Vec<Check> = pools.iter().filter_map(|pool| check_taints(pool, &nodes)).collect();
        if self.declared_pools.is_empty() {
            checks.extend(check_unoffered_accelerators(&nodes, &dra_nodes));
        }
        Ok((pools, checks))
    }

    async fn check_security_level(&self, access: &RunAs) -> Option<Check> {
        if self.pod_defaults.security_level.is_some() {
            return None;
        }
        let namespace = self.namespace(access);
        let name = &namespace.name;
        let as_user = format!("jobs that name no user run as the user {DEFAULT_USER_ID}");
        match self.security_levels.learn(&namespace, &self.pod_defaults, &self.staging.image).await.ok()? {
            LevelEvidence::NoWarning => None,
            LevelEvidence::PodAdmitted => Some(Check::passed(format_args!(
                "{name} warns about the `restricted` Pod Security Standard and does not enforce it, so jobs may be root"
            ))),
            LevelEvidence::PodRefused => Some(Check::passed(format_args!(
                "{name} enforces the `restricted` Pod Security Standard, so by default {as_user}"
            ))),
            LevelEvidence::OnlyWarning => Some(Check::advice(
                format_args!(
                    "{name} warns about the `restricted` Pod Security Standard, and the gateway cannot tell whether \
                     it is enforced, so by default {as_user}"
                ),
                "set `pod_defaults.security_level` in the grant to the level that the namespace enforces",
            )),
        }
    }

    async fn check_queue_resources(&self, access: &RunAs, pools: &[Pool]) -> Vec<Check> {
        let Ok(Some(covered)) = self.queue_resources(access).await else { return Vec::new() };
        let consequence = if self.declared_pools.is_empty() {
            "jobs run without that unless they ask for it"
        } else {
            "Kueue admits no job there unless it is set up to ignore that"
        };

        let check_pool = |pool: &Pool| {
            // A queue without the pool's devices is not meant for this pool.
            let is_for_pool =
                pool.address.resource.as_ref().is_none_or(|resource| covered.contains(resource));
            let missing: Vec<&str> = pool
                .extra_per_node
                .keys()
                .filter(|name| !covered.contains(*name))
                .map(String::as_str)
                .collect();
            let message = format!(
                "the Kueue queue of {} has no quota for {} of the pool {}, so {consequence}",
                namespace_of(access),
                missing.join(" and "),
                pool.name
            );
            let remedy = "add it to the ClusterQueue's `coveredResources`, or declare the pool with the \
                          `extra_per_node` that jobs should request";
            (is_for_pool && !missing.is_empty()).then(|| Check::advice(message, remedy))
        };
        pools.iter().filter_map(check_pool).collect()
    }
}

/// Points out the lasting taints that keep a pool's jobs from its nodes.
fn check_taints(pool: &Pool, nodes: &[Node]) -> Option<Check> {
    // A pool of CPUs without a selector matches every node, also those that are rightly closed to it.
    let matches_all_nodes = pool.address.resource.is_none() && pool.address.selector.is_empty();
    if matches_all_nodes && pool.nodes_up > 0 {
        return None;
    }

    let members = nodes.iter().filter(|node| pools::belongs_to(node, &pool.address));
    let lasting = members
        .flat_map(|node| taints::untolerated(node, &pool.address))
        .filter(|taint| !taints::is_temporary(&taint.key));
    let names: BTreeSet<String> =
        lasting.map(|taint| format!("\"{}\"", taints::toleration_of(taint))).collect();
    let names = Vec::from_iter(names).join(", ");
    (!names.is_empty()).then(|| {
        Check::advice(
            format_args!("the pool {} has nodes with taints that its jobs do not tolerate", pool.name),
            format_args!("if jobs may use those nodes, declare the pool with `tolerations = [{names}]`"),
        )
    })
}

fn check_unoffered_accelerators(nodes: &[Node], dra_nodes: &BTreeSet<String>) -> Option<Check> {
    let unoffered: Vec<&Node> =
        nodes.iter().filter(|node| pools::has_unoffered_accelerators(node, dra_nodes)).collect();
    Some(Check::advice(
        format_args!(
            "no device plugin offers the accelerators of {} of the nodes, such as {}, so those nodes are in no pool",
            unoffered.len(),
            unoffered.first()?.name_any()
        ),
        "start the device plugin there. If they use DRA, declare a pool without an accelerator for them, and allow \
         `resource_claims`",
    ))
}
