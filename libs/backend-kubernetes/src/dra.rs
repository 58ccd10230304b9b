//! Finds the nodes that offer accelerators through Dynamic Resource Allocation (DRA), and so not as `allocatable`.

use std::{collections::BTreeSet, time::Duration};

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use tokio::{sync::Mutex, time::Instant};

use crate::{connection::Connection, error::ApiError};

/// The versions of the API, in the order in which they are tried.
const API_VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];
/// Words in the names of the drivers for accelerators, such as `gpu.nvidia.com`. Other drivers offer NICs or CPUs.
const DRIVER_WORDS: [&str; 5] = ["gpu", "gaudi", "fpga", "neuron", "tpu"];
const CACHE_TTL: Duration = Duration::from_secs(300);

/// The names of the nodes with such accelerators, and when they were listed.
#[derive(Default)]
pub(crate) struct DraNodes(Mutex<Option<(BTreeSet<String>, Instant)>>);

impl DraNodes {
    /// Returns the names of the nodes. There are none if the cluster has no DRA, or the gateway may not see it.
    pub(crate) async fn names(&self, connection: &Connection) -> Result<BTreeSet<String>, ApiError> {
        let mut cached = self.0.lock().await;
        if let Some((names, _)) = cached.as_ref().filter(|(_, listed_at)| listed_at.elapsed() < CACHE_TTL) {
            return Ok(names.clone());
        }

        let mut names = BTreeSet::new();
        for version in API_VERSIONS {
            match list_nodes(connection, version).await {
                Err(error) if error.status_code() == Some(404) => continue,
                Err(error) if error.status_code() == Some(403) => {}
                listed => names = listed?,
            }
            break;
        }
        *cached = Some((names.clone(), Instant::now()));
        Ok(names)
    }
}

async fn list_nodes(connection: &Connection, version: &str) -> Result<BTreeSet<String>, ApiError> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, "ResourceSlice"));
    let api = |client| Api::<DynamicObject>::all_with(client, &resource);
    let slices = connection.list(api, ListParams::default()).await?;
    Ok(slices.iter().filter_map(node_with_accelerators).collect())
}

fn node_with_accelerators(slice: &DynamicObject) -> Option<String> {
    let spec = &slice.data["spec"];
    let is_accelerator = spec["driver"].as_str()?.split(['.', '-']).any(|word| DRIVER_WORDS.contains(&word));
    spec["nodeName"].as_str().filter(|_| is_accelerator).map(String::from)
}
