//! Reads the `[projects.NAME]` sections.

use std::{collections::BTreeMap, num::NonZeroU32};

use serde::Deserialize;
use serde_json::Value;
use tolvo_files::BucketSettings;
use tolvo_model::{
    ClusterKind, ClusterName, Profile, ProfileName, ProjectName, Role, Timespan, UserId,
    identity::RunAs,
    policy::{IdentityMapping, PipelineRule, Project, Quota},
};
use utoipa::ToSchema;

use super::{
    grants::GrantSection,
    profiles,
    reader::{Reader, did_you_mean},
};

const MAX_ACCELERATOR_HOURS: f64 = 1e12;

/// The kind of every configured cluster, or `None` for a cluster whose `kind` is invalid.
type ClusterKinds = BTreeMap<ClusterName, Option<ClusterKind>>;

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct ProjectSection {
    #[serde(default)]
    members: BTreeMap<UserId, Role>,
    #[serde(default)]
    clusters: BTreeMap<ClusterName, GrantSection>,
    default_cluster: Option<ClusterName>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    share: Option<NonZeroU32>,
    /// Ends the jobs and notebooks that use neither a CPU nor an accelerator for this long. By default none is ended.
    idle_timeout: Option<Timespan>,
    #[serde(default)]
    pipelines: Vec<PipelineRule>,
    #[schema(value_type = Option<Quota>)]
    quota: Option<Value>,
    #[serde(default)]
    profiles: BTreeMap<ProfileName, Value>,
    /// The places in S3 that the project's jobs may read inputs from.
    #[serde(default)]
    pub(super) buckets: Vec<BucketSettings>,
}

pub(super) fn read(
    sections: BTreeMap<ProjectName, ProjectSection>,
    cluster_kinds: &ClusterKinds,
    site_profiles: &BTreeMap<ProfileName, Profile>,
    reader: &mut Reader,
) -> BTreeMap<ProjectName, Project> {
    let mut projects = BTreeMap::new();
    for (name, section) in sections {
        let project = section.read(&format!("projects.{name}"), cluster_kinds, site_profiles, reader);
        projects.insert(name, project);
    }

    validate_lender_projects(&projects, reader);
    projects
}

impl ProjectSection {
    fn read(
        self,
        path: &str,
        cluster_kinds: &ClusterKinds,
        site_profiles: &BTreeMap<ProfileName, Profile>,
        reader: &mut Reader,
    ) -> Project {
        if let Some(cluster) = &self.default_cluster
            && !self.clusters.contains_key(cluster)
        {
            let message = format!("the project has no grant for `{cluster}`");
            reader.report(format!("{path}.default_cluster"), message);
        }

        if self.idle_timeout == Some(Timespan::ZERO) {
            reader.report(format!("{path}.idle_timeout"), "must be above zero; to end no job, leave it out");
        }

        let mut quota = self.quota.unwrap_or_default();
        let user_quota = quota.as_object_mut().and_then(|keys| keys.remove("per_user")).unwrap_or_default();
        let quota = read_quota(&quota, &format!("{path}.quota"), &["per_user"], reader);
        let user_quota = read_quota(&user_quota, &format!("{path}.quota.per_user"), &[], reader);
        if user_quota.storage.is_some() {
            reader.report(format!("{path}.quota.per_user.storage"), "can be set only for the whole project");
        }

        // A project's profile replaces the site's profile of the same name.
        let mut profiles = site_profiles.clone();
        profiles.extend(profiles::read(&format!("{path}.profiles"), self.profiles, reader));

        let mut grants = BTreeMap::new();
        for (cluster, section) in self.clusters {
            let path = format!("{path}.clusters.{cluster}");
            match cluster_kinds.get(&cluster) {
                Some(Some(kind)) => {
                    grants.extend(section.read(&path, *kind, reader).map(|grant| (cluster, grant)))
                }
                // The invalid kind is reported with the cluster's own section.
                Some(None) => {}
                None => {
                    let suggestion = did_you_mean(cluster.as_str(), cluster_kinds.keys());
                    reader.report(path, format_args!("there is no such cluster{suggestion}"));
                }
            }
        }

        Project {
            grants,
            members: self.members,
            default_cluster: self.default_cluster,
            share: self.share,
            idle_timeout: self.idle_timeout,
            pipelines: self.pipelines,
            quota,
            user_quota,
            profiles,
        }
    }
}

fn read_quota(section: &Value, path: &str, other_keys: &[&'static str], reader: &mut Reader) -> Quota {
    if section.is_null() {
        return Quota::default();
    }

    let quota: Quota = reader.deserialize_part(section, path, other_keys).unwrap_or_default();
    match quota.accelerator_hours {
        Some(hours) if !(0.0..MAX_ACCELERATOR_HOURS).contains(&hours) => {
            reader.report(format!("{path}.accelerator_hours"), "must be 0 or more");
        }
        None if quota.period.is_some() => {
            reader.report(format!("{path}.period"), "applies only with `accelerator_hours`");
        }
        _ => {}
    }
    quota
}

/// All grants for one peer must name the same project of the lender. The gateway has one token for that peer,
/// and a token is valid for one project.
fn validate_lender_projects(projects: &BTreeMap<ProjectName, Project>, reader: &mut Reader) {
    let mut first_named = BTreeMap::new();
    for (name, project) in projects {
        for (cluster, grant) in &project.grants {
            let IdentityMapping::Shared(RunAs::Peer { project: lender_project }) = &grant.identity else {
                continue;
            };

            let first = *first_named.entry(cluster).or_insert(lender_project);
            if first != lender_project {
                reader.report(
                    format!("projects.{name}.clusters.{cluster}.project"),
                    format_args!(
                        "another grant names `{first}`, and a token is valid for only one project; configure \
                         the peer as a separate cluster for each project"
                    ),
                );
            }
        }
    }
}
