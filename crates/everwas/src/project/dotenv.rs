//! The environment that SQLMesh's `config.yaml` sees: the process's, under the project's `.env`.
//!
//! The file holds passwords, so no message quotes any of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};

use super::files::{position, read_text};

/// Environment variables by their names.
pub(super) type Environment = BTreeMap<String, String>;

/// The process's variables and those of the file. As in SQLMesh, the file's win.
pub(super) fn read(root: &Path) -> Result<Environment> {
    let mut environment: Environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let path = environment
        .get("SQLMESH_DOTENV_PATH")
        .map_or(".env".into(), PathBuf::from);
    if root.join(&path).is_file() {
        let text = read_text(root, &path)?;
        apply(&text, &mut environment).map_err(|offset| {
            Error::project("this line cannot be read as a variable")
                .with_hint("write `NAME=value`, and close each quote")
                .at(&path, position(&text, offset))
        })?;
    }
    Ok(environment)
}

/// Sets the variables of a file, by the grammar of `python-dotenv`. The error is the offset of a
/// line that is wrong.
fn apply(text: &str, environment: &mut Environment) -> Result<(), usize> {
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        let (line, mut after) = split_line(rest);
        if let Some((name, _)) = line.split_once('=').filter(|_| !line.starts_with('#')) {
            let value;
            (value, after) = split_value(&rest[name.len() + 1..]).ok_or(offset)?;
            let words: Vec<_> = name.split_whitespace().collect();
            let (["export", name] | [name]) = words[..] else {
                return Err(offset);
            };
            let value = interpolated(&value, environment);
            environment.insert(name.trim_matches('\'').to_owned(), value);
        }
        rest = after.trim_start();
    }
    Ok(())
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once(['\n', '\r']).unwrap_or((text, ""))
}

/// The value that `text` starts with, and the lines after it. One in quotes may have several lines.
fn split_value(text: &str) -> Option<(String, &str)> {
    let mut chars = text.trim_start_matches([' ', '\t']).chars();
    let Some(quote @ ('\'' | '"')) = chars.next() else {
        let (line, after) = split_line(text);
        let comment = [" #", "\t#"]
            .iter()
            .filter_map(|start| line.find(start))
            .min();
        let value = &line[..comment.unwrap_or(line.len())];
        return Some((value.trim().to_owned(), after));
    };
    let mut value = String::new();
    loop {
        match chars.next()? {
            '\\' => match (quote, chars.next()?) {
                (_, escaped @ ('\\' | '\'')) | ('"', escaped @ '"') => value.push(escaped),
                ('"', 'n') => value.push('\n'),
                ('"', 'r') => value.push('\r'),
                ('"', 't') => value.push('\t'),
                (_, other) => value.extend(['\\', other]),
            },
            last if last == quote => break,
            other => value.push(other),
        }
    }
    let (remark, after) = split_line(chars.as_str());
    let remark = remark.trim();
    (remark.is_empty() || remark.starts_with('#')).then_some((value, after))
}

/// Replaces each `${NAME}` and `${NAME:-default}`.
fn interpolated(mut text: &str, environment: &Environment) -> String {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        filled += before;
        filled += environment.get(name).map_or(default, String::as_str);
        text = after;
    }
    filled + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_python_reads_them() {
        for (text, value) in [
            ("A=x", "x"),
            ("\u{feff}# A=no\r\nexport A = x y # remark\r\n", "x y"),
            ("A=x#y=z\nB", "x#y=z"),
            ("A=\nB=y", ""),
            ("A='x # \\n\ny' # remark", "x # \\n\ny"),
            (r#"A="x\n\"y\"""#, "x\n\"y\""),
            ("B=1\nA=${B}-${C:-2}-$B-${A}", "1-2-$B-old"),
        ] {
            let mut environment = [("A".to_owned(), "old".to_owned())].into();
            apply(text, &mut environment).unwrap();
            assert_eq!(environment["A"], value, "{text}");
        }
    }

    #[test]
    fn a_wrong_line_is_found() {
        for line in ["A='x", "A='x' y", "A B=x", "=x"] {
            assert_eq!(
                apply(&format!("B=1\n{line}"), &mut Environment::new()),
                Err(4),
                "{line}"
            );
        }
    }
}
