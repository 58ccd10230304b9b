//! Removing the logs and records of jobs that ended long enough ago.
//!
//! A job stays in its `ended` set until everything that is due has been removed, so an interrupted removal is resumed.

use std::{slice, time::Duration};

use redis::AsyncCommands;
use tolvo_model::{
    ProjectName, Timestamp,
    names::JobKey,
    record::{Job, Progress, Task},
};

use crate::{Error, LogKey, Store, indexes::Index, keys, tasks::SettledTaskScan, writes::WriteBatch};

const JOBS_PER_READ: isize = 200;
const MIN_USAGE_RETENTION: Duration = Duration::from_hours(366 * 24);

/// The parts of a job that expire, in the order in which they do.
#[derive(Clone, Copy, PartialEq)]
enum JobPart {
    Logs,
    Record,
}

impl JobPart {
    /// Returns the sorted set of the jobs for which this part is the next to expire.
    fn expiry_queue(self, project: &ProjectName) -> String {
        match self {
            Self::Logs => keys::ended(project),
            Self::Record => keys::ended_without_logs(project),
        }
    }
}

impl Store {
    /// Returns how often [`Store::expire`] should be called.
    pub fn expiry_interval(&self) -> Duration {
        self.keep_logs.clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    pub fn records_kept_for(&self) -> Duration {
        self.keep_records
    }

    /// Removes the project's logs and records whose retention period is over.
    pub async fn expire(&self, project: &ProjectName, now: Timestamp) -> Result<(), Error> {
        for (part, retention) in [(JobPart::Logs, self.keep_logs), (JobPart::Record, self.keep_records)] {
            let cutoff = now.checked_sub(retention).unwrap_or(Timestamp::MIN);
            loop {
                let expired = self.oldest_ended(project, part, cutoff, JOBS_PER_READ).await?;
                if expired.is_empty() {
                    break;
                }
                for (job, ended_at_millis) in expired {
                    self.remove_part(part, &job, ended_at_millis, now).await?;
                }
            }
        }
        Ok(())
    }

    /// Removes the project's old usage. Usage is kept for a year, or for as long as records if that is longer.
    pub async fn expire_usage(&self, project: &ProjectName, now: Timestamp) -> Result<(), Error> {
        let cutoff = now.checked_sub(self.keep_records.max(MIN_USAGE_RETENTION)).unwrap_or(Timestamp::MIN);
        self.remove_usage_before(project, cutoff.max(Timestamp::UNIX_EPOCH)).await
    }

    /// Returns the first `count` jobs in the expiry queue of `part` that ended by `cutoff`, each with the time of its
    /// end in milliseconds.
    async fn oldest_ended(
        &self,
        project: &ProjectName,
        part: JobPart,
        cutoff: Timestamp,
        count: isize,
    ) -> Result<Vec<(JobKey, i64)>, Error> {
        let queue = part.expiry_queue(project);
        let found: Vec<(String, i64)> = self
            .redis()
            .zrangebyscore_limit_withscores(queue, "-inf", cutoff.as_millisecond(), 0, count)
            .await?;
        found
            .into_iter()
            .map(|(id, ended_at_millis)| {
                Ok((JobKey { project: project.clone(), id: id.parse()? }, ended_at_millis))
            })
            .collect()
    }

    async fn remove_part(
        &self,
        part: JobPart,
        key: &JobKey,
        ended_at_millis: i64,
        now: Timestamp,
    ) -> Result<(), Error> {
        let project = &key.project;
        let id = key.id.as_str();
        let record_queue = JobPart::Record.expiry_queue(project);
        // An unreadable record only leaves its queue. Its data stays for a release that can read it.
        let job = self.job_summaries(slice::from_ref(key)).await?.pop();

        if part == JobPart::Record && job.as_ref().is_some_and(|job| job.progress.has_files_in_a_cluster()) {
            // Only the record says where those files are, so it is kept for another retention period.
            let mut writes = WriteBatch::unconditional([]);
            writes.add("ZADD", record_queue, (now.as_millisecond() + 1, id));
            return writes.commit(self).await;
        }

        let mut writes = match (part, &job) {
            (JobPart::Record, Some(_)) => WriteBatch::for_deleting(key),
            _ => WriteBatch::unconditional([]),
        };
        if let Some(job) = &job {
            // The peer that sent the job has not released it, and may never do so.
            if job.submission.origin.is_some() {
                self.drop_sealed_secrets(key, &mut writes).await?;
            }
            self.remove_part_of_all_tasks(part, key, &job.progress).await?;
            if part == JobPart::Logs {
                self.remove_log_files(key).await?;
            }
        }
        match (part, job) {
            (JobPart::Logs, _) => writes.add("ZADD", record_queue, (ended_at_millis, id)),
            (JobPart::Record, Some(job)) => self.delete_record(key, &job, &mut writes).await?,
            (JobPart::Record, None) => {}
        }
        writes.add("ZREM", part.expiry_queue(project), id);
        writes.commit(self).await
    }

    /// Adds the writes that delete a job's record, its idempotency key and its entries in the indexes.
    async fn delete_record(&self, key: &JobKey, job: &Job, writes: &mut WriteBatch) -> Result<(), Error> {
        // All clusters are covered, because an array may have been assigned to one that none of its attempts went to.
        let clusters: Vec<String> = self.redis().hkeys(keys::CLUSTERS).await?;
        let cluster_indexes = clusters.iter().filter_map(|name| name.parse().ok()).map(Index::Cluster);
        let own_indexes = Index::for_submission(&job.submission).chain(Index::for_progress(&job.progress));
        for index in own_indexes.chain(cluster_indexes) {
            writes.add("ZREM", index.key(&key.project), index.member(key.id.as_str()));
        }

        let receipt_key: Option<String> = self.redis().hget(keys::job(key), "idempotency").await?;
        if let Some(receipt_key) = receipt_key {
            writes.delete(receipt_key);
        }
        writes.delete(keys::settled_tasks(key));
        writes.delete(keys::job_parts(key));
        writes.delete(keys::job_changes(key));
        writes.delete(keys::job(key));
        Ok(())
    }

    async fn remove_part_of_all_tasks(
        &self,
        part: JobPart,
        job: &JobKey,
        progress: &Progress,
    ) -> Result<(), Error> {
        let in_record: Vec<Task> = progress.tasks.iter().cloned().collect();
        self.remove_part_of_tasks(part, job, &in_record).await?;
        let mut scan = SettledTaskScan::new(job, progress);
        while let Some(tasks) = scan.next_page(self).await? {
            self.remove_part_of_tasks(part, job, &tasks).await?;
        }
        Ok(())
    }

    async fn remove_part_of_tasks(&self, part: JobPart, job: &JobKey, tasks: &[Task]) -> Result<(), Error> {
        let logs: Vec<LogKey> = tasks.iter().flat_map(|task| LogKey::all_of_task(job, task)).collect();
        if part == JobPart::Logs {
            return self.clear_logs(&logs).await;
        }

        let mut removals = redis::pipe();
        for log in logs {
            removals.del(log.redis_keys().position);
        }
        for index in tasks.iter().flat_map(Index::for_task) {
            removals.zrem(index.key(&job.project), job.id.as_str());
        }
        self.run_pipeline::<()>(&removals).await.map(drop)
    }
}
