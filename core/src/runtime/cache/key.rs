//! What entries go by.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The SHA-256 of a value, which identifies it in memory and on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub(super) [u8; 32]);

impl Digest {
    pub fn of(value: &impl Hash) -> Self {
        struct Feed(Sha256);

        impl Hasher for Feed {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                unreachable!("`Hash` only writes")
            }
        }

        let mut feed = Feed(Sha256::new());
        (env!("CARGO_PKG_VERSION"), value).hash(&mut feed);
        Self(feed.0.finalize().into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes: Option<Vec<_>> = text.as_bytes().chunks(2).map(byte).collect();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or("a digest is malformed")
    }
}

/// A bundle knows an entry by what it is, so that a machine with another driver or no compiler finds
/// it. The disk also goes by what made it.
///
/// A plain [`Digest`] is the key of something that depends on the whole
/// [fingerprint](crate::backend::DeviceInfo::fingerprint) of the device, and must not cover that itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub(super) in_bundle: Digest,
    pub(super) on_disk: Option<Digest>,
}

impl Key {
    /// For what depends on one `compiler` alone, and so is shared by every device that uses that.
    pub fn made_by(compiler: &impl Hash, what: &impl Hash) -> Self {
        Self { in_bundle: Digest::of(what), on_disk: Some(Digest::of(&(compiler, what))) }
    }
}

impl From<Digest> for Key {
    fn from(what: Digest) -> Self {
        Self { in_bundle: what, on_disk: None }
    }
}
