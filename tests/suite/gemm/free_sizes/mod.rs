//! With free sizes, one tensor-core kernel serves them all. None of this needs a GPU.

pub mod graphs;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use graphs::{Build, GRAPHS, Maker};
use kernweave::Result;
use kernweave::prelude::*;
use kernweave::provider::host::{
    CompilerAccess, DeviceAccess, FaultWords, KernelAccess, MemoryAccess, ModuleAccess, SetupParts,
    SourceParts,
};
use kernweave::provider::services::Tiling;
use kernweave::provider::{Call, Setup};
use parking_lot::Mutex;

use super::steered;
use crate::support::*;

cases! {
    SM_90: a_label_names_one_source_at_every_size, a_constant_is_repacked_once_for_all_sizes;
    SM_90_AND_NVRTC: free_kernels_compile_and_take_what_is_launched;
}

/// The configuration of each label, in the JIT's largest offer.
fn candidates(gpu: &str, build: Build, size: usize) -> Vec<(String, Vec<u8>)> {
    let (device, graph) = (builder().open(gpu).unwrap(), Graph::new());
    let (device, offers) = steered::with_free_sizes(&device);
    graph.output("y", build(&Maker::new(&device, &graph, &Default::default()), size));
    device.compile_with(&graph, &untimed()).unwrap();
    let offers = std::mem::take(&mut *offers.lock()).into_iter();
    let largest = offers.max_by_key(|offer| offer.tasks.len()).unwrap();
    largest.candidates.into_iter().map(|it| (it.label, it.config)).collect()
}

fn source(config: &[u8]) -> String {
    steered::provider("jit").source(&Setup::for_compile(config, &steered::gpu(9, 0))).unwrap()
}

fn a_label_names_one_source_at_every_size(_: &Device) {
    for (gpu, &(name, build)) in
        ["sm_90", "sm_80"].into_iter().flat_map(|gpu| GRAPHS.iter().map(move |it| (gpu, it)))
    {
        // They are aligned alike.
        let [first, rest @ ..] = [72, 136, 520, 1000].map(|size| {
            let all = candidates(gpu, build, size);
            let sources = BTreeMap::from_iter(all.iter().map(|it| (it.0.clone(), source(&it.1))));
            assert_eq!(sources.len(), all.len(), "{name} on {gpu} repeats a label");
            sources
        });
        for other in rest {
            assert_eq!(
                Vec::from_iter(first.keys()),
                Vec::from_iter(other.keys()),
                "{name} on {gpu}"
            );
            for ((label, ours), theirs) in first.iter().zip(other.values()) {
                let difference = ours.lines().zip(theirs.lines()).find(|(a, b)| a != b);
                assert_eq!(difference, None, "{name} on {gpu}: {label}");
            }
        }
    }
}

fn a_constant_is_repacked_once_for_all_sizes(_: &Device) {
    let (_, build) = *GRAPHS.iter().find(|it| it.0 == "unaligned").unwrap();
    let mock = Mock::default();
    for size in [100, 777] {
        let all = candidates("sm_90", build, size);
        all.iter().for_each(|(_, config)| mock.run(config));
    }
    assert_eq!(mock.0.lock().copies.len(), 1);
}

/// The compiler itself checks that each kernel's argument has the size of the bytes that it is given.
fn free_kernels_compile_and_take_what_is_launched(_: &Device) {
    in_parallel(seeds(GRAPHS.len() as u64), |seed| {
        let (name, build) = GRAPHS[seed as usize % GRAPHS.len()];
        let round = seed as usize / GRAPHS.len();
        let (gpu, major) =
            if (seed as usize + round) % 3 == 2 { ("sm_80", 8) } else { ("sm_90", 9) };
        let all = candidates(gpu, build, 200);
        let (label, config) = &all[(seed as usize + round) % all.len()];
        let mock = Mock::default();
        mock.run(config);

        let mut text = source(config)
            + "template <typename T> constexpr int argument_bytes(void (*)(T)) { return sizeof(T); }\n";
        for (kernel, bytes) in &mock.0.lock().launches {
            text += &format!("static_assert(argument_bytes({kernel}) == {bytes});\n");
        }
        steered::with_toolchain(&steered::gpu(major, 0), &|_| {}, |toolchain| {
            let (text, options) =
                (format!("{}\n{text}", toolchain.prelude()), vec!["-default-device".to_owned()]);
            let compiled =
                toolchain.compile(&SourceParts { text, options, ..Default::default() }, false);
            compiled.unwrap_or_else(|error| panic!("{name} on {gpu}, {label}: {error}"));
        });
    });
}

/// A device that only notes what it is asked for.
#[derive(Clone, Default)]
struct Mock(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    /// Each kernel, and the bytes of its argument.
    launches: BTreeSet<(String, usize)>,
    copies: BTreeSet<String>,
}

struct MockKernel(Mock, String);

impl Mock {
    fn run(&self, config: &[u8]) {
        let (target, pointers) = (steered::gpu(9, 0), [null_mut::<c_void>(); 64]);
        let constants = pointers.map(|it| Some(it.cast_const()));
        let Setup(parts) = Setup::for_compile(config, &target);
        let setup = Setup(SetupParts { device: Some(self), constants: &constants, ..parts });
        let words = FaultWords { first: null_mut(), count: 1, own: 0 };
        let call = Call::new(&pointers, null_mut(), null_mut()).reporting_in(Some(words));
        // SAFETY: the mock reads no pointer.
        unsafe { steered::provider("jit").prepare(&setup).unwrap().enqueue(&call) }.unwrap();
    }
}

impl DeviceAccess for Mock {
    fn allocate(&self, _: usize) -> Result<Box<dyn MemoryAccess>> {
        Ok(Box::new(self.clone()))
    }

    fn load(&self, _: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        Ok(Arc::new(self.clone()))
    }

    fn repacked(
        &self,
        _: *const c_void,
        description: &str,
        make: &mut dyn FnMut() -> Result<Box<dyn MemoryAccess>>,
    ) -> Result<Box<dyn MemoryAccess>> {
        self.0.lock().copies.insert(description.to_owned());
        make()
    }
}

impl MemoryAccess for Mock {
    fn pointer(&self) -> *mut c_void {
        null_mut()
    }
}

impl ModuleAccess for Mock {
    fn kernel(self: Arc<Self>, name: &str, _: usize) -> Result<Box<dyn KernelAccess>> {
        Ok(Box::new(MockKernel((*self).clone(), name.to_owned())))
    }

    fn read(&self, _: &str) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn tensor_map(&self, _: &Tiling, _: *const c_void) -> Result<[u8; 128]> {
        Ok([0; 128])
    }
}

impl KernelAccess for MockKernel {
    unsafe fn launch(&self, _: *mut c_void, _: [u32; 3], _: u32, argument: &[u8]) -> Result<()> {
        self.0.0.lock().launches.insert((self.1.clone(), argument.len()));
        Ok(())
    }
}
