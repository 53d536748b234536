//! The session of one command: running SQL, making views, and fetching rows.

mod catalog;
mod files;
mod scratch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{panic, thread};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::stop::Stop;
use everwas_core::types::convert;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::catalog::CatalogTable;
pub use self::files::{FILE, Files, ROW, with_file_values};
use self::scratch::ScratchFolder;
pub use self::scratch::{Lease, SparkOutput};
use crate::client::Client;
use crate::server::Server;
use crate::{proto, text};

/// The Spark session of one command. Dropping it ends the session.
pub struct Cluster {
    client: Option<Client>,
    /// If it is set, statements are written here rather than run, and give no rows.
    script: Option<Mutex<Vec<String>>>,
    /// How many views and folders have been named.
    named: AtomicU64,
    scratch: Mutex<Option<Arc<ScratchFolder>>>,
}

impl Cluster {
    /// Opens a session, and sets it up as everwas needs it.
    pub fn connect(server: Server, runtime: &Handle, stop: Stop) -> Result<Self> {
        let client = Some(Client::connect(server, runtime, stop)?);
        let cluster = Self {
            client,
            script: None,
            named: 0.into(),
            scratch: Mutex::default(),
        };
        // Quoting rests on a setting that a server may have refused to change.
        let probe = format!(
            r"SELECT assert_true(length('\\') = 1, {})",
            text::string("backslashes do not escape")
        );
        let hint = "set `spark.sql.parser.escapedStringLiterals` to false on the cluster";
        cluster.execute_query(&probe).map_err(|error| {
            if error.message().contains("backslashes") {
                error.with_hint(hint)
            } else {
                error
            }
        })?;
        Ok(cluster)
    }

    /// A cluster that only notes its statements. It asks `connected` for the columns of what only
    /// Spark knows.
    pub fn scripted(connected: Option<Self>) -> Self {
        let client = connected.and_then(|mut cluster| cluster.client.take());
        Self {
            client,
            script: Some(Mutex::default()),
            named: 0.into(),
            scratch: Mutex::default(),
        }
    }

    /// Whether there is a server to ask. A scripted cluster may have none.
    pub fn is_connected(&self) -> bool {
        self.client.is_some()
    }

    /// Whether statements are noted rather than run.
    pub fn is_scripted(&self) -> bool {
        self.script.is_some()
    }

    /// The statements that have been noted since the last call.
    pub fn take_script(&self) -> Vec<String> {
        self.script
            .as_ref()
            .map(|script| std::mem::take(&mut *script.lock()))
            .unwrap_or_default()
    }

