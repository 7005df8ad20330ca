//! Goes through a graph for the sets of tasks that are worth an offer.

use std::collections::{BTreeMap, HashMap, HashSet};

use kernweave_provider::network::Convolution;
use kernweave_provider::{DType, GraphView, Offers, Target, Task};

use super::growth::{Epilogue, Reach};
use super::sum::Sum;
use super::{FusedMatch, Product, Prologue};

/// Their tensor maps and pointers must fit in a kernel's arguments.
const MAX_SIBLINGS: usize = 32;

/// Whose kernels the matches are for.
#[derive(Clone, Copy, PartialEq)]
enum Taker {
    /// They read each side from memory as it is.
    AnyProvider,
    /// They also take prologues, paired columns, spans, sums, chains, f64 and grouped products.
    Jit { computes_left: bool },
}

impl<'g> FusedMatch<'g> {
    /// Every match: each product alone, with its element-wise epilogue, and with the reductions or the
    /// views after that; then two products that meet in a gate; then sets of siblings. A product that has
    /// no match is declined in `offers`.
    pub fn all(graph: GraphView<'g>, offers: &mut Offers) -> Vec<Self> {
        Self::search(graph, offers, Taker::AnyProvider)
    }

    pub(crate) fn for_the_jit(
        graph: GraphView<'g>,
        target: &Target,
        offers: &mut Offers,
    ) -> Vec<Self> {
        // A computed load has its sizes compiled in, and a left side's rows are the likeliest to change.
        let mut matches =
            Self::search(graph, offers, Taker::Jit { computes_left: !target.has_free_sizes() });
        if target.has_free_sizes() {
            matches.iter_mut().for_each(Self::free_sizes);
        }
        matches
    }

    /// Each convolution alone and with its element-wise epilogue, as products that only the JIT knows
    /// how to read.
    pub(crate) fn convolutions(
        graph: GraphView<'g>,
        offers: &mut Offers,
    ) -> Vec<(Convolution, Self)> {
        let mut matches = Vec::new();
        for (task, convolution) in graph.tasks().filter_map(|it| Some((it, Convolution::of(it)?))) {
            let grown =
                [Reach::Independent, Reach::Waiting].map(|it| Epilogue::grown(graph, &[task], it));
            let superseded = grown[0].len() > 0;
            let mut epilogues = vec![Epilogue::bare(&[task])];
            epilogues.extend(grown);
            epilogues.dedup_by_key(|epilogue| epilogue.len());
            for epilogue in epilogues {
                match (Self::new(graph, &epilogue), epilogue.len() == 0) {
                    (Ok(found), is_bare) => {
                        matches.push((
                            convolution.clone(),
                            Self { superseded: superseded && is_bare, ..found },
                        ));
                    }
                    (Err(reason), true) => offers.decline(task, reason),
                    (Err(_), false) => {}
                }
            }
        }
        matches
    }

