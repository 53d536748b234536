//! Opens the old table, once, so that every query of an import sees the same rows.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use everwas_core::error::{Error, Result};
use everwas_rules::names::{TableName, quoted};
use everwas_source::{Opener, Source, SourceSettings, Usage};
use everwas_sql::{Catalog, Query, Session};
use everwas_table::storage::StorageUrl;

use crate::engine::Engine;

/// The table that the other tool kept.
pub(super) struct OldTable {
    /// What messages and the log call it.
    pub label: String,
    pub schema: SchemaRef,
    session: Session,
    /// Its name in SQL.
    name: String,
}

impl OldTable {
    pub(super) fn open(engine: &Engine<'_>, source: &str) -> Result<Self> {
        let project = engine.project;
        let mut session = engine.session.clone();
        let usage = Usage {
            all: true,
            ..Usage::default()
        };
        let opener = engine.session.opener(&usage, None);
        let mut name = TableName::from_dotted(source);
        let mut label = source.to_owned();
        if project.model(&name).is_none() {
            let settings = project.source_settings(&name);
            // `old.parquet` looks like a name too, and no database should be asked for that.
            let is_path = project.root().join(source).exists();
            let is_name = settings.is_some() || (name.is_plain() && !is_path);
            let mut opened = if is_name {
                opener.source(&name, settings)?
            } else {
                None
            };
            if opened.is_none() {
                name = TableName::new(["import"]);
                (label, opened) = at_path(&opener, &name, source)?;
            }
            if let Some(source) = opened {
                session.given.insert(name.clone(), Arc::new(source));
            }
        }
        let name = name
            .parts()
            .iter()
            .map(|part| quoted(part))
            .collect::<Vec<_>>()
            .join(".");
        let schema = session.plan_sql(&format!("SELECT * FROM {name}"))?.schema();
        Ok(Self {
            label,
            schema,
            session,
            name,
        })
    }

    pub(super) fn select(&self, expressions: &[String]) -> Result<Query> {
        let named: Vec<_> = expressions
            .iter()
            .enumerate()
            .map(|(number, sql)| format!("{sql} AS c{number}"))
            .collect();
        self.session
            .plan_sql(&format!("SELECT {} FROM {}", named.join(", "), self.name))
    }
}

fn at_path(opener: &Opener<'_>, name: &TableName, path: &str) -> Result<(String, Option<Source>)> {
    let url = StorageUrl::parse(opener.root, Path::new(path), "the table to import")?;
    if let StorageUrl::Local(local) = &url
        && (path.is_empty() || (path != "-" && !local.exists()))
    {
        // A connection string may hold a password.
        let shown = if path.contains(['=', '@']) {
            "by that name".to_owned()
        } else {
            format!("`{path}`")
        };
        return Err(
            Error::project(format!("there is no source, model, file or folder {shown}")).with_hint(
                "give the path of an export of the old table, or a name that a query could read, \
                 such as `old.menu` for `sources/old/menu.csv`",
            ),
        );
    }
    let settings = SourceSettings {
        path: Some(path.into()),
        ..SourceSettings::default()
    };
    Ok((
        url.label(opener.root),
        opener.source(name, Some(&settings))?,
    ))
}
