//! Describes a side to `sides.cuh`.

use kernweave_provider::DType;
use kernweave_provider::matmul::Matrix;

use super::{Loader, Side};
use crate::axes::{Axes, Coefficient};
use crate::fused::{Gather, Load, Prologue, Scales};
use crate::in_cuda;
use crate::numbers::{Number, Numbers};
use crate::scheduler::{K_BLOCK_BYTES, SUB_TILE};

impl Side<'_> {
    pub fn declaration(self, name: &str, loader: Loader) -> String {
        self.described(name, loader).0
    }

    /// Those that end its `Source`, which are the same for every loader.
    pub fn numbers(self) -> Numbers {
        self.described("", Loader::Registers).1
    }

    /// The numbers that every `Source` has.
    pub fn extents(self) -> Numbers {
        let mut numbers = Numbers::default();
        numbers.signed("OUTER", self.outer()).signed("DEPTH", self.gemm.sizes()[3]);
        if let Some(paired) = self.paired() {
            numbers.divisor("PAIRED", self.turn(paired));
        }
        numbers
    }

    fn described(self, name: &str, loader: Loader) -> (String, Numbers) {
        match self.prologue() {
            Prologue::Computed(load) => (self.computed(name, load), self.extents()),
            Prologue::Gathered(gather) => self.gathered(name, gather),
            Prologue::None => self.stored(name, loader, None),
            Prologue::Scaled(scales) => self.stored(name, loader, Some(scales)),
        }
    }

    pub(super) fn stored(
        self,
        name: &str,
        loader: Loader,
        scales: Option<&Scales>,
    ) -> (String, Numbers) {
        let Matrix { batch_stride, row_stride, column_stride, .. } = self.matrix();
        let batch_stride = if self.shape()[0] == 1 { 0 } else { batch_stride };
        let mut numbers = self.extents();
        // Dense lines of a fixed length are as far apart at every size.
        let length = if column_stride == 1 { self.gemm.sizes()[3] } else { self.outer() };
        let is_dense = row_stride.min(column_stride) == 1;
        let pitch = if is_dense { length.factor() } else { 1 };
        let stride = |it| if it == pitch { Number::fixed(it) } else { self.stride(it) };
        numbers
            .signed("BATCH_STRIDE", self.stride(batch_stride))
            .signed("OUTER_STRIDE", stride(row_stride))
            .signed("K_STRIDE", stride(column_stride));

        let elements = if loader == Loader::Tma { "TensorMap map" } else { "const Element *first" };
        let (function, pointer, scaling) = scales.map_or_else(Default::default, |scales| {
            let pointer = format!(" const {} *scales;", in_cuda(scales.dtype));
            (scales.function.as_str(), pointer, self.scaling(scales, &mut numbers))
        });
        let declaration = format!(
            "{function}\
             struct {name} : Stored<Loader::{loader:?}, {}, {}, {}, {}> {{\n    \
             struct Source {{ {elements};{pointer}{} }};\n\
             {scaling}}};\n",
            self.base(loader),
            batch_stride > 0,
            column_stride <= row_stride,
            self.box_lines(),
            numbers.members(),
        );
        (declaration, numbers)
    }

    fn scaling(self, scales: &Scales, numbers: &mut Numbers) -> String {
        let ty = in_cuda(scales.dtype);
        let when = if self.is_block_scaled() { "EachKBlock" } else { "Once" };
        let sub_tiles = scales.axes[1].is_level_for(SUB_TILE)
            && scales.paired.is_none_or(|it| it.is_multiple_of(SUB_TILE));
        let mut outer = "min(at.outer, source.OUTER - 1)".to_owned();
        if let Some(paired) = scales.paired {
            let paired = numbers.spell_divisor("source", self.turn(paired));
            outer = format!("in_turns({paired}, at.product, {outer})");
        }
        let offset = self.offset(&scales.axes, numbers);
        let function = Scales::NAMES[self.nth];
        format!(
            "    static constexpr Scaling SCALING = Scaling::{when};
    static constexpr bool SCALES_SUB_TILES = {sub_tiles};
    typedef {ty} Scale;
    KW_INLINE Scale scale(const Source &source, Coordinates at) {{
        const u32 batch = at.batch, outer = {outer}, k = at.k;
        return in_global_memory(source.scales)[{offset}];
    }}
    KW_INLINE f32 factor(Scale scale) {{
        f32 factor;
        {function}(scale, factor);
        return factor;
    }}
"
        )
    }

    /// An expression for the offset at the `u32`s `batch`, `outer` and `k`, of as many as there are `axes`.
    fn offset(self, axes: &[Axes], numbers: &mut Numbers) -> String {
        let [batch, .., k] = self.gemm.sizes();
        let term = |(axes, (name, size)): (&Axes, (&str, Number))| {
            axes.offset(name, |coefficient| match coefficient {
                Coefficient::Divisor(it) => numbers.spell_divisor("source", size.map(|_| it)),
                Coefficient::Stride(it) => numbers.spell("source", self.stride(it)),
            })
        };
        let terms = axes.iter().zip([("batch", batch), ("outer", self.outer()), ("k", k)]);
        Vec::from_iter(terms.map(term)).join(" + ")
    }

    fn gathered(self, name: &str, gather: &Gather) -> (String, Numbers) {
        let mut numbers = self.extents();
        let [line, position] =
            [&gather.table, &gather.positions].map(|axes| self.offset(axes, &mut numbers));
        let last = Number::new(gather.axis.len - 1, self.gemm.has_free_sizes());
        let [last, pitch] =
            [last, self.stride(gather.axis.pitch)].map(|it| numbers.spell("source", it));
        let declaration = format!(
            "struct {name} : {} {{
    static constexpr Loader LOADER = Loader::CpAsync;
    static constexpr int WORDS = 1;
    struct Source {{ const Element *table; const {} *positions;{} }};
    KW_INLINE void fetch(const Source &source, Coordinates at, u32 *position) {{
        const u32 batch = at.batch, outer = clamped(source, at);
        *position = in_global_memory(source.positions)[{position}];
    }}
    KW_INLINE void copy(const Source &source, Coordinates at, const u32 *position, u32 to) {{
        const u32 batch = at.batch, outer = clamped(source, at);
        const Element *const line = in_global_memory(source.table) + {line} + (u64)min(*position, (u32){last}) * {pitch};
        copy_piece(to, line + at.k, RAGGED_K ? min(max(source.DEPTH - at.k, 0), PIECE) : PIECE);
    }}
}};
",
            self.base(Loader::CpAsync),
            in_cuda(gather.position_type),
            numbers.members(),
        );
        (declaration, numbers)
    }

    fn computed(self, name: &str, load: &Load) -> String {
        let Load { function, operands, run, words, rows, .. } = load;
        let each = |print: &dyn Fn(usize, DType) -> String| {
            String::from_iter(operands.iter().enumerate().map(|(nth, it)| print(nth, it.0)))
        };
        let members = each(&|nth, dtype| format!(" const {} *operand{nth};", in_cuda(dtype)));
        let pointers = each(&|nth, _| format!("in_global_memory(source.operand{nth}), "));
        let coordinates = match self.nth {
            1 => "(u32)at.batch, (u32)at.k, outer".to_owned(),
            _ if *rows == self.gemm.m => "(u32)at.batch, outer, (u32)at.k".to_owned(),
            _ => format!("outer / {rows}, outer % {rows}, (u32)at.k"),
        };
        let (base, called) = (self.base(Loader::Registers), Load::NAMES[self.nth]);
        let members = members + self.extents().members();
        format!(
            "{function}
struct {name} : {base} {{
    static constexpr Loader LOADER = Loader::Registers;
    static constexpr int RUN = {run}, WORDS = {words};
    static constexpr bool BY_LINES = true;
    struct Source {{{members} }};
    KW_INLINE void fetch(const Source &source, Coordinates at, u32 *words) {{
        const u32 outer = position(source, at.product, at.outer), coordinates[] = {{{coordinates}}};
        fetch_{called}({pointers}coordinates, words);
    }}
    KW_INLINE void load(const Source &source, Coordinates at, const u32 *words, Element *run) {{
        const u32 outer = position(source, at.product, at.outer), coordinates[] = {{{coordinates}}};
        decode_{called}({pointers}coordinates, words, run);
    }}
}};
"
        )
    }

    fn base(self, loader: Loader) -> String {
        let (k, k_block) = (self.gemm.sizes()[3], K_BLOCK_BYTES / self.gemm.a.dtype.size());
        // Checking K costs the main loop enough to be worth a second kernel, except where TMA does it.
        let is_whole = loader != Loader::Tma && k.value.is_multiple_of(k_block);
        let depth = if is_whole { k_block } else { k.factor() };
        let (outer, is_paired) = (self.outer().factor(), self.paired().is_some());
        // Registers lay a stored side along K, however it lies in memory.
        let along_k = self.along_k() || (loader == Loader::Registers && !self.is_virtual());
        format!("Side<{along_k}, {outer}, {depth}, {is_paired}>")
    }

    /// Of one product.
    fn outer(self) -> Number {
        let [_, m, n, _] = self.gemm.sizes();
        [m, n.map(|_| self.gemm.first_columns())][self.nth]
    }

    fn stride(self, value: usize) -> Number {
        Number::new(value, self.gemm.free.strides[self.nth] && value > 1)
    }

    /// The columns that a product takes at a time follow N only where they are all that it has.
    fn turn(self, paired: usize) -> Number {
        Number::new(paired, self.gemm.free.n && paired == self.gemm.n)
    }
}
