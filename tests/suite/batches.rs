//! The CPU compiles a plan's small kernels together, and still caches each by itself.

use std::fs;
use std::path::{Path, PathBuf};

use kernweave::prelude::*;

use crate::support::*;

cases! {
    CPU: small_kernels_share_a_compile_and_are_cached_apart;
}

/// Its threads wait for one another, so each size has a state and a step of its own.
#[kernel]
fn rotate(x: &mut View<i32>, group: Group) {
    let next = x[(group.thread() + 1) % group.size()];
    group.barrier();
    x[group.thread()] = next;
}

/// Runs a kernel for each of the `sizes`, all of one name.
fn check_rotations(device: &Device, sizes: &[usize]) {
    let graph = Graph::new();
    let numbers = |size: usize| Vec::from_iter(0..size as i32);
    let buffers =
        Vec::from_iter(sizes.iter().map(|&it| device.upload(&numbers(it), [it]).unwrap()));
    for buffer in &buffers {
        rotate::launch(Grid::linear(1, buffer.len()), graph.buffer(buffer));
    }
    jit(device, &graph).run().unwrap();
    for buffer in buffers {
        let mut expected = numbers(buffer.len());
        expected.rotate_left(1);
        assert_eq!(buffer.read::<i32>().unwrap(), expected);
    }
}

/// The entries that hold code, which is far larger than a pointer to it.
fn binaries(cache: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cache.join("entries")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| fs::read(path).is_ok_and(|bytes| bytes.len() > 1024)).collect()
}

fn small_kernels_share_a_compile_and_are_cached_apart(device: &Device) {
    if !device.description().contains("compiled by") {
        ignore("there is no C compiler");
    }
    let cache = tempfile::tempdir().unwrap();
    let device = &Device::builder().cache(cache.path()).open("cpu").unwrap();
    for sizes in [&[2, 3, 4][..], &[4, 2], &[3]] {
        check_rotations(device, sizes);
        assert_eq!(binaries(cache.path()).len(), 1, "after {sizes:?}");
    }
    // The cache may drop a batch before the entries that point to it.
    fs::remove_file(&binaries(cache.path())[0]).unwrap();
    check_rotations(device, &[3]);
    assert_eq!(binaries(cache.path()).len(), 1);
}