    fn search(graph: GraphView<'g>, offers: &mut Offers, taker: Taker) -> Vec<Self> {
        let is_product = |task: &Task<'g>| {
            task.operation() == "matmul"
                || (taker != Taker::AnyProvider && task.operation() == "grouped_matmul")
        };
        let variants = |found: Self| {
            let others = match taker {
                Taker::Jit { computes_left } => found.with_prologues(graph, computes_left),
                Taker::AnyProvider => Vec::new(),
            };
            [found].into_iter().chain(others)
        };
        let (mut matches, mut singles) = (Vec::new(), Vec::new());
        for product in graph.tasks().filter(is_product) {
            match Self::new(graph, &Epilogue::bare(&[product])) {
                Ok(bare) if taker == Taker::AnyProvider && bare.gemm.sum_type == DType::F64 => {
                    offers.decline(product, "it sums in f64, and this kind of kernel in f32 or i32")
                }
                Ok(bare) => {
                    let epilogue = Epilogue::grown(graph, &[product], Reach::Independent);
                    matches
                        .extend((epilogue.len() > 0).then_some(Self { superseded: true, ..bare }));
                    singles.push(epilogue);
                }
                Err(reason) => offers.decline(product, reason),
            }
        }
        let gates = gates(graph, &singles);
        let mut alike = HashMap::<_, Vec<usize>>::new();
        for epilogue in singles.iter().chain(&gates) {
            for found in Self::new(graph, epilogue).into_iter().flat_map(variants) {
                // Products of one depth cannot depend on one another.
                let key = (epilogue.products[0].depth(), found.gemm.clone());
                alike
                    .entry(key)
                    .or_default()
                    .extend(found.gemm.groups.is_none().then_some(matches.len()));
                matches.push(found);
            }
            let longer = longer_epilogues(graph, epilogue, taker).into_iter();
            matches.extend(longer.flat_map(|it| Self::new(graph, &it)).flat_map(variants));
        }
        if taker != Taker::AnyProvider {
            matches.extend(Self::chains(&matches));
            matches.extend(
                graph.tasks().filter_map(Sum::of).flat_map(|sum| Self::summed(graph, &sum, taker)),
            );
        }
        let mut families: Vec<_> = alike.into_values().collect();
        families.sort();
        let sets = families.iter().flat_map(|family| family.chunks(MAX_SIBLINGS));
        let joined = |set: &[usize]| set.iter().map(|&nth| matches[nth].clone()).reduce(Self::join);
        let sets: Vec<_> = sets.filter(|set| set.len() > 1).filter_map(joined).collect();
        matches.extend(sets);
        matches
    }

    /// The longest chains that the `matches` make, each with every epilogue of its last product.
    fn chains(matches: &[Self]) -> Vec<Self> {
        let mut by_product = BTreeMap::<_, Vec<_>>::new();
        for found in matches
            .iter()
            .filter(|it| !it.superseded && it.gemm.prologues == [Prologue::None, Prologue::None])
        {
            by_product.entry(found.product()).or_default().push(found);
        }
        // For each product: the chain that ends in its left side.
        let (mut before, mut chains) = (HashMap::<Task<'g>, Self>::new(), Vec::new());
        for (product, own) in by_product {
            let earlier = before.remove(&product);
            let longer = Vec::from_iter(
                earlier.iter().flat_map(|first| own.iter().filter_map(|it| first.chained(it))),
            );
            if longer.is_empty() {
                chains.extend(earlier.filter(|it| !it.gemm.links.is_empty()));
            }
            let starts =
                if longer.is_empty() { own.into_iter().cloned().collect() } else { longer };
            for found in starts {
                match found
                    .feeds()
                    .filter(|next| next.operation() == "matmul" && !before.contains_key(next))
                {
                    Some(next) => _ = before.insert(next, found),
                    None => chains.extend((!found.gemm.links.is_empty()).then_some(found)),
                }
            }
        }
        chains
    }

    fn summed(graph: GraphView<'g>, sum: &Sum<'g>, taker: Taker) -> Vec<Self> {
        let shortest = Epilogue::grown(graph, &sum.products, Reach::Independent);
        let longer = longer_epilogues(graph, &shortest, taker);
        longer
            .iter()
            .chain([&shortest])
            .filter_map(|it| sum.merge(Self::new(graph, it).ok()?))
            .collect()
    }
}

/// Those that take more than one whose reach is `Independent`.
fn longer_epilogues<'g>(
    graph: GraphView<'g>,
    epilogue: &Epilogue<'g>,
    taker: Taker,
) -> Vec<Epilogue<'g>> {
    if epilogue.fusion.frontier().is_empty() {
        return Vec::new();
    }
    let [waiting, reduced] = [Reach::Waiting, Reach::Reductions]
        .map(|reach| Epilogue::grown(graph, &epilogue.products, reach));
    let viewed = waiting.viewed(graph, taker != Taker::AnyProvider);
    let spanning =
        (taker != Taker::AnyProvider).then(|| Epilogue::spanning(graph, &epilogue.products));
    let spanning = spanning.flatten().filter(|it| it.len() > reduced.len());
    let reduced = (reduced.len() > waiting.len()).then_some(reduced);
    let waiting = (waiting.len() > epilogue.len()).then_some(waiting);
    [waiting, reduced].into_iter().flatten().chain(viewed).chain(spanning).collect()
}

/// The pairs of products that share their left operand, and whose epilogues stop at the same task.
fn gates<'g>(graph: GraphView<'g>, singles: &[Epilogue<'g>]) -> Vec<Epilogue<'g>> {
    let (mut waiting, mut paired, mut gates) = (HashMap::new(), HashSet::new(), Vec::new());
    for single in singles {
        let ours = single.products[0];
        let is_twin = |theirs: &Task<'g>| {
            let is_shared =
                |nth: usize| nth == 1 || theirs.inputs()[nth].coincides(ours.inputs()[nth]);
            theirs.depth() == ours.depth()
                && theirs.operation() == ours.operation()
                && (0..ours.inputs().len()).all(is_shared)
                && theirs.results()[0].layout().shape() == ours.results()[0].layout().shape()
                && Product::of(*theirs) == Product::of(ours)
        };
        let gate = single.fusion.frontier().iter().find_map(|&meeting| {
            let theirs = waiting
                .insert(meeting, ours)
                .filter(|theirs| is_twin(theirs) && !paired.contains(theirs))?;
            let joint = Epilogue::grown(graph, &[theirs, ours], Reach::Independent);
            joint.fusion.role(meeting).map(|_| joint)
        });
        paired.extend(gate.iter().flat_map(|gate| gate.products.clone()));
        gates.extend(gate);
    }
    gates
}
