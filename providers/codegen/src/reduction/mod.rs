//! Shares a reduction among a team of threads, or splits it over groups, for every family of kernels.
//!
//! A [`Matrix`] says where the rows lie. Each thread keeps a [`Running`] state. A [`Team`] combines its members' by shuffles and then through
//! shared memory. Groups leave theirs in the workspace as [`words`], which a later kernel joins.

mod matrix;
mod prefix;
mod running;
mod team;
pub(crate) mod words;

pub(crate) use matrix::{Matrix, RowAxes};
pub(crate) use prefix::{Fold, Prefix};
pub(crate) use running::Running;
pub(crate) use team::{Place, Team, across_lanes, sum_of_lanes};
