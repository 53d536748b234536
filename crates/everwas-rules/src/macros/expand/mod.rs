//! Replaces variables and macro calls.
//!
//! The expander walks the nodes and looks names up in [`variables`]. It hands each [`call`] to a
//! macro of [`library`] or [`relations`], which calls it back to expand the arguments that it
//! needs. [`clauses`] handles the macros that stand for a keyword.

mod call;
mod clauses;
mod library;
mod relations;
mod variables;

use std::collections::BTreeMap;

use super::constant::Constant;
use super::nodes::{Node, NodeClass};
use super::{Scope, Uses, constant, nodes};
use crate::dialect::Dialect;
use crate::sql;
use crate::sql::{MAX_TEXT_BYTES, Position, SyntaxError};

/// The most brackets and calls inside each other. A macro that calls itself meets this limit.
const MAX_DEPTH: usize = 128;
/// The bytes that expansions may write, counting those that are copied from inner calls to outer
/// ones.
const MAX_WORK: usize = 4 * MAX_TEXT_BYTES;

type Expanded<T = Vec<Node>> = Result<T, SyntaxError>;

/// What a macro gives: the items of a list. With none, the item that it stood for is left out.
type Items = Vec<Vec<Node>>;

/// A function such as `(a, b) -> a + b`.
#[derive(Clone)]
struct Lambda {
    parameters: Vec<String>,
    body: Vec<Node>,
}

impl Lambda {
    fn read(nodes: &[Node]) -> Option<Self> {
        let [head, arrow, body @ ..] = nodes else {
            return None;
        };
        let names = nodes::list(std::slice::from_ref(head));
        let parameters = names
            .iter()
            .map(|name| name[0].text.to_lowercase())
            .collect();
        arrow.is("->").then(|| Self {
            parameters,
            body: body.to_vec(),
        })
    }
}

/// Expands the macros of one file, and remembers what they define.
pub(crate) struct Expander<'a> {
    pub(super) scope: Scope<'a>,
    pub uses: Uses,
    /// What `@DEF` has set, and an audit's arguments. They are expanded already.
    locals: BTreeMap<String, Vec<Node>>,
    functions: BTreeMap<String, Lambda>,
    /// The arguments of the lambdas at work, innermost last. Their names need no `@`.
    arguments: Vec<(String, Vec<Node>)>,
    depth: usize,
    work: usize,
}

impl<'a> Expander<'a> {
    pub(crate) fn new(scope: Scope<'a>) -> Self {
        Self {
            scope,
            uses: Uses::default(),
            locals: BTreeMap::new(),
            functions: BTreeMap::new(),
            arguments: Vec::new(),
            depth: 0,
            work: 0,
        }
    }

    /// Sets a local variable to a value that is already expanded.
    pub(crate) fn define(&mut self, name: &str, value: &[Node]) {
        self.locals
            .insert(name.to_lowercase(), nodes::moved(value, nodes::NOWHERE));
    }

    pub(crate) fn expand(&mut self, nodes: &[Node]) -> Expanded {
        let Some(first) = nodes.first() else {
            return Ok(Vec::new());
        };
        if self.depth >= MAX_DEPTH {
            return Err(SyntaxError::new(
                first.at,
                format!("macros are nested over {MAX_DEPTH} levels deep"),
            )
            .hint("does a macro call itself?"));
        }
        self.depth += 1;
        let expanded = self.sequence(nodes);
        self.depth -= 1;
        expanded
    }

    /// Expands the nodes of one level, from left to right.
    fn sequence(&mut self, mut rest: &[Node]) -> Expanded {
        let mut out = Vec::<Node>::new();
        let mut follows_macro = false;
        while let [node, after @ ..] = rest {
            if let Some(used) = self.clause(rest, &mut out)? {
                rest = &rest[used..];
                follows_macro = true;
                continue;
            }
            let Some((items, used)) = self.replace(rest, out.last())? else {
                rest = after;
                let inner = self.expand(&node.inner)?;
                out.push(Node {
                    inner,
                    text: node.text.clone(),
                    spaced: node.spaced || follows_macro,
                    ..*node
                });
                follows_macro = false;
                continue;
            };
            rest = &rest[used..];
            self.work += 16 + items.iter().flatten().map(Node::size).sum::<usize>();
            if self.work > MAX_WORK || items.iter().flatten().any(|node| node.depth() > MAX_DEPTH) {
                return Err(
                    SyntaxError::new(node.at, "the macros expand to too much SQL")
                        .hint("keep long lists in a source, and join to it"),
                );
            }
            let mut joined = joined(items);
            if joined.len() > 1 && rest.first().is_some_and(|next| next.is("::")) {
                joined = vec![Node::bracketed(joined)];
            }
            match (joined.first_mut(), rest) {
                // Spaces keep `-@x` from becoming a comment when `x` is negative.
                (Some(first), _) => {
                    first.at = node.at;
                    first.spaced = true;
                }
                // A macro that gives nothing takes a comma with it.
                (None, [comma, more @ ..]) if comma.is(",") => rest = more,
                (None, _) => drop(out.pop_if(|last| last.is(","))),
            }
            out.append(&mut joined);
            follows_macro = true;
        }
        Ok(out)
    }

