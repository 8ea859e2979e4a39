//! What Penstock is to reach against the best peer of the same run.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::contender::{GROUP_COMMIT, PENSTOCK};
use super::figures::Figure;
use super::results::Standing;

/// A durable server cannot be asked for more of the speed of one that does nothing but sync.
const GROUP_COMMIT_SHARE: f64 = 0.9;

#[derive(Clone, Copy)]
pub struct Target {
    pub figure: Figure,
    /// Penstock's figure over the peer's: at least this for a speed, and at most this for a cost.
    pub ratio: f64,
    /// The figure that decides which peer is the best.
    pub best_by: Figure,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub figure: Figure,
    pub peer: String,
    /// Penstock's median over the peer's.
    pub ratio: f64,
    pub target: f64,
    pub is_met: bool,
}

impl Target {
    /// `None` unless both Penstock and a peer have the figure.
    pub fn judge(self, standings: &[Standing]) -> Option<Verdict> {
        let Self { figure, best_by, ratio: mut target } = self;
        let of = |name: &str| standings.iter().find(|standing| standing.name == name)?.median(figure);
        let sign = if best_by.is_more_better() { 1.0 } else { -1.0 };
        let (_, peer) = standings
            .iter()
            .filter(|standing| ![PENSTOCK, GROUP_COMMIT].contains(&standing.name.as_str()))
            .filter_map(|peer| Some((sign * peer.median(best_by)?, peer)))
            .max_by(|one, other| one.0.total_cmp(&other.0))?;
        let theirs = peer.median(figure).filter(|&theirs| theirs > 0.0)?;
        if let (Figure::EventsPerSecond, Some(ceiling)) = (figure, of(GROUP_COMMIT)) {
            target = target.min(GROUP_COMMIT_SHARE * ceiling / theirs);
        }
        let ratio = of(PENSTOCK)? / theirs;
        let is_met = if figure.is_more_better() { ratio >= target } else { ratio <= target };
        Some(Verdict { figure, peer: peer.name.clone(), ratio, target, is_met })
    }
}

impl Verdict {
    /// The share of its earlier lead that Penstock has lost.
    pub fn fall_since(&self, earlier: &Self) -> f64 {
        1.0 - if self.figure.is_more_better() {
            self.ratio / earlier.ratio
        } else {
            earlier.ratio / self.ratio
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { figure, peer, ratio, target, is_met } = self;
        let (word, bound) =
            (if *is_met { "met" } else { "MISSED" }, if figure.is_more_better() { "least" } else { "most" });
        write!(
            f,
            "{word:<9} {}: {ratio:.2}x that of {peer}; the target is at {bound} {target:.2}x",
            figure.label()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Figure::{EventsPerSecond, P99Ms};
    use super::*;

    fn standing(name: &str, speed: f64, p99: f64) -> Standing {
        Standing::new(name, "", &[(EventsPerSecond, speed), (P99Ms, p99)])
    }

    #[test]
    fn the_best_peer_is_the_measure_and_the_reference_caps_the_target() {
        let mut standings =
            vec![standing(PENSTOCK, 60.0, 4.0), standing("slow", 10.0, 2.0), standing("fast", 40.0, 10.0)];
        let judged = |figure, ratio, best_by, standings: &[Standing]| {
            let verdict = Target { figure, ratio, best_by }.judge(standings).unwrap();
            (verdict.peer, verdict.ratio, verdict.is_met)
        };
        assert_eq!(judged(EventsPerSecond, 2.0, EventsPerSecond, &standings), ("fast".into(), 1.5, false));
        assert_eq!(judged(P99Ms, 0.5, EventsPerSecond, &standings), ("fast".into(), 0.4, true));
        assert_eq!(judged(P99Ms, 0.5, P99Ms, &standings), ("slow".into(), 2.0, false));
        standings.push(standing(GROUP_COMMIT, 65.0, 1.0));
        assert_eq!(judged(EventsPerSecond, 2.0, EventsPerSecond, &standings), ("fast".into(), 1.5, true));
    }
}
