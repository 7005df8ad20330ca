//! The sizes that a sweep tries.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kernweave::Sizes;

use crate::pipeline::Job;

/// A step doubles the size, unless that would make fewer or more steps than these.
const STEPS: [f64; 2] = [4.0, 12.0];

/// Each swept size goes through its range while the others stay as the job has them.
pub fn of(job: &Job) -> Vec<Sizes> {
    let along = |(name, bounds)| {
        within(bounds).into_iter().map(move |value| job.sizes().changed([(name, value)]))
    };
    let others = job.swept_sizes().flat_map(along).filter(|sizes| sizes != job.sizes());
    others.chain([job.sizes().clone()]).collect()
}

/// Both ends, and in each step the roundest size and an odd one, which no tile divides.
fn within(bounds: RangeInclusive<usize>) -> BTreeSet<usize> {
    let (least, most) = (*bounds.start(), *bounds.end());
    let start = least.max(1) as f64;
    let doublings = (most as f64 / start).log2();
    let steps = doublings.ceil().clamp(STEPS[0], STEPS[1]);
    let after = |step: f64| (start * (doublings * step / steps).exp2()).round() as usize;
    let inner = (0..steps as usize)
        .map(|step| step as f64)
        .flat_map(|step| [roundest(after(step), after(step + 1.0)), after(step + 0.5) | 1]);
    inner.filter(|size| bounds.contains(size)).chain([least, most]).collect()
}

/// The multiple of the greatest power of two that is over `low` and up to `high`.
fn roundest(low: usize, high: usize) -> usize {
    (low ^ high).checked_ilog2().map_or(high, |bit| high >> bit << bit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_tried_with_round_and_odd_sizes_between() {
        assert_eq!(Vec::from_iter(within(1..=64)), [1, 2, 3, 4, 7, 8, 11, 16, 23, 32, 45, 64]);
        assert_eq!(Vec::from_iter(within(0..=1)), [0, 1]);
        let narrow = Vec::from_iter(within(1000..=1030));
        assert_eq!(narrow, [1000, 1004, 1005, 1008, 1011, 1016, 1019, 1024, 1027, 1030]);
        assert!(within(3..=1 << 40).len() <= 26);
    }
}