    /// Notes a statement if the cluster is scripted. True if it did, and so the statement must not
    /// be run.
    fn notes(&self, statement: impl FnOnce() -> String) -> bool {
        let Some(script) = &self.script else {
            return false;
        };
        script.lock().push(statement());
        true
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| {
            Error::project("only Spark can tell the columns of this query")
                .with_hint("name a server with `--engine`")
        })
    }

    /// Runs a plan to its end, and drops its rows.
    fn finish(&self, plan: proto::Plan) -> Result<()> {
        let client = self.client()?;
        let mut stream = client.start(plan)?;
        while client.next(&mut stream)?.is_some() {}
        Ok(())
    }

    fn execute_query(&self, sql: &str) -> Result<()> {
        self.finish(proto::Plan {
            root: Some(proto::Relation::sql(sql)),
            command: None,
        })
    }

    fn command(&self, command: proto::Command) -> Result<()> {
        self.finish(proto::Plan {
            root: None,
            command: Some(command),
        })
    }

    /// Does two pieces of work at once, so that one is planned while the other has the executors. A
    /// script gets them in their order.
    pub fn both<A, B: Send>(
        &self,
        first: impl FnOnce() -> Result<A>,
        second: impl FnOnce() -> Result<B> + Send,
    ) -> Result<(A, B)> {
        if self.is_scripted() {
            return Ok((first()?, second()?));
        }
        thread::scope(|scope| {
            let second = scope.spawn(second);
            let first = first();
            let second = second.join().unwrap_or_else(|it| panic::resume_unwind(it));
            Ok((first?, second?))
        })
    }

    /// Runs a statement that gives no rows.
    pub fn execute(&self, sql: &str) -> Result<()> {
        if self.notes(|| sql.to_owned()) {
            return Ok(());
        }
        self.command(proto::Command {
            sql: Some(proto::SqlText {
                text: sql.to_owned(),
            }),
            ..proto::Command::default()
        })
    }

    fn next_name(&self, label: &str) -> String {
        format!("{label}_{}", self.named.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Makes a temporary view on the server if one is needed, and returns its name as SQL.
    fn define(&self, name: String, input: proto::Relation) -> Result<String> {
        let quoted = text::name(&name);
        // A script needs its views on the server only to ask for columns, which it does before it
        // would write anything.
        let has_written = self
            .scratch
            .lock()
            .as_ref()
            .is_some_and(|scratch| scratch.is_used());
        if !self.is_scripted() || (self.is_connected() && !has_written) {
            let view = proto::CreateView {
                input: Some(input),
                name,
            };
            self.command(proto::Command {
                create_dataframe_view: Some(view),
                ..proto::Command::default()
            })?;
        }
        Ok(quoted)
    }

    /// Makes a temporary view of a query, and returns its name as SQL.
    pub fn view(&self, label: &str, sql: &str) -> Result<String> {
        let name = self.next_name(&format!("everwas_{label}"));
        self.notes(|| format!("CREATE TEMPORARY VIEW {} AS\n{sql}", text::name(&name)));
        self.define(name, proto::Relation::sql(sql))
    }

    /// The rows of a query as they come. There is at least one chunk.
    pub fn stream(
        self: &Arc<Self>,
        sql: &str,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let plan = proto::Plan {
            root: Some(proto::Relation::sql(sql)),
            command: None,
        };
        let this = Arc::clone(self);
        let mut stream = Some(self.client()?.start(plan)?);
        Ok(std::iter::from_fn(move || {
            let mut open = stream.take()?;
            let next = this
                .client()
                .and_then(|client| client.next(&mut open))
                .transpose()?;
            // After an error the stream stays taken, which ends the iterator.
            if next.is_ok() {
                stream = Some(open);
            }
            Some(next)
        }))
    }

    /// All the rows of a query that has few, even if the cluster is scripted.
    pub fn ask(self: &Arc<Self>, sql: &str) -> Result<RecordBatch> {
        let chunks = self.stream(sql)?.collect::<Result<Vec<_>>>()?;
        let first = chunks.first().ok_or("Spark sent no columns").or_bug()?;
        concat_batches(first.schema_ref(), &chunks).or_bug()
    }

    /// The columns of a query, even if the cluster is scripted.
    pub fn schema(self: &Arc<Self>, sql: &str) -> Result<SchemaRef> {
        Ok(self
            .ask(&format!("SELECT * FROM ({sql}) LIMIT 0"))?
            .schema())
    }

    /// All the rows of a query that has few. A scripted cluster notes the query, and gives no rows.
    pub fn collect(self: &Arc<Self>, sql: &str) -> Result<RecordBatch> {
        if self.notes(|| sql.to_owned()) {
            Ok(RecordBatch::new_empty(Arc::new(Schema::empty())))
        } else {
            self.ask(sql)
        }
    }

    /// The rows of a small query whose `N` columns are whole numbers or booleans. NULL comes as 0.
    pub fn numbers<const N: usize>(self: &Arc<Self>, sql: &str) -> Result<Vec<[i64; N]>> {
        let records = self.collect(sql)?;
        if records.num_columns() != N && !self.is_scripted() {
            return Err(Error::internal(format_args!(
                "Spark gave {} columns for {N}",
                records.num_columns()
            )));
        }
        let mut rows = vec![[0; N]; records.num_rows()];
        for (index, column) in records.columns().iter().enumerate() {
            let column = convert(column, &DataType::Int64).or_bug()?;
            for (row, value) in rows.iter_mut().zip(column.as_primitive::<Int64Type>()) {
                row[index] = value.unwrap_or(0);
            }
        }
        Ok(rows)
    }

    /// The number that a query of one count gives.
    pub fn count(self: &Arc<Self>, sql: &str) -> Result<u64> {
        Ok(self
            .numbers(sql)?
            .first()
            .map_or(0, |[count]| count.unsigned_abs()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(client) = &self.client {
            client.release();
        }
    }
}
