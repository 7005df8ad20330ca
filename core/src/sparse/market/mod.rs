//! Reads Matrix Market files. Memory grows with what a file holds, and not with what it declares.

mod dense;
mod header;
mod lines;
mod numbers;

use std::cmp::Ordering;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use dense::Dense;
use header::{Field, Header, Symmetry};
use kernweave_provider::{DType, Error, ErrorKind, Location, Result};
use lines::Lines;
use num_complex::Complex64;

use super::room::{grow, reserved};
use super::{Csr, SparseElement};

/// A row costs memory even when it is empty, and so does a column in the transpose. A file may
/// therefore declare only this many of either, and this many more for each entry.
const FREE_ROWS: usize = 1 << 22;
const ROWS_FOR_AN_ENTRY: usize = 64;

/// The matrix in a Matrix Market file, of any field and symmetry.
///
/// ```
/// let text = "%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 0.5\n";
/// let matrix = kernweave::MatrixMarket::read_from(text.as_bytes(), "text")?.to_csr::<f32>()?;
/// assert_eq!(matrix.columns(), [1, 0]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct MatrixMarket {
    header: Header,
    /// The line that gives the shape.
    location: Location,
    /// Of a `coordinate` file, as it lists them, without their mirror images.
    entries: Vec<Entry>,
    /// Of an `array` file.
    dense: Dense,
}

type Entry = ([usize; 2], Complex64);

impl MatrixMarket {
    /// Reads and checks a whole file. An error names the line at fault.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let file = File::open(path).map_err(|error| lines::unreadable(&name, &error))?;
        Self::read_from(BufReader::new(file), &name)
    }

    /// As [`read`](Self::read), from any source, which errors call `name`.
    pub fn read_from(mut source: impl BufRead, name: &str) -> Result<Self> {
        let mut lines = Lines::new(&mut source, name);
        Self::parse(&mut lines).map_err(|error| error.at("read", &lines.location()))
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.header.shape
    }

    /// `C64` for a complex file, and `F64` for any other.
    pub fn dtype(&self) -> DType {
        if self.header.field == Field::Complex { DType::C64 } else { DType::F64 }
    }

    /// Whether it is a `coordinate` file, and not an `array`.
    pub fn is_sparse(&self) -> bool {
        self.header.is_sparse
    }

    /// The whole matrix, rounded to `T`. The zeros of an `array` file are left out.
    pub fn to_csr<T: SparseElement>(&self) -> Result<Csr<T>> {
        let convert = || {
            self.check_type::<T>()?;
            let ([rows, columns], entries) = (self.shape(), self.header.entries);
            let (most, lines) = (rows, "rows").max((columns, "columns"));
            if most > FREE_ROWS + ROWS_FOR_AN_ENTRY * entries {
                let problem =
                    format!("{most} {lines} are declared, and the entries number {entries}");
                let help = "correct the size; in Rust, `Csr::from_coo` builds so empty a matrix";
                return Err(malformed(problem, help));
            }
            let kept =
                self.mirrored().chain(self.dense.entries().filter(|it| it.1 != Complex64::ZERO));
            Csr::from_entries(self.shape(), kept.map(|(place, value)| (place, T::narrow(value))))
        };
        convert().map_err(|error| error.at("to_csr", &self.location))
    }

    /// Every element of an `array` file in row-major order, rounded to `T`.
    pub fn to_dense<T: SparseElement>(&self) -> Result<Vec<T>> {
        let convert = || {
            self.check_type::<T>()?;
            self.check_dense()?;
            let mut dense = reserved(self.dense.len())?;
            dense.resize(self.dense.len(), T::default());
            for ([row, column], value) in self.dense.entries() {
                dense[row * self.shape()[1] + column] = T::narrow(value);
            }
            Ok(dense)
        };
        convert().map_err(|error: Error| error.at("to_dense", &self.location))
    }

    /// As [`to_dense`](Self::to_dense) without a copy, with two values for a complex element.
    pub fn into_values(self) -> Result<Vec<f64>> {
        let values = self.check_dense().and_then(|()| self.dense.into_row_major());
        values.map_err(|error| error.at("into_values", &self.location))
    }

    fn parse(lines: &mut Lines<'_>) -> Result<Self> {
        let header = Header::read(lines)?;
        let (location, declared) = (lines.location(), header.entries);
        let (mut entries, mut dense) = (Vec::new(), Dense::new(&header));
        let (mut count, mut previous, mut triangle) = (0, None, Ordering::Equal);
        while let Some(line) = lines.next_data()? {
            if count == declared {
                let problem = format!("there are more entries than the {declared} declared");
                let help = format!("correct the size on line {}", location.line());
                return Err(malformed(problem, &help));
            }
            let entry = entry(&header, line, previous.as_ref())?;
            check_symmetry(header.symmetry, entry, &mut triangle)?;
            if header.is_sparse {
                grow(&mut entries, 1)?;
                entries.push(entry);
            } else {
                dense.add(entry, header.symmetry)?;
            }
            (count, previous) = (count + 1, Some(entry));
        }
        if count < declared {
            let problem = format!("the file ends after {count} of {declared} entries");
            let help = format!("get it again, or correct the size on line {}", location.line());
            return Err(malformed(problem, &help));
        }
        if !header.is_sparse {
            dense.finish(header.symmetry)?;
        }
        Ok(Self { header, location, entries, dense })
    }

    fn check_dense(&self) -> Result<()> {
        if !self.is_sparse() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Type, "the file holds a sparse matrix").with_help("use `to_csr`"))
    }

    fn mirrored(&self) -> impl Iterator<Item = Entry> + Clone {
        self.entries.iter().flat_map(|&([row, column], value)| {
            let image = self.header.symmetry.image(value).filter(|_| row != column);
            [([row, column], value)].into_iter().chain(image.map(|image| ([column, row], image)))
        })
    }

    fn check_type<T: SparseElement>(&self) -> Result<()> {
        if T::DTYPE.is_complex() || !self.dtype().is_complex() {
            return Ok(());
        }
        let problem = format!("the file holds complex numbers, which {} cannot", T::DTYPE);
        Err(Error::new(ErrorKind::Type, problem).with_help("ask for c32 or c64"))
    }
}

