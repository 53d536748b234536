//! Splits a model file into its `MODEL` block, its audits and its query.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{History, WITHOUT_EFFECT, dialect_named};
use crate::audits::{Audit, Call};
use crate::dialect::Dialect;
use crate::macros::Expander;
use crate::macros::nodes::{self, Node, NodeClass, Statements};
use crate::sql::{self, Position, SyntaxError};
use crate::{names, session_settings};

pub(super) const FORMAT_HINT: &str =
    "a model file holds `MODEL (name db.table, kind ...);` and then one query";

/// A file of which the `MODEL` block has been read.
pub(super) struct ModelFile<'a> {
    /// Where the word `MODEL` stands.
    pub at: Position,
    /// Where the block ends.
    pub end: Position,
    block: Vec<Node>,
    /// Where the `;` after the block is missing, if it is.
    runs_on: Option<Position>,
    dialect: Dialect,
    rest: Statements<'a>,
}

impl<'a> ModelFile<'a> {
    /// Dialects differ in how strings end, so the file is read again if its block names another
    /// than `default`.
    pub(super) fn read(text: &'a str, default: Dialect) -> Result<Self, SyntaxError> {
        crate::limits::check_length(text)?;
        let file = Self::read_as(text, default)
            .or_else(|error| Self::read_as(text, Dialect::Spark).or(Err(error)))?;
        let named = file
            .value("dialect")
            .and_then(|value| dialect_named(&value.first()?.unquoted()));
        Self::read_as(text, named.unwrap_or(default))
    }

