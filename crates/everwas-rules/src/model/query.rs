//! A model's query, from its statements as they were written.

use super::Model;
use super::file::FORMAT_HINT;
use crate::dialect::Dialect;
use crate::macros::nodes::{self, Node, NodeClass};
use crate::macros::{self, Expander, Scope, Uses, table_nodes};
use crate::names::TableName;
use crate::sql::{Position, SyntaxError};

/// A model's statements, with their macros not yet expanded.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub statements: Vec<Vec<Node>>,
    /// The `SELECT` that applies the `columns` property, if there is one.
    pub casts: Vec<Node>,
    /// Where the query is expected.
    pub at: Position,
}

impl Template {
    /// The query that reads all of one table.
    pub(super) fn of_table(name: &TableName, dialect: Dialect, casts: Vec<Node>) -> Self {
        let mut select = vec![
            Node::new(NodeClass::Word, "SELECT"),
            Node::new(NodeClass::Sign, "*"),
            Node::new(NodeClass::Word, "FROM"),
        ];
        select.extend(table_nodes(name, dialect));
        Self {
            statements: vec![select],
            casts,
            at: nodes::NOWHERE,
        }
    }
}

impl Model {
    /// The query with its macros worked out. Its lines are those of the file, and so are its
    /// columns where no macro comes before them.
    pub fn render(&self, scope: Scope<'_>) -> Result<(String, Uses), SyntaxError> {
        let mut expander = Expander::new(scope);
        expander.define("this_model", &table_nodes(&self.name, self.dialect));
        expander.define(
            "model_kind_name",
            &[Node::new(
                NodeClass::Text,
                macros::quoted_string(self.kind_name.as_str(), self.dialect),
            )],
        );
        let query = macros::query(&mut expander, &self.template.statements)?;
        let mut query = query.ok_or_else(|| {
            SyntaxError::new(self.template.at, "the model has no query").hint(FORMAT_HINT)
        })?;
        if !self.template.casts.is_empty() {
            let word = |text| Node::new(NodeClass::Word, text);
            let from = [
                word("FROM"),
                Node::bracketed(query),
                word("AS"),
                word("_query"),
            ];
            query = self.template.casts.iter().cloned().chain(from).collect();
        }
        Ok((nodes::placed(&query), expander.uses))
    }
}
