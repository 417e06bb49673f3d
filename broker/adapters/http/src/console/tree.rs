//! The tree of topics that have had traffic lately or hold a retained message.

use std::sync::Arc;

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::inspection::Outline;
use trefoil_adapter::model::TopicId;

use super::listing::JsonAnswer;
use crate::extract::{Actor, Parameters};
use crate::failure::Failure;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeQuery {
    #[serde(default)]
    search: String,
    /// The branches that are open, one on each line and each with a slash at its end.
    #[serde(default)]
    open: String,
}

pub async fn show(
    Actor(api, principal): Actor,
    Parameters(asked): Parameters<TreeQuery>,
) -> JsonAnswer {
    let parents = Vec::from_iter(
        [""].into_iter()
            .chain(asked.open.lines())
            .map(Arc::<str>::from),
    );
    if parents.len() > Outline::MAX_PARENTS || parents[1..].iter().any(|it| !it.ends_with('/')) {
        let most = Outline::MAX_PARENTS - 1;
        let why = format!("open has up to {most} lines, each of which ends with a slash");
        return Err(Failure::bad(why));
    }
    let tree = (api.inspector).tree(&principal, &api.retained, parents.clone(), &asked.search);
    let tree = tree.await;
    let may_read = |text: String| {
        TopicId::or_pattern(text.as_bytes()).is_ok_and(|it| principal.may_read(&it).is_ok())
    };
    let levels = parents.iter().zip(&tree.levels).map(|(parent, level)| {
        let children = level.children.iter().map(|(name, child)| {
            json!({
                "name": name,
                "branch": child.has_children,
                "idleMs": child.idle.map(|it| it.as_millis()),
                "retained": child.retained.as_deref().map(excerpt),
                "mayRead": may_read(format!("{parent}{name}")),
                "mayReadBelow": child.has_children && may_read(format!("{parent}{name}/#")),
            })
        });
        let children = Value::from_iter(children);
        json!({"parent": &**parent, "partial": level.is_partial, "children": children})
    });
    let missing = tree.missing.as_ref().map(ToString::to_string);
    Ok(Json(
        json!({"levels": Value::from_iter(levels), "missing": missing}),
    ))
}

/// Text or bytes, as in a message. Text may have been cut inside a character.
fn excerpt(data: &[u8]) -> Value {
    match str::from_utf8(data) {
        Ok(text) => text.into(),
        Err(cut) if cut.error_len().is_none() && cut.valid_up_to() > 0 => {
            String::from_utf8_lossy(&data[..cut.valid_up_to()]).into()
        }
        Err(_) => data.into(),
    }
}
