//! A copy of a set of objects, which is listed once and then kept up to date by a watch.
//!
//! The copy can lag behind the API server, so it never proves that an object is absent. Where the watch is forbidden or
//! has failed, the next reader lists the objects again once the copy is older than that reader accepts.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fmt::Debug,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::{Connection, PAGE_SIZE, REQUEST_TIMEOUT},
    error::ApiError,
};

/// A dead connection looks like a quiet watch, so each watch is renewed after this time. Renewing lists nothing.
/// The time is below the minute after which many load balancers cut an idle connection.
const WATCH_TIMEOUT_SECONDS: u32 = 45;
/// A cache that nobody has read for this long is emptied, as on a replica that no longer leads the cluster.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a request that the API server has refused is not sent again.
pub(crate) const REFUSAL_TTL: Duration = Duration::from_secs(300);
/// How long the last state of a deleted object is kept.
const DELETED_OBJECT_TTL: Duration = Duration::from_secs(600);

/// What a cache keeps of one object.
pub(crate) struct Entry<V> {
    /// The key by which readers look the object up, such as the name of its attempt.
    group: String,
    name: String,
    value: V,
}

/// The cached objects.
pub(crate) struct Objects<V> {
    by_group: HashMap<String, BTreeMap<String, V>>,
    /// The last states of deleted objects, oldest first, if the cache keeps them.
    deleted: VecDeque<(Instant, Entry<V>)>,
}

impl<V> Default for Objects<V> {
    fn default() -> Self {
        Self { by_group: HashMap::new(), deleted: VecDeque::new() }
    }
}

impl<V> Objects<V> {
    pub(crate) fn group(&self, group: &str) -> impl Iterator<Item = &V> {
        self.by_group.get(group).into_iter().flat_map(BTreeMap::values)
    }

    /// Lists all objects, each with its group.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.by_group
            .iter()
            .flat_map(|(group, members)| members.values().map(move |value| (group.as_str(), value)))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Lists the last states of recently deleted objects, each with its group, oldest first.
    pub(crate) fn deleted(&self) -> impl Iterator<Item = (&str, &V)> {
        self.deleted.iter().map(|(_, entry)| (entry.group.as_str(), &entry.value))
    }

    fn insert(&mut self, entry: Entry<V>) {
        self.by_group.entry(entry.group).or_default().insert(entry.name, entry.value);
    }

    fn remove(&mut self, entry: &Entry<V>) {
        let Some(members) = self.by_group.get_mut(&entry.group) else { return };
        members.remove(&entry.name);
        if members.is_empty() {
            self.by_group.remove(&entry.group);
        }
    }

    fn remember_deleted(&mut self, entry: Entry<V>) {
        while self.deleted.front().is_some_and(|(deleted_at, _)| deleted_at.elapsed() > DELETED_OBJECT_TTL) {
            self.deleted.pop_front();
        }
        self.deleted.push_back((Instant::now(), entry));
    }
}

/// What a cache tells its listener.
pub(crate) enum Notice<'a> {
    /// An object in this group was created, changed or deleted.
    Changed(&'a str),
    /// Changes are no longer noticed until the cache is read again.
    WatchEnded,
}

/// An event has no entry if its object belongs to no group.
type Events<V> = BoxStream<'static, Result<Event<Option<Entry<V>>>, ApiError>>;
type Listener = Box<dyn Fn(Notice) + Send + Sync>;

/// Which objects a cache holds, and how it treats them.
pub(crate) struct Source<V> {
    open: Box<dyn Fn(Client) -> Events<V> + Send + Sync>,
    listener: Listener,
    /// How long a list that was forbidden, or whose kind does not exist, is not tried again.
    refusal_ttl: Duration,
    keeps_deleted: bool,
}

