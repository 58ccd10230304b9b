//! How a pool is requested, in its scheduler's own terms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::toleration::Toleration;
use crate::peer::PeerAddress;

/// How to request a pool from its scheduler. Only the cluster's backend interprets these fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolAddress {
    /// The partition or queue.
    pub queue: Option<String>,
    /// The GRES, such as `gpu:1g.10gb`, or the resource name, such as `habana.ai/gaudi`.
    pub resource: Option<String>,
    /// Labels that a node must have.
    pub selector: BTreeMap<String, String>,
    /// The taints of the pool's nodes that its pods tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The RuntimeClass of the pool's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_class: Option<String>,
    pub pbs: Option<PbsAddress>,
    /// Where the pool is at its lender, if it is borrowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Box<PeerAddress>>,
    /// Whether the queue has other device types under the same resource, which a request without a type or
    /// features could get.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_mixed_devices: bool,
    /// The Slurm features that a node must have, besides any that the job or the site asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// In an assignment, whether the job asks for all the memory of whichever nodes it gets, and not for an amount.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_all_memory: bool,
    /// In an assignment, whether the scheduler chooses the time limit. The granted time is then an upper bound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub omits_time: bool,
}

impl PoolAddress {
    /// The PBS term that selects the pool's nodes with the label `key=value`, if some of them have it.
    pub fn term_for(&self, key: &str, value: &str) -> Option<&String> {
        let matches_label = |term: &&String| match term.split_once('=') {
            Some((name, term_value)) => {
                (name == key && term_value.eq_ignore_ascii_case(value))
                    || (value == "true" && term_value.eq_ignore_ascii_case(key))
            }
            None => value == "true" && *term == key,
        };
        self.pbs.as_ref()?.further_terms.iter().find(matches_label)
    }

    /// Whether `name` is the cluster's own name for the type of the pool's devices.
    pub fn has_device_type(&self, name: &str) -> bool {
        let gres_type = self.resource.as_ref().and_then(|gres| gres.split_once(':'));
        gres_type.is_some_and(|(_, device_type)| device_type == name) || self.term_for(name, "true").is_some()
    }

    /// The address that requests the same resource in the same queue, and lets the scheduler choose the device type.
    pub fn without_device_type(&self) -> Self {
        let mut untyped = self.clone();

        // If no resource counts the devices, the type is the only way to request one, so it must stay.
        let Some(resource) = &mut untyped.resource else { return untyped };
        resource.truncate(resource.find(':').unwrap_or(resource.len()));

        if let Some(address) = &mut untyped.pbs
            && let Some(type_term) = address.type_term.take()
        {
            address.terms.retain(|term| *term != type_term);
        }
        untyped
    }

    /// The address of those of the pool's nodes that have all of `labels`.
    pub fn narrowed_to(&self, labels: &BTreeMap<String, String>) -> Self {
        let mut narrowed = self.clone();
        if let Some(pbs) = &mut narrowed.pbs {
            let label_terms = labels.iter().filter_map(|(key, value)| self.term_for(key, value));
            let new_terms: Vec<String> =
                label_terms.filter(|term| !pbs.terms.contains(term)).cloned().collect();
            pbs.terms.extend(new_terms);
            pbs.further_terms.clear();
        }
        narrowed
    }
}

/// How to request a pool from PBS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PbsAddress {
    pub dialect: PbsDialect,
    /// The terms that a node must match: properties in Torque, and `RESOURCE=VALUE` in OpenPBS.
    pub terms: Vec<String>,
    /// The entry of `terms` that selects the type of the pool's devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub type_term: Option<String>,
    /// Terms that only some of the pool's nodes match. A job can request them by label.
    pub further_terms: Vec<String>,
    /// The number of CPUs that requests a whole node, at a site where every job takes whole nodes.
    pub ppn: Option<u32>,
}

/// The variants of PBS, which differ in their options and output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PbsDialect {
    Torque,
    /// OpenPBS or PBS Professional.
    OpenPbs,
}
