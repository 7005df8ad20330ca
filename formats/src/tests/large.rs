//! Tensors of several pieces.

use super::*;
use crate::npz;
use crate::pieces::PIECE_BYTES;

/// No two of its elements are equal.
fn numbered(shape: &[usize]) -> Array {
    counting(DType::C64, shape)
}

const PIECE: usize = PIECE_BYTES / 16;

#[test]
fn a_buffer_goes_through_every_format_in_pieces() {
    with_device(|device, folder| {
        let array = numbered(&[2 * PIECE + 3]);
        let buffer = array.clone().into_buffer(device).unwrap();
        let real = Array { dtype: DType::F64, shape: vec![array.len(), 2], ..array.clone() };
        let paths = ["x.npy", "x.npz", "r.safetensors"].map(|name| folder.join(name));
        let mut destinations = Destinations::new();
        for (name, path) in ["x", "x", "r"].into_iter().zip(&paths) {
            destinations
                .add(name, WholeFile::claim(path).unwrap(), Format::of(path).unwrap())
                .unwrap();
        }
        destinations
            .write_buffers(&[("x", &buffer), ("r", &real.upload(device).unwrap())])
            .unwrap();
        let download = |buffer: Result<_>| Array::download(&buffer.unwrap()).unwrap();
        assert_eq!(download(npy::load(&paths[0], device)), array);
        assert_eq!(download(npz::load(&paths[1], None, device)), array);
        assert_eq!(download(safetensors::load(&paths[2], None, device)), real);
    });
}

#[test]
fn fortran_order_is_undone_across_pieces() {
    for [a, b, c] in [[PIECE + 5, 1, 2], [37, 91, PIECE / 2000], [1, 3, 5]] {
        let array = numbered(&[a, b, c]);
        let mut stored = Vec::new();
        for at in 0..array.len() {
            let place = (at % a * b + at / a % b) * c + at / a / b;
            stored.extend_from_slice(&array.bytes[place * 16..][..16]);
        }
        assert_eq!(
            read_npy("'=c16'", "True", &format!("({a}, {b}, {c})"), &stored).unwrap(),
            array
        );
    }
}
