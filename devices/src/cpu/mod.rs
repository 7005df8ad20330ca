//! The CPU: generated C through the system's compiler, or where there is none, a bundle's code and the interpreter.

mod batch;
mod compiler;
mod processor;
mod uncompiled;

use compiler::Compiler;
use kernweave_core::backend::{Capabilities, DeviceInfo, Platform};
use kernweave_core::provider::{DeviceKind, Result, Target, Version};
use kernweave_jit::print::C;
use uncompiled::Uncompiled;

use crate::host::{Host, Loader, thread_count};

/// It lies on a thread's stack, and should fit a core's second-level cache.
const PRIVATE_BYTES: usize = 640 << 10;

pub(crate) fn open() -> Result<Host> {
    let units = thread_count();
    let compiler = Compiler::find();
    // With no compiler, plans must be those that a bundle from such a processor has code for.
    let bf16_pairs = compiler.as_ref().map_or(processor::has_bf16_pairs(), |it| it.has_bf16_pairs);
    let (kernels, identity, missing_compiler, loader): (_, _, _, Box<dyn Loader>) = match compiler {
        Ok(compiler) => {
            (compiler.description(), compiler.identity.to_string(), None, Box::new(compiler))
        }
        Err(why) => {
            let note = format!(
                "kernels that no bundle holds are interpreted, which is slow: {why}; install a C compiler, or name one in CC"
            );
            (note.clone(), String::new(), Some(note), Box::new(Uncompiled))
        }
    };
    let description = format!("{units} {} threads; {kernels}", std::env::consts::ARCH);
    let info = DeviceInfo {
        name: "cpu".to_owned(),
        fingerprint: format!("{description} {identity}"),
        description,
        ordinal: 0,
        target: Target::new(DeviceKind::Cpu, Version::new(0, 0, 0)),
        capabilities: Capabilities {
            concurrent: false,
            thread_groups: false,
            private_bytes: PRIVATE_BYTES,
            fast_warps: false,
            bf16_pairs,
            ..Capabilities::portable(units)
        },
        dialect: &C,
        note: None,
    };
    Host::new(info, Platform { missing_compiler, ..Platform::meeting(processor::needs()) }, loader)
}
