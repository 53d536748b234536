//! Replaces variables and macro calls.

use std::collections::BTreeMap;

use super::constant::{self, Constant};
use super::nodes::{self, Class, Node};
use super::Scope;
use super::Uses;
use super::dates;
use self::library;
use crate::dialect::Dialect;
use crate::names;
use crate::sql::{self, MAX_TEXT_BYTES, Position, SyntaxError};

/// Brackets and calls inside each other. A macro that calls itself meets this limit.
const MAX_DEPTH: usize = 128;
/// The bytes that expansions may write, counting those that are copied from inner calls to outer
/// ones.
const MAX_WORK: usize = 4 * MAX_TEXT_BYTES;

const CLAUSES: [&str; 7] = [
    "with", "join", "where", "group_by", "having", "order_by", "limit",
];
const JOIN_WORDS: [&str; 9] = [
    "inner", "left", "right", "full", "outer", "cross", "natural", "semi", "anti",
];

pub(super) type Expanded<T = Vec<Node>> = Result<T, SyntaxError>;

/// What a macro gives: the items of a list. With none, the item that it stood for is left out.
pub(super) type Items = Vec<Vec<Node>>;

/// A function such as `(a, b) -> a + b`.
#[derive(Clone)]
pub(super) struct Lambda {
    parameters: Vec<String>,
    body: Vec<Node>,
}

impl Lambda {
    pub(super) fn read(nodes: &[Node]) -> Option<Self> {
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

pub(crate) struct Expander<'a> {
    pub(super) scope: Scope<'a>,
    pub uses: Uses,
    /// What `@DEF` has set, and an audit's arguments. They are expanded already.
    locals: BTreeMap<String, Vec<Node>>,
    pub(super) functions: BTreeMap<String, Lambda>,
    /// The arguments of the lambdas at work, innermost last. Their names need no `@`.
    arguments: Vec<(String, Vec<Node>)>,
    depth: usize,
    work: usize,
}

impl<'a> Expander<'a> {
    pub(crate) fn new(scope: Scope<'a>) -> Self {
        let locals = BTreeMap::new();
        let functions = BTreeMap::new();
        Self {
            scope,
            uses: Uses::default(),
            locals,
            functions,
            arguments: Vec::new(),
            depth: 0,
            work: 0,
        }
    }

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

