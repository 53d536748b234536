//! Morsel-driven parallelism: work cut into pieces that threads take in turn.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::{iter, panic, thread};

use everwas_core::error::{Error, Result};
pub use everwas_core::rows::CHUNK_ROWS;
use parking_lot::Mutex;

/// For every thread that plans or evaluates a query, as both recurse through its expressions.
pub const STACK_BYTES: usize = 64 << 20;

/// A piece of work. Nothing is decoded until it is iterated.
pub type Morsel<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// Pieces of work in order. Taking the next one is done under a lock, so it must be cheap.
pub type Morsels<T> = Box<dyn Iterator<Item = Morsel<T>> + Send>;

/// The number of cores. Asking the system reads files on Linux, so it is asked once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZeroUsize::get));
    *CORES
}

/// A piece of work with one result.
pub fn once<T: 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Morsel<T> {
    Box::new(iter::once_with(work))
}

/// A piece of work that reports `error`.
pub fn failed<T: 'static>(error: Error) -> Morsel<T> {
    once(|| Err(error))
}

/// Adds a step to every piece. It runs on the thread that takes the piece.
pub fn map<T: 'static, U: 'static>(
    morsels: Morsels<T>,
    step: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> Morsels<U> {
    let step = Arc::new(step);
    Box::new(morsels.map(move |morsel| {
        let step = Arc::clone(&step);
        Box::new(morsel.map(move |item| step(item?))) as Morsel<U>
    }))
}

/// Calls `each` on every result, from `threads` threads that are outside any async runtime.
///
/// After an error no further piece is started, and the error of the earliest piece that had one is
/// returned.
pub fn drive<T, E: From<Error> + Send>(
    morsels: Morsels<T>,
    threads: usize,
    each: &(dyn Fn(T) -> Result<(), E> + Sync),
) -> Result<(), E> {
    // Readers block on async calls, which a thread inside a runtime must not do.
    let works_here = tokio::runtime::Handle::try_current().is_err();
    // A small file is one piece, which is done before another thread would have started.
    let mut morsels = morsels.fuse();
    let first: Vec<_> = morsels
        .by_ref()
        .take(if works_here { 2 } else { 0 })
        .collect();
    let threads = if works_here && first.len() < 2 {
        1
    } else {
        threads
    };

    let pending = Mutex::new(first.into_iter().chain(morsels).enumerate());
    let stopped = AtomicBool::new(false);
    let work = || {
        while !stopped.load(Ordering::Relaxed) {
            let (number, morsel) = pending.lock().next()?;
            for item in morsel {
                if let Err(error) = item.map_err(E::from).and_then(each) {
                    stopped.store(true, Ordering::Relaxed);
                    return Some((number, error));
                }
                if stopped.load(Ordering::Relaxed) {
                    break;
                }
            }
        }
        None
    };
    thread::scope(|scope| {
        let spawn = |_| {
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, work)
        };
        let others: Result<Vec<_>, _> = (usize::from(works_here)..threads.max(1))
            .map(spawn)
            .collect();
        let others = others.map_err(|error| {
            stopped.store(true, Ordering::Relaxed);
            Error::storage("start a thread", error)
        })?;
        let own = if works_here { work() } else { None };
        let others = others.into_iter().filter_map(|other| {
            other
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        });
        others
            .chain(own)
            .min_by_key(|(number, _)| *number)
            .map_or(Ok(()), |(_, error)| Err(error))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers() -> Morsels<usize> {
        Box::new((0..1000).map(|number| once(move || Ok(number))))
    }

    #[test]
    fn every_piece_is_done_once() {
        let seen = Mutex::new(Vec::new());
        drive(numbers(), 4, &|number| {
            seen.lock().push(number);
            Ok::<_, Error>(())
        })
        .unwrap();
        let mut seen = seen.into_inner();
        seen.sort_unstable();
        assert_eq!(seen, (0..1000).collect::<Vec<_>>());
    }

    #[test]
    fn the_earliest_error_is_returned() {
        let fail = |number: usize| {
            if number < 500 {
                Ok::<_, Error>(())
            } else {
                Err(Error::input(number.to_string()))
            }
        };
        assert_eq!(drive(numbers(), 4, &fail).unwrap_err().message(), "500");
    }

    #[test]
    fn workers_have_a_deep_stack() {
        fn descend(levels: u8) -> u8 {
            let frame = std::hint::black_box([1; 16_000]);
            if levels == 0 {
                0
            } else {
                descend(levels - 1) + frame[0]
            }
        }
        // Inside a runtime the calling thread takes no piece itself.
        let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
        let _inside = runtime.enter();
        let check = |depth| {
            assert_eq!(depth, 250);
            Ok::<_, Error>(())
        };
        drive(Box::new(iter::once(once(|| Ok(descend(250))))), 1, &check).unwrap();
    }

    #[test]
    fn callbacks_run_outside_the_runtime() {
        let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
        let _inside = runtime.enter();
        drive(numbers(), 1, &|_| {
            assert!(tokio::runtime::Handle::try_current().is_err());
            Ok::<_, Error>(())
        })
        .unwrap();
    }
}
