//! The INPUT arguments: `name=` and where its data comes from.

use std::path::{Path, PathBuf};

use kernweave::{
    Buffer, DType, Device, Graph, MatrixMarket, Number, Sizes, SparseElement, SparseMatrix, Tensor,
    c64,
};
use kernweave_formats::{Format, matrix_market, npy, npz, safetensors};

use super::lexer::{is_name, parse_number};
use super::shape::Shape;
use super::{Size, Value, has_extension, mistake};
use crate::random::random;
use crate::{Error, Result};

/// An INPUT argument whose form has been checked: `x=file.npy`, `x=file.npz:KEY`,
/// `w=file.safetensors:KEY`, `A=file.mtx`, `s=2.5`, or `x=bf16:8192x1024` for random data.
#[derive(Debug)]
pub struct Input<'a> {
    name: &'a str,
    origin: Origin<'a>,
}

#[derive(Debug, PartialEq)]
enum Origin<'a> {
    Npy(&'a Path),
    Npz {
        path: &'a Path,
        key: Option<&'a str>,
    },
    Safetensors {
        path: &'a Path,
        key: Option<&'a str>,
    },
    /// The index of sharded .safetensors files.
    Shards {
        path: &'a Path,
        key: Option<&'a str>,
    },
    MatrixMarket(&'a Path),
    Number(Number),
    Random(DType, Shape),
}

/// An input that is ready for a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Data {
    /// It takes the type of the tensor that it meets.
    Number(Number),
    /// A dense tensor.
    Buffer(Buffer),
    /// For the left side of `@`.
    Sparse(SparseMatrix),
}

impl Data {
    /// What the input of this `name` is in `graph`. A buffer enters through `place`.
    pub(super) fn value<'g>(
        &self,
        name: &str,
        graph: &'g Graph,
        place: impl FnOnce(&Buffer) -> Result<Tensor<'g>>,
    ) -> Result<Value<'g>> {
        Ok(match *self {
            Self::Buffer(ref buffer) => Value::Tensor(place(buffer)?),
            Self::Sparse(ref matrix) => Value::Sparse(graph.sparse(matrix)),
            Self::Number(Number::Float(x)) => Value::Tensor(graph.scalar(name, x)),
            // No one type of scalar suits `i8`, `u8` and float tensors alike. A literal does.
            Self::Number(whole) => Value::Literal(whole),
        })
    }
}

impl<'a> Input<'a> {
    /// Checks each argument, and that no name is given twice. It reads no file.
    pub fn parse_all(arguments: &'a [impl AsRef<str>]) -> Result<Vec<Self>> {
        Self::parse_sized(arguments, &[])
    }

