//! Plans whose sizes change from run to run.

mod family;
mod preparing;
mod shapes;
mod sizes;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use family::Build;
use family::{Family, KEPT_SIZES};
use kernweave_provider::{DType, Error, ErrorKind, Result, TensorType};
use lru::LruCache;
pub(super) use shapes::Given;
use shapes::{Known, within};
use sizes::Bounds;
pub use sizes::Sizes;

use super::ports::{Direction, Ports};
use super::run::Unchecked;
use super::{Plan, Runnable, no_result};
use crate::runtime::buffer::check_dtype;
use crate::{Explanation, Options, Planner, called};

/// What a plan with free sizes has beyond another.
pub(super) struct FreeSizes {
    family: Arc<Family>,
    /// Those that the user has set.
    set: Vec<Known>,
    /// Each has fault words of its own, which a fork does not share.
    runnables: LruCache<Sizes, Arc<Runnable>>,
    pub unchecked: Arc<Unchecked>,
}

impl FreeSizes {
    fn new(family: Arc<Family>, set: Vec<Known>) -> Self {
        Self { family, set, runnables: LruCache::new(KEPT_SIZES), unchecked: Arc::default() }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.family.clone(), self.set.clone())
    }

    /// The type of data for an input, if some sizes can give it that many `bytes`.
    pub fn flat_type(&self, port: usize, dtype: Option<DType>, bytes: usize) -> Result<TensorType> {
        let largest = &self.family.largest.interface.ports[port].ty;
        dtype.map_or(Ok(()), |dtype| check_dtype(largest, dtype))?;
        let len = bytes / largest.dtype().size();
        self.check_alone(port, Given::Len(len)).map(|()| TensorType::new(largest.dtype(), [len]))
    }

    /// Inputs may disagree until all have their new data, so each is first checked by itself.
    pub fn check_alone(&self, port: usize, given: Given<'_>) -> Result<()> {
        let Family { shapes, largest, .. } = &*self.family;
        if self.leaves_it_to_the_graph() {
            return Ok(());
        }
        let input = [(port, &*largest.interface.ports[port].name, given)];
        shapes.solve(&input, self.family.bounds(), &mut vec![None; self.set.len()])
    }

    /// Whether the graph itself says what fits, and not the shapes that were fitted to samples of it.
    /// Where sizes are listed, the samples are all of them.
    fn leaves_it_to_the_graph(&self) -> bool {
        let are_all_set = !self.set.is_empty() && self.set.iter().all(Option::is_some);
        are_all_set && self.family.bounds().listed.is_none()
    }

    fn sizes(&self, ports: &Ports) -> Result<Sizes> {
        let (bounds, mut known) = (self.family.bounds(), self.set.clone());
        if !self.leaves_it_to_the_graph() {
            self.family.shapes.solve(&ports.given(), bounds, &mut known)?;
        }
        let value = |(nth, known): (usize, Known)| match (known, bounds.of(nth)) {
            (Some((value, _)), _) => Ok(value),
            (None, only) if only.start() == only.end() => Ok(*only.start()),
            (None, _) => ports.check_set().and_then(|()| {
                let problem = format!(
                    "the size `{}` does not follow from the inputs",
                    bounds.least.name(nth)
                );
                Err(Error::new(ErrorKind::NotReady, problem).with_help("give it with `set_size`"))
            }),
        };
        let values: Result<Vec<_>> = known.into_iter().enumerate().map(value).collect();
        Ok(bounds.least.with(values?))
    }
}

impl Planner {
    /// As `Device::compile_sized`.
    #[track_caller]
    pub fn compile_sized(
        self: &Arc<Self>,
        sizes: &[(&str, RangeInclusive<usize>)],
        options: &Options,
        build: Box<Build>,
    ) -> Result<Plan> {
        called("compile_sized", || {
            self.plan_of(Family::compile(self, Bounds::new(sizes)?, options, build)?)
        })
    }

