use std::fmt;

use crate::ir::{ArrayId, Site};

/// A thread, and the line that it had reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub group: u32,
    pub thread: u32,
    pub site: Option<Site>,
    pub part: Option<InPart>,
}

/// A thread of a merged kernel, as the part that it is running numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPart {
    /// In [`Kernel::parts`](crate::ir::Kernel::parts).
    pub nth: u16,
    pub group: u16,
    pub thread: u16,
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_part = self.part.map(|part| (part.thread.into(), part.group.into()));
        let (thread, group) = in_part.unwrap_or((self.thread, self.group));
        write!(f, "thread {thread} of group {group}")?;
        self.site.iter().try_for_each(|site| write!(f, " at {}:{}", site.file(), site.line()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    Read,
    Write,
    Atomic,
}

impl fmt::Display for Touch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["reads", "writes", "atomically updates"][*self as usize])
    }
}

/// Something that a compiled kernel would get away with, and must not do.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("{by} uses index {index} of array {array}, which has {len} elements")]
    OutOfBounds { by: Culprit, array: ArrayId, index: i128, len: usize },
    #[error("{by} makes a misaligned {bytes}-byte access to array {array}")]
    Misaligned { by: Culprit, array: ArrayId, bytes: usize },
    #[error("{by} writes array {array}, which is read-only")]
    ReadOnly { by: Culprit, array: ArrayId },
    #[error("{by} makes an unchecked division that is undefined")]
    Division { by: Culprit },
    #[error("{by} panics: {message}")]
    Panic { by: Culprit, message: String, origin: usize },
    /// It is at this `byte` of one of the tensors in [`Blanks`](super::Blanks).
    #[error("{by} uses an element that nothing has written")]
    Blank { by: Culprit, tensor: usize, byte: usize },
    #[error("{by} reads element {index} of shared memory that nothing has written")]
    Unwritten { by: Culprit, index: usize },
    #[error("a data race on element {index} of {memory} memory: {} {} it, and {} {} it with no barrier between", .first.0, .first.1, .second.0, .second.1)]
    Race { index: usize, memory: &'static str, first: (Culprit, Touch), second: (Culprit, Touch) },
    #[error(
        "{by} {touch} element {index} of shared memory before the copy to it by {copier} has been waited for"
    )]
    InFlight { by: Culprit, touch: Touch, index: usize, copier: Culprit },
    #[error("{first} and {second} are one warp, and give a fragment different positions")]
    Disagreement { first: Culprit, second: Culprit },
    #[error("a divergent {what}: {waiting} waits for {absent}, which {}", if *.ended { "has ended" } else { "waits elsewhere" })]
    Divergent { what: &'static str, waiting: Culprit, absent: Culprit, ended: bool },
}

impl Defect {
    /// The thread that met it.
    pub fn culprit(&self) -> Culprit {
        match *self {
            Self::OutOfBounds { by, .. }
            | Self::Misaligned { by, .. }
            | Self::ReadOnly { by, .. }
            | Self::Division { by }
            | Self::Panic { by, .. }
            | Self::Blank { by, .. }
            | Self::Unwritten { by, .. }
            | Self::Race { second: (by, _), .. }
            | Self::InFlight { by, .. }
            | Self::Disagreement { second: by, .. }
            | Self::Divergent { waiting: by, .. } => by,
        }
    }
}
