//! NVRTC parses one program at a time. That is about a quarter of the work for a kernel of ours, and nearly
//! all of it for CUTLASS's. So builds that run at once are spread over copies of the library.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::available_parallelism;

use parking_lot::{Condvar, Mutex};

use super::nvrtc::Nvrtc;

/// The light builds that one instance keeps busy.
const SEATS: usize = 4;
/// Each copy keeps about 100 MB mapped.
const MOST_LIGHT_BUILDS: usize = 8 * SEATS;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weight {
    Light,
    /// It gets an instance to itself, and so holds up no other.
    Heavy,
}

/// Runs `build` on an instance of `nvrtc` that has room for it.
pub(super) fn run<T>(nvrtc: &Nvrtc, weight: Weight, build: impl FnOnce(&Nvrtc) -> T) -> T {
    static POOL: Pool = Pool::new();
    static CORES: LazyLock<usize> =
        LazyLock::new(|| available_parallelism().map_or(1, usize::from));
    let seat = POOL.take(nvrtc.path(), weight, MOST_LIGHT_BUILDS.min(*CORES));
    build(seat.copy.get_or_init(|| nvrtc.copied()).as_ref().unwrap_or(nvrtc))
}

struct Pool {
    seating: Mutex<Seating>,
    freed: Condvar,
}

struct Seating {
    instances: Vec<Instance>,
    light_builds: usize,
}

struct Instance {
    original: PathBuf,
    copy: Copied,
    taken: usize,
}

/// The first build to use it makes it. `None` stands for the original.
type Copied = Arc<OnceLock<Option<Nvrtc>>>;

struct Seat<'a> {
    pool: &'a Pool,
    instance: usize,
    weight: Weight,
    copy: Copied,
}

impl Weight {
    fn seats(self) -> usize {
        if self == Self::Light { 1 } else { SEATS }
    }
}

impl Pool {
    const fn new() -> Self {
        let seating = Seating { instances: Vec::new(), light_builds: 0 };
        Self { seating: Mutex::new(seating), freed: Condvar::new() }
    }

    /// More light builds than `cores` would gain nothing for their copies, so those wait.
    fn take(&self, library: &Path, weight: Weight, cores: usize) -> Seat<'_> {
        let (mut seating, is_light) = (self.seating.lock(), weight == Weight::Light);
        self.freed.wait_while(&mut seating, |it| is_light && it.light_builds >= cores);
        seating.light_builds += usize::from(is_light);

        let instances = &mut seating.instances;
        let has_room = |it: &Instance| it.original == library && it.taken + weight.seats() <= SEATS;
        let instance = instances.iter().position(has_room).unwrap_or_else(|| {
            let is_copy = instances.iter().any(|it| it.original == library);
            let copy = Arc::new(if is_copy { OnceLock::new() } else { None.into() });
            instances.push(Instance { original: library.to_owned(), copy, taken: 0 });
            instances.len() - 1
        });
        instances[instance].taken += weight.seats();
        Seat { pool: self, instance, weight, copy: instances[instance].copy.clone() }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut seating = self.pool.seating.lock();
        seating.instances[self.instance].taken -= self.weight.seats();
        seating.light_builds -= usize::from(self.weight == Weight::Light);
        self.pool.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::Weight::{Heavy, Light};
    use super::*;

    #[test]
    fn light_builds_share_an_instance_and_a_heavy_one_does_not() {
        let pool = Pool::new();
        let take = |weight| pool.take("nvrtc".as_ref(), weight, 16);
        let seats = [Light, Light, Heavy, Light, Light, Light, Heavy].map(take);
        assert_eq!(seats.each_ref().map(|it| it.instance), [0, 0, 1, 0, 0, 2, 3]);
        let is_original = |seat: &Seat<'_>| seat.copy.get().is_some();
        assert!(seats.iter().all(|it| is_original(it) == (it.instance == 0)));
        assert!(is_original(&pool.take("another release".as_ref(), Light, 16)));
        drop(seats);
        assert_eq!([Heavy, Heavy, Light].map(take).map(|it| it.instance), [0, 1, 2]);
    }

    #[test]
    fn more_threads_than_cores_make_no_more_copies() {
        let pool = Pool::new();
        let build = || {
            let _seat = pool.take("nvrtc".as_ref(), Light, SEATS);
            std::thread::sleep(std::time::Duration::from_millis(5));
        };
        std::thread::scope(|scope| (0..4 * SEATS).for_each(|_| _ = scope.spawn(build)));
        assert_eq!(pool.seating.lock().instances.len(), 1);
    }
}
