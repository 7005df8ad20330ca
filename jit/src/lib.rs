//! The kernel IR: a [`build`]er for it, the [`interpret`]er that defines it, and the [`mod@print`]er
//! that turns it into each device's source. Nothing here knows of graphs or devices.
//!
//! This crate is internal to Kernweave and has no stable API.

#![allow(missing_docs)]

pub mod build;
pub mod general;
pub mod interpret;
pub mod ir;
pub mod lang;
pub mod lower;
pub mod merge;
pub mod print;
