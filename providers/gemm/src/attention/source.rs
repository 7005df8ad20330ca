//! Describes a problem to the templates, and puts its kernels together.

use std::fmt::Write;

use kernweave_provider::DType;
use kernweave_provider::network::Attention;

use super::AttentionKernel;
use super::problem::{AttentionProblem, steps};
use super::schedule::MainLoop;
use crate::hopper::{HOPPER, Left, Wgmma};
use crate::numbers::DIVISOR;

const TILES: &str = include_str!("tiles.cuh");
const SCORES: &str = include_str!("scores.cuh");
const SOFTMAX: &str = include_str!("softmax.cuh");
const STAGES: &str = include_str!("stages.cuh");
const BLOCK_MASK: &str = include_str!("block_mask.cuh");
const WGMMA: &str = include_str!("wgmma.cuh");
const MMA_SYNC: &str = include_str!("mma_sync.cuh");
pub(crate) const TEMPLATES: [&str; 7] =
    [TILES, SCORES, SOFTMAX, STAGES, BLOCK_MASK, WGMMA, MMA_SYNC];

const NO_FUNCTION: &str =
    "KW_INLINE f32 score(f32 x) { return x; }\nKW_INLINE bool is_seen() { return true; }\n";

/// In a group of the kernel that fills the block mask.
pub(super) const MASK_THREADS: u32 = 256;

impl AttentionKernel {
    pub fn source(&self) -> String {
        let Self { problem, schedule } = self;
        let function = problem.function.as_ref().map_or(NO_FUNCTION, |it| &it.source);
        let product = |columns, left, right_along_k| Wgmma {
            types: [problem.attention.query.dtype; 2],
            columns,
            left,
            right_along_k,
        };
        let main_loop = match schedule.main_loop {
            MainLoop::MmaSync => MMA_SYNC.to_owned(),
            MainLoop::Wgmma => {
                let keys = product(schedule.keys, Left::Shared { along_k: true }, true);
                let values = product(problem.widths()[1], Left::Registers, false);
                [
                    HOPPER,
                    &keys.function("multiply_keys"),
                    &values.function("multiply_values"),
                    WGMMA,
                ]
                .join("\n")
            }
        };
        let block_mask = if problem.hides_keys() { BLOCK_MASK } else { "" };
        let (strides, numbers) = self.numbers();
        let numbers = format!("#define KW_NUMBERS{}\n", numbers.members());
        let problem = [self.constants(), problem.limits(), self.inputs(), numbers].concat();
        [
            DIVISOR, &problem, function, TILES, &strides, STAGES, SCORES, SOFTMAX, block_mask,
            &main_loop,
        ]
        .join("\n")
    }

    fn constants(&self) -> String {
        let Self { problem, schedule } = self;
        let (attention, [width, value_width]) = (&problem.attention, problem.widths());
        let (dtype, [_, heads, queries, keys]) = (attention.query.dtype, self.sizes());
        let (group, [query_stages, stages]) =
            (heads.value / attention.key.shape[1], schedule.stages(problem));
        // The softmax finds its peak before it applies its factor, which must therefore keep the order.
        let scales_in_softmax = (1e-30..1e30).contains(&attention.scale())
            && problem.function.as_ref().is_none_or(|it| !it.changes_scores);
        format!(
            "typedef {dtype} Element;\n\
             constexpr u32 GROUP = {group};\n\
             constexpr int QUERIES_FACTOR = {}, KEYS_FACTOR = {}, WIDTH = {width}, VALUE_WIDTH = {value_width};\n\
             constexpr int TILE_ROWS = {}, BLOCK_KEYS = {}, QUERY_STAGES = {query_stages}, STAGES = {stages};\n\
             constexpr int RESIDENTS = {}, MASK_THREADS = {MASK_THREADS};\n\
             constexpr f32 SCALE = {:e};\n\
             constexpr bool CAUSAL = {}, SCALES_IN_SOFTMAX = {scales_in_softmax}, ZERO_IF_UNSEEN = {};\n\
             constexpr bool PACKED = {}, HIDES_KEYS = {}, MASK_VARIES_BY_QUERY = {};\n\
             #define KW_NAME {}\n\
             #define KW_ELEMENT \"{dtype}\"\n",
            queries.factor(),
            keys.factor(),
            schedule.rows,
            schedule.keys,
            schedule.residents,
            f64::from(attention.scale() as f32),
            attention.causal,
            !problem.is_written_out,
            problem.positions != queries.value,
            problem.hides_keys(),
            problem.mask_varies()[2],
            schedule.symbol(),
        )
    }

    /// The `ScoreInput`s, and their places in a stage.
    fn inputs(&self) -> String {
        let Self { problem, schedule } = self;
        let (staged, mut end) = (schedule.staged_inputs(problem), 0);
        let inputs = Vec::from_iter(problem.inputs().iter().enumerate().map(|(nth, input)| {
            let (view, [batch, head, query, key]) = (input.view, steps(&input.view));
            let in_pairs = key == 1
                && !problem.is_dynamic()
                && view.alignment >= 2 * view.dtype.size()
                && [batch, head, query, problem.sizes()[3]].iter().all(|it| it.is_multiple_of(2));
            let index = if input.operand.is_some() { nth as isize } else { -1 };
            let staged_at = if staged.contains(input) { end as isize } else { -1 };
            end += if staged.contains(input) { schedule.input_bytes(input) } else { 0 };
            // A buffer of `bool` may hold any byte.
            let dtype = if view.dtype == DType::Bool { DType::U8 } else { view.dtype };
            format!("ScoreInput<{index}, {dtype}, Input{nth}, {in_pairs}, {staged_at}>")
        }));
        format!(
            "constexpr int INPUTS = {}, STAGED_INPUTS = {}, STAGED_INPUT_BYTES = {end};\n\
             constexpr bool SCORE_READS_STAGE = {};\n\
             #define KW_INPUTS {}\n",
            inputs.len(),
            staged.len(),
            staged.iter().any(|it| it.scores),
            inputs.join(", "),
        )
    }
}

impl AttentionProblem {
    /// The types of `query_start` and `key_len`.
    fn limits(&self) -> String {
        let Attention { query_start, key_len, .. } = &self.attention;
        let mut text = String::new();
        for (ty, name, given) in
            [("QueryStart", "QUERY_START", query_start), ("KeyLen", "KEY_LEN", key_len)]
        {
            let dtype = given.map_or(DType::I32, |it| it.dtype);
            _ = writeln!(
                text,
                "typedef {dtype} {ty};\nconstexpr bool HAS_{name} = {};",
                given.is_some()
            );
        }
        text
    }
}
