//! Compiles generated C to a shared library with the system's compiler, and loads it.

use std::collections::HashSet;
use std::ffi::c_void;
use std::hash::Hash;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs, io};

use kernweave_core::backend::{Codegen, KernelLaunch};
use kernweave_core::cache::{Cache, Digest, Key};
use kernweave_core::provider::{Error, ErrorKind, Result};
use kernweave_ffi::Scratch;
use kernweave_jit::ir::{Kernel, Space};
use kernweave_jit::print::{C, C_ENTRY, print};
use rayon::prelude::*;

use super::batch::{self, Member};
use crate::host::{HostKernel, Loader};

/// Nothing reads `errno` or the exception flags, and keeping them would prevent vectorising.
const FLAGS: &[&str] =
    &["-std=gnu11", "-O3", "-shared", "-fwrapv", "-fno-math-errno", "-fno-trapping-math"];

/// Partial redundancy elimination turns chains of selects into branches, which are not vectorised. The
/// other passes rearrange loops that are already in the order that they should have.
const GCC_FLAGS: &[&str] = &[
    "-fno-tree-pre",
    "-fno-loop-interchange",
    "-fno-loop-unroll-and-jam",
    "-fno-tree-loop-distribution",
    "-fno-tree-loop-distribute-patterns",
];

/// For position-independent code and the mathematics library. Clang refuses both for Windows, which
/// needs neither.
const UNIX_FLAGS: &[&str] = &["-fPIC", "-lm"];

/// The first that the compiler takes is used. Left alone, it uses half of AVX-512's width on Intel's cores.
const PROCESSOR_FLAGS: [&str; 4] =
    ["-march=native -mprefer-vector-width=512", "-march=native", "-mcpu=native", ""];

/// A kernel with larger arrays runs on the pool, since the caller's stack may be small.
const CALLERS_STACK_BYTES: usize = 64 << 10;

pub(super) struct Compiler {
    /// The program, and the arguments that every call starts with.
    command: Vec<String>,
    version: String,
    is_for_windows: bool,
    pub has_bf16_pairs: bool,
    /// Covers the compiler's version and the processor's features.
    pub identity: Digest,
}

impl Compiler {
    /// The compiler named in `CC`, or else the first of the usual ones. Fails with the reason.
    pub fn find() -> Result<Self, String> {
        let chosen = env::var("CC").ok().filter(|command| !command.trim().is_empty());
        let programs =
            chosen.as_deref().map_or(vec!["cc", "gcc", "clang"], |command| vec![command]);
        let commands = programs
            .iter()
            .flat_map(|program| PROCESSOR_FLAGS.map(|flags| format!("{program} {flags}")));
        let found = commands.into_iter().find_map(|command| Self::probe(&command));
        found.ok_or_else(|| format!("`{}` does not run", programs.join("` or `")))
    }

    pub fn description(&self) -> String {
        format!("kernels compiled by {} {}", self.command[0], self.version)
    }

    /// The predefined macros name the version and every instruction set that will be used.
    fn probe(command: &str) -> Option<Self> {
        let mut command: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
        let mut probe = Command::new(&command[0]);
        probe.args(&command[1..]).args(["-E", "-dM", "-x", "c", "-"]).stdin(Stdio::null());
        let output = probe.output().ok().filter(|output| output.status.success())?;
        let macros = String::from_utf8_lossy(&output.stdout);
        let version = macros.lines().find_map(|line| line.strip_prefix("#define __VERSION__ "))?;
        if macros.contains("#define __GNUC__ ") && !macros.contains("#define __clang__ ") {
            command.extend(GCC_FLAGS.iter().map(|&flag| flag.to_owned()));
        }
        let identity = Digest::of(&(&command, &macros));
        let (version, is_for_windows) =
            (version.trim_matches('"').to_owned(), macros.contains("#define _WIN32 "));
        let has_bf16_pairs = macros.contains("#define __AVX512BF16__ ");
        let compiler = Self { command, version, is_for_windows, has_bf16_pairs, identity };
        // There, Clang is often installed without the C library that it links with.
        let links = || {
            let folder = Scratch::new_in(&env::temp_dir())?;
            compiler.compile("int probe;", FLAGS, folder.path())
        };
        (!is_for_windows || links().is_ok()).then_some(compiler)
    }

