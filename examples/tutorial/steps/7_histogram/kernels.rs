use kernweave::prelude::*;

pub const BINS: usize = 256;

/// Bins are 1/32 wide and centred on zero. The first and the last also take what lies beyond them.
#[device]
pub fn bin_of(value: f32) -> usize {
    // As in any Rust, the cast turns a negative number into 0.
    (((value + 4.0) * 32.0) as usize).min(BINS - 1)
}

/// Each group counts in its own memory first, so that few additions contend for `counts`.
#[kernel]
pub fn histogram(values: &View<f32>, counts: &mut View<u32>, group: Group) {
    let mut own_counts = group.shared::<u32, 1>([BINS]);
    for bin in (group.thread()..BINS).step_by(group.size()) {
        own_counts[bin] = 0;
    }
    group.barrier();

    // Striding by the whole grid covers any length, and neighbours read neighbouring values.
    for at in (group.global()..values.len()).step_by(group.count() * group.size()) {
        own_counts.atomic_add(bin_of(values[at]), 1);
    }
    group.barrier();

    for bin in (group.thread()..BINS).step_by(group.size()) {
        counts.atomic_add(bin, own_counts[bin]);
    }
}
