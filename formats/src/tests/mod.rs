mod large;
mod packed;
mod sharded;

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use kernweave::{Csr, DType, Device, ErrorKind, Result, c32};
use tempfile::{NamedTempFile, tempdir};

use crate::pieces::Source;
use crate::{Array, Destinations, Format, WholeFile, matrix_market, npy, safetensors};

/// Its elements differ, but for a `bool`.
fn counting(dtype: DType, shape: &[usize]) -> Array {
    let values = shape.iter().product::<usize>() * dtype.size() / dtype.real().size();
    Array::from_values(dtype, shape, (0..values).map(|at| at as f64))
}

fn with_device(test: impl FnOnce(&Device, &Path)) {
    let folder = tempdir().unwrap();
    test(
        &Device::builder().cache(folder.path().join("cache")).open("check").unwrap(),
        folder.path(),
    );
}

fn with_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    read(file.path())
}

fn read_npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Result<Array> {
    let header =
        format!("{{'shape': {shape}, 'descr': {descr}, 'fortran_order': {fortran_order}}}\n");
    let length = (header.len() as u32).to_le_bytes();
    with_file(&[b"\x93NUMPY\x02\0", &length[..], header.as_bytes(), data].concat(), |path| {
        npy::read(path)
    })
}

fn read_safetensors(header: &str, data: &[u8], key: &str) -> Result<Array> {
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
    with_file(&bytes, |path| safetensors::read(path, key))
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words) && message.contains("\nhelp: "), "{message}");
}

/// The array as a .npy file and as a .safetensors file, where the format can hold it.
fn encoded(array: &Array) -> [Option<Vec<u8>>; 2] {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    [
        npy::encode(Source::Host(array), &mut first).ok().map(|()| first),
        safetensors::encode(&[("x", Source::Host(array))], None, &mut second).ok().map(|()| second),
    ]
}

#[test]
fn every_type_and_shape_comes_back_from_some_format() {
    for &dtype in DType::ALL {
        for shape in [&[][..], &[5], &[2, 0, 3], &[2, 3, 4]] {
            let array = counting(dtype, shape);
            let [as_npy, as_safetensors] = encoded(&array);
            assert!(as_npy.is_some() || as_safetensors.is_some(), "{dtype}");
            if let Some(bytes) = as_npy {
                assert_eq!((bytes.len() - array.bytes.len()) % 64, 0);
                assert_eq!(with_file(&bytes, |path| npy::read(path)).unwrap(), array);
            }
            if let Some(bytes) = as_safetensors {
                assert_eq!(with_file(&bytes, |path| safetensors::read(path, "x")).unwrap(), array);
            }
        }
    }
}

#[test]
fn big_endian_complex_numbers_keep_their_parts_in_order() {
    let data = [1.5_f32.to_be_bytes(), (-2.0_f32).to_be_bytes()].concat();
    assert_eq!(read_npy("'>c8'", "False", "()", &data).unwrap().values(), [1.5, -2.0]);
}

#[test]
fn fortran_order_becomes_row_major() {
    let array = read_npy("'|u1'", "True", "(2L, 3L)", &[0, 3, 1, 4, 2, 5]).unwrap();
    assert_eq!((array.shape, array.bytes), (vec![2, 3], vec![0, 1, 2, 3, 4, 5]));
    assert_eq!(read_npy("'|u1'", "True", "(0, 3)", &[]).unwrap().len(), 0);
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let array = counting(DType::F16, &[3]);
    let [as_npy, as_safetensors] = encoded(&array).map(Option::unwrap);
    for length in 0..as_npy.len() {
        assert_refused(with_file(&as_npy[..length], |path| npy::read(path)), "too few");
    }
    for length in 0..as_safetensors.len() {
        let read = |path: &Path| safetensors::read(path, "x");
        assert_refused(with_file(&as_safetensors[..length], read), "too few");
    }
}

#[test]
fn only_another_array_may_follow_the_elements() {
    assert_refused(read_npy("'|u1'", "False", "(2, 2)", &[0; 6]), "more than the u8[2, 2]");
    assert_eq!(read_npy("'|u1'", "False", "(1,)", b"\x07\x93NUMPY\x01").unwrap().bytes, [7]);
}

#[test]
fn declared_sizes_are_not_believed() {
    for shape in ["(1000000000000,)", "(4294967296, 4294967296)"] {
        assert_refused(read_npy("'<f4'", "False", shape, &[0; 4]), "too few");
    }
    assert_refused(with_file(b"\x93NUMPY\x02\0\xff\xff\xff\xff", |path| npy::read(path)), "claims");
    let header = r#"{"x":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#;
    assert_refused(read_safetensors(header, &[0], "x"), "too few");
    let header = r#"{"x":{"dtype":"U8","shape":[2],"data_offsets":[0,1]}}"#;
    assert_refused(read_safetensors(header, &[0; 2], "x"), "invalid");
}

#[test]
fn headers_that_describe_no_tensor_are_refused() {
    assert_refused(read_npy("'|O'", "False", "(1,)", &[0; 8]), "`|O`");
    assert_refused(read_npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), "records");
    assert_refused(read_npy("'<f4'", "False", "(-1,)", &[0; 4]), "`shape`");
    assert_refused(read_npy("'<f4'", "1", "(1,)", &[0; 4]), "`fortran_order`");
}

