//! Validates the `native` section of a spec, and says which entries it needs in a cluster's allow list.

use tolvo_model::{ClusterKind, FieldError, JobSpec, OptionValue, Options};

use crate::{
    batch_format::BatchFormat,
    kubernetes,
    registry::{self, NativeFormat},
    setting::{Permission, RequiredSetting, SITE_RESOURCES},
};

const MAX_OPTIONS: usize = 100;
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 1024;

/// Lists the settings that a cluster of this kind allows unless its configuration denies them.
pub fn allowed_by_default(kind: ClusterKind) -> Vec<&'static str> {
    settings_with(kind, Permission::Allowed)
}

/// Lists the further settings that such a cluster allows to a job that runs under its owner's own account.
pub fn allowed_for_own_accounts(kind: ClusterKind) -> Vec<&'static str> {
    settings_with(kind, Permission::OwnAccount)
}

fn settings_with(kind: ClusterKind, wanted: Permission) -> Vec<&'static str> {
    let settings = match registry::native_format(kind) {
        NativeFormat::Batch(format) => (format.settings)(),
        NativeFormat::Pod => kubernetes::SETTINGS.to_vec(),
        NativeFormat::Unsupported(_) => Vec::new(),
    };
    settings.into_iter().filter(|(_, permission)| *permission == wanted).map(|(name, _)| name).collect()
}

/// Says why no cluster of this kind can allow `setting`, if that is so.
pub fn setting_name_error(kind: ClusterKind, setting: &str) -> Option<String> {
    match registry::native_format(kind) {
        NativeFormat::Batch(format) => option_name_error(&format, setting),
        NativeFormat::Pod => kubernetes::name_error(setting),
        NativeFormat::Unsupported(reason) => Some(reason.to_owned()),
    }
}

/// Lists the entries that the allow list of a cluster of this kind must have for the job.
pub fn required_settings(spec: &JobSpec, kind: ClusterKind) -> Vec<RequiredSetting> {
    match (registry::native_format(kind), &spec.native.kubernetes) {
        (NativeFormat::Batch(format), _) => required_batch_settings(spec, kind, &format),
        (NativeFormat::Pod, Some(options)) => {
            kubernetes::required_settings(options, spec.resources.accelerator.is_some())
        }
        (NativeFormat::Pod, None) | (NativeFormat::Unsupported(_), _) => Vec::new(),
    }
}

fn required_batch_settings(spec: &JobSpec, kind: ClusterKind, format: &BatchFormat) -> Vec<RequiredSetting> {
    let mut required = Vec::new();
    for (name, value) in spec.native.options(kind).into_iter().flatten() {
        let is_form = (format.is_resource_form)(name) && *value == OptionValue::ON;
        if is_form || format.layout_options.contains(&name.as_str()) {
            continue;
        }
        let (setting, permission) = (format.setting_for)(name, value);
        required.push(RequiredSetting {
            setting: setting.to_owned(),
            field: format!("native.{kind}.{name}"),
            is_droppable: permission == Permission::Droppable,
            own_account_entry: match permission {
                Permission::OwnAccount => Some(setting.to_owned()),
                Permission::SiteResource => Some(SITE_RESOURCES.to_owned()),
                Permission::Allowed | Permission::Restricted | Permission::Droppable => None,
            },
        });
    }
    required
}

/// Returns the errors in the `native` section that do not depend on where the job runs.
pub fn check(spec: &JobSpec) -> Vec<FieldError> {
    let mut errors = kubernetes::validate(spec);
    errors.extend(spec.layout_errors());
    for kind in ClusterKind::ALL.iter().copied() {
        if let Some(name) = kind.descriptor().single_node_option
            && spec.resources.nodes() > 1
            && spec.native.option(kind, name).is_some()
        {
            errors.push(FieldError::new(
                format!("native.{kind}.{name}"),
                "names one node, and the job has several",
            ));
        }
        if let Some((format, options)) = registry::batch_format(kind).zip(spec.native.options(kind)) {
            errors.extend(check_options(kind, &format, options));
        }
    }
    errors
}

fn check_options(kind: ClusterKind, format: &BatchFormat, options: &Options) -> Vec<FieldError> {
    if options.len() > MAX_OPTIONS {
        let message = format!("has {} entries; the limit is {MAX_OPTIONS}", options.len());
        return vec![FieldError::new(format!("native.{kind}"), message)];
    }
    options
        .iter()
        .filter(|(name, _)| !format.layout_options.contains(&name.as_str()))
        .filter_map(|(name, value)| {
            let message = option_error(format, name, value)?;
            Some(FieldError::new(format!("native.{kind}.{name}"), message))
        })
        .collect()
}

pub(crate) fn option_error(format: &BatchFormat, name: &str, value: &OptionValue) -> Option<String> {
    if *value == OptionValue::Switch(false) {
        return Some(
            "`false` would send nothing; leave the option out, or name its opposite, such as `no-requeue`"
                .to_owned(),
        );
    }
    let text = value.to_string();
    if !(1..=MAX_VALUE_BYTES).contains(&text.len()) || text.contains(['\0', '\n', '\r']) {
        return Some(format!("must be one line of 1 to {MAX_VALUE_BYTES} bytes"));
    }
    option_name_error(format, name).or_else(|| (format.value_error)(name, value))
}

fn option_name_error(format: &BatchFormat, name: &str) -> Option<String> {
    spelling_error(name).or_else(|| (format.name_error)(name))
}

/// Says why `name` cannot be the name of any option, if that is so.
pub(crate) fn spelling_error(name: &str) -> Option<String> {
    let is_well_formed = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    (!is_well_formed).then(|| "write the option's long name without dashes in front".to_owned())
}
