//! How the shapes of a plan's inputs follow its free sizes, and so what sizes some data has.

use kernweave_provider::{Error, ErrorKind, Result};

use super::sizes::{Bounds, Sizes};
use crate::plan::ports::Interface;

const WIDEN: &str = "compile the plan with wider bounds, or split the data";

/// The length of an axis.
#[derive(Clone, Copy)]
enum Extent {
    Fixed(usize),
    /// So many `times` one of the sizes, `plus` some, or else zero.
    Linear {
        size: usize,
        times: i128,
        plus: i128,
    },
    /// Only the graph can tell.
    Other,
}

/// What is known of an input.
#[derive(Clone, Copy)]
pub(in crate::plan) enum Given<'a> {
    Shape(&'a [usize]),
    Len(usize),
}

/// A size, and what has given it.
pub(super) type Known = Option<(usize, String)>;

/// By port.
pub(super) struct Shapes(Vec<Shape>);

struct Shape {
    /// There are none if its rank varies.
    extents: Option<Vec<Extent>>,
    most_elements: usize,
}

impl Shapes {
    /// Some of the `samples` differ in one size alone.
    pub fn fit(samples: &[(Sizes, Interface)]) -> Self {
        let extents = |port: usize| {
            let shapes = Vec::from_iter(
                samples.iter().map(|(sizes, it)| (sizes, it.ports[port].ty.shape())),
            );
            let rank = shapes[0].1.len();
            let along =
                |axis| Vec::from_iter(shapes.iter().map(|&(sizes, shape)| (sizes, shape[axis])));
            let has_one_rank = shapes.iter().all(|(_, shape)| shape.len() == rank);
            let lens = shapes.iter().map(|(_, shape)| shape.iter().product());
            Shape {
                extents: has_one_rank
                    .then(|| (0..rank).map(|axis| Extent::fit(&along(axis))).collect()),
                most_elements: lens.max().unwrap_or(0),
            }
        };
        Self((0..samples[0].1.ports.len()).map(extents).collect())
    }

