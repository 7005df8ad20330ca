//! Lays out a kernel's argument as CUDA C++ lays out its struct.

use std::ffi::c_void;

use kernweave_provider::services::Tiling;

#[derive(Clone)]
pub(crate) struct Arguments {
    bytes: Vec<u8>,
    alignment: usize,
}

impl Arguments {
    pub fn new(members: impl IntoIterator<Item = Self>) -> Self {
        let (mut bytes, mut alignment) = (Vec::new(), 1);
        for member in members {
            bytes.resize(bytes.len().next_multiple_of(member.alignment), 0);
            bytes.extend(member.bytes);
            alignment = alignment.max(member.alignment);
        }
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        Self { bytes, alignment }
    }

    pub fn pointer(address: *const c_void) -> Self {
        Self::scalar(&address.expose_provenance().to_ne_bytes())
    }

    pub fn pointers(addresses: impl IntoIterator<Item = *const c_void>) -> Self {
        Self::new(addresses.into_iter().map(Self::pointer))
    }

    pub fn tensor_map(map: [u8; 128]) -> Self {
        Self { bytes: map.to_vec(), alignment: Tiling::MAP_ALIGNMENT }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    fn scalar(bytes: &[u8]) -> Self {
        Self { alignment: bytes.len(), bytes: bytes.to_vec() }
    }
}

impl From<u32> for Arguments {
    fn from(value: u32) -> Self {
        Self::scalar(&value.to_ne_bytes())
    }
}

impl From<u64> for Arguments {
    fn from(value: u64) -> Self {
        Self::scalar(&value.to_ne_bytes())
    }
}
