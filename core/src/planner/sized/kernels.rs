//! The JIT's general kernels, loaded.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use kernweave_jit::general::{Form, General, Instance, Numbering};
use kernweave_jit::ir::Kernel;
use kernweave_provider::Result;
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use rayon::prelude::*;

use crate::Runtime;
use crate::backend::{Codegen, Function, SizedLaunch};
use crate::planner::step::Loaded;

/// The forms to keep of those that the survey did not find.
const KEPT_UNFORESEEN: NonZero<usize> = NonZero::new(256).unwrap();

pub(in crate::planner) struct GeneralKernels {
    /// Several steps may have one form, and differ in their constants.
    foreseen: RwLock<HashMap<Form, Vec<Arc<Ready>>>>,
    unforeseen: Mutex<LruCache<Form, Arc<Ready>>>,
}

struct Ready {
    general: General,
    kernel: Arc<Kernel>,
    numbering: Numbering,
    function: Function,
}

impl Default for GeneralKernels {
    fn default() -> Self {
        Self { foreseen: RwLock::default(), unforeseen: Mutex::new(LruCache::new(KEPT_UNFORESEEN)) }
    }
}

impl GeneralKernels {
    /// Compiles them in parallel.
    pub(super) fn add(
        &self,
        kernels: Vec<(Form, General)>,
        runtime: &Runtime,
        codegen: &Codegen,
    ) -> Result<()> {
        let lifted = |(form, general): (Form, General)| {
            let (kernel, numbering) = general.lifted()?;
            Some((form, general, Arc::new(kernel), numbering))
        };
        let lifted: Vec<_> = kernels.into_par_iter().filter_map(lifted).collect();
        let kernels = Vec::from_iter(lifted.iter().map(|(_, _, kernel, _)| kernel));
        runtime.backend.precompile(&kernels, codegen, &runtime.cache);
        let loaded = lifted.into_par_iter().map(|(form, general, kernel, numbering)| {
            let function = runtime.load(&kernel, codegen)?;
            Ok((form, Arc::new(Ready { general, kernel, numbering, function })))
        });
        for (form, ready) in loaded.collect::<Result<Vec<_>>>()? {
            self.foreseen.write().entry(form).or_default().push(ready);
        }
        Ok(())
    }

    /// The `exact` kernel, as a general one.
    pub fn load(
        &self,
        exact: &Arc<Kernel>,
        runtime: &Runtime,
        codegen: &Codegen,
    ) -> Result<Loaded> {
        let instance = Instance::of(exact);
        match self
            .find(&instance)
            .map_or_else(|| self.compile(&instance, runtime, codegen), |it| Ok(Some(it)))?
        {
            Some(ready) => ready.launch(exact, &instance, runtime),
            None => runtime.load(exact, codegen).map(Loaded::exact),
        }
    }

    fn find(&self, instance: &Instance) -> Option<Arc<Ready>> {
        let covers = |ready: &&Arc<Ready>| ready.general.covers(instance);
        let foreseen = self
            .foreseen
            .read()
            .get(&instance.form)
            .and_then(|all| all.iter().find(covers).cloned());
        foreseen.or_else(|| self.unforeseen.lock().get(&instance.form).filter(covers).cloned())
    }

    /// A kernel that covers the `instance` and the others of its form that have come, unless it would
    /// take too many numbers.
    fn compile(
        &self,
        instance: &Instance,
        runtime: &Runtime,
        codegen: &Codegen,
    ) -> Result<Option<Arc<Ready>>> {
        tracing::debug!("a size needs a kernel that the survey did not find");
        let akin = self.unforeseen.lock().get(&instance.form).cloned();
        let akin = akin.or_else(|| self.foreseen.read().get(&instance.form)?.first().cloned());
        let mut general = akin.map_or_else(|| General::new(instance), |it| it.general.clone());
        general.widen(instance);
        let Some((kernel, numbering)) = general.lifted() else { return Ok(None) };
        let kernel = Arc::new(kernel);
        let function = runtime.load(&kernel, codegen)?;
        let ready = Arc::new(Ready { general, kernel, numbering, function });
        self.unforeseen.lock().put(instance.form.clone(), ready.clone());
        Ok(Some(ready))
    }
}

impl Ready {
    fn launch(&self, exact: &Kernel, instance: &Instance, runtime: &Runtime) -> Result<Loaded> {
        let (numbers, backend) = (self.numbering.numbers(instance), &runtime.backend);
        let mut in_memory = None;
        if !numbers.is_empty() && !backend.info().dialect.takes_numbers_by_value() {
            let bytes = Vec::from_iter(numbers.iter().flat_map(|number| number.to_ne_bytes()));
            let memory = runtime.heap.allocate(bytes.len(), "a kernel's sizes")?;
            // SAFETY: the memory has that many bytes.
            unsafe { backend.write(memory.address(), &bytes) }?;
            in_memory = Some(memory.into());
        }
        Ok(Loaded {
            function: self.function.clone(),
            general: Some((
                self.kernel.clone(),
                Arc::new(SizedLaunch { groups: exact.groups, numbers }),
            )),
            numbers: in_memory,
        })
    }
}
