//! Chains of narrow products, in which a warp keeps each result's rows in registers for the next.

use kernweave_provider::Task;
use kernweave_provider::matmul::Matrix;
use serde::{Deserialize, Serialize};

use super::{FusedGemm, FusedMatch};
use crate::epilogue::{EpilogueOperand, MAX_EPILOGUE_OPERANDS, Role};
use crate::scheduler::SUB_TILE;

/// The most columns that a warp holds.
const WIDEST: usize = 256;
/// What the weights may take of shared memory.
const MOST_BYTES: usize = 128 << 10;

/// The element-wise tasks after one product of a chain, and the right side of the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Link {
    /// As a [`FusedGemm`] has it, with one output.
    pub function: String,
    pub weights: Matrix,
    /// The rows and the columns of those.
    pub size: [usize; 2],
}

impl<'g> FusedMatch<'g> {
    /// The task whose first input is all that it stores, if nothing else reads that.
    pub(super) fn feeds(&self) -> Option<Task<'g>> {
        let own = &self.operands[self.gemm.side_operands()..];
        let mut written = own.iter().filter(|it| it.is_result());
        let (Some(result), None) = (written.next(), written.next()) else { return None };
        let [reader] = result.uses()[..] else { return None };
        (!result.is_observed() && reader.index() == 0 && reader.producer().is_some())
            .then(|| reader.task())
    }

    /// With the `next` product, which it [feeds](Self::feeds), if one kernel can run both.
    pub(super) fn chained(&self, next: &Self) -> Option<Self> {
        let (first, last) = (&self.gemm, &next.gemm);
        let is_plain = |it: &FusedGemm| {
            it.batch == 1
                && it.n <= WIDEST
                && it.groups.is_none()
                && it.paired.is_none()
                && it.summand.is_none()
        };
        let is_element_wise = !first.has_views && first.spans.combines.is_empty();
        let is_dense = last.a.column_stride == 1 && last.a.row_stride == last.k;
        let suits = is_plain(first)
            && is_plain(last)
            && is_element_wise
            && is_dense
            && (last.m, last.k, last.products) == (first.m, first.n, 1)
            && [last.a.dtype, last.b.dtype, first.b.dtype] == [first.a.dtype; 3]
            && first.a.dtype.size() == 2;
        suits.then_some(())?;

        let (sides, own) = self.operands.split_at(first.side_operands());
        let inputs = own.iter().zip(&first.operands).filter(|(value, _)| !value.is_result());
        let of_link = |operand: &EpilogueOperand| match operand.role {
            Role::Input => {
                EpilogueOperand { role: Role::LinkInput(first.links.len()), ..operand.clone() }
            }
            _ => operand.clone(),
        };
        let (values, operands): (Vec<_>, Vec<_>) =
            inputs.map(|(&value, it)| (value, of_link(it))).unzip();
        let link =
            Link { function: first.function.clone(), weights: last.b, size: [last.k, last.n] };
        let gemm = FusedGemm {
            n: last.n,
            operands: [&operands[..], &last.operands].concat(),
            function: last.function.clone(),
            has_views: last.has_views,
            spans: last.spans.clone(),
            links: [&first.links[..], &[link]].concat(),
            ..first.clone()
        };
        let fits = gemm.link_bytes() <= MOST_BYTES && gemm.operands.len() <= MAX_EPILOGUE_OPERANDS;
        fits.then(|| Self {
            gemm,
            tasks: [&self.tasks[..], &next.tasks].concat(),
            operands: [sides, &next.operands[1..2], &values, &next.operands[2..]].concat(),
            ..next.clone()
        })
    }
}

impl FusedGemm {
    /// The columns of the first product.
    pub(crate) fn first_columns(&self) -> usize {
        self.links.first().map_or(self.n, |link| link.size[0])
    }

    /// Whether a warp that holds so many `columns` has all that it needs of its rows.
    pub(crate) fn fits_in_a_warp(&self, columns: usize) -> bool {
        let mut widths = self.links.iter().flat_map(|link| link.size);
        self.spans.fit_in(columns, self.n) && widths.all(|width| width <= columns)
    }

    /// What the later products' weights take of shared memory.
    pub(crate) fn link_bytes(&self) -> usize {
        let padded = |link: &Link| {
            link.size.map(|it| it.next_multiple_of(SUB_TILE)).iter().product::<usize>()
        };
        self.links.iter().map(padded).sum::<usize>() * self.a.dtype.size()
    }

    /// Each later product by itself, for its right side.
    pub(crate) fn later_products(&self) -> impl Iterator<Item = Self> {
        self.links.iter().map(|&Link { weights: b, size: [k, n], .. }| Self {
            n,
            k,
            b,
            products: 1,
            prologues: Default::default(),
            links: Vec::new(),
            free: Default::default(),
            ..self.clone()
        })
    }
}
