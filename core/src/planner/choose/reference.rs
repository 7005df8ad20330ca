//! What candidates are checked against: their tasks again, on the JIT's plain kernels in `f64`.
//!
//! It reads and writes the same operands, so its results are the exact ones, rounded once. A device
//! without `f64` computes it in `f32`.

use std::collections::{BTreeMap, HashMap, HashSet};

use kernweave_provider::{Attributes, DType, Layout, Result, TensorType};

use super::Context;
use crate::graph::{Draft, Input, Role, StorageId, TaskId, View};
use crate::ops::{Primitive, standard};
use crate::planner::{Access, Ordered, Step, order};

/// Its tasks run apart, so that it shares no fault of fusion with a candidate, unless their results
/// would take more than this.
const MOST_UNFUSED_BYTES: usize = 256 << 20;

pub(super) struct Reference {
    pub graph: Ordered,
    pub steps: Vec<Step>,
    /// For each of its storages that lies in a trial's memory, the number that the plan knows it by.
    pub originals: HashMap<StorageId, StorageId>,
    /// What messages call it.
    pub name: String,
}

impl Reference {
    /// The reference for a step of these sorted `tasks`, which has these `operands`.
    pub fn new(context: &Context<'_>, tasks: &[TaskId], operands: &[Access]) -> Result<Self> {
        let Context { graph, runtime, options, .. } = *context;
        let device = runtime.backend.info();
        let (draft, own, wide) = Default::default();
        let written = tasks.iter().flat_map(|&id| &graph.task(id).results).map(|view| view.storage);
        let inner = written.filter(|&id| operands.iter().all(|it| it.view.storage != id)).collect();
        let mut widener =
            Widener { graph, inner, has_f64: device.capabilities.f64, draft, own, wide };
        tasks.iter().try_for_each(|&id| widener.task(id, tasks))?;
        operands.iter().for_each(|access| _ = widener.narrow(&access.view));

        let precision = widener.wide_type(DType::F32);
        let Widener { draft, own, .. } = widener;
        let temporaries = draft.storages.iter().filter(|storage| storage.is_temporary());
        let room =
            MOST_UNFUSED_BYTES.min(options.memory_limit.map_or(usize::MAX, |limit| limit / 2));
        let fuse = temporaries.map(|storage| storage.bytes).sum::<usize>() > room;
        let graph = order(&draft, device.dialect);
        let steps = context.kernels.for_graph(&graph).cover(graph.task_ids(), fuse);
        let outside = own.into_iter().filter(|&(_, ours)| !graph.storage(ours).is_temporary());
        let originals = outside.map(|(original, ours)| (ours, original)).collect();
        let name = format!("the {}JIT in {precision}", if fuse { "" } else { "unfused " });
        Ok(Self { graph, steps, originals, name })
    }

    /// What it touches of a trial's memory, as the plan numbers them.
    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        self.steps.iter().flat_map(|step| &step.operands).filter_map(|access| {
            let view =
                View { storage: *self.originals.get(&access.view.storage)?, ..access.view.clone() };
            Some(Access { view, ..*access })
        })
    }
}

/// Copies tasks into a graph of their own. The views that it is given are those of the plan's graph.
struct Widener<'a> {
    graph: &'a Ordered,
    /// The storages that the tasks only pass values through. An offer need not list all that they read.
    inner: HashSet<StorageId>,
    has_f64: bool,
    draft: Draft,
    /// The copy of each storage that has its own type.
    own: BTreeMap<StorageId, StorageId>,
    /// The wide copy of each storage whose latest values are there.
    wide: HashMap<StorageId, View>,
}

