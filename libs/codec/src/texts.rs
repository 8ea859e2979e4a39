//! Series keys and textual values: their lengths, then all their bytes compressed together.

use std::cell::RefCell;
use std::ops::Range;

use penstock_event::Texts;
use zstd::bulk::{Compressor, Decompressor};

use crate::DecodeError;
use crate::wire::{Input, Result, ensure, put_bytes, put_ints};

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;
/// Below this, compressing costs more time than it saves bytes.
const COMPRESSED_BYTES_MIN: usize = 256;
/// Far above what a block or a record holds.
const TEXT_BYTES_MAX: u64 = 16 * 1024 * 1024;

/// How hard texts are compressed.
#[derive(Clone, Copy)]
pub enum Effort {
    /// For what is soon trimmed, replaced or thrown away.
    Fast,
    Small,
}

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("1 is a level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub(crate) fn put_texts(out: &mut Vec<u8>, texts: &Texts, indexes: Range<usize>, effort: Effort) {
    put_ints(out, texts.lengths(indexes.clone()).map(|length| length as i64));
    let plain = texts.joined_at(indexes).as_bytes();
    let compressed = match effort {
        _ if plain.len() < COMPRESSED_BYTES_MIN => None,
        Effort::Fast => Some((LZ4, lz4_flex::block::compress(plain))),
        Effort::Small => {
            COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(plain)).ok().map(|bytes| (ZSTD, bytes))
        }
    };
    let smaller = compressed.as_ref().filter(|(_, bytes)| bytes.len() < plain.len());
    let (method, bytes) = smaller.map_or((PLAIN, plain), |(method, bytes)| (*method, bytes));
    out.push(method);
    put_bytes(out, bytes);
}

pub(crate) fn get_texts(input: &mut Input, count: usize) -> Result<Texts> {
    let lengths = input.ints(count)?;
    let total = lengths.iter().fold(0u64, |total, &length| total.saturating_add(length));
    ensure(total <= TEXT_BYTES_MAX, "texts too long")?;
    let plain = match (input.byte()?, input.bytes()?) {
        (PLAIN, bytes) => Some(bytes.to_vec()),
        (LZ4, bytes) => lz4_flex::block::decompress(bytes, total as usize).ok(),
        (ZSTD, bytes) => DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(bytes, total as usize)).ok(),
        _ => None,
    };
    let joined = plain.and_then(|plain| String::from_utf8(plain).ok());
    joined
        .and_then(|joined| Texts::from_lengths(joined, &lengths))
        .ok_or(DecodeError::Corrupt("unreadable texts"))
}
