//! The host's graph behind a [`GraphView`], and the offers that go back.

use std::cell::OnceCell;
use std::ops::Range;
use std::ptr::null;

use super::checked;
use crate::abi::*;
use crate::host::{
    CandidateParts, FunctionParts, GraphAccess, OfferParts, Side, TaskFacts, ValueFacts, ValueId,
};
use crate::{Attributes, DType, GraphView, Layout, Number, Offers, Provider, Result, Target};

/// A view lends references, so the facts are copied. The relations are asked for when needed.
pub(super) struct Graph {
    handle: *mut kw_graph,
    tasks: Vec<TaskCopy>,
    /// By task: those that it is a predecessor of.
    successors: OnceCell<Vec<Vec<usize>>>,
}

struct TaskCopy {
    /// `None` if a later host has given it a type or an attribute that has no form here. It then
    /// has no name and is no pure map, so no provider takes it.
    operation: Option<String>,
    attributes: Attributes,
    inputs: Vec<ValueCopy>,
    results: Vec<ValueCopy>,
    depth: usize,
    parts: Range<usize>,
}

struct ValueCopy {
    handle: kw_value,
    /// Otherwise its type and its literal are stand-ins.
    is_known: bool,
    dtype: DType,
    layout: Layout,
    literal: Option<Number>,
    alignment: usize,
    constant: bool,
}

/// Asks the host about the graph.
macro_rules! ask {
    ($graph:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: a `Graph` lives within the call that lent its handle.
        unsafe { host!($function($graph.handle, $($argument),*)) }
    };
}

impl Graph {
    /// # Safety
    /// The handle outlives the result.
    pub unsafe fn copy(handle: *mut kw_graph) -> Self {
        // SAFETY: the caller's promise, and each id is the host's own.
        unsafe {
            let values = |ids: kw_ids| {
                listed(ids).into_iter().map(|id| ValueCopy::new(id, &*host!(value(handle, id))))
            };
            let task = |id| {
                let info = &*host!(task(handle, id));
                let (inputs, results): (Vec<_>, Vec<_>) =
                    (values(info.inputs).collect(), values(info.results).collect());
                let is_known = inputs.iter().chain(&results).all(|value| value.is_known);
                let attributes = Attributes::from_abi(info.attributes).ok().filter(|_| is_known);
                TaskCopy {
                    operation: attributes.as_ref().and(optional_text(info.operation)),
                    attributes: attributes.unwrap_or_default(),
                    inputs,
                    results,
                    depth: info.depth,
                    parts: info.first_part..info.first_part + info.part_count,
                }
            };
            let tasks = (0..host!(task_count(handle))).map(task).collect();
            Self { handle, tasks, successors: OnceCell::new() }
        }
    }

    /// Passes the provider's answers on to the host.
    pub fn ask(&self, provider: &dyn Provider, target: &Target) -> Result<()> {
        let mut offers = Offers::default();
        provider.offer(GraphView::new(self), target, &mut offers)?;
        let (answers, arena) = (offers.into_parts(), Arena::default());
        for (task, reason) in answers.declined {
            checked(ask!(self, decline(task, arena.text(&reason))))?;
        }
        let push = |offer| checked(ask!(self, offer(&self.offer(offer, &arena))));
        answers.offers.iter().try_for_each(push)
    }

