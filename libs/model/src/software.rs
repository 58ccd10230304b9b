//! The software that a cluster has installed, and the optional permissions that it gives the gateway.

use std::{collections::BTreeSet, ops::Bound};

use serde::{Deserialize, Serialize};

/// The software found on a batch cluster, in a login shell of the polling account. Other accounts may have more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// The environment modules, or `None` if there is no `module` command.
    pub modules: Option<BTreeSet<String>>,
    /// The named conda environments, or `None` if there is no conda, mamba or micromamba.
    pub conda: Option<BTreeSet<String>>,
    /// Whether Apptainer or Singularity is available, directly or as a module.
    pub apptainer: bool,
    /// Whether Slurm has the Pyxis plugin, which runs images with Enroot.
    #[serde(default)]
    pub pyxis: bool,
}

/// What a job's `image` field names, which decides the runtimes that can run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageFormat {
    /// An image in a Docker or OCI registry.
    Registry,
    /// A squashfs file on the cluster, as Enroot writes it.
    Squashfs,
    /// Any other file or directory on the cluster, or an address such as `oras://...`, which only Apptainer reads.
    Apptainer,
}

impl Software {
    /// Whether the cluster has any container runtime.
    pub fn runs_images(&self) -> bool {
        self.apptainer || self.pyxis
    }

    /// Whether `name` selects a listed module. Both `gcc` and `gcc/12` select `gcc/12.2`.
    pub fn lists_module(&self, name: &str) -> bool {
        let Some(modules) = &self.modules else { return false };

        // The set is sorted, so the modules that start with `name` are the first ones from `name` on.
        modules
            .range::<str, _>((Bound::Included(name), Bound::Unbounded))
            .map_while(|module| module.strip_prefix(name))
            .any(|suffix| suffix.is_empty() || suffix.starts_with(['/', '.']))
    }

    /// Forgets the names of the modules and environments, and keeps which tools there are.
    pub fn without_names(mut self) -> Self {
        self.modules.iter_mut().chain(&mut self.conda).for_each(BTreeSet::clear);
        self
    }

    pub fn lists_conda(&self, name: &str) -> bool {
        self.conda.as_ref().is_some_and(|environments| environments.contains(name))
    }
}

/// A permission in a Kubernetes namespace that the gateway needs only for some jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NamespacePermission {
    Exec,
    PortForward,
    CreateSecrets,
}

impl NamespacePermission {
    /// The fields of a spec that require this permission.
    pub const fn needed_by(self) -> &'static [&'static str] {
        match self {
            Self::Exec => &["bundle", "outputs"],
            Self::PortForward => &["ports"],
            Self::CreateSecrets => &["secrets", "ports"],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_found_by_any_whole_part_of_its_name() {
        let modules = ["gcc-arm/9", "gcc/12.2", "python/3.11"].map(String::from).into();
        let software = Software { modules: Some(modules), ..Software::default() };
        let found = ["gcc", "gcc/12", "gcc/12.2", "gc", "gcc/1", "python/3.1"]
            .map(|name| software.lists_module(name));
        assert_eq!(found, [true, true, true, false, false, false]);
    }
}
