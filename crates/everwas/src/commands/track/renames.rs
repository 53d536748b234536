//! `track --rename`, for a model that is there already.

use std::fs;

use datafusion::sql::sqlparser::tokenizer::Token;
use everwas_core::error::{Error, Result};
use everwas_rules::names::{self, identifier};
use everwas_rules::renames::Renames;
use everwas_rules::sql::{self, Position};

use super::text;
use super::undo::FileChanges;
use crate::project::{Project, ProjectModel};

/// Writes those of `renames` that the model lacks into its file. Returns whether there were any.
pub(super) fn write(
    project: &Project,
    model: &ProjectModel,
    renames: &Renames,
    undo: &mut FileChanges,
) -> Result<bool> {
    let own = &model.definition.renamed_columns;
    let all = own.followed_by(renames);
    if all == *own {
        return Ok(false);
    }
    let path = project.root().join(&model.path);
    let text = fs::read_to_string(&path)
        .ok()
        .and_then(|it| edited(&it, model, &all));
    let text = text.ok_or_else(|| {
        Error::project(format!("`track` cannot edit `{}`", model.path.display()))
            .with_hint(format!("give the model's kind `{}`", text::option(&all)))
    })?;
    undo.rewrite(&path, &text)?;
    Ok(true)
}

/// The model's file with `renames` as its `renamed_columns`, and with the new names in its key and
/// in the casts that `track` writes.
fn edited(before: &str, model: &ProjectModel, renames: &Renames) -> Option<String> {
    let mut tokens = sql::tokenize(before).ok()?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    let offset = |at: Position| {
        let line = before
            .split_inclusive('\n')
            .take(usize::try_from(at.line - 1).ok()?);
        let start = line.map(str::len).sum::<usize>();
        let mut columns = before[start..].char_indices().map(|(at, _)| start + at);
        Some(
            columns
                .nth(usize::try_from(at.column - 1).ok()?)
                .unwrap_or(before.len()),
        )
    };
    let find = |word: &str| {
        let is_it = |token: &Token| match token {
            Token::Word(it) => it.quote_style.is_none() && names::same(&it.value, word),
            _ => false,
        };
        tokens.iter().position(|token| is_it(&token.token))
    };
    let span = |first: usize, last: usize| {
        Some(offset(tokens[first].span.start.into())?..offset(tokens[last].span.end.into())?)
    };
    let mut edits = Vec::new();
    if let Some(first) = find("renamed_columns") {
        let is_end = |at: &usize| matches!(tokens[*at].token, Token::RBracket);
        let last = (first..tokens.len())
            .find(is_end)
            .filter(|_| tokens[first + 1].token == Token::LBracket)?;
        edits.push((span(first, last)?, text::option(renames)));
    } else {
        let key = find("unique_key")?;
        edits.push((
            span(key, key)?,
            format!("{},\n    unique_key", text::option(renames)),
        ));
    }
    let mut casts = Vec::new();
    for part in model.definition.kind.matched_on().1 {
        let Some(old) = part.as_column().filter(|old| renames.current(old) != old) else {
            continue;
        };
        let at = tokens
            .iter()
            .position(|it| Position::from(it.span.start) == part.at)?;
        let new = renames.current(&old);
        edits.push((span(at, at)?, identifier(new)));
        casts.push((text::as_text(&old), text::as_text(new)));
    }
    let mut text = before.to_owned();
    edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    for (span, new) in edits {
        text.replace_range(span, &new);
    }
    Some(
        casts
            .iter()
            .fold(text, |text, (old, new)| text.replace(old, new)),
    )
}
