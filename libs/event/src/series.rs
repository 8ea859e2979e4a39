//! A series: device, kind and tags, as one string that sorts by device first.

use crate::EventError;

pub const DEFAULT_KIND: &str = "telemetry";
/// Stands for the device of a reject that names none. No sender can type it by chance.
pub const UNKNOWN_DEVICE: &str = "\u{1}";
/// For a device or a kind. Long enough for a device named by its whole tag set.
pub const NAME_BYTES_MAX: usize = 1024;
/// A thirty-second of a log record.
pub const SERIES_BYTES_MAX: usize = 8 * 1024;

/// Sorts before every character, so `pump` and all its series come before `pump-1`.
const SEPARATOR: char = '\0';

/// `device`, `kind`, then each tag's key and value in the order of the keys, with NUL between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series<'a>(&'a str);

impl<'a> Series<'a> {
    /// `key` came from [`Series::key`].
    pub fn from_key(key: &'a str) -> Self {
        Self(key)
    }

    pub fn key(self) -> &'a str {
        self.0
    }

    #[inline]
    pub fn device(self) -> &'a str {
        self.parts().next().unwrap_or_default()
    }

    pub fn kind(self) -> &'a str {
        self.parts().nth(1).unwrap_or_default()
    }

    #[inline]
    pub fn tags(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.split().2
    }

    /// Its device, kind and tags, in one pass.
    #[inline(always)]
    pub fn split(self) -> (&'a str, &'a str, impl Iterator<Item = (&'a str, &'a str)>) {
        let mut parts = self.parts();
        let (device, kind) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        (device, kind, std::iter::from_fn(move || Some((parts.next()?, parts.next()?))))
    }

    #[inline]
    fn parts(self) -> impl Iterator<Item = &'a str> {
        let mut rest = Some(self.0);
        std::iter::from_fn(move || {
            let text = rest?;
            let end = part_length(text.as_bytes());
            rest = text.get(end + 1..);
            Some(&text[..end])
        })
    }
}

/// Looks at eight bytes at a time. Parts are too short for `memchr` to pay for its call.
#[inline(always)]
fn part_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return 8 * index + zeros.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|&&byte| byte != SEPARATOR as u8).count()
}

/// A buffer to build series in, one after another.
#[derive(Default)]
pub struct SeriesKey(String);

impl SeriesKey {
    /// Sorts `tags` by key.
    pub fn build(
        &mut self,
        device: &str,
        kind: &str,
        tags: &mut [(&str, &str)],
    ) -> Result<Series<'_>, EventError> {
        check_name("device id", device)?;
        check_name("kind", kind)?;
        if !tags.is_sorted_by(|left, right| left.0.bytes().lt(right.0.bytes())) {
            tags.sort_unstable();
            if let Some(pair) = tags.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                return Err(EventError::RepeatedTag(pair[0].0.chars().take(100).collect()));
            }
        }
        let length = device.len()
            + 1
            + kind.len()
            + tags.iter().map(|(name, value)| 2 + name.len() + value.len()).sum::<usize>();
        if length > SERIES_BYTES_MAX {
            return Err(EventError::LongSeries(length));
        }
        let key = &mut self.0;
        key.clear();
        key.reserve(length);
        key.push_str(device);
        key.push(SEPARATOR);
        key.push_str(kind);
        for (name, value) in tags.iter() {
            key.push(SEPARATOR);
            key.push_str(name);
            key.push(SEPARATOR);
            key.push_str(value);
        }
        if separator_count(key.as_bytes()) != 1 + 2 * tags.len() {
            return Err(EventError::Nul);
        }
        Ok(Series(key))
    }
}

/// `memchr` would go byte by byte through much of so short a text.
fn separator_count(key: &[u8]) -> usize {
    let in_chunk =
        |chunk: &[u8]| usize::from(chunk.iter().map(|&byte| u8::from(byte == SEPARATOR as u8)).sum::<u8>());
    key.chunks(255).map(in_chunk).sum()
}

fn check_name(what: &'static str, name: &str) -> Result<(), EventError> {
    match name.len() {
        0 => Err(EventError::EmptyName(what)),
        1..=NAME_BYTES_MAX => Ok(()),
        bytes => Err(EventError::LongName { what, bytes }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_read_back_with_tags_in_order() {
        let mut key = SeriesKey::default();
        let series = key.build("井戸 1/+", "env", &mut [("site", ""), ("floor", "2")]).unwrap();
        assert_eq!((series.device(), series.kind()), ("井戸 1/+", "env"));
        assert_eq!(series.tags().collect::<Vec<_>>(), [("floor", "2"), ("site", "")]);
    }

    #[test]
    fn names_that_would_blur_two_series_are_refused() {
        let error =
            |device, tags: &[_]| SeriesKey::default().build(device, "env", &mut tags.to_vec()).unwrap_err();
        assert_eq!(error("a\0b", &[]), EventError::Nul);
        assert_eq!(error("a", &[("k", "v\0x\0y")]), EventError::Nul);
        assert_eq!(error("a", &[("k", "1"), ("k", "2")]), EventError::RepeatedTag("k".into()));
        assert_eq!(error("", &[]), EventError::EmptyName("device id"));
    }
}
