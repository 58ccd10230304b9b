//! Finds the model of a node's devices among its features, at sites whose GRES does not name it.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::Device;

use super::nodes::{Gres, Node};

/// The features of a cluster that name a model of accelerator.
pub(super) struct ModelFeatures<'a>(BTreeMap<&'a str, Device>);

impl<'a> ModelFeatures<'a> {
    /// A feature that a node without accelerators has too means something else, as when a rack is called `a10`.
    pub(super) fn of(nodes: &'a [Node]) -> Self {
        let features_where = |has_devices: bool| -> BTreeSet<&'a str> {
            let matching = nodes.iter().filter(|node| node.devices.is_empty() != has_devices);
            matching.flat_map(|node| &node.features).map(String::as_str).collect()
        };
        let candidates = &features_where(true) - &features_where(false);
        let devices =
            candidates.into_iter().filter_map(|feature| Some((feature, Device::from_known_name(feature)?)));
        Self(devices.filter(|(_, device)| device.mig.is_none()).collect())
    }

    /// Returns the feature that says which model the node's `gres` is, and that model. Returns `None` if the GRES names
    /// a known model itself, or if the node leaves it in doubt.
    pub(super) fn find(&self, node: &Node, gres: &Gres) -> Option<(&'a str, &Device)> {
        let kind = gres.device.kind;
        let named: Vec<(&'a str, &Device)> = node
            .features
            .iter()
            .filter_map(|feature| self.0.get_key_value(feature.as_str()))
            .filter(|(_, device)| device.kind == kind)
            .map(|(feature, device)| (*feature, device))
            .collect();

        // `a100_80gb` says more than `a100`.
        let best = named.iter().copied().max_by_key(|(feature, device)| (device.memory, feature.len()))?;
        let has_one_model = named.iter().all(|(_, device)| device.model == best.1.model);
        let has_one_type = node.devices.iter().filter(|other| other.device.kind == kind).count() == 1;
        (has_one_model && has_one_type && !gres.names_known_model()).then_some(best)
    }
}
