//! The native options that go to a batch scheduler for one attempt.

use tolvo_backend::Launch;
use tolvo_formats::site_options;
use tolvo_model::{ClusterKind, Options};

/// Returns the site's options, and those of the job's own that are allowed and that the site leaves alone.
pub(crate) fn native_options(launch: &Launch, kind: ClusterKind) -> Options {
    let assignment = &launch.assignment;
    let mut options = site_options::apply(&assignment.site_options, &launch.job.spec, kind);
    options.retain(|name, _| assignment.sends(&format!("native.{kind}.{name}")));
    options
}
