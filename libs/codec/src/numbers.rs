//! Turns times and floats into small integers, without loss.

use multiversion::multiversion;

use crate::DecodeError;
use crate::chunks::{get_chunks, put_chunks};
use crate::wire::{COUNT_MAX, Input, Result, put_ints, put_varint};

/// Each is exact as a float.
const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
/// In place of a count of decimals: the floats' own bits follow.
const NO_SCALE: u8 = u8::MAX;
/// Adding this rounds to a whole number and leaves it in the low bits. Baseline x86-64 cannot round otherwise.
const ROUNDER: f64 = (3u64 << 51) as f64;

pub(crate) fn put_times(out: &mut Vec<u8>, times: &[i64], lengths: &[u32]) {
    // The unit is a constant, because dividing by one is many times faster.
    fn in_unit<const UNIT: i64>(times: &[i64]) -> Option<(u8, Vec<i64>)> {
        let fits = times.iter().all(|time| time % UNIT == 0);
        fits.then(|| (UNIT.ilog10() as u8, times.iter().map(|time| time / UNIT).collect()))
    }
    let coarse = in_unit::<1_000_000_000>(times)
        .or_else(|| in_unit::<1_000_000>(times))
        .or_else(|| in_unit::<1000>(times));
    let (zeros, values) = coarse.as_ref().map_or((0, times), |(zeros, values)| (*zeros, values));
    out.push(zeros);
    put_chunks(out, values, lengths);
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
pub(crate) fn get_times(input: &mut Input, lengths: &[u32], wanted: Option<&[u32]>) -> Result<Vec<i64>> {
    let unit = 10u64.wrapping_pow(input.byte()?.into());
    Ok(get_chunks(input, lengths, wanted)?.into_iter().map(|count| count.wrapping_mul(unit) as i64).collect())
}

#[inline]
fn unscale(scaled: i64, power: f64) -> u64 {
    ((f64::from_bits(ROUNDER.to_bits().wrapping_add(scaled as u64)) - ROUNDER) / power).to_bits()
}

/// Right only if [`unscale`] gives the same bits back.
#[inline]
fn scale(bits: u64, power: f64) -> i64 {
    (f64::from_bits(bits) * power + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

#[inline]
fn fits(bits: u64, power: f64) -> bool {
    unscale(scale(bits, power), power) == bits
}

/// `floats` in the fewest decimals that spell nearly all of them, and the indexes of the rest, such as -0.0.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn to_decimals(floats: &[u64]) -> Option<(usize, Vec<i64>, Vec<usize>)> {
    let misfits_max = floats.len() / 32;
    let sample = [0, floats.len() / 3, floats.len() * 2 / 3].map(|index| floats[index]);
    POWERS_OF_TEN.iter().enumerate().find_map(|(decimals, &power)| {
        if sample.iter().filter(|&&bits| !fits(bits, power)).count() > misfits_max.min(1) {
            return None;
        }
        // Two passes with no branch, which the compiler turns into vector code.
        let scaled: Vec<i64> = floats.iter().map(|&bits| scale(bits, power)).collect();
        let errors = || scaled.iter().zip(floats).map(|(&scaled, &bits)| unscale(scaled, power) ^ bits);
        let mut misfits = Vec::new();
        if errors().fold(0, |any, error| any | error) != 0 {
            misfits.extend(
                errors()
                    .enumerate()
                    .filter(|&(_, error)| error != 0)
                    .map(|(index, _)| index)
                    .take(misfits_max + 1),
            );
        }
        (misfits.len() <= misfits_max).then_some((decimals, scaled, misfits))
    })
}

pub(crate) fn put_words(out: &mut Vec<u8>, words: &[u64], lengths: &[u32]) {
    put_chunks(out, &words.iter().map(|&word| word as i64).collect::<Vec<_>>(), lengths);
}

pub(crate) fn put_floats(out: &mut Vec<u8>, floats: &[u64], lengths: &[u32]) {
    let Some((decimals, mut scaled, misfits)) = to_decimals(floats) else {
        out.push(NO_SCALE);
        return put_words(out, floats, lengths);
    };
    for &index in &misfits {
        scaled[index] = index.checked_sub(1).map_or(0, |before| scaled[before]);
    }
    out.push(decimals as u8);
    put_varint(out, misfits.len() as u64);
    put_ints(out, misfits.iter().map(|&index| index as i64));
    put_ints(out, misfits.iter().map(|&index| floats[index] as i64));
    put_chunks(out, &scaled, lengths);
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
pub(crate) fn get_floats(input: &mut Input, lengths: &[u32], wanted: Option<&[u32]>) -> Result<Vec<u64>> {
    let decimals = input.byte()?;
    if decimals == NO_SCALE {
        return get_chunks(input, lengths, wanted);
    }
    let power =
        *POWERS_OF_TEN.get(usize::from(decimals)).ok_or(DecodeError::Corrupt("scale out of range"))?;
    let misfit_count = input.count(COUNT_MAX)?;
    let (indexes, misfits) = (input.ints(misfit_count)?, input.ints(misfit_count)?);
    let mut floats = get_chunks(input, lengths, wanted)?;
    floats.iter_mut().for_each(|word| *word = unscale(*word as i64, power));
    for (index, bits) in indexes.into_iter().zip(misfits) {
        let place = wanted.map_or(Some(index as usize), |wanted| wanted.binary_search(&(index as u32)).ok());
        if let Some(float) = place.and_then(|place| floats.get_mut(place)) {
            *float = bits;
        }
    }
    Ok(floats)
}
