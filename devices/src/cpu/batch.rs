//! Several kernels in one shared library. Starting the compiler and the linker takes twice as long
//! as compiling a usual kernel, so small ones share a run.
//!
//! Each kernel still has its own entry in the cache, which then only says where its code is.

use kernweave_core::cache::{Cache, Digest, Key};
use kernweave_jit::print::{C, C_ENTRY};

/// The source in one batch. It takes about as long to compile as the tools take to start three
/// times, so a plan's batches still spread over the cores.
const SOURCE_BYTES: usize = 8 << 10;

/// What the printer declares at file scope, beside the kernel's own name.
const FILE_SCOPE_NAMES: [&str; 3] = [C_ENTRY, "state", "step"];

/// Starts an entry that points into a batch, and no binary format. Caches on disk hold this text.
const POINTER: &str = "in bundle ";

/// A kernel, printed.
pub(super) struct Member<'a> {
    pub name: &'a str,
    /// Without the prelude.
    pub source: String,
    /// Of its entry in the cache.
    pub key: Key,
}

/// The `members` in runs that are each worth one compile. Those left alone are dropped.
pub(super) fn pack(mut members: Vec<Member<'_>>) -> Vec<Vec<Member<'_>>> {
    members.sort_by_key(|member| member.source.len());
    let (mut batches, mut room) = (Vec::<Vec<_>>::new(), 0);
    for member in members {
        if member.source.len() > room {
            batches.push(Vec::new());
            room = SOURCE_BYTES;
        }
        room = room.saturating_sub(member.source.len());
        batches.last_mut().expect("one was just started").push(member);
    }
    batches.retain(|batch| batch.len() > 1);
    batches
}

/// One translation unit, in which each member's names end in its position.
pub(super) fn source(members: &[Member<'_>]) -> String {
    let mut text = C.prelude.to_owned();
    for (nth, member) in members.iter().enumerate() {
        let names = FILE_SCOPE_NAMES.into_iter().chain([member.name]);
        text.extend(names.clone().map(|name| format!("\n#define {name} {name}_member{nth}")));
        text.extend(["\n", &member.source]);
        text.extend(names.map(|name| format!("\n#undef {name}")));
    }
    text
}

/// Stores the `binary` of the `members`' [`source`], and then an entry for each.
pub(super) fn store(cache: &Cache, members: &[Member<'_>], binary: &[u8]) {
    let name = Digest::of(&Vec::from_iter(members.iter().map(|member| member.key))).to_string();
    cache.put(key(&name), binary);
    for (nth, member) in members.iter().enumerate() {
        cache.put(member.key, format!("{POINTER}{name} {nth}").as_bytes());
    }
}

/// The name already covers the compiler.
fn key(name: &str) -> Key {
    Key::made_by(&(), &name)
}

/// The binary that a kernel's cache `entry` is or points to, and the kernel's symbol in it. There is
/// none if its batch has been dropped.
pub(super) fn resolve(cache: &Cache, entry: Vec<u8>) -> Option<(Vec<u8>, String)> {
    let Some(pointer) = entry.strip_prefix(POINTER.as_bytes()) else {
        return Some((entry, C_ENTRY.to_owned()));
    };
    let (name, nth) = str::from_utf8(pointer).ok()?.split_once(' ')?;
    Some((cache.get(key(name))?, format!("{C_ENTRY}_member{nth}")))
}
