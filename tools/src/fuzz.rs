//! Feeds each reader of users' files with seeded damage to a sound one. None may panic, and every
//! refusal must name the file. `KERNWEAVE_SEEDS` sets the number of tries.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::{env, fs};

use kernweave::{DType, Device, c64};
use kernweave_formats::{matrix_market, npy, npz, safetensors};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Result;
use crate::pipeline::{Data, Job, Pipeline};
use crate::random::random;

const WORDS: &[&str] = &[
    "0",
    "1",
    "-1",
    "3",
    "65536",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "1e999",
    "nan",
    "1D2",
    " ",
    "\t",
    "\r\n",
    "\n",
    "\0",
    "\u{feff}",
    "é",
    ",",
    ".",
    "(",
    ")",
    "[",
    "]",
    "'",
    "\"",
    "-",
    "=",
    "%",
    "#",
    "@",
    ".T",
    "x",
    ">",
    "True",
    "c16",
    "b1",
    "BOOL",
    "array",
    "pattern",
    "hermitian",
];

fn damaged(sound: &[u8], seed: u64) -> Vec<u8> {
    let (mut bytes, mut random) = (sound.to_vec(), Xoshiro256PlusPlus::seed_from_u64(seed));
    for _ in 0..random.random_range(1..4) {
        let start = random.random_range(0..=bytes.len());
        let from = random.random_range(0..sound.len());
        let new = match random.random_range(0..4) {
            0 => vec![random.random()],
            1 => sound[from..sound.len().min(from + random.random_range(0..12))].to_vec(),
            _ => WORDS.choose(&mut random).unwrap().as_bytes().to_vec(),
        };
        // Keeping the length leaves a binary header's sizes right.
        let replaced = if random.random() { new.len() } else { random.random_range(0..3) };
        bytes.splice(start..bytes.len().min(start + replaced), new);
    }
    bytes
}

fn fuzz<T>(name: &str, sound: &[u8], read: impl Fn(&Path) -> Result<T>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let try_on = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&path).err().map(|it| it.to_string())));
        // Writing over a file makes some file systems flush it.
        fs::remove_file(&path).unwrap();
        outcome.unwrap_or_else(|_| panic!("the input was {}", bytes.escape_ascii()))
    };
    assert_eq!(try_on(sound), None);
    let tries = env::var("KERNWEAVE_SEEDS").map_or(1000, |count| count.parse().unwrap());
    let refusals = (0..tries).filter_map(|seed| try_on(&damaged(sound, seed)));
    let refused = refusals.inspect(|message| assert!(message.contains(name), "{message}")).count();
    assert!(refused > 0 && refused < tries as usize, "{refused} were refused");
}

#[test]
fn damaged_arrays() {
    let (array, folder) =
        (random("x", DType::F16, &[2, 3], 1.0).unwrap(), tempfile::tempdir().unwrap());
    let paths = ["x.npy", "x.safetensors", "x.npz"].map(|name| folder.path().join(name));
    npy::write(&paths[0], &array).unwrap();
    safetensors::write(&paths[1], &[("x", &array), ("z", &array)]).unwrap();
    npz::write_compressed(&paths[2], &[("x", &array), ("z", &array)]).unwrap();
    let files = paths.map(|path| fs::read(path).unwrap());
    fuzz("x.npy", &files[0], |path| Ok(npy::read(path)?));
    fuzz("x.safetensors", &files[1], |path| Ok(safetensors::read(path, "x")?));
    fuzz("x.npz", &files[2], |path| Ok(npz::read(path, "x")?));
}

#[test]
fn damaged_matrices() {
    let read = |path: &Path| {
        let file = matrix_market::read(path)?;
        Ok(if file.is_sparse() {
            file.to_csr::<c64>().map(drop)
        } else {
            file.to_dense::<c64>().map(drop)
        }?)
    };
    for body in [
        "coordinate complex hermitian\n3 3 2\n2 1 2 3\n3 3 1 0",
        "array real symmetric\n2 2\n1\n2.5\n3",
    ] {
        fuzz("a.mtx", format!("%%MatrixMarket matrix {body}").as_bytes(), read);
    }
}

#[test]
fn damaged_pipelines() {
    let text = "a, b = top_k(-x @ x.T / 2, k=1) # c\ny = reshape(sum(a, axis=0) <= 1e-3, shape=[1, -1]); \
        z = cast(b, to=f16) * (3 - 1)";
    let cache = tempfile::tempdir().unwrap();
    let device = Device::builder().cache(cache.path()).open("check").unwrap();
    let x = Data::Buffer(device.zeros(DType::F32, [2, 3]).unwrap());
    fuzz("p.kw", text.as_bytes(), |path| {
        Job::new(Pipeline::open(path.to_str().unwrap())?, &device, [("x", x.clone())]).program(&[])
    });
}
