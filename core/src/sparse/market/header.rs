//! A Matrix Market file's banner, and the line that gives its size.

use kernweave_provider::Result;
use num_complex::Complex64;

use super::lines::{Lines, quoted, words};
use super::{malformed, numbers};

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub is_sparse: bool,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: [usize; 2],
    /// How many the file must list.
    pub entries: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

const FORMATS: &[(&str, bool)] = &[("coordinate", true), ("array", false)];
const FIELDS: &[(&str, Field)] = &[
    ("real", Field::Real),
    ("double", Field::Real),
    ("integer", Field::Integer),
    ("unsigned-integer", Field::Integer),
    ("complex", Field::Complex),
    ("pattern", Field::Pattern),
];
const SYMMETRIES: &[(&str, Symmetry)] = &[
    ("general", Symmetry::General),
    ("symmetric", Symmetry::Symmetric),
    ("skew-symmetric", Symmetry::Skew),
    ("hermitian", Symmetry::Hermitian),
];

impl Header {
    pub fn read(lines: &mut Lines<'_>) -> Result<Self> {
        let (is_sparse, field, symmetry) = banner(lines.first()?)?;
        let line = lines.next_data()?.ok_or_else(|| {
            malformed("the file ends before it gives its size", "it is cut short; get it again")
        })?;
        let count: &[_] = if is_sparse { &["ENTRIES"] } else { &[] };
        let sizes = words(line, &[&["ROWS", "COLUMNS"], count])?;
        let shape @ [rows, columns] = [numbers::count(sizes[0])?, numbers::count(sizes[1])?];
        if symmetry != Symmetry::General && rows != columns {
            let problem = format!("a matrix of {rows} by {columns} can have no symmetry");
            return Err(malformed(problem, "correct the size, or declare it `general`"));
        }
        let entries = match (rows.checked_mul(columns), symmetry) {
            _ if is_sparse => numbers::count(sizes[2])?,
            (Some(all), Symmetry::General) => all,
            (Some(all), Symmetry::Skew) => (all - rows) / 2,
            (Some(all), _) => (all - rows) / 2 + rows,
            (None, _) => {
                let problem = format!("no file can hold an array of {rows} by {columns}");
                return Err(malformed(problem, "correct the size"));
            }
        };
        Ok(Self { is_sparse, field, symmetry, shape, entries })
    }

    /// An array goes column by column, and with a symmetry only through the lower triangle.
    pub fn place_after(&self, previous: Option<[usize; 2]>) -> [usize; 2] {
        let top = |column: usize| match self.symmetry {
            Symmetry::General => [0, column],
            Symmetry::Skew => [column + 1, column],
            Symmetry::Symmetric | Symmetry::Hermitian => [column, column],
        };
        match previous {
            None => top(0),
            Some([row, column]) if row + 1 < self.shape[0] => [row + 1, column],
            Some([_, column]) => top(column + 1),
        }
    }
}

impl Field {
    /// The words that make one value.
    pub fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Pattern => &[],
            Self::Real | Self::Integer => &["VALUE"],
            Self::Complex => &["REAL", "IMAGINARY"],
        }
    }
}

impl Symmetry {
    /// What lies across the diagonal from `value`.
    pub fn image(self, value: Complex64) -> Option<Complex64> {
        match self {
            Self::General => None,
            Self::Symmetric => Some(value),
            Self::Skew => Some(-value),
            Self::Hermitian => Some(value.conj()),
        }
    }
}

fn banner(line: &str) -> Result<(bool, Field, Symmetry)> {
    let lower_case = line.to_ascii_lowercase();
    // The Network Repository's files have one `%`.
    let marked = lower_case.strip_prefix('%').unwrap_or_default().trim_start_matches('%');
    let words: Vec<_> = marked.split_ascii_whitespace().collect();
    let ["matrixmarket", object, format, field, symmetry] = words[..] else {
        if line.contains("%\0%") {
            return Err(malformed("the file is in UTF-16", "save it as UTF-8"));
        }
        if words.first() == Some(&"matrixmarket") && line.contains('\r') {
            let problem = "the file's lines end in a carriage return alone";
            return Err(malformed(problem, "save it with a line feed after each line"));
        }
        let help = "unpack it if it is compressed, or start it with a line such as \
            `%%MatrixMarket matrix coordinate real general`";
        let problem = format!(
            "the file does not start with a Matrix Market banner, but with {}",
            quoted(line)
        );
        return Err(malformed(problem, help));
    };
    keyword("object", object, &[("matrix", ())])?;
    let (is_sparse, field) =
        (keyword("format", format, FORMATS)?, keyword("field", field, FIELDS)?);
    if !is_sparse && field == Field::Pattern {
        return Err(malformed("an `array` cannot be a `pattern`", "declare it `coordinate`"));
    }
    Ok((is_sparse, field, keyword("symmetry", symmetry, SYMMETRIES)?))
}

fn keyword<T: Copy>(kind: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let help = format!("use one of: {}", names.join(", "));
        malformed(format!("the banner's {kind} cannot be {}", quoted(word)), &help)
    })
}
