//! The disk cache of compiled code and timings. It is disposable: whatever is wrong with an
//! entry or with the folder is a miss. A bundle's entries lie over it.

mod bundling;
mod key;
mod usage;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

pub use bundling::{Bundling, Entries};
use kernweave_ffi::{Scratch, store};
use kernweave_provider::{Error, ErrorKind, Result};
pub use key::{Digest, Key};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use usage::Usage;

use crate::size;

const DEFAULT_LIMIT: u64 = 4 << 30;
const LIMIT_VARIABLE: &str = "KERNWEAVE_CACHE_LIMIT";
/// Among the entries, so that one can be renamed out of it.
const SCRATCH: &str = "scratch";

/// An entry is one file: a checksum of its key and contents, then the contents. Its time of
/// modification is that of its last use.
pub struct Cache {
    /// The folder, or why there is none.
    folder: Result<PathBuf, String>,
    /// For all the entries, in bytes.
    limit: u64,
    /// The fingerprint of the device that it serves.
    device: Option<Digest>,
    bundling: Bundling,
}

impl Cache {
    /// What is not given comes from the environment, or else is the user's cache folder and 4 GiB.
    pub fn new(root: Option<PathBuf>, limit: Option<u64>) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limit = match (limit, variable(LIMIT_VARIABLE)) {
            (Some(limit), _) => limit,
            (None, None) => DEFAULT_LIMIT,
            (None, Some(text)) => size::parse(&text.to_string_lossy()).map_err(|help| {
                let problem = format!("{LIMIT_VARIABLE} is `{}`, which is no size", text.display());
                Error::new(ErrorKind::Argument, problem).with_help(help)
            })? as u64,
        };
        let root = root.or_else(|| variable("KERNWEAVE_CACHE").map(PathBuf::from));
        let folder = match root.or_else(|| Some(dirs::cache_dir()?.join("kernweave"))) {
            Some(root) => Self::open(&root).folder,
            None => Err("there is no home folder; set KERNWEAVE_CACHE".to_owned()),
        };
        Ok(Self::at(folder, limit))
    }

    fn at(folder: Result<PathBuf, String>, limit: u64) -> Self {
        Self { folder, limit, device: None, bundling: Bundling::default() }
    }

    pub fn with_bundling(self, bundling: Bundling) -> Self {
        Self { bundling, ..self }
    }

    pub fn bundling(&self) -> &Bundling {
        &self.bundling
    }

    pub(crate) fn for_device(self, fingerprint: &str) -> Self {
        Self { device: Some(Digest::of(&fingerprint)), ..self }
    }

    /// Also removes what interrupted compiles, setups and downloads have left under `root`.
    pub fn open(root: &Path) -> Self {
        let entries = root.join("entries");
        let stages = store::stages(&root.join("libraries"));
        [entries.join(SCRATCH), stages, root.join("models")]
            .iter()
            .for_each(|it| Scratch::sweep(it));
        let folder = std::path::absolute(entries).and_then(|folder| {
            kernweave_ffi::create_private(&folder, "its `entries` folder").map(|()| folder)
        });
        let folder = folder.map_err(|error| format!("{}: {error}", root.display()));
        Self::at(folder, DEFAULT_LIMIT)
    }

    /// Drops entries if they are over the limit, as they may be when that has been lowered.
    pub fn trim(&self) {
        _ = self.usage().and_then(|usage| usage.trim());
    }

    /// A temporary folder on the cache's disk.
    pub fn scratch(&self) -> io::Result<Scratch> {
        let parent = self.folder().map_err(io::Error::other)?.join(SCRATCH);
        // It is there as a rule, and any other failure shows next.
        _ = fs::create_dir(&parent);
        Scratch::new_in(&parent)
    }

    fn usage(&self) -> io::Result<Usage<'_>> {
        Ok(Usage { folder: self.folder().map_err(io::Error::other)?, limit: self.limit })
    }

    /// The folder, or why nothing is cached.
    pub fn folder(&self) -> Result<&Path, &str> {
        self.folder.as_deref().map_err(String::as_str)
    }

    /// The folder, how full it is and whether it takes new entries, or why nothing is cached.
    pub fn describe(&self) -> Result<String, String> {
        let folder = self.folder()?.display();
        let used = self.usage().and_then(|usage| usage.bytes());
        let used = used.map_err(|error| format!("{folder}: {error}"))?;
        let [used, limit] = [used, self.limit].map(size::describe);
        let remark = if self.scratch().is_ok() { "" } else { ", read-only" };
        Ok(format!("{folder}, {used} of {limit}{remark}"))
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Vec<u8>> {
        let key = key.into();
        let bundled = self.bundling.get(key.in_bundle).map(<[u8]>::to_vec);
        let found = bundled.or_else(|| self.read(self.on_disk(key)));
        found.inspect(|contents| self.bundling.put(key.in_bundle, contents))
    }

    /// Stores an entry if it can. Readers see the whole entry or none of it.
    pub fn put(&self, key: impl Into<Key>, contents: &[u8]) {
        let key = key.into();
        self.bundling.put(key.in_bundle, contents);
        self.write(self.on_disk(key), contents);
    }

    fn on_disk(&self, key: Key) -> Digest {
        let of_device = || self.device.map(|device| Digest::of(&(device, key.in_bundle)));
        key.on_disk.or_else(of_device).unwrap_or(key.in_bundle)
    }

    fn read(&self, key: Digest) -> Option<Vec<u8>> {
        let path = self.folder().ok()?.join(key.to_string());
        let entry = fs::read(&path).ok()?;
        // A cache that is read-only is never pruned.
        _ = File::options()
            .write(true)
            .open(path)
            .and_then(|it| it.set_modified(SystemTime::now()));
        let (checksum, contents) = entry.split_first_chunk()?;
        (*checksum == Digest::of(&(key, contents)).0).then(|| contents.to_vec())
    }

    fn write(&self, key: Digest, contents: &[u8]) {
        let bytes = (size_of::<Digest>() + contents.len()) as u64;
        let Some(usage) = self.usage().ok().filter(|it| it.could_hold(bytes)) else { return };
        _ = self.scratch().and_then(|scratch| {
            let draft = scratch.path().join("entry");
            let mut file = File::create_new(&draft)?;
            file.write_all(&Digest::of(&(key, contents)).0)?;
            file.write_all(contents)?;
            // The file system's own clock is coarser than that of `get`.
            file.set_modified(SystemTime::now())?;
            drop(file);
            usage.add(bytes, || fs::rename(&draft, usage.folder.join(key.to_string())))
        });
    }

    /// For compiled code, so `make` is refused where compiling is forbidden. A thread that asks for
    /// an entry which another is making waits for that one.
    pub fn get_or_make(
        &self,
        key: impl Into<Key>,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        static MAKING: (Mutex<Vec<Digest>>, Condvar) = (Mutex::new(Vec::new()), Condvar::new());
        struct Claim(Digest);

        impl Drop for Claim {
            fn drop(&mut self) {
                MAKING.0.lock().retain(|key| *key != self.0);
                MAKING.1.notify_all();
            }
        }

        let key = key.into();
        let (file, mut making) = (self.on_disk(key), MAKING.0.lock());
        MAKING.1.wait_while(&mut making, |files| files.contains(&file));
        making.push(file);
        drop(making);
        let _claim = Claim(file);
        if let Some(contents) = self.get(key) {
            return Ok(contents);
        }
        self.bundling.miss("a kernel is not in the bundle")?;
        make().inspect(|contents| self.put(key, contents))
    }

    /// A value that is stored as JSON, or else is made and stored.
    pub fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: Digest,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.get(key).and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(value);
        }
        make()
            .inspect(|value| serde_json::to_vec(value).iter().for_each(|json| self.put(key, json)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(root.path());
        let (key, other) = (Digest::of(&1), Digest::of(&2));
        let path = |key: Digest| cache.folder().unwrap().join(key.to_string());
        cache.put(key, b"code");
        assert_eq!(cache.get(key).unwrap(), b"code");

        let whole = fs::read(path(key)).unwrap();
        fs::write(path(other), &whole).unwrap();
        assert_eq!(cache.get(other), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(path(key), damaged).unwrap();
                assert_eq!(cache.get(key), None);
            }
        }
        assert_eq!(cache.get_or_make(key, || Ok(b"again".to_vec())).unwrap(), b"again");
        assert_eq!(cache.get(key).unwrap(), b"again");
    }

    const BLOCK: u64 = 4096;

    fn with_room_for(blocks: u64, root: &Path) -> Cache {
        Cache::new(Some(root.to_owned()), Some(blocks * BLOCK)).unwrap()
    }

    #[test]
    fn a_full_cache_drops_what_was_used_least_lately() {
        let root = tempfile::tempdir().unwrap();
        let (cache, key) = (with_room_for(10, root.path()), |nth: u32| Digest::of(&nth));
        (0..10).for_each(|nth| cache.put(key(nth), b"code"));
        assert!(cache.get(key(0)).is_some());
        cache.put(key(10), b"code");
        let held = |cache: &Cache| Vec::from_iter((0..12).filter(|&n| cache.get(key(n)).is_some()));
        assert_eq!(held(&cache), [0, 3, 4, 5, 6, 7, 8, 9, 10]);

        // One that could never fit costs the others nothing.
        cache.put(key(11), &[0; 10 * BLOCK as usize]);
        assert_eq!(held(&cache).len(), 9);

        // As a cache that nothing has counted yet.
        fs::remove_file(cache.folder().unwrap().join("usage")).unwrap();
        let smaller = with_room_for(2, root.path());
        smaller.trim();
        assert_eq!(held(&smaller), [9, 10]);
    }

    #[test]
    fn writers_that_share_a_full_cache_read_whole_entries_and_keep_its_limit() {
        let root = tempfile::tempdir().unwrap();
        let write = |writer: u8| {
            let cache = with_room_for(40, root.path());
            for nth in 0..200 {
                let (key, contents) = (Digest::of(&(writer, nth)), vec![writer; 50 * nth]);
                cache.put(key, &contents);
                assert!(cache.get(key).is_none_or(|found| found == contents));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|nth| _ = scope.spawn(move || write(nth))));
        // A listing may miss the entry that each other writer is just renaming.
        let used = with_room_for(40, root.path()).usage().unwrap().bytes().unwrap();
        assert!((1..=(40 + 3 * 3) * BLOCK).contains(&used), "{used}");
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_others_can_write_is_not_used() {
        use std::os::unix::fs::PermissionsExt;

        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(root.path());
        cache.put(Digest::of(&1), b"code");
        let folder = cache.folder().unwrap();
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);

        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        let reopened = Cache::open(root.path());
        assert!(reopened.folder().unwrap_err().contains("other users"));
        assert_eq!(reopened.get(Digest::of(&1)), None);
    }
}
