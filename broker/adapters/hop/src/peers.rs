//! Forms for a connection or a feed at another broker.
//!
//! A call has the name of who is acting, and top-level posts. Its answer, once they have taken
//! effect, is the `error` forms that they caused.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_adapter::model::Refusal;

use super::Hop;
use super::agent::{Agent, SERVICE};
use super::forms::{self, Form, HopPost};
use super::sexp::values;

pub fn serve(hop: &Arc<Hop>) {
    // An agent needs a task of its own, which is also not cut short if the caller goes.
    (hop.backend.hub).serve(&SERVICE, hop, |hop, _, (name, posts)| {
        hop.backend.hub.detach(answer(hop.clone(), name, posts))
    });
}

async fn answer(hop: Arc<Hop>, name: Arc<str>, posts: Bytes) -> Result<Bytes, Refusal> {
    let principal = hop.backend.hub.access.principal_of(&name)?;
    let mut agent = Agent::new(hop, principal).await?;
    agent.is_for_peer = true;
    for form in values(&posts) {
        let Ok(Form::Post(HopPost { name, body, .. })) = Form::parse(form) else {
            return Err(forms::not_understood());
        };
        if let Err(refusal) = agent.hand(name, body).await {
            agent.complain(&refusal, form).await;
        }
    }
    agent.flush().await;
    Ok(agent.errors.into())
}
