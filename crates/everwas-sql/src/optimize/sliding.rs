//! Aggregates over a window's moving frame.
//!
//! DataFusion subtracts the values that leave the frame. For floats that leaves their rounding
//! errors behind, and one NaN spoils every later row. Here nothing is subtracted: the frame is a
//! queue made of two stacks, whose states are merged.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, Signature,
    WindowFunctionDefinition,
};

/// Rewrites the window aggregates of an optimized plan. That is all of them, as DataFusion may turn
/// a growing frame round into a shrinking one.
pub(super) fn make_exact(plan: LogicalPlan) -> Result<LogicalPlan> {
    let exact = plan.transform_up_with_subqueries(|mut node| {
        let LogicalPlan::Window(window) = &mut node else {
            return Ok(Transformed::no(node));
        };
        for call in &mut window.window_expr {
            wrap(call, window.input.schema())?;
        }
        Ok(Transformed::yes(node))
    });
    Ok(exact?.data)
}

fn wrap(call: &mut Expr, input: &DFSchema) -> Result<()> {
    let call = match call {
        Expr::Alias(alias) => return wrap(&mut alias.expr, input),
        Expr::WindowFunction(call) => call,
        _ => return Ok(()),
    };
    let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else {
        return Ok(());
    };
    let is_exact = match (function.name(), call.params.args.first()) {
        _ if call.params.distinct => false,
        ("count" | "min" | "max", _) => true,
        ("sum", Some(value)) => !value.get_type(input)?.is_floating(),
        _ => false,
    };
    if !is_exact {
        *function = Arc::new(AggregateUDF::new_from_impl(Sliding(Arc::clone(function))));
    }
    Ok(())
}

/// An aggregate function whose sliding accumulator is a [`Frame`].
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding(Arc<AggregateUDF>);

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn Accumulator>> {
        let function = Arc::clone(&self.0);
        let schema = Schema::clone(args.schema);
        let (exprs, fields) = (args.exprs.to_vec(), args.expr_fields.to_vec());
        let AccumulatorArgs {
            return_field,
            ignore_nulls,
            is_distinct,
            ..
        } = args;
        let make = move || {
            function.accumulator(AccumulatorArgs {
                return_field: Arc::clone(&return_field),
                schema: &schema,
                ignore_nulls,
                order_bys: &[],
                is_reversed: false,
                name: function.name(),
                is_distinct,
                exprs: &exprs,
                expr_fields: &fields,
            })
        };
        Ok(Box::new(Frame {
            make: Box::new(make),
            front: Vec::new(),
            back: Vec::new(),
            back_state: None,
        }))
    }
}

/// The state of an accumulator, as it can be merged.
type State = Vec<ArrayRef>;

/// The rows of a frame. They come in at the back and leave at the front.
struct Frame {
    make: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    /// For each of the older rows, the state of it and the later ones here. The oldest is last.
    front: Vec<State>,
    /// The arguments of the newer rows, as they came.
    back: Vec<Vec<ArrayRef>>,
    back_state: Option<State>,
}

impl Frame {
    /// The state of `before`, then `rows`, then `after`.
    fn merged(
        &self,
        before: Option<&State>,
        rows: &[ArrayRef],
        after: Option<&State>,
    ) -> Result<State> {
        let mut accumulator = (self.make)()?;
        before.map_or(Ok(()), |state| accumulator.merge_batch(state))?;
        accumulator.update_batch(rows)?;
        after.map_or(Ok(()), |state| accumulator.merge_batch(state))?;
        accumulator
            .state()?
            .iter()
            .map(ScalarValue::to_array)
            .collect()
    }

    fn move_to_front(&mut self) -> Result<()> {
        self.back_state = None;
        for rows in std::mem::take(&mut self.back).iter().rev() {
            for at in (0..rows.first().map_or(0, Array::len)).rev() {
                let row: Vec<_> = rows.iter().map(|values| values.slice(at, 1)).collect();
                self.front.push(self.merged(None, &row, self.front.last())?);
            }
        }
        Ok(())
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.back_state = Some(self.merged(self.back_state.as_ref(), rows, None)?);
        self.back.push(rows.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        for _ in 0..rows.first().map_or(0, Array::len) {
            if self.front.is_empty() {
                self.move_to_front()?;
            }
            self.front.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = (self.make)()?;
        for state in self.front.last().into_iter().chain(&self.back_state) {
            accumulator.merge_batch(state)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion::common::internal_err!("a frame has no state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a frame is not merged")
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Frame")
    }
}
