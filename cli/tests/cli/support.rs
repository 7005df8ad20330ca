//! Running the command, and deciding which tests can run here.

use std::path::{self, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use libtest_mimic::Trial;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

/// An empty working folder, with a cache of its own.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let binary = path_in("KERNWEAVE_BIN").unwrap_or(env!("CARGO_BIN_EXE_kernweave").into());
        let mut command = Command::new(binary);
        command.args(arguments).current_dir(self.0.path());
        command.env("KERNWEAVE_DEVICE", "cpu").env("KERNWEAVE_CACHE", self.path("cache"));
        command
    }

    /// As [`command`](Self::command), with none of this machine's settings, and these `folders` of
    /// the sandbox for libraries.
    pub fn isolated(&self, arguments: &[&str], folders: &[&str]) -> Command {
        let mut command = self.command(arguments);
        let folders = env::join_paths(folders.iter().map(|folder| self.path(folder))).unwrap();
        command.env_clear().env("KERNWEAVE_LIBRARY_PATH", folders).env("PATH", self.path("bin"));
        command.env("HOME", self.path("home")).env("KERNWEAVE_CACHE", self.path("cache"));
        command
    }

    /// Writes a file, and makes its folders.
    pub fn write(&self, file: &str, text: &str) -> PathBuf {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Every file under a `folder`, with its size.
    pub fn files(&self, folder: &str) -> Vec<(String, u64)> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten().flatten() {
            let name = format!("{folder}/{}", entry.file_name().display());
            match entry.metadata() {
                Ok(found) if found.is_dir() => files.extend(self.files(&name)),
                found => files.extend(found.map(|found| (name, found.len()))),
            }
        }
        files
    }

    /// Compiles C `source` to a stand-in for a library.
    pub fn stand_in(&self, file: &str, source: &str) {
        // cudarc asks for the driver by this name, and must not get a real one.
        let name = file.rsplit('/').next().unwrap().replace("libcuda.so.1", "libcuda.so");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{name}"), "-o"]);
        compiler.arg(self.write(file, "")).arg(self.write("stand_in.c", source));
        assert!(compiler.status().unwrap().success());
    }

    /// A driver in the folder `driver`, for that `encoded` version of CUDA and with no GPU.
    pub fn driver(&self, encoded: u32) {
        let source = format!(
            "int cuDriverGetVersion(int *version) {{ *version = {encoded}; return 0; }}
             int cuInit(unsigned flags) {{ return 100; }}
             int cuGetErrorString(int status, const char **text) {{ return 1; }}"
        );
        self.stand_in("driver/libcuda.so.1", &source);
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn output(&self, arguments: &[&str]) -> String {
        self.expect(0, arguments).0
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = self.output(&[arguments, &["--json"]].concat());
        assert_eq!(output.lines().count(), 1, "{output}");
        serde_json::from_str(&output).unwrap()
    }

    /// Checks that a command ends with `status`, and that its message holds `words`.
    #[track_caller]
    pub fn refuses(&self, status: i32, arguments: &[&str], words: &str) {
        let (_, message) = self.expect(status, arguments);
        assert!(message.contains(words), "{arguments:?} said: {message}");
        assert!(!message.contains(".rs:"), "{arguments:?} names Rust source: {message}");
    }

    /// The shape and values of `y` after a `run`, which may be `f32` or `f64`.
    #[track_caller]
    pub fn y(&self, arguments: &[&str]) -> (Vec<usize>, Vec<f64>) {
        self.output(&[&["run", "--out", "y=y.safetensors"], arguments].concat());
        read_floats(self.path("y.safetensors"), "y")
    }

    #[track_caller]
    fn expect(&self, status: i32, arguments: &[&str]) -> (String, String) {
        let output = self.command(arguments).output().expect("KERNWEAVE_BIN names the command");
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(output.status.code(), Some(status), "{arguments:?} said: {out}{err}");
        (out, err)
    }
}

/// What the `doctor --json` of this `command` says of the library `name`.
#[track_caller]
pub fn library(command: &mut Command, name: &str) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    report["libraries"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

/// Trials that need Linux, named after their functions.
macro_rules! on_linux {
    ($($test:ident),* $(,)?) => {{
        vec![$($crate::support::trial(stringify!($test), &["linux"], $test)),*]
    }};
}
pub(crate) use on_linux;

pub fn read_floats(path: PathBuf, key: &str) -> (Vec<usize>, Vec<f64>) {
    let bytes = fs::read(path).unwrap();
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor(key).unwrap();
    let values = match tensor.dtype() {
        Dtype::F16 => kernweave::DType::F16.decode(tensor.data()),
        Dtype::F32 => kernweave::DType::F32.decode(tensor.data()),
        Dtype::F64 => kernweave::DType::F64.decode(tensor.data()),
        Dtype::C64 => kernweave::DType::C32.decode(tensor.data()),
        Dtype::I32 => kernweave::DType::I32.decode(tensor.data()),
        Dtype::I64 => kernweave::DType::I64.decode(tensor.data()),
        other => panic!("`{key}` is {other}"),
    };
    (tensor.shape().to_vec(), values)
}

pub fn test_data() -> Option<PathBuf> {
    path_in("KERNWEAVE_TEST_DATA").filter(|folder| folder.is_dir())
}

/// A test that `needs` devices, libraries, `linux`, or the `data`.
pub fn trial(name: &str, needs: &[&str], test: impl FnOnce(&Sandbox) + Send + 'static) -> Trial {
    let absent: Vec<_> = needs.iter().copied().filter(|need| !is_present(need)).collect();
    if absent.is_empty() {
        return Trial::test(name, || {
            test(&Sandbox::new());
            Ok(())
        });
    }
    let required = env::var("KERNWEAVE_REQUIRE").unwrap_or_default();
    let is_required = required.split(',').any(|name| absent.contains(&name.trim()));
    let reason = format!("absent here: {}", absent.join(", "));
    Trial::test(name, || Err(reason.into())).with_ignored_flag(!is_required)
}

fn is_present(need: &str) -> bool {
    static DOCTOR: LazyLock<Value> = LazyLock::new(|| Sandbox::new().json(&["doctor"]));
    match need {
        "data" => return test_data().is_some(),
        "nvrtc" => return crate::bundles::nvrtc_folder().is_some(),
        "linux" => return cfg!(target_os = "linux"),
        _ => {}
    }
    let kind = if ["cudnn", "cufft", "cusparse"].contains(&need) { "providers" } else { "devices" };
    DOCTOR[kind].as_array().unwrap().iter().any(|found| {
        found["name"].as_str().unwrap().split(':').next() == Some(need)
            && found["available"] == true
    })
}

/// Absolute, since commands run in another folder.
fn path_in(variable: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(variable)?).ok()
}
