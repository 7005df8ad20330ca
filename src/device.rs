use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::{env, fmt};

use kernweave_codegen::Jit;
use kernweave_core::Sizes;
use kernweave_core::backend::{Progress, to_standard_error};
use kernweave_core::cache::Cache;
use kernweave_core::planner::JIT;
use kernweave_core::registered::Registered;
use kernweave_core::{
    Arena, Buffer, Csr, Element, Graph, Heap, MemoryUsage, Options, Pinned, Plan, Planner, Plugin,
    Runtime, SparseElement, SparseMatrix, Stream, Streaming, World, called, plugin,
};
use kernweave_gemm::TensorCores;
use kernweave_provider::{
    DType, DeviceKind, Error, ErrorKind, Provider, Result, Target, TensorType,
};

#[cfg(feature = "nccl")]
use crate::NcclId;
use crate::{bundle, selection};

/// Where buffers live and plans run, with the providers that may run them. Clones are cheap.
///
/// Every `Device` of one name in a process has the same memory and the same queue.
///
/// ```
/// # use kernweave::prelude::*;
/// let device = Device::best()?;
/// println!("{}: {}, with {:?}", device.name(), device.description(), device.providers());
/// let buffer = device.upload(&[1_u8, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(buffer.shape(), [2, 3]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Planner>);

/// Opens a [`Device`] with providers or plugins of your own, or with another cache.
///
/// ```
/// # use kernweave::prelude::*;
/// let device = Device::builder().memory_limit(1 << 20).open("cpu")?;
/// let refusal = device.zeros(DType::F32, [1 << 20]).unwrap_err();
/// assert_eq!(refusal.kind(), kernweave::ErrorKind::OutOfMemory);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Default)]
#[must_use]
pub struct DeviceBuilder {
    providers: Vec<Box<dyn Provider>>,
    plugins: Vec<Plugin>,
    cache: Option<PathBuf>,
    cache_limit: Option<u64>,
    progress: Option<Box<Progress>>,
    memory_limit: Option<usize>,
    target: Option<String>,
    pub(crate) bundling: bundle::Settings,
    /// The id, the rank and the ranks.
    #[cfg(feature = "nccl")]
    nccl: Option<(NcclId, usize, usize)>,
}

/// Shared by all devices, so that each library is looked for once.
pub(crate) fn bundled_providers() -> Result<Vec<Arc<Registered>>> {
    static BUNDLED: LazyLock<Result<Vec<Arc<Registered>>>> =
        LazyLock::new(|| register(kernweave_libraries::providers()));
    BUNDLED.clone()
}

fn register(providers: Vec<Box<dyn Provider>>) -> Result<Vec<Arc<Registered>>> {
    providers.into_iter().map(|provider| Registered::new(provider).map(Arc::new)).collect()
}

/// Adds a plugin to `all`, unless its file is there already.
pub(crate) fn add_plugin(all: &mut Vec<Plugin>, plugin: Plugin) -> Result<()> {
    let problem = match all.iter().find(|other| other.name() == plugin.name()) {
        Some(other) if other.file() == plugin.file() => return Ok(()),
        Some(other) => format!("two plugins have one name: {other:?}, and {plugin:?}"),
        None if plugin.name() == JIT => format!("the plugin {plugin:?} cannot replace the JIT"),
        None => {
            all.push(plugin);
            return Ok(());
        }
    };
    Err(Error::new(ErrorKind::Name, problem).with_help("rename it, or leave it out"))
}

