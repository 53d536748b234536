//! A state file, which holds the log of runs and the journal's index, is refused or survives being
//! written again.
//!
//! The product's own source files are compiled in, as the rest of its crate takes far longer to
//! build than to fuzz.

#![no_main]
#![allow(dead_code)]

// These import each other through `super`, and may import nothing else of their crate.
#[path = "../../crates/everwas-table/src/table/log_entry.rs"]
mod log_entry;
#[path = "../../crates/everwas-table/src/table/records.rs"]
mod records;
#[path = "../../crates/everwas-table/src/table/state.rs"]
mod state;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(mut state) = serde_json::from_slice::<state::State>(bytes) {
        // This field is any JSON, and JSON's floats need not come back exactly.
        state.contents.source.columns.take();
        assert_eq!(
            serde_json::from_slice::<state::State>(&serde_json::to_vec(&state).unwrap()).unwrap(),
            state
        );
    }
});
