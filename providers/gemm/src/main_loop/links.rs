//! Describes the later products of a chain to `chain.cuh`.

use crate::epilogue::Role;
use crate::fused::FusedGemm;
use crate::scheduler::MainLoop;

impl FusedGemm {
    /// The struct `Link0` and those after it.
    pub(crate) fn links_source(&self) -> String {
        let (mut source, mut list) = (String::new(), String::new());
        for (nth, (link, product)) in self.links.iter().zip(self.later_products()).enumerate() {
            let side = product.sides()[1];
            let side = side.declaration("Weights", side.loader(MainLoop::MmaSync));
            let start = Self { links: self.links[..nth].to_vec(), ..self.clone() }.link_bytes();
            let inputs = (0..self.operands.len())
                .filter(|&it| self.operands[it].role == Role::LinkInput(nth));
            let read = |it| {
                format!(
                    "        Input<Operand{it}> operand{it};\n        operand{it}.read(operands, step, 0);\n"
                )
            };
            let reads = String::from_iter(inputs.clone().map(read));
            let sums = (0..if nth == 0 { self.products } else { 1 })
                .map(|it| format!("acc[{it}][first + at], "));
            let arguments =
                String::from_iter(sums.chain(inputs.map(|it| format!("operand{it}[at], "))));
            source += &format!(
                "namespace link{nth} {{
{}{}}}

struct Link{nth} {{
    typedef link{nth}::Weights Side;
    static constexpr int START = {start};
    KW_INLINE void evaluate(const Operands &operands, Step step, const Sum (&acc)[PRODUCTS][TILE_SUMS], int first, Element *results) {{
{reads}        #pragma unroll
        for (int at = 0; at < STEP_ACCUMULATORS; at++) link{nth}::epilogue({arguments}results[at]);
    }}
}};
",
                link.function, side,
            );
            list += &format!(" each({nth})");
        }
        format!("{source}#define KW_LINKS(each){list}\n")
    }
}