    fn compile(&self, source: &str, flags: &[&str], folder: &Path) -> io::Result<Vec<u8>> {
        let (input, output) = (folder.join("kernel.c"), folder.join("kernel.so"));
        fs::write(&input, source)?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).args(flags).arg(input).arg("-o").arg(&output);
        command.args(if self.is_for_windows { &[] } else { UNIX_FLAGS });
        // A compiler that is killed leaves its own temporary files.
        command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, folder)));
        let done = command.stdin(Stdio::null()).output()?;
        if !done.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&done.stderr)));
        }
        fs::read(output)
    }
}

impl Loader for Compiler {
    fn load(
        &self,
        kernel: &Arc<Kernel>,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Box<dyn HostKernel>> {
        let failed = |error: io::Error| {
            let problem = format!(
                "`{}` could not build the kernel {}: {error}",
                self.command[0], kernel.name
            );
            Error::new(ErrorKind::Compile, problem).with_help(
                "name a working C compiler in CC, and a folder that you can write to in KERNWEAVE_CACHE",
            )
        };
        let flags = flags(codegen);
        let Member { source, key, .. } = printed(&self.identity, kernel, &flags);
        let compile = || {
            let source = format!("{}\n{source}", C.prelude);
            in_private_folder(cache, |folder| self.compile(&source, &flags, folder)).map_err(failed)
        };
        let (binary, symbol) = match batch::resolve(cache, cache.get_or_make(key, compile)?) {
            Some(found) => found,
            None => {
                cache.bundling().miss("a kernel is not in the bundle")?;
                (compile().inspect(|binary| cache.put(key, binary))?, C_ENTRY.to_owned())
            }
        };
        let open = |folder: &Path| Compiled::open(&binary, &symbol, kernel, folder);
        Ok(Box::new(in_private_folder(cache, open).map_err(failed)?))
    }

    fn precompile(&self, kernels: &[&Arc<Kernel>], codegen: &Codegen, cache: &Cache) {
        if kernels.len() < 2 {
            return;
        }
        let (flags, mut seen) = (flags(codegen), HashSet::new());
        let all = kernels.par_iter().map(|kernel| printed(&self.identity, kernel, &flags));
        let mut missing: Vec<_> = all.filter(|it| cache.get(it.key).is_none()).collect();
        missing.retain(|member| seen.insert(member.key));
        // `load` gives the error.
        if missing.is_empty() || cache.bundling().miss("").is_err() {
            return;
        }
        batch::pack(missing).into_par_iter().for_each(|members| {
            // After a failure each is compiled alone, and so the error names the right one.
            _ = cache.scratch().and_then(|folder| {
                let binary = self.compile(&batch::source(&members), &flags, folder.path());
                binary.map(|binary| batch::store(cache, &members, &binary))
            });
        });
    }
}

/// A kernel from a bundle, if that has it.
pub(super) fn load_bundled(
    kernel: &Kernel,
    codegen: &Codegen,
    cache: &Cache,
) -> Option<Result<Box<dyn HostKernel>>> {
    let key = cache.bundling().has_bundle().then(|| printed(&(), kernel, &flags(codegen)).key)?;
    let (binary, symbol) = batch::resolve(cache, cache.get(key)?)?;
    let opened =
        in_private_folder(cache, |folder| Compiled::open(&binary, &symbol, kernel, folder));
    Some(opened.map(|it| Box::new(it) as _).map_err(|error| {
        let problem = format!("the bundle's kernel {} cannot be loaded: {error}", kernel.name);
        Error::new(ErrorKind::Compile, problem).with_help(
            "make the bundle on a system like this one, and name a folder that you can write to in KERNWEAVE_CACHE",
        )
    }))
}

fn printed<'k>(compiler: &impl Hash, kernel: &'k Kernel, flags: &[&str]) -> Member<'k> {
    let source = print(kernel, &C);
    let key = Key::made_by(compiler, &(flags, C.prelude, &source));
    Member { name: &kernel.name, source, key }
}

