//! Delta's kernel decodes checkpoints and change feeds itself. Here it gets a reader that names the
//! file which fails, and does not panic on a damaged one.

use std::iter;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, DeltaResultIteratorStatic, Engine, EngineData, Error, EvaluationHandler,
    FileDataReadResultIterator, FileMeta, JsonHandler, ParquetFooter, ParquetHandler, PredicateRef,
    StorageHandler, Version,
};
use delta_kernel_engine::executor::TaskExecutor;
use delta_kernel_engine::parquet::DefaultParquetHandler;
use deltalake_core::DeltaTableError;
use deltalake_core::kernel::transaction::TransactionError;
use deltalake_core::logstore::{CommitOrBytes, LogStore, LogStoreConfig, LogStoreRef};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use tokio::runtime::{EnterGuard, Handle};
use url::Url;
use uuid::Uuid;

use crate::damage::guarded;

/// Hands delta-rs and the kernel an engine with that reader. All else goes to the log inside.
pub(super) struct GuardedLog(pub LogStoreRef);

#[async_trait]
impl LogStore for GuardedLog {
    fn engine(&self, id: Option<Uuid>) -> Arc<dyn Engine> {
        let executor = Arc::new(CallingThread(Handle::current()));
        let parquet = DefaultParquetHandler::new(self.root_object_store(id), executor);
        Arc::new(GuardedEngine {
            default: self.0.engine(id),
            parquet: Arc::new(GuardedParquet(parquet)),
        })
    }

    fn name(&self) -> String {
        self.0.name()
    }

    async fn read_commit_entry(&self, version: Version) -> Result<Option<Bytes>, DeltaTableError> {
        self.0.read_commit_entry(version).await
    }

    async fn write_commit_entry(
        &self,
        version: Version,
        entry: CommitOrBytes,
        id: Uuid,
    ) -> Result<(), TransactionError> {
        self.0.write_commit_entry(version, entry, id).await
    }

    async fn abort_commit_entry(
        &self,
        version: Version,
        entry: CommitOrBytes,
        id: Uuid,
    ) -> Result<(), TransactionError> {
        self.0.abort_commit_entry(version, entry, id).await
    }

    async fn get_latest_version(&self, start: Version) -> Result<Version, DeltaTableError> {
        self.0.get_latest_version(start).await
    }

    fn object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.0.object_store(id)
    }

    fn root_object_store(&self, id: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.0.root_object_store(id)
    }

    fn config(&self) -> &LogStoreConfig {
        self.0.config()
    }
}

struct GuardedEngine {
    default: Arc<dyn Engine>,
    parquet: Arc<dyn ParquetHandler>,
}

impl Engine for GuardedEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.default.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.default.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.default.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::clone(&self.parquet)
    }
}

struct GuardedParquet(DefaultParquetHandler<CallingThread>);

impl ParquetHandler for GuardedParquet {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let named = naming(files);
        let chunks = guarded(|| self.0.read_parquet_files(files, schema, predicate));
        // A reader that has failed is dropped, as `guarded` requires.
        let mut unfailed = Some(chunks.map_err(&named)?);
        Ok(Box::new(iter::from_fn(move || {
            let mut chunks = unfailed.take()?;
            let chunk = guarded(|| chunks.next().transpose()).map_err(&named);
            unfailed = chunk.is_ok().then_some(chunks);
            chunk.transpose()
        })))
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        guarded(|| self.0.read_parquet_footer(file)).map_err(naming(std::slice::from_ref(file)))
    }

    fn write_parquet_file(
        &self,
        location: Url,
        data: DeltaResultIteratorStatic<Box<dyn EngineData>>,
    ) -> DeltaResult<()> {
        ParquetHandler::write_parquet_file(&self.0, location, data)
    }
}

/// Adds the files' name to an error. The parts of a checkpoint are read as one stream.
fn naming(files: &[FileMeta]) -> impl Fn(Error) -> Error + use<> {
    let first = files.first().map_or("", |file| file.location.path());
    let name = first.rsplit('/').next().unwrap_or(first).to_owned();
    let others = if files.len() > 1 {
        " or a later part"
    } else {
        ""
    };
    move |error| Error::generic(format!("in `{name}`{others}: {error}"))
}

/// Runs the kernel's work where [`guarded`] can catch a panic. The kernel's own executor would move
/// it to another thread. The runtime must be multi-threaded.
struct CallingThread(Handle);

impl TaskExecutor for CallingThread {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T: Future>(&self, task: T) -> T::Output {
        tokio::task::block_in_place(|| self.0.block_on(task))
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, DeltaResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Box::pin(self.0.spawn_blocking(task).map_err(Error::join_failure))
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}
