//! A project's changes, as they happen.

use eventsource_stream::Eventsource;
use futures::{StreamExt, stream, stream::BoxStream};
use tolvo_api::{Event, EventsQuery};

use crate::{Error, ProjectClient};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// Pass `id` as `after` to resume.
    Job { id: u64, event: Event },
    /// Some events are no longer kept, so list the jobs afresh.
    Reset,
}

impl ProjectClient {
    /// One connection. The stream ends when that breaks, or misses several heartbeats.
    pub async fn events(&self, query: &EventsQuery) -> Result<BoxStream<'static, Notice>, Error> {
        let open = || self.client.in_time(self.client.send(self.get(&["events"], query)));
        let response = self.client.persist(open).await?;
        let chunks = stream::unfold((response, self.client.clone()), async |(mut response, client)| {
            let chunk = client.in_time(async { Ok(response.chunk().await) }).await.ok()?.ok()??;
            Some((Ok::<_, Error>(chunk), (response, client)))
        });
        let notices = chunks.eventsource().filter_map(async |frame| match frame.ok()? {
            frame if frame.event == "job" => Some(Notice::Job {
                id: frame.id.parse().ok()?,
                event: serde_json::from_str(&frame.data).ok()?,
            }),
            frame => (frame.event == "reset").then_some(Notice::Reset),
        });
        Ok(notices.boxed())
    }
}
