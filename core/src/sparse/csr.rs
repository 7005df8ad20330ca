//! A sparse matrix in the host's memory. Every way to make one validates it.

use std::fmt::Display;
use std::ops::Add;

use kernweave_provider::{Error, ErrorKind, Location, Result, TensorType};
use num_complex::{Complex32, Complex64};

use super::room::reserved;
use crate::Element;
use crate::size::checked_bytes;

/// What a sparse matrix can hold: `f32`, `f64`, `c32` or `c64`.
pub trait SparseElement: Element + Default + Add<Output = Self> + sealed::Narrow {}

mod sealed {
    pub trait Narrow {
        /// Rounds, and for a real type drops the imaginary part.
        fn narrow(value: num_complex::Complex64) -> Self;
    }
}

macro_rules! sparse_elements {
    ($($ty:ty: $narrow:expr,)*) => {$(
        impl SparseElement for $ty {}

        impl sealed::Narrow for $ty {
            fn narrow(value: Complex64) -> Self {
                $narrow(value.re, value.im)
            }
        }
    )*};
}

sparse_elements! {
    f32: |re, _| re as f32,
    f64: |re, _| re,
    Complex32: |re, im| Complex32::new(re as f32, im as f32),
    Complex64: Complex64::new,
}

/// A matrix in compressed sparse row form, on the host. Each row's entries are in order of column,
/// and no place has two. An entry whose value is zero is kept.
///
/// ```
/// let matrix = kernweave::Csr::from_coo([2, 2], &[1, 0, 1], &[1, 0, 1], &[1.0, 2.0, 3.0])?;
/// assert_eq!(matrix.offsets(), [0, 1, 2]);
/// assert_eq!(matrix.values(), [2.0, 4.0]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Csr<T> {
    shape: [usize; 2],
    offsets: Vec<usize>,
    columns: Vec<usize>,
    values: Vec<T>,
}

impl<T: SparseElement> Csr<T> {
    /// The matrix whose row `r` has the entries `offsets[r]..offsets[r + 1]` of `columns` and
    /// `values`. Indices count from zero. Rows are sorted, and entries at one place are summed.
    #[track_caller]
    pub fn from_parts<I: Copy + Display + TryInto<usize>>(
        shape: [usize; 2],
        offsets: &[I],
        columns: &[I],
        values: &[T],
    ) -> Result<Self> {
        let location = Location::caller();
        let build = || {
            check_shape::<T>(shape)?;
            check_count("columns", columns.len(), values.len())?;
            let offsets = checked_offsets(offsets, shape[0], values.len())?;
            let columns = checked_indices("columns", columns, shape[1])?;
            let entries = columns.into_iter().zip(values.iter().copied()).collect();
            Self::from_rows(shape, offsets, entries)
        };
        build().map_err(|error: Error| error.at("from_parts", &location))
    }

