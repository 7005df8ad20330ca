//! The tuner judges every candidate against a reference that is more accurate than it is.

use kernweave::prelude::*;
use kernweave::provider::{
    Call, Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Setup, Target,
};
use kernweave::{ErrorKind, Result};

use super::{assert_within, vector};
use crate::support::*;

cases! {
    CPU: a_provider_whose_sums_drift_loses_even_untimed, the_jit_loses_where_it_is_wrong,
        an_offer_is_checked_on_valid_indices, an_offer_is_never_given_indices_that_are_out_of_range;
    GROUPED: a_prologue_that_stores_nothing_passes;
}

/// Runs one operation on one or two vectors with a plain function.
#[derive(Clone, Copy)]
struct ByHand {
    operation: &'static str,
    /// It is told the lengths of the first and the last input.
    run: unsafe fn(&Call, [usize; 2]),
    /// It also takes the task before.
    with_producer: bool,
}

impl ByHand {
    fn on(self, device: &Device) -> (Device, tempfile::TempDir) {
        let cache = tempfile::tempdir().unwrap();
        (Device::builder().cache(cache.path()).provider(self).open(device.name()).unwrap(), cache)
    }
}

// SAFETY: every test gives it dense vectors of the types that its function reads.
unsafe impl Provider for ByHand {
    fn name(&self) -> &str {
        "by_hand"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of(self.operation) {
            let (mut tasks, mut inputs) = (vec![task], task.inputs());
            if self.with_producer {
                tasks.push(inputs[1].producer().unwrap().task());
                inputs[1] = tasks[1].inputs()[0];
            }
            let lens = [0, inputs.len() - 1].map(|nth| inputs[nth].layout().len());
            let candidate = Candidate::new("loop", &lens)?.rank(100);
            offers.push(
                Offer::new(tasks).operands(inputs).operands(task.results()).candidate(candidate),
            );
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Ready(*self, setup.config()?)))
    }
}

struct Ready(ByHand, [usize; 2]);

impl Prepared for Ready {
    unsafe fn enqueue(&mut self, call: &Call) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (self.0.run)(call, self.1) };
        Ok(())
    }
}

/// # Safety
/// The call has two dense vectors of these types and `lens`.
unsafe fn operands<'c, A, B>(call: &'c Call, lens: [usize; 2]) -> (&'c [A], &'c [B]) {
    // SAFETY: the caller's promise.
    unsafe {
        (
            std::slice::from_raw_parts(call.pointer(0), lens[0]),
            std::slice::from_raw_parts(call.pointer(1), lens[1]),
        )
    }
}

fn reason_against(plan: &Plan, provider: &str) -> String {
    let rivals = plan.explain().tasks.iter().flat_map(|task| &task.rivals);
    rivals
        .filter(|rival| rival.provider == provider)
        .filter_map(|rival| rival.reason.clone())
        .collect()
}

fn a_provider_whose_sums_drift_loses_even_untimed(device: &Device) {
    // SAFETY: the graph multiplies two vectors of `f32`.
    let run = |call: &Call, lens| unsafe {
        let (a, b) = operands::<f32, f32>(call, lens);
        *call.pointer(2) = a.iter().zip(b).fold(0.0_f32, |sum, (a, b)| sum + a * b);
    };
    let (device, _cache) = ByHand { operation: "matmul", run, with_producer: false }.on(device);
    let product = |len: usize, options: Options| {
        let graph = Graph::new();
        // Constants of both signs would hide the drift, and the verdict is kept for any others.
        let weights = constant(
            &device,
            &graph,
            DType::F32,
            &[len],
            &draw(&mut random(0), DType::F32, &[len], 1.0),
        );
        graph.output("y", graph.input("x", DType::F32, [len]).matmul(weights));
        device.compile_with(&graph, &options)
    };
    assert_eq!(
        tasks(&product(4096, Options::new().provider("by_hand")).unwrap()),
        ["by_hand: matmul"]
    );
    for options in [Options::new(), untimed()] {
        let plan = product(30_000, options.clone()).unwrap();
        assert!(
            reason_against(&plan, "by_hand").contains("its long sums drift"),
            "{}",
            plan.explain()
        );
        assert_error(product(30_000, options.provider("by_hand")), ErrorKind::Provider, "drift");
    }
    let cramped = product(40_000, Options::new().memory_limit(1 << 16)).unwrap();
    assert!(
        reason_against(&cramped, "by_hand").contains("cannot be checked"),
        "{}",
        cramped.explain()
    );
}

