//! Reads the resource requests and limits of the job's container.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{AcceleratorRequest, ByteSize, Cpus, Quantity};

use super::{
    devices,
    names::native_field,
    quantity::{self, EPHEMERAL_STORAGE, STANDARD_RESOURCES},
    section::{Section, native_options},
};
use crate::{parsed_job::ParsedJob, strict::join};

/// A request or a limit for one resource.
struct Amount<'a> {
    /// The path inside `resources`, such as `limits.cpu`.
    key: String,
    /// The amount as it was written.
    text: &'a str,
    /// The amount in thousandths.
    millis: u128,
}

pub(super) fn read(mut section: Section, parsed: &mut ParsedJob) {
    let requests: BTreeMap<String, String> = section.take("requests").unwrap_or_default();
    let limits: BTreeMap<String, String> = section.take("limits").unwrap_or_default();

    for resource in requests.keys().chain(limits.keys()).collect::<BTreeSet<_>>() {
        let [request, limit] = [("requests", &requests), ("limits", &limits)].map(|(group, amounts)| {
            let text = amounts.get(resource)?;
            let key = join(group, resource);
            let millis = quantity::parse_amount(resource, text)
                .map_err(|message| section.reject(&key, parsed, message))
                .ok()?;
            Some(Amount { key, text, millis })
        });

        // An invalid limit has been reported already, and must not also be reported as missing.
        let is_limit_invalid = limit.is_none() && limits.contains_key(resource);
        if let Some(request) = &request
            && (!is_limit_invalid || may_be_below_limit(resource))
            && let Err(message) = read_request(resource, request, limit.as_ref(), parsed)
        {
            section.reject(&request.key, parsed, message);
            continue;
        }

        // The spec holds the limit, or else the request. A request for storage does not limit it.
        let amount = limit.or(request.filter(|_| resource != EPHEMERAL_STORAGE));
        if let Some(amount) = amount.filter(|amount| amount.millis > 0) {
            match set_amount(resource, amount.millis, parsed) {
                Ok(field) => section.record_lines(&amount.key, &field, parsed),
                Err(message) => section.reject(&amount.key, parsed, message),
            }
        }
    }

    native_options(parsed).claims =
        section.take_for("claims", &native_field("claims"), parsed).unwrap_or_default();
    for key in section.fields.keys() {
        section.reject(key, parsed, "is not supported");
    }
}

/// Whether Kubernetes lets a request for the resource be lower than its limit, or have no limit.
fn may_be_below_limit(resource: &str) -> bool {
    STANDARD_RESOURCES.contains(&resource)
}

/// Checks a request against its limit. A spec has one amount for both, so a difference is kept under `native`.
fn read_request(
    resource: &str,
    request: &Amount,
    limit: Option<&Amount>,
    parsed: &mut ParsedJob,
) -> Result<(), String> {
    let mismatch = |limit: &Amount, rule: &str| {
        Err(format!("the request is {} and the limit {}; {rule}", request.text, limit.text))
    };
    let may_differ = may_be_below_limit(resource);
    match limit {
        Some(limit) if request.millis == limit.millis => {}
        Some(limit) if !may_differ => {
            return mismatch(limit, "for this resource Kubernetes requires them to be equal");
        }
        Some(limit) if request.millis > limit.millis => {
            return mismatch(limit, "a request must not be over its limit");
        }
        None if !may_differ => {
            return Err(
                "has no limit; for this resource Kubernetes requires one that equals the request".to_owned()
            );
        }
        None if resource != EPHEMERAL_STORAGE => {
            if request.millis > 0 {
                native_options(parsed).unlimited.push(resource.to_owned());
            }
        }
        Some(_) | None => {
            native_options(parsed).requests.insert(resource.to_owned(), request.text.to_owned());
        }
    }
    Ok(())
}

/// Stores the amount in the spec, and returns the field that it has set.
fn set_amount(resource: &str, millis: u128, parsed: &mut ParsedJob) -> Result<String, String> {
    let too_large = |_| "is too large".to_owned();
    let whole = u64::try_from(millis.div_ceil(1000)).map_err(too_large)?;

    let resources = &mut parsed.spec.resources;
    let field = match (resource, devices::accelerator_for(resource)) {
        ("cpu", _) => {
            resources.cpus_per_task =
                Some(Cpus::try_from(millis as f64 / 1000.0).map_err(|error| error.to_string())?);
            "resources.cpus_per_task"
        }
        ("memory", _) => {
            resources.memory = Some(ByteSize::from_bytes(whole));
            "resources.memory"
        }
        (_, Some(_)) if resources.accelerator.is_some() => {
            return Err("is a second type of accelerator; a job can have only one".to_owned());
        }
        (_, Some(request)) => {
            resources.accelerator =
                Some(AcceleratorRequest { count: Some(whole.try_into().map_err(too_large)?), ..request });
            "resources.accelerator"
        }
        (_, None) => return set_extra_resource(resource, whole, parsed),
    };
    Ok(field.to_owned())
}

/// Stores a resource that the spec has no field for under `native`, and returns the field that it has set.
fn set_extra_resource(resource: &str, amount: u64, parsed: &mut ParsedJob) -> Result<String, String> {
    let amount = if quantity::is_in_bytes(resource) {
        Quantity::Size(ByteSize::from_bytes(amount))
    } else if resource.contains('/') {
        Quantity::Count(amount)
    } else {
        return Err("is not a resource; Kubernetes has `cpu`, `memory`, and names with a domain such as `nvidia.com/gpu`".to_owned());
    };
    native_options(parsed).extra.insert(resource.to_owned(), amount);
    Ok(format!("{}.{resource}", native_field("extra")))
}
