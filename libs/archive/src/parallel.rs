//! Spreads work on many files over a few threads.

use std::{
    mem,
    num::NonZero,
    panic::resume_unwind,
    sync::{Mutex, mpsc},
    thread,
};

const MAX_THREADS: usize = 4;
const ITEMS_PER_BATCH: usize = 512;

fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

/// Splits `items` into one slice for each thread, and returns the results of `work` for those slices in order.
pub(crate) fn map_slices<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let slices = items.chunks(items.len().div_ceil(thread_count()).max(1));
        let workers: Vec<_> = slices.map(|slice| scope.spawn(|| work(slice))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// Runs `work` on other threads while `items` are still being produced. Returns the results in order, or the first error.
pub(crate) fn map_while_producing<T: Send, R: Send, E: Send>(
    items: impl Iterator<Item = Result<T, E>>,
    work: impl Fn(T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let (sender, receiver) = mpsc::channel::<(Vec<T>, mpsc::Sender<Result<Vec<R>, E>>)>();
    let receiver = Mutex::new(receiver);
    let next_batch = || receiver.lock().ok()?.recv().ok();
    thread::scope(|scope| {
        for _ in 0..thread_count() {
            scope.spawn(|| {
                while let Some((batch, reply)) = next_batch() {
                    let _ = reply.send(batch.into_iter().map(&work).collect());
                }
            });
        }

        let mut replies = Vec::new();
        let send = move |batch, replies: &mut Vec<_>| {
            let (reply, result) = mpsc::channel();
            let _ = sender.send((batch, reply));
            replies.push(result);
        };
        let mut batch = Vec::new();
        for item in items {
            batch.push(item?);
            if batch.len() == ITEMS_PER_BATCH {
                send(mem::take(&mut batch), &mut replies);
            }
        }
        send(batch, &mut replies);

        let mut results = Vec::new();
        for batch in replies.into_iter().flatten() {
            results.extend(batch?);
        }
        Ok(results)
    })
}
