//! Reads a project's models and audits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::audits::{Audit, Call};
use everwas_rules::model::{Fragment, Model, Seed};
use everwas_rules::names::TableName;
use everwas_source::SourceSettings;
use serde_json::Value;

use super::broken::{self, Mistakes};
use super::files::{self, place_of, read_loosely, read_text};
use super::sqlmesh::{self, SqlmeshConfig};
use super::{ProjectModel, Settings};

/// Collects a project's models from its files.
pub(super) struct Loader<'a> {
    pub root: &'a Path,
    pub config: &'a SqlmeshConfig,
    pub models: BTreeMap<TableName, ProjectModel>,
    pub mistakes: Mistakes,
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
        let mut unnamed = Vec::new();
        for path in self.files("models", &["sql"])? {
            let inferred = name_from_path(&path).filter(|_| self.config.infers_names);
            match self.read_model(&path, inferred.as_ref(), settings) {
                Ok(model) => self.add(path, model, None),
                Err(error) => {
                    let text = read_loosely(self.root, &path);
                    match Model::name_in(&text, &self.config.defaults) {
                        Some(name) => self.add(path, Model::stand_in(name), Some(error)),
                        None => unnamed.push((path, inferred, error)),
                    }
                }
            }
        }
        for path in self.files("models", &["py"])? {
            match self.refuse_python(&path) {
                Some((Some(name), error)) => self.add(path, Model::stand_in(name), Some(error)),
                Some((None, error)) => unnamed.push((path, None, error)),
                None => {}
            }
        }
        // These come last, when it is known which names are read and are no models.
        for (path, inferred, error) in unnamed {
            self.add_unnamed(&path, inferred, error);
        }
        Ok(())
    }

    fn read_model(
        &self,
        path: &Path,
        inferred: Option<&TableName>,
        settings: &mut Settings,
    ) -> Result<Model> {
        let text = read_text(self.root, path)?;
        let parsed = Model::parse(&text, inferred, &self.config.defaults);
        let mut model = parsed.map_err(|error| Error::syntax(path, error))?;
        if let Some(seed) = &model.seed {
            let mut entries = settings.sources.iter();
            let own = entries.find(|(name, _)| TableName::from_dotted(name) == model.name);
            let own = own.map(|(_, own)| own.clone()).unwrap_or_default();
            let source = self.seed_settings(path, seed, own)?;
            settings
                .sources
                .insert(model.seed_source().to_string(), source);
        }
        if !model.is_embedded() {
            model
                .audits
                .splice(0..0, self.config.audits.iter().cloned());
        }
        Ok(model)
    }

    /// Has a model whose mistake hides its name fail under each name that it may have, so that no
    /// reader takes a source of that name for it.
    fn add_unnamed(&mut self, path: &Path, inferred: Option<TableName>, mistake: Error) {
        let text = read_loosely(self.root, path);
        let read = self
            .models
            .values()
            .flat_map(|model| &model.definition.reads);
        let mut names = broken::model_names(path, &text, &self.config.defaults, read);
        names.extend(inferred);
        names.retain(|name| self.sharing_a_folder(name).is_none());
        if names.is_empty() {
            names.insert(broken::name_of_file(path));
        }
        for name in names {
            self.add(
                path.to_owned(),
                Model::stand_in(name),
                Some(mistake.clone()),
            );
        }
        self.mistakes.unnamed.get_or_insert(mistake);
    }

    /// What the model file says of a seed, and for the rest the `own` entry under its model's name.
    fn seed_settings(
        &self,
        model: &Path,
        seed: &Seed,
        own: SourceSettings,
    ) -> Result<SourceSettings> {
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
                .transpose()?
                .or(own.delimiter),
            encoding: setting(&seed.encoding)
                .map(|(text, at)| text.try_into().map_err(wrong(at)))
                .transpose()?
                .or(own.encoding),
            null_values: [&seed.null_values[..], &own.null_values].concat(),
            ..own
        })
    }

    /// The name of the model in a Python file and its refusal, unless the file has no model.
    fn refuse_python(&self, path: &Path) -> Option<(Option<TableName>, Error)> {
        let text = read_loosely(self.root, path);
        let (_, arguments) = text.split_once("@model(")?;
        let error = Error::project("everwas does not support models in Python")
            .with_hint("write it in SQL, or have a script of yours write its rows to a source")
            .at(path, place_of(&text, "@model("));
        let named = arguments
            .split(['"', '\''])
            .nth(1)
            .map(TableName::from_dotted);
        let name = named
            .filter(|name| name.is_plain() && name.parts().len() > 1)
            .map(|name| self.config.defaults.shortened(name))
            .or_else(|| name_from_path(path));
        Some((name, error))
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
        for (path, model) in found.into_values() {
            self.add(path, model, None);
        }
        Ok(())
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
        let mut audits = Vec::new();
        for path in self.files("audits", &["sql"])? {
            let Err(mistake) = self.read_audit_file(&path, &mut audits) else {
                continue;
            };
            for name in broken::audit_names(&read_loosely(self.root, &path)) {
                self.mistakes.audits.insert(name, mistake.clone());
            }
            // The file fails a run of all models, even if none calls its audits.
            let stand_in = Model::stand_in(broken::name_of_file(&path));
            self.add(path, stand_in, Some(mistake));
        }
        Ok(audits)
    }

    fn read_audit_file(&mut self, path: &Path, audits: &mut Vec<(PathBuf, Audit)>) -> Result<()> {
        let defaults = &self.config.defaults;
        let in_file = |error| Error::syntax(path, error);
        let text = read_text(self.root, path)?;
        for audit in Audit::parse_file(&text, defaults.dialect).map_err(in_file)? {
            if let Some((other, _)) = audits.iter().find(|(_, other)| other.name == audit.name) {
                return Err(Error::project(format!(
                    "`{}` has an audit `{}` too",
                    other.display(),
                    audit.name
                ))
                .with_hint("give one of them another name")
                .at(path, audit.at));
            }
            if audit.standalone && !audit.skip {
                let model = Model::of_standalone(&audit, defaults).map_err(in_file)?;
                self.add(path.to_owned(), model, None);
            }
            audits.push((path.to_owned(), audit));
        }
        Ok(())
    }

    /// A model whose table's folder is that of `name`, or lies above or below it.
    fn sharing_a_folder(&self, name: &TableName) -> Option<&ProjectModel> {
        let parts = name.parts();
        let mut above = (1..parts.len()).map(|length| TableName::new(&parts[..length]));
        // The names below it follow it in the map's order.
        let next = self.models.range(name..).next();
        let below = next.filter(|(other, _)| other.parts().starts_with(parts));
        above
            .find_map(|it| self.models.get(&it))
            .or(below.map(|(_, model)| model))
    }

    /// Adds a model, unless it is disabled. If it would share a folder with another, both fail.
    fn add(&mut self, path: PathBuf, definition: Model, mistake: Option<Error>) {
        let name = definition.name.clone();
        if !definition.enabled {
            return;
        }
        let Some(other) = self.sharing_a_folder(&name) else {
            self.models.insert(
                name,
                ProjectModel {
                    path,
                    definition,
                    mistake,
                },
            );
            return;
        };
        let error = Error::project(format!(
            "`{}` in `{}` and `{name}` in `{}` would share a table folder",
            other.definition.name,
            other.path.display(),
            path.display()
        ))
        .with_hint("give one of the models another name");
        for (name, path) in [
            (other.definition.name.clone(), other.path.clone()),
            (name, path),
        ] {
            let stand_in = ProjectModel {
                path,
                definition: Model::stand_in(name.clone()),
                mistake: Some(error.clone()),
            };
            self.models.insert(name, stand_in);
        }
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
