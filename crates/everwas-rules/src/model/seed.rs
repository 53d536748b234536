//! The options of `SEED`.

use sqlparser::tokenizer::Token;

use super::properties::{Properties, Value};
use super::{Fragment, block};
use crate::dialect::Dialect;
use crate::sql::SyntaxError;

/// The cells that pandas, and so SQLMesh, reads as NULL.
const NULL_CELLS: [&str; 18] = [
    "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>",
    "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
];

/// A CSV file that is kept with the project.
#[derive(Clone, Debug)]
pub struct Seed {
    /// Relative to the model's file, or to the project after `$root/`.
    pub path: Fragment,
    /// What separates the cells.
    pub delimiter: Option<Fragment>,
    /// The name of its encoding.
    pub encoding: Option<Fragment>,
    /// The cells that mean NULL, besides the empty one.
    pub null_values: Vec<String>,
}

pub(super) fn parse(options: &mut Properties<'_>) -> Result<Seed, SyntaxError> {
    let path = options.read("path", |value| value.fragment("a path in quotes"))?;
    let settings = options.take("csv_settings");
    options.ignore(&["batch_size"]);
    options.finish()?;
    let path = options.require("path", path, "path '../seeds/countries.csv'")?;
    let inside = match &settings {
        None => &[],
        Some(value)
            if value.tokens[0].token == Token::LParen
                && block::closing(value.tokens)? == value.tokens.len() - 1 =>
        {
            &value.tokens[1..value.tokens.len() - 1]
        }
        Some(value) => {
            return Err(value.expected("settings in brackets, such as `(delimiter = ';')`"));
        }
    };
    let mut settings = Properties::new("csv_settings", path.at, inside, Dialect::Native)?;
    settings.refuse(&["escapechar", "lineterminator"])?;
    settings.read("quotechar", |value| value.choice(&[("\"", ())]))?;
    settings.read("doublequote", |value| value.choice(&[("true", ())]))?;
    settings.read("skipinitialspace", |value| value.choice(&[("false", ())]))?;
    let delimiter = settings.read("delimiter", |value| {
        value.fragment("one character in quotes")
    })?;
    let encoding = settings.read("encoding", |value| value.fragment("a name such as 'utf-8'"))?;
    let mut null_values = settings
        .read("na_values", Value::texts)?
        .unwrap_or_default();
    if settings
        .read("keep_default_na", Value::flag)?
        .unwrap_or(true)
    {
        null_values.extend(NULL_CELLS.map(String::from));
    }
    settings.finish()?;
    Ok(Seed {
        path,
        delimiter,
        encoding,
        null_values,
    })
}
