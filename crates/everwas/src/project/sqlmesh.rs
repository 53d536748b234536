//! SQLMesh's `config.yaml`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::audits::Call;
use everwas_rules::intervals::Schedule;
use everwas_rules::macros::{Constant, Variables};
use everwas_rules::model::{Defaults, dialect_named};
use everwas_rules::sql::Position;
use everwas_rules::table_properties::TableProperties;
use everwas_rules::{names, session_settings};
use serde_json::Value;

use super::dotenv::{self, Environment};
use super::files::{place_of, read_text};

/// The settings that run SQL of their own, which everwas does not do.
const STATEMENTS: [&str; 5] = [
    "before_all",
    "after_all",
    "pre_statements",
    "post_statements",
    "on_virtual_update",
];

/// The keys of `model_defaults`, but for those of a [`Schedule`] and the [`STATEMENTS`]. Those
/// after `session_properties` leave the rows alone. Even in SQLMesh, `kind` does.
const MODEL_DEFAULTS: [&str; 16] = [
    "audits",
    "dialect",
    "enabled",
    "gateway",
    "on_additive_change",
    "physical_properties",
    "session_properties",
    "batch_concurrency",
    "formatting",
    "kind",
    "on_destructive_change",
    "optimize_query",
    "owner",
    "storage_format",
    "table_format",
    "virtual_properties",
];

/// An error, and the key that it is about, so that the caller can point at its line.
type Mistake = (String, Error);

/// What `config.yaml` says of the models.
#[derive(Clone, Debug, Default)]
pub(super) struct SqlmeshConfig {
    pub defaults: Defaults,
    /// The audits that every model has.
    pub audits: Vec<Call>,
    /// Whether a model with no `name` is named after its path.
    pub infers_names: bool,
    pub ignored: Vec<glob::Pattern>,
    pub gateway: String,
    /// The file of the gateway's DuckDB, if it has one.
    pub duckdb: Option<PathBuf>,
}

impl SqlmeshConfig {
    /// Reads the file, if there is one. `own` are the variables of `everwas.toml`, which win over
    /// the file's.
    pub(super) fn read(root: &Path, own: &Variables) -> Result<Self> {
        let Some(path) = ["config.yaml", "config.yml"]
            .map(Path::new)
            .into_iter()
            .find(|path| root.join(path).is_file())
        else {
            refuse_python(root)?;
            let mut config = Self::default();
            config.defaults.variables = Arc::new(in_lower_case(own.clone()).collect());
            return Ok(config);
        };
        let text = read_text(root, path)?;
        let environment = dotenv::read(root)?;
        let mut yaml = parse_yaml(path, &without_jinja(path, &text, &environment)?)?;
        override_from(&environment, &mut yaml);
        let gateway = environment.get("SQLMESH_GATEWAY").cloned();
        Self::new(&yaml, gateway, own)
            .map_err(|(key, error)| error.at(path, place_of(&text, &format!("{key}:"))))
    }

