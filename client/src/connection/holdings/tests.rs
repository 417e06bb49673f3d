//! The deadlines of getting things back, in virtual time.

use super::*;

fn topic(owner: u64) -> Topic {
    Topic {
        id: "t".to_owned(),
        owner,
        ..Topic::default()
    }
}

/// Refuses every claim until there is none, and returns how long that took and the events.
fn refuse_all(holdings: &mut Holdings, start: Instant, code: ErrorCode) -> (u64, Vec<Event>) {
    let (mut last, mut events) = (start, Vec::new());
    while let Some(now) = holdings.retry_due() {
        for (claim, _) in holdings.claims_due(now) {
            let description = String::new();
            events.extend(holdings.reclaimed(
                claim,
                Err(Error::Refused { code, description }),
                now,
            ));
        }
        last = now;
    }
    assert!(holdings.are_settled());
    ((last - start).as_secs(), events)
}

#[test]
fn a_missing_topic_is_reported_once_and_awaited_for_a_minute() {
    let (mut holdings, now) = (Holdings::default(), Instant::now());
    holdings.record(&CallKind::Subscribe("t".into()), &[topic(7)]);
    holdings.reclaim_all(now, Duration::from_secs(6));
    let (seconds, events) = refuse_all(&mut holdings, now, ErrorCode::TopicDoesNotExist);
    assert_eq!(seconds, 60);
    assert!(matches!(&events[..], [Event::Notice(notice)] if notice.ends_subscription));
    assert!(holdings.subscriptions.is_empty());
}

#[test]
fn a_taken_id_is_given_up_once_the_old_connection_must_be_gone() {
    let (mut holdings, now) = (Holdings::default(), Instant::now());
    holdings.record(&CallKind::Add(NewTopic::owned("t", "News")), &[topic(7)]);
    holdings.reclaim_all(now, Duration::from_secs(6));
    let (seconds, events) = refuse_all(&mut holdings, now, ErrorCode::TopicExists);
    assert_eq!(seconds, 12);
    assert!(matches!(&events[..], [Event::TopicLost { .. }]));
}

#[test]
fn a_missing_open_topic_is_subscribed_to_with_wait() {
    let (mut holdings, now) = (Holdings::default(), Instant::now());
    holdings.record(&CallKind::Subscribe("t".into()), &[topic(0)]);
    holdings.reclaim_all(now, Duration::ZERO);
    let (claim, first) = holdings.claims_due(now).remove(0);
    let (code, description) = (ErrorCode::TopicDoesNotExist, String::new());
    let told = holdings.reclaimed(claim, Err(Error::Refused { code, description }), now);
    let (_, second) = holdings.claims_due(now).remove(0);
    assert!(told.is_none() && !first.wait && second.wait);
}
