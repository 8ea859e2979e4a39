//! Texts that an answer repeats, each made once.

use penstock_event::{Batch, Series};

use crate::digits::append_start;
use crate::time::TimeWriter;

#[derive(Default)]
pub struct Phrases(Vec<u8>);

#[derive(Clone, Copy)]
pub struct Phrase {
    start: usize,
    end: usize,
}

impl Phrases {
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Phrase {
        let start = self.0.len();
        write(&mut self.0);
        Phrase { start, end: self.0.len() }
    }

    #[inline(always)]
    pub fn copy(&self, out: &mut Vec<u8>, Phrase { start, end }: Phrase) {
        append_start(out, &self.0[start..], end - start);
    }
}

/// How each row of one batch begins: the text of its series, with its time in the middle.
#[derive(Default)]
pub struct Openings {
    phrases: Phrases,
    times: TimeWriter,
    /// For each series that has been written, what goes before the time and what goes after it.
    series: Vec<Option<[Phrase; 2]>>,
}

impl Openings {
    /// `spell` is called once for a series. It writes its text, and gives the place where the time goes.
    #[inline(always)]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        batch: &Batch,
        row: usize,
        spell: impl FnOnce(&mut Vec<u8>, Series) -> usize,
    ) {
        if self.series.is_empty() {
            self.series = vec![None; batch.series_keys().len()];
        }
        let [before, after] = *self.series[batch.series_numbers()[row] as usize].get_or_insert_with(|| {
            let mut middle = 0;
            let Phrase { start, end } = self.phrases.add(|out| middle = spell(out, batch.series_of(row)));
            [Phrase { start, end: middle }, Phrase { start: middle, end }]
        });
        self.phrases.copy(out, before);
        self.times.write(out, batch.times()[row]);
        self.phrases.copy(out, after);
    }

    pub fn memory_bytes(&self) -> usize {
        self.phrases.0.len() + size_of_val(self.series.as_slice())
    }
}
