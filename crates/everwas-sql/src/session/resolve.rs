//! Name resolution: finds the views, models' tables and sources that a query names, and plans the
//! query on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::catalog::view::ViewTable;
use datafusion::common::DataFusionError;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::sql::sqlparser::ast;
use everwas_core::error::{Error, Result};
use everwas_core::types::stored_type;
use everwas_rules::dialect::Dialect;
use everwas_rules::model::Validity;
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_rules::sql::tables_read;
use everwas_rules::time::Time;
use everwas_source::{Opener, Seen, Source, Usage};
use everwas_spark::Cluster;
use everwas_table::{Store, Table};

use super::{Session, fingerprint, known, usage};
use crate::cast::Cast;
use crate::catalog::ProjectModel;
use crate::dialect::DialectPlanner;
use crate::inferred::{division, order};
use crate::planner::PlanningContext;
use crate::rewrite::file_reads::{self, FileReads};
use crate::rewrite::{as_of, normalize, row_in, struct_star, using, wildcard};
use crate::source_table::SourceTable;
use crate::syntax::Spellings;
use crate::to_spark::{SparkWriter, Verbatim};
use crate::validity::as_known;
use crate::{errors, rewrite};

/// The parsed and normalized SQL of one model, or of one query that was typed.
pub(crate) struct ParsedSql {
    path: Option<PathBuf>,
    dialect: Dialect,
    /// The tokens without comments and layout, for the fingerprint.
    canonical: String,
    /// Whether it had date macros.
    reads_clock: bool,
    /// Whether it is a view of the source with its own name.
    is_external: bool,
    /// Whether it is read for all times at once, as in the history of a query.
    is_timeline: bool,
    query: ast::Query,
    reads: BTreeSet<TableName>,
    /// Those of the `reads` that it names by their paths.
    files: FileReads,
    spellings: Spellings,
}

impl ParsedSql {
    pub(crate) fn of_model(session: &Session, model: &ProjectModel) -> Result<Self> {
        let definition = &model.definition;
        let path = Some(model.path.as_path());
        let parsed = Self::new(
            session,
            &session.render(model)?,
            path,
            definition.dialect,
            true,
        )?;
        // The fingerprint is of the query without its dates, so that a run on another day does not
        // look like an edit.
        let canonical = fingerprint::canonical(&definition.query, definition.dialect)
            .map_err(|error| errors::syntax(error, path))?;
        Ok(Self {
            canonical,
            reads_clock: definition.uses.clock,
            is_external: definition.is_external(),
            is_timeline: definition.kind.is_timeline(),
            ..parsed
        })
    }

    pub(crate) fn new(
        session: &Session,
        sql: &str,
        path: Option<&Path>,
        dialect: Dialect,
        is_model: bool,
    ) -> Result<Self> {
        let syntax_error = |error| errors::syntax(error, path);
        let mut query = dialect.parse_query(sql).map_err(syntax_error)?;
        let evaluate = |time: &ast::Expr| session.time_of(time, dialect);
        as_of::expand(&mut query, session.catalog.as_ref(), &evaluate)
            .map_err(|error| errors::in_file(error, path))?;
        let files = file_reads::expand(&mut query).map_err(|error| errors::in_file(error, path))?;
        let spellings =
            normalize::query(&mut query, is_model).map_err(|error| errors::in_file(error, path))?;
        let canonical = fingerprint::canonical(sql, dialect).map_err(syntax_error)?;
        let path = path.map(Path::to_owned);
        let reads = tables_read(&query);
        Ok(Self {
            path,
            dialect,
            canonical,
            reads_clock: false,
            is_external: false,
            is_timeline: false,
            query,
            reads,
            files,
            spellings,
        })
    }
}

/// A query as DataFusion planned it, and what it reads.
#[derive(Clone)]
pub(crate) struct ResolvedPlan {
    pub plan: LogicalPlan,
    pub path: Option<PathBuf>,
    pub spellings: Spellings,
    pub sources: Vec<Arc<Source>>,
    pub fingerprint: String,
    /// Whether date macros make it another query in the next run.
    pub reads_clock: bool,
    /// In the history of a query, those of the sources that are histories, by their names.
    pub histories: BTreeMap<String, Validity>,
}

impl ResolvedPlan {
    /// Applies a rule for inferred types, if it reads a text file.
    pub(crate) fn check(
        &self,
        rule: fn(&LogicalPlan) -> Result<(), DataFusionError>,
    ) -> Result<()> {
        if !self.sources.iter().any(|source| source.has_cells) {
            return Ok(());
        }
        rule(&self.plan)
            .map_err(|error| errors::planning(error, self.path.as_deref(), &self.spellings))
    }
}

