//! Further commands inside a running job, whose input and output the gateway carries over WebSocket.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use reqwest::Upgraded;
use serde_json::json;
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::{interval, timeout},
};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use tolvo_api::ExecQuery;
use tolvo_model::{
    JobId,
    exec::{ExecInput, ExecOutput, ExecRequest},
};

use crate::{error::Error, project::ProjectClient, tunnel::PING_TIMEOUT};

const QUEUE_LENGTH: usize = 8;
/// The client pings too, because it answers no ping while its own reader is slow, as a pager is.
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// The two ends of a command inside a job. Dropping `output` closes the connection.
pub struct ExecConnection {
    pub input: Sender<ExecInput>,
    /// The first message is [`ExecOutput::Started`], or says why the command has not started.
    pub output: Receiver<ExecOutput>,
}

impl ProjectClient {
    /// Asks for a command to be run inside one of the caller's running jobs.
    pub async fn exec(
        &self,
        id: &JobId,
        query: &ExecQuery,
        request: &ExecRequest,
    ) -> Result<ExecConnection, Error> {
        let mut socket = self.open_websocket(&["jobs", id.as_str(), "exec"], query).await?;
        socket
            .send(Message::text(json!(request).to_string()))
            .await
            .map_err(|error| self.client.unexpected(error))?;

        let (input, input_receiver) = mpsc::channel(QUEUE_LENGTH);
        let (output_sender, output) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(carry(socket, input_receiver, output_sender));
        Ok(ExecConnection { input, output })
    }
}

async fn carry(
    socket: WebSocketStream<Upgraded>,
    mut input: Receiver<ExecInput>,
    output: Sender<ExecOutput>,
) {
    let (mut sink, mut frames) = socket.split();
    let writing = async {
        let mut pings = interval(PING_INTERVAL);
        loop {
            let message = tokio::select! {
                _ = pings.tick() => Message::Ping(Vec::new().into()),
                Some(message) = input.recv() => Message::binary(message.encode()),
            };
            // After a failed write, the frames that are still to be read say what has happened.
            if sink.send(message).await.is_err() {
                return std::future::pending().await;
            }
        }
    };
    let reading = async {
        while let Ok(Some(Ok(frame))) = timeout(PING_TIMEOUT, frames.next()).await {
            if let Message::Binary(bytes) = frame
                && let Some(message) = ExecOutput::decode(&bytes)
            {
                let is_last = message.is_last();
                if output.send(message).await.is_err() || is_last {
                    return;
                }
            }
        }
    };
    tokio::select! { () = reading => {}, () = writing => {}, () = output.closed() => {} }
}
