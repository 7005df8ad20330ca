//! QR from faer's reflections.
//!
//! Its own QR takes a column for dependent if what is left of it is below `16 × rows × epsilon` of its norm.
//! For 100,000 rows of f32 that is a fifth, and the factors would be as wrong.

use faer::dyn_stack::MemStack;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as scratch_to_apply,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply_all,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as apply_adjoint,
    make_householder_in_place, upgrade_householder_factor,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::ComplexField;
use faer::traits::math_utils::{from_real, one, zero};
use faer::{Conj, Mat, MatMut, Par};

use super::routines::with_scratch;

/// The reflections that are applied as one.
const BLOCK: usize = 32;

/// Leaves R in the upper triangle of `a`.
pub(super) fn qr<T: ComplexField>(mut a: MatMut<'_, T>, mut q: MatMut<'_, T>, par: Par) {
    let (rows, columns) = a.shape();
    let (steps, block) = (rows.min(columns), BLOCK.min(rows).min(columns));
    let mut factors = Mat::zeros(block, steps);
    with_scratch(scratch_to_apply::<T>(rows, block, columns.max(q.ncols())), |stack| {
        for first in (0..steps).step_by(block) {
            let width = block.min(steps - first);
            let factor = factors.as_mut().submatrix_mut(0, first, width, width);
            reflect(a.rb_mut().get_mut(first.., first..), factor, par, stack);
        }
        q.fill(zero());
        q.rb_mut().diagonal_mut().fill(one());
        apply_all(a.rb().subcols(0, steps), factors.as_ref(), Conj::No, q, par, stack);
    });
}

/// Reduces as many columns of `a` as their block's `factor` has, by halves, and updates the rest.
fn reflect<T: ComplexField>(
    a: MatMut<'_, T>,
    mut factor: MatMut<'_, T>,
    par: Par,
    stack: &mut MemStack,
) {
    let width = factor.ncols();
    let (mut panel, rest) = a.split_at_col_mut(width);
    if width == 1 {
        let (mut head, tail) = panel.rb_mut().col_mut(0).split_at_row_mut(1);
        factor[(0, 0)] = from_real(&make_householder_in_place(&mut head[0], tail).tau);
    } else {
        let half = width.next_power_of_two() / 2;
        reflect(panel.rb_mut(), factor.rb_mut().get_mut(..half, ..half), par, stack);
        reflect(
            panel.rb_mut().get_mut(half.., half..),
            factor.rb_mut().get_mut(half.., half..),
            par,
            stack,
        );
        upgrade_householder_factor(factor.rb_mut(), panel.rb(), width, 1, par);
    }
    apply_adjoint(panel.rb(), factor.rb(), Conj::Yes, rest, par, stack);
}
