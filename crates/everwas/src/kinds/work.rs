//! What every kind is given.

use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::backend::Backend;
use crate::discovery::plan::BatchPlan;

/// The batches to apply, and where to apply them.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub backend: &'a dyn Backend,
    pub context: &'a RunContext<'a>,
    pub source: BatchSource<'a>,
    pub plan: &'a BatchPlan,
}