    /// What the macro at the start of `nodes` gives and how many nodes it takes up, if there is
    /// one.
    fn replace(
        &mut self,
        nodes: &[Node],
        before: Option<&Node>,
    ) -> Expanded<Option<(Items, usize)>> {
        let node = &nodes[0];
        let next = nodes.get(1);
        let dialect = self.scope.dialect;
        let one = |class, text: String, used| Ok(Some((vec![vec![Node::new(class, text)]], used)));
        let brackets = next.filter(|next| next.is("("));
        let whole =
            nodes::variable_at(&node.text).filter(|(name, _)| name.len() + 1 == node.text.len());
        let value = match (node.class, whole, next) {
            (NodeClass::Word, Some((name, _)), _) => {
                match (self.variable(name, node.at)?, brackets) {
                    (value, Some(brackets)) if value.is_none() || !brackets.spaced => {
                        return Ok(Some((
                            library::call(self, &name.to_lowercase(), node.at, &brackets.inner)?,
                            2,
                        )));
                    }
                    (value, _) => value.ok_or_else(|| self.undefined(name, node.at))?,
                }
            }
            (NodeClass::Word, ..) if node.text.contains('@') => {
                let name = self.fill(&node.text, node.at, true)?;
                let is_plain = name.chars().all(nodes::is_name_part)
                    && name.starts_with(|c: char| !c.is_numeric());
                return if is_plain {
                    one(NodeClass::Word, name, 1)
                } else {
                    one(NodeClass::Quoted, self.name(&name), 1)
                };
            }
            (NodeClass::Word, ..) if brackets.is_none_or(|brackets| brackets.spaced) => {
                match self.argument(&node.text) {
                    Some(value) => value.to_vec(),
                    None => return Ok(None),
                }
            }
            (NodeClass::Quoted, ..) if node.text.contains('@') => {
                let name = self.fill(&node.unquoted(), node.at, false)?;
                return one(NodeClass::Quoted, self.name(&name), 1);
            }
            (NodeClass::Sign, _, Some(next))
                if node.is("@") && !next.spaced && next.class == NodeClass::Text =>
            {
                let text = self.text(std::slice::from_ref(next)).unwrap_or_default();
                return one(
                    NodeClass::Text,
                    constant::string(&self.fill(&text, node.at, false)?, dialect),
                    2,
                );
            }
            (NodeClass::Sign, _, Some(next))
                if node.is("@") && !next.spaced && next.class == NodeClass::Quoted =>
            {
                let name = self.fill(&next.unquoted(), node.at, false)?;
                return one(NodeClass::Quoted, self.name(&name), 2);
            }
            _ => return Ok(None),
        };
        let follows =
            |words: &[&str]| before.is_some_and(|before| words.iter().any(|word| before.is(word)));
        match (value.as_slice(), self.text(&value)) {
            (
                [
                    Node {
                        class: NodeClass::Text,
                        ..
                    },
                ],
                Some(text),
            ) if follows(&[".", "as"]) || next.is_some_and(|next| next.is(".")) => {
                one(NodeClass::Quoted, self.name(&text), 1)
            }
            _ if follows(&["in"])
                && let Some(inside) = nodes::inside_list(&value) =>
            {
                Ok(Some((vec![vec![Node::bracketed(inside.to_vec())]], 1)))
            }
            _ => Ok(Some((vec![value], 1))),
        }
    }

