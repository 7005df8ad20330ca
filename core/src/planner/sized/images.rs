//! The providers' code in memory, so that a source which serves many sizes is read and loaded once.

use std::ffi::c_void;
use std::num::NonZero;
use std::sync::Arc;

use kernweave_provider::host::{
    CompilerAccess, DeviceAccess, MemoryAccess, ModuleAccess, SourceParts,
};
use kernweave_provider::{Error, ErrorKind, Result, Setup, Target};
use lru::LruCache;
use parking_lot::Mutex;

use crate::cache::Digest;
use crate::registered::{Lent, Registered};
use crate::{Heap, Options, Runtime};

/// More than one graph has, unless a provider compiles for each size.
const KEPT: NonZero<usize> = NonZero::new(512).unwrap();

pub(crate) struct Images {
    compiled: Mutex<LruCache<SourceParts, Vec<u8>>>,
    loaded: Mutex<LruCache<Vec<u8>, Arc<dyn ModuleAccess>>>,
}

impl Default for Images {
    fn default() -> Self {
        Self { compiled: Mutex::new(LruCache::new(KEPT)), loaded: Mutex::new(LruCache::new(KEPT)) }
    }
}

impl Images {
    /// What the `provider` compiles for a candidate with this `config`.
    pub fn compile(
        &self,
        (provider, config): (&Registered, &[u8]),
        runtime: &Runtime,
        options: &Options,
    ) -> Result<Vec<u8>> {
        let (codegen, target) = (options.codegen(), options.target(&runtime.backend.info().target));
        let compiler = runtime.backend.compiler(&codegen, &runtime.cache, &runtime.progress);
        if compiler.is_none() && runtime.backend.is_offline() {
            return Ok(Vec::new());
        }
        let remembering = compiler.as_deref().map(|compiler| Remembering(self, compiler));
        let compiler = remembering.as_ref().map(|it| it as &dyn CompilerAccess);
        provider.compile(&Setup::for_compile(config, &target).with_compiler(compiler))
    }

    /// The device, which now loads each image once.
    pub fn lend<'a>(&'a self, heap: &'a Arc<Heap>) -> impl DeviceAccess + 'a {
        Sharing(self, Lent(heap))
    }

    /// Spares a size's first run the loading. One that fails says so then.
    pub fn load_all(&self, heap: &Arc<Heap>) {
        self.compiled.lock().iter().for_each(|(_, image)| _ = self.lend(heap).load(image));
    }

    /// Equal for candidates that have the same code. Nothing is compiled to tell, unless the provider
    /// has a compiler of its own.
    pub fn identity(provider: &Registered, config: &[u8], target: &Target) -> Digest {
        let listener = Listener::default();
        let code =
            provider.compile(&Setup::for_compile(config, target).with_compiler(Some(&listener)));
        Digest::of(&(&provider.name, listener.0.into_inner(), code.ok()))
    }
}

struct Sharing<'a>(&'a Images, Lent<'a>);

impl DeviceAccess for Sharing<'_> {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn MemoryAccess>> {
        self.1.allocate(bytes)
    }

    fn load(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        self.0.loaded.lock().try_get_or_insert_ref(image, || self.1.load(image)).cloned()
    }

    fn repacked(
        &self,
        constant: *const c_void,
        description: &str,
        make: &mut dyn FnMut() -> Result<Box<dyn MemoryAccess>>,
    ) -> Result<Box<dyn MemoryAccess>> {
        self.1.repacked(constant, description, make)
    }
}

struct Remembering<'a>(&'a Images, &'a dyn CompilerAccess);

impl CompilerAccess for Remembering<'_> {
    fn prelude(&self) -> &str {
        self.1.prelude()
    }

    fn compile(&self, source: &SourceParts, for_linking: bool) -> Result<Vec<u8>> {
        if for_linking {
            return self.1.compile(source, true);
        }
        let known = self.0.compiled.lock().get(source).cloned();
        let remember =
            |image: &Vec<u8>| _ = self.0.compiled.lock().put(source.clone(), image.clone());
        known.map_or_else(|| self.1.compile(source, false).inspect(remember), Ok)
    }

    fn link(&self, parts: &[&[u8]]) -> Result<Vec<u8>> {
        self.1.link(parts)
    }
}

/// Notes the sources that it is given, and compiles none.
#[derive(Default)]
struct Listener(Mutex<Vec<SourceParts>>);

impl CompilerAccess for Listener {
    fn prelude(&self) -> &str {
        ""
    }

    fn compile(&self, source: &SourceParts, _: bool) -> Result<Vec<u8>> {
        self.0.lock().push(source.clone());
        Ok(Vec::new())
    }

    fn link(&self, _: &[&[u8]]) -> Result<Vec<u8>> {
        Err(Error::new(ErrorKind::Unavailable, "nothing was compiled"))
    }
}
