//! Attention on tensor cores, with the user's score function and mask function.
//!
//! | File | Has |
//! | --- | --- |
//! | `tiles.cuh` | The order of the tiles, and the blocks of keys that each sees |
//! | `block_mask.cuh` | The kernel that finds the blocks which the mask function hides |
//! | `stages.cuh` | The operands' layout in shared memory |
//! | `scores.cuh`, `softmax.cuh` | All that lies between the two products, and the store |
//! | `wgmma.cuh`, `mma_sync.cuh` | The main loops |

mod launch;
mod numbers;
mod problem;
mod schedule;
mod source;

use kernweave_provider::network::AttentionMatch;
use kernweave_provider::{Candidate, GraphView, Offers, Result, Target};
pub(crate) use launch::AttentionLaunch;
use problem::AttentionProblem;
use schedule::Schedule;
use serde::{Deserialize, Serialize};
pub(crate) use source::TEMPLATES;

/// Quick tuning times this many schedules, the likeliest first.
const LIKELY_SCHEDULES: usize = 2;

/// A candidate's configuration.
#[derive(Serialize, Deserialize)]
pub(crate) struct AttentionKernel {
    problem: AttentionProblem,
    schedule: Schedule,
}

pub(crate) fn offer(graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
    for matched in AttentionMatch::all(graph, offers) {
        let problem = AttentionProblem::of(&matched, target);
        if let Err(reason) = problem.check(target) {
            offers.decline(matched.anchor(), reason);
            continue;
        }
        let mut offer = matched.offer();
        for (nth, schedule) in Schedule::ranked(&problem, target).into_iter().enumerate() {
            let kernel = AttentionKernel { problem: problem.clone(), schedule };
            let candidate = Candidate::new(schedule.to_string(), &kernel)?;
            let candidate = candidate.rank(rank(&problem));
            offer = offer.candidate(if nth < LIKELY_SCHEDULES {
                candidate
            } else {
                candidate.long_shot()
            });
        }
        offers.push(offer);
    }
    Ok(())
}

/// The guess where nothing is timed.
fn rank(problem: &AttentionProblem) -> i32 {
    match problem.is_written_out {
        _ if problem.has_few_queries() => 0,
        // Above cuDNN's, and the second product with any epilogue.
        true => 3,
        false => 1,
    }
}
