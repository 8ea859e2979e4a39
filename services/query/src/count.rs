//! Counts events without reading the runs whose heads already say how many they hold.

use futures::TryStreamExt;
use penstock_event::Fields;
use penstock_runs::{Result, Source, Step, Sweep};

use crate::read::Read;
use crate::scan::scan;

pub(crate) async fn count(read: &Read, mut partitions: Vec<Vec<Source>>) -> Result<u64> {
    let mut known = 0;
    for sources in &mut partitions {
        let times: Vec<_> = sources.iter().map(Source::time).collect();
        sources.retain(|source| {
            // One that shares no time with another shares no event with it.
            let is_alone = times.iter().filter(|other| other.overlaps(source.time())).count() == 1;
            let count = source.known_count(&read.filter).filter(|_| is_alone);
            known += count.unwrap_or_default();
            count.is_none()
        });
    }
    let count_step =
        |step: Step| Ok(step.distinct()?.iter().map(|piece| piece.rows.len() as u64).sum::<u64>());
    let counts =
        scan(read, &partitions, &read.filter, Fields::Only(Vec::new()), Sweep::in_cached_steps, count_step);
    counts.try_fold(known, |total, count| async move { Ok(total + count) }).await
}
