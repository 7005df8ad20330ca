//! Named sizes, their bounds, and the samples of them that compiling looks at.

use std::fmt;
use std::ops::{Index, RangeInclusive};
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Serialize, Serializer};
use smallvec::SmallVec;

use crate::unknown_name;

/// Each range is twice as long as the one before, unless that would make more than these.
const MOST_RANGES: usize = 13;

/// A value for each of a plan's free sizes. `sizes["rows"]` gives one, and panics on an unknown name.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sizes {
    names: Arc<[String]>,
    pub(super) values: SmallVec<[usize; 2]>,
}

impl Sizes {
    /// The size of this name, if there is one.
    pub fn get(&self, name: &str) -> Option<usize> {
        self.position(name).ok().map(|nth| self.values[nth])
    }

    /// Each name with its size, in the order in which they were declared.
    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.names.iter().map(String::as_str).zip(self.values.iter().copied())
    }

    /// Whether there are none, as in a plan whose sizes are fixed.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The same, but for those that are `changed`.
    #[must_use]
    pub fn changed<'a>(&self, changed: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut sizes = self.clone();
        for (name, size) in changed {
            self.position(name).into_iter().for_each(|nth| sizes.values[nth] = size);
        }
        sizes
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        let names = self.names.iter().map(String::as_str);
        names
            .clone()
            .position(|it| it == name)
            .ok_or_else(|| unknown_name("free size", name, names))
    }

    pub(super) fn name(&self, nth: usize) -> &str {
        &self.names[nth]
    }

    /// Ranges go by this, since a product's rows are as a rule all the sizes multiplied.
    pub(crate) fn product(&self) -> usize {
        self.values.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    pub(super) fn with(&self, values: impl IntoIterator<Item = usize>) -> Self {
        Self { names: self.names.clone(), values: values.into_iter().collect() }
    }
}

/// Names with their sizes, to build a graph at those by the closure that a plan takes.
impl<'a> FromIterator<(&'a str, usize)> for Sizes {
    fn from_iter<I: IntoIterator<Item = (&'a str, usize)>>(sizes: I) -> Self {
        let owned = sizes.into_iter().map(|(name, size)| (name.to_owned(), size));
        let (names, values): (Vec<_>, _) = owned.unzip();
        Self { names: names.into(), values }
    }
}

impl Index<&str> for Sizes {
    type Output = usize;

    #[track_caller]
    fn index(&self, name: &str) -> &usize {
        match self.position(name) {
            Ok(nth) => &self.values[nth],
            Err(error) => panic!("{}", error.one_line()),
        }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.iter().map(|(name, size)| format!("{name}={size}"));
        f.write_str(&Vec::from_iter(each).join(", "))
    }
}

impl fmt::Debug for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Sizes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[derive(Clone, Hash)]
pub(super) struct Bounds {
    pub least: Sizes,
    pub most: Sizes,
    /// The only sizes that occur, where those are few. They are one range.
    pub listed: Option<Vec<Sizes>>,
}

impl Bounds {
    pub fn new(declared: &[(&str, RangeInclusive<usize>)]) -> Result<Self> {
        let refuse =
            |problem: String, help| Err(Error::new(ErrorKind::Argument, problem).with_help(help));
        for (nth, (name, bounds)) in declared.iter().enumerate() {
            if declared[..nth].iter().any(|(earlier, _)| earlier == name) {
                return refuse(format!("two free sizes are called `{name}`"), "declare each once");
            }
            if bounds.is_empty() {
                let problem = format!("no size lies in {bounds:?}, the bounds of `{name}`");
                return refuse(problem, "give the least first");
            }
        }
        let least = Sizes::from_iter(declared.iter().map(|(name, it)| (*name, *it.start())));
        Ok(Self { most: least.with(declared.iter().map(|it| *it.1.end())), least, listed: None })
    }

    /// For one size, which takes only these `values`.
    pub fn listed(name: &str, values: &[usize]) -> Result<Self> {
        let [least, most] = [values.iter().min(), values.iter().max()].map(|it| *it.unwrap_or(&0));
        let bounds = Self::new(&[(name, least..=most)])?;
        let listed = Some(values.iter().map(|&value| bounds.most.with([value])).collect());
        Ok(Self { listed, ..bounds })
    }

