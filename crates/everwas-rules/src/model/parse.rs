//! From a file's text to a [`Model`].

use std::collections::BTreeSet;
use std::sync::Arc;

use super::file::ModelFile;
use super::properties::{Properties, Value};
use super::query::Template;
use super::{
    Defaults, Kind, KindName, Model, UNSUPPORTED, WITHOUT_EFFECT, dialect_named, kind_options,
};
use crate::audits::{Audit, Call};
use crate::dialect::Dialect;
use crate::guards::Limits;
use crate::intervals::Schedule;
use crate::macros::nodes::{Node, NodeClass};
use crate::macros::{Expander, Uses, Variables, nodes};
use crate::names::TableName;
use crate::renames::Renames;
use crate::sql::SyntaxError;
use crate::table_properties::TableProperties;
use crate::{macros, sql};

impl Model {
    /// Parses the text of a model file. `name` is the model's if the file gives none.
    pub fn parse(
        text: &str,
        name: Option<&TableName>,
        defaults: &Defaults,
    ) -> Result<Self, SyntaxError> {
        // A macro that repeats a string of several lines pushes what follows it down, even past the
        // end of the file.
        let last = text.split('\n').count() as u64;
        Self::read(text, name, defaults).map_err(|mut error| {
            error.at.line = error.at.line.min(last);
            error
        })
    }

    fn read(
        text: &str,
        name: Option<&TableName>,
        defaults: &Defaults,
    ) -> Result<Self, SyntaxError> {
        let file = ModelFile::read(text, defaults.dialect)?;
        let dialect = file.dialect();
        let end = file.end;
        let variables = variables(&file, defaults)?;
        let mut expander = Expander::new(defaults.loading_scope(dialect, variables));
        let tokens = file.tokens(&mut expander, |name| !name.is("columns"))?;
        let mut properties = Properties::new("MODEL", file.at, &tokens, dialect)?;
        properties.refuse(UNSUPPORTED)?;
        properties.ignore(WITHOUT_EFFECT);
        properties.ignore(&["audits", "columns", "gateway"]);
        properties.read("dialect", named_dialect)?;
        let written_name = properties.take("name");
        let kind = properties.take("kind");
        let partitioned_by = properties.read("partitioned_by", Value::expressions)?;
        let depends_on = properties.read("depends_on", Value::table_names)?;
        let enabled = properties.read("enabled", Value::flag)?;
        let mut of_table = defaults.properties.clone();
        for list in ["table_properties", "physical_properties"] {
            properties.read(list, |value| value.add_table_properties(&mut of_table))?;
        }
        let mut schedule = defaults.schedule.clone();
        for property in Schedule::PROPERTIES {
            let set = |value: &Value<'_>| {
                schedule
                    .set(property, value.text("a value in quotes")?)
                    .map_err(|what| value.expected(what))
            };
            properties.read(property, set)?;
        }
        properties.finish()?;

