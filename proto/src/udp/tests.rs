//! Two channels on a bad network, in virtual time.

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;

use super::{MAX_DATAGRAM_BYTES, ROOM_BYTES, Reliable, WINDOW, segment};
use crate::{bus, frame};

const STEP: Duration = Duration::from_millis(5);

/// Sends `frames` one way. Each datagram meets the next of `fates`: the delays of its copies, in
/// steps. The reader rests at first. Gives the bytes that came out.
fn carry(frames: &[Vec<u8>], fates: Vec<Vec<u32>>, rest: u32) -> Vec<u8> {
    let mut ends = [Reliable::new(7, None), Reliable::new(7, None)];
    frames.iter().for_each(|frame| ends[0].push(frame));
    ends[0].finish();
    let mut fates = fates.into_iter();
    let mut under_way: Vec<(u32, usize, Bytes)> = Vec::new();
    let mut out = Vec::new();
    for step in 0..100_000 {
        let now = STEP * step;
        for (_, to, datagram) in under_way.extract_if(.., |(at, ..)| *at <= step) {
            assert!(ends[to].receive(segment(&datagram).unwrap(), now));
        }
        if step >= rest {
            out.extend(std::iter::from_fn(|| ends[1].pop()).flatten());
        }
        for (from, end) in ends.iter_mut().enumerate() {
            while let Some(datagram) = end.poll_datagram(now) {
                let delays = fates.next().unwrap_or(vec![0]).into_iter();
                under_way.extend(delays.map(|delay| (step + delay, 1 - from, datagram.clone())));
            }
            assert!(end.due().is_none_or(|due| due > now));
        }
        if ends[0].is_delivered() && ends[1].has_ended() {
            return out;
        }
    }
    panic!("the stream never ended");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_stream_survives_loss_duplication_reordering_and_a_resting_reader(
        sizes in prop::collection::vec(1..3000usize, 0..120),
        fates in prop::collection::vec(prop::collection::vec(0..40u32, 0..3), 0..600),
        rest in 0..600u32,
    ) {
        let frames: Vec<_> = sizes.iter().zip(0u8..).map(|(&size, fill)| vec![fill; size]).collect();
        prop_assert!(carry(&frames, fates, rest) == frames.concat());
    }
}

#[test]
fn the_largest_segment_fits_a_datagram() {
    let segment = Some(bus::Segment {
        session: u32::MAX,
        number: u64::MAX,
        frames: vec![1; ROOM_BYTES].into(),
        last: true,
        replaced: ROOM_BYTES as u32,
        stamp: u32::MAX,
        expected: u64::MAX,
        held: u64::MAX,
        room: WINDOW as u32,
        echo: u32::MAX,
        missed: u64::MAX,
    });
    let mut datagram = bytes::BytesMut::new();
    frame::put(&bus::SegmentFrame { segment }, &mut datagram);
    assert!(datagram.len() <= MAX_DATAGRAM_BYTES);
}

#[test]
fn a_receiver_holds_one_window_and_believes_no_impossible_receipt() {
    let mut channel = Reliable::new(7, None);
    for number in (1..1000).chain([u64::MAX]) {
        let segment = bus::Segment {
            session: 7,
            number,
            expected: [1, u64::MAX][number as usize % 2],
            room: u32::MAX,
            missed: u64::MAX,
            ..Default::default()
        };
        channel.receive(segment, Duration::ZERO);
    }
    assert_eq!(std::iter::from_fn(|| channel.pop()).count() as u64, WINDOW);
    assert_eq!(channel.take_missed(), 0);
}

#[test]
fn fuzz_channel() {
    use trefoil_fuzz::{Shape, samples};
    let sample = samples::framed(samples::segments(&[1; 300]));
    trefoil_fuzz::run(Shape::Frames, &[sample], |mut input| {
        let mut channel = Reliable::new(samples::UDP_SESSION, Some(|_| (Bytes::new(), 1)));
        (0..6).for_each(|_| channel.push(&[0; ROOM_BYTES]));
        channel.finish();
        let (mut now, mut firsts, mut popped) =
            (Duration::ZERO, std::collections::BTreeMap::new(), 0);
        while let Ok(Some(body)) = frame::peek(input, usize::MAX) {
            now += 10 * STEP;
            while let Some(datagram) = channel.poll_datagram(now) {
                assert!(datagram.len() <= MAX_DATAGRAM_BYTES && segment(&datagram).is_some());
            }
            assert!(channel.due().is_none_or(|due| due > now));
            if let Some(segment) = segment(input)
                && channel.receive(segment.clone(), now)
                && segment.number <= popped + WINDOW
            {
                firsts.entry(segment.number).or_insert(segment.frames);
            }
            while let Some(frames) = channel.pop() {
                popped += 1;
                assert_eq!(frames, firsts[&popped]);
            }
            input = &input[frame::PREFIX_BYTES + body.len()..];
        }
        assert!(channel.take_missed() <= 7);
        popped > 0
    });
}
