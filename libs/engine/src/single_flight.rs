//! Lets concurrent callers share a value, or the result of one piece of work.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// One value for each key, which exists for as long as some caller holds it.
pub(crate) struct SharedByKey<K, V>(Mutex<BTreeMap<K, Weak<V>>>);

impl<K, V> Default for SharedByKey<K, V> {
    fn default() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }
}

impl<K: Ord, V: Default> SharedByKey<K, V> {
    pub(crate) fn get(&self, key: K) -> Arc<V> {
        let mut values = self.0.lock();
        values.retain(|_, value| value.strong_count() > 0);
        values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::default();
            values.insert(key, Arc::downgrade(&value));
            value
        })
    }

    pub(crate) fn is_held(&self, is_wanted: impl Fn(&K) -> bool) -> bool {
        self.0.lock().iter().any(|(key, value)| value.strong_count() > 0 && is_wanted(key))
    }
}

/// Work that runs once for all who ask for it at the same time.
pub(crate) type SingleFlight<K, T> = SharedByKey<K, OnceCell<T>>;

impl<K: Ord, T: Clone> SingleFlight<K, T> {
    /// Returns the result of the work for `key` that is in progress, or else runs `work`. If the caller whose work is
    /// running goes away, the next one takes over.
    pub(crate) async fn run(&self, key: K, work: impl Future<Output = T>) -> T {
        self.get(key).get_or_init(|| work).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn only_concurrent_callers_share_a_result() {
        let flights = SingleFlight::default();
        let slow = |result| yield_now().map(move |()| result);
        let results =
            tokio::join!(flights.run('a', slow(1)), flights.run('a', slow(2)), flights.run('b', slow(3)));
        assert_eq!(results, (1, 1, 3));
        assert_eq!(flights.run('a', slow(4)).await, 4);

        let mut abandoned = Box::pin(flights.run('a', pending()));
        assert_eq!((&mut abandoned).now_or_never(), None);
        let (taken_over, ()) = tokio::join!(flights.run('a', slow(5)), async { drop(abandoned) });
        assert_eq!(taken_over, 5);
    }
}
