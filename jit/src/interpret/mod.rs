//! Runs kernels one thread at a time. What happens here is what the IR means.

mod blanks;
mod defect;
mod flatten;
mod flights;
pub(crate) mod memory;
mod thread;
mod warp;
mod watch;

pub use blanks::Blanks;
pub use defect::{Culprit, Defect, InPart, Touch};
use flatten::{Instruction, flatten};
use memory::OwnedArrays;
use thread::Thread;
use watch::Watch;

use crate::ir::{Expression, Kernel, Scalar, Space, Statement, Type, WARP};

/// Runs a whole launch, as a compiled kernel would.
///
/// # Safety
/// There is one pointer for each of the kernel's arguments, valid for its length, and one more to a
/// `u32` if the kernel has faults. No other thread uses what the kernel writes, or writes what it reads.
pub unsafe fn run(kernel: &Kernel, arguments: &[*mut u8]) -> Result<(), Box<Defect>> {
    launch(kernel, arguments, &mut None)
}

/// As [`run`], where races, uses of unwritten memory and the faults of kernels written in Rust are
/// defects too. Returns the indices behind any other fault that the kernel has reported.
///
/// # Safety
/// As for [`run`].
pub unsafe fn check(
    kernel: &Kernel,
    arguments: &[*mut u8],
    blanks: &mut Blanks,
) -> Result<Vec<String>, Box<Defect>> {
    let mut watch = Some(Watch::new(kernel, std::mem::take(blanks)));
    let outcome = launch(kernel, arguments, &mut watch);
    let watch = watch.expect("a launch keeps its watch");
    *blanks = watch.blanks;
    outcome.map(|()| watch.indices)
}

fn launch(
    kernel: &Kernel,
    arguments: &[*mut u8],
    watch: &mut Option<Watch>,
) -> Result<(), Box<Defect>> {
    let mut code = Vec::new();
    flatten(&kernel.body, &mut code);
    let group = |_| {
        let threads = (0..kernel.group_size).map(|index| Thread::new(kernel, index, arguments));
        (Vec::from_iter(threads), OwnedArrays::new(kernel, Space::Shared))
    };
    let mut cluster = Vec::from_iter((0..kernel.cluster_size).map(group));
    for first in (0..kernel.groups).step_by(cluster.len()) {
        watch.iter_mut().for_each(Watch::start_cluster);
        for (group, (threads, shared)) in (first..).zip(&mut cluster) {
            shared.poison();
            threads.iter_mut().for_each(|thread| thread.start(group, shared));
        }
        loop {
            for (threads, _) in &mut cluster {
                run_group(threads, &code, watch).map_err(|defect| cause(defect, threads))?;
            }
            let leaders = cluster.iter().map(|(threads, _)| &threads[0]);
            if meeting_point(leaders, "cluster barrier", Statement::is_barrier)?.is_none() {
                break;
            }
            watch.iter_mut().for_each(Watch::pass_cluster_barrier);
        }
    }
    Ok(())
}