    fn read_as(text: &'a str, dialect: Dialect) -> Result<Self, SyntaxError> {
        let mut rest = Statements::new(text, dialect);
        match rest.next().transpose()?.unwrap_or_default().as_slice() {
            [word, block, more @ ..] if word.is("model") && block.is("(") => {
                let runs_on = more.first().map(|_| Position {
                    column: block.end.column + 1,
                    ..block.end
                });
                Ok(Self {
                    at: word.at,
                    end: rest.position(),
                    block: block.inner.clone(),
                    runs_on,
                    dialect,
                    rest,
                })
            }
            other => {
                let at = other.first().map_or(nodes::NOWHERE, |first| first.at);
                Err(SyntaxError::new(at, "expected `MODEL (`").hint(FORMAT_HINT))
            }
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub(super) fn value(&self, property: &str) -> Option<&[Node]> {
        nodes::items(&self.block)
            .into_iter()
            .find(|item| item[0].is(property))
            .map(|item| &item[1..])
    }

    /// The tokens of the properties that `is_wanted`, with their macros expanded.
    pub(super) fn tokens(
        &self,
        expander: &mut Expander<'_>,
        is_wanted: impl Fn(&Node) -> bool,
    ) -> Result<Vec<TokenWithSpan>, SyntaxError> {
        // These may hold macros that have no value yet, or that only SQLMesh has.
        let is_left = |name: &Node| {
            name.is("audits") || WITHOUT_EFFECT.iter().any(|ignored| name.is(ignored))
        };
        let items = self.block.split_inclusive(|node| node.is(","));
        let kept: Vec<_> = items
            .filter(|item| is_wanted(&item[0]) && !is_left(&item[0]))
            .flatten()
            .cloned()
            .collect();
        let mut expanded = expander.expand(&kept)?;
        if self.dialect == Dialect::Spark {
            double_escaped_quotes(&mut expanded);
        }
        let mut tokens = sql::tokenize(&nodes::placed(&expanded))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        Ok(tokens)
    }

    pub(super) fn calls(&self) -> Result<Vec<Call>, SyntaxError> {
        let lists = nodes::items(&self.block)
            .into_iter()
            .filter(|item| item[0].is("audits"));
        lists
            .flat_map(|item| nodes::list(&item[1..]))
            .map(|call| Call::read(call, self.at))
            .collect()
    }

    /// `SELECT` and a cast for each of the `columns`, if there are any. The casts stand where the
    /// columns do. Those that a history adds may be listed, and are not the query's.
    pub(super) fn casts(
        &self,
        expander: &mut Expander<'_>,
        history: Option<&History>,
    ) -> Result<Vec<Node>, SyntaxError> {
        let columns = expander.expand(self.value("columns").unwrap_or_default())?;
        let mut select = Vec::new();
        for column in nodes::list(&columns) {
            let is_remark =
                |node: &Node| ["not", "null", "comment"].iter().any(|word| node.is(word));
            let end = column
                .iter()
                .skip(1)
                .position(is_remark)
                .map_or(column.len(), |index| index + 1);
            // The commas of `MAP<STRING, INT>` do not end a column.
            let count = |sign| select.iter().filter(|node: &&Node| node.is(sign)).count();
            let is_inside_type = count("<") > count(">");
            let mut added = history.iter().flat_map(|history| history.validity.names());
            if !is_inside_type && added.any(|name| names::same(name, &column[0].unquoted())) {
                continue;
            }
            select.push(if select.is_empty() {
                Node::new(NodeClass::Word, "SELECT")
            } else {
                Node::new(NodeClass::Sign, ",")
            });
            match &column[..end] {
                rest if is_inside_type => select.extend_from_slice(rest),
                [name, data_type @ ..] if !data_type.is_empty() => {
                    select.extend([
                        name.clone(),
                        Node {
                            spaced: false,
                            ..Node::new(NodeClass::Sign, "::")
                        },
                    ]);
                    select.extend_from_slice(data_type);
                }
                _ => {
                    return Err(SyntaxError::new(
                        column[0].at,
                        format!("the column `{}` has no type", column[0].text),
                    )
                    .hint("write them as in `columns (id INT, name TEXT)`"));
                }
            }
        }
        Ok(select)
    }

    /// Fails on an entry of `session_properties` that would change the rows.
    pub(super) fn check_session(&self, expander: &mut Expander<'_>) -> Result<(), SyntaxError> {
        let written = self.value("session_properties").unwrap_or_default();
        // The entries that only deploy a model may call macros that only SQLMesh has.
        for written in nodes::list(written) {
            let entry = expander
                .expand(written)
                .unwrap_or_else(|_| written.to_vec());
            let mut sides = entry
                .split(|node| node.is("="))
                .map(|side| side.iter().map(Node::unquoted).collect::<String>());
            let name = sides.next().unwrap_or_default();
            if session_settings::changes_rows(&name, &sides.next().unwrap_or_default()) {
                let message = format!("everwas does not support `{name}` in `session_properties`");
                return Err(SyntaxError::new(written[0].at, message).hint(session_settings::HINT));
            }
        }
        Ok(())
    }

    /// The audits that the file defines, and its other statements.
    pub(super) fn body(self) -> Result<(Vec<Audit>, Vec<Vec<Node>>), SyntaxError> {
        if let Some(at) = self.runs_on {
            return Err(
                SyntaxError::new(at, "expected `;` after the MODEL block").hint(FORMAT_HINT)
            );
        }
        Audit::extract(self.rest.collect::<Result<_, _>>()?, self.dialect)
    }
}

/// Writes Spark's `'it\'s'` as `'it''s'`, which every dialect reads alike.
fn double_escaped_quotes(nodes: &mut [Node]) {
    for node in nodes {
        double_escaped_quotes(&mut node.inner);
        for quote in ['\'', '"'] {
            let inside = node
                .text
                .strip_prefix(quote)
                .and_then(|rest| rest.strip_suffix(quote));
            let Some(inside) = inside else { continue };
            let doubled =
                |part: &str| part.replace(&format!(r"\{quote}"), &format!("{quote}{quote}"));
            let parts: Vec<_> = inside.split(r"\\").map(doubled).collect();
            node.text = format!("{quote}{}{quote}", parts.join(r"\\"));
        }
    }
}
