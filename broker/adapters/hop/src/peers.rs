//! Forms for a connection or a feed at another broker.
//!
//! A call is an atom with the name of who is acting, and then top-level posts. Its answer, once
//! they have taken effect, is the `error` forms that they caused.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::oneshot;
use trefoil_adapter::Service;
use trefoil_adapter::model::{BrokerId, Principal, Refusal};

use super::agent::Agent;
use super::forms::{self, Form};
use super::sexp::{Value, put_atom, values};
use super::{Hop, invalid};

const SERVICE: Service = Service {
    name: "hop",
    server: "that broker",
};

pub async fn call(
    hop: &Hop,
    broker: BrokerId,
    principal: &Principal,
    posts: &[u8],
) -> Result<Bytes, Refusal> {
    let mut request = Vec::new();
    put_atom(principal.name.as_bytes(), &mut request);
    request.extend_from_slice(posts);
    let answer = hop
        .backend
        .hub
        .ask(broker, SERVICE, vec![request.into()])
        .await;
    answer.map_err(|why| invalid(format!("the node's broker did not answer: {why}")))
}

pub fn serve(hop: &Arc<Hop>) {
    hop.backend.hub.serve(SERVICE, hop, |hop, _, request| {
        let (done, outcome) = oneshot::channel();
        // An agent needs a task of its own, which is also not cut short if the caller goes.
        let hub = hop.backend.hub.clone();
        hub.spawn(async move { drop(done.send(answer(hop, request).await)) });
        (outcome.map(|outcome| Ok(vec![outcome.unwrap_or(Err(Refusal::ShuttingDown))?]))).boxed()
    });
}

async fn answer(hop: Arc<Hop>, request: Bytes) -> Result<Bytes, Refusal> {
    let mut forms = values(&request);
    let name = forms.next().and_then(Value::atom).unwrap_or_default();
    let principal = (hop.backend.hub.access).principal_of(&String::from_utf8_lossy(name).into())?;
    let mut agent = Agent::new(hop, principal).await?;
    agent.is_for_peer = true;
    for form in forms {
        let Ok(Form::Post { name, body }) = Form::parse(form) else {
            return Err(forms::not_understood());
        };
        if let Err(refusal) = agent.hand(name, body).await {
            agent.complain(&refusal, form).await;
        }
    }
    agent.flush().await;
    Ok(agent.errors.into())
}
