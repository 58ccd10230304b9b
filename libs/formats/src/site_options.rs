//! Validates the `options` and `omit` keys of a site, and applies them to a job's own options.

use tolvo_model::{ClusterKind, FieldError, JobSpec, OptionValue, Options, site_options::SiteOptions};

use crate::{batch_format::BatchFormat, native, registry};

/// The option whose value is a list of node features, which a job may narrow further.
const CONSTRAINT: &str = "constraint";

/// Returns the errors in the two keys of one section of the configuration. Their fields are relative to that section.
pub fn check(kind: ClusterKind, options: &Options, omit: &[String]) -> Vec<FieldError> {
    let Some(format) = registry::batch_format(kind) else {
        let keys = [("options", options.is_empty()), ("omit", omit.is_empty())];
        let set_keys = keys.into_iter().filter(|(_, is_empty)| !is_empty);
        return set_keys
            .map(|(key, _)| FieldError::new(key, "applies only to Slurm and PBS clusters"))
            .collect();
    };

    let mut errors = Vec::new();
    for (name, value) in options {
        let message = option_error(&format, name, value);
        errors.extend(message.map(|message| FieldError::new(format!("options.{name}"), message)));
    }
    for (index, name) in omit.iter().enumerate() {
        let message = if options.contains_key(name) {
            Some(format!("`{name}` is also in `options`; keep one"))
        } else {
            native::spelling_error(name).or_else(|| (format.omit_error)(name))
        };
        errors.extend(message.map(|message| FieldError::new(format!("omit[{index}]"), message)));
    }
    errors
}

fn option_error(format: &BatchFormat, name: &str, value: &OptionValue) -> Option<String> {
    if format.site_forms.contains(&name) {
        return (*value != OptionValue::ON).then(|| {
            "may only be `true`, which makes Tolvo ask for each job's amount in this form".to_owned()
        });
    }
    if *value == OptionValue::Switch(false) {
        return Some(
            "`false` would send nothing; to keep an option from being sent, list it in `omit`".to_owned(),
        );
    }
    // A job may set `mem` to ask for all of a node's memory.
    if name == "mem" || (format.is_resource_form)(name) || (format.is_stream)(name) {
        return Some(format!("`{name}` is for each job to choose"));
    }
    if let Some(option) = (format.misspelt_option)(name) {
        return Some(format!("there is no such option; did you mean `{option}`?"));
    }
    native::option_error(format, name, value)
}

/// What a site does to one of a job's own options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Override<'a> {
    Omitted,
    /// The site's option with this name and value is sent instead.
    Replaced(&'a str, &'a OptionValue),
}

/// Returns what the site does to the job's option `name`, or `None` if the option is sent as the job has it.
pub fn override_of<'a>(
    site: &'a SiteOptions,
    kind: ClusterKind,
    name: &str,
    value: &OptionValue,
) -> Option<Override<'a>> {
    let format = registry::batch_format(kind)?;
    if site.omits(name) {
        return Some(Override::Omitted);
    }

    let pair = format.opposites.iter().find(|pair| pair.contains(&name));
    let (site_name, site_value) = sent_options(site, &format).find(|(site_name, _)| {
        *site_name == name || pair.is_some_and(|pair| pair.contains(&site_name.as_str()))
    })?;

    let job_text = value.to_string();
    let site_text = site_value.to_string();
    let agrees = job_text == site_text || (name == CONSTRAINT && narrows(&job_text, &site_text));
    (site_name != name || !agrees).then_some(Override::Replaced(site_name, site_value))
}

/// Whether `constraint` requires every feature that `required` does, so that the site's rule holds under it too.
fn narrows(constraint: &str, required: &str) -> bool {
    let is_plain_list = |text: &str| !text.contains(['|', '[', '(', '*', '!']);
    let has_feature = |feature: &str| constraint.split(['&', ',']).any(|own| own == feature);
    is_plain_list(constraint) && is_plain_list(required) && required.split(['&', ',']).all(has_feature)
}

/// Lists the site's options without those that only choose a form.
fn sent_options<'a>(
    site: &'a SiteOptions,
    format: &BatchFormat,
) -> impl Iterator<Item = (&'a String, &'a OptionValue)> + use<'a> {
    let forms = format.site_forms;
    site.options.iter().filter(move |(name, _)| !forms.contains(&name.as_str()))
}

/// Returns the native options that the job has at the site: the site's, and those of its own that the site leaves alone.
pub fn apply(site: &SiteOptions, spec: &JobSpec, kind: ClusterKind) -> Options {
    let Some(format) = registry::batch_format(kind) else { return Options::new() };

    let mut options: Options =
        sent_options(site, &format).map(|(name, value)| (name.clone(), value.clone())).collect();
    for (name, value) in spec.native.options(kind).into_iter().flatten() {
        // The job's resources are computed from its layout, even if the site omits the options that express it.
        let is_layout = format.layout_options.contains(&name.as_str());
        if is_layout || override_of(site, kind, name, value).is_none() {
            options.insert(name.clone(), value.clone());
        }
    }
    options
}
