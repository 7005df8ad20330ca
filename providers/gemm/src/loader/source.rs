//! Describes a side to `sides.cuh`.

use kernweave_provider::DType;
use kernweave_provider::matmul::Matrix;

use super::{Loader, Side};
use crate::fused::{Load, Prologue, Scales};
use crate::in_cuda;
use crate::scheduler::SUB_TILE;

impl Side<'_> {
    pub fn declaration(self, name: &str, loader: Loader) -> String {
        match self.prologue() {
            Prologue::Computed(load) => self.computed(name, load),
            Prologue::None => self.stored(name, loader, None),
            Prologue::Scaled(scales) => self.stored(name, loader, Some(scales)),
        }
    }

    pub(super) fn stored(self, name: &str, loader: Loader, scales: Option<&Scales>) -> String {
        let Matrix { batch_stride, row_stride, column_stride, .. } = self.matrix();
        let batch_stride = if self.shape()[0] == 1 { 0 } else { batch_stride };
        let (base, box_lines) = (self.base(self.paired()), self.box_lines());
        let elements = if loader == Loader::Tma { "TensorMap map" } else { "const Element *first" };
        let (function, pointer, scaling) = scales.map_or_else(Default::default, |scales| {
            let pointer = format!(" const {} *scales;", in_cuda(scales.dtype));
            (scales.function.as_str(), pointer, self.scaling(scales))
        });
        format!(
            "{function}\
             struct {name} : Stored<Loader::{loader:?}, {base}, {batch_stride}, {row_stride}, {column_stride}, {box_lines}> {{\n    \
             struct Source {{ {elements};{pointer} }};\n\
             {scaling}}};\n"
        )
    }

    fn scaling(self, scales: &Scales) -> String {
        let (ty, base) = (in_cuda(scales.dtype), self.base(scales.paired));
        let when = if self.is_block_scaled() { "EachKBlock" } else { "Once" };
        let sub_tiles = scales.axes[1].is_level_for(SUB_TILE)
            && scales.paired.is_none_or(|it| it.is_multiple_of(SUB_TILE));
        let terms = scales.axes.iter().zip(["batch", "outer", "k"]);
        let offset = Vec::from_iter(terms.map(|(axes, name)| axes.offset(name, "ull"))).join(" + ");
        let function = Scales::NAMES[self.nth];
        format!(
            "    static constexpr Scaling SCALING = Scaling::{when};
    static constexpr bool SCALES_SUB_TILES = {sub_tiles};
    typedef {ty} Scale;
    KW_INLINE Scale scale(const Source &source, Coordinates at) {{
        const u32 batch = at.batch, outer = {base}::clamped(at), k = at.k;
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
        let (base, called) = (self.base(self.paired()), Load::NAMES[self.nth]);
        format!(
            "{function}
struct {name} : {base} {{
    static constexpr Loader LOADER = Loader::Registers;
    static constexpr int RUN = {run}, WORDS = {words};
    static constexpr bool BY_LINES = true;
    struct Source {{{members} }};
    KW_INLINE void fetch(const Source &source, Coordinates at, u32 *words) {{
        const u32 outer = position(at.product, at.outer), coordinates[] = {{{coordinates}}};
        fetch_{called}({pointers}coordinates, words);
    }}
    KW_INLINE void load(const Source &source, Coordinates at, const u32 *words, Element *run) {{
        const u32 outer = position(at.product, at.outer), coordinates[] = {{{coordinates}}};
        decode_{called}({pointers}coordinates, words, run);
    }}
}};
"
        )
    }

    fn base(self, paired: Option<usize>) -> String {
        format!(
            "Side<{}, {}, {}, {}>",
            self.along_k(),
            [self.gemm.m, self.gemm.first_columns()][self.nth],
            self.gemm.k,
            paired.unwrap_or(0)
        )
    }
}
