//! `einsum`, as matrix products of two operands at a time.

mod equation;
mod order;

use std::collections::HashMap;

use equation::{Equation, Label, name_of};
use kernweave_provider::{Attributes, Error, ErrorKind, Result};
use order::{Labels, next_pair};

use super::Definition;
use super::operands::{call, converted, view};
use super::typing::mismatch;
use crate::{Graph, Tensor};

/// As in NumPy.
const MAX_OPERANDS: usize = 64;

pub(super) fn definitions() -> Vec<Definition> {
    vec![Definition::written("einsum", 1..=MAX_OPERANDS, einsum).attribute("equation", None)]
}

/// A tensor with a label for each axis.
#[derive(Clone)]
struct Term<'g> {
    tensor: Tensor<'g>,
    labels: Vec<Label>,
}

fn set_of(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

fn einsum<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let views: Vec<_> = operands.iter().map(|&it| view(it)).collect::<Result<_>>()?;
    if let Some(other) = views.iter().find(|it| it.dtype.real() != views[0].dtype.real()) {
        return Err(mismatch(views[0].dtype, other.dtype));
    }
    let ranks = Vec::from_iter(views.iter().map(|it| it.layout.rank()));
    let Equation { inputs, output } = Equation::parse(attributes.text("equation")?, &ranks)?;
    for (labels, operand) in inputs.iter().zip(&views) {
        check_diagonals(labels, operand.layout.shape())?;
    }
    let mut sizes = HashMap::<Label, usize>::new();
    for (&label, &size) in
        inputs.iter().zip(&views).flat_map(|(labels, it)| labels.iter().zip(it.layout.shape()))
    {
        let known = sizes.entry(label).or_insert(1);
        if ![1, size].contains(known) && size != 1 {
            let problem = format!("`{}` has the sizes {known} and {size}", name_of(label));
            return Err(Error::new(ErrorKind::Shape, problem)
                .with_help("axes with one label have one size, or size 1"));
        }
        *known = if size == 1 { *known } else { size };
    }

    let distinct = |(&tensor, labels)| Term { tensor, labels }.with_distinct_labels(&sizes);
    let mut terms: Vec<_> = operands.iter().zip(inputs).map(distinct).collect::<Result<_>>()?;
    let needed = |others: &[Term<'g>]| {
        others.iter().fold(set_of(&output), |set, it| set | set_of(&it.labels))
    };
    while terms.len() > 1 {
        let sets = Vec::from_iter(terms.iter().map(|term| set_of(&term.labels)));
        let [first, second] = next_pair(&sets, set_of(&output), |label| sizes[&(label as Label)]);
        let [right, left] = [second, first].map(|nth| terms.remove(nth));
        terms.insert(first, left.contracted(right, needed(&terms), &sizes)?);
    }
    let result = terms.remove(0).summed_to(set_of(&output))?.arranged(&output);
    // A lone operand may have become only a view of itself.
    Ok(vec![if operands.len() == 1 { result.copy() } else { result }])
}

/// Axes broadcast between operands, and not within one.
fn check_diagonals(labels: &[Label], shape: &[usize]) -> Result<()> {
    let mut sizes = HashMap::new();
    for (&label, &size) in labels.iter().zip(shape) {
        if let Some(other) = sizes.insert(label, size).filter(|&other| other != size) {
            let problem =
                format!("`{}` has the sizes {other} and {size} in one operand", name_of(label));
            return Err(
                Error::new(ErrorKind::Shape, problem).with_help("a diagonal's axes have one size")
            );
        }
    }
    Ok(())
}

impl<'g> Term<'g> {
    /// Without the axes that broadcast, and with the diagonal of those that share a label.
    fn with_distinct_labels(mut self, sizes: &HashMap<Label, usize>) -> Result<Self> {
        for (axis, size) in self.tensor.shape().into_iter().enumerate().rev() {
            if size != sizes[&self.labels[axis]] {
                self.tensor = self.tensor.index(axis, 0);
                self.labels.remove(axis);
            }
        }
        let twins = |labels: &[Label]| {
            (0..labels.len()).find_map(|later| {
                Some([labels[..later].iter().position(|&it| it == labels[later])?, later])
            })
        };
        while let Some([earlier, later]) = twins(&self.labels) {
            let axes = Attributes::new().with("axis1", earlier as i64).with("axis2", later as i64);
            self.tensor = call("diagonal", &[self.tensor], axes)?;
            let [label, _] = [later, earlier].map(|axis| self.labels.remove(axis));
            self.labels.push(label);
        }
        Ok(self)
    }

    fn among(&self, set: Labels) -> Vec<Label> {
        self.labels.iter().copied().filter(|label| set >> label & 1 == 1).collect()
    }

    /// Summed over the labels that are not `needed`.
    fn summed_to(self, needed: Labels) -> Result<Self> {
        let axes = Vec::from_iter(
            (0..self.labels.len()).filter(|&axis| needed >> self.labels[axis] & 1 == 0),
        );
        let tensor = if axes.is_empty() {
            self.tensor
        } else {
            self.tensor.sum_to(axes, self.tensor.dtype())
        };
        view(tensor).map(|_| Self { tensor, labels: self.among(needed) })
    }

    fn arranged(&self, order: &[Label]) -> Tensor<'g> {
        self.tensor.permute(Vec::from_iter(
            order.iter().filter_map(|label| self.labels.iter().position(|it| it == label)),
        ))
    }

    fn contracted(
        self,
        other: Self,
        needed: Labels,
        sizes: &HashMap<Label, usize>,
    ) -> Result<Self> {
        let shared = set_of(&self.labels) & set_of(&other.labels);
        let [left, right] = [self.summed_to(needed | shared)?, other.summed_to(needed | shared)?];
        // Shared axes keep the larger operand's order, so that any copy is of the smaller.
        let larger = if left.tensor.len() >= right.tensor.len() { &left } else { &right };
        let (batch, inner) = (larger.among(shared & needed), larger.among(shared & !needed));
        let (rows, columns) = (left.among(!shared), right.among(!shared));
        let shape = |labels: &[Label]| Vec::from_iter(labels.iter().map(|label| sizes[label]));
        let matrices = |term: &Self, sides: [&[Label]; 2]| {
            let folded = sides.map(|side| shape(side).into_iter().fold(1, usize::saturating_mul));
            term.arranged(&[&batch[..], sides[0], sides[1]].concat())
                .reshape([&shape(&batch)[..], &folded].concat())
        };
        let (a, b) = (matrices(&left, [&rows, &inner]), matrices(&right, [&inner, &columns]));
        let dtype = if a.dtype().is_complex() { a.dtype() } else { b.dtype() };
        let product = if inner.is_empty() { a * b } else { converted(a.matmul(b), dtype) };
        let labels = [batch, rows, columns].concat();
        let tensor = product.reshape(shape(&labels));
        view(tensor).map(|_| Self { tensor, labels })
    }
}
