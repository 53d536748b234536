//! Text with macros as a tree of words and brackets, and back to text.
//!
//! A macro can stand where SQL allows no expression, so no SQL parser can read the text before it
//! is expanded.

use crate::dialect::Dialect;
use crate::limits::MAX_NESTING;
use crate::sql::{Position, SyntaxError};

/// The position of what does not come from the file at hand.
pub(crate) const NOWHERE: Position = Position { line: 1, column: 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeClass {
    /// A name, a keyword or a number, perhaps with variables in it.
    Word,
    /// A string, with its quotes.
    Text,
    /// A name in quotes.
    Quoted,
    /// An operator or a punctuation mark.
    Sign,
    /// A bracket. Its text is the opening one.
    Group,
}

/// A token, or a bracket with the nodes inside it.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub class: NodeClass,
    pub text: String,
    pub inner: Vec<Node>,
    pub at: Position,
    /// Where it ends, or where its closing bracket stands.
    pub end: Position,
    /// Whether white space or a comment comes before it.
    pub spaced: bool,
}

impl Node {
    pub(crate) fn new(class: NodeClass, text: impl Into<String>) -> Self {
        Self {
            class,
            text: text.into(),
            inner: Vec::new(),
            at: NOWHERE,
            end: NOWHERE,
            spaced: true,
        }
    }

    pub(crate) fn bracketed(inner: Vec<Self>) -> Self {
        Self {
            inner,
            ..Self::new(NodeClass::Group, "(")
        }
    }

    /// Whether it is this word, sign or opening bracket.
    pub(crate) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// A string or a name without its quotes.
    pub(crate) fn unquoted(&self) -> String {
        let mut chars = self.text.chars();
        match (self.class, chars.next(), chars.next_back()) {
            (NodeClass::Text | NodeClass::Quoted, Some(quote), Some(last))
                if quote == last && quote != '$' =>
            {
                chars
                    .as_str()
                    .replace(&format!("{quote}{quote}"), &quote.to_string())
            }
            _ => self.text.clone(),
        }
    }

    pub(crate) fn depth(&self) -> usize {
        1 + self.inner.iter().map(Self::depth).max().unwrap_or(0)
    }

    pub(crate) fn size(&self) -> usize {
        self.text.len() + 1 + self.inner.iter().map(Self::size).sum::<usize>()
    }
}

/// A copy of the nodes with every position set to `at`.
pub(crate) fn moved(nodes: &[Node], at: Position) -> Vec<Node> {
    let one = |node: &Node| Node {
        at,
        end: at,
        inner: moved(&node.inner, at),
        text: node.text.clone(),
        ..*node
    };
    nodes.iter().map(one).collect()
}

/// The parts between commas, without the empty ones.
pub(crate) fn items(nodes: &[Node]) -> Vec<&[Node]> {
    nodes
        .split(|node| node.is(","))
        .filter(|item| !item.is_empty())
        .collect()
}

/// The nodes between the brackets of `(a, b)`, `[a, b]` or `ARRAY(a, b)`.
pub(crate) fn inside_list(nodes: &[Node]) -> Option<&[Node]> {
    match nodes {
        [group] if group.is("(") || group.is("[") => Some(&group.inner),
        [word, group] if word.is("array") && group.class == NodeClass::Group => Some(&group.inner),
        _ => None,
    }
}

/// The items of a list in brackets, or else the parts between commas.
pub(crate) fn list(nodes: &[Node]) -> Vec<&[Node]> {
    items(inside_list(nodes).unwrap_or(nodes))
}

/// The text, with each node at its line and column where there is room, so that errors in it point
/// into the file.
pub(crate) fn placed(nodes: &[Node]) -> String {
    let mut writer = TextWriter {
        text: String::new(),
        at: NOWHERE,
    };
    writer.nodes(nodes);
    writer.text
}

/// The text on one line.
pub(crate) fn flat(nodes: &[Node]) -> String {
    placed(&moved(nodes, NOWHERE))
}

struct TextWriter {
    text: String,
    at: Position,
}