fn the_jit_loses_where_it_is_wrong(device: &Device) {
    // SAFETY: the graph takes the norm of a vector of `f32`.
    let run = |call: &Call, [len, _]: [usize; 2]| unsafe {
        let (x, _) = operands::<f32, f32>(call, [len, 0]);
        std::thread::sleep(std::time::Duration::from_millis(1));
        *call.pointer(1) = x.iter().map(|&x| f64::from(x * x)).sum::<f64>().sqrt() as f32;
    };
    let (device, _cache) = ByHand { operation: "norm", run, with_producer: false }.on(device);
    let graph = Graph::new();
    // No kernel has the bits for this epilogue, so it shows no fault of the JIT's.
    graph.output("y", (vector(&device, &graph, DType::F32, &[3.0, 4.0]).norm() + 1e6) - 1e6);
    assert_eq!(tasks(&compiled(&device, &graph, &Options::new())), ["jit: norm add sub"]);

    // SAFETY: it only swaps one function of a float for another, as a faulty compiler might.
    let faulty = unsafe { Options::new().compiler_flag("-D__builtin_sqrtf=__builtin_cbrtf") };
    let mut plan = device.compile_with(&graph, &faulty).unwrap();
    assert_eq!(run_for_y(&mut plan), [5.0]);
    assert!(reason_against(&plan, "jit").contains("disagrees"), "{}", plan.explain());
}

/// # Safety
/// The call gathers from a vector of `f32` with `i32` indices.
unsafe fn gather(call: &Call, lens: [usize; 2], position: fn(i32, i32) -> i32) {
    // SAFETY: the caller's promise.
    let (table, indices) = unsafe { operands::<f32, i32>(call, lens) };
    for (nth, &index) in indices.iter().enumerate() {
        // SAFETY: the result has an element for each index.
        unsafe {
            *call.pointer::<f32>(2).add(nth) = table[position(index, lens[0] as i32) as usize]
        };
    }
}

fn an_offer_is_checked_on_valid_indices(device: &Device) {
    let gathered = |run: unsafe fn(&Call, [usize; 2])| {
        let (device, _cache) = ByHand { operation: "gather", run, with_producer: false }.on(device);
        let graph = Graph::new();
        let indices = vector(&device, &graph, DType::I32, &[-1.0; 64]);
        graph.output("y", vector(&device, &graph, DType::F32, &[1.0, 2.0, 3.0]).gather(indices, 0));
        device.compile_with(&graph, &Options::new().provider("by_hand"))
    };
    // SAFETY: the graph has those types.
    let mut right = gathered(|call, lens| unsafe { gather(call, lens, i32::rem_euclid) }).unwrap();
    assert!(right.explain().tasks[0].time_us.is_some(), "{}", right.explain());
    assert_within(&run_for_y(&mut right), 3.0, 0.0, right.explain());
    // SAFETY: as above.
    let wrong = gathered(|call, lens| unsafe { gather(call, lens, |index, _| index.max(0)) });
    assert_error(wrong, ErrorKind::Provider, "disagrees");
}

fn an_offer_is_never_given_indices_that_are_out_of_range(device: &Device) {
    // SAFETY: the graph has those types. It panics on an index past the table's end.
    let run = |call: &Call, lens| unsafe { gather(call, lens, |index, _| index * 100) };
    let (device, _cache) = ByHand { operation: "gather", run, with_producer: true }.on(device);
    let build = |graph: &Graph, len| {
        let indices = graph.input("indices", DType::I32, [len]) * 100;
        graph.output("y", graph.input("table", DType::F32, [3]).gather(indices, 0));
    };
    let graph = Graph::new();
    build(&graph, 8);
    let sized = device.compile_sized(&[("n", 1..=8)], &Options::new(), move |graph, sizes| {
        build(graph, sizes["n"]);
        Ok(())
    });
    for plan in [compiled(&device, &graph, &Options::new()), sized.unwrap()] {
        let (explanation, said) = (plan.explain(), "`by_hand` runs mul, gather unchecked");
        assert!(explanation.to_string().contains(said), "{explanation}");
        assert!(explanation.notes.iter().any(|note| note.contains(said)), "{explanation}");
    }
}

fn a_prologue_that_stores_nothing_passes(device: &Device) {
    let graph = Graph::new();
    let (x, w) = (graph.input("x", DType::F32, [1, 64]), graph.input("w", DType::F32, [64, 32]));
    graph.output("y", x.silu().matmul(w));
    assert_no_candidate_failed(&device.compile(&graph).unwrap());
}
