//! Undoes a body's compression, up to a limit.

use std::io::Read;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

impl Encoding {
    /// Reads a `Content-Encoding` header.
    pub fn parse(header: &str) -> Option<Self> {
        match header.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Some(Self::Identity),
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// What the first four bytes of a body or a file show.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            _ => Self::Identity,
        }
    }

    pub(crate) fn reader<'a>(
        self,
        source: impl Read + Send + 'a,
    ) -> std::io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Identity => Box::new(source),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(source)),
            Self::Zstd => Box::new(zstd::Decoder::new(source)?),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    #[error("the body is over the size limit once inflated; send it in parts")]
    TooLarge,
    #[error("the body does not match its Content-Encoding: {0}")]
    Invalid(String),
}

/// Stops one byte past `bytes_max`, however far the body would inflate.
pub fn inflate(body: &[u8], encoding: Encoding, bytes_max: usize) -> Result<Vec<u8>, InflateError> {
    // Telemetry shrinks to about a fifth.
    let expected_bytes = if encoding == Encoding::Identity { body.len() } else { 5 * body.len() };
    let mut inflated = Vec::with_capacity(expected_bytes.min(bytes_max));
    let limit = (bytes_max as u64).saturating_add(1);
    encoding
        .reader(body)
        .and_then(|reader| reader.take(limit).read_to_end(&mut inflated))
        .map_err(|error| InflateError::Invalid(error.to_string()))?;
    if inflated.len() > bytes_max { Err(InflateError::TooLarge) } else { Ok(inflated) }
}