    /// For one size, which takes only these `values`. All of them are planned now, and explained together.
    pub(crate) fn compile_listed(
        self: &Arc<Self>,
        name: &str,
        values: &[usize],
        options: &Options,
        build: Box<Build>,
    ) -> Result<(Plan, Explanation)> {
        let bounds = Bounds::listed(name, values)?;
        let family = Family::compile(self, bounds.clone(), options, build)?;
        family.plan_ahead(&bounds)?;
        let explanation = family.explain();
        Ok((self.plan_of(family)?, explanation))
    }

    fn plan_of(&self, family: Family) -> Result<Plan> {
        let (unset, family) = (vec![None; family.bounds().most.values.len()], Arc::new(family));
        let ports = Ports::new(&self.runtime.heap, &family.largest.interface)?;
        Plan::new(family.largest.clone(), ports, Some(FreeSizes::new(family, unset)))
    }
}

impl Plan {
    /// Gives a free size its value for the runs that follow, where the inputs cannot tell it, as when
    /// data of `[batch, length]` is written flat.
    #[track_caller]
    pub fn set_size(&mut self, name: &str, size: usize) -> Result<()> {
        called("set_size", || {
            let nth = self.explain().sizes.position(name)?;
            let free = self.free.as_mut().expect("it has a free size of that name");
            free.set[nth] = Some(within(free.family.bounds(), nth, size, "`set_size`".to_owned())?);
            self.ports.rebound = true;
            Ok(())
        })
    }

    /// Plans the [free sizes](crate::Sizes) now, on every core, so that no run of this plan or its forks
    /// waits for that. Those that are named take only the values `within` their ranges.
    ///
    /// The plans are kept for as long as this one or a fork is, and may take about 1.5 GB of the host's memory.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let plan = device.compile_sized(&[("n", 1..=64)], &Options::new(), |graph, sizes| {
    ///     graph.output("y", graph.input("x", DType::F32, [sizes["n"]]) * 2.0);
    ///     Ok(())
    /// })?;
    /// plan.plan_ahead(&[("n", 1..=16)])?;
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn plan_ahead(&self, within: &[(&str, RangeInclusive<usize>)]) -> Result<()> {
        called("plan_ahead", || {
            let positions = within.iter().map(|(name, _)| self.explain().sizes.position(name));
            let (positions, asked) = (positions.collect::<Result<Vec<_>>>()?, Bounds::new(within)?);
            let Some(FreeSizes { family, .. }) = &self.free else { return Ok(()) };
            let mut bounds = family.bounds().clone();
            for (nth, range) in positions.into_iter().zip(asked.each()) {
                let checked = |size| {
                    shapes::within(family.bounds(), nth, size, "`plan_ahead`".into())
                        .map_err(|error| error.with_help("give a range within the bounds"))
                };
                (bounds.least.values[nth], bounds.most.values[nth]) =
                    (checked(*range.start())?.0, checked(*range.end())?.0);
            }
            family.plan_ahead(&bounds)
        })
    }

    /// Takes on the sizes that the inputs now have, as the next run would, and returns them.
    /// [`shape`](Self::shape), [`output`](Self::output) and [`explain`](Self::explain) are then for those.
    #[track_caller]
    pub fn resize(&mut self) -> Result<&Sizes> {
        called("resize", || self.follow_inputs())?;
        Ok(&self.explain().sizes)
    }

    pub(super) fn follow_inputs(&mut self) -> Result<()> {
        let Some(free) = self.free.as_mut().filter(|_| self.ports.rebound) else { return Ok(()) };
        let sizes = free.sizes(&self.ports)?;
        if sizes != self.runnable.compiled.explanation.sizes {
            let new = || Runnable::new(free.family.at(&sizes)?);
            let runnable = free.runnables.try_get_or_insert_ref(&sizes, new)?.clone();
            self.ports.resize(&runnable.compiled.interface)?;
            self.runnable = runnable;
            self.last_run = Err(no_result("the plan has not run since its sizes changed"));
        }
        self.ports.check_shapes(Direction::In, &sizes)
    }
}
