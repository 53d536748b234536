//! Reads a project's models and audits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::audits::{Audit, Call};
use everwas_rules::model::{Fragment, Model, Seed};
use everwas_rules::names::TableName;
use everwas_source::SourceSettings;
use serde_json::Value;

use super::files::{self, place_of, read_text};
use super::sqlmesh::{self, SqlmeshConfig};
use super::{ProjectModel, Settings};

/// Collects a project's models from its files.
pub(super) struct Loader<'a> {
    pub root: &'a Path,
    pub config: &'a SqlmeshConfig,
    pub models: BTreeMap<TableName, ProjectModel>,
}

impl Loader<'_> {
    fn files(&self, folder: &str, extensions: &[&str]) -> Result<Vec<PathBuf>> {
        let mut found = files::list(self.root, folder, extensions)?;
        found.retain(|path| {
            !self
                .config
                .ignored
                .iter()
                .any(|pattern| pattern.matches_path(path))
        });
        Ok(found)
    }

    /// Reads `models/`. Each seed's file becomes a source in `settings`.
    pub(super) fn read_models(&mut self, settings: &mut Settings) -> Result<()> {
        let defaults = &self.config.defaults;
        for path in self.files("models", &["sql"])? {
            let text = read_text(self.root, &path)?;
            let inferred = name_from_path(&path).filter(|_| self.config.infers_names);
            let parsed = Model::parse(&text, inferred.as_ref(), defaults)
                .map_err(|error| Error::syntax(&path, error));
            let parsed = parsed.and_then(|model| {
                if let Some(seed) = &model.seed {
                    settings.sources.insert(
                        model.seed_source().to_string(),
                        self.seed_settings(&path, seed)?,
                    );
                }
                Ok(model)
            });
            match parsed {
                Ok(mut model) => {
                    if !model.is_embedded() {
                        model
                            .audits
                            .splice(0..0, self.config.audits.iter().cloned());
                    }
                    self.add(path, model, None)?;
                }
                Err(error) => {
                    let name = Model::name_in(&text, defaults)
                        .or(inferred)
                        .ok_or_else(|| error.clone())?;
                    self.add(path, Model::stand_in(name), Some(error))?;
                }
            }
        }
        self.files("models", &["py"])?
            .into_iter()
            .try_for_each(|path| self.refuse_python(path))
    }

    fn seed_settings(&self, model: &Path, seed: &Seed) -> Result<SourceSettings> {
        let written = Path::new(&seed.path.text);
        let path = written
            .strip_prefix("$root")
            .map_or_else(|_| model.with_file_name(written), Path::to_owned);
        if !self.root.join(&path).is_file() {
            return Err(
                Error::project(format!("there is no file `{}`", seed.path.text))
                    .with_hint(
                        "a seed's `path` starts at the folder of its model, or at the project's \
                         with `$root/`",
                    )
                    .at(model, seed.path.at),
            );
        }
        let setting = |given: &Option<Fragment>| {
            given
                .as_ref()
                .map(|it| (it.text.replace(r"\t", "\t"), it.at))
        };
        let wrong = |at| move |message: &str| Error::project(message).at(model, at);
        Ok(SourceSettings {
            path: Some(path),
            delimiter: setting(&seed.delimiter)
                .map(|(text, at)| text.try_into().map_err(wrong(at)))
                .transpose()?,
            encoding: setting(&seed.encoding)
                .map(|(text, at)| text.try_into().map_err(wrong(at)))
                .transpose()?,
            null_values: seed.null_values.clone(),
            ..SourceSettings::default()
        })
    }

    /// A Python model fails under its name, and so stops the models that read it and no others.
    fn refuse_python(&mut self, path: PathBuf) -> Result<()> {
        let text = read_text(self.root, &path)?;
        let Some((_, arguments)) = text.split_once("@model(") else {
            return Ok(());
        };
        let error = Error::project("everwas does not support models in Python")
            .with_hint("write it in SQL, or have a script of yours write its rows to a source")
            .at(&path, place_of(&text, "@model("));
        let named = arguments
            .split(['"', '\''])
            .nth(1)
            .map(TableName::from_dotted);
        let name = named
            .filter(|name| name.is_plain() && name.parts().len() > 1)
            .or_else(|| name_from_path(&path));
        self.add(
            path,
            Model::stand_in(name.ok_or_else(|| error.clone())?),
            Some(error),
        )
    }

    /// Reads SQLMesh's lists of the tables that it does not make.
    pub(super) fn read_externals(&mut self, settings: &Settings) -> Result<()> {
        let listed = ["external_models.yaml", "schema.yaml"]
            .map(PathBuf::from)
            .into_iter()
            .filter(|path| self.root.join(path).is_file());
        let mut found = BTreeMap::new();
        for path in listed.chain(self.files("external_models", &["yaml", "yml"])?) {
            let text = read_text(self.root, &path)?;
            for entry in sqlmesh::parse_yaml(&path, &text)?
                .as_array()
                .into_iter()
                .flatten()
            {
                if entry["gateway"]
                    .as_str()
                    .is_none_or(|gateway| gateway.eq_ignore_ascii_case(&self.config.gateway))
                {
                    let place = place_of(&text, entry["name"].as_str().unwrap_or_default());
                    let model = self
                        .external(entry, settings)
                        .map_err(|error| error.at(&path, place))?;
                    found.insert(model.name.clone(), (path.clone(), model));
                }
            }
        }
        // The list outlives the queries that it was made for, so keep only the tables that are
        // still read and are no models.
        found.retain(|name, _| !self.models.contains_key(name) && self.reads(name));
        found
            .into_values()
            .try_for_each(|(path, model)| self.add(path, model, None))
    }

    fn reads(&self, name: &TableName) -> bool {
        self.models
            .values()
            .any(|model| model.definition.reads.contains(name))
    }

    fn external(&self, entry: &Value, settings: &Settings) -> Result<Model> {
        let defaults = &self.config.defaults;
        let written = entry["name"]
            .as_str()
            .ok_or_else(|| Error::project("an external model needs a `name`"))?;
        let mut name = TableName::from_dotted(&written.replace(['"', '`'], ""));
        // SQLMesh writes the default catalog before the name, and queries leave it out.
        if name.parts().len() == 3
            && !self.reads(&name)
            && !settings.sources.contains_key(&name.to_string())
        {
            name = TableName::new(&name.parts()[1..]);
        }
        let columns = entry["columns"].as_object().into_iter().flatten();
        let columns: Vec<_> = columns
            .filter_map(|(name, it)| Some((name.clone(), sqlmesh::scalar(it)?)))
            .collect();
        let audits = entry["audits"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|audit| Call::parse(&call_text(audit), defaults.dialect));
        let model = audits
            .collect::<Result<_, _>>()
            .and_then(|audits| Model::external(name, &columns, audits, defaults));
        model.map_err(|error| {
            Error::project(error.message).within(format_args!("in the external model `{written}`"))
        })
    }

    /// Reads `audits/`. A standalone audit becomes a model.
    pub(super) fn read_audits(&mut self) -> Result<Vec<(PathBuf, Audit)>> {
        let defaults = &self.config.defaults;
        let mut audits = Vec::<(PathBuf, Audit)>::new();
        for path in self.files("audits", &["sql"])? {
            let in_file = |error| Error::syntax(&path, error);
            for audit in Audit::parse_file(&read_text(self.root, &path)?, defaults.dialect)
                .map_err(in_file)?
            {
                if let Some((other, _)) = audits.iter().find(|(_, other)| other.name == audit.name)
                {
                    return Err(Error::project(format!(
                        "`{}` has an audit `{}` too",
                        other.display(),
                        audit.name
                    ))
                    .with_hint("give one of them another name")
                    .at(&path, audit.at));
                }
                if audit.standalone && !audit.skip {
                    self.add(
                        path.clone(),
                        Model::of_standalone(&audit, defaults).map_err(in_file)?,
                        None,
                    )?;
                }
                audits.push((path.clone(), audit));
            }
        }
        Ok(audits)
    }

    fn add(&mut self, path: PathBuf, definition: Model, mistake: Option<Error>) -> Result<()> {
        let name = definition.name.clone();
        if !definition.enabled {
            return Ok(());
        }
        let nested = |other: &TableName| {
            other.parts().starts_with(name.parts()) || name.parts().starts_with(other.parts())
        };
        if let Some((other_name, other)) = self.models.iter().find(|(other, _)| nested(other)) {
            return Err(Error::project(format!(
                "`{other_name}` in `{}` and `{name}` in `{}` would share a table folder",
                other.path.display(),
                path.display()
            ))
            .with_hint("give one of the models another name"));
        }
        self.models.insert(
            name,
            ProjectModel {
                path,
                definition,
                mistake,
            },
        );
        Ok(())
    }
}

/// `models/a/b.sql` is `a.b`.
fn name_from_path(path: &Path) -> Option<TableName> {
    let name = TableName::new(
        path.with_extension("")
            .iter()
            .skip(1)
            .map(|part| part.to_string_lossy()),
    );
    (name.is_plain() && (2..=3).contains(&name.parts().len())).then_some(name)
}

/// An audit that YAML gives as `name: not_null` and `columns: "[a]"`, as a call.
fn call_text(audit: &Value) -> String {
    let Some(entries) = audit.as_object() else {
        return sqlmesh::scalar(audit).unwrap_or_default();
    };
    let sql = |value: &Value| match value.as_array() {
        Some(items) => format!(
            "[{}]",
            items
                .iter()
                .filter_map(sqlmesh::scalar)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        None => sqlmesh::scalar(value).unwrap_or_else(|| "NULL".into()),
    };
    let arguments = entries
        .iter()
        .filter(|(key, _)| *key != "name")
        .map(|(key, value)| format!("{key} := {}", sql(value)));
    format!(
        "{}({})",
        sql(&audit["name"]),
        arguments.collect::<Vec<_>>().join(", ")
    )
}
