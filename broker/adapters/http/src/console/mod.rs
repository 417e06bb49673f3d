//! The web console: its files, and the JSON that its page needs besides the REST API.
//!
//! What is under `/console/api` ships with the page that reads it, and so may change with any release.

mod changes;
mod check;
mod clients;
mod files;
mod listing;
mod overview;
mod publishing;
mod queues;
mod rights;
mod session;
mod topics;
mod tree;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post, put};

use super::Api;

pub fn routes() -> Router<Arc<Api>> {
    let exchange = put(changes::declare_exchange).delete(changes::delete_exchange);
    let queue = put(changes::declare_queue).delete(changes::delete_queue);
    let bindings = get(queues::bindings).post(changes::bind);
    let api = [
        ("overview", get(overview::show)),
        ("clients", get(clients::list)),
        ("clients/{id}", get(clients::show).delete(clients::kick)),
        ("check", get(check::show)),
        (
            "users",
            get(users::list).post(users::change).delete(users::remove),
        ),
        ("topics", get(topics::list)),
        ("tree", get(tree::show)),
        ("rights/{name}", get(rights::show)),
        ("hosts", get(queues::hosts)),
        ("stored", get(topics::stored)),
        ("memory-topics/{name}", put(changes::create_memory_topic)),
        ("exchanges", get(queues::exchanges)),
        ("exchanges/{name}", exchange),
        ("exchanges/{name}/messages", post(publishing::publish)),
        ("queues", get(queues::queues)),
        ("queues/{name}", queue),
        ("bindings", bindings.delete(changes::unbind)),
    ];
    let files =
        (Router::new().route("/", get(files::index))).route("/console/{*path}", get(files::named));
    let public = files
        .route("/console/session", get(session::show))
        .route("/console/login", post(session::log_in))
        .route("/console/logout", post(session::log_out));
    (api.into_iter()).fold(public, |router, (path, methods)| {
        router.route(&format!("/console/api/{path}"), methods)
    })
}
