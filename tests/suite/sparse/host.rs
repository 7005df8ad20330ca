//! Building a matrix from parts, and reading Matrix Market files.

use std::collections::BTreeMap;

use kernweave::prelude::*;
use kernweave::{Csr, ErrorKind, MatrixMarket, Result, c64};
use rand::RngExt;

use crate::support::*;

cases! {
    CPU: parts_are_sorted_and_summed, bad_parts_are_refused, every_field_and_symmetry_is_read,
        arrays_are_read_by_column, untidy_files_are_read, a_malformed_file_names_its_line,
        a_declared_size_allocates_nothing, a_conversion_that_cannot_work_is_refused,
        a_damaged_file_never_panics, entries_scattered_over_many_rows_are_sorted;
}

fn parts_are_sorted_and_summed(_: &Device) {
    let from_coo =
        Csr::from_coo([3, 4], &[2, 0, 2, 0, 2], &[3, 1, 2, 0, 3], &[1.0, 0.0, 3.0, 4.0, 5.0]);
    let from_parts =
        Csr::from_parts([3, 4], &[0_u8, 2, 2, 5], &[1, 0, 3, 2, 3], &[0.0, 4.0, 1.0, 3.0, 5.0]);
    for matrix in [from_coo.unwrap(), from_parts.unwrap()] {
        assert_eq!((matrix.offsets(), matrix.columns()), (&[0, 2, 2, 4][..], &[0, 1, 2, 3][..]));
        assert_eq!(matrix.values(), [4.0, 0.0, 3.0, 6.0]);
        assert_eq!(matrix.diagonal(), [4.0, 0.0, 3.0]);
    }
}

fn entries_scattered_over_many_rows_are_sorted(_: &Device) {
    let (random, height) = (&mut random(1), 3 * 4096 + 1);
    let mut rows = Vec::from_iter((0..20_000).map(|_| random.random_range(0..height)));
    rows.extend([height - 1, 4096, 4095, 0]);
    let columns = Vec::from_iter(rows.iter().map(|_| random.random_range(0..3_usize)));
    let values = draw(random, DType::F64, &[rows.len()], 1.0);
    let mut expected = BTreeMap::new();
    for (nth, value) in values.iter().enumerate() {
        *expected.entry((rows[nth], columns[nth])).or_insert(0.0) += value;
    }

    let matrix = Csr::from_coo([height, 3], &rows, &columns, &values).unwrap();
    let (offsets, columns, values) = (matrix.offsets(), matrix.columns(), matrix.values());
    let of_row =
        |row| (offsets[row]..offsets[row + 1]).map(move |at| ((row, columns[at]), values[at]));
    assert!((0..height).flat_map(of_row).eq(expected));
}

fn bad_parts_are_refused(_: &Device) {
    let parts =
        |offsets: &[i64], columns: &[i64]| Csr::from_parts([2, 3], offsets, columns, &[1.0; 2]);
    let coo = |rows: &[i64], columns: &[i64]| Csr::from_coo([2, 3], rows, columns, &[1.0; 2]);
    for (result, text) in [
        (parts(&[0, 2], &[0, 1]), "`offsets` has 2 elements for 2 rows"),
        (parts(&[1, 1, 2], &[0, 1]), "`offsets[0]` cannot be 1"),
        (parts(&[0, 3, 2], &[0, 1]), "`offsets[1]` cannot be 3"),
        (parts(&[0, -1, 2], &[0, 1]), "`offsets[1]` cannot be -1"),
        (parts(&[0, 1, 1], &[0, 1]), "`offsets[2]` cannot be 1"),
        (Csr::from_parts([3, 3], &[0, 2, 1, 2], &[0, 1], &[1.0; 2]), "`offsets[2]` cannot be 1"),
        (parts(&[0, 1, 2], &[0, 3]), "`columns[1]` is 3, and the matrix has 3 columns"),
        (parts(&[0, 1, 2], &[0]), "`columns` has 1 elements, and `values` has 2"),
        (coo(&[0, 2], &[0, 0]), "`rows[1]` is 2"),
        (coo(&[0, 1], &[-1, 0]), "`columns[0]` is -1"),
        (coo(&[0], &[0, 0]), "`rows` has 1 elements"),
        (Csr::from_coo([usize::MAX, 1], &[0], &[0], &[1.0]), "too large"),
    ] {
        let error = assert_error(result, ErrorKind::Shape, text);
        assert!(error.help().is_some() && error.location().unwrap().file() == file!(), "{error}");
    }
}

/// `text` follows the banner's first two words, with `|` for each line's end.
fn read(text: &str) -> Result<MatrixMarket> {
    let text = format!("%%MatrixMarket matrix {}", text.replace('|', "\n"));
    MatrixMarket::read_from(text.as_bytes(), "m.mtx")
}

