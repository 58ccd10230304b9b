//! Native settings as a cluster's allow list sees them. Every scheduler describes its settings with these types.

/// The entry of an allow list that stands for all the resources that a site has defined itself.
pub(crate) const SITE_RESOURCES: &str = "site-resources";

/// Whether a cluster's allow list must name a setting before jobs may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    /// The setting affects only the job itself, so it is allowed unless the cluster denies it.
    Allowed,
    /// A person could ask for the setting by hand, and Tolvo can account for it. It is allowed by default for a job
    /// that runs under its owner's own account, and otherwise the cluster must allow it.
    OwnAccount,
    /// Like `OwnAccount`, for a resource that a site has defined. The entry [`SITE_RESOURCES`] stands for all of them.
    SiteResource,
    /// The cluster must allow the setting.
    Restricted,
    /// The cluster must allow the setting. Most job files have it, so an imported job runs without it, with a
    /// warning, where it is not allowed.
    Droppable,
}

/// An entry that a cluster's allow list must have for a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequiredSetting {
    pub setting: String,
    /// The field of the spec that requires the entry.
    pub field: String,
    /// Whether an imported job may run without the setting on a cluster that does not allow it.
    pub is_droppable: bool,
    /// The entry that permits the setting under a person's own account, if there is one. It may stand for a group.
    pub own_account_entry: Option<String>,
}
