//! Uses the crate as a provider's author would, through its public API alone.

mod adder;
mod bench;
mod conformance;
mod doubler;
mod sweep;
