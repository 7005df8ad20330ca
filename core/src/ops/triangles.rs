//! The parts of matrices on and beside a diagonal.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::Definition;
use super::operands::{size_of, view};
use super::take::counting;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    let eye = Definition::written("eye", 0..=0, eye).attribute("n", None).attribute("m", None);
    let [tril, triu, eye] = [
        Definition::written("tril", 1..=1, |_, x, it| triangle(x[0], it, |above, k| above.le(k))),
        Definition::written("triu", 1..=1, |_, x, it| triangle(x[0], it, |above, k| above.ge(k))),
        eye,
    ]
    .map(|definition| definition.attribute("k", Some(0.into())));
    vec![tril, triu, eye.attribute("to", Some(DType::F32.into()))]
}

/// How far above the main diagonal each element lies.
fn diagonals(graph: &Graph, rows: usize, columns: usize) -> Tensor<'_> {
    counting(graph, columns) - counting(graph, rows).insert_axis(1)
}

fn triangle<'g>(
    x: Tensor<'g>,
    attributes: &Attributes,
    is_kept: fn(Tensor<'g>, i64) -> Tensor<'g>,
) -> Result<Vec<Tensor<'g>>> {
    let &[.., rows, columns] = view(x)?.layout.shape() else {
        return Err(Error::new(ErrorKind::Shape, format!("{x:?} is no matrix"))
            .with_help("`broadcast` it to two axes or more"));
    };
    let is_kept = is_kept(diagonals(x.graph(), rows, columns), attributes.integer("k")?);
    Ok(vec![if x.dtype() == DType::Bool { is_kept & x } else { is_kept.select(x, 0) }])
}

fn eye<'g>(graph: &'g Graph, _: &[Tensor<'g>], attributes: &Attributes) -> Result<Vec<Tensor<'g>>> {
    let rows = size_of(attributes, "n")?;
    let columns = attributes.get("m").map_or(Ok(rows), |_| size_of(attributes, "m"))?;
    Ok(vec![
        diagonals(graph, rows, columns).eq(attributes.integer("k")?).cast(attributes.dtype("to")?),
    ])
}
