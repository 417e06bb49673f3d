//! Marks and segments that hold anything at all.

use trefoil_fuzz::Shape;

use super::*;

#[test]
fn fuzz_marks() {
    let (disk, log) = new_log();
    let empty = log.mark();
    fill(&log, 3, 8);
    log.trim(5).unwrap();
    let samples = [empty.encode(), log.mark().encode()];
    trefoil_fuzz::run(Shape::Raw, &samples, |bytes| {
        let mark = Mark::decode(bytes.to_vec().into()).inspect(|mark| {
            assert_eq!(Mark::decode(mark.encode()).as_ref(), Some(mark));
            assert!(mark.bounds().earliest <= mark.bounds().latest);
        });
        mark.is_some()
    });
    assert_eq!(read_all(&open(&disk, &log.mark())).len(), 2);
}

#[test]
fn fuzz_segments() {
    let (disk, log) = new_log();
    let ((all, mark), (_, peer)) = ((fill(&log, 3, 16), log.mark()), new_log());
    peer.add(&all).unwrap();
    let bytes = log.files().read(0, 0, 1 << 20).unwrap();
    trefoil_fuzz::run(Shape::Raw, &[bytes], |bytes| {
        let file = disk.handle().create(&segment(0)).unwrap();
        file.write_at(&[bytes], 0).unwrap();
        let log = open(&disk, &mark);
        let pages =
            [Start::Earliest, Start::Offset(6), Start::Time(80)].map(|start| log.read(start, ALL));
        for (page, first) in pages.iter().zip([0, 6, 8]) {
            match page {
                Ok(page) => assert_eq!(page.batches, between(&all, first, page.next)),
                Err(error) => assert!(matches!(error, Error::Damaged { .. })),
            }
        }
        super::damage::heal(&log, &peer);
        pages[0].is_ok()
    });
}