    fn new(yaml: &Value, gateway: Option<String>, own: &Variables) -> Result<Self, Mistake> {
        let gateways = gateways(yaml);
        let wanted = gateway.or_else(|| scalar(&yaml["default_gateway"]));
        let (gateway, settings) = choose(&gateways, wanted)?;

        // Each key of the gateway's `model_defaults` replaces the project's.
        let given = entries(&yaml["model_defaults"]).chain(entries(&settings["model_defaults"]));
        let models: Value = given.map(|(key, value)| (key, value.clone())).collect();
        let connection = [&settings["connection"], &yaml["default_connection"]];
        refuse_unsupported(yaml, &models, connection)?;

        let mut defaults = Defaults {
            sqlmesh: true,
            enabled: flag(&models, "enabled")?,
            time_column_format: scalar(&yaml["time_column_format"]),
            catalog: connection.into_iter().find_map(catalog),
            variables: variables(yaml, &gateway, settings, own)?,
            model_gateway: scalar(&models["gateway"]),
            ..Defaults::default()
        };
        for (name, settings) in &gateways {
            defaults
                .gateways
                .insert(name.clone(), variables(yaml, name, settings, own)?);
        }
        if let Some(name) = scalar(&models["dialect"]) {
            let error = Error::project(format!("everwas does not support the dialect `{name}`"))
                .with_hint("it has `duckdb`, `spark`, `databricks` and `datafusion`");
            defaults.dialect = dialect_named(&name).ok_or(("dialect".to_owned(), error))?;
        }
        for (name, value) in entries(&models["physical_properties"]) {
            if TableProperties::is_delta(name) {
                let value = scalar(value).unwrap_or_default();
                let added = defaults.properties.add(name, value.trim_matches('\''));
                added.map_err(|what| wrong(name, what))?;
            }
        }
        for key in Schedule::PROPERTIES {
            if let Some(text) = scalar(&models[key]) {
                defaults
                    .schedule
                    .set(key, &text)
                    .map_err(|what| wrong(key, what))?;
            }
        }

        let call = |text: String| {
            Call::parse(&text, defaults.dialect)
                .map_err(|error| ("audits".to_owned(), Error::project(error.message)))
        };
        let pattern = |text: String| {
            glob::Pattern::new(&text)
                .map_err(|_| wrong("ignore_patterns", "patterns such as `models/old/*`"))
        };
        Ok(Self {
            audits: texts(&models["audits"])
                .map(call)
                .collect::<Result<_, _>>()?,
            ignored: texts(&yaml["ignore_patterns"])
                .map(pattern)
                .collect::<Result<_, _>>()?,
            infers_names: flag(&yaml["model_naming"], "infer_names")?.unwrap_or(false),
            duckdb: connection
                .into_iter()
                .find(|it| !it.is_null())
                .and_then(duckdb_file),
            defaults,
            gateway,
        })
    }
}

/// Each gateway's name in lower case, and its settings.
fn gateways(yaml: &Value) -> Vec<(String, &Value)> {
    let gateways = &yaml["gateways"];
    // A lone gateway needs no name.
    if ["connection", "variables", "model_defaults"]
        .iter()
        .any(|key| gateways.get(key).is_some())
    {
        return vec![(String::new(), gateways)];
    }
    entries(gateways)
        .map(|(name, settings)| (name.to_lowercase(), settings))
        .collect()
}

