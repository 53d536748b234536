//! The functions that we know, each spelled in DataFusion's SQL. `common.txt` describes the format
//! of the lists.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::Result;
use everwas_rules::dialect::Dialect;
use everwas_rules::names;

use super::{REWRITE, refusal};

/// The section of a list that an overload stands in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FunctionClass {
    Scalar,
    Aggregate,
    Window,
}

/// One line of a list.
pub(super) struct Overload {
    pub class: FunctionClass,
    pub parameters: Vec<&'static str>,
    pub body: &'static str,
}

pub(super) type Functions = HashMap<&'static str, Vec<Overload>>;

/// Parses a dialect's own list, and then the common one.
fn read(own: &'static str) -> Functions {
    let mut functions = Functions::new();
    let mut class = FunctionClass::Scalar;
    for line in own
        .lines()
        .chain(include_str!("common.txt").lines())
        .filter(|line| !line.starts_with('#'))
    {
        class = match line {
            "[scalar]" => FunctionClass::Scalar,
            "[aggregate]" => FunctionClass::Aggregate,
            "[window]" => FunctionClass::Window,
            _ => class,
        };
        let Some((head, body)) = line.split_once(") = ") else {
            continue;
        };
        let Some((names, parameters)) = head.split_once('(') else {
            continue;
        };
        for name in names.split(", ") {
            let parameters = parameters.split_terminator(", ").collect();
            functions.entry(name).or_default().push(Overload {
                class,
                parameters,
                body,
            });
        }
    }
    functions
}

/// The overloads of each function of a dialect, in the order in which they are tried.
pub(super) fn functions(dialect: Dialect) -> &'static Functions {
    static DUCKDB: LazyLock<Functions> = LazyLock::new(|| read(include_str!("duckdb.txt")));
    static SPARK: LazyLock<Functions> = LazyLock::new(|| read(include_str!("spark.txt")));
    if dialect == Dialect::Spark {
        &SPARK
    } else {
        &DUCKDB
    }
}

pub(super) fn is_aggregate(dialect: Dialect, name: &str) -> bool {
    functions(dialect).get(name).is_some_and(|all| {
        all.iter()
            .any(|overload| overload.class == FunctionClass::Aggregate)
    })
}

/// Refuses a function that the dialect's lists lack, and suggests a similar name.
pub(super) fn check_name(dialect: Dialect, name: &str) -> Result<()> {
    if functions(dialect).contains_key(name)
        || matches!(name, "mod" | "nullif")
        || (name, dialect) == ("try_divide", Dialect::Spark)
    {
        return Ok(());
    }
    let mut known: Vec<_> = functions(dialect).keys().copied().collect();
    known.sort_unstable();
    let hint = names::nearest(name, known).map_or(REWRITE.into(), |near| {
        format!("did you mean `{near}`? If not, {REWRITE}")
    });
    Err(refusal(
        dialect,
        format_args!("the function `{name}`"),
        hint,
    ))
}
