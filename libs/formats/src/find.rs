//! Searches and compares names and cells. Most are under 16 bytes, too short for `memchr` to pay for its
//! call.

pub(crate) use penstock_event::is_same_name as is_same;

/// The next byte that is below `bound` or one of `others`, looking at eight at a time. It does not look at
/// the last seven bytes, so the caller checks what it finds.
#[inline(always)]
pub(crate) fn candidate(bytes: &[u8], mut at: usize, bound: u8, others: [u8; 2]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let hits = (below(word, bound) | equal(word, others[0]) | equal(word, others[1])) & (ONES << 7);
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}
