//! Which handler serves which path, and the description of them all.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use trefoil_adapter::model::Refusal;
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use super::failure::Failure;
use super::{
    Api, body, events, groups, health, keys, origin, post, prometheus, read, retained, topics,
    upgrade,
};

pub fn router(api: &Arc<Api>) -> Router {
    let topic = get(read::read)
        .post(post::post)
        .patch(topics::alter)
        .delete(topics::delete);
    let key = get(keys::get).put(keys::put).delete(keys::delete);
    let latest = get(retained::list)
        .put(retained::put)
        .delete(retained::delete);
    let membership = post(groups::join).delete(groups::leave);
    let routes = [
        ("/openapi.json", get(describe)),
        ("/mqtt", get(upgrade::mqtt)),
        ("/ws", get(upgrade::native)),
        ("/topics", get(topics::list)),
        ("/topics/{name}", topic),
        ("/topics/{name}/details", get(topics::details)),
        ("/topics/{name}/trim", post(topics::trim)),
        ("/topics/{name}/keys/{key}", key),
        ("/topics/{name}/events", get(events::watch)),
        ("/topics/{name}/commit", put(groups::commit)),
        ("/topics/{name}/ack", put(groups::ack)),
        ("/topics/{name}/groups", get(groups::list)),
        ("/topics/{name}/groups/{group}", delete(groups::delete)),
        ("/subscriptions/{name}", membership),
    ];
    let monitoring = [
        ("/metrics", get(prometheus::scrape)),
        ("/healthz", get(health::health)),
        ("/readyz", get(health::readiness)),
    ];
    let joined = from_fn_with_state(api.clone(), health::await_joined);
    let routes = routes.map(|(path, methods)| (path, methods.route_layer(joined.clone())));
    let mut router = super::console::routes().route_layer(joined.clone());
    for (path, methods) in routes.into_iter().chain(monitoring) {
        router = router.route(&format!("{path}/"), methods.clone());
        router = router.route(path, methods);
    }
    // The rest of the path is the name, so its slashes need no encoding.
    router = router.route("/retained/{*name}", latest.route_layer(joined));
    router = (router.fallback(no_such_path)).method_not_allowed_fallback(no_such_method);
    if api.hub.access.has_users() {
        router = router.layer(from_fn_with_state(api.clone(), super::login::guard));
    }
    router
        .layer(from_fn_with_state(api.clone(), upgrade::divert_mqtt))
        .layer(from_fn_with_state(api.clone(), origin::guard))
        .with_state(api.clone())
}

async fn no_such_path(request: Request) -> Failure {
    let path = Refusal::excerpt(request.uri().path().as_bytes());
    body::discard(request).await;
    let why = format!(
        "there is nothing at {path:?}; a / in a name is written %2F, and /openapi.json lists the paths"
    );
    Failure::new(StatusCode::NOT_FOUND, why)
}

async fn no_such_method(request: Request) -> Failure {
    let method = Refusal::excerpt(request.method().as_str().as_bytes());
    body::discard(request).await;
    let why = format!("this path does not take {method}; the Allow header lists its methods");
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, why)
}

/// This description
#[utoipa::path(get, path = "/openapi.json", tag = "description", responses(
    (status = 200, description = "An OpenAPI document", body = Object),
))]
async fn describe() -> Json<utoipa::openapi::OpenApi> {
    Json(Description::openapi())
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Trefoil",
        description = "Any broker takes any request. A trailing slash is optional, a / in a name \
            is written %2F, and a body is read as JSON whatever its Content-Type.",
    ),
    paths(
        topics::list, post::post, read::read, topics::delete, topics::details,
        topics::alter, topics::trim, keys::get, keys::put, keys::delete,
        groups::join, groups::leave, groups::commit, groups::ack, groups::list, groups::delete,
        events::watch, upgrade::native, prometheus::scrape, health::health, health::readiness,
        retained::list, retained::put, retained::delete, describe,
    ),
    components(schemas(Failure, post::Level, events::EventMessage, events::EventNotice)),
    modifiers(&AnyFailure),
)]
struct Description;

/// Adds the failures that every request can meet.
struct AnyFailure;

impl Modify for AnyFailure {
    fn modify(&self, description: &mut utoipa::openapi::OpenApi) {
        let schema = ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure")));
        let failure = ResponseBuilder::new()
            .description(
                "400: the request is wrong. 401: the broker has users, and the login (HTTP Basic) \
                 is missing or wrong. 403: its origin or Host is not allowed, the user lacks the \
                 right, or the topic is not the caller's. \
                 404: no such topic, group or consumer. 408: the body is too slow. 409: a conflict. \
                 413: too large. 415: the body is compressed. 429: the user is over a limit. \
                 503: no majority, or a limit is reached; try again. \
                 507: a disk is full or failing.",
            )
            .content("application/json", schema.build())
            .build();
        for path in description.paths.paths.values_mut() {
            let all = [
                &mut path.get,
                &mut path.post,
                &mut path.put,
                &mut path.patch,
                &mut path.delete,
            ];
            for operation in all.into_iter().flatten() {
                let responses = &mut operation.responses.responses;
                responses.insert("default".to_owned(), failure.clone().into());
            }
        }
    }
}
