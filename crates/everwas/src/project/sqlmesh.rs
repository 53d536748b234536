//! SQLMesh's `config.yaml`.

use std::path::Path;

use everwas_core::error::{Error, Result};
use everwas_rules::audits::Call;
use everwas_rules::intervals::Schedule;
use everwas_rules::macros::{Constant, Variables};
use everwas_rules::model::{Defaults, dialect_named};
use everwas_rules::sql::Position;
use serde_json::Value;

use super::files::{place_of, read_text};

/// The settings that run SQL of their own, which everwas does not do.
const STATEMENTS: [&str; 5] = [
    "/before_all",
    "/after_all",
    "/model_defaults/pre_statements",
    "/model_defaults/post_statements",
    "/model_defaults/on_virtual_update",
];

/// What `config.yaml` says of the models. No connection is ever opened.
#[derive(Clone, Debug, Default)]
pub(super) struct SqlmeshConfig {
    pub defaults: Defaults,
    /// The audits that every model has.
    pub audits: Vec<Call>,
    /// Whether a model with no `name` is named after its path.
    pub infers_names: bool,
    pub ignored: Vec<glob::Pattern>,
    pub gateway: String,
}

impl SqlmeshConfig {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let Some(path) = ["config.yaml", "config.yml"]
            .map(Path::new)
            .into_iter()
            .find(|path| root.join(path).is_file())
        else {
            return refuse_python(root).map(|()| Self::default());
        };
        let text = read_text(root, path)?;
        let mut yaml = parse_yaml(path, &without_jinja(path, &text)?)?;
        override_from_environment(&mut yaml);
        Self::new(&yaml).map_err(|(key, error)| error.at(path, place_of(&text, &format!("{key}:"))))
    }

    /// Reads the settings. An error comes with the key that it is about, so that the caller can
    /// point at its line.
    fn new(yaml: &Value) -> Result<Self, (&'static str, Error)> {
        let wrong = |key, what: &str| (key, Error::project(format!("`{key}` takes {what}")));
        if let Some(pointer) = STATEMENTS
            .into_iter()
            .find(|pointer| yaml.pointer(pointer).is_some_and(is_set))
        {
            let key = pointer.rsplit('/').next().unwrap_or(pointer);
            let error = Error::project(format!("everwas does not support `{key}`"));
            return Err((
                key,
                error.with_hint("remove it, and run its statements from your scheduler"),
            ));
        }
        let models = &yaml["model_defaults"];
        let mut defaults = Defaults {
            sqlmesh: true,
            ..Defaults::default()
        };
        if let Some(name) = scalar(&models["dialect"]) {
            let error = Error::project(format!("everwas does not support the dialect `{name}`"))
                .with_hint("it has `duckdb`, `spark`, `databricks` and `datafusion`");
            defaults.dialect = dialect_named(&name).ok_or(("dialect", error))?;
        }
        for key in Schedule::PROPERTIES {
            if let Some(text) = scalar(&models[key]) {
                defaults
                    .schedule
                    .set(key, &text)
                    .map_err(|what| wrong(key, what))?;
            }
        }
        defaults.enabled = models["enabled"].as_bool();
        defaults.time_column_format = scalar(&yaml["time_column_format"]);

        let gateways = yaml["gateways"].as_object().into_iter().flatten();
        let wanted = scalar(&yaml["default_gateway"]).filter(|name| !name.is_empty());
        let mut chosen = gateways.filter(|(name, _)| {
            wanted
                .as_ref()
                .is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
        });
        let (gateway, settings) = match chosen.next() {
            Some((name, settings)) => (name.to_lowercase(), settings),
            None => (String::new(), &Value::Null),
        };
        if let Some(wanted) = &wanted
            && gateway.is_empty()
            && yaml["gateways"].is_object()
        {
            let error = Error::project(format!("there is no gateway `{wanted}`"))
                .with_hint("name one of those under `gateways`");
            return Err(("default_gateway", error));
        }
        defaults.catalog = [&settings["connection"], &yaml["default_connection"]]
            .into_iter()
            .find_map(catalog);
        defaults
            .variables
            .insert("gateway".into(), Constant::Text(gateway.clone()));
        for variables in [&yaml["variables"], &settings["variables"]]
            .into_iter()
            .filter(|value| !value.is_null())
        {
            // The cause may quote a value, which may be a secret, so it is not kept.
            let read: Variables = serde_json::from_value(variables.clone())
                .map_err(|_| wrong("variables", "names and values"))?;
            defaults.variables.extend(
                read.into_iter()
                    .map(|(name, value)| (name.to_lowercase(), value)),
            );
        }

        let texts = |list: &Value| {
            list.as_array()
                .into_iter()
                .flatten()
                .filter_map(scalar)
                .collect::<Vec<_>>()
        };
        let call = |text: String| {
            Call::parse(&text, defaults.dialect)
                .map_err(|error| ("audits", Error::project(error.message)))
        };
        let pattern = |text: String| {
            glob::Pattern::new(&text)
                .map_err(|_| wrong("ignore_patterns", "patterns such as `models/old/*`"))
        };
        Ok(Self {
            audits: texts(&models["audits"])
                .into_iter()
                .map(call)
                .collect::<Result<_, _>>()?,
            ignored: texts(&yaml["ignore_patterns"])
                .into_iter()
                .map(pattern)
                .collect::<Result<_, _>>()?,
            infers_names: yaml["model_naming"]["infer_names"] == true,
            defaults,
            gateway,
        })
    }
}