impl DeviceBuilder {
    /// Adds a provider to the bundled ones.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.providers.push(Box::new(provider));
        self
    }

    /// Adds a plugin to those in `KERNWEAVE_PLUGINS`. One that has the name of a bundled provider
    /// takes its place, and `explain` says so.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// Keeps compiled code and timings in `folder`, whatever `KERNWEAVE_CACHE` says.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Keeps the cache's entries within so many `bytes`, whatever `KERNWEAVE_CACHE_LIMIT` says, by
    /// dropping those used least lately. The default is 4 GiB.
    pub fn cache_limit(self, bytes: u64) -> Self {
        Self { cache_limit: Some(bytes), ..self }
    }

    /// Gives `report` a line whenever a long build starts, goes on or ends. Otherwise those go to
    /// standard error.
    pub fn progress(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Box::new(report)), ..self }
    }

    /// Limits the memory that this `Device` and its clones allocate. Plans are compiled to fit what
    /// is left of it.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Makes the device one of so many `ranks` whose collectives NCCL runs. Opening it waits until
    /// all have been opened with the same `id`, each on a GPU of its own, and fails if that takes
    /// over `KERNWEAVE_RANK_TIMEOUT` seconds, or else 300.
    #[cfg(feature = "nccl")]
    pub fn nccl(self, id: &NcclId, rank: usize, ranks: usize) -> Self {
        Self { nccl: Some((id.clone(), rank, ranks)), ..self }
    }

    /// Makes plans for an older GPU, or for one that is not there: `sm_75`, `sm_80`, `sm_86`, `sm_89`,
    /// `sm_90`, `sm_100` or `sm_120`.
    ///
    /// [`open`](Self::open) holds a CUDA device to that target's features and shared memory, or fails
    /// if it cannot run such code. [`best`](Self::best) takes the first GPU that can. With none, it
    /// opens the device that has the target's name, whose plans can be explained and not run.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # #[cfg(feature = "cuda")] {
    /// let device = Device::builder().target("sm_80").best()?;
    /// let graph = Graph::new();
    /// let x = graph.input("x", DType::F16, [512, 512]);
    /// graph.output("y", x.matmul(x).relu());
    /// let plan = device.compile_with(&graph, &Options::new().provider("jit").tune(Tune::Off))?;
    /// assert!(plan.explain().tasks[0].label.starts_with("mma.sync"));
    /// # }
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    pub fn target(self, name: &str) -> Self {
        Self { target: Some(name.to_owned()), ..self }
    }

    /// As [`Device::open`].
    pub fn open(self, name: &str) -> Result<Device> {
        let name = self.held(name);
        self.build(&name, None)
    }

    /// As [`Device::best`].
    pub fn best(self) -> Result<Device> {
        if let Some(name) = env::var_os("KERNWEAVE_DEVICE").filter(|name| !name.is_empty()) {
            return self.open(&name.to_string_lossy());
        }
        let mut passed_over = None;
        for gpu in kernweave_devices::gpus() {
            if self.target.is_some() && !gpu.starts_with("cuda:") {
                continue;
            }
            let name = self.held(&gpu);
            match kernweave_devices::open_with(&name, self.bundling.compiler()) {
                Ok(_) => return self.build(&name, passed_over),
                // No other device would know the target either.
                Err(error) if error.kind() == ErrorKind::Name => return Err(error),
                Err(error) => {
                    passed_over.get_or_insert(format!("{gpu} is not used: {}", error.problem()));
                }
            }
        }
        let last_resort = self.target.clone().unwrap_or("cpu".to_owned());
        self.build(&last_resort, passed_over)
    }

    /// The name of the `device` when it is held to the target.
    fn held(&self, device: &str) -> String {
        match &self.target {
            Some(target) if device.rsplit('@').next() != Some(target) => {
                format!("{device}@{target}")
            }
            _ => device.to_owned(),
        }
    }

    fn build(self, name: &str, note: Option<String>) -> Result<Device> {
        let (mut providers, mut notes) = (bundled_providers()?, Vec::from_iter(note));
        let mut plugins = Vec::new();
        let named = plugin::named_in_environment().into_iter().map(|(_, plugin)| plugin);
        for plugin in named.chain(self.plugins.into_iter().map(Ok)) {
            add_plugin(&mut plugins, plugin?)?;
        }
        for plugin in plugins {
            let registered = Arc::new(Registered::new(Box::new(plugin.clone()))?);
            match providers.iter_mut().find(|bundled| bundled.name == plugin.name()) {
                Some(bundled) => {
                    *bundled = registered;
                    notes.push(format!("the plugin {plugin:?} replaces the bundled provider"));
                }
                None => providers.push(registered),
            }
        }
        providers.extend(register(self.providers)?);
        let backend = self.bundling.open(name)?;
        let progress = self.progress.unwrap_or_else(|| Box::new(to_standard_error));
        let bundling = self.bundling.apply(&*backend, &progress, &mut notes)?;
        let cache = Cache::new(self.cache, self.cache_limit)?.with_bundling(bundling);
        cache.trim();
        #[cfg(feature = "nccl")]
        if let Some((id, rank, ranks)) = &self.nccl {
            let joined = Arc::new(id.join(&*backend, *rank, *ranks)?);
            providers.retain(|provider| provider.name != joined.name);
            providers.push(joined);
        }
        let heap = Heap::new(backend, self.memory_limit);
        let mut runtime = Runtime::new(heap, providers, cache);
        runtime.notes.extend(notes);
        runtime.progress = progress;
        Planner::new(runtime, Box::new(Jit), Box::new(TensorCores)).map(Device)
    }
}

