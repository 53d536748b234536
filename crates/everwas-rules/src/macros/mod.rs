//! SQLMesh's macro language: variables, `@DEF`, `@IF`, `@EACH` and the rest.
//!
//! `nodes` reads the text as a tree, and `expand` replaces the variables and calls in it.
//! `constant` works out the values that are known before a query runs, and `dates` those of the
//! date macros.

mod constant;
mod dates;
mod expand;
pub(crate) mod nodes;

use std::collections::BTreeMap;

pub(crate) use self::constant::name as quoted_name;
pub use self::constant::{Constant, string as quoted_string};
pub use self::dates::Times;
pub(crate) use self::expand::Expander;
use self::nodes::{Node, NodeClass};
use crate::dialect::Dialect;
use crate::names::TableName;
use crate::sql::{Position, SyntaxError};

/// A project's variables, by their names in lower case.
pub type Variables = BTreeMap<String, Constant>;

/// Gives the name and the SQL type of each column of a relation, or `None` if they are not known.
pub type ColumnsOf<'a> = &'a dyn Fn(&str) -> Option<Vec<(String, String)>>;

/// What macros can see.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The dialect of the SQL that they write.
    pub dialect: Dialect,
    /// The project's variables.
    pub variables: &'a Variables,
    /// The catalog that names leave out.
    pub catalog: Option<&'a str>,
    /// What the date macros give.
    pub times: Times,
    /// Looks up a relation's columns, for `@STAR` and `@UNION`.
    pub columns_of: ColumnsOf<'a>,
}

/// What an expanded text depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uses {
    /// Where it first reads `@start_*` or `@end_*`.
    pub interval: Option<Position>,
    /// Whether it reads any date macro.
    pub clock: bool,
}

/// Expands statements, of which one is a query and the others give nothing, as `@DEF` does.
pub(crate) fn query(
    expander: &mut Expander<'_>,
    statements: &[Vec<Node>],
) -> Result<Option<Vec<Node>>, SyntaxError> {
    let mut expanded = statements
        .iter()
        .map(|nodes| expander.expand(nodes))
        .collect::<Result<Vec<_>, _>>()?;
    expanded.retain(|nodes| !nodes.is_empty());
    if expanded.len() <= 1 {
        return Ok(expanded
            .pop()
            .map(|query| without_catalog(query, expander.scope.catalog)));
    }
    let is_query = |first: &Node| {
        ["select", "with", "from", "values", "("]
            .iter()
            .any(|start| first.is(start))
    };
    Err(
        match expanded
            .iter()
            .map(|nodes| &nodes[0])
            .find(|first| !is_query(first))
        {
            Some(first) => SyntaxError::new(
                first.at,
                format!(
                    "everwas does not support statements before or after the query, such as `{}`",
                    first.text
                ),
            )
            .hint("remove it, or run it from your scheduler"),
            None => SyntaxError::new(expanded[1][0].at, "this is a second query")
                .hint("give it a file of its own"),
        },
    )
}

/// Makes `catalog.schema.table` and `schema.table` one name.
fn without_catalog(mut nodes: Vec<Node>, catalog: Option<&str>) -> Vec<Node> {
    let Some(name) = catalog else { return nodes };
    let is_dot = |nodes: &[Node], at: usize| nodes.get(at).is_some_and(|node| node.is("."));
    let mut at = 0;
    while at < nodes.len() {
        let is_first =
            !is_dot(&nodes, at.wrapping_sub(1)) && is_dot(&nodes, at + 1) && is_dot(&nodes, at + 3);
        if is_first && crate::names::same(&nodes[at].unquoted(), name) {
            nodes.drain(at..at + 2);
            nodes[at].spaced = true;
        }
        nodes[at].inner = without_catalog(std::mem::take(&mut nodes[at].inner), catalog);
        at += 1;
    }
    nodes
}

/// SQL in DataFusion's spelling as `dialect` spells it, with each word that `pieces` names replaced
/// by its SQL.
pub fn respelt(
    sql: &str,
    dialect: Dialect,
    pieces: &[(&str, &str)],
) -> Result<String, SyntaxError> {
    fn respell(nodes: &mut [Node], dialect: Dialect, pieces: &[(&str, &str)]) {
        for node in nodes {
            respell(&mut node.inner, dialect, pieces);
            node.text = match (node.class, pieces.iter().find(|(word, _)| node.is(word))) {
                (NodeClass::Text, _) => quoted_string(&node.unquoted(), dialect),
                (NodeClass::Quoted, _) => quoted_name(&node.unquoted(), dialect),
                (_, Some((_, sql))) => format!("({sql})"),
                _ => continue,
            };
        }
    }
    let mut nodes = nodes::read(sql, Dialect::Native)?;
    respell(&mut nodes, dialect, pieces);
    Ok(nodes::flat(&nodes))
}

/// The nodes of a table's name, with each part in quotes.
pub(crate) fn table_nodes(name: &TableName, dialect: Dialect) -> Vec<Node> {
    let parts: Vec<_> = name
        .parts()
        .iter()
        .map(|part| quoted_name(part, dialect))
        .collect();
    nodes::read(&parts.join("."), dialect).unwrap_or_default()
}

#[cfg(test)]
mod tests;
