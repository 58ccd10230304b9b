//! Whether one job fits one pool.

use tolvo_model::{
    Accelerator, AcceleratorRequest, Allocation, Assignment, Candidate, ClusterName, Cpus, Images, JobSpec,
    Pool, Quantity, Reason, ReasonCode as Code, Site, UserId, Vendor, Verdict,
};

use crate::{Judged, Offer, share};

pub(crate) fn is_considered(spec: &JobSpec, Offer { pool, grant, .. }: &Offer) -> bool {
    let names_its_queue = spec.placement.queue.is_some() && spec.placement.queue == pool.address.queue;
    grant.offers(pool) || names_its_queue || spec.placement.pools.contains(&pool.name)
}

pub(crate) fn judge<'a>(
    spec: &JobSpec,
    user: &UserId,
    vendor: Option<Vendor>,
    offer: Offer<'a>,
) -> Judged<'a> {
    let pool = offer.pool;
    let (cpus_per_task, granted) = share::allocate(spec, pool);
    let mut reasons = placement_misses(spec, &offer);
    let access = offer.grant.access_for(user);
    let access = access.map_err(|why| reasons.push(Reason::new(Code::Account, why.to_string()))).ok();
    let image = image_for(spec, pool).map_err(|reason| reasons.push(reason)).ok().flatten();
    if let Some(request) = &spec.resources.accelerator {
        reasons.extend(accelerator_misses(request, vendor, pool.accelerator.as_ref()));
    }
    reasons.extend(size_misses(&granted, pool));
    let fits = reasons.is_empty();
    if fits {
        reasons.extend(delay(&offer, &granted));
    }
    let verdict = reasons.iter().map(|reason| reason.code.verdict()).max().unwrap_or(Verdict::Now);
    let assignment = access.filter(|_| fits).map(|access| Assignment {
        cluster: offer.cluster.clone(),
        pool: pool.name.clone(),
        address: pool.address.clone(),
        access,
        image,
        cpus_per_task,
        granted,
    });
    let candidate = Candidate { cluster: offer.cluster.clone(), pool: pool.name.clone(), verdict, reasons };
    Judged { offer, candidate, assignment }
}

/// What rules out a cluster whatever hardware it has.
pub(crate) fn cluster_misses(spec: &JobSpec, name: &ClusterName, site: &Site) -> Vec<Reason> {
    let (placement, kind) = (&spec.placement, site.kind);
    let mut misses = Vec::new();
    if !placement.clusters.is_empty() && !placement.clusters.contains(name) {
        misses.push(Reason::new(Code::Placement, "its cluster is not in `placement.clusters`"));
    }
    if let Some(wanted) = placement.scheduler.filter(|wanted| *wanted != kind) {
        misses.push(Reason::new(Code::Placement, format!("its scheduler is {kind}, not {wanted}")));
    }
    match spec.native.permissions(kind) {
        None => {
            misses.push(Reason::new(Code::Placement, format!("the job's `native` has no `{kind}` section")))
        }
        Some(needed) => misses.extend(
            needed
                .iter()
                .filter(|setting| !site.allowed.contains(*setting))
                .map(|setting| Reason::new(Code::NotAllowed, format!("{name} does not allow `{setting}`"))),
        ),
    }
    misses
}

pub(crate) fn placement_misses(spec: &JobSpec, offer: &Offer) -> Vec<Reason> {
    let Offer { cluster, site, grant, pool, .. } = offer;
    let placement = &spec.placement;
    let mut misses = cluster_misses(spec, cluster, site);
    let mut miss = |message: String| misses.push(Reason::new(Code::Placement, message));
    if !placement.pools.is_empty() && !placement.pools.contains(&pool.name) {
        miss("it is not in `placement.pools`".to_owned());
    }
    match (placement.queue.as_deref(), grant.queue_for(pool)) {
        (Some(wanted), Some(queue)) if wanted != queue => {
            miss(format!("its queue is `{queue}`, not `{wanted}`"))
        }
        (Some(wanted), None) => miss(format!("it has no queue `{wanted}`")),
        _ => {}
    }
    for (key, value) in &placement.labels {
        if pool.labels.get(key).or(site.labels.get(key)) != Some(value) {
            miss(format!("it lacks the label {key}={value}"));
        }
    }
    misses
}

