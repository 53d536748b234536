//! The Parquet library panics on some damaged files. Here that becomes an error like its others.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::errors::ParquetError;

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Makes a call into the Parquet library, and returns a panic of this thread as an error. After an
/// error, the reader must not be used again. The first call wraps the process's panic hook.
pub fn guarded<T, E: From<ParquetError>>(call: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    static QUIET: Once = Once::new();
    // Only the panics that are caught here go unprinted. All others reach the program's own hook.
    QUIET.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if cfg!(panic = "abort") || !IS_DECODING.get() {
                hook(panic);
            }
        }));
    });
    let was_decoding = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_DECODING.set(was_decoding);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref().copied());
        Err(ParquetError::General(text.unwrap_or("cannot decode it").to_owned()).into())
    })
}