/// Adds to an error in planning the cell that has made text of a column, as that may be its cause.
pub(crate) fn with_misfit<'a>(
    error: Error,
    sources: impl IntoIterator<Item = &'a Arc<Source>>,
) -> Error {
    let mut sources = sources.into_iter();
    let Some(misfit) = sources.find_map(|it| Some(it.misfit_error(it.misfits.first()?))) else {
        return error;
    };
    let own = error
        .hint()
        .map_or(String::new(), |hint| format!("{hint}.\n"));
    let hint = format!("{own}Also, {misfit}: {}", misfit.hint().unwrap_or_default());
    error.with_hint(hint)
}

/// Collects the views and sources under one query.
pub(crate) struct Resolver<'a> {
    session: &'a Session,
    views: BTreeMap<TableName, ParsedSql>,
    /// The queries that stand for histories as they once stood.
    known: BTreeMap<TableName, ParsedSql>,
    sources: BTreeMap<TableName, Arc<Source>>,
    files: FileReads,
    is_timeline: bool,
}

impl<'a> Resolver<'a> {
    /// Parses the views under a query. Returns the other names that it reads, and how it uses columns.
    fn new(session: &'a Session, parsed: &ParsedSql) -> Result<(Self, BTreeSet<TableName>, Usage)> {
        let mut resolver = Self {
            session,
            views: BTreeMap::new(),
            known: BTreeMap::new(),
            sources: BTreeMap::new(),
            files: FileReads::new(),
            is_timeline: parsed.is_timeline,
        };
        let mut usage = Usage::default();
        let mut tables = BTreeSet::new();
        resolver.gather(parsed, &mut usage, &mut tables)?;
        Ok((resolver, tables, usage))
    }

    pub(crate) fn fingerprint(session: &'a Session, parsed: &ParsedSql) -> Result<String> {
        Ok(Self::new(session, parsed)?.0.fingerprint_of(parsed))
    }

    fn fingerprint_of(&self, parsed: &ParsedSql) -> String {
        let views = (self.views.iter()).map(|(name, view)| (name, view.canonical.as_str()));
        fingerprint::of(&parsed.canonical, views)
    }

    /// Opens all that the query reads, through views too, and plans it.
    pub(crate) fn plan(
        session: &'a Session,
        parsed: ParsedSql,
        seen: Option<&Seen<'_>>,
    ) -> Result<ResolvedPlan> {
        // Sources are opened last, when it is known which of their columns need a type.
        let (mut resolver, tables, usage) = Self::new(session, &parsed)?;
        let opener = session.opener(&usage, seen);
        for name in tables {
            if let Some((history, time)) = as_known(&name) {
                resolver.open_known(name, &history, time)?;
                continue;
            }
            let source = match session.given.get(&name) {
                Some(given) => Arc::clone(given),
                None => Arc::new(resolver.open(&opener, &name)?),
            };
            resolver.sources.insert(name, source);
        }
        let (plan, spellings) = resolver
            .plan_parsed(&parsed)
            .map_err(|error| with_misfit(error, resolver.sources.values()))?;
        let fingerprint = resolver.fingerprint_of(&parsed);
        let history = |name: &TableName| Some((name.to_string(), resolver.validity(name)?.clone()));
        let histories = resolver.sources.keys().filter_map(history).collect();
        let reads_clock = resolver
            .views
            .values()
            .chain([&parsed])
            .any(|parsed| parsed.reads_clock);
        let resolved = ResolvedPlan {
            plan,
            path: parsed.path,
            spellings,
            sources: resolver.sources.into_values().collect(),
            fingerprint,
            reads_clock,
            histories,
        };
        resolved.check(order::check)?;
        Ok(resolved)
    }

    /// Parses the views under `parsed`, and adds the other names that they read to `tables`. The
    /// project has already refused views that read each other in a circle.
    fn gather(
        &mut self,
        parsed: &ParsedSql,
        usage: &mut Usage,
        tables: &mut BTreeSet<TableName>,
    ) -> Result<()> {
        usage::gather(&parsed.query, usage);
        for (name, settings) in &parsed.files {
            file_reads::add(&mut self.files, name, settings)?;
        }
        for name in &parsed.reads {
            match self.session.catalog.model(name) {
                Some(model) if !parsed.is_external && !model.definition.kind.has_table() => {
                    if self.views.contains_key(name) {
                        continue;
                    }
                    let view = ParsedSql::of_model(self.session, model.sound()?)?;
                    self.gather(&view, usage, tables)?;
                    self.views.insert(name.clone(), view);
                }
                _ => {
                    tables.insert(name.clone());
                }
            }
        }
        Ok(())
    }

