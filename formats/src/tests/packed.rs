//! .npz and .gz files.

use std::io::{Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::*;
use crate::{npz, unpacking};

fn zipped(method: CompressionMethod, entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn read_gzipped(bytes: &[u8]) -> Result<Vec<f64>> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.mtx.gz");
    fs::write(&path, bytes).unwrap();
    matrix_market::read(path)?.to_dense()
}

#[test]
fn a_write_adds_to_an_npz_file_and_keeps_its_compression() {
    let [old, new] = [DType::F16, DType::C64].map(|dtype| counting(dtype, &[3, 2]));
    let bytes = encoded(&old)[0].clone().unwrap();
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let entries = [("kept.npy", &bytes[..]), ("replaced.npy", &bytes), ("notes", b"mine")];
        with_file(&zipped(method, &entries), |path| {
            npz::write(path, &[("replaced", &new), ("added", &new)]).unwrap();
            assert_eq!(npz::keys(path).unwrap(), ["added", "kept", "replaced"]);
            assert_eq!(npz::read(path, "kept").unwrap(), old);
            assert_eq!(npz::read(path, "replaced").unwrap(), new);
            assert_refused(npz::read(path, "kep"), "the keys are: kept, ");

            let mut archive = ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
            assert_eq!(archive.by_name("added.npy").unwrap().compression(), method);
            let mut notes = String::new();
            archive.by_name("notes").unwrap().read_to_string(&mut notes).unwrap();
            assert_eq!(notes, "mine");
        });
    }
}

#[test]
fn a_damaged_npz_file_is_neither_read_nor_replaced() {
    let x = Array::new(b"elements", [8]).unwrap();
    let whole = zipped(CompressionMethod::Stored, &[("x.npy", encoded(&x)[0].as_ref().unwrap())]);
    for length in 1..whole.len() {
        with_file(&whole[..length], |path| {
            assert_refused(npz::read(path, "x"), "damaged");
            assert_refused(npz::write(path, &[("y", &x)]), "could not be kept");
        });
    }
    let mut changed = whole.clone();
    changed[whole.windows(8).position(|bytes| bytes == x.bytes).unwrap()] ^= 1;
    assert_refused(with_file(&changed, |path| npz::read(path, "x")), "checksum");
}

#[test]
fn an_array_that_unpacks_too_far_is_refused_unread() {
    assert!(unpacking::check_array(5 << 20, 4 << 30).is_ok());
    assert!(unpacking::check_array(1 << 30, 100 << 30).is_ok());
    assert_refused(unpacking::check_array(8 << 20, (4 << 30) + 1), "over 4 GiB and 100 times");

    let mut archive = zipped(CompressionMethod::Deflated, &[("x.npy", &[0; 99])]);
    let entry = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[entry + 24..][..4].copy_from_slice(&4_000_000_000_u32.to_le_bytes());
    assert_refused(with_file(&archive, |path| npz::read(path, "x")), "unpack to 4000000000");
}

#[test]
fn a_gzipped_matrix_is_read_whole_and_within_the_limit() {
    let members = [gzipped(b"%%MatrixMarket matrix array real general\n2 1\n"), gzipped(b"1\n2\n")];
    let whole = members.concat();
    assert_eq!(read_gzipped(&whole).unwrap(), [1.0, 2.0]);
    assert_refused(read_gzipped(&whole[..whole.len() - 1]), "cut short");
    assert_refused(read_gzipped(b"%%MatrixMarket matrix array real general\n"), "another format");

    let comment = gzipped(&[&[b'%'; 1 << 19][..], b"\n"].concat());
    assert!(read_gzipped(&[whole.clone(), comment.repeat(60)].concat()).is_ok());
    assert_refused(
        read_gzipped(&[whole, comment.repeat(70)].concat()),
        "over 32 MiB and 100 times",
    );
}
