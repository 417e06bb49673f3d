//! The frames that tell of missed messages, to and from their protobuf forms.

use std::time::Duration;

use trefoil_proto::mesh::losses::loss::Kind;
use trefoil_proto::mesh::{self as wire, gap, losses};

use crate::mesh::frames::LinkGap;
use crate::model::{Loss, TopicId};

pub fn gap_to_wire(gap: LinkGap) -> wire::Gap {
    let [acked, unacked] = [gap.acked, gap.unacked].map(|all| {
        let written = |(id, age): (TopicId, Duration)| gap::Written {
            selector: id.as_str().to_owned(),
            age_us: age.as_micros() as u64,
        };
        all.into_iter().map(written).collect()
    });
    wire::Gap {
        age_us: gap.age.as_micros() as u64,
        acked,
        unacked,
    }
}

pub fn gap_from_wire(gap: wire::Gap) -> LinkGap {
    let [acked, unacked] = [gap.acked, gap.unacked].map(|all| {
        let written = |it: gap::Written| {
            // The empty one stands for every topic.
            let id = TopicId::or_pattern(it.selector.as_bytes()).unwrap_or_default();
            (id, Duration::from_micros(it.age_us))
        };
        all.into_iter().map(written).collect()
    });
    LinkGap {
        age: Duration::from_micros(gap.age_us),
        acked,
        unacked,
    }
}

pub fn losses_to_wire(all: Vec<Loss>) -> wire::Losses {
    let to_wire = |loss: Loss| losses::Loss {
        selector: loss.selector().as_str().to_owned(),
        kind: Some(match loss {
            Loss::Log(_) => Kind::Log(true),
            Loss::Share(_, group) => Kind::Share(group.to_string()),
            Loss::Relayed(_) => Kind::Relayed(true),
            Loss::Copies(_, change) => Kind::Copies(change),
        }),
    };
    wire::Losses {
        all: all.into_iter().map(to_wire).collect(),
    }
}

pub fn losses_from_wire(losses: wire::Losses) -> Vec<Loss> {
    let from_wire = |loss: losses::Loss| {
        let text = TopicId::or_pattern(loss.selector.as_bytes()).ok()?;
        Some(match loss.kind? {
            Kind::Log(_) => Loss::Log(text),
            Kind::Share(group) => Loss::Share(text, group.into()),
            Kind::Relayed(_) => Loss::Relayed(text),
            Kind::Copies(change) => Loss::Copies(text, change),
        })
    };
    losses.all.into_iter().filter_map(from_wire).collect()
}