    /// As [`parse_all`](Self::parse_all), where random data may have `sizes` for axes: `x=bf16:Mx1024`.
    pub fn parse_sized(arguments: &'a [impl AsRef<str>], sizes: &[Size]) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        for argument in arguments.iter().map(AsRef::as_ref) {
            let blame = |error: Error| error.within(format!("input `{argument}`")).bad_usage();
            inputs.push(Self::parse(argument, &inputs, sizes).map_err(blame)?);
        }
        Ok(inputs)
    }

    /// What the pipeline calls it.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Reads or draws its data, and puts that on the `device`.
    pub fn load(&self, device: &Device) -> Result<Data> {
        self.origin.load(self.name, device).map_err(|error| self.blame(error))
    }

    /// The file that it comes from, with its format if results can have that too.
    pub fn file(&self) -> Option<(&'a Path, Option<Format>)> {
        match self.origin {
            Origin::Npy(path) => Some((path, Some(Format::Npy))),
            Origin::Safetensors { path, .. } => Some((path, Some(Format::Safetensors))),
            Origin::Npz { path, .. } => Some((path, Some(Format::Npz))),
            Origin::MatrixMarket(path) | Origin::Shards { path, .. } => Some((path, None)),
            Origin::Number(_) | Origin::Random(..) => None,
        }
    }

    /// The .safetensors files that its [`file`](Self::file) lists, if that is an index.
    pub fn shards(&self) -> Result<Vec<PathBuf>> {
        match self.origin {
            Origin::Shards { path, .. } => {
                safetensors::shards(path).map_err(|error| self.blame(error.into()))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Its type and shape, if it is random data that follows a size.
    pub(super) fn with_named_axes(&self) -> Option<(DType, &Shape)> {
        match &self.origin {
            Origin::Random(dtype, shape) if shape.names().next().is_some() => Some((*dtype, shape)),
            _ => None,
        }
    }

    fn blame(&self, error: Error) -> Error {
        error.within(format!("input `{}`", self.name))
    }

    fn parse(argument: &'a str, earlier: &[Self], sizes: &[Size]) -> Result<Self> {
        let (name, origin) = argument.split_once('=').ok_or_else(no_form)?;
        if !is_name(name) {
            return Err(mistake(format!("`{name}` cannot be a name")).with_help(
                "use letters, digits and `_`, and no number, `true`, `false`, `inf` or `nan`",
            ));
        }
        if earlier.iter().any(|input| input.name == name) {
            return Err(mistake(format!("`{name}` is given twice")).with_help("remove one"));
        }
        Ok(Self { name, origin: Origin::parse(origin, sizes)? })
    }
}

impl<'a> Origin<'a> {
    fn load(&self, name: &str, device: &Device) -> Result<Data> {
        Ok(Data::Buffer(match self {
            Self::Number(number) => return Ok(Data::Number(*number)),
            Self::MatrixMarket(path) => return load_matrix(path, device),
            Self::Npy(path) => npy::load(path, device)?,
            Self::Npz { path, key } => npz::load(path, *key, device)?,
            Self::Safetensors { path, key } | Self::Shards { path, key } => {
                safetensors::load(path, *key, device)?
            }
            Self::Random(dtype, shape) => {
                draw(name, *dtype, &shape.at(&Sizes::default())?, device)?
            }
        }))
    }

    fn parse(text: &'a str, sizes: &[Size]) -> Result<Self> {
        let cuts = text.match_indices(':').map(|(at, _)| (&text[..at], Some(&text[at + 1..])));
        let is_matrix = |path| has_extension(path, "mtx");
        if let Some(origin) =
            cuts.chain([(text, None)]).find_map(|(path, key)| Self::keyed(path, key))
        {
            Ok(origin)
        } else if has_extension(text, "npy") {
            Ok(Self::Npy(Path::new(text)))
        } else if is_matrix(text) || has_extension(text, "gz") && is_matrix(&text[..text.len() - 3])
        {
            Ok(Self::MatrixMarket(Path::new(text)))
        } else if let Some((dtype, shape)) = text.split_once(':')
            && !text.contains(['/', '\\'])
            && !dtype.contains('.')
        {
            Ok(Self::Random(dtype.parse()?, Shape::parse(shape, sizes)?))
        } else {
            parse_number(text).map(Self::Number).ok_or_else(no_form)
        }
    }

    /// If `file` is of a format that holds tensors by name.
    fn keyed(file: &'a str, key: Option<&'a str>) -> Option<Self> {
        let path = Path::new(file);
        match Format::of(path) {
            Some(Format::Npz) => Some(Self::Npz { path, key }),
            Some(Format::Safetensors) => Some(Self::Safetensors { path, key }),
            _ => has_extension(file, "json").then_some(Self::Shards { path, key }),
        }
    }
}

fn load_matrix(path: &Path, device: &Device) -> Result<Data> {
    fn upload<T: SparseElement>(file: MatrixMarket, device: &Device) -> Result<Data> {
        let matrix = file.to_csr::<T>()?;
        drop(file);
        Ok(Data::Sparse(device.upload_sparse(&matrix)?))
    }
    let file = matrix_market::read(path)?;
    match file.dtype() {
        _ if !file.is_sparse() => Ok(Data::Buffer(matrix_market::into_buffer(file, device)?)),
        DType::C64 => upload::<c64>(file, device),
        _ => upload::<f64>(file, device),
    }
}

/// The random data of the input `name`.
pub(super) fn draw(name: &str, dtype: DType, shape: &[usize], device: &Device) -> Result<Buffer> {
    // An absent GPU keeps no data, and its tensors may be larger than the host.
    if kernweave_devices::open(device.name())?.is_offline() {
        return Ok(device.zeros(dtype, shape)?);
    }
    Ok(random(name, dtype, shape, 1.0)?.into_buffer(device)?)
}

fn no_form() -> Error {
    mistake("this is no form of input").with_help(
        "write name=file.npy, name=file.npz:KEY, name=file.safetensors:KEY, name=file.mtx, \
        name=file.mtx.gz, name=2.5 or name=bf16:8192x1024",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_told_from_the_others() {
        let path = Path::new("a=b/m.safetensors");
        for (argument, origin) in [
            ("x=f32:2.npy", Origin::Npy(Path::new("f32:2.npy"))),
            ("x=a=b/m.safetensors:w:0.npy", Origin::Safetensors { path, key: Some("w:0.npy") }),
            ("x=a=b/m.safetensors", Origin::Safetensors { path, key: None }),
            ("x=C:\\z.NPZ:w", Origin::Npz { path: Path::new("C:\\z.NPZ"), key: Some("w") }),
            (
                "x=m.index.json:w",
                Origin::Shards { path: Path::new("m.index.json"), key: Some("w") },
            ),
            ("x=m.mtx.gz", Origin::MatrixMarket(Path::new("m.mtx.gz"))),
            ("x=f64:2.mtx", Origin::MatrixMarket(Path::new("f64:2.mtx"))),
            ("x=C:\\é 1.MTX", Origin::MatrixMarket(Path::new("C:\\é 1.MTX"))),
            ("x=-2.5e1", Origin::Number(Number::Float(-25.0))),
            ("x=-2", Origin::Number(Number::Int(-2))),
            ("x=bf16:8x0x3", Origin::Random(DType::BF16, Shape::parse("8x0x3", &[]).unwrap())),
            ("x=u8:", Origin::Random(DType::U8, Shape::parse("", &[]).unwrap())),
        ] {
            assert_eq!(Input::parse(argument, &[], &[]).unwrap().origin, origin);
        }
    }

    #[test]
    fn malformed_inputs_say_what_to_do() {
        for argument in
            ["x", "x=", "=1", "2x=1", "inf=1", "x=f31:2", "x=f32:2,3", "x=m.pt:w", "x=m.tar.gz"]
        {
            let error = Input::parse(argument, &[], &[]).expect_err(argument);
            assert!(error.to_string().contains("\nhelp: "), "{error}");
        }
    }
}