fn entry(header: &Header, line: &str, previous: Option<&Entry>) -> Result<Entry> {
    let indices: &[_] = if header.is_sparse { &["ROW", "COLUMN"] } else { &[] };
    let words = lines::words(line, &[indices, header.field.parts()])?;
    let place = if header.is_sparse {
        let [rows, columns] = header.shape;
        [numbers::index(words[0], "row", rows)?, numbers::index(words[1], "column", columns)?]
    } else {
        header.place_after(previous.map(|&(place, _)| place))
    };
    let parts = &words[indices.len()..];
    let value = match header.field {
        Field::Pattern => Complex64::ONE,
        Field::Integer => numbers::integer(parts[0])?.into(),
        Field::Real => numbers::real(parts[0])?.into(),
        Field::Complex => Complex64::new(numbers::real(parts[0])?, numbers::real(parts[1])?),
    };
    Ok((place, value))
}

/// `triangle` is the side of the diagonal that the entries so far lie on.
fn check_symmetry(symmetry: Symmetry, entry: Entry, triangle: &mut Ordering) -> Result<()> {
    let (([row, column], value), side) = (entry, entry.0[0].cmp(&entry.0[1]));
    let problem = match (symmetry, side) {
        (Symmetry::Skew, Ordering::Equal) if value != Complex64::ZERO => {
            "is not zero, as the diagonal of a skew-symmetric matrix must be"
        }
        // Published Hermitian files have imaginary parts on the diagonal, so those are kept.
        (Symmetry::General, _) | (_, Ordering::Equal) => return Ok(()),
        // Mirroring a file that lists both triangles would double its entries.
        _ if side == triangle.reverse() => "is across the diagonal from earlier ones",
        _ => {
            *triangle = side;
            return Ok(());
        }
    };
    let problem = format!("the entry at row {}, column {} {problem}", row + 1, column + 1);
    Err(malformed(problem, "remove it, or list the whole matrix and declare it `general`"))
}

fn malformed(problem: impl Into<String>, help: &str) -> Error {
    Error::new(ErrorKind::File, problem).with_help(help)
}
