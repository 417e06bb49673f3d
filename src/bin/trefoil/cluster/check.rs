//! `trefoil cluster check`.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use trefoil_console::escaped;
use trefoil_proto::admin::{Nothing, Problem};

use crate::admin::{AdminClient, Report};

/// Longer than a broker waits for its peers.
const PATIENCE: Duration = Duration::from_secs(20);

/// That the broker cannot be asked is a problem like any other.
pub async fn problems(asked: &AdminClient) -> Vec<Problem> {
    let checking = asked.call(async |mut admin| admin.check(Nothing {}).await);
    let failure = |error: anyhow::Error| Problem {
        what: format!("{error:#}"),
        remedy: "start that broker, or mend the login, or ask another with -b".into(),
        brokers: Vec::new(),
    };
    asked
        .within(PATIENCE, checking)
        .await
        .map_or_else(|error| vec![failure(error)], |it| it.all)
}

pub fn report(problems: &[Problem]) -> Report {
    let describe = |Problem {
                        what,
                        remedy,
                        brokers,
                    }: &Problem| {
        let seen = Some(brokers)
            .filter(|it| !it.is_empty())
            .map(|it| format!("  seen at: {}\n", it.iter().map(escaped).join(", ")));
        format!(
            "{}\n{}  remedy:  {}\n",
            escaped(what),
            seen.unwrap_or_default(),
            escaped(remedy)
        )
    };
    let text = match problems {
        [] => "All is well.\n".into(),
        _ => problems.iter().map(describe).join("\n"),
    };
    (
        text,
        json!({"ok": problems.is_empty(), "problems": problems}),
    )
}
