"""A gRPC server on loopback that stands before Spark as Databricks does, with TLS. It notes calls, and can fail."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, spark: str, folder: Path):
        self.spark = grpc.insecure_channel(spark.removeprefix("sc://"), [("grpc.enable_http_proxy", 0)])
        self.headers = []
        self.requests = []
        self.answered_bytes = 0
        self.plans = 0
        self.cut_at = None
        """The number of the plan from which on every answer is lost, after Spark has done its work."""
        self.drops_streams = False
        """Whether a plan's stream is dropped before its first answer, and a reattached one after that."""
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run(["openssl", *request.split(), *extensions.split(), *files], check=True, capture_output=True)
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        credentials = grpc.ssl_server_credentials([(key.read_bytes(), self.certificate.read_bytes())])
        self.url = f"sc://127.0.0.1:{self.server.add_secure_port('127.0.0.1:0', credentials)}/;use_ssl=true"
        self.server.start()

    def service(self, details):
        def forward(request, context):
            headers = dict(details.invocation_metadata)
            self.headers.append(headers)
            self.requests.append(request)
            method = details.method.rpartition("/")[2]
            self.plans += method == "ExecutePlan"
            if headers.get("authorization") == "Bearer expired-token":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "expired-token is no longer valid")
            try:
                answers = list(self.spark.unary_stream(details.method)(request))
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            passed = answers
            if self.cut_at is not None and self.plans >= self.cut_at:
                context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")
            elif self.drops_streams and method in ("ExecutePlan", "ReattachExecute"):
                passed = answers[: int(method == "ReattachExecute")]
            self.answered_bytes += sum(map(len, passed))
            yield from passed
            if passed != answers:
                context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")

        return grpc.unary_stream_rpc_method_handler(forward)
