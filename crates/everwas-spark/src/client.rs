//! One session on a Spark Connect server, behind blocking calls.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::stop::Stop;
use prost::Message;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::{MetadataKey, MetadataMap, MetadataValue};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::server::Server;
use crate::{errors, proto};

const CLIENT: &str = concat!("everwas/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Serverless compute starts on the first call.
const GREETING_TIMEOUT: Duration = Duration::from_mins(2);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_mins(1);
/// How often in a row a stream is taken up again. The pauses between come to 25 seconds.
const REATTACHES: u32 = 8;

/// Session settings without which results would be wrong.
const REQUIRED: &[(&str, &str)] = &[
    ("spark.sql.session.timeZone", "UTC"),
    ("spark.sql.ansi.enabled", "true"),
];
/// Session settings that override a cluster's own. Serverless compute refuses them.
const PREFERRED: &[(&str, &str)] = &[
    ("spark.sql.caseSensitive", "false"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
    ("spark.sql.variable.substitute", "false"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.parser.quotedRegexColumnNames", "false"),
    ("spark.sql.files.ignoreMissingFiles", "false"),
    ("spark.sql.files.ignoreCorruptFiles", "false"),
    ("spark.sql.legacy.parquet.nanosAsLong", "true"),
    ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS"),
    ("spark.sql.parquet.writeLegacyFormat", "false"),
    ("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED"),
    ("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED"),
    ("spark.sql.parquet.int96RebaseModeInRead", "CORRECTED"),
    // This is for tables of the catalog. A read of files has it as an option, on any compute.
    ("parquet.page.verify-checksum.enabled", "true"),
    // Databricks would not let Parquet files be read from inside a Delta table's folder.
    ("spark.databricks.delta.formatCheck.enabled", "false"),
];

pub(crate) struct Client {
    server: Server,
    channel: Channel,
    metadata: MetadataMap,
    /// The server's own name for the session. A server that has restarted, and lost the settings,
    /// refuses it.
    server_session: Option<String>,
    runtime: Handle,
    stop: Stop,
}

/// A plan that the server is running.
pub(crate) struct Execution {
    id: String,
    stream: Option<Streaming<proto::ExecutePlanResponse>>,
    last_response: Option<String>,
    is_complete: bool,
}

/// Whether a call failed on its way, rather than in Spark, whose own failures have details.
fn is_dropped(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    let is_on_the_way = matches!(
        status.code(),
        Unavailable | Cancelled | DeadlineExceeded | Internal
    ) || (status.code() == Unknown
        && std::error::Error::source(status).is_some());
    status.message().contains("INVALID_CURSOR.DISCONNECTED")
        || (is_on_the_way && status.details().is_empty())
}

impl Client {
    pub(crate) fn connect(server: Server, runtime: &Handle, stop: Stop) -> Result<Self> {
        let unreachable = |error: tonic::transport::Error| errors::unreachable(&server, &error);
        let scheme = if server.uses_tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", server.authority))
            .and_then(|endpoint| endpoint.user_agent(CLIENT))
            .map_err(unreachable)?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE))
            .http2_max_header_list_size(1 << 20);
        if server.uses_tls {
            let tls = ClientTlsConfig::new()
                .with_native_roots()
                .timeout(CONNECT_TIMEOUT);
            endpoint = endpoint.tls_config(tls).map_err(unreachable)?;
        }
        let metadata = metadata(&server)?;
        let channel = stop
            .wait(runtime, endpoint.connect())?
            .map_err(unreachable)?;
        let mut client = Self {
            server,
            channel,
            metadata,
            server_session: None,
            runtime: runtime.clone(),
            stop,
        };
        let session = client.configure(REQUIRED, false)?;
        if !session.is_empty() {
            client.server_session = Some(session);
        }
        match client.configure(PREFERRED, true) {
            Err(error) if !client.server.is_databricks() => Err(error),
            _ => Ok(client),
        }
    }

    /// Changes session settings, and returns the server's name for the session.
    fn configure(&self, settings: &[(&str, &str)], silent: bool) -> Result<String> {
        let pair = |(key, value): &(&str, &str)| proto::KeyValue {
            key: (*key).into(),
            value: (*value).into(),
        };
        let set = proto::ConfigSet {
            pairs: settings.iter().map(pair).collect(),
            silent,
        };
        let request = proto::ConfigRequest {
            session_id: self.server.session_id.clone(),
            user_context: Some(self.user()),
            operation: Some(proto::ConfigOperation { set: Some(set) }),
            client_type: CLIENT.into(),
        };
        let call = async {
            let call = async {
                self.call::<_, proto::ConfigResponse>("Config", request)
                    .await?
                    .message()
                    .await
            };
            timeout(GREETING_TIMEOUT, call)
                .await
                .unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
        };
        let response = self
            .stop
            .wait(&self.runtime, call)?
            .map_err(|status| errors::refused(&self.server, &status))?;
        Ok(response.unwrap_or_default().server_side_session_id)
    }

    fn user(&self) -> proto::UserContext {
        proto::UserContext {
            user_id: self.server.user_id.clone(),
        }
    }

    /// Calls a method of the service. A call with one answer looks on the wire like a stream of
    /// one.
    async fn call<In, Out>(&self, method: &str, message: In) -> Result<Streaming<Out>, Status>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready()
            .await
            .map_err(|error| Status::from_error(error.into()))?;
        let mut request = Request::new(message);
        *request.metadata_mut() = self.metadata.clone();
        let path = PathAndQuery::try_from(format!("/spark.connect.SparkConnectService/{method}"));
        let path = path.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc
            .server_streaming(request, path, ProstCodec::default())
            .await?
            .into_inner())
    }

    /// Starts a plan. It is never sent twice.
    pub(crate) fn start(&self, plan: proto::Plan) -> Result<Execution> {
        let id = uuid::Uuid::new_v4().to_string();
        let reattach_options = Some(proto::ReattachOptions { reattachable: true });
        let request = proto::ExecutePlanRequest {
            session_id: self.server.session_id.clone(),
            user_context: Some(self.user()),
            plan: Some(plan),
            client_type: CLIENT.into(),
            request_options: vec![proto::RequestOption { reattach_options }],
            operation_id: id.clone(),
            client_observed_server_side_session_id: self.server_session.clone(),
        };
        let stream = match self
            .stop
            .wait(&self.runtime, self.call("ExecutePlan", request))?
        {
            Err(status) if !is_dropped(&status) => return Err(self.failed(&status)),
            stream => stream.ok(),
        };
        Ok(Execution {
            id,
            stream,
            last_response: None,
            is_complete: false,
        })
    }

    /// The next answer to a plan. A stream that ends early or is dropped, as Spark's own do after two
    /// minutes and a proxy's may at any time, is taken up again after its last answer.
    async fn receive(
        &self,
        execution: &mut Execution,
    ) -> Result<proto::ExecutePlanResponse, Status> {
        let pause = |count: u32| Duration::from_millis(100 << count);
        let mut pauses = (0..REATTACHES).map(pause);
        loop {
            let attempt = async {
                let mut stream = match execution.stream.take() {
                    Some(stream) => stream,
                    None => {
                        self.call("ReattachExecute", self.reattach(execution))
                            .await?
                    }
                };
                // A stream that was open for a while shows that the server is there.
                let opened = Instant::now();
                let received = stream.message().await;
                if opened.elapsed() > BRIEF_TIMEOUT {
                    pauses = (0..REATTACHES).map(pause);
                }
                received.map(|response| response.map(|response| (stream, response)))
            };
            let failure = match attempt.await {
                Ok(Some((stream, response))) => {
                    execution.stream = Some(stream);
                    execution.last_response = Some(response.response_id.clone());
                    return Ok(response);
                }
                Ok(None) => Status::unavailable("its answer ends early"),
                Err(status) => status,
            };
            match pauses.next().filter(|_| is_dropped(&failure)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(failure),
            }
        }
    }

    fn reattach(&self, execution: &Execution) -> proto::ReattachExecuteRequest {
        proto::ReattachExecuteRequest {
            session_id: self.server.session_id.clone(),
            user_context: Some(self.user()),
            operation_id: execution.id.clone(),
            last_response_id: execution.last_response.clone(),
            client_observed_server_side_session_id: self.server_session.clone(),
        }
    }

    /// The next rows of a plan, or `None` once it has ended well.
    pub(crate) fn next(&self, execution: &mut Execution) -> Result<Option<RecordBatch>> {
        while !execution.is_complete {
            let response = self.stop.wait(&self.runtime, self.receive(execution))?;
            let response = response.map_err(|status| self.failed(&status))?;
            execution.is_complete = response.result_complete.is_some();
            let Some(rows) = response.arrow_batch else {
                continue;
            };
            let reader = StreamReader::try_new(&*rows.data, None).or_bug()?;
            let schema = reader.schema();
            let chunks = reader.collect::<Result<Vec<_>, _>>().or_bug()?;
            let records = arrow::compute::concat_batches(&schema, &chunks).or_bug()?;
            if i64::try_from(records.num_rows()) != Ok(rows.row_count) {
                return Err(Error::storage(
                    "read Spark's answer",
                    "it has fewer rows than it says",
                ));
            }
            return Ok(Some(records));
        }
        let request = proto::ReleaseExecuteRequest {
            session_id: self.server.session_id.clone(),
            user_context: Some(self.user()),
            operation_id: execution.id.clone(),
            release_all: Some(()),
        };
        self.call_briefly::<()>("ReleaseExecute", request);
        Ok(None)
    }

    fn failed(&self, status: &Status) -> Error {
        errors::failed(&self.server, status, self.root_cause(status).as_deref())
    }

    /// Asks for the deepest cause of a failure. Spark's message may say no more than that a file
    /// could not be read, and it keeps the reason until it is asked.
    fn root_cause(&self, status: &Status) -> Option<String> {
        let failure = proto::RpcStatus::decode(status.details()).ok()?;
        let error_id = failure
            .details
            .into_iter()
            .find_map(|detail| detail.value?.metadata.remove("errorId"))?;
        let session_id = self.server.session_id.clone();
        let user_context = Some(self.user());
        let request = proto::FetchErrorDetailsRequest {
            session_id,
            user_context,
            error_id,
        };
        let chain: proto::FetchErrorDetailsResponse =
            self.call_briefly("FetchErrorDetails", request)?;
        // A chain of one is the error that the status holds already.
        if chain.errors.len() <= 1 {
            return None;
        }
        let mut errors = chain.errors.into_iter();
        Some(errors.find(|error| error.cause_idx.is_none())?.message)
    }

    /// A call that nothing depends on, and so is not waited for long.
    fn call_briefly<Out: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Option<Out> {
        let call = async { self.call(method, request).await?.message().await };
        self.runtime
            .block_on(async { timeout(BRIEF_TIMEOUT, call).await })
            .ok()?
            .ok()?
    }

    /// Ends the session, and with it any job that is still running. If this fails, the server ends
    /// it in time.
    pub(crate) fn release(&self) {
        let request = proto::ReleaseSessionRequest {
            session_id: self.server.session_id.clone(),
            user_context: Some(self.user()),
        };
        self.call_briefly::<()>("ReleaseSession", request);
    }
}

/// The headers of every call, the token's included.
fn metadata(server: &Server) -> Result<MetadataMap> {
    let bearer = server
        .token
        .iter()
        .map(|token| ("authorization".to_owned(), format!("Bearer {token}")));
    let mut metadata = MetadataMap::new();
    for (name, value) in server.headers.clone().into_iter().chain(bearer) {
        let (Ok(name), Ok(mut value)) = (
            MetadataKey::from_bytes(name.as_bytes()),
            MetadataValue::try_from(value),
        ) else {
            return Err(Error::project(
                "the engine's token or one of its headers has a character that cannot be sent",
            )
            .with_hint("set it again, in plain ASCII on one line"));
        };
        value.set_sensitive(true);
        metadata.insert(name, value);
    }
    Ok(metadata)
}