    /// The contents of a string, a name without its quotes, or else the SQL.
    fn bare(&self, value: &[Node]) -> String {
        match value {
            [
                name @ Node {
                    class: NodeClass::Quoted,
                    ..
                },
            ] => name.unquoted(),
            _ => self.text(value).unwrap_or_else(|| nodes::flat(value)),
        }
    }

    /// The contents of `value`, if it is one string.
    fn text(&self, value: &[Node]) -> Option<String> {
        let [
            node @ Node {
                class: NodeClass::Text,
                ..
            },
        ] = value
        else {
            return None;
        };
        if self.scope.dialect != Dialect::Spark {
            return Some(node.unquoted());
        }
        let parts: Vec<_> = node
            .unquoted()
            .split(r"\\")
            .map(|part| part.replace(r"\'", "'"))
            .collect();
        Some(parts.join(r"\"))
    }

    fn name(&self, name: &str) -> String {
        constant::name(name, self.scope.dialect)
    }

    /// The nodes of SQL that a macro at `at` wrote.
    fn read(&self, sql: &str, at: Position) -> Expanded {
        nodes::read(sql, self.scope.dialect).map_err(|error| SyntaxError { at, ..error })
    }

    /// Expands `nodes` and works out their value, which must be known before the query runs.
    fn constant(&mut self, nodes: &[Node], at: Position) -> Expanded<Constant> {
        let mut expanded = self.expand(nodes)?;
        self.respell(&mut expanded);
        let text = nodes::flat(&expanded);
        sql::parse_expr(&text)
            .ok()
            .as_ref()
            .and_then(Constant::of)
            .ok_or_else(|| {
                SyntaxError::new(
                    at,
                    format!("`{text}` cannot be worked out before the query runs"),
                )
                .hint(
                    "use variables, literals and operators, and compare text with text; for \
                     columns, use `CASE`",
                )
            })
    }

    /// Writes each string and each `ARRAY(a, b)` in DataFusion's dialect, in which constants are
    /// parsed.
    fn respell(&self, nodes: &mut [Node]) {
        let mut follows_array = false;
        for node in nodes {
            self.respell(&mut node.inner);
            if let Some(text) = self.text(std::slice::from_ref(node)) {
                node.text = constant::string(&text, Dialect::Native);
            } else if follows_array && node.is("(") {
                "[".clone_into(&mut node.text);
            }
            follows_array = node.is("array");
        }
    }

    /// The items of an argument that is a list.
    fn list(&mut self, argument: &[Node]) -> Expanded<Items> {
        let expanded = match argument {
            // The items that a call gives may be lists themselves.
            [name, brackets] if (name.is("@each") || name.is("@filter")) && brackets.is("(") => {
                vec![Node::bracketed(self.expand(argument)?)]
            }
            _ => self.expand(argument)?,
        };
        Ok(nodes::list(&expanded)
            .into_iter()
            .map(<[Node]>::to_vec)
            .collect())
    }

    /// Expands the body of a lambda with these values for its parameters.
    fn apply(&mut self, lambda: &Lambda, mut values: Items, at: Position) -> Expanded {
        if let ([tuple], 2..) = (values.as_slice(), lambda.parameters.len()) {
            values = nodes::list(tuple)
                .into_iter()
                .map(<[Node]>::to_vec)
                .collect();
        }
        if values.len() != lambda.parameters.len() {
            let wanted = lambda.parameters.join(", ");
            let given = values.len();
            return Err(SyntaxError::new(
                at,
                format!("a function of `{wanted}` was given {given} values"),
            ));
        }
        let outer = self.arguments.len();
        self.arguments
            .extend(lambda.parameters.iter().cloned().zip(values));
        let expanded = self.expand(&lambda.body);
        self.arguments.truncate(outer);
        Ok(nodes::moved(&expanded?, at))
    }

    /// Calls a function that `@DEF` made, which does not see its caller's arguments.
    fn apply_apart(&mut self, lambda: &Lambda, values: Items, at: Position) -> Expanded {
        let outer = std::mem::take(&mut self.arguments);
        let expanded = self.apply(lambda, values, at);
        self.arguments = outer;
        expanded
    }
}

fn joined(mut items: Items) -> Vec<Node> {
    items.retain(|item| !item.is_empty());
    for item in &mut items {
        item[0].spaced = true;
    }
    items.join(&Node {
        spaced: false,
        ..Node::new(NodeClass::Sign, ",")
    })
}