    /// Adds to the `known` sizes what the `inputs` tell. Each comes with its port and its name.
    pub fn solve(
        &self,
        inputs: &[(usize, &str, Given<'_>)],
        bounds: &Bounds,
        known: &mut [Known],
    ) -> Result<()> {
        let mut solver = Solver { bounds, known, guesses: false, has_waited: false };
        self.consult(inputs, &mut solver)?;
        solver.guesses = true;
        if solver.has_waited { self.consult(inputs, &mut solver) } else { Ok(()) }
    }

    fn consult(&self, inputs: &[(usize, &str, Given<'_>)], solver: &mut Solver<'_>) -> Result<()> {
        // An input of two sizes tells one, once another input has told the other.
        for _ in 0..solver.known.len().max(1) {
            for &(port, name, given) in inputs {
                let Shape { extents, most_elements } = &self.0[port];
                match (extents, given) {
                    (Some(extents), Given::Shape(shape)) => {
                        solver.by_shape(name, extents, shape)?
                    }
                    (Some(extents), Given::Len(len)) => solver.by_len(name, extents, len)?,
                    (None, _) => {}
                }
                if let Given::Len(len) = given
                    && len > *most_elements
                {
                    let problem = format!(
                        "`{name}` has at most {most_elements} elements, and the data has {len}"
                    );
                    return Err(Error::new(ErrorKind::Shape, problem).with_help(WIDEN));
                }
            }
        }
        Ok(())
    }
}

impl Extent {
    fn fit(samples: &[(&Sizes, usize)]) -> Self {
        let &(first, extent) = samples.iter().max_by_key(|it| it.1).expect("there are samples");
        let others = samples.iter().filter(|it| it.1 != extent);
        let Some(&(other, different)) = others.max_by_key(|it| it.1) else {
            return Self::Fixed(extent);
        };
        let linear = |size: usize| {
            let run = other.values[size] as i128 - first.values[size] as i128;
            let times =
                (different as i128 - extent as i128).checked_div(run).filter(|&it| it > 0)?;
            let line = Self::Linear {
                size,
                times,
                plus: extent as i128 - times * first.values[size] as i128,
            };
            let holds = |&(sizes, extent): &(&Sizes, usize)| {
                line.at(|nth| sizes.values[nth]) == extent as i128
            };
            samples.iter().all(holds).then_some(line)
        };
        (0..first.values.len()).find_map(linear).unwrap_or(Self::Other)
    }

    fn at(self, value_of: impl Fn(usize) -> usize) -> i128 {
        match self {
            Self::Fixed(extent) => extent as i128,
            Self::Linear { size, times, plus } => (times * value_of(size) as i128 + plus).max(0),
            Self::Other => unreachable!("it is checked against the graph instead"),
        }
    }

    fn size(self) -> Option<usize> {
        if let Self::Linear { size, .. } = self { Some(size) } else { None }
    }

    fn describe(self, names: &Sizes) -> String {
        match self {
            Self::Fixed(extent) => extent.to_string(),
            Self::Linear { size, times, plus } => {
                let times = if times == 1 { String::new() } else { format!("{times}·") };
                let plus = if plus == 0 { String::new() } else { format!("{plus:+}") };
                format!("{times}{}{plus}", names.name(size))
            }
            Self::Other => "?".to_owned(),
        }
    }
}

struct Solver<'a> {
    bounds: &'a Bounds,
    known: &'a mut [Known],
    /// Whether an empty input stands for the least size. It first waits for the others to tell it.
    guesses: bool,
    has_waited: bool,
}

impl Solver<'_> {
    fn by_shape(&mut self, name: &str, extents: &[Extent], shape: &[usize]) -> Result<()> {
        let misfit = self.misfit(name, extents);
        let misfit = || misfit(format!("the buffer is {shape:?}"));
        if shape.len() != extents.len() {
            return Err(misfit());
        }
        for (&extent, &given) in extents.iter().zip(shape) {
            match extent {
                Extent::Fixed(extent) if extent != given => return Err(misfit()),
                Extent::Linear { size, .. }
                    if given == 0 && extent.at(|_| *self.bounds.of(size).start()) == 0 =>
                {
                    let fits = self.known[size].as_ref().map(|it| extent.at(|_| it.0) == 0);
                    self.learn_from_empty(size, fits, name)?;
                }
                Extent::Linear { size, times, plus } => {
                    let rest = given as i128 - plus;
                    if rest < 0 || rest % times != 0 {
                        return Err(misfit());
                    }
                    self.learn(size, (rest / times) as usize, name)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn by_len(&mut self, name: &str, extents: &[Extent], len: usize) -> Result<()> {
        let unfit = |solver: &Self| {
            solver.misfit(name, extents)(format!("no size gives it the data's {len} elements"))
        };
        if extents.iter().all(|it| matches!(it, Extent::Fixed(_))) {
            let own: i128 = extents.iter().map(|it| it.at(|_| 0)).product();
            let misfit = || self.misfit(name, extents)(format!("the data has {len} elements"));
            return if own == len as i128 { Ok(()) } else { Err(misfit()) };
        }
        let mut sizes = Vec::from_iter(extents.iter().filter_map(|it| it.size()));
        sizes.sort_unstable();
        sizes.dedup();
        if sizes.len() > 1 {
            sizes.retain(|&size| self.known[size].is_none());
        }
        let (&[size], false) = (&sizes[..], extents.iter().any(|it| matches!(it, Extent::Other)))
        else {
            return Ok(());
        };
        let len_at = |value: usize| {
            let of = |nth: usize| {
                if nth == size { value } else { self.known[nth].as_ref().map_or(0, |it| it.0) }
            };
            extents.iter().fold(1, |len: i128, extent| len.saturating_mul(extent.at(of)))
        };
        let (mut least, mut most) = (0, isize::MAX as usize);
        if len_at(most) == 0 {
            return Ok(());
        }
        if len == 0 && len_at(*self.bounds.of(size).start()) == 0 {
            let fits = self.known[size].as_ref().map(|it| len_at(it.0) == 0);
            return self.learn_from_empty(size, fits, name);
        }
        while least < most {
            let middle = least.midpoint(most);
            if len_at(middle) < len as i128 { least = middle + 1 } else { most = middle }
        }
        if len_at(least) != len as i128 {
            return Err(unfit(self));
        }
        self.learn(size, least, name)
    }

    /// An `input` that is empty at the least `size` may be so at others. `fits` says whether it is at
    /// the one that is known.
    fn learn_from_empty(&mut self, size: usize, fits: Option<bool>, input: &str) -> Result<()> {
        match fits {
            Some(true) => {}
            None if !self.guesses => self.has_waited = true,
            _ => self.learn(size, *self.bounds.of(size).start(), input)?,
        }
        Ok(())
    }

    fn learn(&mut self, size: usize, value: usize, input: &str) -> Result<()> {
        let (name, source) = (self.bounds.least.name(size), || format!("the input `{input}`"));
        match &self.known[size] {
            Some((known, _)) if *known == value => {}
            Some((known, other)) => {
                let problem =
                    format!("`{name}` is {known} by {other}, and {value} by {}", source());
                return Err(Error::new(ErrorKind::Shape, problem)
                    .with_help("give the inputs and `set_size` the same sizes"));
            }
            None => self.known[size] = Some(within(self.bounds, size, value, source())?),
        }
        Ok(())
    }

    fn misfit(&self, name: &str, extents: &[Extent]) -> impl Fn(String) -> Error + use<> {
        let extents = extents.iter().map(|extent| extent.describe(&self.bounds.least));
        let shape = format!("`{name}` is [{}]", Vec::from_iter(extents).join(", "));
        move |but| {
            Error::new(ErrorKind::Shape, format!("{shape}, and {but}"))
                .with_help("give data of that shape")
        }
    }
}

/// The `value` of a `size` and its `source`, if it is within the bounds.
pub(super) fn within(
    bounds: &Bounds,
    size: usize,
    value: usize,
    source: String,
) -> Result<(usize, String)> {
    let (name, allowed) = (bounds.least.name(size), bounds.of(size));
    if allowed.contains(&value) {
        return Ok((value, source));
    }
    let problem = format!("`{name}` is {value} by {source}, and its bounds are {allowed:?}");
    Err(Error::new(ErrorKind::Shape, problem).with_help(WIDEN))
}
