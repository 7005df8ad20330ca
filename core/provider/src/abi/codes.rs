//! The ABI's numbers for Rust's enums.

use super::*;
use crate::{DType, DeviceKind, Target, Version};

/// An enum that crosses the ABI as a number.
pub trait Coded: Copy + PartialEq + 'static {
    const CODES: &[(Self, u32)];
    /// What errors call it.
    const NOUN: &str;

    fn code(self) -> u32 {
        let found = Self::CODES.iter().find(|(known, _)| *known == self);
        found.expect("every variant has a code").1
    }

    fn from_code(code: u32) -> Result<Self> {
        let found = Self::CODES.iter().find(|(_, known)| *known == code);
        found.map(|(it, _)| *it).ok_or_else(|| malformed(format!("{code} is no {}", Self::NOUN)))
    }
}

impl Coded for DType {
    const NOUN: &str = "kw_dtype";
    const CODES: &[(Self, u32)] = &[
        (Self::Bool, KW_BOOL),
        (Self::I8, KW_I8),
        (Self::I16, KW_I16),
        (Self::I32, KW_I32),
        (Self::I64, KW_I64),
        (Self::U8, KW_U8),
        (Self::U16, KW_U16),
        (Self::U32, KW_U32),
        (Self::U64, KW_U64),
        (Self::F8E4M3, KW_F8E4M3),
        (Self::F8E5M2, KW_F8E5M2),
        (Self::F16, KW_F16),
        (Self::BF16, KW_BF16),
        (Self::F32, KW_F32),
        (Self::F64, KW_F64),
        (Self::C32, KW_C32),
        (Self::C64, KW_C64),
    ];
}

impl Coded for DeviceKind {
    const NOUN: &str = "kw_device_kind";
    const CODES: &[(Self, u32)] = &[
        (Self::Cpu, KW_DEVICE_CPU),
        (Self::Cuda, KW_DEVICE_CUDA),
        (Self::Check, KW_DEVICE_CHECK),
        (Self::OpenCl, KW_DEVICE_OPENCL),
        (Self::Metal, KW_DEVICE_METAL),
    ];
}

impl Coded for ErrorKind {
    const NOUN: &str = "kw_status";
    const CODES: &[(Self, u32)] = &[
        (Self::Provider, KW_ERROR_PROVIDER),
        (Self::Shape, KW_ERROR_SHAPE),
        (Self::Type, KW_ERROR_TYPE),
        (Self::Argument, KW_ERROR_ARGUMENT),
        (Self::Name, KW_ERROR_NAME),
        (Self::Unavailable, KW_ERROR_UNAVAILABLE),
        (Self::Compile, KW_ERROR_COMPILE),
        (Self::OutOfMemory, KW_ERROR_OUT_OF_MEMORY),
        (Self::Driver, KW_ERROR_DRIVER),
        (Self::DeviceLost, KW_ERROR_DEVICE_LOST),
        (Self::Access, KW_ERROR_ACCESS),
        (Self::File, KW_ERROR_FILE),
        (Self::Fault, KW_ERROR_FAULT),
        (Self::NotReady, KW_ERROR_NOT_READY),
    ];
}

/// `bit` if it is `set`, and otherwise no bit.
pub fn flag(set: bool, bit: u32) -> u32 {
    if set { bit } else { 0 }
}

#[doc(hidden)]
impl From<&Target> for kw_target {
    fn from(target: &Target) -> Self {
        Self {
            size: size_of::<Self>(),
            kind: target.kind().code(),
            flags: flag(target.tf32(), KW_TARGET_TF32)
                | flag(target.fast_math(), KW_TARGET_FAST_MATH)
                | flag(target.repeatable(), KW_TARGET_REPEATABLE)
                | flag(target.has_free_sizes(), KW_TARGET_FREE_SIZES),
            major: target.architecture().major(),
            minor: target.architecture().minor(),
            units: target.units(),
            hardware_major: target.hardware().major(),
            hardware_minor: target.hardware().minor(),
        }
    }
}

#[doc(hidden)]
impl TryFrom<&kw_target> for Target {
    type Error = Error;

    fn try_from(target: &kw_target) -> Result<Self> {
        let architecture = Version::new(target.major, target.minor, 0);
        Ok(Self::new(DeviceKind::from_code(target.kind)?, architecture)
            .with_hardware(Version::new(target.hardware_major, target.hardware_minor, 0))
            .with_units(target.units)
            .with_tf32(target.flags & KW_TARGET_TF32 != 0)
            .with_fast_math(target.flags & KW_TARGET_FAST_MATH != 0)
            .with_repeatable(target.flags & KW_TARGET_REPEATABLE != 0)
            .with_free_sizes(target.flags & KW_TARGET_FREE_SIZES != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::{Coded, DType};

    #[test]
    fn every_type_has_a_code_of_its_own() {
        for &dtype in DType::ALL {
            assert_eq!(DType::from_code(dtype.code()).unwrap(), dtype);
        }
    }
}