impl Widener<'_> {
    fn task(&mut self, id: TaskId, tasks: &[TaskId]) -> Result<()> {
        let task = self.graph.task(id);
        let (mut converts, mut keeps_types) = (true, false);
        match task.operation.primitive() {
            // What these round is part of their meaning.
            Some(Primitive::Map(map)) => {
                keeps_types = map.fixes_type() || !task.results[0].dtype.real().is_float();
            }
            Some(Primitive::Matmul | Primitive::Reduce(_) | Primitive::Scan(_)) => {}
            Some(Primitive::Layer | Primitive::Fourier(_) | Primitive::Sparse) => converts = false,
            _ => (converts, keeps_types) = (false, true),
        }
        let mut copy = task.clone();
        if !keeps_types {
            copy.operand_type = self.wide_type(task.operand_type);
        }
        for input in &mut copy.inputs {
            let Input::View(view) = input else { continue };
            *view = match (converts, keeps_types) {
                (true, _) => self.latest(view).unwrap_or_else(|| self.narrow(view)),
                (false, true) => self.narrow(view),
                (false, false) => self.widened(view)?,
            };
        }
        let is_read_on = self.graph.successors(id).any(|later| tasks.binary_search(&later).is_ok());
        for result in &mut copy.results {
            let is_whole = result.layout.len() * result.dtype.size()
                == self.graph.storage(result.storage).bytes;
            let stays_wide = !keeps_types && (!converts || (is_whole && is_read_on));
            *result = if stays_wide { self.wide_result(result)? } else { self.narrow(result) };
        }
        self.draft.tasks.push(copy);
        task.results.iter().filter(|_| task.must_round).for_each(|result| _ = self.narrow(result));
        Ok(())
    }

    fn wide_type(&self, dtype: DType) -> DType {
        match dtype {
            _ if !self.has_f64 => dtype.computed_in(),
            _ if dtype.is_complex() => DType::C64,
            _ if dtype.is_float() => DType::F64,
            _ => dtype,
        }
    }

    fn latest(&self, view: &View) -> Option<View> {
        self.wide.get(&view.storage).map(|wide| wide.with_layout(view.layout.clone()))
    }

    /// The `view` in its own type, with the latest values.
    fn narrow(&mut self, view: &View) -> View {
        let storage = *self.own.entry(view.storage).or_insert_with(|| {
            let mut storage = self.graph.storage(view.storage).clone();
            storage.role =
                if self.inner.contains(&view.storage) { Role::Temporary } else { Role::Carried };
            self.draft.storages.push(storage);
            self.draft.storages.len() - 1
        });
        if let Some(wide) = self.wide.remove(&view.storage) {
            self.cast(wide, self.draft.whole(storage));
        }
        View { storage, ..view.clone() }
    }

    /// The `view` in the wide type, for a kernel that converts nothing as it loads.
    fn widened(&mut self, view: &View) -> Result<View> {
        if let Some(wide) = self.latest(view) {
            return Ok(wide);
        }
        let (own, dtype, span) =
            (self.narrow(view), self.wide_type(view.dtype), view.layout.span());
        if dtype == view.dtype {
            return Ok(own);
        }
        let copy = self.draft.storage(Role::Temporary, TensorType::new(dtype, [span.len()]))?;
        self.cast(own.with_layout(Layout::from_axes([(span.len(), 1)], span.start)), copy.clone());
        Ok(copy.with_layout(Layout::from_axes(view.layout.axes(), 0)))
    }

    /// A place in the wide type for a `result` that fills its storage.
    fn wide_result(&mut self, result: &View) -> Result<View> {
        let dtype = self.wide_type(result.dtype);
        if dtype == result.dtype {
            return Ok(self.narrow(result));
        }
        let ty = TensorType::new(dtype, self.graph.storage(result.storage).ty.shape());
        let wide = self.draft.storage(Role::Temporary, ty)?;
        self.wide.insert(result.storage, wide.clone());
        Ok(wide.with_layout(result.layout.clone()))
    }

    fn cast(&mut self, from: View, to: View) {
        let (attributes, dtype) = (Attributes::new().with("to", to.dtype), from.dtype);
        self.draft.push(
            standard()["cast"].clone(),
            attributes,
            vec![Input::View(from)],
            vec![to],
            dtype,
        );
    }
}