impl<V: Send + 'static> Source<V> {
    /// `keep` returns the group of an object and the value to keep for it, or `None` to skip the object.
    pub(crate) fn new<K>(
        api: impl Fn(Client) -> Api<K> + Send + Sync + 'static,
        selectors: watcher::Config,
        keep: fn(K) -> Option<(String, V)>,
    ) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let config = selectors.page_size(PAGE_SIZE).timeout(WATCH_TIMEOUT_SECONDS);
        let entry = move |object: K| {
            let name = object.name_any();
            keep(object).map(|(group, value)| Entry { group, name, value })
        };
        let convert = move |event: Event<K>| match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(entry(object)),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(entry(object)),
            Event::Delete(object) => Event::Delete(entry(object)),
        };
        let open = move |client| watcher(api(client), config.clone()).map_ok(convert).err_into().boxed();
        Self {
            open: Box::new(open),
            listener: Box::new(|_| {}),
            refusal_ttl: REFUSAL_TTL,
            keeps_deleted: false,
        }
    }

    pub(crate) fn with_listener(self, listener: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// For objects that the gateway cannot do without, so that a corrected Role takes effect at once.
    pub(crate) fn retrying_refusals(self) -> Self {
        Self { refusal_ttl: Duration::ZERO, ..self }
    }

    pub(crate) fn keeping_deleted(self) -> Self {
        Self { keeps_deleted: true, ..self }
    }
}

enum Status {
    Listing,
    Watching,
    /// The objects are those of this time, because the watch is forbidden or has failed.
    Unwatched(Instant),
    /// The list failed at this time.
    Failed(Instant, ApiError),
}

struct State<V> {
    status: Status,
    objects: Objects<V>,
    changed_at: Instant,
}

/// One list and the watch that follows it.
struct Run<V> {
    state: watch::Receiver<State<V>>,
    task: AbortOnDropHandle<()>,
}

/// What outlasts a [`Run`].
struct Shared<V> {
    connection: Arc<Connection>,
    source: Source<V>,
    read_at: Mutex<Instant>,
    watch_refused_at: Mutex<Option<Instant>>,
}

pub(crate) struct WatchCache<V> {
    shared: Arc<Shared<V>>,
    run: Mutex<Option<Run<V>>>,
}

impl<V: Send + Sync + 'static> WatchCache<V> {
    /// Creates a cache that sends no request until it is first read.
    pub(crate) fn new(connection: &Arc<Connection>, source: Source<V>) -> Self {
        let shared = Shared {
            connection: connection.clone(),
            source,
            read_at: Mutex::new(Instant::now()),
            watch_refused_at: Mutex::default(),
        };
        Self { shared: Arc::new(shared), run: Mutex::default() }
    }

    /// Passes the objects to `reader`. They are listed first unless they are watched, or the last list is younger than
    /// `max_age`.
    pub(crate) async fn read<T>(
        &self,
        max_age: Duration,
        reader: impl FnOnce(&Objects<V>) -> T,
    ) -> Result<T, ApiError> {
        let mut receiver = self.current_run(max_age);
        // The wait fails if the cache is cleared in the meantime.
        while receiver.wait_for(|state| !matches!(state.status, Status::Listing)).await.is_err() {
            receiver = self.current_run(max_age);
        }

        let state = receiver.borrow();
        match &state.status {
            Status::Failed(_, error) => Err(error.clone()),
            _ => Ok(reader(&state.objects)),
        }
    }

    /// Passes the objects to `reader` if they are being watched. This never causes a request.
    pub(crate) fn peek<T>(&self, reader: impl FnOnce(&Objects<V>) -> T) -> Option<T> {
        let run = self.run.lock();
        let state = run.as_ref()?.state.borrow();
        matches!(state.status, Status::Watching).then(|| reader(&state.objects))
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.peek(|_| ()).is_some()
    }

    /// Returns when the objects last changed or were listed.
    pub(crate) fn changed_at(&self) -> Option<Instant> {
        self.run.lock().as_ref().map(|run| run.state.borrow().changed_at)
    }

    /// Ends the watch, so that the next reader lists the objects again.
    pub(crate) fn clear(&self) {
        let run = self.run.lock().take();
        if run.is_some() {
            (self.shared.source.listener)(Notice::WatchEnded);
        }
    }

    fn current_run(&self, max_age: Duration) -> watch::Receiver<State<V>> {
        *self.shared.read_at.lock() = Instant::now();
        let is_usable = |run: &Run<V>| match &run.state.borrow().status {
            _ if run.task.is_finished() => false,
            Status::Listing | Status::Watching => true,
            Status::Failed(failed_at, error) if matches!(error.status_code(), Some(403 | 404)) => {
                failed_at.elapsed() < max_age.max(self.shared.source.refusal_ttl)
            }
            Status::Unwatched(time) | Status::Failed(time, _) => time.elapsed() < max_age,
        };

        let mut current = self.run.lock();
        if let Some(run) = current.as_ref().filter(|run| is_usable(run)) {
            return run.state.clone();
        }
        let (sender, state) = watch::channel(State {
            status: Status::Listing,
            objects: Objects::default(),
            changed_at: Instant::now(),
        });
        let task = AbortOnDropHandle::new(tokio::spawn(self.shared.clone().run(sender)));
        *current = Some(Run { state: state.clone(), task });
        state
    }
}

