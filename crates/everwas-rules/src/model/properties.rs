//! The `name value` pairs of a `MODEL` block or of a kind, and their values by type.

use std::str::FromStr;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Fragment, block};
use crate::dialect::Dialect;
use crate::macros::quoted_name;
use crate::names::{self, TableName};
use crate::renames::{Rename, Renames};
use crate::sql::{self, Position, SyntaxError};
use crate::table_properties::TableProperties;

/// The pairs not yet taken. Every name asked for counts as known, and is suggested for a misspelt
/// one.
pub(super) struct Properties<'a> {
    owner: &'static str,
    at: Position,
    given: Vec<Value<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Properties<'a> {
    pub(super) fn new(
        owner: &'static str,
        at: Position,
        tokens: &'a [TokenWithSpan],
        dialect: Dialect,
    ) -> Result<Self, SyntaxError> {
        let mut given: Vec<Value<'a>> = Vec::new();
        for item in block::items(tokens)? {
            let at = item[0].span.start;
            let Token::Word(word) = &item[0].token else {
                return Err(SyntaxError::new(
                    at,
                    format!("expected the name of an option, found `{}`", item[0].token),
                ));
            };
            let name = word.value.to_lowercase();
            if given.iter().any(|value| value.name == name) {
                return Err(SyntaxError::new(at, format!("`{name}` is given twice"))
                    .hint("remove one of them"));
            }
            let tokens = match &item[1..] {
                [] => {
                    return Err(SyntaxError::new(at, format!("`{name}` has no value")).hint(
                        "write the value after the name, and several values in brackets: \
                         `unique_key (a, b)`",
                    ));
                }
                [equals, rest @ ..] if equals.token == Token::Eq && !rest.is_empty() => rest,
                tokens => tokens,
            };
            given.push(Value {
                name,
                name_at: at.into(),
                tokens,
                dialect,
            });
        }
        Ok(Self {
            owner,
            at,
            given,
            known: Vec::new(),
        })
    }

    pub(super) fn take(&mut self, name: &'static str) -> Option<Value<'a>> {
        self.known.push(name);
        let index = self.given.iter().position(|value| value.name == name)?;
        Some(self.given.remove(index))
    }

    /// Takes a value and reads it with `read`.
    pub(super) fn read<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Value<'a>) -> Result<T, SyntaxError>,
    ) -> Result<Option<T>, SyntaxError> {
        self.take(name).as_ref().map(read).transpose()
    }

    /// Takes a flag that is false unless given.
    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool, SyntaxError> {
        Ok(self.read(name, Value::flag)?.unwrap_or(false))
    }

    pub(super) fn ignore(&mut self, names: &[&'static str]) {
        for name in names {
            self.take(name);
        }
    }

    pub(super) fn refuse(&self, names: &[&str]) -> Result<(), SyntaxError> {
        match self
            .given
            .iter()
            .find(|value| names.contains(&value.name.as_str()))
        {
            Some(value) => Err(SyntaxError::new(
                value.name_at,
                format!("everwas does not support `{}`", value.name),
            )
            .hint(
                "it would change the result, so it is not ignored; remove it to run the model \
                 without it",
            )),
            None => Ok(()),
        }
    }

    /// Fails on a pair that nobody asked for. Call it before `require`, as a missing name is often
    /// a misspelt one.
    pub(super) fn finish(&self) -> Result<(), SyntaxError> {
        let Some(value) = self.given.first() else {
            return Ok(());
        };
        Err(SyntaxError::new(
            value.name_at,
            format!("`{}` is not an option of {}", value.name, self.owner),
        )
        .hint(names::suggestion(
            &value.name,
            "options",
            self.known.iter().copied(),
        )))
    }

    pub(super) fn require<T>(
        &self,
        name: &str,
        value: Option<T>,
        example: &str,
    ) -> Result<T, SyntaxError> {
        value.ok_or_else(|| {
            SyntaxError::new(self.at, format!("{} needs `{name}`", self.owner))
                .hint(format!("add it, as in `{example}`"))
        })
    }
}

/// One option's value: at least one token.
pub(super) struct Value<'a> {
    name: String,
    name_at: Position,
    pub tokens: &'a [TokenWithSpan],
    /// The dialect of the model.
    pub dialect: Dialect,
}

impl<'a> Value<'a> {
    pub(super) fn at(&self) -> Position {
        self.tokens[0].span.start.into()
    }

