//! Products of 8-bit floats with a scale for each row or block, which cuBLASLt has on Hopper.

use std::collections::HashMap;

use kernweave_provider::fusion::{Fusion, Role};
use kernweave_provider::matmul::{Gemm, GemmMatch, Matrix};
use kernweave_provider::{
    Attribute, DType, GraphView, Layout, Offer, Target, Task, Value, Version,
};

use super::eight_bit::is_fp8;
use super::library::installed;
use super::problem::GemmProblem;
use super::scales::{BLOCK, Scales, Scaling};

/// The first release that has them.
const SINCE: Version = Version::new(12, 9, 0);

/// A side's scales: a matrix of its rows or columns by its blocks along K.
struct Factors<'g> {
    scaling: Scaling,
    tensor: Value<'g>,
    strides: [usize; 2],
}

/// The tasks of one such product, with its sides and its result as the first operands.
pub(super) struct ScaledMatch<'g> {
    gemm: Gemm,
    tasks: Vec<Task<'g>>,
    operands: [Value<'g>; 3],
    factors: [Factors<'g>; 2],
}

impl<'g> ScaledMatch<'g> {
    pub fn all(graph: GraphView<'g>) -> Vec<Self> {
        let by_last_part = |call: Task<'g>| Some((*call.parts().last()?, call));
        let calls = HashMap::from_iter(graph.tasks_of("dequantize").filter_map(by_last_part));
        let of_product = |product| {
            let gemm = GemmMatch::bare(product).ok()?.gemm().clone();
            match gemm.a.dtype {
                _ if gemm.batch > 1 => None,
                DType::F16 | DType::BF16 => Self::of_dequantised_sides(product, gemm, &calls),
                dtype if is_fp8(dtype) => Self::of_scaled_result(product, gemm),
                _ => None,
            }
        };
        graph.tasks_of("matmul").filter_map(of_product).collect()
    }

    pub fn offer(&self) -> Offer {
        let scales = self.factors.iter().map(|it| it.tensor);
        Offer::new(self.tasks.iter().copied()).operands(self.operands).operands(scales)
    }

    /// If cuBLASLt can compute it.
    pub fn problem(&self, target: &Target) -> Option<GemmProblem> {
        let is_recent = installed(target).release.is_none_or(|release| release >= SINCE);
        let Gemm { m, n, k, .. } = self.gemm;
        let [left, right] = self.factors.each_ref().map(|it| it.scaling);
        let suits = match (left, right) {
            (Scaling::EachLine, Scaling::EachLine) => true,
            (Scaling::EachLine, _) | (_, Scaling::EachLine) => false,
            _ => [left, right] != [Scaling::EachTile; 2] && (m | n).is_multiple_of(4),
        };
        (suits && is_recent && target.architecture().major() == 9).then_some(())?;
        let mut problem = GemmProblem::new(&self.gemm, target).ok()?;
        for side in [problem.a.index, problem.b.index] {
            let Factors { scaling, tensor, strides: [outer, along_k] } = self.factors[side];
            let matrix = Matrix::new(DType::F32, [0, outer, along_k], tensor.alignment());
            problem.scales.push(Scales::new(
                self.operands.len() + side,
                scaling,
                matrix,
                [[m, n][side], k],
            )?);
        }
        Some(problem)
    }

    /// `dequantize(x, …) @ dequantize(w, …).T`, where `calls` has each of those by its last part.
    fn of_dequantised_sides(
        product: Task<'g>,
        mut gemm: Gemm,
        calls: &HashMap<Task<'g>, Task<'g>>,
    ) -> Option<Self> {
        let of_side = |side: usize, matrix: Matrix, outer: usize| {
            let input = product.inputs()[side];
            let [result] = input.writers()[..] else { return None };
            let call = *calls.get(&result.task())?;
            let [codes, scales] = call.inputs().try_into().ok()?;
            let is_whole = (matrix.row_stride, matrix.column_stride) == (gemm.k, 1)
                && result.layout().len() == outer * gemm.k
                && codes.layout().shape().last() == Some(&gemm.k);
            (is_whole && is_fp8(codes.dtype()) && result.uses().len() == 1).then_some(())?;
            let [outer_stride, k_stride] = strides(codes.layout(), [outer, gemm.k])?;
            let matrix = Matrix::new(codes.dtype(), [0, outer_stride, k_stride], codes.alignment());
            Some((call, codes, matrix, Factors::of_blocks(call, scales, [outer, gemm.k])?))
        };
        let (left_call, left, a, of_rows) = of_side(0, gemm.a, gemm.m)?;
        let (right_call, right, b, of_columns) = of_side(1, gemm.b.transposed(), gemm.n)?;
        (gemm.a, gemm.b) = (a, b.transposed());
        // Tensor cores add 8-bit floats with too few bits for a wider result.
        (gemm.output.dtype.size() == 2).then(|| Self {
            gemm,
            tasks: vec![product, left_call, right_call],
            operands: [left, right, product.results()[0]],
            factors: [of_rows, of_columns],
        })
    }

    /// `(x @ w.T) * a * b` and any cast, with a factor for each row and one for each column.
    fn of_scaled_result(product: Task<'g>, mut gemm: Gemm) -> Option<Self> {
        let chain = Fusion::chain(product, &["mul", "cast"]);
        let mut stores = chain.tasks_in(Role::Store);
        let (mut tasks, mut factors) = (vec![product], [None, None]);
        for task in stores.by_ref().take(2) {
            let used = tasks.last()?.results()[0].sole_use()?;
            let tensor = *task.inputs().get(1 - used.index())?;
            (task.operation() == "mul" && tensor.dtype() == DType::F32).then_some(())?;
            let (side, stride) = match strides(tensor.layout(), [gemm.m, gemm.n])? {
                _ if tensor.literal().is_some() => return None,
                [stride, 0] if stride > 0 => (0, stride),
                [0, stride] if stride > 0 => (1, stride),
                _ => return None,
            };
            factors[side] =
                Some(Factors { scaling: Scaling::EachLine, tensor, strides: [stride, 0] });
            tasks.push(task);
        }
        let narrows = |it: &Task<'g>| matches!(it.results()[0].dtype(), DType::F16 | DType::BF16);
        tasks.extend(stores.next().filter(|it| it.operation() == "cast").filter(narrows));
        let output = tasks.last()?.results()[0];
        let [row_stride, column_stride] = strides(output.layout(), [gemm.m, gemm.n])?;
        gemm.output =
            Matrix::new(output.dtype(), [0, row_stride, column_stride], output.alignment());
        let ([rows, columns], sides) = (factors, product.inputs());
        Some(Self {
            gemm,
            tasks,
            operands: [sides[0], sides[1], output],
            factors: [rows?, columns?],
        })
    }
}

impl<'g> Factors<'g> {
    /// The `scales` of a `dequantize` whose result is so many lines of K.
    fn of_blocks(call: Task<'g>, scales: Value<'g>, [outer, k]: [usize; 2]) -> Option<Self> {
        (scales.literal().is_none() && scales.dtype() == DType::F32).then_some(())?;
        let block = match call.attributes().get("block") {
            None => Vec::new(),
            Some(Attribute::List(sizes)) => sizes.clone(),
            Some(_) => vec![call.attributes().integer("block").ok()?],
        };
        let is_one_matrix = call.inputs()[0].layout().rank() == 2;
        let scaling = match block[..] {
            [] | [_] | [1, _] if scales.layout().shape().last() == Some(&1) => Scaling::EachLine,
            [along] | [1, along] if along == BLOCK as i64 => Scaling::EachBlock,
            _ if block == [BLOCK as i64; 2] && is_one_matrix => Scaling::EachTile,
            _ => return None,
        };
        let strides = strides(scales.layout(), scaling.shape([outer, k]))?;
        Some(Self { scaling, tensor: scales, strides })
    }
}

/// Those of a `layout` as a matrix of this `shape`.
fn strides(layout: &Layout, shape: [usize; 2]) -> Option<[usize; 2]> {
    (layout.len() == shape[0] * shape[1]).then_some(())?;
    layout.reshaped(&shape)?.strides().try_into().ok()
}
