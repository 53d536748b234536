//! `everwas render`: the Spark SQL of a model's next run, without running it.

use everwas_core::error::{OrBug, Result};
use everwas_rules::intervals::Interval;
use everwas_spark::text;
use everwas_spark::text::list;
use everwas_sql::{Catalog, Query};
use everwas_table::Draft;
use parking_lot::Mutex;

use crate::attempt::context::{RunContext, Upstream};
use crate::attempt::restart::retry;
use crate::discovery::plan::BatchPlan;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::run::{query, yesterday};
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::frozen;
use crate::{engine, kinds};

impl Project {
    /// The Spark SQL with which a run would apply one batch of a model, for review. It runs nothing
    /// and needs no server, unless the model uses tables or functions that only Spark knows. Of
    /// `options`, the execution time applies.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// let sql = everwas::Project::init(folder.path())?.render("shop.menu", &Default::default())?;
    /// assert!(sql.contains("`valid_from`"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn render(&self, model: &str, options: &RunOptions) -> Result<String> {
        let model = self.find_model(model)?.sound()?;
        engine::scripted(self, options, |engine| render(engine, model))
    }
}

/// The engine's cluster only notes its statements, and answers each with no rows.
fn render(engine: &Engine<'_>, model: &ProjectModel) -> Result<String> {
    let cluster = engine
        .session
        .cluster
        .as_ref()
        .ok_or("there is no script")
        .or_bug()?;
    let reads_interval = model.definition.is_embedded() || engine.project.reads_intervals(model)?;
    let interval = reads_interval.then(|| yesterday(engine.now));
    if model.definition.kind.has_table() {
        apply_one_batch(engine, model, interval)?;
    } else {
        let query = engine.session_for(interval).plan_model(model, None)?;
        let sql = query.on_spark(cluster, None)?;
        let mut items = Vec::new();
        for (column, field) in query.schema().fields().iter().enumerate() {
            let name = text::name(field.name());
            items.push(format!("{} AS {name}", Query::column_on_spark(column)));
        }
        cluster.collect(&format!("SELECT {}\nFROM ({sql})", list(items)))?;
    }
    let script = cluster.take_script();
    let statements: Vec<_> = script
        .iter()
        .map(|statement| format!("{statement};\n"))
        .collect();
    Ok(statements.join("\n"))
}

/// Applies a batch of the execution time to a draft that is then dropped.
fn apply_one_batch(
    engine: &Engine<'_>,
    model: &ProjectModel,
    interval: Option<Interval>,
) -> Result<()> {
    let table = engine.table(model)?;
    frozen::check_for_run(&model.definition, &table)?;
    let _scratch = engine.backend.work_in(&table.store.location);
    let query = query::plan(engine, model, &table, interval)?;
    retry(|strategy| {
        let columns = Columns::fit(model, &table, &query.schema(), &strategy.widenings)?;
        let context = RunContext {
            model: &model.definition,
            options: engine.options,
            progress: engine.progress,
            now: engine.now,
            clock: engine.clock,
            session: &engine.session,
            query: &query,
            interval,
            time: engine.now,
            columns: &columns,
            bound: &BoundModel::new(&engine.session, model, &columns.table, &columns.gone)?
                .with_earlier_keys(&engine.session, model, &table)?,
            strategy,
            upstream: &Upstream::default(),
            budget: engine.budget,
            warnings: Mutex::default(),
        };
        let mut draft = Draft::new(&table);
        draft.schema = columns.table.clone();
        let plan = BatchPlan::single(engine.now, 0..context.files().len(), 0);
        kinds::apply(engine.backend.as_ref(), &context, &plan, &mut draft)?;
        Ok(())
    })
}