    pub(super) fn expected(&self, what: &str) -> SyntaxError {
        let found: Vec<_> = self
            .tokens
            .iter()
            .take(8)
            .map(|token| token.token.to_string())
            .collect();
        let error = SyntaxError::new(
            self.at(),
            format!("`{}` takes {what}, found `{}`", self.name, found.join(" ")),
        );
        if self.tokens.len() > 2 {
            error.hint("is a comma missing after the value?")
        } else {
            error
        }
    }

    /// A single word, string or number, without its quotes.
    pub(super) fn text(&self, what: &str) -> Result<&'a str, SyntaxError> {
        match self.tokens {
            [only] => match &only.token {
                Token::Word(word) => Ok(&word.value),
                Token::SingleQuotedString(text) | Token::Number(text, _) => Ok(text),
                _ => Err(self.expected(what)),
            },
            _ => Err(self.expected(what)),
        }
    }

    pub(super) fn parsed<T: FromStr>(
        &self,
        what: &str,
        valid: impl FnOnce(&T) -> bool,
    ) -> Result<T, SyntaxError> {
        self.text(what)?
            .parse()
            .ok()
            .filter(valid)
            .ok_or_else(|| self.expected(what))
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, SyntaxError> {
        let what = choices
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(" or ");
        let text = self.text(&what)?;
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen
            .map(|(_, value)| *value)
            .ok_or_else(|| self.expected(&what))
    }

    pub(super) fn flag(&self) -> Result<bool, SyntaxError> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub(super) fn fragment(&self, what: &str) -> Result<Fragment, SyntaxError> {
        Ok(Fragment {
            text: self.parsed(what, |text: &String| !text.is_empty())?,
            at: self.at(),
        })
    }

    pub(super) fn column(&self) -> Result<Fragment, SyntaxError> {
        self.fragment("a column name")
    }

    /// One or more columns.
    pub(super) fn columns(&self) -> Result<Vec<Fragment>, SyntaxError> {
        let items = self.list()?;
        if items.is_empty() {
            return Err(self.expected("at least one column"));
        }
        items.iter().map(Value::column).collect()
    }

    /// What follows `* EXCEPT`, or DuckDB's `* EXCLUDE`, if the value starts with that.
    pub(super) fn after_star_except(&self) -> Result<Option<Self>, SyntaxError> {
        let items = self.list()?;
        let [only] = &items[..] else {
            return Ok(None);
        };
        let [star, word, tokens @ ..] = only.tokens else {
            return Ok(None);
        };
        let word = word.token.to_string().to_lowercase();
        let is_except = star.token == Token::Mul && ["except", "exclude"].contains(&word.as_str());
        Ok((is_except && !tokens.is_empty()).then(|| Value {
            name: self.name.clone(),
            tokens,
            ..*self
        }))
    }

    pub(super) fn texts(&self) -> Result<Vec<String>, SyntaxError> {
        self.list()?
            .iter()
            .map(|item| Ok(item.text("a list of strings")?.to_owned()))
            .collect()
    }

    /// Takes the `delta.*` entries from a list of `name = value`. The others are for other engines.
    pub(super) fn add_table_properties(&self, to: &mut TableProperties) -> Result<(), SyntaxError> {
        let spelt = |tokens: &[TokenWithSpan]| -> String {
            let pieces = tokens.iter().map(|token| match &token.token {
                Token::Word(word) => word.value.clone(),
                Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.clone(),
                other => other.to_string(),
            });
            pieces.collect()
        };
        for item in self.list()? {
            let mut sides = item.tokens.splitn(2, |token| token.token == Token::Eq);
            let name = spelt(sides.next().unwrap_or_default());
            if !TableProperties::is_delta(&name) {
                continue;
            }
            let Some(tokens) = sides.next().filter(|tokens| !tokens.is_empty()) else {
                return Err(item
                    .expected("a list of `name = value`")
                    .hint("write it as `('delta.enableChangeDataFeed' = true)`"));
            };
            let added = to.add(&name, &spelt(tokens));
            added.map_err(|what| {
                Value {
                    name,
                    tokens,
                    ..item
                }
                .expected(what)
            })?;
        }
        Ok(())
    }

    /// A list of `old AS new`.
    pub(super) fn renames(&self) -> Result<Renames, SyntaxError> {
        let rename = |item: &Value<'_>| {
            let name = |tokens| {
                let name = Value {
                    name: item.name.clone(),
                    tokens,
                    ..*item
                };
                Ok(name.column()?.text)
            };
            match item.tokens {
                [_, word, _] if word.token.to_string().eq_ignore_ascii_case("as") => Ok(Rename {
                    old: name(&item.tokens[..1])?,
                    new: name(&item.tokens[2..])?,
                }),
                _ => Err(item
                    .expected("a list of `old AS new`")
                    .hint("put a name with spaces or signs in double quotes")),
            }
        };
        let all: Result<_, _> = self.list()?.iter().map(rename).collect();
        let all = Renames(all?);
        match all.reused_name() {
            Some(Rename { new, .. }) => Err(self
                .expected("a list in which no column takes the earlier name of another")
                .hint(format!(
                    "an old file would not say which `{new}` it has; pick the columns by \
                     `_file_time` in the query instead"
                ))),
            None => Ok(all),
        }
    }

    /// An expression, as text that the model's dialect reads.
    pub(super) fn expression(&self) -> Result<Fragment, SyntaxError> {
        let at = self.at();
        let mut tokens = self.tokens.to_vec();
        // Only Spark has a function `ARRAY`.
        if self.dialect != Dialect::Spark
            && block::is_array(&tokens[0])
            && block::inside(&tokens[1..])?.is_some()
        {
            let last = tokens.len() - 1;
            tokens[1].token = Token::LBracket;
            tokens[last].token = Token::RBracket;
        }
        // Tables store the text of their key as DataFusion's grammar prints it, so that comes
        // first.
        let text = match sql::expr_from_tokens(tokens.clone()) {
            Ok(expr) => expr.to_string(),
            Err(error) if self.dialect == Dialect::Native => return Err(error),
            Err(_) => {
                let text = block::text(&tokens);
                let parsed = self.dialect.parse_expr(&text);
                parsed.map_err(|error| SyntaxError { at, ..error })?;
                text
            }
        };
        Ok(Fragment { text, at })
    }

    /// The items of a list in `( )`, `[ ]` or `ARRAY( )`, or else the whole value.
    pub(super) fn list(&self) -> Result<Vec<Value<'a>>, SyntaxError> {
        let brackets = match self.tokens {
            [first, rest @ ..] if block::is_array(first) => rest,
            tokens => tokens,
        };
        let items = match block::inside(brackets)? {
            Some(inside) => block::items(inside)?,
            None => vec![self.tokens],
        };
        let item = |tokens| Value {
            name: self.name.clone(),
            name_at: self.name_at,
            tokens,
            dialect: self.dialect,
        };
        Ok(items.into_iter().map(item).collect())
    }

    /// Whether the value is `*`, in brackets or not.
    pub(super) fn is_star(&self) -> bool {
        let is_star =
            |token: &Token| *token == Token::Mul || *token == Token::SingleQuotedString("*".into());
        matches!(self.list().as_deref(), Ok([Value { tokens: [only], .. }]) if is_star(&only.token))
    }

    /// One or more columns or expressions.
    pub(super) fn expressions(&self) -> Result<Vec<Fragment>, SyntaxError> {
        let items = self.list()?;
        if items.is_empty() {
            return Err(self.expected("at least one column"));
        }
        let read = |item: &Value<'_>| match item.tokens {
            // A constant would make all rows one key, or hide every change, so a string here names
            // a column.
            [
                TokenWithSpan {
                    token: Token::SingleQuotedString(name),
                    ..
                },
            ] => Ok(Fragment {
                text: quoted_name(name, self.dialect),
                at: item.at(),
            }),
            _ => item.expression(),
        };
        items.iter().map(read).collect()
    }

    fn table_name(&self) -> Result<TableName, SyntaxError> {
        if let [
            TokenWithSpan {
                token: Token::SingleQuotedString(name),
                ..
            },
        ] = self.tokens
        {
            return Ok(TableName::from_dotted(name));
        }
        let part = |tokens: &'a [TokenWithSpan]| match tokens {
            [
                TokenWithSpan {
                    token: Token::Word(word),
                    ..
                },
            ] => Ok(&word.value),
            _ => Err(self.expected("a name such as `db.customers`")),
        };
        let parts: Result<Vec<_>, _> = self
            .tokens
            .split(|token| token.token == Token::Period)
            .map(part)
            .collect();
        Ok(TableName::new(parts?))
    }

    pub(super) fn table_names(&self) -> Result<Vec<TableName>, SyntaxError> {
        self.list()?.iter().map(Value::table_name).collect()
    }

    pub(super) fn model_name(&self) -> Result<TableName, SyntaxError> {
        let name = self.table_name()?;
        if !name.is_plain() || !(2..=3).contains(&name.parts().len()) {
            return Err(
                SyntaxError::new(self.at(), format!("`{name}` cannot be a model's name")).hint(
                    "write `schema.table` or `catalog.schema.table`, with only letters, digits, \
                     spaces, `_` and `-`",
                ),
            );
        }
        Ok(name)
    }
}
