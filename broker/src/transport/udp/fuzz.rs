//! Both kinds of session, and the cookies, under datagrams that say anything.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use trefoil_fuzz::{Shape, samples};
use trefoil_proto::bus;
use trefoil_proto::udp::MAX_DATAGRAM_BYTES;

use super::cookie::Cookies;
use super::fitting::{body, first_frame};
use super::plain::Plain;
use super::segmented::Segmented;
use super::session::SessionRules;

fn assert_whole(mut frames: &[u8], check: impl Fn(&[u8])) {
    while !frames.is_empty() {
        let frame = first_frame(frames).expect("a frame is cut short");
        check(body(frame));
        frames = &frames[frame.len()..];
    }
}

/// Each frame of `input` is a datagram. Answers whether a request came out.
fn drive(mut rules: impl SessionRules, mut input: &[u8], responses: &[Vec<u8>]) -> bool {
    let (mut now, mut has_passed) = (Duration::ZERO, false);
    let mut responses = responses.iter().cycle();
    while !input.is_empty() {
        now += Duration::from_millis(60);
        let length = first_frame(input).map_or(input.len(), <[u8]>::len);
        rules.receive(
            Bytes::copy_from_slice(input.split_off(..length).unwrap()),
            now,
        );
        let mut requests = BytesMut::new();
        rules.pop(&mut requests);
        assert_whole(&requests, |_| {});
        has_passed |= !requests.is_empty();
        rules.push(&samples::framed(responses.next().cloned()));
        while let Some(datagram) = rules.poll_datagram(now) {
            assert!(datagram.len() <= MAX_DATAGRAM_BYTES);
            assert_whole(&datagram, |body| drop(bus::Response::decode(body).unwrap()));
        }
        assert!(rules.due().is_none_or(|due| due > now));
    }
    has_passed
}

#[test]
fn fuzz_plain_session() {
    let responses = samples::responses();
    let samples = samples::conversations().map(samples::framed);
    trefoil_fuzz::run(Shape::Frames, &samples, |input| {
        drive(Plain::default(), input, &responses)
    });
}

#[test]
fn fuzz_segmented_session() {
    let responses = samples::responses();
    let samples = samples::conversations()
        .map(|requests| samples::framed(samples::segments(&samples::framed(requests))));
    trefoil_fuzz::run(Shape::Frames, &samples, |input| {
        drive(Segmented::new(samples::UDP_SESSION), input, &responses)
    });
}

#[test]
fn fuzz_cookie() {
    let (cookies, address, now) = (
        Cookies::new(),
        ([127, 0, 0, 1], 1).into(),
        Duration::from_secs(1),
    );
    let issued = cookies.issue(address, now);
    trefoil_fuzz::run(Shape::Raw, &[&issued], |cookie| {
        let is_taken = cookies.check(cookie, address, now).is_some();
        assert_eq!(is_taken, cookie == issued);
        is_taken
    });
}
