//! Helpers for syntax trees, and the spelling of names.
//!
//! DataFusion tells `"Price"` from `price`, and we do not. So every name is put in lower case, in
//! the syntax tree and in the tables' schemas, and [`Spellings`] gives the result's columns their
//! case back.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    JoinConstraint, JoinOperator, Select, SetExpr, TableAlias, TableFactor,
};

/// How names were written, by their lower-case form.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spellings {
    /// The names of columns that a query or a file gives.
    columns: HashMap<String, String>,
    /// Every name in an expression.
    mentioned: HashMap<String, String>,
}

impl Spellings {
    /// Adds a column's spelling, unless it has one.
    pub(crate) fn suggest(&mut self, name: &str) {
        self.columns
            .entry(name.to_lowercase())
            .or_insert_with(|| name.to_owned());
    }

    /// Sets a column's spelling, in place of any that it has.
    pub(crate) fn set_column(&mut self, name: &str) {
        self.columns.insert(name.to_lowercase(), name.to_owned());
    }

    /// Notes a name that an expression uses. Its first spelling is kept.
    pub(crate) fn mention(&mut self, name: &str) {
        self.mentioned
            .entry(name.to_lowercase())
            .or_insert_with(|| name.to_owned());
    }

    /// Takes over the column spellings of `outer`, which win over those that are here.
    pub(crate) fn overlay(&mut self, outer: &Self) {
        self.columns.extend(outer.columns.clone());
    }

    /// How the column with this lower-case name is spelled.
    pub(crate) fn column<'a>(&'a self, folded: &'a str) -> &'a str {
        self.columns.get(folded).map_or(folded, String::as_str)
    }

    /// Whether an expression uses this lower-case name.
    pub(crate) fn mentions(&self, folded: &str) -> bool {
        self.mentioned.contains_key(folded)
    }

    /// The first spelling of each name in an expression, by its lower-case form.
    pub(crate) fn mentioned(&self) -> &HashMap<String, String> {
        &self.mentioned
    }
}

/// The `SELECT` that names the columns of a query.
pub(crate) fn first_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

/// The last part of the name that `expr` is, perhaps in brackets.
pub(crate) fn as_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Nested(inner) => as_name(inner),
        _ => None,
    }
}

/// The `ON`, `USING` or `NATURAL` of a join, if its type takes one.
pub(crate) fn join_constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator as J;
    match operator {
        J::Join(constraint)
        | J::Inner(constraint)
        | J::Left(constraint)
        | J::LeftOuter(constraint)
        | J::Right(constraint)
        | J::RightOuter(constraint)
        | J::FullOuter(constraint)
        | J::LeftSemi(constraint)
        | J::RightSemi(constraint)
        | J::LeftAnti(constraint)
        | J::RightAnti(constraint) => Some(constraint),
        _ => None,
    }
}

/// The alias of an item of `FROM`, if it has one.
pub(crate) fn table_alias(factor: &mut TableFactor) -> Option<&mut TableAlias> {
    table_alias_slot(factor)?.as_mut()
}

/// Where an item of `FROM` keeps its alias, if it can have one.
pub(crate) fn table_alias_slot(factor: &mut TableFactor) -> Option<&mut Option<TableAlias>> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => Some(alias),
        _ => None,
    }
}

/// A plain call of a function.
pub(crate) fn call(name: Ident, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let arguments = arguments.into_iter().map(FunctionArgExpr::Expr);
    Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.map(FunctionArg::Unnamed).collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
