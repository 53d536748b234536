//! A call of a built-in macro, with its arguments matched to parameters.

use std::collections::BTreeMap;

use super::{Expanded, Expander, Items, Lambda};
use crate::macros::nodes;
use crate::macros::nodes::Node;
use crate::sql::{Position, SyntaxError};

/// A call with its arguments, which are not yet expanded.
pub(super) struct MacroCall<'a> {
    name: &'a str,
    pub at: Position,
    named: BTreeMap<&'a str, &'a [Node]>,
    /// The arguments that `...` took.
    pub rest: Vec<&'a [Node]>,
}

impl<'a> MacroCall<'a> {
    pub(super) fn new(
        name: &'a str,
        at: Position,
        parameters: &'a str,
        inside: &'a [Node],
    ) -> Expanded<Self> {
        let mut call = Self {
            name,
            at,
            named: BTreeMap::new(),
            rest: Vec::new(),
        };
        let known: Vec<_> = parameters
            .split(", ")
            .map(|parameter| parameter.trim_end_matches('?'))
            .collect();
        let wrong = |call: &Self| call.wrong(format_args!("takes ({parameters})"));
        for (index, argument) in nodes::items(inside).into_iter().enumerate() {
            let (parameter, value) = match argument {
                [name, sign, value @ ..] if sign.is(":=") => {
                    (known.iter().find(|known| name.is(known)), value)
                }
                _ if known[0] == "..." => {
                    call.rest.push(argument);
                    continue;
                }
                _ => (known.get(index), argument),
            };
            if parameter.is_none_or(|parameter| call.named.insert(parameter, value).is_some()) {
                return Err(wrong(&call));
            }
        }
        let mut required = parameters
            .split(", ")
            .filter(|parameter| !parameter.ends_with(['?', '.']));
        if required.all(|parameter| call.named.contains_key(parameter)) {
            Ok(call)
        } else {
            Err(wrong(&call))
        }
    }

    /// The error for a misuse of the macro. `what` follows its name.
    pub(super) fn wrong(&self, what: impl std::fmt::Display) -> SyntaxError {
        SyntaxError::new(self.at, format!("`@{}` {what}", self.name.to_uppercase()))
    }

    /// An argument, or nothing if it was left out.
    pub(super) fn get(&self, parameter: &str) -> &'a [Node] {
        self.named.get(parameter).copied().unwrap_or_default()
    }

    pub(super) fn sql(&self, expander: &mut Expander<'_>, parameter: &str) -> Expanded<String> {
        Ok(nodes::flat(&expander.expand(self.get(parameter))?))
    }

    /// An argument without its quotes, or `default`.
    pub(super) fn bare(
        &self,
        expander: &mut Expander<'_>,
        parameter: &str,
        default: &str,
    ) -> Expanded<String> {
        let value = expander.expand(self.get(parameter))?;
        Ok(if value.is_empty() {
            default.to_owned()
        } else {
            expander.bare(&value)
        })
    }

    /// The SQL of each of the arguments that `...` took. One of them may give several.
    pub(super) fn all(&self, expander: &mut Expander<'_>) -> Expanded<Vec<String>> {
        let mut all = Vec::new();
        for argument in &self.rest {
            all.extend(
                nodes::items(&expander.expand(argument)?)
                    .into_iter()
                    .map(nodes::flat),
            );
        }
        Ok(all)
    }

    /// The result of a macro that writes this SQL.
    pub(super) fn gives(&self, expander: &Expander<'_>, sql: &str) -> Expanded<Items> {
        Ok(vec![expander.read(sql, self.at)?])
    }

    /// The list and the function of `@EACH`, `@FILTER` or `@REDUCE`.
    pub(super) fn list_and_function(
        &self,
        expander: &mut Expander<'_>,
    ) -> Expanded<(Items, Lambda)> {
        let wrong = || self.wrong("takes a list and a function, as in `([a, b], x -> x + 1)`");
        let (function, lists) = self.rest.split_last().ok_or_else(wrong)?;
        let items = match lists {
            [list] => expander.list(list)?,
            items => items
                .iter()
                .map(|item| expander.expand(item))
                .collect::<Expanded<_>>()?,
        };
        Ok((items, Lambda::read(function).ok_or_else(wrong)?))
    }
}
