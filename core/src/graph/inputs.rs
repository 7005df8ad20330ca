//! Inputs, which may lie as other code has left them.

use kernweave_provider::{Error, ErrorKind, Layout, Result, TensorType};

use super::{Draft, Role, View};
use crate::backend::ALIGNMENT;
use crate::size::checked_bytes;

impl Draft {
    pub(super) fn input(&mut self, name: &str, ty: TensorType, alignment: usize) -> Result<View> {
        let element = ty.dtype().size();
        if !alignment.is_power_of_two() || alignment < element {
            let problem = format!("{} cannot have an alignment of {alignment}", ty.dtype());
            return Err(Error::new(ErrorKind::Argument, problem)
                .with_help(format!("give a power of two, from {element} up")));
        }
        let id = self.named(name, Role::Input(name.to_owned()), ty)?.storage;
        self.storages[id].alignment = alignment.min(ALIGNMENT);
        Ok(self.whole(id))
    }

    pub(super) fn strided_input(
        &mut self,
        name: &str,
        ty: &TensorType,
        strides: &[usize],
        alignment: usize,
    ) -> Result<View> {
        checked_bytes(ty)?;
        let span = span(ty.shape(), strides).map_err(|(problem, help)| {
            let problem = format!("the strides {strides:?} of {ty} {problem}");
            Error::new(ErrorKind::Argument, problem).with_help(help)
        })?;
        let flat = self.input(name, TensorType::new(ty.dtype(), [span]), alignment)?;
        // A stride that is never taken can be anything, and providers read the dense one best.
        let dense = Layout::dense(ty.shape());
        let axes = dense.axes().zip(strides).map(|((size, dense), &given)| match size {
            2.. if span > 0 => (size, given),
            _ => (size, dense),
        });
        Ok(flat.with_layout(Layout::from_axes(axes, 0)))
    }
}

/// How many elements lie from the first to the last, or what is wrong and what to do.
fn span(shape: &[usize], strides: &[usize]) -> Result<usize, (&'static str, &'static str)> {
    if strides.len() != shape.len() {
        return Err(("are miscounted", "give one for each axis"));
    }
    if shape.contains(&0) {
        return Ok(0);
    }
    let mut axes = Vec::from_iter(strides.iter().copied().zip(shape.iter().copied()));
    axes.retain(|&(stride, size)| stride > 0 && size > 1);
    axes.sort_unstable();
    axes.into_iter().try_fold(1_usize, |span, (stride, size)| {
        if stride < span {
            return Err(("make its axes overlap or interleave", "pass a dense copy"));
        }
        let reach = stride.checked_mul(size - 1).and_then(|reach| reach.checked_add(span));
        reach.ok_or(("are too large", "count them in elements"))
    })
}
