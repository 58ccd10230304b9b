//! Listing and counting jobs. Every query uses the indexes, and none scans the records.

use std::collections::BTreeSet;

use tolvo_model::{ClusterName, JobId, ProjectName, State, Timestamp, UserId, names::JobKey, record::Job};

use crate::{Detail, Error, Store, Worklist, indexes::Index, scripts};

/// Limits how long one page blocks Redis when the filters have few jobs in common.
const MAX_SEARCH_ROUNDS: usize = 5000;

/// Selects jobs. A job must match every field that is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobFilter {
    /// The job must be in one of these states.
    pub states: Vec<State>,
    pub user: Option<UserId>,
    pub name: Option<String>,
    /// The job must have been created at this time or later.
    pub since: Option<Timestamp>,
    pub cluster: Option<ClusterName>,
    /// The scheduler's id for any attempt on `cluster`. It is ignored without `cluster`.
    pub native_id: Option<String>,
    /// The job must have all of these labels.
    pub labels: Vec<(String, String)>,
    /// The job must have left files that are still kept.
    pub with_files: bool,
}

impl JobFilter {
    /// Returns the filter as groups of indexes. A job matches if it is in at least one index of every group.
    fn index_groups(&self) -> Vec<Vec<Index>> {
        let by_label = self.labels.iter().map(|(name, value)| Index::Label(name.clone(), value.clone()));
        let by_cluster = self.cluster.as_ref().map(|cluster| match &self.native_id {
            Some(id) => Index::native_id(cluster, id),
            None => Index::Cluster(cluster.clone()),
        });
        let required = by_label
            .chain(self.user.clone().map(Index::User))
            .chain(self.name.clone().map(Index::Name))
            .chain(by_cluster)
            .chain(self.with_files.then_some(Index::KeptFiles));
        let mut groups: Vec<_> = required.map(|index| vec![index]).collect();

        if !self.states.is_empty() {
            let states = State::ALL.into_iter().filter(|state| self.states.contains(state));
            groups.push(states.map(Index::State).collect());
        }
        if groups.is_empty() { vec![vec![Index::All]] } else { groups }
    }
}

pub struct JobPage {
    pub jobs: Vec<Job>,
    /// The cursor for the next page. There may be more jobs even if this page is not full.
    pub next: Option<JobId>,
    /// The size of what was read from Redis for this page.
    pub stored_bytes: usize,
}

impl Store {
    /// Returns up to `limit` matching jobs that are older than `cursor`, newest first. The page also ends once its
    /// records reach [`MAX_READ_BYTES`](crate::MAX_READ_BYTES).
    pub async fn list(
        &self,
        project: &ProjectName,
        filter: &JobFilter,
        cursor: Option<&JobId>,
        limit: usize,
        detail: Detail,
    ) -> Result<JobPage, Error> {
        let mut script = scripts::LIST.arg(cursor.map_or("", JobId::as_str));
        let oldest = filter.since.map(|time| format!("[{}", JobId::first_at(time)));
        script.arg(limit).arg(MAX_SEARCH_ROUNDS).arg(oldest.as_deref().unwrap_or("-"));
        for group in filter.index_groups() {
            script.arg(group.len());
            for index in group {
                script.key(index.key(project));
            }
        }

        let (ids, next): (Vec<String>, Option<String>) = script.invoke_async(&mut self.redis()).await?;
        let (records, stored_bytes) = self.read_page(&job_keys(project, &ids)?, detail).await?;
        let next = match ids.split_at_checked(records.len()) {
            Some(([.., last_read], [_, ..])) => Some(last_read.clone()),
            _ => next,
        };

        let mut jobs: Vec<Job> = records.into_iter().flatten().collect();
        // A job may have changed its state between the two reads.
        jobs.retain(|job| filter.states.is_empty() || filter.states.contains(&job.progress.state()));
        Ok(JobPage { jobs, next: next.as_deref().map(str::parse).transpose()?, stored_bytes })
    }

    /// Returns up to `limit` jobs whose ids begin or end with `part`, newest first, on a page that has no next one.
    pub async fn list_by_id_part(
        &self,
        project: &ProjectName,
        part: &str,
        limit: usize,
        detail: Detail,
    ) -> Result<JobPage, Error> {
        let indexes = [Index::All, Index::ReversedIds];
        let mut reads = redis::pipe();
        for index in &indexes {
            add_search(&mut reads, index, project, part, limit);
        }
        let mut ids = BTreeSet::new();
        for (index, members) in indexes.iter().zip(self.run_pipeline::<Vec<String>>(&reads).await?) {
            ids.extend(members.iter().map(|member| index.member(member)));
        }

        let ids: Vec<String> = ids.into_iter().rev().take(limit).collect();
        let (records, stored_bytes) = self.read_page(&job_keys(project, &ids)?, detail).await?;
        Ok(JobPage { jobs: records.into_iter().flatten().collect(), next: None, stored_bytes })
    }

    /// Returns the end of each id, or the whole id if another of the project's jobs ends in the same way.
    pub async fn short_ids(&self, project: &ProjectName, ids: &[&JobId]) -> Result<Vec<String>, Error> {
        let mut reads = redis::pipe();
        for id in ids {
            add_search(&mut reads, &Index::ReversedIds, project, id.random_end(), 2);
        }
        let matches = self.run_pipeline::<Vec<String>>(&reads).await?;
        let shorten = |(id, matches): (&&JobId, Vec<String>)| {
            if matches.len() > 1 { id.to_string() } else { id.random_end().to_owned() }
        };
        Ok(ids.iter().zip(matches).map(shorten).collect())
    }

    /// Counts the jobs of `projects` that are in `state`.
    pub async fn count(&self, projects: &[ProjectName], state: State) -> Result<u32, Error> {
        let mut reads = redis::pipe();
        for project in projects {
            reads.zcard(Index::State(state).key(project));
        }
        Ok(self.run_pipeline::<u32>(&reads).await?.into_iter().sum())
    }

    /// Returns the keys of the jobs of `projects` that are on a worklist, oldest first. It bypasses the cache.
    pub async fn worklist(&self, projects: &[ProjectName], list: &Worklist) -> Result<Vec<JobKey>, Error> {
        let mut reads = redis::pipe();
        for project in projects {
            reads.zrange(Index::Work(list.clone()).key(project), 0, -1);
        }
        let mut jobs = Vec::new();
        for (project, ids) in projects.iter().zip(self.run_pipeline::<Vec<String>>(&reads).await?) {
            jobs.extend(job_keys(project, &ids)?);
        }
        jobs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(jobs)
    }
}

/// Asks for the last members of `index` that begin with the member for `part`. No id has a character above `~`.
fn add_search(reads: &mut redis::Pipeline, index: &Index, project: &ProjectName, part: &str, limit: usize) {
    let start = index.member(part);
    reads.zrevrangebylex_limit(
        index.key(project),
        format!("[{start}~"),
        format!("[{start}"),
        0,
        limit as isize,
    );
}

fn job_keys(project: &ProjectName, ids: &[String]) -> Result<Vec<JobKey>, Error> {
    ids.iter().map(|id| Ok(JobKey { project: project.clone(), id: id.parse()? })).collect()
}