fn flags(codegen: &Codegen) -> Vec<&str> {
    let contraction = if codegen.contract { "-ffp-contract=fast" } else { "-ffp-contract=off" };
    let own = FLAGS.iter().copied().chain([contraction]).chain(codegen.line_info.then_some("-g"));
    own.chain(codegen.flags.iter().map(String::as_str)).collect()
}

/// Tries `work` in the cache first, since code in the temporary folder is often not allowed to run.
/// The cache may be full or read-only, though.
fn in_private_folder<T>(cache: &Cache, work: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let cached = cache.scratch().and_then(|scratch| work(scratch.path()));
    cached.or_else(|_| work(Scratch::new_in(&env::temp_dir())?.path()))
}

struct Compiled {
    entry: unsafe extern "C" fn(*const *mut c_void, u32, u32) -> bool,
    groups: u32,
    stack_bytes: usize,
    _library: libloading::Library,
}

impl Compiled {
    /// Loads a copy of `binary`, so that what runs is what the checksum was taken of.
    fn open(binary: &[u8], symbol: &str, kernel: &Kernel, folder: &Path) -> io::Result<Self> {
        let path = folder.join("kernel.so");
        fs::write(&path, binary)?;
        let described = |error: libloading::Error| {
            io::Error::other(std::error::Error::source(&error).unwrap_or(&error).to_string())
        };
        let private = kernel.arrays.iter().filter(|array| array.space == Space::Private);
        let stack_bytes = private.map(|array| array.len * array.ty.bytes()).sum();
        // SAFETY: the library is built from the printer's source, which has no initialisers and
        // defines the entry with this signature. The pointer is kept together with the library.
        unsafe {
            let library = libloading::Library::new(&path).map_err(described)?;
            let entry = *library.get(symbol).map_err(described)?;
            Ok(Self { entry, groups: kernel.groups, stack_bytes, _library: library })
        }
    }
}

impl HostKernel for Compiled {
    unsafe fn run(&self, launch: &KernelLaunch) -> Result<()> {
        let (arguments, groups) = (&launch.arguments, launch.groups().unwrap_or(self.groups));
        let run = |first: u32, count: u32| {
            let arguments: Vec<_> = arguments.iter().map(|address| address.pointer()).collect();
            // SAFETY: the caller's promise. Groups that race get unspecified values, and stay in bounds.
            match unsafe {
                (self.entry)(arguments.as_ptr(), first, groups.min(first.saturating_add(count)))
            } {
                true => Ok(()),
                false => Err(Error::new(
                    ErrorKind::OutOfMemory,
                    "the host has no room for a group's threads",
                )),
            }
        };
        if groups <= 1 {
            return run(0, 1);
        }
        // A few shares for each thread even out their speeds.
        let share = groups.div_ceil(8 * rayon::current_num_threads() as u32);
        (0..groups.div_ceil(share)).into_par_iter().try_for_each(|nth| run(nth * share, share))
    }

    fn needs_pool(&self, launch: &KernelLaunch) -> bool {
        launch.groups().unwrap_or(self.groups) > 1 || self.stack_bytes > CALLERS_STACK_BYTES
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Probes a stand-in for Clang on Windows, which runs `link` in place of its linker.
    fn probed(link: &str) -> Option<Compiler> {
        let folder = Scratch::new_in(&env::temp_dir()).unwrap();
        let script = format!(
            "case \"$*\" in
             *-fPIC*|*-lm) exit 1;;
             *-dM*) echo '#define _WIN32 1'; echo '#define __VERSION__ \"Clang\"';;
             *) for output; do :; done; {link};;
             esac"
        );
        fs::write(folder.path().join("clang"), script).unwrap();
        Compiler::probe(&format!("sh {}/clang", folder.path().display()))
    }

    #[test]
    fn a_compiler_for_windows_gets_its_own_flags_and_must_link() {
        assert!(probed("touch \"$output\"").is_some());
        assert!(probed("exit 1").is_none());
    }
}
