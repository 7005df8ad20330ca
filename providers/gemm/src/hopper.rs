//! The instructions that every kernel for Hopper is made of.

use kernweave_provider::DType;

use crate::main_loop::Mma;

pub(crate) const HOPPER: &str = include_str!("hopper.cuh");

/// Where `wgmma` finds its left operand.
#[derive(Clone, Copy)]
pub(crate) enum Left {
    Shared { along_k: bool },
    Registers,
}

/// One `wgmma` of 64 rows. It names each of its registers, which no template can do.
pub(crate) struct Wgmma {
    pub types: [DType; 2],
    pub columns: usize,
    pub left: Left,
    /// Whether the right operand's lines run along K.
    pub right_along_k: bool,
}

impl Wgmma {
    /// The CUDA function `name(acc, left, right, adds)`. Unless it `adds`, it overwrites the accumulators.
    pub fn function(&self, name: &str) -> String {
        let Mma { depth, accumulator, operands, constraint } = Mma::of(self.types);
        let (columns, count) = (self.columns, self.columns / 2);
        let list = |range: std::ops::Range<usize>, each: &dyn Fn(usize) -> String| {
            Vec::from_iter(range.map(each)).join(", ")
        };
        let placeholders = |range| list(range, &|nth| format!("%{nth}"));
        let (right, adds) = (count, count + 1);
        let (parameter, left, bound, mut transposes) = match self.left {
            Left::Shared { along_k } => {
                ("u64 left", format!("%{}", adds + 1), "\"l\"(left)".to_owned(), vec![!along_k])
            }
            Left::Registers => (
                "const u32 (&left)[4]",
                format!("{{{}}}", placeholders(adds + 1..adds + 5)),
                list(0..4, &|nth| format!("\"r\"(left[{nth}])")),
                vec![],
            ),
        };
        transposes.push(!self.right_along_k);
        let transposes = String::from_iter(transposes.iter().map(|&it| format!(", {}", it as u8)));
        let scales_and_transposes = match self.types[0] {
            DType::F16 | DType::BF16 => format!(", 1, 1{transposes}"),
            DType::I8 | DType::U8 => String::new(),
            _ => ", 1, 1".to_owned(),
        };
        let sum = if self.types[0].is_float() { "f32" } else { "i32" };
        let accumulators = placeholders(0..count);
        let registers = list(0..count, &|nth| format!("\"+{constraint}\"(d[{nth}])"));
        format!(
            r#"KW_INLINE void {name}({sum} (&d)[{count}], {parameter}, u64 right, bool adds) {{
    asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{accumulator}.{operands} {{{accumulators}}}, {left}, %{right}, adds{scales_and_transposes}; }}"
        : {registers}
        : "l"(right), "r"((int)adds), {bound});
}}
"#
        )
    }
}
