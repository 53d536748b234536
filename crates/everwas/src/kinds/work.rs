//! What every kind is given.

use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::backend::Backend;
use crate::discovery::plan::{Addition, BatchPlan};

/// The batches to apply, and where to apply them.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub backend: &'a dyn Backend,
    pub context: &'a RunContext<'a>,
    pub source: BatchSource<'a>,
    pub plan: &'a BatchPlan,
}

impl<'a> Work<'a> {
    /// The same work, reading only the rows of an addition.
    pub(super) fn for_addition(self, addition: &'a Addition) -> Self {
        Self {
            source: BatchSource {
                batch_files: &addition.batch_files,
                ..self.source
            },
            ..self
        }
    }
}