        let written_name = written_name.map(|name| name.model_name()).transpose()?;
        let name = properties.require(
            "name",
            written_name.or_else(|| name.cloned()),
            "name db.customers",
        )?;
        let name = defaults.shortened(name);
        let options = kind_options::parse(kind, partitioned_by, &mut schedule, defaults)?;
        let casts = file.casts(&mut expander, options.kind.history())?;
        let calls = file.calls()?;
        if expander.uses.clock {
            return Err(
                SyntaxError::new(file.at, "a date macro has no value in the MODEL block")
                    .hint("use it in the query"),
            );
        }
        file.check_session(&mut expander)?;
        let own_start = file
            .value("start")
            .and_then(<[Node]>::first)
            .map(|node| node.at);
        let (own_audits, statements) = file.body()?;
        let template = match (options.kind_name, statements.first()) {
            (KindName::Seed | KindName::External, Some(statement)) => {
                return Err(SyntaxError::new(
                    statement[0].at,
                    format!("a {} model has no query", options.kind_name),
                )
                .hint("remove it"));
            }
            (KindName::Seed, _) => Template::of_table(&seed_source(&name), dialect, casts),
            (KindName::External, _) => Template::of_table(&name, dialect, casts),
            _ => Template {
                statements,
                casts,
                at: end,
            },
        };
        let mut model = Self {
            kind: options.kind,
            kind_name: options.kind_name,
            ingest_column: options.ingest_column,
            scope_by: options.scope_by,
            backfill: options.backfill,
            renamed_columns: options.renamed_columns,
            disable_restatement: options.disable_restatement,
            limits: options.limits,
            seed: options.seed,
            properties: of_table,
            enabled: enabled.or(defaults.enabled).unwrap_or(true),
            schedule,
            own_start,
            variables: Arc::clone(variables),
            audits: calls,
            own_audits,
            ..Self::view(name, dialect, template)
        };
        model.find_reads(defaults)?;
        model.reads.extend(
            depends_on
                .into_iter()
                .flatten()
                .map(|name| defaults.shortened(name)),
        );
        Ok(model)
    }

    /// Renders the query with stand-in dates, and notes the date macros and the tables that it
    /// reads.
    fn find_reads(&mut self, defaults: &Defaults) -> Result<(), SyntaxError> {
        (self.query, self.uses) =
            self.render(defaults.loading_scope(self.dialect, &self.variables))?;
        let query = self.dialect.parse_query(&self.query)?;
        if !self.is_external() {
            self.reads = sql::tables_read(&query);
            self.reads.extend(
                super::histories_read(&query)
                    .into_iter()
                    .map(|name| defaults.shortened(name)),
            );
        }
        Ok(())
    }

    fn view(name: TableName, dialect: Dialect, template: Template) -> Self {
        Self {
            name,
            kind: Kind::View,
            kind_name: KindName::View,
            dialect,
            ingest_column: None,
            scope_by: Vec::new(),
            backfill: false,
            renamed_columns: Renames::default(),
            disable_restatement: false,
            limits: Limits::default(),
            properties: TableProperties::default(),
            enabled: true,
            seed: None,
            schedule: Schedule::default(),
            own_start: None,
            variables: Arc::default(),
            audits: Vec::new(),
            own_audits: Vec::new(),
            query: String::new(),
            uses: Uses::default(),
            reads: BTreeSet::new(),
            template,
        }
    }

    /// A view that stands in for a model that cannot be run, so that it stops its readers and no
    /// other.
    pub fn stand_in(name: TableName) -> Self {
        let template = Template::of_table(&name, Dialect::Native, Vec::new());
        Self::view(name, Dialect::Native, template)
    }

    /// The `name` in a model file, even if the file has a mistake elsewhere.
    pub fn name_in(text: &str, defaults: &Defaults) -> Option<TableName> {
        let file = ModelFile::read(text, defaults.dialect).ok()?;
        let dialect = file.dialect();
        let variables = variables(&file, defaults).unwrap_or(&defaults.variables);
        let mut expander = Expander::new(defaults.loading_scope(dialect, variables));
        let tokens = file.tokens(&mut expander, |name| name.is("name")).ok()?;
        let first = *super::block::items(&tokens).ok()?.first()?;
        let mut properties = Properties::new("MODEL", file.at, first, dialect).ok()?;
        let name = properties.take("name")?.model_name().ok()?;
        Some(defaults.shortened(name))
    }

    /// An entry of `external_models.yaml`: the source `name`, seen through these columns and SQL
    /// types.
    pub fn external(
        name: TableName,
        columns: &[(String, String)],
        audits: Vec<Call>,
        defaults: &Defaults,
    ) -> Result<Self, SyntaxError> {
        let dialect = defaults.dialect;
        let cast = |(name, data_type): &(String, String)| {
            let name = macros::quoted_name(name, dialect);
            if data_type.eq_ignore_ascii_case("unknown") {
                name
            } else {
                format!("{name}::{data_type}")
            }
        };
        let mut casts = nodes::read(
            &columns.iter().map(cast).collect::<Vec<_>>().join(", "),
            dialect,
        )?;
        if !columns.is_empty() {
            casts.insert(0, Node::new(NodeClass::Word, "SELECT"));
        }
        let template = Template::of_table(&name, dialect, casts);
        let mut model = Self {
            kind_name: KindName::External,
            variables: Arc::clone(&defaults.variables),
            audits,
            ..Self::view(name, dialect, template)
        };
        model.find_reads(defaults).map(|()| model)
    }

    /// A standalone audit as a view, `audits.<name>`, which warns when it has rows.
    pub fn of_standalone(audit: &Audit, defaults: &Defaults) -> Result<Self, SyntaxError> {
        let template = Template {
            statements: audit.statements.clone(),
            casts: Vec::new(),
            at: audit.at,
        };
        let mut model = Self {
            kind_name: KindName::Audit,
            variables: Arc::clone(&defaults.variables),
            audits: vec![Call::of_standalone(audit)],
            own_audits: vec![audit.clone()],
            ..Self::view(
                TableName::new(["audits", &audit.name]),
                audit.dialect,
                template,
            )
        };
        model.find_reads(defaults).map(|()| model)
    }

    /// The name under which a `SEED` model's query reads its file.
    pub fn seed_source(&self) -> TableName {
        seed_source(&self.name)
    }
}

/// The variables of the gateway that the model runs on.
fn variables<'a>(
    file: &ModelFile<'_>,
    defaults: &'a Defaults,
) -> Result<&'a Arc<Variables>, SyntaxError> {
    let dialect = file.dialect();
    let mut expander = Expander::new(defaults.loading_scope(dialect, &defaults.variables));
    let written = expander.expand(file.value("gateway").unwrap_or_default())?;
    let own = written
        .iter()
        .map(Node::unquoted)
        .reduce(|name, part| name + &part);
    let Some(name) = own.or_else(|| defaults.model_gateway.clone()) else {
        return Ok(&defaults.variables);
    };
    defaults.gateways.get(&name.to_lowercase()).ok_or_else(|| {
        let at = written.first().map_or(file.at, |node| node.at);
        let known = defaults.gateways.keys().map(String::as_str);
        SyntaxError::new(
            at,
            format!("`gateway` is `{name}`, but `config.yaml` has no such gateway"),
        )
        .hint(crate::names::suggestion(&name, "gateways", known))
    })
}

fn seed_source(model: &TableName) -> TableName {
    TableName::new(["seed", &model.parts().join("/")])
}

fn named_dialect(value: &Value<'_>) -> Result<Dialect, SyntaxError> {
    let name = value.text("the name of a dialect")?;
    dialect_named(name).ok_or_else(|| {
        SyntaxError::new(
            value.at(),
            format!("everwas does not support the dialect `{name}`"),
        )
        .hint(crate::names::suggestion(
            "",
            "dialects",
            Dialect::NAMES.iter().map(|(name, _)| *name),
        ))
    })
}