    /// Gives `name` the versions that a history had at `time`.
    fn open_known(&mut self, name: TableName, history: &TableName, time: Time) -> Result<()> {
        let session = self.session;
        let model = session.catalog.find_model(&history.to_string())?.sound()?;
        let location = session.storage.open(&session.catalog.table_url(history))?;
        let table = Table::load(Store::new(location, session.stop.clone()))?;
        if table.version().is_none() {
            return Err(Error::no_table(history));
        }
        let (sql, sources) =
            known::versions(session, (&name, model), &table, &table.recall(time)?)?;
        self.sources.extend(sources);
        let parsed = ParsedSql::new(session, &sql, None, Dialect::Native, false)?;
        self.known.insert(name, parsed);
        Ok(())
    }

    /// In the history of a query, the columns that a history which it reads has added to its rows.
    fn validity(&self, name: &TableName) -> Option<&'a Validity> {
        let model = self
            .session
            .catalog
            .model(name)
            .filter(|_| self.is_timeline)?;
        Some(&model.definition.kind.history()?.validity)
    }

    /// Opens the table of a model, or else a source.
    fn open(&self, opener: &Opener<'_>, name: &TableName) -> Result<Source> {
        let catalog = &self.session.catalog;
        if catalog
            .model(name)
            .is_some_and(|model| !model.definition.is_external())
        {
            return opener
                .table(name, &catalog.table_url(name))?
                .ok_or_else(|| Error::no_table(name));
        }
        // A table of that name shows that it is a model, and so the one whose name is hidden.
        if let Some(mistake) = catalog.unnamed_mistake()
            && name.is_plain()
            && opener.table(name, &catalog.table_url(name))?.is_some()
        {
            let context =
                format!("`{name}` has a table, and its model may be in a file with a mistake");
            return Err(mistake.clone().within(context));
        }
        let by_path = self.files.get(name);
        if let Some(path) = by_path.and_then(|it| it.path.as_ref()) {
            catalog.require_outside_tables(name, path)?;
        }
        let settings = by_path.or_else(|| catalog.source_settings(name));
        opener
            .source(name, settings)?
            .ok_or_else(|| self.unknown_table(name))
    }

    /// The error for a name that is no model or source, with the nearest name that is.
    fn unknown_table(&self, name: &TableName) -> Error {
        let catalog = &self.session.catalog;
        let mut known = everwas_source::known_names(catalog.root());
        let others = catalog.names().into_iter().filter(|other| other != name);
        known.extend(others.map(|other| other.to_string()));
        let expected = format!(
            "put its file at `sources/{}.csv`, or set its `path`",
            name.parts().join("/")
        );
        let hint = match names::nearest(&name.to_string(), known.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`? If not, {expected}"),
            None => expected,
        };
        let (nor, hint) = match (&self.session.cluster, name.parts().len()) {
            (Some(_), _) => (", nor such a table in Spark's catalogs", hint),
            (None, 3..) => ("", format!("{hint}; a table of a catalog needs `--engine`")),
            (None, _) => ("", hint),
        };
        Error::project(format!("there is no model or source `{name}`{nor}")).with_hint(hint)
    }

    /// Plans one SQL text, with the views that it reads planned inside it.
    fn plan_parsed(&self, parsed: &ParsedSql) -> Result<(LogicalPlan, Spellings)> {
        let mut spellings = Spellings::default();
        let mut tables = HashMap::new();
        let mut hidden = HashMap::new();
        for name in &parsed.reads {
            if !parsed.is_external
                && let Some(view) = self.views.get(name).or(self.known.get(name))
            {
                let (plan, inner) = self.plan_parsed(view)?;
                spellings.overlay(&inner);
                tables.insert(
                    name.clone(),
                    provider_as_source(Arc::new(ViewTable::new(plan, None))),
                );
            } else if let Some(source) = self.sources.get(name) {
                let mut extra = source.hidden_columns();
                extra.extend(source.former_columns());
                extra.retain(|column| parsed.spellings.mentions(&column.name.to_lowercase()));
                source
                    .columns
                    .iter()
                    .for_each(|column| spellings.suggest(&column.name));
                tables.insert(
                    name.clone(),
                    provider_as_source(Arc::new(SourceTable::new(source, &extra))),
                );
                let added = self.validity(name).into_iter().flat_map(Validity::names);
                let names = extra.iter().map(|it| &it.name).chain(added);
                hidden.insert(name.clone(), names.map(|it| it.to_lowercase()).collect());
            }
        }
        let mut query = parsed.query.clone();
        wildcard::resolve(&mut query, &hidden);
        let state = &self.session.state;
        let all_hidden = hidden.values().flatten().map(String::as_str).collect();
        let plan_with = |mut query, exprs: Option<Arc<dyn ExprPlanner>>| {
            row_in::spell(&mut query);
            using::plan(query, parsed.dialect, &all_hidden, |query, relations| {
                let mut context = PlanningContext::new(state, tables.clone(), &parsed.spellings);
                if let Some(exprs) = &exprs {
                    context.add_exprs(Arc::clone(exprs));
                }
                if let Some(relations) = relations {
                    context.add_relations(relations);
                }
                let planner = DialectPlanner {
                    state,
                    context,
                    dialect: parsed.dialect,
                    cast: Cast::in_dialect,
                };
                planner.query(query)
            })
        };
        struct_star::expand(&mut query, &mut spellings, |trial, probe| {
            drop(plan_with(trial, Some(probe)));
        })
        .map_err(|error| errors::in_file(error, parsed.path.as_deref()))?;
        let mut plan = plan_with(query.clone(), None);
        // The other dialects' `/` keeps every remainder.
        if parsed.dialect == Dialect::Native && self.sources.values().any(|it| it.has_cells) {
            plan = plan.and_then(division::keep_remainders);
        }
        let mut plan =
            plan.map_err(|error| errors::planning(error, parsed.path.as_deref(), &spellings));
        if let (Some(cluster), Dialect::Spark) = (&self.session.cluster, parsed.dialect)
            && !self.is_timeline
        {
            plan = self.verbatim(cluster, query, tables, plan, parsed);
        }
        spellings.overlay(&parsed.spellings);
        Ok((plan?, spellings))
    }

    /// The plan of a query that goes to Spark as it is written: a scan of a [`Verbatim`]. Its
    /// columns are those of the `embedded` plan. If this machine cannot plan the query, Spark is
    /// asked for them.
    fn verbatim(
        &self,
        cluster: &Arc<Cluster>,
        query: ast::Query,
        tables: HashMap<TableName, Arc<dyn TableSource>>,
        embedded: Result<LogicalPlan>,
        parsed: &ParsedSql,
    ) -> Result<LogicalPlan> {
        let state = &self.session.state;
        let path = parsed.path.as_deref();
        let failed = |error| errors::planning(error, path, &parsed.spellings);
        let has_cells = self.sources.values().any(|source| source.has_cells);
        let prepare = |(name, table)| {
            let scan = LogicalPlanBuilder::scan("input", table, None)?.build()?;
            Ok((name, rewrite::prepare_plan(state, scan, has_cells)?))
        };
        let tables = tables
            .into_iter()
            .map(prepare)
            .collect::<Result<_, _>>()
            .map_err(failed)?;
        let written = embedded.as_ref().ok().cloned();
        let embedded =
            embedded.and_then(|plan| rewrite::prepare_plan(state, plan, has_cells).map_err(failed));
        let now = self.session.now;
        let schema = Arc::new(Schema::empty());
        let files = parsed
            .reads
            .iter()
            .filter_map(|name| self.sources.get(name))
            .filter(|source| source.has_cells);
        let cells = files
            .flat_map(|source| &source.columns)
            .map(|it| (it.name.to_lowercase(), it.held_as()))
            .collect();
        let mut verbatim = Verbatim {
            query,
            tables,
            cells,
            now,
            schema,
            written,
            embedded: embedded.as_ref().ok().cloned(),
        };
        verbatim.schema = match embedded {
            Ok(plan) => Arc::clone(plan.schema().inner()),
            Err(error) if !cluster.is_connected() => return Err(error),
            Err(_) => {
                let schema = cluster.schema(&verbatim.sql(&SparkWriter::new(state, cluster))?);
                let schema = schema.map_err(|error| errors::in_file(error, path))?;
                let fields = schema.fields().iter().map(|field| {
                    let data_type =
                        stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
                    Field::new(field.name().to_lowercase(), data_type, true)
                });
                Arc::new(Schema::new(fields.collect::<Vec<_>>()))
            }
        };
        LogicalPlanBuilder::scan("written", provider_as_source(Arc::new(verbatim)), None)
            .and_then(LogicalPlanBuilder::build)
            .map_err(failed)
    }
}
