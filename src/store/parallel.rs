//! Spreads blocking file work over a few threads.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

/// Few, because each thread holds a file in memory.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(4));
const ITEMS_WORTH_A_THREAD: usize = 8;

/// The results in the order of `items`, or an error, which stops the rest of the work.
/// `scratch` makes what one thread reuses between items.
pub fn parallel_map<T: Sync, S, R: Send>(
    items: &[T],
    scratch: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, &T) -> io::Result<R> + Sync,
) -> io::Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let share = || {
        let mut scratch = scratch();
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return io::Result::Ok(done) };
            let result = work(&mut scratch, item)
                .inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
            done.push((index, result));
        }
    };
    let mut done = thread::scope(|scope| {
        let helpers: Vec<_> = (1..THREADS.min(items.len() / ITEMS_WORTH_A_THREAD))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, share).ok())
            .collect();
        let mut done = share()?;
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?);
        }
        io::Result::Ok(done)
    })?;
    done.sort_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
