//! `read_parquet('path')` and `read_csv('path')`: a source that the query names by its path.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, TableAlias,
    TableFactor, Value, VisitMut, VisitorMut,
};
use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_source::{Format, SourceSettings};

const HINT: &str = "give the files a source in `everwas.toml`, with a `path` and any other settings, \
                    and read that by its name";

/// The sources of a query's calls. Each is named after its path.
pub(crate) type FileReads = BTreeMap<TableName, SourceSettings>;

/// Replaces each call with the name of its source.
pub(crate) fn expand(query: &mut Query) -> Result<FileReads> {
    let mut expander = Expander(FileReads::new());
    match query.visit(&mut expander) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(expander.0),
    }
}

/// Adds a source. Fails if `all` has that name for other files or settings.
pub(crate) fn add(all: &mut FileReads, name: &TableName, settings: &SourceSettings) -> Result<()> {
    let traits = |it: &SourceSettings| (it.path.clone(), it.format, it.delimiter.map(|it| it.0));
    let known = all.entry(name.clone()).or_insert_with(|| settings.clone());
    if traits(known) != traits(settings) {
        let message =
            format!("`{name}` is read twice, in other letter cases or with other options");
        return Err(Error::project(message).with_hint(HINT));
    }
    Ok(())
}

struct Expander(FileReads);

impl Expander {
    fn replace(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table {
            name, alias, args, ..
        } = factor
        else {
            return Ok(());
        };
        let function = name.to_string().to_lowercase();
        let format = match function.as_str() {
            "read_parquet" | "parquet_scan" => Format::Parquet,
            "read_csv" | "read_csv_auto" => Format::Csv,
            _ => return Ok(()),
        };
        let Some(call) = args.take() else {
            return Ok(());
        };
        let (path, settings) = settings(format, &call.args)
            .map_err(|what| Error::project(format!("`{function}` {what}")).with_hint(HINT))?;

        // The slash keeps it apart from every model, source and CTE.
        let label = if path.contains('/') {
            path
        } else {
            format!("./{path}")
        };
        let label = label.to_lowercase();
        add(&mut self.0, &TableName::new([&label]), &settings)?;
        *name = ObjectName::from(Ident::with_quote('"', label));
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::new(function),
            columns: Vec::new(),
            at: None,
        });
        Ok(())
    }
}

impl VisitorMut for Expander {
    type Break = Error;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match self.replace(factor) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    }
}

/// The path of a call and its source's settings, or what is wrong with it.
fn settings(format: Format, arguments: &[FunctionArg]) -> Result<(String, SourceSettings), String> {
    let path = match arguments.first() {
        Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(path)))) => {
            path.value.clone().into_string()
        }
        _ => None,
    };
    // A URL with these signs may hold a secret, so no path is shown.
    let has_password = |path: &str| path.split('/').nth(2).is_some_and(|it| it.contains(':'));
    let is_plain = |path: &String| !path.contains(['*', '?']) && path != "-" && !has_password(path);
    let path = path
        .filter(is_plain)
        .ok_or("takes the path of one file or folder, in quotes and with no `*` or `?`")?;

    let mut settings = SourceSettings {
        path: Some(path.clone().into()),
        format: Some(format),
        ..SourceSettings::default()
    };
    for argument in &arguments[1..] {
        let (name, value) = option(argument).ok_or("takes options as `name = value`")?;
        match (name.as_str(), value) {
            // Every source is read like this.
            (
                "header" | "auto_detect" | "union_by_name" | "hive_partitioning",
                Some(Value::Boolean(true)),
            ) => {}
            ("delim" | "sep", Some(Value::SingleQuotedString(text))) => {
                settings.delimiter = Some(text.replace(r"\t", "\t").try_into()?);
            }
            _ => return Err(format!("does not take this value of the option `{name}`")),
        }
    }
    Ok((path, settings))
}

/// An option's name, and its value if that is a literal.
fn option(argument: &FunctionArg) -> Option<(String, Option<&Value>)> {
    let (name, value) = match argument {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => (name.to_string(), value),
        FunctionArg::ExprNamed {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => (name.to_string(), value),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        })) => (left.to_string(), &**right),
        _ => return None,
    };
    let literal = match value {
        Expr::Value(literal) => Some(&literal.value),
        _ => None,
    };
    Some((name.to_lowercase(), literal))
}
