//! From source to cubins and LTO-IR, for generated kernels and for providers alike.

use std::hash::Hash;

use kernweave_core::backend::{Codegen, Progress};
use kernweave_core::cache::{Cache, Key};
use kernweave_core::provider::host::{AS_CALLBACK, CompilerAccess, SourceParts};
use kernweave_core::provider::{Error, ErrorKind, Result, Target, Version};
use kernweave_jit::print::CUDA;

use super::instances::{self, Weight};
use super::nvjitlink::Linker;
use super::nvrtc::{Nvrtc, Product};
use super::targets::{has_own_instructions, sm};
use super::{heavy, ptx};

/// NVRTC and nvJitLink, set up for one architecture and one profile. It needs no device.
pub struct Toolchain<'a> {
    /// Without it, only what a bundle holds is found.
    nvrtc: Result<&'a Nvrtc, &'a Error>,
    /// A real architecture, since a driver refuses PTX that is newer than itself.
    architecture: String,
    /// That of the GPU which loads the code. It is newer where a plan is held to a target.
    hardware: String,
    codegen: &'a Codegen,
    cache: &'a Cache,
    progress: &'a Progress,
}

impl<'a> Toolchain<'a> {
    /// For the instructions of the `target`'s architecture, and for its hardware to load.
    pub fn new(
        nvrtc: &'a Nvrtc,
        target: &Target,
        codegen: &'a Codegen,
        cache: &'a Cache,
        progress: &'a Progress,
    ) -> Self {
        Self::of(Ok(nvrtc), target, codegen, cache, progress)
    }

    pub(super) fn of(
        nvrtc: Result<&'a Nvrtc, &'a Error>,
        target: &Target,
        codegen: &'a Codegen,
        cache: &'a Cache,
        progress: &'a Progress,
    ) -> Self {
        let [architecture, hardware] = [target.architecture(), target.hardware()].map(|it| {
            format!("-arch={}{}", sm(it), if has_own_instructions(it) { "a" } else { "" })
        });
        Self { nvrtc, architecture, hardware, codegen, cache, progress }
    }

    pub(super) fn cubin(&self, text: String) -> Result<Vec<u8>> {
        self.compile(&SourceParts { text, ..SourceParts::default() }, false)
    }

    /// The entry for `what`, which `make` builds if neither the bundle nor the disk has it.
    fn cached(
        &self,
        what: &impl Hash,
        make: impl FnOnce(&Nvrtc) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let version = self.nvrtc.map_or(Version::new(0, 0, 0), |nvrtc| nvrtc.version);
        let key = Key::made_by(&version, &(ptx::REVISION, &self.hardware, what));
        self.cache.get_or_make(key, || make(self.nvrtc.map_err(Error::clone)?))
    }

    fn is_held(&self) -> bool {
        self.architecture != self.hardware
    }

    /// A cubin runs only on its own generation. So the source is compiled for the target, whose
    /// assembler refuses any newer instruction, and its PTX is assembled again for the hardware.
    fn compile_held(&self, nvrtc: &Nvrtc, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let [assembly] = nvrtc.build(source, options, [Product::Ptx])?;
        let retarget =
            |it: &String| if *it == self.architecture { &self.hardware } else { it }.clone();
        assemble(nvrtc, &assembly, &Vec::from_iter(options.iter().map(retarget)))
    }

    fn linked(&self, nvrtc: &Nvrtc, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let linker = Linker::load(nvrtc.version)?;
        let (architecture, line_info) =
            ((true, &*self.architecture), (self.codegen.line_info, "-lineinfo"));
        let unfused = !self.codegen.contract;
        let by_ptx = linker.version < ptx::FIXED_IN || self.is_held();
        let switches =
            [(true, "-lto"), (by_ptx, "-ptx"), architecture, (unfused, "-fma=0"), line_info];
        let linked = linker.link(parts, chosen(&switches))?;
        if !by_ptx {
            return Ok(linked);
        }
        let switches = [(true, &*self.hardware), (unfused, "-fmad=false"), line_info];
        assemble(nvrtc, &linked, &Vec::from_iter(chosen(&switches)))
    }

    fn options(&self, for_linking: bool) -> Vec<String> {
        let Codegen { fast_math, contract, line_info, ref flags } = *self.codegen;
        let switches = [
            (fast_math, "-use_fast_math"),
            (!contract, "-fmad=false"),
            (line_info, "-lineinfo"),
            (for_linking, "-dlto"),
            (for_linking, "-rdc=true"),
            (true, &self.architecture),
        ];
        chosen(&switches).chain(flags.iter().cloned()).collect()
    }
}

impl CompilerAccess for Toolchain<'_> {
    fn prelude(&self) -> &str {
        CUDA.prelude
    }

    fn compile(&self, source: &SourceParts, for_linking: bool) -> Result<Vec<u8>> {
        let mut options = [self.options(for_linking), source.options.clone()].concat();
        let what = (options.clone(), &source.header_version, &source.text);
        let is_callback = options.extract_if(.., |option| option == AS_CALLBACK).count() > 0;
        options.extend(source.include.iter().map(|folder| format!("-I{folder}")));
        let build = |nvrtc: &Nvrtc| match for_linking {
            true => {
                if is_callback {
                    check_callback(nvrtc, &source.text, &options)?;
                }
                nvrtc.build(&source.text, &options, [Product::LtoIr]).map(|[ir]| ir)
            }
            false if self.is_held() => self.compile_held(nvrtc, &source.text, &options),
            false => nvrtc.compile(&source.text, &options),
        };
        self.cached(&what, |nvrtc| match &source.heavy {
            Some((name, time, bytes)) => heavy::run(name, *time, *bytes, self.progress, || {
                instances::run(nvrtc, Weight::Heavy, build)
            }),
            None => instances::run(nvrtc, Weight::Light, build),
        })
    }

    fn link(&self, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let link =
            |nvrtc: &Nvrtc| instances::run(nvrtc, Weight::Light, |it| self.linked(it, parts));
        self.cached(&("link", self.options(true), parts), link)
    }
}

/// The cubin for PTX, without the NOTs that this NVRTC may lose.
fn assemble(nvrtc: &Nvrtc, assembly: &[u8], options: &[String]) -> Result<Vec<u8>> {
    let text = ptx::text(assembly)
        .ok_or_else(|| Error::new(ErrorKind::Compile, "the compiler's PTX is not text"))?;
    nvrtc.assemble(ptx::mended(assembly, nvrtc.version).as_deref().unwrap_or(text), options)
}

/// A library links a callback by itself, so nothing can rewrite its PTX. Its nvJitLink may be as old
/// as NVRTC.
fn check_callback(nvrtc: &Nvrtc, source: &str, options: &[String]) -> Result<()> {
    if nvrtc.version >= ptx::FIXED_IN {
        return Ok(());
    }
    let options = Vec::from_iter(options.iter().filter(|&option| option != "-dlto").cloned());
    let [assembly] = nvrtc.build(source, &options, [Product::Ptx])?;
    if ptx::mended(&assembly, nvrtc.version).is_none() {
        return Ok(());
    }
    let problem = format!("the callback has a bitwise NOT, which CUDA {} can lose", nvrtc.version);
    Err(Error::new(ErrorKind::Unavailable, problem)
        .with_help(format!("run `kernweave setup nvrtc` for CUDA {}", ptx::FIXED_IN)))
}

fn chosen<'s>(switches: &'s [(bool, &str)]) -> impl Iterator<Item = String> + 's {
    switches.iter().filter(|(on, _)| *on).map(|(_, flag)| (*flag).to_owned())
}
