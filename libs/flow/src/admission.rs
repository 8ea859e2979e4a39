//! Whether a write goes on, waits or is refused.

use std::time::Duration;

use penstock_backend::PartitionId;

use crate::{Flow, Reading, Sender};

const PACING_LEVEL: f32 = 0.8;
/// With a log append's 3 s, inside the 5 s that common senders wait.
const PACE_MAX: Duration = Duration::from_secs(2);
/// A namespace that sends fewer events a second is not what fills the memory, the disk or the log, even if it is
/// the only one writing while another exports.
const LIGHT_RATE: f32 = 2000.0;

#[derive(Debug, PartialEq)]
pub enum Admission {
    Go,
    Pace(Duration),
    Refuse(Reading),
}

impl Flow {
    /// Asked before the body is read, so `partition` is known only where the path or token names the device.
    pub fn admit(&self, sender: Sender, partition: Option<u16>) -> Admission {
        let summary = self.summary.read();
        if let Some(&full) = summary.storage.iter().find(|reading| reading.refuses()) {
            return Admission::Refuse(full);
        }
        let shared = summary.storage.into_iter().fold(self.memory(), Reading::worse);
        let own = match partition {
            Some(number) => summary.partitions.get(&PartitionId { namespace: sender.namespace, number }),
            None => summary.namespaces.get(&sender.namespace),
        };
        let own = own.copied().unwrap_or_default();
        if shared.worse(own).level <= PACING_LEVEL {
            return Admission::Go;
        }
        let mut senders = self.senders.lock();
        let worst = if senders.load_of(sender.namespace) < LIGHT_RATE { own } else { shared.worse(own) };
        let is_pressed = |namespace| {
            shared.level > PACING_LEVEL
                || summary.namespaces.get(&namespace).is_some_and(|own| own.level > PACING_LEVEL)
        };
        if worst.level <= PACING_LEVEL || !senders.is_above_fair_share(sender, is_pressed) {
            Admission::Go
        } else if worst.refuses() {
            senders.count_refused(sender);
            Admission::Refuse(worst)
        } else {
            // Gentle at first, so that a passing peak costs little.
            Admission::Pace(
                PACE_MAX.mul_f32(((worst.level - PACING_LEVEL) / (1.0 - PACING_LEVEL)).min(1.0).powi(3)),
            )
        }
    }

    pub fn count_events(&self, sender: Sender, events: usize) {
        self.senders.lock().count(sender, events);
    }
}

#[cfg(test)]
mod tests {
    use penstock_backend::NamespaceId;

    use super::*;
    use crate::{Budget, Measure};

    const fn sender(namespace: u64, token: u64) -> Sender {
        Sender { namespace: NamespaceId(namespace), token: Some(token) }
    }

    const FLOOD: Sender = sender(1, 0);
    const NEIGHBOUR: Sender = sender(1, 5000);
    const QUIET: Sender = sender(2, 0);

    /// The flood is spread over tokens that each send less than the quiet namespace.
    fn flow_at(measure: Measure, level: f32) -> std::sync::Arc<Flow> {
        let flow = Flow::new(Budget::new(100));
        (0..1000).for_each(|token| flow.count_events(sender(1, token), 100));
        flow.count_events(NEIGHBOUR, 1);
        flow.count_events(QUIET, 500);
        for namespace in [FLOOD.namespace, QUIET.namespace] {
            flow.report(PartitionId { namespace, number: 3 }, Some(Reading { measure, level }));
        }
        flow.summarize(&flow.tick(0), &[]);
        flow
    }

    #[test]
    fn only_heavy_senders_on_the_pressed_path_are_paced_and_then_refused() {
        assert_eq!(flow_at(Measure::Unstored, 0.8).admit(FLOOD, None), Admission::Go);
        assert!(matches!(flow_at(Measure::Unstored, 0.9).admit(FLOOD, None), Admission::Pace(_)));
        let flow = flow_at(Measure::Unstored, 1.0);
        assert!(matches!(flow.admit(FLOOD, Some(3)), Admission::Refuse(_)));
        for (sender, partition) in [(FLOOD, Some(4)), (NEIGHBOUR, None), (QUIET, None)] {
            assert_eq!(flow.admit(sender, partition), Admission::Go);
        }
    }

    #[test]
    fn delay_only_paces_and_a_full_disk_refuses_everyone() {
        let flow = flow_at(Measure::Delay, 50.0);
        assert_eq!(flow.admit(FLOOD, None), Admission::Pace(PACE_MAX));
        flow.report_storage(99, 100, 0, 100);
        assert!(matches!(flow.admit(QUIET, None), Admission::Refuse(Reading { measure: Measure::Disk, .. })));
    }

    #[test]
    fn a_refused_flood_stays_the_heaviest_and_goes_on_once_the_pressure_falls() {
        let (flow, partition) =
            (Flow::new(Budget::new(100)), PartitionId { namespace: FLOOD.namespace, number: 3 });
        flow.count_events(FLOOD, 1000);
        flow.report(partition, Some(Reading { measure: Measure::Unstored, level: 1.0 }));
        for _ in 0..100 {
            flow.summarize(&flow.tick(0), &[]);
            assert!(matches!(flow.admit(FLOOD, None), Admission::Refuse(_)));
            assert_eq!(flow.admit(NEIGHBOUR, None), Admission::Go);
            flow.count_events(NEIGHBOUR, 1);
        }
        flow.report(partition, None);
        flow.summarize(&flow.tick(0), &[]);
        assert_eq!(flow.admit(FLOOD, None), Admission::Go);
    }

    #[test]
    fn a_lone_light_sender_is_not_blamed_for_memory_that_others_hold() {
        let budget = Budget::new(100);
        let (flow, _exports) = (Flow::new(budget.clone()), budget.charge(100));
        flow.count_events(QUIET, 500);
        assert_eq!(flow.admit(QUIET, None), Admission::Go);
        flow.count_events(QUIET, 100_000);
        assert!(matches!(flow.admit(QUIET, None), Admission::Refuse(_)));
    }
}