/// Each element in row-major order, by way of CSR.
fn elements(file: &MatrixMarket) -> Vec<c64> {
    let (matrix, [rows, columns]) = (file.to_csr::<c64>().unwrap(), file.shape());
    let mut dense = vec![c64::ZERO; rows * columns];
    for row in 0..rows {
        for entry in matrix.offsets()[row]..matrix.offsets()[row + 1] {
            dense[row * columns + matrix.columns()[entry]] = matrix.values()[entry];
        }
    }
    dense
}

fn reals(values: &[i32]) -> Vec<c64> {
    values.iter().map(|&value| f64::from(value).into()).collect()
}

fn every_field_and_symmetry_is_read(_: &Device) {
    let (z, zero) = (c64::new(2.0, 3.0), c64::ZERO);
    for (text, expected) in [
        ("real general|2 3 3|2 1 2.5|1 3 -1|2 1 .5", reals(&[0, 0, -1, 3, 0, 0])),
        ("integer symmetric|2 2 2|1 1 4|2 1 -5", reals(&[4, -5, -5, 0])),
        ("unsigned-integer general|1 2 1|1 2 200", reals(&[0, 200])),
        ("real symmetric|2 2 1|1 2 7", reals(&[0, 7, 7, 0])),
        ("real skew-symmetric|2 2 1|2 1 7", reals(&[0, -7, 7, 0])),
        ("pattern general|1 2 1|1 2", reals(&[0, 1])),
        ("pattern symmetric|2 2 2|2 1|2 2", reals(&[0, 1, 1, 1])),
        ("complex symmetric|2 2 1|2 1 2 3", vec![zero, z, z, zero]),
        ("complex skew-symmetric|2 2 1|2 1 2 3", vec![zero, -z, z, zero]),
        ("complex hermitian|2 2 2|2 1 2 3|2 2 2 3", vec![zero, z.conj(), z, z]),
        ("real general|0 0 0", vec![]),
    ] {
        let file = read(&format!("coordinate {text}")).unwrap();
        assert_eq!(elements(&file), expected, "{text}");
        assert_eq!(file.dtype().is_complex(), text.starts_with("complex"));
    }
}

fn arrays_are_read_by_column(_: &Device) {
    let z = c64::new(2.0, 3.0);
    for (text, expected) in [
        ("real general|2 3|1|2|3|4|0|6", reals(&[1, 3, 0, 2, 4, 6])),
        ("integer symmetric|3 3|1|2|3|4|5|6", reals(&[1, 2, 3, 2, 4, 5, 3, 5, 6])),
        ("real skew-symmetric|3 3|1|2|3", reals(&[0, -1, -2, 1, 0, -3, 2, 3, 0])),
        ("complex hermitian|2 2|1 0|2 3|0 0", vec![c64::ONE, z.conj(), z, c64::ZERO]),
        (
            "complex general|2 3|1 0|2 3|3 0|4 0|5 0|6 0",
            [reals(&[1, 3, 5]), vec![z], reals(&[4, 6])].concat(),
        ),
        ("real skew-symmetric|1 1", reals(&[0])),
        ("real general|0 5", vec![]),
    ] {
        let file = read(&format!("array {text}")).unwrap();
        assert_eq!(file.to_dense::<c64>().unwrap(), expected, "{text}");
        assert_eq!(elements(&file), expected, "{text}");
        assert!(!file.is_sparse() && !file.to_csr().unwrap().values().contains(&c64::ZERO));
        let parts = if file.dtype().is_complex() { 2 } else { 1 };
        let values = expected.iter().flat_map(|z| [z.re, z.im].into_iter().take(parts));
        assert_eq!(file.into_values().unwrap(), Vec::from_iter(values), "{text}");
    }
}

fn untidy_files_are_read(_: &Device) {
    let text =
        b"\xef\xbb\xbf%%matrixmarket MATRIX\tCoordinate  REAL General\r\n% Andr\xe9\r\n\r\n \
        2\t2 3\r\n1 1 1.5D+01\r\n\r\n% late\r\n\t2 2\t-2.5d-1 % trailing\r\n+1 2 +4E0";
    let matrix = MatrixMarket::read_from(&text[..], "m.mtx").unwrap().to_csr::<f32>().unwrap();
    assert_eq!(matrix.values(), [15.0, 4.0, -0.25]);

    let banner = |marks| format!("{marks}MatrixMarket matrix coordinate pattern general \n2 3 0");
    assert_eq!(MatrixMarket::read_from(banner("%").as_bytes(), "m.mtx").unwrap().shape(), [2, 3]);
    assert!(MatrixMarket::read_from(banner("").as_bytes(), "m.mtx").is_err());
}