    fn sequence(&mut self, mut rest: &[Node]) -> Expanded {
        let mut out = Vec::<Node>::new();
        let mut follows_macro = false;
        while let [node, after @ ..] = rest {
            let (items, used) = match self.clause(rest, &mut out)? {
                Some(used) => {
                    rest = &rest[used..];
                    follows_macro = true;
                    continue;
                }
                None => self.replace(rest, out.last())?.unzip(),
            };
            rest = used.map_or(after, |used| &rest[used..]);
            let Some(items) = items else {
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
                (Some(first), _) => (first.at, first.spaced) = (node.at, true),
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
            (Class::Word, Some((name, _)), _) => match (self.variable(name, node.at)?, brackets) {
                (value, Some(brackets)) if value.is_none() || !brackets.spaced => {
                    return Ok(Some((
                        library::call(self, &name.to_lowercase(), node.at, &brackets.inner)?,
                        2,
                    )));
                }
                (value, _) => value.ok_or_else(|| self.undefined(name, node.at))?,
            },
            (Class::Word, ..) if node.text.contains('@') => {
                let name = self.fill(&node.text, node.at, true)?;
                let is_plain = name.chars().all(nodes::is_name_part)
                    && name.starts_with(|c: char| !c.is_numeric());
                return if is_plain {
                    one(Class::Word, name, 1)
                } else {
                    one(Class::Quoted, self.name(&name), 1)
                };
            }
            (Class::Word, ..) if brackets.is_none_or(|brackets| brackets.spaced) => {
                match self.argument(&node.text) {
                    Some(value) => value.to_vec(),
                    None => return Ok(None),
                }
            }
            (Class::Quoted, ..) if node.text.contains('@') => {
                let name = self.fill(&node.unquoted(), node.at, false)?;
                return one(Class::Quoted, self.name(&name), 1);
            }
            (Class::Sign, _, Some(next))
                if node.is("@") && !next.spaced && next.class == Class::Text =>
            {
                let text = self.text(std::slice::from_ref(next)).unwrap_or_default();
                return one(
                    Class::Text,
                    constant::string(&self.fill(&text, node.at, false)?, dialect),
                    2,
                );
            }
            (Class::Sign, _, Some(next))
                if node.is("@") && !next.spaced && next.class == Class::Quoted =>
            {
                let name = self.fill(&next.unquoted(), node.at, false)?;
                return one(Class::Quoted, self.name(&name), 2);
            }
            _ => return Ok(None),
        };
        let follows =
            |words: &[&str]| before.is_some_and(|before| words.iter().any(|word| before.is(word)));
        match (value.as_slice(), self.text(&value)) {
            (
                [
                    Node {
                        class: Class::Text, ..
                    },
                ],
                Some(text),
            ) if follows(&[".", "as"]) || next.is_some_and(|next| next.is(".")) => {
                one(Class::Quoted, self.name(&text), 1)
            }
            ([list], _) if list.is("[") && follows(&["in"]) => {
                Ok(Some((vec![vec![Node::bracketed(list.inner.clone())]], 1)))
            }
            _ => Ok(Some((vec![value], 1))),
        }
    }

    /// Handles a macro such as `@WHERE(condition)`, which keeps or drops its clause, and says how
    /// many nodes it used.
    fn clause(&mut self, nodes: &[Node], out: &mut Vec<Node>) -> Expanded<Option<usize>> {
        let [node, condition, body @ ..] = nodes else {
            return Ok(None);
        };
        let Some(clause) = clause_of(node).filter(|_| condition.is("(")) else {
            return Ok(None);
        };
        if self.constant(&condition.inner, node.at)?.is_true() {
            out.extend(clause.split('_').map(|word| Node {
                at: node.at,
                ..Node::new(Class::Word, word)
            }));
            return Ok(Some(2));
        }
        let is_join_word = |node: &Node| JOIN_WORDS.iter().any(|word| node.is(word));
        while clause == "join" && out.pop_if(|last| is_join_word(last)).is_some() {}
        let ends = |at: &usize| {
            let starts = [
                "select", "where", "group", "having", "qualify", "window", "order", "limit",
                "offset",
            ];
            let is_call = body.get(at + 1).is_some_and(|next| next.is("("));
            starts
                .iter()
                .chain(&["join", "union", "except", "intersect"])
                .any(|word| body[*at].is(word))
                || clause_of(&body[*at]).is_some()
                || (is_join_word(&body[*at]) && !is_call)
        };
        Ok(Some(2 + (0..body.len()).find(ends).unwrap_or(body.len())))
    }

    fn argument(&self, name: &str) -> Option<&[Node]> {
        self.arguments
            .iter()
            .rfind(|(known, _)| names::same(known, name))
            .map(|(_, value)| value.as_slice())
    }

    pub(super) fn variable(&mut self, name: &str, at: Position) -> Expanded<Option<Vec<Node>>> {
        let name = name.to_lowercase();
        if let Some(value) = self
            .argument(&name)
            .or(self.locals.get(&name).map(Vec::as_slice))
        {
            return Ok(Some(value.to_vec()));
        }
        let sql = match (self.date(&name, at)?, self.scope.variables.get(&name)) {
            (Some(sql), _) => sql,
            (_, Some(value)) => value.sql(self.scope.dialect).ok_or_else(|| {
                SyntaxError::new(at, format!("`@{name}` is a map, which SQL cannot use"))
                    .hint("make a variable of each of its entries, and put a date in quotes")
            })?,
            _ if name == "runtime_stage" => "'evaluating'".to_owned(),
            _ => return Ok(None),
        };
        self.read(&sql, at).map(Some)
    }

    fn date(&mut self, name: &str, at: Position) -> Expanded<Option<String>> {
        let times = self.scope.times;
        let Some((prefix, suffix)) = name
            .split_once('_')
            .filter(|(_, end)| dates::sql(times.execution, end).is_some())
        else {
            return Ok(None);
        };
        let time = match (prefix, times.interval) {
            ("execution" | "latest", _) => times.execution,
            ("start", Some(interval)) => interval.start,
            ("end", Some(interval)) => interval.last(),
            ("start" | "end", None) => {
                return Err(SyntaxError::new(
                    at,
                    format!("`@{name}` has no value here, as no range of time is read"),
                )
                .hint(format!(
                    "use `@execution_{suffix}`, or a kind such as INCREMENTAL_BY_TIME_RANGE"
                )));
            }
            _ => return Ok(None),
        };
        self.uses.clock = true;
        self.uses.interval = self
            .uses
            .interval
            .or(matches!(prefix, "start" | "end").then_some(at));
        Ok(dates::sql(time, suffix))
    }

    fn undefined(&self, name: &str, at: Position) -> SyntaxError {
        let known = self
            .locals
            .keys()
            .chain(self.scope.variables.keys())
            .map(String::as_str);
        let hint = match names::nearest(name, known.chain(["start_ds", "end_ds", "execution_ds"])) {
            Some(nearest) => format!("did you mean `@{nearest}`?"),
            None => "set it under `[variables]` in `everwas.toml`, or give a default with \
                     `@VAR('name', default)`"
                .into(),
        };
        SyntaxError::new(at, format!("the variable `@{name}` is not set")).hint(hint)
    }

    /// `template` with each variable in it replaced by its text. Unless `is_strict`, unknown ones
    /// stay as they are.
    pub(super) fn fill(
        &mut self,
        mut template: &str,
        at: Position,
        is_strict: bool,
    ) -> Expanded<String> {
        let mut filled = String::new();
        while let Some(start) = template.find('@') {
            let (name, length) = nodes::variable_at(&template[start..]).unwrap_or(("", 1));
            filled += &template[..start];
            match self.variable(name, at)? {
                Some(value) => filled += &self.bare(&value),
                None if is_strict => return Err(self.undefined(name, at)),
                None => filled += &template[start..start + length],
            }
            template = &template[start + length..];
        }
        Ok(filled + template)
    }

    /// The contents of a string, a name without its quotes, or else the SQL.
    pub(super) fn bare(&self, value: &[Node]) -> String {
        match value {
            [
                name @ Node {
                    class: Class::Quoted,
                    ..
                },
            ] => name.unquoted(),
            _ => self.text(value).unwrap_or_else(|| nodes::flat(value)),
        }
    }

    /// The contents of `value`, if it is one string.
    pub(super) fn text(&self, value: &[Node]) -> Option<String> {
        let [
            node @ Node {
                class: Class::Text, ..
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

    pub(super) fn name(&self, name: &str) -> String {
        constant::name(name, self.scope.dialect)
    }

    /// The nodes of SQL that a macro at `at` wrote.
    pub(super) fn read(&self, sql: &str, at: Position) -> Expanded {
        nodes::read(sql, self.scope.dialect).map_err(|error| SyntaxError { at, ..error })
    }

    pub(super) fn constant(&mut self, nodes: &[Node], at: Position) -> Expanded<Constant> {
        let mut expanded = self.expand(nodes)?;
        self.respell_strings(&mut expanded);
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

    fn respell_strings(&self, nodes: &mut [Node]) {
        for node in nodes {
            self.respell_strings(&mut node.inner);
            if let Some(text) = self.text(std::slice::from_ref(node)) {
                node.text = constant::string(&text, Dialect::Native);
            }
        }
    }

    /// The items of an argument that is a list.
    pub(super) fn list(&mut self, argument: &[Node]) -> Expanded<Items> {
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

    pub(super) fn apply(&mut self, lambda: &Lambda, mut values: Items, at: Position) -> Expanded {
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
    pub(super) fn apply_apart(&mut self, lambda: &Lambda, values: Items, at: Position) -> Expanded {
        let outer = std::mem::take(&mut self.arguments);
        let expanded = self.apply(lambda, values, at);
        self.arguments = outer;
        expanded
    }
}

fn clause_of(node: &Node) -> Option<&'static str> {
    let name = node.text.strip_prefix('@')?;
    CLAUSES
        .into_iter()
        .find(|clause| clause.eq_ignore_ascii_case(name))
}

fn joined(mut items: Items) -> Vec<Node> {
    items.retain(|item| !item.is_empty());
    for item in &mut items {
        item[0].spaced = true;
    }
    items.join(&Node {
        spaced: false,
        ..Node::new(Class::Sign, ",")
    })
}
