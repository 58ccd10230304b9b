//! Reads the keys `options` and `omit`, which a cluster, a pool and a grant may each have.

use tolvo_formats::site_options;
use tolvo_model::{ClusterKind, Options, site_options::SiteOptions};

use super::reader::Reader;

/// Validates the two keys of the section at `path`, for a cluster of this `kind`.
pub(super) fn read(
    path: &str,
    kind: ClusterKind,
    options: &Options,
    omit: &[String],
    reader: &mut Reader,
) -> SiteOptions {
    reader.report_all(path, site_options::check(kind, options, omit));
    SiteOptions::new(options, omit)
}
