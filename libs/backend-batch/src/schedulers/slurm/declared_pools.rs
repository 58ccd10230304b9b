//! Finds the nodes that each pool in the gateway's configuration refers to.

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, PoolSettings};
use tolvo_model::{
    Model, PoolName,
    pool::{Pool, PoolAddress},
};

use super::pools::Site;
use crate::scheduler::resolve_declared_pools;

/// Returns the declared pools with their overrides applied, or the discovered pools if none is declared.
pub(super) fn resolve(
    site: &Site,
    declared: &BTreeMap<PoolName, PoolSettings>,
) -> Result<Vec<Pool>, ClusterError> {
    let opt_in = declared.iter().filter(|(_, settings)| settings.opt_in == Some(true));
    let discovered = site.discover(&opt_in.map(|(name, _)| name.as_str()).collect());

    resolve_declared_pools(&discovered, declared, |name, settings| {
        let closest = find_closest(name, settings, &discovered)?;
        let model = settings.accelerator.as_ref().and_then(|accelerator| accelerator.model.as_ref());
        let pool = match (&settings.features, model) {
            (Some(features), _) => with_features(site, closest, features.clone())?,
            (None, Some(model)) => with_model(site, closest, model, settings)?,
            (None, None) => closest.clone(),
        };
        Some(settings.applied_to(pool))
    })
}

/// Finds the discovered pool that has the declaration's `resource` and the most similar `accelerator`. Without either,
/// that is the main pool of its partition.
fn find_closest<'a>(name: &PoolName, settings: &PoolSettings, discovered: &'a [Pool]) -> Option<&'a Pool> {
    let partition = settings.queue.as_deref().unwrap_or(name.as_str());
    let main_pool = discovered.iter().find(|pool| pool.name.as_str() == partition)?;
    if settings.resource.is_none() && settings.accelerator.is_none() {
        return Some(main_pool);
    }

    let similarity = |pool: &Pool| {
        let wanted = settings.accelerator.as_ref()?;
        let device = &pool.accelerator.as_ref()?.device;
        let is_same_model = device.model == wanted.model;
        let is_same_card = is_same_model && wanted.memory.is_some() && device.memory == wanted.memory;
        Some((device.kind == wanted.kind, device.mig == wanted.mig, is_same_model, is_same_card))
    };
    discovered
        .iter()
        .filter(|pool| pool.address.queue == main_pool.address.queue)
        .filter(|pool| settings.resource.is_none() || pool.address.resource == settings.resource)
        .max_by_key(|pool| (similarity(pool), pool.name == main_pool.name, pool.address.features.is_empty()))
}

/// Returns the pool of the nodes that have the GRES of `pool`, and all of `features`.
fn with_features(site: &Site, pool: &Pool, features: Vec<String>) -> Option<Pool> {
    let address = PoolAddress { features, ..pool.address.clone() };
    let nodes = site.nodes_at(&address);

    let mut models = nodes.iter().map(|node| site.model_features.find(node, node.gres(pool.device_key())?));
    let first_model = models.next()?;
    let common_model = first_model.filter(|_| models.all(|model| model == first_model));
    site.build_pool(pool.name.as_str(), address, common_model.map(|(_, device)| device))
}

/// Narrows `pool` to the nodes that have `model`. Returns `None` if its jobs could get a device that Slurm shows to be
/// another model. Where Slurm shows none, or the declaration names a typed GRES, the declaration is believed.
fn with_model(site: &Site, pool: &Pool, model: &Model, settings: &PoolSettings) -> Option<Pool> {
    let device = pool.accelerator.as_ref().map(|accelerator| &accelerator.device);
    let is_slice = device.is_some_and(|device| device.mig.is_some());
    if is_slice || device.is_some_and(|device| device.model.as_ref() == Some(model)) {
        return Some(pool.clone());
    }

    let nodes = site.nodes_at(&pool.address);
    let mut devices = nodes.iter().filter_map(|node| Some((node, node.gres(pool.device_key())?)));
    if devices.clone().any(|(_, gres)| gres.names_known_model()) {
        return settings.resource.is_some().then(|| pool.clone());
    }

    let mut features = nodes.iter().flat_map(|node| &node.features);
    if let Some(feature) = features.find(|feature| feature.eq_ignore_ascii_case(model.as_str())) {
        return with_features(site, pool, vec![feature.clone()]);
    }

    let reaches_typed_devices = pool.address.has_mixed_devices && !pool.device_key().contains(':');
    let has_other_model = devices.any(|(node, gres)| site.model_features.find(node, gres).is_some());
    (!reaches_typed_devices && !has_other_model).then(|| pool.clone())
}
