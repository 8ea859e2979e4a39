//! A group's numbers, kept whole while there is room and as a sketch after that.

use sketches_ddsketch::{Config, DDSketch};

/// A sketch is never smaller than this many numbers, so smaller groups stay exact.
const ALWAYS_EXACT_MAX: usize = 128;
const RELATIVE_ERROR: f64 = 0.01;
/// Spans every float, so that one wild reading never squeezes the bins of the rest together.
const BINS_MAX: u32 = 1 << 16;
/// A sketch counts anything nearer to zero as zero.
const MAGNITUDE_MIN: f64 = 1e-12;

#[derive(Default)]
pub(crate) struct Percentiles {
    exact: Vec<f64>,
    sketch: Option<Box<DDSketch>>,
}

impl Percentiles {
    pub fn extend(&mut self, numbers: impl Iterator<Item = f64>) {
        match &mut self.sketch {
            Some(sketch) => numbers.for_each(|number| sketch.add(number)),
            None => self.exact.extend(numbers),
        }
    }

    pub fn merge(&mut self, other: Self) {
        assert!(other.sketch.is_none(), "only the table that is merged into makes sketches");
        self.extend(other.exact.into_iter());
    }

    pub fn shrink(&mut self) {
        if self.exact.len() > ALWAYS_EXACT_MAX {
            self.sketch = Some(Box::new(DDSketch::new(Config::new(RELATIVE_ERROR, BINS_MAX, MAGNITUDE_MIN))));
            let numbers = std::mem::take(&mut self.exact);
            self.extend(numbers.into_iter());
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let sketch_bytes = |sketch: &DDSketch| size_of::<DDSketch>() + 8 * sketch.length();
        8 * self.exact.capacity() + self.sketch.as_deref().map_or(0, sketch_bytes)
    }

    pub fn sort(&mut self) {
        self.exact.sort_unstable_by(f64::total_cmp);
    }

    /// Once sorted. Between two numbers, it interpolates as SQL's `percentile_cont` does.
    pub fn at(&self, quantile: f64) -> Option<f64> {
        if let Some(sketch) = &self.sketch {
            return Some(sketch.quantile(quantile).ok()??.clamp(sketch.min()?, sketch.max()?));
        }
        let rank = quantile * self.exact.len().checked_sub(1)? as f64;
        let (below, above) = (self.exact[rank.floor() as usize], self.exact[rank.ceil() as usize]);
        Some((below * (1.0 - rank.fract()) + above * rank.fract()).max(below).min(above))
    }
}