fn image_for(spec: &JobSpec, pool: &Pool) -> Result<Option<String>, Reason> {
    match (&spec.image, &pool.images) {
        (None, Images::Unsupported) => Ok(None),
        (Some(_), Images::Unsupported) => Err(Reason::new(Code::Image, "it cannot run an `image`")),
        _ if spec.workdir.as_ref().is_some_and(|workdir| !workdir.starts_with('/')) => {
            Err(Reason::new(Code::Image, "it runs containers, where `workdir` must be an absolute path"))
        }
        (Some(image), _) | (None, Images::Default(image)) => Ok(Some(image.clone())),
        (None, Images::Required) => {
            Err(Reason::new(Code::Image, "it runs only containers, and the job names no `image`"))
        }
    }
}

fn accelerator_misses(
    request: &AcceleratorRequest,
    vendor: Option<Vendor>,
    offered: Option<&Accelerator>,
) -> Vec<Reason> {
    let Some(Accelerator { device, count }) = offered else {
        return vec![Reason::new(Code::Kind, "it has no accelerator")];
    };
    let differs = |code, offered: Option<String>, wanted: String| match offered {
        Some(offered) => vec![Reason::new(code, format!("it has {offered}, not {wanted}"))],
        None => vec![Reason::new(code, format!("its {device} is not known to be {wanted}"))],
    };
    if let Some(kind) = request.kind().filter(|kind| *kind != device.kind) {
        return differs(Code::Kind, Some(device.kind.to_string()), kind.to_string());
    }
    if let Some(vendor) = vendor.filter(|vendor| Some(*vendor) != device.vendor) {
        return differs(Code::Vendor, device.vendor.map(|it| it.to_string()), vendor.to_string());
    }
    let mut misses = Vec::new();
    if let Some(model) = request.model.as_ref().filter(|model| Some(*model) != device.model.as_ref()) {
        misses.extend(differs(
            Code::Model,
            device.model.as_ref().map(ToString::to_string),
            model.to_string(),
        ));
    }
    // One process cannot span MIG slices, so several never stand in for several cards.
    let any_slice_will_do = request.min_memory.is_some() && request.count() == 1;
    match (request.mig, device.mig) {
        (None, Some(slice)) if !any_slice_will_do => {
            misses.extend(differs(Code::Mig, Some(format!("{slice} slices")), "whole cards".to_owned()));
        }
        (Some(wanted), offered) if offered != Some(wanted) => {
            let offered = offered.map_or("whole cards".to_owned(), |slice| format!("{slice} slices"));
            misses.extend(differs(Code::Mig, Some(offered), wanted.to_string()));
        }
        _ => {}
    }
    if let Some(least) = request.min_memory.filter(|least| device.memory.is_none_or(|has| has < *least)) {
        let offered = device.memory.map(|memory| format!("{memory} on each device"));
        misses.extend(differs(Code::DeviceMemory, offered, format!("{least} or more")));
    }
    if request.count() > *count {
        misses.push(too_small(Code::Count, "devices", count, request.count()));
    }
    misses
}

fn too_small(code: Code, of: &str, has: impl ToString, needs: impl ToString) -> Reason {
    Reason::new(code, format!("a node has {} {of}, and the job needs {}", has.to_string(), needs.to_string()))
}

fn size_misses(needs: &Allocation, pool: &Pool) -> Vec<Reason> {
    let mut misses = Vec::new();
    if let Some(has) = pool.cpus_per_node.or(Some(Cpus::MOST)).filter(|has| *has < needs.cpus) {
        misses.push(too_small(Code::Cpus, "CPUs", has, needs.cpus));
    }
    if let Some(has) = pool.memory_per_node.filter(|has| *has < needs.memory) {
        misses.push(too_small(Code::Memory, "of memory", has, needs.memory));
    }
    for (name, needed) in &needs.extra {
        let has = pool.extra_per_node.get(name).copied().unwrap_or(Quantity::Count(0));
        if has.amount() < needed.amount() {
            misses.push(too_small(Code::Extra, &format!("of {name}"), has, needed));
        }
    }
    if let (Some(limit), Some(time)) = (pool.max_time, needs.time)
        && limit < time
    {
        misses.push(Reason::new(Code::Time, format!("its time limit is {limit}, and the job needs {time}")));
    }
    misses
}

/// Why a job that fits cannot start yet.
fn delay(Offer { cluster, status, pool, .. }: &Offer, needs: &Allocation) -> Option<Reason> {
    if let Some(outage) = &status.outage {
        return Some(Reason::new(Code::Unreachable, format!("{cluster} cannot be reached: {outage}")));
    }
    if pool.nodes_up == 0 {
        return Some(Reason::new(Code::NodesDown, "none of its nodes is up"));
    }
    let (free, needed) = (pool.free_devices?, needs.accelerator.as_ref()?.count);
    (free < needed)
        .then(|| Reason::new(Code::Busy, format!("{free} devices are free, and the job needs {needed}")))
}
