//! Integers and floats on one line, with no rounding between them.

use std::cmp::Ordering;

use penstock_event::Value;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Whole(i128),
    /// Always finite.
    Float(f64),
}

impl Number {
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Float(number) => Some(Self::Float(number)),
            Value::Signed(number) => Some(Self::Whole(number.into())),
            Value::Unsigned(number) => Some(Self::Whole(number.into())),
            _ => None,
        }
    }

    /// The nearest.
    pub fn to_float(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let float = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self::Float);
        text.parse().ok().map(Self::Whole).or_else(float)
    }

    /// The same number as a float, if one holds it exactly. Floats compare fastest with their own kind.
    pub(crate) fn preferring_float(self) -> Self {
        match self {
            Self::Whole(whole) if Self::Float(whole as f64) == self => Self::Float(whole as f64),
            _ => self,
        }
    }
}

impl Ord for Number {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero turns -0.0 into 0.0.
        let floats = |left: f64, right: f64| (left + 0.0).total_cmp(&(right + 0.0));
        let mixed = |whole: i128, float: f64| whole.cmp(&(float as i128)).then(floats(float.trunc(), float));
        match (*self, *other) {
            (Self::Float(left), Self::Float(right)) => floats(left, right),
            (Self::Whole(left), Self::Whole(right)) => left.cmp(&right),
            (Self::Whole(left), Self::Float(right)) => mixed(left, right),
            (Self::Float(left), Self::Whole(right)) => mixed(right, left).reverse(),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}
