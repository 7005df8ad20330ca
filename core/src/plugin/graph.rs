//! The graph as a plugin reads it, and the offers that it makes.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::time::Duration;

use kernweave_provider::abi::*;
use kernweave_provider::fusion::{Fusion, InPlace, Policy, Role, Waits};
use kernweave_provider::host::{
    CandidateParts, FunctionParts, GraphAccess, OfferParts, OffersParts, Side, ValueId,
};
use kernweave_provider::{Attribute, DType, Error, GraphView, Result, Task, Value};

use super::errors::{behind, give, serve};

const NO_IDS: kw_ids = kw_ids { items: null(), count: 0 };
const NO_VALUE: kw_value = KW_NO_VALUE as kw_value;

pub(super) struct Graph<'g> {
    access: &'g dyn GraphAccess,
    /// Sorted. A `kw_value` is one more than a place here.
    values: Vec<ValueId>,
    arena: Arena,
    answers: RefCell<OffersParts>,
    /// The first one. A plugin may well ignore the status that reported it.
    mistake: RefCell<Option<Error>>,
}

impl<'g> Graph<'g> {
    pub fn new(access: &'g dyn GraphAccess) -> Self {
        let of_task = |task| {
            let facts = access.task_facts(task);
            let on = move |side, count| (0..count).map(move |index| ValueId { task, side, index });
            on(Side::Input, facts.inputs).chain(on(Side::Result, facts.results))
        };
        let values = (0..access.task_count()).flat_map(of_task).collect();
        let (arena, answers, mistake) = Default::default();
        Self { access, values, arena, answers, mistake }
    }

