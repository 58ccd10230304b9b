//! A pool's section of the gateway's configuration.

use std::{collections::BTreeMap, num::NonZeroU32};

use serde::Deserialize;
use tolvo_model::{
    OptionValue,
    hardware::{Accelerator, AcceleratorKind, Device, MigProfile, Model, Vendor},
    pool::{ImageSupport, NodeShape, Pool, Toleration},
    units::{ByteSize, Cpus, Quantity, Timespan},
};
use utoipa::ToSchema;

/// The settings of one pool. They declare a pool, or override what was discovered about it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, ToSchema)]
pub struct PoolSettings {
    pub nodes: Option<u32>,
    pub cpus_per_node: Option<Cpus>,
    pub memory_per_node: Option<ByteSize>,
    pub accelerator: Option<AcceleratorSettings>,
    #[serde(default)]
    pub extra_per_node: BTreeMap<String, Quantity>,
    pub max_time: Option<Timespan>,
    pub default_time: Option<Timespan>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Options that every job in the pool gets.
    #[serde(default)]
    pub options: BTreeMap<String, OptionValue>,
    /// Options that are never sent for a job in the pool.
    #[serde(default)]
    pub omit: Vec<String>,
    pub default_image: Option<String>,
    pub queue: Option<String>,
    pub resource: Option<String>,
    #[serde(default)]
    pub node_selector: BTreeMap<String, String>,
    #[serde(default)]
    pub tolerations: Vec<Toleration>,
    pub runtime_class: Option<String>,
    pub properties: Option<Vec<String>>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub ppn: Option<NonZeroU32>,
    pub features: Option<Vec<String>>,
    pub opt_in: Option<bool>,
}

/// A pool's accelerators as the configuration describes them.
#[derive(Clone, Debug, PartialEq, Deserialize, ToSchema)]
pub struct AcceleratorSettings {
    pub kind: AcceleratorKind,
    pub vendor: Option<Vendor>,
    pub model: Option<Model>,
    pub mig: Option<MigProfile>,
    pub memory: Option<ByteSize>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub count_per_node: Option<NonZeroU32>,
}

impl PoolSettings {
    /// Whether the settings only say how jobs use a discovered pool. Such settings declare no pool, so they do not hide
    /// the pools that the configuration leaves out.
    pub fn only_adjusts(&self) -> bool {
        let rest = Self { opt_in: None, options: BTreeMap::new(), omit: Vec::new(), ..self.clone() };
        rest == Self::default() && rest != *self
    }

    /// Returns the discovered `pool` with these settings applied on top.
    pub fn applied_to(&self, mut pool: Pool) -> Pool {
        if let Some(declared) = &self.accelerator {
            let discovered =
                pool.accelerator.take().filter(|discovered| discovered.device.kind == declared.kind);
            if discovered.is_none() {
                pool.accelerated_permille = 1000;
            }
            pool.accelerator = Some(declared.applied_to(discovered));
        }

        if let Some(nodes) = self.nodes {
            let all_up = pool.nodes_up == pool.nodes;
            pool.nodes_up = if all_up { nodes } else { pool.nodes_up.min(nodes) };
            pool.nodes = nodes;
        }

        pool.cpus_per_node = self.cpus_per_node.or(pool.cpus_per_node);
        pool.memory_per_node = self.memory_per_node.or(pool.memory_per_node);
        for NodeShape { size, .. } in &mut pool.shapes {
            let devices = self.accelerator.as_ref().and_then(|accelerator| accelerator.count_per_node);
            let is_undiscovered_device = self.accelerator.is_some() && size.devices == 0;
            size.devices = devices.map_or(size.devices.max(is_undiscovered_device.into()), NonZeroU32::get);
            size.cpus = self.cpus_per_node.unwrap_or(size.cpus);
            size.memory = self.memory_per_node.or(size.memory);
        }
        pool.opt_in = self.opt_in.or(pool.opt_in);
        pool.max_time = self.max_time.or(pool.max_time);
        pool.default_time = self.default_time.or(pool.default_time);
        pool.extra_per_node.extend(self.extra_per_node.clone());
        pool.labels.extend(self.labels.clone());
        pool.address.selector.extend(self.node_selector.clone());
        pool.address.tolerations.extend(self.tolerations.clone());
        pool.address.runtime_class = self.runtime_class.clone().or(pool.address.runtime_class);
        pool.address.resource = self.resource.clone().or(pool.address.resource);
        if let Some(image) = &self.default_image {
            pool.images = ImageSupport::Default(image.clone());
        }
        pool
    }
}

impl AcceleratorSettings {
    fn applied_to(&self, discovered: Option<Accelerator>) -> Accelerator {
        let Accelerator { device, count } =
            discovered.unwrap_or(Accelerator { device: Device::of_kind(self.kind), count: 1 });

        // The discovered memory size is wrong for another model, or for a slice.
        let is_same_model = self.model.is_none() || self.model == device.model;
        let device = Device {
            kind: self.kind,
            vendor: self.vendor.or(device.vendor),
            model: self.model.clone().or(device.model),
            mig: self.mig.or(device.mig),
            memory: self.memory.or(device.memory.filter(|_| is_same_model && self.mig.is_none())),
        };
        Accelerator {
            device: device.with_implied_properties(),
            count: self.count_per_node.map_or(count, NonZeroU32::get),
        }
    }
}
