//! A state file, which holds the log of runs and the journal's index, is refused or survives being
//! stored as a patch. A list of patches is refused or applied.
//!
//! The product's own source files are compiled in, as the rest of its crate takes far longer to
//! build than to fuzz.

#![no_main]
#![allow(dead_code)]

// These import each other through `super`, and may import nothing else of their crate.
#[path = "../../crates/everwas-table/src/table/log_entry.rs"]
mod log_entry;
#[path = "../../crates/everwas-table/src/table/patch.rs"]
mod patch;
#[path = "../../crates/everwas-table/src/table/records.rs"]
mod records;
#[path = "../../crates/everwas-table/src/table/revisions.rs"]
mod revisions;
#[path = "../../crates/everwas-table/src/table/state.rs"]
mod state;

use patch::Patch;
use serde_json::value::to_raw_value;
use state::State;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(patches) = serde_json::from_slice::<Vec<Patch<'_>>>(bytes) {
        let _ = patch::fold(patches);
    }
    if let Ok(mut state) = serde_json::from_slice::<State>(bytes) {
        // This field is any JSON, and JSON's floats need not come back exactly.
        state.contents.source.columns.take();
        let before = to_raw_value(&State::default()).unwrap();
        let after = to_raw_value(&state).unwrap();
        let patches = [Patch::Set(&before)].into_iter();
        let folded = patch::fold(patches.chain(patch::diff(&before, &after).unwrap())).unwrap();
        assert_eq!(serde_json::from_str::<State>(folded.get()).unwrap(), state);
    }
});
