//! The `--size` arguments: names for the lengths of axes, each with its bounds.

use std::ops::RangeInclusive;

use kernweave::Sizes;

use super::lexer::is_name;
use super::mistake;
use crate::{Error, Result};

const FORM: &str = "write NAME=LEAST..MOST or NAME=N, as in M=1..4096 or M=777";

/// A named size: `M=1..4096` with both ends included, `M=777`, or both of those.
#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    name: String,
    range: Option<RangeInclusive<usize>>,
    value: Option<usize>,
}

impl Size {
    /// Checks each argument, which may hold several with commas between them. A name may have one
    /// range and one value within that.
    pub fn parse_all(arguments: &[impl AsRef<str>]) -> Result<Vec<Self>> {
        let mut sizes = Vec::<Self>::new();
        for argument in arguments.iter().map(AsRef::as_ref) {
            let mut add = |text| {
                let size = Self::parse(text)?;
                match sizes.iter_mut().find(|earlier| earlier.name == size.name) {
                    Some(earlier) => earlier.join(size)?,
                    None => sizes.push(size),
                }
                Ok(())
            };
            let blame = |error: Error| error.within(format!("--size {argument}")).bad_usage();
            argument.split(',').try_for_each(&mut add).map_err(blame)?;
        }
        Ok(sizes)
    }

    /// Each at the value that is asked for, or else at its largest.
    pub(super) fn asked(sizes: &[Self]) -> Sizes {
        let value = |size: &Self| size.value.or(size.range.as_ref().map(|range| *range.end()));
        sizes.iter().filter_map(|size| Some((size.name(), value(size)?))).collect()
    }

    /// What inputs and the pipeline call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has a range and no one value, so that a benchmark goes through the range.
    pub fn is_swept(&self) -> bool {
        self.swept_bounds().is_some()
    }

    /// Its bounds, if a plan is to serve more than one value.
    pub(crate) fn free_bounds(&self) -> Option<RangeInclusive<usize>> {
        self.range.clone().filter(|range| range.start() < range.end())
    }

    /// Its bounds, if it is free and no one value is asked for.
    pub(crate) fn swept_bounds(&self) -> Option<RangeInclusive<usize>> {
        self.free_bounds().filter(|_| self.value.is_none())
    }

    fn parse(text: &str) -> Result<Self> {
        let no_form = || mistake(format!("`{text}` is no NAME=…")).with_help(FORM);
        let (name, given) = text.split_once('=').ok_or_else(no_form)?;
        let name = name.trim().to_owned();
        if !is_name(&name) {
            return Err(mistake(format!("`{name}` cannot be a name")).with_help(FORM));
        }
        let Some((least, most)) = given.split_once("..") else {
            return Ok(Self { name, range: None, value: Some(whole_number(given)?) });
        };
        let least = if least.trim().is_empty() { 1 } else { whole_number(least)? };
        let most = whole_number(most.strip_prefix('=').unwrap_or(most))?;
        if least > most {
            return Err(mistake(format!("no size lies from {least} up to {most}"))
                .with_help(format!("give the least first: {name}={most}..{least}")));
        }
        Ok(Self { name, range: Some(least..=most), value: None })
    }

    fn join(&mut self, other: Self) -> Result<()> {
        let name = &self.name;
        let (range, value) =
            match (self.range.clone().xor(other.range), self.value.xor(other.value)) {
                (Some(range), Some(value)) => (range, value),
                _ => {
                    return Err(mistake(format!("`{name}` is given twice"))
                        .with_help("give it one range, one value, or one of each"));
                }
            };
        if !range.contains(&value) {
            let (least, most) = range.into_inner();
            return Err(mistake(format!("{name}={value} is outside {least}..{most}"))
                .with_help("widen the range, or choose a value within it"));
        }
        (self.range, self.value) = (Some(range), Some(value));
        Ok(())
    }
}

fn whole_number(text: &str) -> Result<usize> {
    let text = text.trim();
    // Attributes hold it as an `i64`.
    let number = text.replace('_', "").parse::<i64>().ok().and_then(|it| it.try_into().ok());
    number.ok_or_else(|| match text {
        "" => mistake("a number is missing").with_help(FORM),
        _ => mistake(format!("`{text}` is no size")).with_help(FORM),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_taken_as_people_write_it() {
        for text in ["M=1..4096", "M=1..=4096", " M = 1 .. 4_096 ", "M=..4096"] {
            let sizes = Size::parse_all(&[text]).unwrap();
            assert_eq!((sizes[0].name(), sizes[0].swept_bounds()), ("M", Some(1..=4096)));
        }
    }

    #[test]
    fn a_value_is_the_one_asked_for_or_else_the_largest() {
        let sizes = Size::parse_all(&["a=7", "b=2..9, c=3", "a=1..8", "d=5..5"]).unwrap();
        assert_eq!(Size::asked(&sizes).to_string(), "a=7, b=9, c=3, d=5");
        let bounds = |of: fn(&Size) -> _| Vec::from_iter(sizes.iter().map(of));
        assert_eq!(bounds(Size::free_bounds), [Some(1..=8), Some(2..=9), None, None]);
        assert_eq!(bounds(Size::swept_bounds), [None, Some(2..=9), None, None]);
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, words) in [
            ("M", "`M` is no NAME="),
            ("1..=8", "`1..` cannot be a name"),
            ("M=1..", "a number is missing"),
            ("M=1-8", "`1-8` is no size"),
            ("M=-1..8", "`-1` is no size"),
            ("M=1..99999999999999999999", "is no size"),
            ("M=8..1", "the least first: M=1..8"),
            ("M=1..8,M=2..9", "given twice"),
            ("M=1,M=2", "given twice"),
            ("M=1..8,M=2,M=3", "given twice"),
            ("M=9,M=1..8", "M=9 is outside 1..8"),
        ] {
            let error = Size::parse_all(&[text]).expect_err(text);
            assert!(error.to_string().contains(words) && error.is_bad_usage(), "{error}");
        }
    }
}