/// The gateway that is `wanted`, or else the first.
fn choose<'a>(
    gateways: &[(String, &'a Value)],
    wanted: Option<String>,
) -> Result<(String, &'a Value), Mistake> {
    let Some(first) = gateways.first() else {
        return Ok((String::new(), &Value::Null));
    };
    let Some(wanted) = wanted.filter(|name| !name.is_empty()) else {
        return Ok(first.clone());
    };
    let found = gateways.iter().find(|(name, _)| names::same(name, &wanted));
    found.cloned().ok_or_else(|| {
        let error = Error::project(format!("there is no gateway `{wanted}`"))
            .with_hint("name one of those under `gateways`");
        ("default_gateway".to_owned(), error)
    })
}

/// The variables that the models of one gateway see.
fn variables(
    yaml: &Value,
    gateway: &str,
    settings: &Value,
    own: &Variables,
) -> Result<Arc<Variables>, Mistake> {
    let mut variables = Variables::from([("gateway".into(), Constant::Text(gateway.into()))]);
    for given in [&yaml["variables"], &settings["variables"]] {
        // The cause may quote a value, which may be a secret, so it is not kept.
        let read: Option<Variables> = serde_json::from_value(given.clone())
            .map_err(|_| wrong("variables", "names and values"))?;
        variables.extend(in_lower_case(read.unwrap_or_default()));
    }
    variables.extend(in_lower_case(own.clone()));
    Ok(Arc::new(variables))
}

fn in_lower_case(variables: Variables) -> impl Iterator<Item = (String, Constant)> {
    variables
        .into_iter()
        .map(|(name, value)| (name.to_lowercase(), value))
}

/// Fails on a setting that would change the rows, and that everwas does not follow.
fn refuse_unsupported(
    yaml: &Value,
    models: &Value,
    connections: [&Value; 2],
) -> Result<(), Mistake> {
    let refusal = |key: &str, hint: &str| {
        let error = Error::project(format!("everwas does not support `{key}`"));
        Err((key.to_owned(), error.with_hint(hint)))
    };
    if let Some(key) = STATEMENTS
        .into_iter()
        .find(|key| is_set(&yaml[key]) || is_set(&models[key]))
    {
        return refusal(key, "remove it, and run its statements from your scheduler");
    }

    let known = || {
        MODEL_DEFAULTS
            .into_iter()
            .chain(Schedule::PROPERTIES)
            .chain(STATEMENTS)
    };
    if let Some((key, _)) = entries(models).find(|(key, _)| !known().any(|known| known == *key)) {
        let error = Error::project(format!("`{key}` is not a key of `model_defaults`"));
        return Err((
            key.clone(),
            error.with_hint(names::suggestion(key, "keys", known())),
        ));
    }
    if let Some(choice) = scalar(&models["on_additive_change"])
        && !["allow", "warn"].contains(&choice.to_lowercase().as_str())
    {
        return Err(wrong("on_additive_change", "`allow` or `warn`"));
    }

    // These are the names that DuckDB, Spark and Databricks have for a session's settings.
    let sessions = connections.into_iter().flat_map(|connection| {
        ["connector_config", "config", "session_configuration"].map(|key| &connection[key])
    });
    for (name, value) in sessions
        .chain([&models["session_properties"]])
        .flat_map(entries)
    {
        if session_settings::changes_rows(name, &scalar(value).unwrap_or_default()) {
            return refusal(name, session_settings::HINT);
        }
    }
    Ok(())
}

fn wrong(key: &str, what: &str) -> Mistake {
    (
        key.to_owned(),
        Error::project(format!("`{key}` takes {what}")),
    )
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// The items of a list, or a lone value.
fn texts(list: &Value) -> impl Iterator<Item = String> {
    let items = list
        .as_array()
        .map_or(std::slice::from_ref(list), Vec::as_slice);
    items.iter().filter_map(scalar)
}

/// A flag, which is text if a template in quotes gave it.
fn flag(map: &Value, key: &str) -> Result<Option<bool>, Mistake> {
    let parse = |text: String| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(wrong(key, "`true` or `false`")),
    };
    scalar(&map[key]).map(parse).transpose()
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

/// The file of the catalog that a connection to DuckDB starts in.
fn duckdb_file(connection: &Value) -> Option<PathBuf> {
    let is_duckdb = |it: &Value| it["type"].is_null() || it["type"] == "duckdb";
    let place = entries(&connection["catalogs"]).next().map(|(_, it)| it);
    let place = place.unwrap_or(&connection["database"]);
    let file = place.as_str().or(place["path"].as_str())?;
    (connection["type"] == "duckdb" && is_duckdb(place)).then(|| file.into())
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

fn without_jinja(path: &Path, text: &str, environment: &Environment) -> Result<String> {
    let mut jinja = minijinja::Environment::new();
    let environment = environment.clone();
    jinja.add_function(
        "env_var",
        move |name: String, default: Option<minijinja::Value>| {
            environment
                .get(&name)
                .map(minijinja::Value::from)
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
fn override_from(environment: &Environment, yaml: &mut Value) {
    for (name, text) in environment {
        let Some(keys) = name.strip_prefix("SQLMESH__") else {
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
            *place = text
                .parse()
                .map_or_else(|_| text.as_str().into(), Value::Bool);
        }
    }
}