    /// The matrix that has `values[i]` at `rows[i]` and `columns[i]`, given in any order. Indices
    /// count from zero. Entries at one place are summed, in the order given.
    #[track_caller]
    pub fn from_coo<I: Copy + Display + TryInto<usize>>(
        shape: [usize; 2],
        rows: &[I],
        columns: &[I],
        values: &[T],
    ) -> Result<Self> {
        let location = Location::caller();
        let build = || {
            check_count("rows", rows.len(), values.len())?;
            check_count("columns", columns.len(), values.len())?;
            let rows = checked_indices("rows", rows, shape[0])?;
            let columns = checked_indices("columns", columns, shape[1])?;
            Self::from_entries(shape, (0..values.len()).map(|i| ([rows[i], columns[i]], values[i])))
        };
        build().map_err(|error| error.at("from_coo", &location))
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Where each row's entries start, and then where the last row's end.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// Each entry's column.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Each entry's value.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The main diagonal, with zero where it has no entry.
    pub fn diagonal(&self) -> Vec<T> {
        let element = |row: usize| {
            let (start, end) = (self.offsets[row], self.offsets[row + 1]);
            let found = self.columns[start..end].binary_search(&row);
            found.map_or_else(|_| T::default(), |nth| self.values[start + nth])
        };
        (0..self.shape[0].min(self.shape[1])).map(element).collect()
    }

    /// The places of the `entries` lie within the `shape`.
    pub(super) fn from_entries(
        shape: [usize; 2],
        entries: impl Iterator<Item = ([usize; 2], T)> + Clone,
    ) -> Result<Self> {
        check_shape::<T>(shape)?;
        let by_row = entries.map(|([row, column], value)| (row, (column, value)));
        let (offsets, entries) = grouped(shape[0], by_row)?;
        Self::from_rows(shape, offsets, entries)
    }

    fn from_rows(
        shape: [usize; 2],
        mut offsets: Vec<usize>,
        mut entries: Vec<(usize, T)>,
    ) -> Result<Self> {
        let mut columns = reserved(entries.len())?;
        let mut values = reserved(entries.len())?;
        let mut start = 0;
        for end in &mut offsets[1..] {
            let row = &mut entries[start..*end];
            row.sort_by_key(|&(column, _)| column);
            for same in row.chunk_by(|a, b| a.0 == b.0) {
                columns.push(same[0].0);
                values.push(same[1..].iter().fold(same[0].1, |sum, entry| sum + entry.1));
            }
            start = std::mem::replace(end, columns.len());
        }
        Ok(Self { shape, offsets, columns, values })
    }
}

/// Sorts `items` by their row, keeping their order within one, and gives the rows' offsets.
pub(super) fn grouped<V: Copy + Default>(
    rows: usize,
    items: impl Iterator<Item = (usize, V)> + Clone,
) -> Result<(Vec<usize>, Vec<V>)> {
    let mut offsets = Vec::new();
    offsets.try_reserve_exact(rows + 2).map_err(|_| {
        Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {rows} rows"))
            .with_help("check the shape")
    })?;
    // Going straight to a row would miss the cache for each item, so they go to bands of rows first.
    const BAND: usize = 4096;
    let by_band = items.map(|item| (item.0 / BAND, item));
    let banded = counting_sort(rows.div_ceil(BAND), by_band, &mut offsets)?;
    let sorted = counting_sort(rows, banded.iter().copied(), &mut offsets)?;
    Ok((offsets, sorted))
}

fn counting_sort<V: Copy + Default>(
    rows: usize,
    items: impl Iterator<Item = (usize, V)> + Clone,
    offsets: &mut Vec<usize>,
) -> Result<Vec<V>> {
    offsets.clear();
    // Counted two places on, so that placing the items leaves each offset where it belongs.
    offsets.resize(rows + 2, 0);
    items.clone().for_each(|(row, _)| offsets[row + 2] += 1);
    (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
    let len = offsets.pop().unwrap_or(0);
    let mut sorted = reserved(len)?;
    sorted.resize(len, V::default());
    for (row, item) in items {
        sorted[offsets[row + 1]] = item;
        offsets[row + 1] += 1;
    }
    Ok(sorted)
}

/// Each side must fit a vector that the matrix can multiply.
fn check_shape<T: Element>(shape: [usize; 2]) -> Result<()> {
    shape.iter().try_for_each(|&size| checked_bytes(&TensorType::new(T::DTYPE, [size])).map(drop))
}

fn check_count(name: &str, given: usize, values: usize) -> Result<()> {
    if given == values {
        return Ok(());
    }
    let problem = format!("`{name}` has {given} elements, and `values` has {values}");
    Err(refuse(problem, "give one of each for every entry"))
}

fn checked_indices<I: Copy + Display + TryInto<usize>>(
    name: &str,
    indices: &[I],
    size: usize,
) -> Result<Vec<usize>> {
    let check = |(nth, &index): (usize, &I)| {
        index.try_into().ok().filter(|&index| index < size).ok_or_else(|| {
            let problem = format!("`{name}[{nth}]` is {index}, and the matrix has {size} {name}");
            refuse(problem, "count from 0, and check the shape")
        })
    };
    indices.iter().enumerate().map(check).collect()
}

fn checked_offsets<I: Copy + Display + TryInto<usize>>(
    offsets: &[I],
    rows: usize,
    entries: usize,
) -> Result<Vec<usize>> {
    if offsets.len() != rows + 1 {
        let problem = format!("`offsets` has {} elements for {rows} rows", offsets.len());
        return Err(refuse(problem, "give where each row starts, and then where the last ends"));
    }
    let mut previous = 0;
    let check = |(row, &offset): (usize, &I)| {
        let least = if row == rows { entries } else { previous };
        let allowed = least..=if row == 0 { 0 } else { entries };
        previous = offset.try_into().ok().filter(|it| allowed.contains(it)).ok_or_else(|| {
            let help = format!("offsets start at 0, never fall, and end at the {entries} entries");
            refuse(format!("`offsets[{row}]` cannot be {offset}"), &help)
        })?;
        Ok(previous)
    };
    offsets.iter().enumerate().map(check).collect()
}

fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}