#[test]
fn a_missing_key_lists_the_nearest() {
    let entry =
        |n| format!(r#""layer.{n}.weight":{{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}"#);
    let header = format!("{{{}}}", (0..20).map(entry).collect::<Vec<_>>().join(","));
    assert_refused(read_safetensors(&header, &[], "layer.13.wieght"), "are: layer.13.weight, ");
}

#[test]
fn no_file_is_replaced_unless_all_can_be_written() {
    let (kept, lost) = (tempdir().unwrap(), tempdir().unwrap());
    let paths = [&kept, &lost].map(|folder| folder.path().join("y.npy"));
    fs::write(&paths[0], "old").unwrap();
    let mut destinations = Destinations::new();
    for path in &paths {
        destinations.add("y", WholeFile::claim(path).unwrap(), Format::Npy).unwrap();
    }
    drop(lost);
    assert!(destinations.write(&[("y", &counting(DType::F32, &[2]))]).is_err());
    assert_eq!(fs::read(&paths[0]).unwrap(), b"old");
    assert_eq!(fs::read_dir(kept.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let file = NamedTempFile::new().unwrap();
    fs::set_permissions(file.path(), fs::Permissions::from_mode(0o640)).unwrap();
    WholeFile::claim(file.path()).unwrap().write("new").unwrap();
    assert_eq!(fs::read(file.path()).unwrap(), b"new");
    assert_eq!(fs::metadata(file.path()).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_write_adds_to_a_safetensors_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.safetensors");
    let [old, new] = [DType::BF16, DType::I64].map(|dtype| counting(dtype, &[3]));
    safetensors::write(&path, &[("kept", &old), ("replaced", &old)]).unwrap();
    safetensors::write(&path, &[("replaced", &new), ("added", &new)]).unwrap();
    assert_eq!(safetensors::keys(&path).unwrap(), ["added", "kept", "replaced"]);
    assert_eq!(safetensors::read(&path, "kept").unwrap(), old);
    assert_eq!(safetensors::read(&path, "replaced").unwrap().to_vec::<i64>().unwrap(), [0, 1, 2]);
}

#[test]
fn a_refused_write_leaves_the_file_as_it_was() {
    let x = counting(DType::F32, &[2]);
    let short = Array { shape: vec![3], ..x.clone() };
    let [one, by_name] = encoded(&x).map(Option::unwrap);
    let refuses = |old: &[u8], words, write: &dyn Fn(&Path) -> Result<()>| {
        with_file(old, |path| {
            assert_refused(write(path), words);
            assert_eq!(fs::read(path).unwrap(), old);
        });
    };
    refuses(&one.repeat(2), "several arrays", &|path| npy::write(path, &x));
    refuses(&one, "cannot hold", &|path| npy::write(path, &counting(DType::BF16, &[2])));
    refuses(&one, "8 bytes do not make a f32[3]", &|path| npy::write(path, &short));
    refuses(&one, "could not be kept", &|path| safetensors::write(path, &[("x", &x)]));
    refuses(&by_name, "two arrays", &|path| safetensors::write(path, &[("y", &x), ("y", &x)]));
    refuses(&by_name, "keeps this key", &|path| safetensors::write(path, &[("__metadata__", &x)]));
    let cube = counting(DType::F32, &[1, 1, 1]);
    refuses(&one, "no matrix", &|path| matrix_market::write_dense(path, &cube));
    let large = Array::new(&[(1_i64 << 53) + 1], [1]).unwrap();
    refuses(&one, "would be rounded", &|path| matrix_market::write_dense(path, &large));
    refuses(&one, "no result `y`", &|path| {
        let mut destinations = Destinations::new();
        destinations.add("y", WholeFile::claim(path)?, Format::Npy)?;
        destinations.write(&[("x", &x)])
    });
}

#[test]
fn elements_come_back_only_in_their_own_type() {
    let flags = Array { dtype: DType::Bool, shape: vec![3], bytes: vec![0, 1, 0xFF] };
    assert_eq!(flags.to_vec::<bool>().unwrap(), [false, true, true]);
    assert_eq!(flags.to_vec::<u8>().unwrap_err().kind(), ErrorKind::Type);
    assert_eq!(Array::new(&[1_u8, 2], [3]).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn a_sparse_matrix_comes_back_exactly() {
    let values = [c32::new(0.1, -1e-45), c32::new(f32::MAX, f32::NEG_INFINITY), c32::ZERO];
    let matrix = Csr::from_coo([4, 3], &[0, 2, 2], &[2, 0, 1], &values).unwrap();
    with_file(b"", |path| {
        matrix_market::write_sparse(path, &matrix).unwrap();
        assert_eq!(matrix_market::read(path).unwrap().to_csr::<c32>().unwrap(), matrix);
    });
}

#[test]
fn a_dense_matrix_is_written_by_columns_and_comes_back_exactly() {
    with_file(b"", |path| {
        matrix_market::write_dense(path, &counting(DType::I8, &[2, 3])).unwrap();
        let text = "%%MatrixMarket matrix array integer general\n2 3\n0\n3\n1\n4\n2\n5\n";
        assert_eq!(fs::read_to_string(path).unwrap(), text);

        let values = [1.0 / 3.0, -0.0, 5e-324, f64::MAX, f64::INFINITY, f64::NAN];
        for (values, shape) in [(&values[..], &[3, 2][..]), (&values, &[6]), (&[], &[0, 2])] {
            matrix_market::write_dense(path, &Array::new(values, shape).unwrap()).unwrap();
            let read = matrix_market::read(path).unwrap().to_dense::<f64>().unwrap();
            assert_eq!(format!("{read:?}"), format!("{values:?}"));
        }
    });
}