impl TextWriter {
    fn nodes(&mut self, nodes: &[Node]) {
        for node in nodes {
            self.put(&node.text, node.at, node.spaced);
            if node.class == NodeClass::Group {
                self.nodes(&node.inner);
                self.put(closer(&node.text), node.end, false);
            }
        }
    }

    fn put(&mut self, text: &str, at: Position, spaced: bool) {
        let before = self.text.len();
        while (self.at.line, self.at.column) < (at.line, at.column) {
            self.push(if self.at.line < at.line { "\n" } else { " " });
        }
        if spaced && before > 0 && self.text.len() == before {
            self.push(" ");
        }
        self.push(text);
    }

    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.at = after(self.at, text);
    }
}

fn closer(opener: &str) -> &'static str {
    match opener {
        "(" => ")",
        "[" => "]",
        _ => "}",
    }
}

fn after(at: Position, text: &str) -> Position {
    text.chars().fold(at, |at, c| match c {
        '\n' => Position {
            line: at.line + 1,
            column: 1,
        },
        _ => Position {
            column: at.column + 1,
            ..at
        },
    })
}

/// Reads the statements of a text, one at a time, so that a mistake in one does not hide those
/// before it.
pub(crate) struct Statements<'a> {
    rest: &'a str,
    at: Position,
    dialect: Dialect,
}

/// The nodes of a piece of SQL that is not from the file at hand.
pub(crate) fn read(text: &str, dialect: Dialect) -> Result<Vec<Node>, SyntaxError> {
    Ok(moved(
        &Statements::new(text, dialect).sequence(None, 0)?,
        NOWHERE,
    ))
}

impl<'a> Statements<'a> {
    pub(crate) fn new(text: &'a str, dialect: Dialect) -> Self {
        Self {
            rest: text.strip_prefix('\u{feff}').unwrap_or(text),
            at: NOWHERE,
            dialect,
        }
    }

    /// Where the last statement that was read ends.
    pub(crate) fn position(&self) -> Position {
        self.at
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.at = after(self.at, taken);
        taken
    }

    fn skip_space(&mut self) -> Result<bool, SyntaxError> {
        let before = self.rest.len();
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            if self.rest.starts_with("--") {
                self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
            } else if self.rest.starts_with("/*") {
                let unclosed = || SyntaxError::new(self.at, "this comment is never closed");
                self.take(comment_length(self.rest).ok_or_else(unclosed)?);
            } else {
                return Ok(self.rest.len() < before);
            }
        }
    }

    /// The nodes up to the bracket that closes `opener`, or else to the end of the statement.
    fn sequence(&mut self, opener: Option<&Node>, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        let mut nodes: Vec<Node> = Vec::new();
        loop {
            let spaced = self.skip_space()?;
            let at = self.at;
            match (self.rest.chars().next(), opener) {
                (None | Some(';'), None) => return Ok(nodes),
                (_, Some(opener)) if self.rest.starts_with(closer(&opener.text)) => {
                    return Ok(nodes);
                }
                (None | Some(';' | ')' | ']' | '}'), Some(opener)) => {
                    return Err(SyntaxError::new(
                        opener.at,
                        format!("this `{}` is never closed", opener.text),
                    ));
                }
                (Some(c @ (')' | ']' | '}')), None) => {
                    return Err(SyntaxError::new(at, format!("this `{c}` closes nothing")));
                }
                _ => {}
            }
            let prefix = nodes.last().filter(|_| !spaced);
            let (class, length) = self.atom(prefix)?;
            let mut node = Node {
                at,
                spaced,
                ..Node::new(class, self.take(length))
            };
            refuse_jinja(&node, self.rest)?;
            if class == NodeClass::Group {
                if depth >= MAX_NESTING {
                    return Err(SyntaxError::new(
                        at,
                        format!("the SQL is nested over {MAX_NESTING} levels deep"),
                    )
                    .hint("move the inner parts into CTEs or views"));
                }
                node.inner = self.sequence(Some(&node), depth + 1)?;
            }
            node.end = self.at;
            self.take(usize::from(class == NodeClass::Group));
            nodes.push(node);
        }
    }

    /// The class and the length in bytes of the next node. `prefix` is the node right before it,
    /// such as the `r` of a raw string.
    fn atom(&self, prefix: Option<&Node>) -> Result<(NodeClass, usize), SyntaxError> {
        let rest = self.rest;
        let is_spark = self.dialect == Dialect::Spark;
        let has_prefix = |letter| prefix.is_some_and(|word| word.is(letter));
        let escapes = if is_spark {
            !has_prefix("r")
        } else {
            has_prefix("e")
        };
        let quoted = |class, escapes| {
            let unclosed = || SyntaxError::new(self.at, "this quote is never closed");
            Ok((class, quote_length(rest, escapes).ok_or_else(unclosed)?))
        };
        match rest.chars().next().unwrap_or_default() {
            '(' | '[' | '{' => Ok((NodeClass::Group, 1)),
            '\'' => quoted(NodeClass::Text, escapes),
            '"' if is_spark => quoted(NodeClass::Text, escapes),
            '"' | '`' => quoted(NodeClass::Quoted, false),
            first => Ok(match (dollar_length(rest), word_length(rest)) {
                (Some(length), _) => (NodeClass::Text, length),
                (_, 0) if ["->", "::", ":="].iter().any(|sign| rest.starts_with(sign)) => {
                    (NodeClass::Sign, 2)
                }
                (_, 0) => (NodeClass::Sign, first.len_utf8()),
                (_, length) => (NodeClass::Word, length),
            }),
        }
    }
}