/// Runs a group to its next cluster barrier, or to the end.
fn run_group<'k>(
    threads: &mut [Thread<'k>],
    code: &[Instruction<'k>],
    watch: &mut Option<Watch>,
) -> Result<(), Box<Defect>> {
    loop {
        threads.chunks_mut(WARP).try_for_each(|warp| run_warp(warp, code, watch))?;
        match meeting_point(threads.iter(), "barrier", Statement::is_barrier)? {
            None | Some(Statement::ClusterBarrier) => return Ok(()),
            Some(barrier) => complete(threads, barrier),
        }
        watch.iter_mut().for_each(Watch::pass_barrier);
    }
}

/// After a panic, writes are skipped and reads go elsewhere. What the watch then finds would mislead.
fn cause(defect: Box<Defect>, threads: &[Thread<'_>]) -> Box<Defect> {
    use Defect::{Blank, Disagreement, InFlight, Race, Unwritten};
    match *defect {
        Blank { .. } | Unwritten { .. } | Race { .. } | InFlight { .. } | Disagreement { .. } => {
            threads.iter().find_map(Thread::panic).map_or(defect, Box::new)
        }
        _ => defect,
    }
}

fn run_warp<'k>(
    warp: &mut [Thread<'k>],
    code: &[Instruction<'k>],
    watch: &mut Option<Watch>,
) -> Result<(), Box<Defect>> {
    loop {
        warp.iter_mut().try_for_each(|thread| thread.resume(code, watch))?;
        let Some(statement) =
            meeting_point(warp.iter(), "warp operation", Statement::is_warp_wide)?
        else {
            return Ok(());
        };
        match statement {
            Statement::Warp { op, operands, results } => {
                warp::complete(warp, *op, operands, results, watch)?
            }
            _ => complete(warp, statement),
        }
    }
}

/// The statement of this `kind` that all `threads` wait at, or `None` if none of them does.
fn meeting_point<'t, 'k: 't>(
    mut threads: impl Iterator<Item = &'t Thread<'k>> + Clone,
    what: &'static str,
    kind: fn(&Statement) -> bool,
) -> Result<Option<&'k Statement>, Box<Defect>> {
    let Some(first) = threads.clone().find(|thread| thread.waiting.is_some_and(kind)) else {
        return Ok(None);
    };
    let Some(other) = threads.find(|thread| {
        thread.waiting.map(std::ptr::from_ref) != first.waiting.map(std::ptr::from_ref)
    }) else {
        return Ok(first.waiting);
    };
    Err(Box::new(Defect::Divergent {
        what,
        waiting: first.culprit(),
        absent: other.culprit(),
        ended: other.waiting.is_none(),
    }))
}

/// Gives each of the waiting `threads` its result of the `statement`.
fn complete(threads: &mut [Thread<'_>], statement: &Statement) {
    let Statement::Let(id, ref expression) = *statement else { return };
    let of_each = |operand| threads.iter().map(|thread| thread.get(operand)).collect::<Vec<_>>();
    let results = match *expression {
        Expression::Shuffle { value, lane } => {
            let values = of_each(value);
            of_each(lane).iter().map(|lane| values[lane.bits() as usize % values.len()]).collect()
        }
        Expression::Ballot(condition) => {
            let bits = of_each(condition)
                .iter()
                .enumerate()
                .map(|(lane, holds)| holds.bits() << lane)
                .sum();
            vec![Scalar::from_bits(Type::U32, bits); threads.len()]
        }
        Expression::BarrierAny(condition) => {
            vec![of_each(condition).iter().any(|holds| holds.bits() != 0).into(); threads.len()]
        }
        _ => unreachable!("nothing else waits"),
    };
    threads.iter_mut().zip(results).for_each(|(thread, result)| thread.registers[id] = result);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::{Builder, Memory};

    /// Runs one group of four threads over an array that holds 1 to 8.
    fn run_on_eight(
        body: impl for<'b> FnOnce(&'b Builder, Memory<'b>),
    ) -> Result<[u32; 8], String> {
        #[repr(align(16))]
        struct Aligned([u32; 8]);
        let builder = Builder::new("test", 1, 4);
        body(&builder, builder.array(Space::Argument { writable: true }, Type::U32, 8));
        let mut data = Aligned([1, 2, 3, 4, 5, 6, 7, 8]);
        // SAFETY: the one argument has the declared length.
        unsafe { check(&builder.finish(), &[data.0.as_mut_ptr().cast()], &mut Blanks::default()) }
            .map(|_| data.0)
            .map_err(|defect| defect.to_string())
    }

    #[test]
    fn a_barrier_shows_each_thread_the_writes_of_the_others() {
        let reversed = run_on_eight(|b, data| {
            let (shared, thread) = (b.array(Space::Shared, Type::U32, 4), b.thread_index());
            shared.store(thread, &[data.load(thread)]);
            b.barrier();
            data.store(thread, &[shared.load(b.integer(Type::U32, 3) - thread)]);
        });
        assert_eq!(reversed, Ok([4, 3, 2, 1, 5, 6, 7, 8]));
    }

    #[test]
    fn a_cluster_barrier_orders_the_groups_of_one_cluster() {
        let swap = |cluster_size, partner: usize| {
            let builder = Builder::new("test", 4, 1);
            let data = builder.array(Space::Argument { writable: true }, Type::U32, 8);
            let group = builder.group_index();
            data.store(group, &[group * 10]);
            builder.cluster_barrier(cluster_size);
            data.store(group + 4, &[data.load(group ^ partner)]);
            let mut words = [0_u32; 8];
            // SAFETY: the one argument has the declared length.
            unsafe {
                check(&builder.finish(), &[words.as_mut_ptr().cast()], &mut Blanks::default())
            }
            .map(|_| words)
        };
        assert_eq!(swap(2, 1).unwrap()[4..], [10, 0, 30, 20]);
        assert_eq!(swap(4, 2).unwrap()[4..], [20, 30, 0, 10]);
        assert!(matches!(*swap(2, 2).unwrap_err(), Defect::Race { .. }));
    }

    #[test]
    fn a_loop_makes_every_pass() {
        let sums = run_on_eight(|b, data| {
            let (thread, sum) = (b.thread_index(), b.variable(b.integer(Type::U32, 0)));
            b.repeat(thread, |pass| sum.set(sum.get() + pass + 1));
            data.store(thread, &[sum.get()]);
        });
        assert_eq!(sums, Ok([0, 1, 3, 6, 5, 6, 7, 8]));
    }

    #[test]
    fn what_hardware_would_let_through_is_a_defect() {
        let past_the_end = run_on_eight(|b, data| _ = data.load(b.thread_index() + 5));
        assert_eq!(
            past_the_end.unwrap_err(),
            "thread 3 of group 0 uses index 8 of array 0, which has 8 elements"
        );
        let misaligned = run_on_eight(|b, data| _ = data.load_lanes(b.thread_index(), 4));
        assert_eq!(
            misaligned.unwrap_err(),
            "thread 1 of group 0 makes a misaligned 16-byte access to array 0"
        );
        let divergent = run_on_eight(|b, _| b.when(b.thread_index().lt(2), || b.barrier()));
        assert!(divergent.unwrap_err().ends_with("waits for thread 2 of group 0, which has ended"));
    }
}
