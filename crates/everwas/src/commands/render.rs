//! The Spark SQL of a model's next run, without running it.

use everwas_core::error::{OrBug, Result};
use everwas_rules::batches::Backlog;
use everwas_rules::intervals::Interval;
use everwas_rules::model::Kind;
use everwas_rules::time::DAY;
use everwas_spark::text;
use everwas_spark::text::list;
use everwas_sql::Query;
use everwas_table::Draft;
use parking_lot::Mutex;

use crate::attempt::context::{Budget, RunContext, Strategy};
use crate::discovery::BatchFiles;
use crate::discovery::plan::BatchPlan;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::frozen;
use crate::{discovery, run};

impl Engine<'_> {
    /// The statements that would apply one batch, of the execution time. The engine's cluster must
    /// be scripted.
    pub(crate) fn render(&self, model: &ProjectModel) -> Result<String> {
        let cluster = self
            .session
            .cluster
            .as_ref()
            .ok_or("there is no script")
            .or_bug()?;
        let definition = &model.definition;
        let today = self.now.start_of_day();
        let reads_interval = definition.is_embedded() || self.project.reads_intervals(model)?;
        let interval = reads_interval.then_some(Interval {
            start: today.plus_micros(-DAY),
            end: today,
        });
        if matches!(definition.kind, Kind::View) {
            let query = self.session_for(interval).plan_model(model, None)?;
            let schema = query.schema();
            let sql = query.on_spark(cluster, None, false)?;
            let names = schema
                .fields()
                .iter()
                .map(|field| text::name(field.name()))
                .enumerate();
            cluster.collect(&format!(
                "SELECT {}\nFROM ({sql})",
                list(names.map(|(at, name)| format!("{} AS {name}", Query::column_on_spark(at))))
            ))?;
        } else {
            let table = self.table(model)?;
            frozen::check(definition, &table)?;
            let _scratch = cluster.work_in(&table.store.location);
            let query = &self.plan(model, &table, interval)?;
            let columns = &Columns::fit(model, &table, &query.schema(), &[])?;
            let bound = &BoundModel::new(&self.session, model, &columns.table, &columns.gone)?;
            let strategy = &Strategy::default();
            let budget = Budget::new(self.memory);
            let warnings = Mutex::default();
            let context = RunContext {
                engine: self,
                model: definition,
                query,
                interval,
                time: self.now,
                columns,
                bound,
                strategy,
                budget,
                warnings,
            };
            let mut draft = Draft::new(&table);
            draft.schema = columns.table.clone();
            let batch_files = BatchFiles::single(self.now, 0..discovery::files(&context).len(), 0);
            let plan = BatchPlan {
                apply: vec![self.now],
                redo: [].into(),
                batch_files,
                backlog: Backlog::default(),
                has_news: false,
            };
            run::apply_kind(&context, &plan, &mut draft)?;
        }
        Ok(cluster
            .take_script()
            .iter()
            .map(|statement| format!("{statement};\n"))
            .collect::<Vec<_>>()
            .join("\n"))
    }
}
