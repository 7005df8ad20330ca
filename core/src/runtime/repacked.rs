//! The copies that providers make of constants, which all the steps of a device share.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use kernweave_provider::Result;
use kernweave_provider::host::MemoryAccess;
use parking_lot::{Mutex, RwLock};

/// By the address of the constant's first element, and then by what the provider calls the copy.
#[derive(Default)]
pub(crate) struct Repacked(RwLock<BTreeMap<usize, HashMap<String, Weak<Slot>>>>);

#[derive(Default)]
struct Slot {
    memory: OnceLock<Box<dyn MemoryAccess>>,
    /// Held by the thread that makes it.
    making: Mutex<()>,
}

struct Share(Arc<Slot>);

impl Repacked {
    /// The copy that some step still holds, or else a new one.
    pub fn share(
        &self,
        constant: usize,
        description: &str,
        make: impl FnOnce() -> Result<Box<dyn MemoryAccess>>,
    ) -> Result<Box<dyn MemoryAccess>> {
        let slot = self.slot(constant, description);
        let making = slot.making.lock();
        if slot.memory.get().is_none() {
            _ = slot.memory.set(make()?);
        }
        drop(making);
        Ok(Box::new(Share(slot)))
    }

    /// Called as those `addresses` are written or freed. A step can outlive that, and its copy must
    /// not be taken for one of what lies there next.
    pub fn forget(&self, addresses: Range<usize>) {
        if self.0.read().range(addresses.clone()).next().is_some() {
            self.0.write().retain(|address, _| !addresses.contains(address));
        }
    }

    fn slot(&self, constant: usize, description: &str) -> Arc<Slot> {
        let mut all = self.0.write();
        let copies = all.entry(constant).or_default();
        copies.retain(|_, slot| slot.strong_count() > 0);
        copies.get(description).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            copies.insert(description.to_owned(), Arc::downgrade(&slot));
            slot
        })
    }
}

impl MemoryAccess for Share {
    fn pointer(&self) -> *mut c_void {
        self.0.memory.get().expect("a copy is made before it is shared").pointer()
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::without_provenance_mut;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use kernweave_provider::{Error, ErrorKind};

    use super::*;

    /// Its address says which it is of those that were made.
    struct Numbered(usize);

    impl MemoryAccess for Numbered {
        fn pointer(&self) -> *mut c_void {
            without_provenance_mut(self.0)
        }
    }

    #[test]
    fn a_copy_is_shared_while_it_is_held_and_its_constant_stays() {
        let (repacked, made) = (Repacked::default(), AtomicUsize::new(0));
        let share = |constant, description| {
            let make = || Ok(Box::new(Numbered(made.fetch_add(1, Relaxed))) as _);
            repacked.share(constant, description, make).unwrap()
        };
        let number = |constant, description| share(constant, description).pointer().addr();
        let failure = || Err(Error::new(ErrorKind::Provider, "no room"));
        assert!(repacked.share(8, "rows", failure).is_err());

        let held = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| share(8, "rows"))).map(|it| it.join().unwrap())
        });
        assert!(held.iter().all(|it| it.pointer().addr() == 0));
        assert_eq!([number(8, "columns"), number(16, "rows"), number(16, "rows")], [1, 2, 3]);
        repacked.forget(0..8);
        assert_eq!(number(8, "rows"), 0);
        repacked.forget(0..9);
        assert_eq!(number(8, "rows"), 4);
    }
}
