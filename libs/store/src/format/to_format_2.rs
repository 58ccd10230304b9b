//! The migration from format 1 to format 2.
//!
//! In format 1, a record had its submission and its progress in one field each, however large they were, and its size
//! was not counted. No index had its name or the end of its id.
//!
//! Each job is migrated in one atomic write, which also gives it the field `bytes`. A job with that
//! field is left alone, so the migration can be interrupted, and several replicas can run it at once. Revisions stay as
//! they are, and no event is added.

use futures::future::try_join_all;
use redis::AsyncCommands;
use tolvo_model::{
    ProjectName,
    names::JobKey,
    record::{Progress, Submission},
};

use crate::{
    Error, MAX_READ_BYTES,
    connection::Connection,
    indexes::Index,
    keys,
    records::{
        progress::needs_split,
        size,
        submission::{NewRecord, SUBMISSION},
    },
    scripts,
    tasks::SettledTaskScan,
    writes::WriteBatch,
};

const JOBS_PER_PAGE: isize = 200;

pub(super) async fn migrate(mut redis: Connection) -> Result<(), Error> {
    let projects: Vec<String> = redis.smembers(keys::PROJECTS).await?;
    for project in projects {
        migrate_project(redis.clone(), project.parse()?).await?;
    }
    Ok(())
}

async fn migrate_project(mut redis: Connection, project: ProjectName) -> Result<(), Error> {
    let all_jobs = Index::All.key(&project);
    let mut from = "-".to_owned();
    loop {
        let ids: Vec<String> = redis.zrangebylex_limit(&all_jobs, &from, "+", 0, JOBS_PER_PAGE).await?;
        let Some(last) = ids.last() else { break };
        from = format!("({last}");

        let mut jobs = Vec::new();
        for id in ids {
            jobs.push(JobKey { project: project.clone(), id: id.parse()? });
        }
        migrate_page(redis.clone(), jobs).await?;
    }
    tracing::info!(%project, "migrated the project's jobs");
    Ok(())
}

/// Migrates several jobs at a time, but reads only about [`MAX_READ_BYTES`] of them at once.
async fn migrate_page(mut redis: Connection, jobs: Vec<JobKey>) -> Result<(), Error> {
    let mut reads = redis::pipe();
    for job in &jobs {
        let key = keys::job(job);
        reads.hexists(&key, "bytes");
        reads.cmd("HSTRLEN").arg(&key).arg(SUBMISSION);
        reads.cmd("HSTRLEN").arg(&key).arg("progress");
    }
    let replies: Vec<usize> = reads.query_async(&mut redis).await?;

    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    for (job, [is_migrated, submission_bytes, progress_bytes]) in jobs.into_iter().zip(replies.as_chunks().0)
    {
        if *is_migrated == 0 {
            batch.push(migrate_readable_job(redis.clone(), job));
            batch_bytes += submission_bytes + progress_bytes;
        }
        if batch_bytes >= MAX_READ_BYTES {
            try_join_all(std::mem::take(&mut batch)).await?;
            batch_bytes = 0;
        }
    }
    try_join_all(batch).await.map(drop)
}

/// Leaves an unreadable record as it is, so that it does not keep the gateway from starting.
async fn migrate_readable_job(redis: Connection, job: JobKey) -> Result<(), Error> {
    match migrate_job(redis, &job).await {
        Err(error @ Error::Record(_)) => {
            tracing::error!(%job, %error, "the job's record cannot be read, so it is not migrated");
            Ok(())
        }
        result => result,
    }
}

async fn migrate_job(mut redis: Connection, job: &JobKey) -> Result<(), Error> {
    loop {
        let fields: [Option<String>; 4] =
            redis.hmget(keys::job(job), &[SUBMISSION, "progress", "revision", "bytes"]).await?;
        let [Some(submission), Some(progress), Some(revision), None] = fields else { return Ok(()) };
        let submission: Submission = serde_json::from_str(&submission)?;
        let progress: Progress = serde_json::from_str(&progress)?;

        let mut settled_bytes = 0;
        let mut scan = SettledTaskScan::new(job, &progress);
        while let Some(tasks) = scan.next_page_from(redis.clone()).await? {
            settled_bytes += tasks.iter().map(size::of_task).sum::<i64>();
        }

        let mut script = scripts::MIGRATE_JOB.key(keys::job(job));
        script.arg(revision);
        let mut writes = WriteBatch::guarded_by(script);
        writes.add_record(NewRecord::new(&submission, &progress, settled_bytes)?);
        for index in Index::for_submission(&submission) {
            writes.add("ZADD", index.key(&job.project), (0, index.member(job.id.as_str())));
        }
        if needs_split(&progress) {
            writes.set_progress(job, &progress)?;
        }
        if writes.run::<Option<String>>(redis.clone()).await?.is_none() {
            return Ok(());
        }
    }
}
