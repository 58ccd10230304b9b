//! Spreads work on many files over a few threads.

use std::{num::NonZero, panic::resume_unwind, thread};

const MAX_THREADS: usize = 4;

/// Splits `items` into one slice for each thread, and returns the results of `work` for those slices in order.
pub(crate) fn map_slices<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    thread::scope(|scope| {
        let slices = items.chunks(items.len().div_ceil(threads).max(1));
        let workers: Vec<_> = slices.map(|slice| scope.spawn(|| work(slice))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
