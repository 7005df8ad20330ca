//! How far a compressed file may unpack. A small one could otherwise take all memory, or hours.

use std::fs::File;
use std::io::{self, BufReader, Read, Take};

use flate2::bufread::MultiGzDecoder;
use kernweave::Result;

use crate::errors::{damaged, refused};

/// Beyond an allowance, data may be this many times its packed size.
const RATIO: u64 = 100;
/// Arrays of zeros pack a thousandfold, and are common.
const ARRAY_ALLOWANCE_GIB: u64 = 4;
/// Lower, since a gzip file's size shows only once it has been parsed that far.
const TEXT_ALLOWANCE_MIB: u64 = 32;
/// The most that deflate can reach.
const DEFLATE_RATIO: u64 = 1032;

/// Checks what an archive declares of an array, before any of it is unpacked.
pub(crate) fn check_array(packed: u64, unpacked: u64) -> Result<()> {
    let sizes = format!("{packed} bytes would unpack to {unpacked}");
    if unpacked > packed.saturating_mul(RATIO).max(ARRAY_ALLOWANCE_GIB << 30) {
        let problem =
            format!("{sizes}, which is over {ARRAY_ALLOWANCE_GIB} GiB and {RATIO} times as many");
        return Err(refused(problem, "if you trust the file, unzip it and name the .npy file"));
    }
    if unpacked > packed.saturating_mul(DEFLATE_RATIO) { Err(damaged(sizes)) } else { Ok(()) }
}

/// The text in a gzip file.
pub(crate) struct Gunzipped {
    /// `Take` counts the packed bytes.
    decoder: MultiGzDecoder<Take<BufReader<File>>>,
    unpacked: u64,
}

impl Gunzipped {
    pub fn new(file: File) -> Self {
        Self { decoder: MultiGzDecoder::new(BufReader::new(file).take(u64::MAX)), unpacked: 0 }
    }
}

impl Read for Gunzipped {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.decoder.read(bytes)?;
        self.unpacked += len as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > packed.saturating_mul(RATIO).max(TEXT_ALLOWANCE_MIB << 20) {
            let problem =
                format!("it unpacks to over {TEXT_ALLOWANCE_MIB} MiB and {RATIO} times its size");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        Ok(len)
    }
}
