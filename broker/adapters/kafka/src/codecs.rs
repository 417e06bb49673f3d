//! Decompresses a batch's records, but never to more than a limit.

use std::io::{self, Read};

use kafka_protocol::ResponseError;

use super::errors::Fault;
use super::wire::SliceReader;

/// What the blocks of Java's snappy come behind, with two versions.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEAD_BYTES: usize = 16;
/// 128 MiB, which zstd's highest level asks for. It is touched only as far as there is output.
const ZSTD_WINDOW_BITS: u32 = 27;

pub fn decompress(codec: i16, packed: &[u8], limit: usize) -> Result<Vec<u8>, Fault> {
    let mut out = Vec::new();
    let mut read =
        |from: &mut dyn Read| from.take(limit as u64 + 1).read_to_end(&mut out).map(drop);
    let outcome = match codec {
        1 => read(&mut flate2::read::MultiGzDecoder::new(packed)),
        2 => snappy(packed, limit, &mut out),
        3 => read(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        4 => zstd::Decoder::with_buffer(packed).and_then(|mut it| {
            it.window_log_max(ZSTD_WINDOW_BITS)?;
            read(&mut it)
        }),
        _ => {
            return Err(Fault::new(
                ResponseError::UnsupportedCompressionType,
                format_args!("there is no codec {codec}"),
            ));
        }
    };
    match outcome {
        Err(why) if why.kind() != io::ErrorKind::FileTooLarge => Err(Fault::new(
            ResponseError::InvalidRecord,
            format_args!("a batch cannot be decompressed: {why}"),
        )),
        Ok(()) if out.len() <= limit => Ok(out),
        _ => Err(too_large()),
    }
}

pub fn too_large() -> Fault {
    Fault::new(
        ResponseError::MessageTooLarge,
        "a batch is too large once it is decompressed",
    )
}

fn snappy(packed: &[u8], limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let mut add = |block: &[u8]| {
        let (start, length) = (out.len(), snap::raw::decompress_len(block)?);
        if length > limit - start {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        out.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
        Ok(())
    };
    if !packed.starts_with(XERIAL) {
        return add(packed);
    }
    let mut rest = SliceReader::new(packed.get(XERIAL_HEAD_BYTES..).unwrap_or_default());
    while !rest.rest().is_empty() {
        add(rest
            .i32()
            .and_then(|it| rest.take(it.into()))
            .ok_or(io::ErrorKind::UnexpectedEof)?)?;
    }
    Ok(())
}