    pub fn admits(&self, sizes: &Sizes) -> bool {
        self.each().zip(&sizes.values).all(|(bounds, size)| bounds.contains(size))
            && self.listed.as_ref().is_none_or(|listed| listed.contains(sizes))
    }

    pub fn of(&self, nth: usize) -> RangeInclusive<usize> {
        self.least.values[nth]..=self.most.values[nth]
    }

    pub fn each(&self) -> impl Iterator<Item = RangeInclusive<usize>> + Clone {
        (0..self.least.values.len()).map(|nth| self.of(nth))
    }

    /// The greatest sizes of each range, rising. All the sizes grow together, by powers of two.
    pub fn range_tops(&self) -> Vec<Sizes> {
        let doublings = |it: &RangeInclusive<usize>| {
            (*it.end().max(&1) as f64 / *it.start().max(&1) as f64).log2()
        };
        let all: f64 = self.each().map(|it| doublings(&it)).sum();
        let most_ranges = if self.listed.is_some() { 1 } else { MOST_RANGES };
        let steps = (all.ceil() as usize).min(most_ranges - 1);
        let top = |step: usize| {
            self.most.with(self.each().map(|it| {
                let power = (*it.start().max(&1) as f64).log2()
                    + doublings(&it) * step as f64 / steps as f64;
                (power.round().exp2() as usize).clamp(*it.start(), *it.end())
            }))
        };
        let mut tops = Vec::from_iter((0..steps).map(top).chain([self.most.clone()]));
        tops.dedup();
        tops
    }

    /// Just below `top`, where nothing divides evenly, as is so at most sizes.
    pub fn ragged(&self, top: &Sizes) -> Sizes {
        let sizes = top.values.iter().zip(&self.least.values);
        top.with(
            sizes.map(|(&top, &least)| if top >= 8 && top > least { (top - 1) | 1 } else { top }),
        )
    }

    /// Three others, `step` apart, if there is room for them.
    pub fn neighbours(&self, sizes: &Sizes, step: usize) -> Option<[Sizes; 3]> {
        let moved = |times: usize| {
            sizes.with(sizes.values.iter().zip(self.each()).map(|(&size, bounds)| match () {
                _ if size - bounds.start() >= 3 * step => size - times * step,
                _ if bounds.end() - size >= 3 * step => size + times * step,
                _ => size,
            }))
        };
        Some([1, 2, 3].map(moved)).filter(|moved| moved[0] != *sizes)
    }

    pub fn combinations(&self) -> usize {
        self.listed.as_ref().map_or_else(|| self.spans().fold(1, usize::saturating_mul), Vec::len)
    }

    fn spans(&self) -> impl Iterator<Item = usize> {
        self.each().map(|it| (it.end() - it.start()).saturating_add(1))
    }

    pub fn all(&self) -> Vec<Sizes> {
        let combination = |mut nth: usize| {
            let digit = |(span, least): (usize, &usize)| {
                let digit = nth % span;
                nth /= span;
                least + digit
            };
            self.least.with(self.spans().zip(&self.least.values).map(digit))
        };
        self.listed.clone().unwrap_or_else(|| (0..self.combinations()).map(combination).collect())
    }

    /// Up to `count` of the combinations. Small sizes, round ones and those next to a power of two have
    /// the most kernels of their own, so they come up most.
    pub fn sample(&self, count: usize) -> Vec<Sizes> {
        if let Some(listed) = &self.listed {
            return listed.clone();
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut draw = |bounds: RangeInclusive<usize>| {
            let (least, most) = bounds.into_inner();
            let power = 1_usize << random.random_range(0..=most.max(1).ilog2());
            let reach = if random.random() { most } else { least.saturating_add(power).min(most) };
            let size = random.random_range(least..=reach);
            let drawn = match random.random_range(0..8) {
                0 => power.saturating_add(random.random_range(0..8)).saturating_sub(5),
                1..=3 => size & (usize::MAX << random.random::<u32>().trailing_zeros()),
                _ => size,
            };
            drawn.clamp(least, most)
        };
        let drawn =
            std::iter::repeat_with(|| self.least.with(self.each().map(&mut draw))).take(8 * count);
        let mut seen = std::collections::HashSet::new();
        let sample = self.range_tops().into_iter().chain([self.least.clone()]).chain(drawn);
        sample.filter(|sizes| seen.insert(sizes.clone())).take(count).collect()
    }
}
