//! The shape of a random input, such as `8192x1024` or `Mx1024`.

use kernweave::Sizes;

use super::lexer::is_name;
use super::{Size, mistake};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Shape(Vec<Extent>);

#[derive(Clone, Debug, PartialEq)]
enum Extent {
    Fixed(usize),
    Named(String),
}

impl Shape {
    /// A name may hold an `x` too, so only the known `sizes` tell where an axis ends.
    pub fn parse(text: &str, sizes: &[Size]) -> Result<Self> {
        let (mut extents, mut unread) = (Vec::new(), Some(text).filter(|text| !text.is_empty()));
        while let Some(rest) = unread {
            let (extent, len) =
                first_axis(rest, sizes).ok_or_else(|| refusal(text, rest, sizes))?;
            extents.push(extent);
            unread = rest[len..].strip_prefix('x');
        }
        Ok(Self(extents))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|extent| match extent {
            Extent::Fixed(_) => None,
            Extent::Named(name) => Some(name.as_str()),
        })
    }

    pub fn at(&self, values: &Sizes) -> Result<Vec<usize>> {
        let length = |extent: &Extent| match extent {
            Extent::Fixed(length) => Ok(*length),
            Extent::Named(name) => values.get(name).ok_or_else(|| without_size(name)),
        };
        self.0.iter().map(length).collect()
    }
}

/// With the bytes that it takes up.
fn first_axis(text: &str, sizes: &[Size]) -> Option<(Extent, usize)> {
    let is_whole_axis = |name: &&str| {
        text.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('x'))
    };
    match sizes.iter().map(Size::name).filter(is_whole_axis).max_by_key(|name| name.len()) {
        Some(name) => Some((Extent::Named(name.to_owned()), name.len())),
        None => {
            let digits = text.split('x').next()?;
            Some((Extent::Fixed(digits.parse().ok()?), digits.len()))
        }
    }
}

/// For a `shape` whose `rest` starts with no axis.
fn refusal(shape: &str, rest: &str, sizes: &[Size]) -> Error {
    let starts_axis =
        |text: &str| text.starts_with(char::is_uppercase) || first_axis(text, sizes).is_some();
    let end = rest.match_indices('x').map(|(at, _)| at).find(|&at| starts_axis(&rest[at + 1..]));
    match &rest[..end.unwrap_or(rest.len())] {
        name if !is_name(name) => mistake(format!("`{shape}` is no shape"))
            .with_help("put `x` between the sizes, as in 8192x1024 or Mx1024"),
        name if sizes.is_empty() => without_size(name),
        name => {
            let given = Vec::from_iter(sizes.iter().map(Size::name)).join("`, `");
            without_size(name)
                .with_help(format!("--size names only `{given}`; add --size {name}=LEAST..MOST"))
        }
    }
}

fn without_size(name: &str) -> Error {
    mistake(format!("the axis `{name}` has no size"))
        .with_help(format!("write a number, or add --size {name}=LEAST..MOST or --size {name}=N"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(text: &str) -> Result<Vec<usize>> {
        let sizes = Size::parse_all(&["M=2,ma=3,max_len=5,idx=7,x=9"])?;
        Shape::parse(text, &sizes)?.at(&Size::asked(&sizes))
    }

    #[test]
    fn axes_are_numbers_or_names_which_may_hold_an_x() {
        assert_eq!(lengths("").unwrap(), [0; 0]);
        assert_eq!(lengths("8x0x3").unwrap(), [8, 0, 3]);
        assert_eq!(lengths("Mx8xM").unwrap(), [2, 8, 2]);
        assert_eq!(lengths("max_lenxmax4").unwrap(), [5, 3, 4]);
        assert_eq!(lengths("idxxidx").unwrap(), [7, 7]);
        assert_eq!(lengths("xxxx1").unwrap(), [9, 9, 1]);
    }

    #[test]
    fn an_unknown_name_is_quoted_whole() {
        for (text, words) in [
            ("Nx8", "the axis `N` has"),
            ("8xNxK", "the axis `N` has"),
            ("contextxM", "the axis `context` has"),
            ("Mx", "is no shape"),
            ("2Mx8", "is no shape"),
            ("M,8", "is no shape"),
        ] {
            let error = lengths(text).expect_err(text).to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
