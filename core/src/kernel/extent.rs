use kernweave_jit::lang::Group;
use kernweave_jit::lang::trace::Geometry;
use kernweave_provider::{Error, ErrorKind, Result};

const MAX_THREADS: usize = 1024;
const MAX_GROUPS: usize = i32::MAX as usize;
/// However a device tiles this many items, they need no more than `MAX_GROUPS`.
const MAX_ITEMS: usize = 1 << 36;

/// What a launch covers, for a kernel whose position is a `P`: a `usize` for an `Index1`, an array
/// for an `Index2` or an `Index3`, and a [`Grid`] for a `Group`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no extent for a kernel over `{P}`",
    note = "an index takes its sizes, and a `Group` takes a `Grid`"
)]
pub trait Extent<P> {
    #[doc(hidden)]
    fn geometry(self) -> Geometry;
}

impl Extent<usize> for usize {
    fn geometry(self) -> Geometry {
        Geometry::Items(vec![self])
    }
}

impl<const N: usize> Extent<[usize; N]> for [usize; N] {
    fn geometry(self) -> Geometry {
        Geometry::Items(self.to_vec())
    }
}

/// The groups of a launch, and the threads in each, along `N` axes.
#[derive(Clone, Copy, Debug)]
pub struct Grid<const N: usize = 1> {
    groups: [usize; N],
    threads: [usize; N],
}

impl Grid {
    /// A row of `groups` groups. Each has up to 1,024 `threads`.
    pub fn linear(groups: usize, threads: usize) -> Self {
        Self::new([groups], [threads])
    }
}

impl<const N: usize> Grid<N> {
    /// Groups along several axes. Each has up to 1,024 `threads` in all.
    pub fn new(groups: [usize; N], threads: [usize; N]) -> Self {
        Self { groups, threads }
    }

    /// The groups and the threads along CUDA's axes, which run from the last.
    pub(super) fn xyz(self) -> [[u32; 3]; 2] {
        [self.groups, self.threads].map(|sizes| {
            [0, 1, 2].map(|axis| sizes.iter().rev().nth(axis).map_or(1, |&size| size as u32))
        })
    }
}

impl<const N: usize> Extent<Group<N>> for Grid<N> {
    fn geometry(self) -> Geometry {
        Geometry::Groups { grid: self.groups.to_vec(), threads: self.threads.to_vec() }
    }
}

/// Checks the limits, and returns whether there is any thread to run.
pub(super) fn has_threads(geometry: &Geometry) -> Result<bool> {
    let count = |sizes: &[usize], what: &str, most: usize| {
        let count = sizes.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        let error = || {
            Error::new(ErrorKind::Shape, format!("a launch cannot have {sizes:?} {what}"))
                .with_help(format!("use at most {most} in all"))
        };
        if count <= most { Ok(count > 0) } else { Err(error()) }
    };
    match geometry {
        Geometry::Items(extent) => count(extent, "items", MAX_ITEMS),
        Geometry::Groups { grid, threads } => {
            Ok(count(grid, "groups", MAX_GROUPS)?
                & count(threads, "threads in a group", MAX_THREADS)?)
        }
    }
}
