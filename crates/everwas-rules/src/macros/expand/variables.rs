//! The values of variables and date macros, on their own and inside names and strings.

use super::{Expanded, Expander};
use crate::macros::nodes::Node;
use crate::macros::{dates, nodes};
use crate::names;
use crate::sql::{Position, SyntaxError};

impl Expander<'_> {
    pub(super) fn argument(&self, name: &str) -> Option<&[Node]> {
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
        if matches!(prefix, "start" | "end") {
            self.uses.interval.get_or_insert(at);
        }
        Ok(dates::sql(time, suffix))
    }

    pub(super) fn undefined(&self, name: &str, at: Position) -> SyntaxError {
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
}
