//! A TCP proxy on loopback. A test uses it to inject network faults and to record requests.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

/// A read of at least this size is taken for a submit. A submit carries the job wrapper script, and every
/// other request is much smaller.
const MIN_SUBMIT_BYTES: usize = 14_000;
/// This is long enough for the gateway to find the job missing and submit it again.
const SUBMIT_DELAY: Duration = Duration::from_secs(10);

/// How the proxy treats traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkState {
    /// Traffic passes normally.
    Up,
    /// Every connection is closed.
    Down,
    /// Requests are held until the state changes, and then arrive late.
    Stalled,
    /// A submit over SSH loses its connection, and still arrives [`SUBMIT_DELAY`] later.
    SubmitsDelayed,
    /// Requests arrive, but the connection is closed instead of delivering the reply.
    RepliesDropped,
    /// The replies on a connection are held after this many bytes, until the state changes.
    RepliesHeldAfter(usize),
}

pub struct Relay {
    pub port: u16,
    pub url: String,
    state: watch::Sender<LinkState>,
    requests: Arc<Mutex<Vec<u8>>>,
    target: watch::Sender<u16>,
    holds_watches: watch::Sender<bool>,
    /// Dropping this stops the proxy and closes its connections.
    _accept_task: JoinSet<()>,
}

impl Relay {
    /// Starts a proxy to the loopback port that `address` ends with.
    pub async fn to(address: &str) -> Self {
        let first_port = address.rsplit(':').next().unwrap().parse().unwrap();
        let (target, target_port) = watch::channel(first_port);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = watch::Sender::new(LinkState::Up);
        let requests = Arc::<Mutex<_>>::default();
        let mut accept_task = JoinSet::new();
        let state_updates = state.subscribe();
        let recorded_requests = requests.clone();
        let (holds_watches, watch_holds) = watch::channel(false);
        accept_task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                // Reap the connections that have ended.
                while connections.try_join_next().is_some() {}
                connections.spawn(proxy_connection(
                    client,
                    *target_port.borrow(),
                    state_updates.clone(),
                    watch_holds.clone(),
                    recorded_requests.clone(),
                ));
            }
        });
        Self {
            port,
            url: format!("http://127.0.0.1:{port}"),
            state,
            requests,
            target,
            holds_watches,
            _accept_task: accept_task,
        }
    }

    /// Sends new connections to `port`. Open connections stay where they are, as after a DNS change.
    pub fn redirect(&self, port: u16) {
        self.target.send_replace(port);
    }

    pub fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }

    /// Holds back the events of Kubernetes watches, or lets them through again. Other replies pass.
    pub fn hold_watches(&self, holds: bool) {
        self.holds_watches.send_replace(holds);
    }

    /// Returns everything that clients have sent through the proxy.
    pub fn requests(&self) -> String {
        String::from_utf8_lossy(&self.requests.lock().unwrap()).into_owned()
    }
}

async fn proxy_connection(
    client: TcpStream,
    target: u16,
    state: watch::Receiver<LinkState>,
    mut holds_watches: watch::Receiver<bool>,
    recorded_requests: Arc<Mutex<Vec<u8>>>,
) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = server.into_split();
    let wait_for_link =
        async |predicate: fn(&LinkState) -> bool| drop(state.clone().wait_for(predicate).await);
    // This holds a submit that is delivered only after the client has been disconnected.
    let mut delayed = Vec::new();
    let is_watch = AtomicBool::new(false);
    let forward_requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = from_client.read(&mut buffer).await? {
            recorded_requests.lock().unwrap().extend(&buffer[..count]);
            let asks_for_watch = buffer[..count].starts_with(b"GET /api")
                && String::from_utf8_lossy(&buffer[..count]).contains("watch=true");
            is_watch.store(asks_for_watch, Ordering::Relaxed);
            if count >= MIN_SUBMIT_BYTES && *state.borrow() == LinkState::SubmitsDelayed {
                delayed.extend(&buffer[..count]);
                // Only a pause shows where an encrypted request ends.
                drop(timeout(Duration::from_millis(300), from_client.read_to_end(&mut delayed)).await);
                break;
            }
            wait_for_link(|current| *current != LinkState::Stalled).await;
            to_server.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    let forward_replies = async {
        let mut buffer = vec![0; 1 << 16];
        let mut forwarded = 0;
        while let count @ 1.. = from_server.read(&mut buffer).await?
            && *state.borrow() != LinkState::RepliesDropped
        {
            if is_watch.load(Ordering::Relaxed) {
                drop(holds_watches.wait_for(|holds| !holds).await);
            }
            let is_held = |current: &LinkState| matches!(current, LinkState::RepliesHeldAfter(bytes) if forwarded > *bytes);
            drop(state.clone().wait_for(|current| !is_held(current)).await);
            to_client.write_all(&buffer[..count]).await?;
            forwarded += count;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        () = wait_for_link(|current| *current == LinkState::Down) => Ok(()),
        outcome = forward_requests => outcome,
        outcome = forward_replies => outcome,
    };
    drop((from_client, to_client));
    if !delayed.is_empty() {
        sleep(SUBMIT_DELAY).await;
        to_server.write_all(&delayed).await?;
        // Keep reading, because the remote shell would die if its output pipe were closed.
        drop(timeout(SUBMIT_DELAY, from_server.read_to_end(&mut delayed)).await);
    }
    outcome
}
