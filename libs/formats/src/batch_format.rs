//! What each batch scheduler's module provides to the rest of this crate.

use tolvo_model::{JobSpec, OptionValue};

use crate::{parsed_job::ParsedJob, setting::Permission, streams::Streams};

/// The functions that read one batch scheduler's scripts and check its options.
pub(crate) struct BatchFormat {
    pub(crate) read_script: fn(&str) -> ParsedJob,
    /// Lists the known settings that a cluster can allow or deny.
    pub(crate) settings: fn() -> Vec<(&'static str, Permission)>,
    /// Returns the entry of the allow list that an option with this value needs.
    pub(crate) setting_for: for<'a> fn(&'a str, &OptionValue) -> (&'a str, Permission),
    /// Says why no cluster can allow an option, if that is so.
    pub(crate) name_error: fn(&str) -> Option<String>,
    /// Says what is wrong with an option's value, if anything.
    pub(crate) value_error: fn(&str, &OptionValue) -> Option<String>,
    /// Whether an option only records the form in which the script asked for a resource that the spec holds.
    pub(crate) is_resource_form: fn(&str) -> bool,
    /// The options that describe how a script's tasks may spread over nodes. They need no entry in an allow list.
    pub(crate) layout_options: &'static [&'static str],
    /// The resource forms that a site may set, to choose how Tolvo words its own request for that resource.
    pub(crate) site_forms: &'static [&'static str],
    /// Pairs of options that exclude each other.
    pub(crate) opposites: &'static [[&'static str; 2]],
    /// Returns the scheduler's own option that an unknown name is probably a typo of.
    pub(crate) misspelt_option: fn(&str) -> Option<&'static str>,
    /// Says why a site cannot list an option in `omit`, if that is so.
    pub(crate) omit_error: fn(&str) -> Option<String>,
    /// Whether the job's wrapper applies the option, so that the scheduler never sees it.
    pub(crate) is_stream: fn(&str) -> bool,
    pub(crate) streams: fn(&JobSpec, Option<u32>) -> Streams,
}
