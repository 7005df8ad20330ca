//! The generations of GPU that a plan can be made for, whatever GPU is there.

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::{Error, ErrorKind, Result, Version};
use kernweave_core::unknown_name;

/// One compute capability, and the card that stands for it where there is no GPU.
pub(crate) struct Generation {
    pub name: &'static str,
    pub capability: Version,
    /// The most that a group can opt in to.
    pub shared_bytes: usize,
    pub card: &'static str,
    pub multiprocessors: usize,
}

const GENERATIONS: [Generation; 7] = [
    Generation::new("sm_75", [7, 5], 64, "T4", 40),
    Generation::new("sm_80", [8, 0], 163, "A100", 108),
    Generation::new("sm_86", [8, 6], 99, "RTX 3090", 82),
    Generation::new("sm_89", [8, 9], 99, "RTX 4090", 128),
    Generation::new("sm_90", [9, 0], 227, "H100", 132),
    Generation::new("sm_100", [10, 0], 227, "B200", 148),
    Generation::new("sm_120", [12, 0], 99, "RTX 5090", 170),
];

impl Generation {
    const fn new(
        name: &'static str,
        [major, minor]: [u32; 2],
        shared_kib: usize,
        card: &'static str,
        multiprocessors: usize,
    ) -> Self {
        let capability = Version::new(major, minor, 0);
        Self { name, capability, shared_bytes: shared_kib << 10, card, multiprocessors }
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        let found = GENERATIONS.iter().find(|generation| generation.name == name);
        found.ok_or_else(|| unknown_name("target", name, GENERATIONS.iter().map(|it| it.name)))
    }

    /// Fails unless the `device`, which has that compute `capability`, runs this generation's code.
    pub fn check_runs_on(&self, device: &str, capability: Version) -> Result<()> {
        let why = if capability < self.capability {
            "is newer"
        } else if capability > self.capability && has_own_instructions(self.capability) {
            "has instructions that no other generation has"
        } else {
            return Ok(());
        };
        let (name, own) = (self.name, sm(capability));
        let problem =
            format!("{device} is an {own} GPU, and cannot run code for {name}, which {why}");
        Err(Error::new(ErrorKind::Unavailable, problem).with_help(format!(
            "choose an older target, or open the device `{name}` to see its plan without running it"
        )))
    }
}

/// From Hopper on, code is compiled for `sm_90a` and so on, which only that one architecture runs.
pub(super) fn has_own_instructions(capability: Version) -> bool {
    capability.major() >= 9
}

/// A compute capability as NVIDIA's compilers spell it.
pub(super) fn sm(capability: Version) -> String {
    format!("sm_{}{}", capability.major(), capability.minor())
}

pub(super) fn capabilities(capability: Version, units: usize, shared_bytes: usize) -> Capabilities {
    // Before Ampere, a product of fragments is emulated with shuffles.
    let fast_fragments = capability.major() >= 8;
    let unlimited = Capabilities::unlimited(units);
    let cluster_groups = if capability.major() >= 9 { unlimited.cluster_groups } else { 1 };
    Capabilities { fast_fragments, shared_bytes, cluster_groups, ..unlimited }
}

pub(super) fn check_shared(needed: usize, most: usize) -> Result<()> {
    if needed <= most {
        return Ok(());
    }
    let problem = format!("a group needs {needed} bytes of shared memory, and the GPU has {most}");
    Err(Error::new(ErrorKind::Compile, problem).with_help("use smaller tiles"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragments_are_fast_only_where_tensor_cores_multiply_them() {
        let is_fast =
            |(major, minor)| capabilities(Version::new(major, minor, 0), 40, 0).fast_fragments;
        assert_eq!([(7, 0), (7, 5), (8, 0), (12, 0)].map(is_fast), [false, false, true, true]);
    }

    #[test]
    fn a_gpu_runs_its_own_generation_and_those_before_hopper() {
        let runs = |major, minor| {
            let runs =
                |it: &&Generation| it.check_runs_on("", Version::new(major, minor, 0)).is_ok();
            Vec::from_iter(GENERATIONS.iter().filter(runs).map(|it| it.name)).join(" ")
        };
        assert_eq!(runs(8, 6), "sm_75 sm_80 sm_86");
        assert_eq!(runs(9, 0), "sm_75 sm_80 sm_86 sm_89 sm_90");
        assert_eq!(runs(12, 0), "sm_75 sm_80 sm_86 sm_89 sm_120");
    }
}
