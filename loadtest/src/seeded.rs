//! Random numbers that depend only on a seed and a position, so any of them can be drawn again alone.

/// The number at `position` in the SplitMix64 sequence of `seed`. It serves as a seed in its turn.
pub fn draw(seed: u64, position: u64) -> u64 {
    let mut bits = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Uniform in `0..bound`.
pub fn draw_below(seed: u64, position: u64, bound: u64) -> u64 {
    ((u128::from(draw(seed, position)) * u128::from(bound)) >> 64) as u64
}