/// The catalog that a connection starts in. DuckDB names it after its file.
fn catalog(connection: &Value) -> Option<String> {
    let first = connection["catalogs"]
        .as_object()
        .and_then(|catalogs| catalogs.keys().next().cloned());
    let file = || {
        Some(
            Path::new(connection["database"].as_str()?)
                .file_stem()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    first
        .or_else(|| scalar(&connection["catalog"]))
        .or_else(file)
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn refuse_python(root: &Path) -> Result<()> {
    let path = Path::new("config.py");
    match std::fs::read_to_string(root.join(path)) {
        Ok(text) if text.contains("sqlmesh") => Err(Error::project(
            "everwas does not support settings in Python",
        )
        .with_hint("put `model_defaults` and `variables` into a `config.yaml` beside it")
        .at(path, place_of(&text, "sqlmesh"))),
        _ => Ok(()),
    }
}

/// Parses YAML. The library's errors quote the file, which holds passwords, so only their positions
/// are passed on and none is kept as the cause.
pub(super) fn parse_yaml(path: &Path, text: &str) -> Result<Value> {
    // Older YAML takes `n` and `NO` for false.
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { strict_booleans: true })
        .map_err(|error| {
            let (line, column) = error
                .location()
                .map_or((1, 1), |at| (at.line().max(1), at.column().max(1)));
            Error::project("this is not valid YAML")
                .with_hint("check the indentation and the quotes, and that no key is given twice")
                .at(path, Position { line, column })
        })
}

fn without_jinja(path: &Path, text: &str) -> Result<String> {
    let mut jinja = minijinja::Environment::new();
    jinja.add_function(
        "env_var",
        |name: String, default: Option<minijinja::Value>| {
            std::env::var(name)
                .map(minijinja::Value::from)
                .ok()
                .or(default)
                .unwrap_or_else(|| "None".into())
        },
    );
    jinja.add_function("user", || std::env::var("USER").unwrap_or_default());
    // The cause may quote the file, which holds passwords, so it is not kept.
    jinja.render_str(text, ()).map_err(|error| {
        Error::project(format!("cannot fill in this template: {}", error.kind()))
            .with_hint("it can call `env_var('NAME')` and `env_var('NAME', 'default')`")
            .at(
                path,
                Position {
                    line: error.line().unwrap_or(1) as u64,
                    column: 1,
                },
            )
    })
}

/// Applies SQLMesh's environment variables: `SQLMESH__A__B` sets the key `a.b`.
fn override_from_environment(yaml: &mut Value) {
    for (name, text) in std::env::vars_os() {
        let (Some(keys), Some(text)) = (
            name.to_str()
                .and_then(|name| name.strip_prefix("SQLMESH__")),
            text.to_str(),
        ) else {
            continue;
        };
        let keys = keys.to_lowercase();
        let place = keys.split("__").try_fold(&mut *yaml, |place, key| {
            if place.is_null() {
                *place = Value::Object(serde_json::Map::new());
            }
            let map = place.as_object_mut()?;
            let spelling = map
                .keys()
                .find(|known| known.eq_ignore_ascii_case(key))
                .map_or(key, String::as_str)
                .to_owned();
            Some(map.entry(spelling).or_insert(Value::Null))
        });
        if let Some(place) = place {
            *place = text.parse().map_or_else(|_| text.into(), Value::Bool);
        }
    }
}
