//! The sizes of a pool's nodes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::units::{ByteSize, Cpus};

/// What one node offers to the jobs of a pool. Of two sizes, the one with more devices is the larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeSize {
    /// The number of the pool's devices.
    pub devices: u32,
    pub cpus: Cpus,
    /// `None` if the site has not told its scheduler how much memory the node has.
    pub memory: Option<ByteSize>,
}

/// Those of a pool's nodes that have the same size and the same features.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeShape {
    pub size: NodeSize,
    /// The names by which a job's constraint can select these nodes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub features: BTreeSet<String>,
    pub nodes: u32,
}

impl NodeShape {
    /// Groups nodes, each given by its size and features. The largest shape comes first.
    pub fn group(nodes: impl IntoIterator<Item = (NodeSize, BTreeSet<String>)>) -> Vec<Self> {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_unstable();

        let groups = nodes.chunk_by(|first, second| first == second).rev();
        let shapes = groups.filter_map(|group| {
            let (size, features) = group.first()?.clone();
            Some(Self { size, features, nodes: group.len() as u32 })
        });
        shapes.collect()
    }
}
