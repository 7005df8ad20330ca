//! The checking device. It interprets the kernels that a GPU would get, and runs a plan's steps in
//! an order as far from the schedule's as their dependencies allow.

use kernweave_core::backend::{Capabilities, DeviceInfo, Platform};
use kernweave_core::provider::{DeviceKind, Result, Target, Version};
use kernweave_jit::print::CUDA;

use crate::host::{Host, Interpreter};

pub(crate) fn open() -> Result<Host> {
    let info = DeviceInfo {
        name: "check".to_owned(),
        description: "an interpreter that reports races and bad accesses".to_owned(),
        fingerprint: "check".to_owned(),
        ordinal: 0,
        target: Target::new(DeviceKind::Check, Version::new(0, 0, 0)),
        // Few units, so that small problems reach the kernels for large ones.
        capabilities: Capabilities::unlimited(4),
        dialect: &CUDA,
        note: None,
    };
    Host::new(info, Platform::meeting(Vec::new()), Box::new(Interpreter))
}
