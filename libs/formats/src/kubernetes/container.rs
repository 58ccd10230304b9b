//! The fields of the container that runs the job's command.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tolvo_model::{AcceleratorRequest, ByteSize, Cpus, Quantity};

use super::{
    NATIVE, Part, devices, options,
    quantity::{self, STORAGE},
    variables,
};
use crate::{draft::Draft, strict::join};

pub(super) fn read(mut container: Part, pod: &mut Part, draft: &mut Draft) {
    let name = container.take::<String>("name").unwrap_or_default();
    draft.spec.image = container.take_for("image", "image", draft);
    draft.spec.workdir =
        container.take_for::<String>("workingDir", "workdir", draft).filter(|path| !path.is_empty());
    variables::read(&mut container, draft);
    resources(container.part("resources"), draft);
    if let Some(request) = &mut draft.spec.resources.accelerator {
        devices::narrow_by_labels(request, &mut pod.fields);
    }
    let capabilities = join(&container.path, "securityContext.capabilities.add");
    if let Some(context) = container.fields.get_mut("securityContext").and_then(Value::as_object_mut) {
        let added = context.get_mut("capabilities").and_then(|it| it.as_object_mut()?.shift_remove("add"));
        context.retain(|_, value| *value != json!({}));
        options(draft).capabilities =
            added.and_then(|added| serde_json::from_value(added).ok()).unwrap_or_default();
        draft.lines.trace(&join(NATIVE, "capabilities"), container.lines, &capabilities);
    }
    container.drop_defaults(&json!({"securityContext": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}));
    let own = [&mut options(draft).container, &mut container.fields, &mut pod.fields];
    own.into_iter().flat_map(|fields| fields.values_mut()).for_each(|value| rename(value, &name));
    let rest = container.rest(&join(NATIVE, "container"), draft);
    options(draft).container.extend(rest);
}

/// The container gets Tolvo's name for it, so whatever names it must follow.
fn rename(value: &mut Value, old: &str) {
    match value {
        Value::Object(fields) => {
            fields
                .get_mut("containerName")
                .into_iter()
                .filter(|name| *name == old)
                .for_each(|name| *name = super::CONTAINER.into());
            fields.values_mut().for_each(|value| rename(value, old));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, old)),
        _ => {}
    }
}

/// One resource, as it is written and in thousandths.
struct Amount<'a> {
    name: &'a str,
    text: &'a str,
    millis: u128,
    /// Such as `limits.cpu`.
    key: String,
}

fn resources(mut resources: Part, draft: &mut Draft) {
    let [requests, limits] =
        ["requests", "limits"].map(|key| resources.take::<BTreeMap<String, String>>(key).unwrap_or_default());
    for name in requests.keys().chain(limits.keys()).collect::<BTreeSet<_>>() {
        let [request, limit] = [("requests", &requests), ("limits", &limits)].map(|(section, amounts)| {
            let (key, text) = (join(section, name), amounts.get(name)?);
            let millis =
                quantity::of(name, text).map_err(|cause| resources.refuse(&key, draft, cause)).ok()?;
            Some(Amount { name, text, millis, key })
        });
        let may_differ = ["cpu", "memory", STORAGE].contains(&name.as_str());
        match (&request, &limit) {
            (Some(request), Some(limit))
                if request.millis > limit.millis || (request.millis < limit.millis && !may_differ) =>
            {
                let rule = if may_differ {
                    "a request must not be over its limit"
                } else {
                    "for this resource Kubernetes requires them to be equal"
                };
                resources.refuse(
                    &request.key,
                    draft,
                    format_args!("the request is {} and the limit {}; {rule}", request.text, limit.text),
                );
                continue;
            }
            (Some(request), None) if !may_differ && !limits.contains_key(name) => {
                resources.refuse(
                    &request.key,
                    draft,
                    "has no limit; for this resource Kubernetes requires one that equals the request",
                );
                continue;
            }
            (Some(request), limit)
                if limit.as_ref().map_or(name == STORAGE, |limit| request.millis < limit.millis) =>
            {
                options(draft).requests.insert(name.clone(), request.text.to_owned());
            }
            (Some(request), None) if request.millis > 0 && may_differ => {
                options(draft).unlimited.push(name.clone())
            }
            _ => {}
        }
        if let Some(amount) = limit.or(request.filter(|_| name != STORAGE)).filter(|amount| amount.millis > 0)
        {
            match set(&amount, draft) {
                Ok(field) => draft.lines.trace(&field, resources.lines, &join(&resources.path, &amount.key)),
                Err(cause) => resources.refuse(&amount.key, draft, cause),
            }
        }
    }
    for key in resources.fields.keys() {
        resources.refuse(key, draft, "is not supported; ask for devices under `limits`");
    }
}

/// Gives the field of the spec that it has set.
fn set(Amount { name, millis, .. }: &Amount, draft: &mut Draft) -> Result<String, String> {
    let too_large = |_| "is too large".to_owned();
    let whole = u64::try_from(millis.div_ceil(1000)).map_err(too_large)?;
    let resources = &mut draft.spec.resources;
    let field = match (*name, devices::named(name)) {
        ("cpu", _) => {
            resources.cpus_per_task =
                Some(Cpus::try_from(*millis as f64 / 1000.0).map_err(|error| error.to_string())?);
            "resources.cpus_per_task"
        }
        ("memory", _) => {
            resources.memory = Some(ByteSize::from_bytes(whole));
            "resources.memory"
        }
        (_, Some(_)) if resources.accelerator.is_some() => {
            return Err("is a second sort of accelerator; a job has one".to_owned());
        }
        (_, Some(request)) => {
            resources.accelerator =
                Some(AcceleratorRequest { count: Some(whole.try_into().map_err(too_large)?), ..request });
            "resources.accelerator"
        }
        (_, None) if !quantity::is_bytes(name) && !name.contains('/') => {
            return Err("is no resource; Kubernetes has `cpu`, `memory`, and names with a domain such as `nvidia.com/gpu`".to_owned());
        }
        (_, None) => {
            let amount = if quantity::is_bytes(name) {
                Quantity::Size(ByteSize::from_bytes(whole))
            } else {
                Quantity::Count(whole)
            };
            options(draft).extra.insert((*name).to_owned(), amount);
            return Ok(format!("{NATIVE}.extra.{name}"));
        }
    };
    Ok(field.to_owned())
}
