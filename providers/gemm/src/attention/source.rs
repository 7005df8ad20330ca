//! Describes a problem to the templates, and puts its kernels together.

use std::fmt::Write;

use kernweave_provider::DType;
use kernweave_provider::network::Attention;

use super::AttentionKernel;
use super::problem::{AttentionProblem, steps};
use super::schedule::MainLoop;
use crate::hopper::{HOPPER, Left, Wgmma};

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

/// The keys and values that the groups work on at a time. Hopper's L2 cache keeps a copy in each half.
const SECTION_BYTES: usize = 16 << 20;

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
        let problem = [self.constants(), problem.operands(), self.inputs()].concat();
        [&problem, function, TILES, STAGES, SCORES, SOFTMAX, block_mask, &main_loop].join("\n")
    }

    fn constants(&self) -> String {
        let Self { problem, schedule } = self;
        let (attention, [width, value_width]) = (&problem.attention, problem.widths());
        let (dtype, [batch, heads, queries, keys]) = (attention.query.dtype, problem.sizes());
        let (group, [query_stages, stages]) =
            (heads / attention.key.shape[1], schedule.stages(problem));
        let section = match problem.is_uneven() {
            true => group * (SECTION_BYTES / (2 * keys * (width + value_width))).max(1),
            false => 1,
        };
        // Even sections, so that the last has long tiles enough to fill the GPU.
        let section = (batch * heads)
            .div_ceil((batch * heads).div_ceil(section))
            .next_multiple_of(group.min(section));
        // The softmax finds its peak before it applies its factor, which must therefore keep the order.
        let scales_in_softmax = (1e-30..1e30).contains(&attention.scale())
            && problem.function.as_ref().is_none_or(|it| !it.changes_scores);
        // Small weights must not underflow in f16, and the sums of bf16 values must not overflow.
        let peak_exponent = if dtype == DType::F16 { 7 } else { -1 - keys.ilog2() as i32 };
        format!(
            "typedef {dtype} Element;\n\
             constexpr u32 BATCH = {batch}, HEADS = {heads}, GROUP = {group}, SECTION_HEADS = {section};\n\
             constexpr int QUERIES = {queries}, POSITIONS = {}, KEYS = {keys}, WIDTH = {width}, VALUE_WIDTH = {value_width};\n\
             constexpr int TILE_ROWS = {}, BLOCK_KEYS = {}, QUERY_STAGES = {query_stages}, STAGES = {stages};\n\
             constexpr int RESIDENTS = {}, MASK_THREADS = {MASK_THREADS};\n\
             constexpr f32 SCALE = {:e}, PEAK_EXPONENT = {peak_exponent};\n\
             constexpr bool CAUSAL = {}, SCALES_IN_SOFTMAX = {scales_in_softmax}, ZERO_IF_UNSEEN = {};\n\
             constexpr bool HIDES_KEYS = {}, MASK_VARIES[] = {{{}}};\n\
             #define KW_NAME {}\n\
             #define KW_ELEMENT \"{dtype}\"\n",
            problem.positions,
            schedule.rows,
            schedule.keys,
            schedule.residents,
            f64::from(attention.scale() as f32),
            attention.causal,
            !problem.is_written_out,
            problem.hides_keys(),
            problem.mask_varies().map(|it| it.to_string()).join(", "),
            schedule.symbol(),
        )
    }

    /// The `ScoreInput`s, and their places in a stage.
    fn inputs(&self) -> String {
        let Self { problem, schedule } = self;
        let (staged, mut end) = (schedule.staged_inputs(problem), 0);
        let inputs = Vec::from_iter(problem.inputs().iter().enumerate().map(|(nth, input)| {
            let (view, offset, [batch, head, query, key]) = (input.view, input.offset, steps(&input.view));
            let in_pairs = key == 1
                && !problem.is_dynamic()
                && view.alignment >= 2 * view.dtype.size()
                && [batch, head, query, problem.sizes()[3]].iter().all(|it| it.is_multiple_of(2));
            let index = if input.operand.is_some() { nth as isize } else { -1 };
            let staged_at = if staged.contains(input) { end as isize } else { -1 };
            end += if staged.contains(input) { schedule.input_bytes(input) } else { 0 };
            // A buffer of `bool` may hold any byte.
            let dtype = if view.dtype == DType::Bool { DType::U8 } else { view.dtype };
            format!("ScoreInput<{index}, {dtype}, {offset}, {batch}, {head}, {query}, {key}, {in_pairs}, {staged_at}>")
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
    /// The types and the strides of the operands.
    fn operands(&self) -> String {
        let Attention { query, key, value, output, query_start, key_len, .. } = &self.attention;
        let mut text = String::new();
        for (name, view) in [("Query", query), ("Key", key), ("Value", value), ("Output", output)] {
            let [batch, head, position, _] = steps(view);
            _ = writeln!(
                text,
                "struct {name} {{ static constexpr u64 BATCH = {batch}, HEAD = {head}, POSITION = {position}; }};"
            );
        }
        for (ty, name, given) in
            [("QueryStart", "QUERY_START", query_start), ("KeyLen", "KEY_LEN", key_len)]
        {
            let (dtype, stride) = given.map_or((DType::I32, 0), |it| (it.dtype, it.stride));
            _ = writeln!(
                text,
                "typedef {dtype} {ty};\nconstexpr bool HAS_{name} = {};\nconstexpr u64 {name}_STRIDE = {stride};",
                given.is_some()
            );
        }
        text
    }
}
