//! The value of one field.

/// The numbers are stored, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Float = 0,
    Signed = 1,
    Unsigned = 2,
    Bool = 3,
    Text = 4,
    Array = 5,
    SpilledText = 6,
    SpilledArray = 7,
}

impl ValueType {
    pub const ALL: [Self; 8] = [
        Self::Float,
        Self::Signed,
        Self::Unsigned,
        Self::Bool,
        Self::Text,
        Self::Array,
        Self::SpilledText,
        Self::SpilledArray,
    ];

    /// Whether a value is held as text, not in a 64-bit word.
    pub fn is_textual(self) -> bool {
        self as u8 >= Self::Text as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Always finite.
    Float(f64),
    Signed(i64),
    Unsigned(u64),
    Bool(bool),
    Text(&'a str),
    /// A JSON array, on one line.
    Array(&'a str),
    /// The SHA-256, in hex, of a text that is in object storage.
    SpilledText(&'a str),
    SpilledArray(&'a str),
}

/// What decides whether two values are the same reading.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Identity<'a> {
    Whole(i128),
    Other(u8, u64, &'a str),
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn from_parts(value_type: ValueType, word: u64, text: &'a str) -> Self {
        match value_type {
            ValueType::Float => Self::Float(f64::from_bits(word)),
            ValueType::Signed => Self::Signed(word as i64),
            ValueType::Unsigned => Self::Unsigned(word),
            ValueType::Bool => Self::Bool(word != 0),
            ValueType::Text => Self::Text(text),
            ValueType::Array => Self::Array(text),
            ValueType::SpilledText => Self::SpilledText(text),
            ValueType::SpilledArray => Self::SpilledArray(text),
        }
    }

    #[inline]
    pub(crate) fn into_parts(self) -> (ValueType, u64, &'a str) {
        match self {
            Self::Float(number) => (ValueType::Float, number.to_bits(), ""),
            Self::Signed(number) => (ValueType::Signed, number as u64, ""),
            Self::Unsigned(number) => (ValueType::Unsigned, number, ""),
            Self::Bool(flag) => (ValueType::Bool, u64::from(flag), ""),
            Self::Text(text) => (ValueType::Text, 0, text),
            Self::Array(text) => (ValueType::Array, 0, text),
            Self::SpilledText(hash) => (ValueType::SpilledText, 0, hash),
            Self::SpilledArray(hash) => (ValueType::SpilledArray, 0, hash),
        }
    }

    pub(crate) fn identity(self) -> Identity<'a> {
        match self {
            Self::Signed(number) => Identity::Whole(number.into()),
            Self::Unsigned(number) => Identity::Whole(number.into()),
            Self::Float(number) if number.abs() < 1e20 && number.fract() == 0.0 => {
                Identity::Whole(number as i128)
            }
            _ => {
                let (value_type, word, text) = self.into_parts();
                Identity::Other(value_type as u8, word, text)
            }
        }
    }
}