fn a_malformed_file_names_its_line(_: &Device) {
    for (text, line, words) in [
        ("coordinate real", 1, "does not start with a Matrix Market banner"),
        ("coordinate real general\r1 1 0\r", 1, "carriage return alone"),
        ("%\0%\0", 1, "in UTF-16"),
        ("sparse real general", 1, "format cannot be `sparse`"),
        ("coordinate float general", 1, "field cannot be `float`"),
        ("coordinate real upper", 1, "symmetry cannot be `upper`"),
        ("array pattern general", 1, "cannot be a `pattern`"),
        ("coordinate real general|% nothing|", 2, "ends before it gives its size"),
        ("coordinate real general|2 2", 2, "is not `ROWS COLUMNS ENTRIES`"),
        ("coordinate real general|2 -2 0", 2, "`-2` is no size"),
        ("coordinate real symmetric|2 3 0", 2, "can have no symmetry"),
        ("coordinate real general|2 2 1||1 1 1,5", 4, "`1,5` has a comma"),
        ("coordinate real general|2 2 1|1 1 one", 3, "`one` is no number"),
        ("coordinate real general|2 2 1|1 1 1e999", 3, "too large for f64"),
        ("coordinate integer general|2 2 1|1 1 1.5", 3, "`1.5` is no integer"),
        ("coordinate real general|2 2 1|1 1", 3, "is not `ROW COLUMN VALUE`"),
        ("coordinate real general|2 2 1|1 1 2 3", 3, "is not `ROW COLUMN VALUE`"),
        ("coordinate real general|2 2 1|0 1 1", 3, "no row `0`"),
        ("coordinate real general|2 3 1|1 4 1", 3, "no column `4` among the 3"),
        ("coordinate real general|2 2 2|1 1 1|", 3, "ends after 1 of 2 entries"),
        ("coordinate real general|2 2 1|1 1 1|2 2 1", 4, "more entries than the 1"),
        ("array real general|1 2|1", 3, "ends after 1 of 2 entries"),
        ("array real symmetric|2 2|1|2|2|3", 6, "more entries than the 3"),
        ("coordinate real symmetric|2 2 2|2 1 1|1 2 1", 4, "across the diagonal"),
        ("coordinate real skew-symmetric|2 2 1|2 2 1", 3, "is not zero"),
        (&format!("array real general|{}", "1".repeat(2 << 20)), 2, "over 1 MiB long"),
    ] {
        let error = assert_error(read(text), ErrorKind::File, words);
        assert_eq!(error.location().unwrap().to_string(), format!("m.mtx:{line}"), "{error}");
        assert!(error.help().is_some(), "{error}");
    }
    assert_error(
        MatrixMarket::read_from(&b""[..], "m.mtx"),
        ErrorKind::File,
        "does not start with",
    );
    let folder = tempfile::tempdir().unwrap();
    assert_error(
        MatrixMarket::read(folder.path().join("m.mtx")),
        ErrorKind::File,
        "m.mtx cannot be read",
    );
    assert_error(MatrixMarket::read(folder.path()), ErrorKind::File, "cannot be read");
}

fn a_declared_size_allocates_nothing(_: &Device) {
    let (most, many) = (usize::MAX, 1_u64 << 31);
    for (text, words) in [
        (format!("coordinate real general|2 2 {most}|1 1 1"), "ends after 1 of"),
        (format!("array real general|{many} {many}|1"), "ends after 1 of"),
        (format!("array real general|{most} {most}|1"), "no file can hold"),
        (format!("coordinate real general|{many} 1 1|1 1 1"), "entries number 1"),
        (format!("coordinate real general|1 {many} 1|1 1 1"), "columns are declared"),
        (format!("array real general|{most} 0"), "entries number 0"),
    ] {
        assert_error(read(&text).and_then(|file| file.to_csr::<f64>()), ErrorKind::File, words);
    }
}

fn a_conversion_that_cannot_work_is_refused(_: &Device) {
    let file = read("coordinate complex general|1 1 1|1 1 1 1").unwrap();
    assert_error(file.to_csr::<f64>(), ErrorKind::Type, "holds complex numbers");
    assert_error(file.to_dense::<c64>(), ErrorKind::Type, "use `to_csr`");
}

/// Each byte in turn is dropped or replaced.
fn a_damaged_file_never_panics(_: &Device) {
    let mut refused = 0;
    for text in [
        "coordinate complex hermitian|3 3 2|2 1 2 3|3 3 1 0",
        "array real skew-symmetric|3 3|1|2|3",
    ] {
        for at in 0..text.len() {
            for with in ["", "0", "9", "-", " ", "|", "%", "é"] {
                let file = read(&[&text[..at], with, &text[at + 1..]].concat());
                let dense = file.clone().and_then(|file| file.to_dense::<c64>());
                refused += usize::from(
                    file.and_then(|file| file.to_csr::<c64>()).is_err() && dense.is_err(),
                );
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