impl Device {
    /// The device named in `KERNWEAVE_DEVICE`, or else the first GPU, or else the CPU.
    pub fn best() -> Result<Self> {
        Self::builder().best()
    }

    /// Every device that can be opened, best first.
    pub fn all() -> Result<Vec<Self>> {
        selection::present().map(|backend| Self::open(&backend.info().name)).collect()
    }

    /// Opens `cuda:N`, `opencl:N`, `metal`, `cpu` or `check`. `cuda` is short for `cuda:0`, and so on.
    /// Text in place of the number, as in `cuda:H100`, gives the first of that kind whose
    /// [description](Self::description) holds it.
    ///
    /// A name may have a [target](DeviceBuilder::target). `cuda:0@sm_80` is a GPU that is held to it.
    /// `sm_80` is one that is not there, and `nvrtc@sm_80` is the same with its kernels compiled.
    pub fn open(name: &str) -> Result<Self> {
        Self::builder().open(name)
    }

    /// Starts a device with more than the defaults.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// The name that opens it.
    pub fn name(&self) -> &str {
        &self.0.runtime.backend.info().name
    }

    /// The hardware, and what compiles for it.
    pub fn description(&self) -> &str {
        &self.0.runtime.backend.info().description
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        self.0.runtime.backend.info().target.kind()
    }

    /// What its plans are made for, before [`Options`] allow any more.
    pub fn target(&self) -> &Target {
        &self.0.runtime.backend.info().target
    }

    /// The providers that can run here, starting with `jit`. This loads their libraries.
    pub fn providers(&self) -> Vec<&str> {
        let usable = |provider: &&Arc<Registered>| {
            provider.serves(self.kind()).unwrap_or(false) && provider.version().is_ok()
        };
        let others =
            self.0.runtime.providers.iter().filter(usable).map(|provider| provider.name.as_str());
        [JIT].into_iter().chain(others).collect()
    }

    /// A new buffer of zeros.
    #[track_caller]
    pub fn zeros(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Buffer> {
        self.0.runtime.zeros(dtype, shape.as_ref())
    }

    /// A new buffer that holds `data`, in row-major order.
    #[track_caller]
    pub fn upload<T: Element>(&self, data: &[T], shape: impl AsRef<[usize]>) -> Result<Buffer> {
        self.0.runtime.upload(data, shape.as_ref())
    }

    /// As [`upload`](Self::upload), from elements of `dtype` in the machine's byte order.
    #[track_caller]
    pub fn upload_bytes(
        &self,
        bytes: &[u8],
        dtype: DType,
        shape: impl AsRef<[usize]>,
    ) -> Result<Buffer> {
        self.0.runtime.upload_bytes(bytes, dtype, shape.as_ref())
    }

    /// Zeroed memory on the host, whose copies to and from this device overlap with compute.
    #[track_caller]
    pub fn pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>> {
        self.0.runtime.pinned(len)
    }

    /// A buffer over dense, row-major memory that other code allocated, without a copy.
    ///
    /// The `owner` is dropped once the buffer is no longer used and its work has ended, or at once
    /// after an error. The address must be a multiple of an element's size. If it is none of 256,
    /// as the start of a CUDA allocation is, an input for it needs [`Graph::input_strided`].
    ///
    /// # Safety
    /// `start` is valid for the elements on this device until the `owner` is dropped. On CUDA it is
    /// of the primary context. Whatever else uses the memory, another buffer included, is ordered
    /// with this buffer's work, and does not write it while a plan holds it as a constant.
    #[track_caller]
    pub unsafe fn import(
        &self,
        start: *mut c_void,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer> {
        let ty = TensorType::new(dtype, shape);
        // SAFETY: the caller's promise.
        called("import", || unsafe { self.0.runtime.import(start, ty, false, Box::new(owner)) })
    }

    /// Whether other code is capturing `stream`, so that [`Plan::submit_on`] adds to its graph.
    ///
    /// # Safety
    /// As for [`Plan::submit_on`].
    #[track_caller]
    pub unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        let Some(interop) = self.0.runtime.backend.interop() else { return Ok(false) };
        // SAFETY: the caller's promise.
        called("is_capturing", || unsafe { interop.is_capturing(stream) })
    }

    /// An empty arena for plans to [share](Options::arena).
    pub fn arena(&self) -> Arena {
        self.0.runtime.arena()
    }

    /// How much memory this `Device` and its clones hold, and how much more there is.
    #[track_caller]
    pub fn memory(&self) -> Result<MemoryUsage> {
        called("memory", || self.0.runtime.heap.usage())
    }

    /// Waits for every run and copy that has been submitted.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        called("synchronize", || self.0.runtime.backend.quiesced(&mut || ()))
    }