    fn offer(&self, offer: &OfferParts, arena: &Arena) -> kw_offer {
        let candidate = |candidate: &CandidateParts| kw_candidate {
            size: size_of::<kw_candidate>(),
            label: arena.text(&candidate.label),
            config: arena.bytes(&candidate.config),
            rank: candidate.rank,
            flags: flag(!candidate.capturable, KW_CANDIDATE_NOT_CAPTURABLE)
                | flag(candidate.on_host, KW_CANDIDATE_ON_HOST)
                | flag(candidate.long_shot, KW_CANDIDATE_LONG_SHOT)
                | flag(candidate.slow_to_prepare, KW_CANDIDATE_SLOW_TO_PREPARE),
            compile_seconds: candidate.compile_cost.as_secs_f64(),
        };
        let candidates = arena.all(offer.candidates.iter().map(candidate));
        let values = |ids: &[ValueId]| arena.ids(ids.iter().map(|&id| self.value(id).handle));
        kw_offer {
            size: size_of::<kw_offer>(),
            tasks: arena.ids(offer.tasks.iter().copied()),
            operands: values(&offer.operands),
            in_place: values(&offer.in_place),
            flags: flag(offer.last_resort, KW_OFFER_LAST_RESORT),
            candidates: candidates.as_ptr(),
            candidate_count: candidates.len(),
        }
    }

    fn value(&self, id: ValueId) -> &ValueCopy {
        match id.side {
            Side::Input => &self.tasks[id.task].inputs[id.index],
            Side::Result => &self.tasks[id.task].results[id.index],
        }
    }

    fn id(&self, value: kw_value) -> Option<ValueId> {
        (value != KW_NO_VALUE as kw_value).then(|| {
            let info = ask!(self, value(value));
            // SAFETY: the value is one that the host named.
            let kw_value_info { task, index, flags, .. } = unsafe { *info };
            let side = if flags & KW_VALUE_RESULT == 0 { Side::Input } else { Side::Result };
            ValueId { task, side, index }
        })
    }
}

impl ValueCopy {
    unsafe fn new(handle: kw_value, info: &kw_value_info) -> Self {
        let axes = |items| listed(kw_ids { items, count: info.type_.rank });
        let axes = axes(info.type_.shape).into_iter().zip(axes(info.strides));
        // SAFETY: the literal is the host's.
        let literal = unsafe { Number::from_abi(&info.literal) };
        let dtype = DType::from_code(info.type_.dtype);
        Self {
            handle,
            is_known: dtype.is_ok() && literal.is_ok(),
            dtype: dtype.unwrap_or(DType::U8),
            layout: Layout::from_axes(axes, info.offset),
            literal: literal.ok().flatten(),
            alignment: info.alignment,
            constant: info.flags & KW_VALUE_CONSTANT != 0,
        }
    }
}

fn listed(ids: kw_ids) -> Vec<usize> {
    // SAFETY: the list is the host's.
    unsafe { slice(ids.items, ids.count, "ids") }.expect("the host's lists are sound").to_vec()
}

impl GraphAccess for Graph {
    fn task_count(&self) -> usize {
        self.tasks.len()
    }

