//! TCP connections to a job's ports, which the gateway carries over WebSocket.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use reqwest::{Method, Upgraded, Version, header};
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::client::generate_key, protocol::Role},
};
use tolvo_api::{MAX_FRAME, Port, TunnelQuery};
use tolvo_model::{JobId, PortName};

use crate::{
    client::{Document, IDLE_TIMEOUT},
    error::Error,
    project::ProjectClient,
};

/// A tunnel that is silent for this long is dead, because the gateway pings several times within it.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(90);

/// One TCP connection to a job.
pub struct Tunnel(WebSocketStream<Upgraded>);

impl ProjectClient {
    /// Describes a port that the job has declared.
    pub async fn port(&self, id: &JobId, name: &PortName) -> Result<Document<Port>, Error> {
        self.client.fetch(|| self.request(Method::GET, &["jobs", id.as_str(), "ports", name.as_str()])).await
    }

    /// Opens one connection to a port that the job has declared.
    pub async fn tunnel(&self, id: &JobId, name: &PortName, query: &TunnelQuery) -> Result<Tunnel, Error> {
        self.open_websocket(&["jobs", id.as_str(), "ports", name.as_str(), "tunnel"], query).await.map(Tunnel)
    }

    pub(crate) async fn open_websocket(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<WebSocketStream<Upgraded>, Error> {
        let open = || async {
            let request = self
                .get(path, query)
                .version(Version::HTTP_11)
                .header(header::CONNECTION, "upgrade")
                .header(header::UPGRADE, "websocket")
                .header(header::SEC_WEBSOCKET_VERSION, "13")
                .header(header::SEC_WEBSOCKET_KEY, generate_key());
            let response = self.client.open_stream(request, IDLE_TIMEOUT).await?;
            let socket = response.upgrade().await.map_err(|error| self.client.unexpected(error))?;
            Ok(WebSocketStream::from_raw_socket(socket, Role::Client, None).await)
        };
        self.client.with_retries(open).await
    }
}

impl Tunnel {
    /// Copies bytes between `local` and the job, until the job closes its side or either side fails.
    pub async fn carry(self, local: impl AsyncRead + AsyncWrite) {
        let (mut sink, mut frames) = self.0.split();
        let (mut reader, mut writer) = tokio::io::split(local);

        let to_job = async {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(MAX_FRAME);
                (&mut reader).take(MAX_FRAME as u64).read_buf(&mut buffer).await.ok()?;
                let bytes: Bytes = buffer.split().freeze();
                // An empty message tells the gateway that the local side has stopped sending. The job may
                // still answer, so the tunnel stays open.
                let is_end = bytes.is_empty();
                sink.send(Message::Binary(bytes)).await.ok()?;
                if is_end {
                    return std::future::pending::<Option<()>>().await;
                }
            }
        };
        let from_job = async {
            loop {
                match timeout(PING_TIMEOUT, frames.next()).await.ok()??.ok()? {
                    Message::Binary(bytes) => writer.write_all(&bytes).await.ok()?,
                    Message::Close(_) => return writer.shutdown().await.ok(),
                    _ => {}
                }
            }
        };

        tokio::select! {
            _ = to_job => {}
            _ = from_job => {}
        }
    }
}
