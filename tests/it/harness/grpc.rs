//! Calls the gRPC services of a broker or a directory from a blocking test.

use tokio::runtime::Builder;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::grpc::GrpcChannel;

use super::{DEADLINE, Server};

/// Runs `call` on a new connection to `server`.
pub fn with_channel<T>(server: &Server, call: impl AsyncFnOnce(GrpcChannel) -> T) -> T {
    let address: Address = server.address().parse().expect("an address");
    let work = async {
        let stream = address.connect().await.expect("the server listens");
        call(GrpcChannel::open(stream, &address).await.expect("HTTP/2")).await
    };
    let runtime = Builder::new_current_thread().enable_all().build();
    let bounded = async { tokio::time::timeout(DEADLINE, work).await };
    let outcome = runtime.expect("a runtime").block_on(bounded);
    outcome.expect("the call ends in time")
}

/// Whether the health service says that the server as a whole is serving.
pub fn is_serving(server: &Server) -> bool {
    with_channel(server, async |channel| {
        let mut client = HealthClient::new(channel);
        let answer = client.check(HealthCheckRequest::default()).await;
        answer.expect("a health service").get_ref().status() == ServingStatus::Serving
    })
}

/// The services that reflection lists, each checked to have a schema.
pub fn services(server: &Server) -> Vec<String> {
    let listing = reflect(server, MessageRequest::ListServices(String::new()));
    let MessageResponse::ListServicesResponse(listing) = listing else {
        panic!("expected a listing, got {listing:?}");
    };
    let names: Vec<_> = listing.service.into_iter().map(|at| at.name).collect();
    for name in &names {
        let schema = reflect(server, MessageRequest::FileContainingSymbol(name.clone()));
        let found = matches!(schema, MessageResponse::FileDescriptorResponse(_));
        assert!(found, "{name} has no schema: {schema:?}");
    }
    names
}

fn reflect(server: &Server, question: MessageRequest) -> MessageResponse {
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(question),
    };
    with_channel(server, async |channel| {
        let mut client = ServerReflectionClient::new(channel);
        let call = client.server_reflection_info(tokio_stream::once(request));
        let mut answers = call.await.expect("a reflection service").into_inner();
        let answer = answers.message().await.expect("no error");
        answer
            .and_then(|at| at.message_response)
            .expect("an answer")
    })
}