    fn task_facts(&self, task: usize) -> TaskFacts<'_> {
        let TaskCopy { operation, attributes, inputs, results, depth, parts } = &self.tasks[task];
        let operation = operation.as_deref().unwrap_or_default();
        let (inputs, results) = (inputs.len(), results.len());
        TaskFacts { operation, attributes, inputs, results, depth: *depth, parts: parts.clone() }
    }

    fn value_facts(&self, value: ValueId) -> ValueFacts<'_> {
        let ValueCopy { dtype, ref layout, literal, alignment, constant, .. } = *self.value(value);
        ValueFacts { dtype, layout, literal, alignment, constant }
    }

    fn producer(&self, input: ValueId) -> Option<ValueId> {
        self.id(ask!(self, producer(self.value(input).handle)))
    }

    fn sole_use(&self, result: ValueId) -> Option<ValueId> {
        self.id(ask!(self, sole_use(self.value(result).handle)))
    }

    fn may_overlap(&self, a: ValueId, b: ValueId) -> bool {
        0 != ask!(self, may_overlap(self.value(a).handle, self.value(b).handle))
    }

    fn coincide(&self, a: ValueId, b: ValueId) -> bool {
        0 != ask!(self, coincide(self.value(a).handle, self.value(b).handle))
    }

    fn uses(&self, result: ValueId) -> Vec<ValueId> {
        let uses = listed(ask!(self, uses(self.value(result).handle)));
        uses.into_iter().filter_map(|value| self.id(value)).collect()
    }

    fn is_observed(&self, result: ValueId) -> bool {
        0 != ask!(self, is_observed(self.value(result).handle))
    }

    fn earlier_tasks(&self, task: usize) -> Vec<usize> {
        listed(ask!(self, predecessors(task)))
    }

    fn later_tasks(&self, task: usize) -> Vec<usize> {
        let successors = self.successors.get_or_init(|| {
            let mut successors = vec![Vec::new(); self.tasks.len()];
            for later in (0..self.tasks.len()).filter(|id| self.tasks[*id].parts.contains(id)) {
                self.earlier_tasks(later).into_iter().for_each(|it| successors[it].push(later));
            }
            successors
        });
        successors[task].clone()
    }

    fn storage(&self, _: ValueId) -> usize {
        0
    }

    fn is_pure_map(&self, task: usize) -> bool {
        self.tasks[task].operation.is_some() && 0 != ask!(self, is_pure_map(task))
    }

    fn device_function(&self, function: &FunctionParts<'_>) -> Result<String> {
        let arena = Arena::default();
        let parameter = |&(id, dtype): &(ValueId, DType)| kw_parameter {
            value: self.value(id).handle,
            dtype: dtype.code(),
        };
        let [parameters, results] = [&function.parameters, &function.results]
            .map(|values| arena.all(values.iter().map(parameter)));
        let function = kw_function {
            size: size_of::<kw_function>(),
            name: arena.text(function.name),
            tasks: arena.ids(function.tasks.iter().copied()),
            parameters: parameters.as_ptr(),
            parameter_count: parameters.len(),
            results: results.as_ptr(),
            result_count: results.len(),
        };
        let mut printed = null();
        checked(ask!(self, device_function(&function, &mut printed)))?;
        // SAFETY: the host has set it.
        unsafe { text(printed, "a device function") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Task 0 is as today's, task 1 has a later type, and task 2 a later kind of attribute.
    #[test]
    fn what_a_later_host_adds_hides_only_its_own_tasks() {
        extern "C" fn task_count(_: *mut kw_graph) -> usize {
            3
        }
        extern "C" fn task(_: *mut kw_graph, task: kw_task) -> *const kw_task_info {
            let arena: &Arena = Box::leak(Box::default());
            let value =
                kw_datum { kind: if task == 2 { 99 } else { KW_DATUM_FLAG }, ..arena.datum(None) };
            let items = arena.one(kw_attribute { name: arena.text("flag"), value });
            arena.one(kw_task_info {
                size: size_of::<kw_task_info>(),
                operation: arena.text("neg"),
                attributes: kw_attributes { items, count: 1 },
                inputs: arena.ids([]),
                results: arena.ids([task + 1]),
                first_part: task,
                part_count: 1,
                depth: 0,
            })
        }
        extern "C" fn value(_: *mut kw_graph, value: kw_value) -> *const kw_value_info {
            // SAFETY: zero is every member's default.
            let mut info: kw_value_info = unsafe { std::mem::zeroed() };
            info.type_.dtype = if value == 2 { 99 } else { KW_F32 };
            Box::leak(Box::new(info))
        }
        // SAFETY: as above. No call looks behind the handle.
        let graph = unsafe {
            let (task_count, task, value) =
                (Some(task_count as _), Some(task as _), Some(value as _));
            let host = kw_host { task_count, task, value, ..std::mem::zeroed() };
            crate::export::HOST.get_or_init(|| Box::leak(Box::new(host)));
            Graph::copy(std::ptr::null_mut())
        };
        let graph = GraphView::new(&graph);
        assert_eq!(Vec::from_iter(graph.tasks().map(|task| task.operation())), ["neg", "", ""]);
        assert!(!graph.is_pure_map(graph.task(1)));
    }
}
