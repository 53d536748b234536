//! The few messages of Spark Connect that everwas sends and reads, with the field numbers of Apache
//! Spark's `.proto` files. Generating them would need `protoc`. A `oneof` is written as optional
//! fields, which is the same on the wire.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, Message)]
pub(crate) struct UserContext {
    #[prost(string, tag = 1)]
    pub user_id: String,
}

#[derive(Message)]
pub(crate) struct ExecutePlanRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
    #[prost(message, tag = 3)]
    pub plan: Option<Plan>,
    #[prost(string, tag = 4)]
    pub client_type: String,
    #[prost(message, repeated, tag = 5)]
    pub request_options: Vec<RequestOption>,
    #[prost(string, tag = 6)]
    pub operation_id: String,
    #[prost(string, optional, tag = 8)]
    pub client_observed_server_side_session_id: Option<String>,
}

#[derive(Message)]
pub(crate) struct RequestOption {
    #[prost(message, tag = 1)]
    pub reattach_options: Option<ReattachOptions>,
}

#[derive(Message)]
pub(crate) struct ReattachOptions {
    #[prost(bool, tag = 1)]
    pub reattachable: bool,
}

#[derive(Message)]
pub(crate) struct ReattachExecuteRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
    #[prost(string, tag = 3)]
    pub operation_id: String,
    #[prost(string, optional, tag = 5)]
    pub last_response_id: Option<String>,
    #[prost(string, optional, tag = 6)]
    pub client_observed_server_side_session_id: Option<String>,
}

#[derive(Message)]
pub(crate) struct ReleaseExecuteRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
    #[prost(string, tag = 3)]
    pub operation_id: String,
    #[prost(message, tag = 5)]
    pub release_all: Option<()>,
}

#[derive(Message)]
pub(crate) struct ExecutePlanResponse {
    #[prost(message, tag = 2)]
    pub arrow_batch: Option<ArrowBatch>,
    #[prost(string, tag = 13)]
    pub response_id: String,
    #[prost(message, tag = 14)]
    pub result_complete: Option<()>,
}

#[derive(Message)]
pub(crate) struct ArrowBatch {
    #[prost(int64, tag = 1)]
    pub row_count: i64,
    /// A whole Arrow IPC stream.
    #[prost(bytes = "bytes", tag = 2)]
    pub data: bytes::Bytes,
}

#[derive(Message)]
pub(crate) struct Plan {
    #[prost(message, tag = 1)]
    pub root: Option<Relation>,
    #[prost(message, tag = 2)]
    pub command: Option<Command>,
}

#[derive(Message)]
pub(crate) struct Relation {
    #[prost(message, tag = 2)]
    pub read: Option<Read>,
    #[prost(message, boxed, tag = 3)]
    pub project: Option<Box<Project>>,
    #[prost(message, tag = 10)]
    pub sql: Option<SqlText>,
}

/// Stands for `SQL`, `SqlCommand` and `ExpressionString`, which all have their text in the first
/// field.
#[derive(Message)]
pub(crate) struct SqlText {
    #[prost(string, tag = 1)]
    pub text: String,
}

#[derive(Message)]
pub(crate) struct Read {
    #[prost(message, tag = 2)]
    pub data_source: Option<DataSource>,
}

#[derive(Message)]
pub(crate) struct DataSource {
    #[prost(string, tag = 1)]
    pub format: String,
    #[prost(string, tag = 2)]
    pub schema: String,
    #[prost(btree_map = "string, string", tag = 3)]
    pub options: BTreeMap<String, String>,
    #[prost(string, repeated, tag = 4)]
    pub paths: Vec<String>,
}

#[derive(Message)]
pub(crate) struct Project {
    #[prost(message, boxed, tag = 1)]
    pub input: Option<Box<Relation>>,
    #[prost(message, repeated, tag = 3)]
    pub expressions: Vec<Expression>,
}

#[derive(Message)]
pub(crate) struct Expression {
    #[prost(message, tag = 4)]
    pub expression_string: Option<SqlText>,
}

#[derive(Message)]
pub(crate) struct Command {
    #[prost(message, tag = 2)]
    pub write_operation: Option<WriteOperation>,
    #[prost(message, tag = 3)]
    pub create_dataframe_view: Option<CreateView>,
    #[prost(message, tag = 5)]
    pub sql: Option<SqlText>,
}

/// The `SaveMode` that fails if the folder exists.
pub(crate) const ERROR_IF_EXISTS: i32 = 3;

#[derive(Message)]
pub(crate) struct WriteOperation {
    #[prost(message, tag = 1)]
    pub input: Option<Relation>,
    #[prost(string, tag = 2)]
    pub source: String,
    #[prost(string, tag = 3)]
    pub path: String,
    #[prost(int32, tag = 5)]
    pub mode: i32,
    #[prost(string, repeated, tag = 7)]
    pub partitioning_columns: Vec<String>,
    #[prost(btree_map = "string, string", tag = 9)]
    pub options: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct CreateView {
    #[prost(message, tag = 1)]
    pub input: Option<Relation>,
    #[prost(string, tag = 2)]
    pub name: String,
}

#[derive(Message)]
pub(crate) struct ConfigRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
    #[prost(message, tag = 3)]
    pub operation: Option<ConfigOperation>,
    #[prost(string, tag = 4)]
    pub client_type: String,
}

#[derive(Message)]
pub(crate) struct ConfigOperation {
    #[prost(message, tag = 1)]
    pub set: Option<ConfigSet>,
}

#[derive(Message)]
pub(crate) struct ConfigSet {
    #[prost(message, repeated, tag = 1)]
    pub pairs: Vec<KeyValue>,
    #[prost(bool, tag = 2)]
    pub silent: bool,
}

#[derive(Message)]
pub(crate) struct KeyValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Message)]
pub(crate) struct ConfigResponse {
    #[prost(string, tag = 4)]
    pub server_side_session_id: String,
}

#[derive(Message)]
pub(crate) struct ReleaseSessionRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
}

/// `google.rpc.Status`, which comes with a failed call.
#[derive(Message)]
pub(crate) struct RpcStatus {
    #[prost(message, repeated, tag = 3)]
    pub details: Vec<RpcStatusDetail>,
}

/// An `Any` that holds a `google.rpc.ErrorInfo`.
#[derive(Message)]
pub(crate) struct RpcStatusDetail {
    #[prost(message, tag = 2)]
    pub value: Option<ErrorInfo>,
}

#[derive(Message)]
pub(crate) struct ErrorInfo {
    #[prost(btree_map = "string, string", tag = 3)]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Message)]
pub(crate) struct FetchErrorDetailsRequest {
    #[prost(string, tag = 1)]
    pub session_id: String,
    #[prost(message, tag = 2)]
    pub user_context: Option<UserContext>,
    #[prost(string, tag = 3)]
    pub error_id: String,
}

#[derive(Message)]
pub(crate) struct FetchErrorDetailsResponse {
    #[prost(message, repeated, tag = 2)]
    pub errors: Vec<ServerError>,
}

#[derive(Message)]
pub(crate) struct ServerError {
    #[prost(string, tag = 2)]
    pub message: String,
    #[prost(int32, optional, tag = 4)]
    pub cause_idx: Option<i32>,
}

impl Relation {
    pub(crate) fn sql(text: &str) -> Self {
        Self {
            sql: Some(SqlText {
                text: text.to_owned(),
            }),
            ..Self::default()
        }
    }
}
