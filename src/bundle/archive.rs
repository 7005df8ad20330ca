//! A bundle's file: a zip archive of `manifest.json`, and of contents that go by their digests.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::{self, Cursor, Read, Seek, Write};
use std::sync::Arc;

use kernweave_core::cache::{Digest, Entries};
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

const MANIFEST: &str = "manifest.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// For the file, and for all that it unpacks to. A large model's kernels take some tens of megabytes.
pub(super) const MOST_BYTES: usize = 1 << 30;

pub(super) struct Bundle {
    pub made_for: MadeFor,
    pub entries: Entries,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MadeFor {
    /// The device's description.
    pub device: String,
    pub is_cuda: bool,
    /// Covers all that plans take from the device.
    pub plans: Digest,
    /// As in its `Platform`.
    pub needs: BTreeSet<String>,
}

/// What any release's manifest starts with.
#[derive(Deserialize)]
struct Release {
    kernweave: String,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    kernweave: String,
    made_for: MadeFor,
    /// The digest of each entry's contents. Several may have the same.
    entries: BTreeMap<Digest, Digest>,
}

/// Why a bundle cannot be read.
pub(super) enum Unreadable {
    Damaged(Box<dyn Error>),
    Release(String),
    TooLarge,
}

impl<E: Error + 'static> From<E> for Unreadable {
    fn from(error: E) -> Self {
        Self::Damaged(error.into())
    }
}

impl Unreadable {
    pub fn describe(&self) -> String {
        match self {
            Self::Damaged(error) => format!("it is damaged, or is no bundle: {error}"),
            Self::Release(other) => format!("it is for Kernweave {other}, and this is {VERSION}"),
            Self::TooLarge => format!("it holds more than {} GiB", MOST_BYTES >> 30),
        }
    }
}

impl Bundle {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let digests = self.entries.iter().map(|(key, contents)| (*key, Digest::of(contents)));
        let (kernweave, made_for) = (VERSION.to_owned(), self.made_for.clone());
        let manifest = Manifest { kernweave, made_for, entries: digests.collect() };
        let json = serde_json::to_vec_pretty(&manifest)?;
        let named = manifest.entries.values().map(Digest::to_string);
        let contents: BTreeMap<_, _> = named.zip(self.entries.values().map(|it| &**it)).collect();
        if json.len() + contents.values().map(|it| it.len()).sum::<usize>() > MOST_BYTES {
            return Err(io::Error::other(Unreadable::TooLarge.describe()));
        }
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in [(MANIFEST.to_owned(), &json[..])].into_iter().chain(contents) {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(bytes)?;
        }
        Ok(archive.finish()?.into_inner())
    }

    pub fn decode(file: impl Read + Seek) -> Result<Self, Unreadable> {
        let (mut archive, mut room) = (ZipArchive::new(file)?, MOST_BYTES);
        let mut unpack = |name: &str| {
            let (member, mut bytes) = (archive.by_name(name)?, Vec::new());
            let stated = usize::try_from(member.size()).unwrap_or(usize::MAX);
            room = room.checked_sub(stated).ok_or(Unreadable::TooLarge)?;
            // It may hold more than it states. Reading to its end has its CRC checked.
            if member.take(stated as u64 + 1).read_to_end(&mut bytes)? != stated {
                return Err(Unreadable::Damaged("a member has another size than it states".into()));
            }
            Ok::<_, Unreadable>(bytes)
        };
        let json = unpack(MANIFEST)?;
        let Release { kernweave } = serde_json::from_slice(&json)?;
        if kernweave != VERSION {
            return Err(Unreadable::Release(kernweave));
        }
        let Manifest { made_for, entries, .. } = serde_json::from_slice(&json)?;
        let mut contents = BTreeMap::new();
        for &digest in BTreeSet::from_iter(entries.values()) {
            let bytes = Arc::<[u8]>::from(unpack(&digest.to_string())?);
            if Digest::of(&bytes) != digest {
                return Err(Unreadable::Damaged("an entry does not match its digest".into()));
            }
            contents.insert(digest, bytes);
        }
        let entries = entries.iter().map(|(key, digest)| (*key, contents[digest].clone()));
        Ok(Self { made_for, entries: entries.collect() })
    }
}
