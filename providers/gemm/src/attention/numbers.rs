//! Attention's extents and strides, which end its `Operands`.

use kernweave_provider::DType;
use kernweave_provider::network::{Attention, Strided};

use super::AttentionKernel;
use super::problem::steps;
use crate::numbers::{Number, Numbers};

/// The keys and values that the groups work on at a time. Hopper's L2 cache keeps a copy in each half.
const SECTION_BYTES: usize = 16 << 20;

impl AttentionKernel {
    /// The batch rows, heads, queries and keys.
    pub(super) fn sizes(&self) -> [Number; 4] {
        self.problem.sizes().map(|it| Number::new(it, self.problem.has_free_sizes))
    }

    /// A struct with the strides of each operand and of each input, and all the numbers.
    pub(super) fn numbers(&self) -> (String, Numbers) {
        let Attention { query, key, value, output, .. } = &self.problem.attention;
        let (mut source, mut numbers) = (String::new(), self.extents());
        for (name, view) in [("Query", query), ("Key", key), ("Value", value), ("Output", output)] {
            source += &self.strides(name, view, 0, &mut numbers);
        }
        for (nth, input) in self.problem.inputs().iter().enumerate() {
            source +=
                &self.strides(&format!("Input{nth}"), &input.view, input.offset, &mut numbers);
        }
        (source, numbers)
    }

    fn extents(&self) -> Numbers {
        let Self { problem, schedule } = self;
        let ([batch, heads, queries, keys], is_free) = (self.sizes(), problem.has_free_sizes);
        let (head_tiles, section) = (queries.div_ceil(schedule.rows), self.section_heads());
        let all_heads = batch * heads;
        // Small weights must not underflow in f16, and the sums of bf16 values must not overflow.
        let is_f16 = problem.attention.query.dtype == DType::F16;
        let peak_exponent = if is_f16 { 7 } else { -1 - keys.value.ilog2() as i32 };
        let mut numbers = Numbers::default();
        numbers
            .signed("QUERIES", queries)
            .signed("KEYS", keys)
            .divisor("POSITIONS", Number::new(problem.positions, is_free))
            .divisor("HEADS", heads)
            .unsigned("ALL_HEADS", all_heads)
            .unsigned("HEAD_TILES", head_tiles)
            .unsigned("TILES", all_heads * head_tiles)
            .divisor("KEY_BLOCKS", keys.div_ceil(schedule.keys))
            .divisor("SECTION_HEADS", section)
            .divisor("SECTION_TILES", section * head_tiles)
            .divisor("LAST_HEADS", section.map(|it| (all_heads.value - 1) % it + 1))
            .float("PEAK_EXPONENT", peak_exponent as f32, is_free && !is_f16);
        let axes = [("MASK_BATCH", batch), ("MASK_HEADS", heads), ("MASK_TILES", head_tiles)];
        for ((name, size), varies) in axes.into_iter().zip(problem.mask_varies()) {
            numbers.divisor(name, if varies { size } else { Number::fixed(1) });
        }
        let Attention { query_start, key_len, .. } = problem.attention;
        for (name, given) in [("QUERY_START_STRIDE", query_start), ("KEY_LEN_STRIDE", key_len)] {
            let stride = given.map(|it| Number::new(it.stride, is_free));
            numbers.unsigned(name, stride.unwrap_or(Number::fixed(0)));
        }
        numbers
    }

    fn section_heads(&self) -> Number {
        let problem = &self.problem;
        if !problem.is_uneven() {
            return Number::fixed(1);
        }
        let ([batch, heads, _, keys], [width, value_width]) = (problem.sizes(), problem.widths());
        let group = heads / problem.attention.key.shape[1];
        let most = group * (SECTION_BYTES / (2 * keys * (width + value_width))).max(1);
        // Even sections, so that the last has long tiles enough to fill the GPU.
        let even = (batch * heads).div_ceil((batch * heads).div_ceil(most));
        Number::new(even.next_multiple_of(group), problem.has_free_sizes)
    }

    fn strides(&self, name: &str, view: &Strided, offset: usize, numbers: &mut Numbers) -> String {
        let (steps, is_free) = (steps(view), self.problem.has_free_sizes);
        // An outer axis of one element needs no kernel of its own, since its index is zero.
        let is_known = |axis: usize| steps[axis] <= 1 && (axis == 3 || view.shape[axis] > 1);
        let steps = [0, 1, 2, 3].map(|it| Number::new(steps[it], is_free && !is_known(it)));
        let [by_batch, by_head, _, by_column] = steps.map(|it| it.is_free || it.value > 0);
        let mut source = format!(
            "struct {name} {{\n    \
             static constexpr bool BY_BATCH = {by_batch}, BY_HEAD = {by_head}, BY_COLUMN = {by_column};\n"
        );
        let offset = ("offset", Number::new(offset, is_free && offset > 0));
        for (name, number) in
            ["batch", "head", "position", "column"].into_iter().zip(steps).chain([offset])
        {
            let number = numbers.spell("operands", number);
            source += &format!(
                "    KW_INLINE u64 {name}(const Operands &operands) {{ return {number}; }}\n"
            );
        }
        source + "};\n"
    }
}