    pub fn handle(&self) -> *mut kw_graph {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn into_answers(self) -> Result<OffersParts> {
        self.mistake.into_inner().map_or(Ok(self.answers.into_inner()), Err)
    }

    fn task(&self, task: kw_task) -> Result<usize> {
        let known = (task < self.access.task_count()).then_some(task);
        known.ok_or_else(|| malformed(format!("the graph has no task {task}")))
    }

    fn value(&self, value: kw_value) -> Result<ValueId> {
        let known = self.values.get(value.wrapping_sub(1)).copied();
        known.ok_or_else(|| malformed(format!("the graph has no value {value}")))
    }

    fn number(&self, id: ValueId) -> kw_value {
        1 + self.values.binary_search(&id).expect("every value is listed")
    }

    unsafe fn tasks(&self, ids: kw_ids) -> Result<Vec<usize>> {
        // SAFETY: the list is as the header says.
        unsafe { slice(ids.items, ids.count, "tasks") }?.iter().map(|&id| self.task(id)).collect()
    }

    unsafe fn values(&self, ids: kw_ids) -> Result<Vec<ValueId>> {
        // SAFETY: the list is as the header says.
        unsafe { slice(ids.items, ids.count, "values") }?.iter().map(|&id| self.value(id)).collect()
    }

    fn task_info(&self, task: usize) -> kw_task_info {
        let facts = self.access.task_facts(task);
        let values = |side, count| {
            self.arena.ids((0..count).map(|index| self.number(ValueId { task, side, index })))
        };
        kw_task_info {
            size: size_of::<kw_task_info>(),
            operation: self.arena.text(facts.operation),
            attributes: self.arena.attributes(facts.attributes),
            inputs: values(Side::Input, facts.inputs),
            results: values(Side::Result, facts.results),
            first_part: facts.parts.start,
            part_count: facts.parts.len(),
            depth: facts.depth,
        }
    }

    fn value_info(&self, id: ValueId) -> kw_value_info {
        let facts = self.access.value_facts(id);
        kw_value_info {
            size: size_of::<kw_value_info>(),
            task: id.task,
            index: id.index,
            flags: flag(id.side == Side::Result, KW_VALUE_RESULT)
                | flag(facts.constant, KW_VALUE_CONSTANT)
                | flag(facts.layout.is_dense(), KW_VALUE_DENSE),
            type_: self.arena.tensor_type(facts.dtype, facts.layout.shape()),
            strides: self.arena.all(facts.layout.strides().iter().copied()).as_ptr(),
            offset: facts.layout.offset(),
            alignment: facts.alignment,
            literal: self.arena.datum(facts.literal.map(Attribute::Number).as_ref()),
        }
    }

    fn fusion_info(&self, fusion: &Fusion<'_>) -> kw_fusion {
        let tasks = |roles: &[Role]| {
            self.arena.ids(Vec::from_iter(
                roles.iter().flat_map(|&role| fusion.tasks_in(role)).map(Task::id),
            ))
        };
        let values =
            |values: &[Value<'_>]| self.arena.ids(values.iter().map(|it| self.number(it.id())));
        let lists = [
            fusion.inputs(&[Role::Load, Role::Core]),
            fusion.inputs(&[Role::Store]),
            fusion.outputs(),
        ];
        kw_fusion {
            size: size_of::<kw_fusion>(),
            tasks: tasks(&[Role::Core, Role::Load, Role::Store]),
            operands: values(&lists.concat()),
            loads: tasks(&[Role::Load]),
            stores: tasks(&[Role::Store]),
            load_inputs: values(&lists[0]),
            store_inputs: values(&lists[1]),
            outputs: values(&lists[2]),
        }
    }

    unsafe fn read_offer(&self, offer: *const kw_offer) -> Result<OfferParts> {
        // SAFETY: the offer is as the header says.
        unsafe {
            let offer = read(offer)?;
            let candidate = |candidate: kw_candidate| {
                Ok(CandidateParts {
                    label: text(candidate.label, "a candidate's label")?,
                    config: bytes(candidate.config, "a configuration")?.to_vec(),
                    rank: candidate.rank,
                    compile_cost: seconds(candidate.compile_seconds)?,
                    capturable: candidate.flags
                        & (KW_CANDIDATE_NOT_CAPTURABLE | KW_CANDIDATE_ON_HOST)
                        == 0,
                    on_host: candidate.flags & KW_CANDIDATE_ON_HOST != 0,
                    long_shot: candidate.flags & KW_CANDIDATE_LONG_SHOT != 0,
                    slow_to_prepare: candidate.flags & KW_CANDIDATE_SLOW_TO_PREPARE != 0,
                })
            };
            let candidates = read_all(offer.candidates, offer.candidate_count)?;
            if offer.tasks.count == 0 {
                return Err(malformed("an offer has no task"));
            }
            Ok(OfferParts {
                tasks: self.tasks(offer.tasks)?,
                operands: self.values(offer.operands)?,
                in_place: self.values(offer.in_place)?,
                candidates: candidates.into_iter().map(candidate).collect::<Result<_>>()?,
                last_resort: offer.flags & KW_OFFER_LAST_RESORT != 0,
            })
        }
    }
}

pub(super) fn seconds(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| malformed(format!("{seconds} s is no time")))
}

/// Serves a call whose failure voids the plugin's offers.
unsafe fn strictly(graph: *mut kw_graph, call: impl FnOnce(&Graph<'_>) -> Result<()>) -> kw_status {
    serve(|| {
        // SAFETY: the handle is from `Graph::handle`, and within its call.
        let graph: &Graph<'_> = unsafe { behind(graph, "graph") }?;
        call(graph).inspect_err(|error| _ = graph.mistake.borrow_mut().get_or_insert(error.clone()))
    })
}

/// Defines the calls that have no status: each gives its answer, or after a mistake its default.
macro_rules! questions {
    ($(fn $name:ident($graph:ident $(, $argument:ident: $ty:ty)*) -> $answer:ty, or $default:expr; $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name(graph: *mut kw_graph $(, $argument: $ty)*) -> $answer {
            let mut answer = $default;
            let ask = |$graph: &Graph<'_>| {
                answer = $body;
                Ok(())
            };
            // SAFETY: the handle is as the header says.
            unsafe { strictly(graph, ask) };
            answer
        }
    )*};
}

questions! {
    fn task_count(graph) -> usize, or 0; {
        graph.access.task_count()
    }
    fn task(graph, task: kw_task) -> *const kw_task_info, or null(); {
        graph.arena.one(graph.task_info(graph.task(task)?))
    }
    fn value(graph, value: kw_value) -> *const kw_value_info, or null(); {
        graph.arena.one(graph.value_info(graph.value(value)?))
    }
    fn predecessors(graph, task: kw_task) -> kw_ids, or NO_IDS; {
        graph.arena.ids(graph.access.earlier_tasks(graph.task(task)?))
    }
    fn is_pure_map(graph, task: kw_task) -> c_int, or 0; {
        graph.access.is_pure_map(graph.task(task)?).into()
    }
    fn producer(graph, input: kw_value) -> kw_value, or NO_VALUE; {
        graph.access.producer(graph.value(input)?).map_or(NO_VALUE, |id| graph.number(id))
    }
    fn sole_use(graph, result: kw_value) -> kw_value, or NO_VALUE; {
        graph.access.sole_use(graph.value(result)?).map_or(NO_VALUE, |id| graph.number(id))
    }
    fn uses(graph, result: kw_value) -> kw_ids, or NO_IDS; {
        let uses = graph.access.uses(graph.value(result)?);
        graph.arena.ids(uses.into_iter().map(|id| graph.number(id)))
    }
    fn is_observed(graph, result: kw_value) -> c_int, or 0; {
        graph.access.is_observed(graph.value(result)?).into()
    }
    fn may_overlap(graph, a: kw_value, b: kw_value) -> c_int, or 0; {
        graph.access.may_overlap(graph.value(a)?, graph.value(b)?).into()
    }
    fn coincide(graph, a: kw_value, b: kw_value) -> c_int, or 0; {
        graph.access.coincide(graph.value(a)?, graph.value(b)?).into()
    }
}

/// A plugin may try for a function and do without it, so failing here voids nothing.
pub(super) unsafe extern "C" fn device_function(
    graph: *mut kw_graph,
    function: *const kw_function,
    printed: *mut *const c_char,
) -> kw_status {
    // SAFETY: the arguments are as the header says.
    serve(|| unsafe {
        let (graph, function): (&Graph<'_>, _) = (behind(graph, "graph")?, read(function)?);
        let typed = |first, count| -> Result<_> {
            let one = |it: &kw_parameter| Ok((graph.value(it.value)?, DType::from_code(it.dtype)?));
            slice(first, count, "parameters")?.iter().map(one).collect()
        };
        let source = graph.access.device_function(&FunctionParts {
            name: &text(function.name, "a function's name")?,
            tasks: graph.tasks(function.tasks)?,
            parameters: typed(function.parameters, function.parameter_count)?,
            results: typed(function.results, function.result_count)?,
            through_views: false,
        })?;
        give(printed, graph.arena.text(&source))
    })
}

pub(super) unsafe extern "C" fn grow(
    graph: *mut kw_graph,
    core: kw_task,
    policy: *const kw_policy,
    fusion: *mut *const kw_fusion,
) -> kw_status {
    // SAFETY: the arguments are as the header says.
    unsafe {
        strictly(graph, |graph| {
            let (view, kw_policy { most_tasks, flags, context, takes, .. }) =
                (GraphView::new(graph.access), read(policy)?);
            let waits = if flags & KW_POLICY_WAITS == 0 { Waits::Never } else { Waits::Beside };
            let in_place =
                if flags & KW_POLICY_IN_PLACE == 0 { InPlace::Never } else { InPlace::Inputs };
            let policy = Policy::new(most_tasks).waits(waits).in_place(in_place);
            let grown =
                Fusion::new([view.task(graph.task(core)?)]).grow(policy, |_, task, role| {
                    let role = if role == Role::Load { KW_ROLE_LOAD } else { KW_ROLE_STORE };
                    view.is_pure_map(task)
                        && takes.is_none_or(|takes| takes(context, task.id(), role) != 0)
                });
            give(fusion, graph.arena.one(graph.fusion_info(&grown)))
        })
    }
}

pub(super) unsafe extern "C" fn offer(graph: *mut kw_graph, offer: *const kw_offer) -> kw_status {
    // SAFETY: the arguments are as the header says.
    unsafe {
        strictly(graph, |graph| {
            graph.read_offer(offer).map(|offer| graph.answers.borrow_mut().offers.push(offer))
        })
    }
}

pub(super) unsafe extern "C" fn decline(
    graph: *mut kw_graph,
    task: kw_task,
    reason: *const c_char,
) -> kw_status {
    // SAFETY: the arguments are as the header says.
    unsafe {
        strictly(graph, |graph| {
            let declined = (graph.task(task)?, text(reason, "the reason for declining")?);
            graph.answers.borrow_mut().declined.push(declined);
            Ok(())
        })
    }
}