    /// This process's place among the ranks that the device's collectives run over. Every rank must ask.
    #[track_caller]
    pub fn world(&self) -> Result<World> {
        self.0.world()
    }

    /// A copy of `matrix` on this device, with 32-bit indices if they fit and otherwise 64-bit.
    #[track_caller]
    pub fn upload_sparse<T: SparseElement>(&self, matrix: &Csr<T>) -> Result<SparseMatrix> {
        self.0.runtime.upload_sparse(matrix, None)
    }

    /// As [`upload_sparse`](Self::upload_sparse), with indices of `I32` or `I64`.
    #[track_caller]
    pub fn upload_sparse_with<T: SparseElement>(
        &self,
        matrix: &Csr<T>,
        index_type: DType,
    ) -> Result<SparseMatrix> {
        self.0.runtime.upload_sparse(matrix, Some(index_type))
    }

    /// An empty graph that also knows the operations that this device's providers define.
    #[track_caller]
    pub fn graph(&self) -> Graph {
        self.0.graph()
    }

    /// Compiles `graph` with the default options, or returns the first mistake made in building it.
    #[track_caller]
    pub fn compile(&self, graph: &Graph) -> Result<Plan> {
        self.compile_with(graph, &Options::new())
    }

    /// As [`compile`](Self::compile), with other options.
    #[track_caller]
    pub fn compile_with(&self, graph: &Graph, options: &Options) -> Result<Plan> {
        self.0.compile(graph, options)
    }

    /// Compiles a graph whose named `sizes` may change from run to run, each within its bounds.
    ///
    /// `build` makes the graph for exact sizes. It is called for many of them now, from several
    /// threads, and later for each new one, so it should only build: upload weights before.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let mut plan = device.compile_sized(&[("rows", 1..=64)], &Options::new(), |graph, sizes| {
    ///     graph.output("sums", graph.input("x", DType::I32, [sizes["rows"], 2]).sum([0]));
    ///     Ok(())
    /// })?;
    /// plan.write("x", &[1, 2, 3, 4, 5, 6])?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<i32>("sums")?, [9, 12]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn compile_sized(
        &self,
        sizes: &[(&str, RangeInclusive<usize>)],
        options: &Options,
        build: impl Fn(&Graph, &Sizes) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Plan> {
        self.0.compile_sized(sizes, options, Box::new(build))
    }

    /// Compiles a graph to run in chunks over any number of rows.
    ///
    /// `build` makes the graph for a given number of rows, and is called for several. The inputs and
    /// outputs that grow with it are streamed. A graph whose chunks would not add up to the whole is
    /// refused, with the task and the reason.
    #[track_caller]
    pub fn compile_stream(
        &self,
        streaming: &Streaming,
        mut build: impl FnMut(&Graph, usize),
    ) -> Result<Stream> {
        self.0.compile_stream(streaming, &mut build)
    }

    /// Plans `graph` and prints what each of the planner's four stages makes of it. The text is for
    /// people, and its form may change.
    #[track_caller]
    pub fn stages(&self, graph: &Graph, options: &Options) -> Result<String> {
        self.0.stages(graph, options)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.description())
    }
}

impl fmt::Debug for DeviceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuilder")
            .field("providers", &Vec::from_iter(self.providers.iter().map(|given| given.name())))
            .field("plugins", &self.plugins)
            .field("cache", &self.cache)
            .field("memory_limit", &self.memory_limit)
            .field("target", &self.target)
            .finish_non_exhaustive()
    }
}