impl<V: Send + Sync + 'static> Shared<V> {
    async fn run(self: Arc<Self>, state: watch::Sender<State<V>>) {
        tokio::select! {
            () = self.list_and_watch(&state) => self.wait_until_idle().await,
            () = self.wait_until_idle() => {}
        }
        state.send_modify(|state| {
            state.status = Status::Failed(Instant::now(), ApiError::Timeout);
            state.objects = Objects::default();
        });
    }

    async fn wait_until_idle(&self) {
        loop {
            let idle_for = self.read_at.lock().elapsed();
            let Some(remaining) = IDLE_TIMEOUT.checked_sub(idle_for) else { return };
            sleep(remaining).await;
        }
    }

    async fn list_and_watch(&self, state: &watch::Sender<State<V>>) {
        let set_status = |status| state.send_modify(|state| state.status = status);
        let events = match self.list(state).await {
            Ok(events) => events,
            Err(error) => {
                self.connection.note_failure(&error).await;
                return set_status(Status::Failed(Instant::now(), error));
            }
        };

        let refused_at = *self.watch_refused_at.lock();
        if refused_at.is_some_and(|time| time.elapsed() < REFUSAL_TTL) {
            return set_status(Status::Unwatched(Instant::now()));
        }
        set_status(Status::Watching);
        if let Err(error) = self.watch(events, state).await {
            tracing::debug!(%error, "a watch failed");
            *self.watch_refused_at.lock() = (error.status_code() == Some(403)).then(Instant::now);
            self.connection.note_failure(&error).await;
        }
        set_status(Status::Unwatched(Instant::now()));
        (self.source.listener)(Notice::WatchEnded);
    }

    /// Fills the cache, and returns the events that follow. The watch is requested only when they are first polled.
    async fn list(&self, state: &watch::Sender<State<V>>) -> Result<Events<V>, ApiError> {
        let mut events = (self.source.open)(self.connection.client().await?);
        let mut objects = Objects::default();
        loop {
            match timeout(REQUEST_TIMEOUT, events.try_next()).await.map_err(|_| ApiError::Timeout)?? {
                Some(Event::InitApply(Some(entry))) => objects.insert(entry),
                Some(Event::InitDone) | None => break,
                Some(_) => {}
            }
        }
        state.send_modify(|state| state.objects = objects);
        Ok(events)
    }

    /// Applies events until the first error. `kube` lists again only after an error, so none of them is part of a list.
    async fn watch(&self, mut events: Events<V>, state: &watch::Sender<State<V>>) -> Result<(), ApiError> {
        while let Some(event) = events.try_next().await? {
            let (Event::Apply(Some(entry)) | Event::Delete(Some(entry))) = &event else { continue };
            let group = entry.group.clone();
            state.send_modify(|state| {
                state.changed_at = Instant::now();
                self.apply(event, &mut state.objects);
            });
            (self.source.listener)(Notice::Changed(&group));
        }
        Ok(())
    }

    fn apply(&self, event: Event<Option<Entry<V>>>, objects: &mut Objects<V>) {
        match event {
            Event::Apply(Some(entry)) => objects.insert(entry),
            Event::Delete(Some(entry)) => {
                objects.remove(&entry);
                if self.source.keeps_deleted {
                    objects.remember_deleted(entry);
                }
            }
            _ => {}
        }
    }
}