impl Iterator for Statements<'_> {
    type Item = Result<Vec<Node>, SyntaxError>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let statement = self.sequence(None, 0);
            self.take(if statement.is_ok() {
                self.rest.len().min(1)
            } else {
                self.rest.len()
            });
            if !statement.as_ref().is_ok_and(Vec::is_empty) {
                return Some(statement);
            }
        }
        None
    }
}

fn refuse_jinja(node: &Node, rest: &str) -> Result<(), SyntaxError> {
    let is_block = node.is("jinja_query_begin") || node.is("jinja_statement_begin");
    if is_block || (node.is("{") && rest.starts_with(['{', '%', '#'])) {
        return Err(
            SyntaxError::new(node.at, "everwas does not support Jinja in SQL")
                .hint("use `@` variables and macros, such as `@VAR('name')`, `@IF` and `@EACH`"),
        );
    }
    Ok(())
}

pub(crate) fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The name of the variable that `text` starts with, as `@name` or `@{name}`, and the length of
/// that.
pub(crate) fn variable_at(text: &str) -> Option<(&str, usize)> {
    let rest = text.strip_prefix('@')?;
    let inside = rest.strip_prefix('{').unwrap_or(rest);
    let (name, after) = inside.split_at(inside.find(|c| !is_name_part(c)).unwrap_or(inside.len()));
    match (name, inside.len() < rest.len()) {
        ("", _) => None,
        (_, true) => after.starts_with('}').then_some((name, name.len() + 3)),
        (_, false) => Some((name, name.len() + 1)),
    }
}

fn word_length(text: &str) -> usize {
    let mut length = 0;
    loop {
        let plain = text[length..]
            .chars()
            .next()
            .filter(|c| is_name_part(*c) || *c == '$')
            .map(char::len_utf8);
        match plain.or_else(|| Some(variable_at(&text[length..])?.1)) {
            Some(more) => length += more,
            None => return length,
        }
    }
}

fn quote_length(text: &str, escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if escapes => 2,
            quote if quote == bytes[0] && bytes.get(at + 1) == Some(&quote) => 2,
            quote if quote == bytes[0] => return Some(at + 1),
            _ => 1,
        };
    }
}

/// The length of a string such as `$tag$text$tag$`.
fn dollar_length(text: &str) -> Option<usize> {
    let tag = text.strip_prefix('$')?.find(|c| !is_name_part(c))? + 2;
    let (delimiter, rest) = text
        .split_at_checked(tag)
        .filter(|(delimiter, _)| delimiter.ends_with('$'))?;
    Some(rest.find(delimiter)? + 2 * tag)
}

fn comment_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut at = 0;
    loop {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => {
                depth += 1;
                at += 2;
            }
            b"*/" if depth == 1 => return Some(at + 2),
            b"*/" => {
                depth -= 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
}
