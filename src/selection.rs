//! Finds a back end by its name, or by its kind and its hardware's name.

use std::sync::Arc;

use kernweave_core::backend::Backend;
use kernweave_devices::{Compiler, open_with};
use kernweave_provider::{Error, ErrorKind, Result};

/// The back ends that open, best first.
pub(crate) fn present() -> impl Iterator<Item = Arc<dyn Backend>> {
    kernweave_devices::names().into_iter().filter_map(|name| kernweave_devices::open(&name).ok())
}

pub(crate) fn open(name: &str, compiler: Compiler) -> Result<Arc<dyn Backend>> {
    // A processor's description may hold an `@` too, and a GPU's does not.
    match name.split_once('@').filter(|_| name.starts_with("cuda:")) {
        Some((gpu, target)) => {
            open_with(&format!("{}@{target}", find(gpu, compiler)?.info().name), compiler)
        }
        None => find(name, compiler),
    }
}

fn find(name: &str, compiler: Compiler) -> Result<Arc<dyn Backend>> {
    let is_text = |(_, wanted): &(_, &str)| !wanted.chars().all(|it| it.is_ascii_digit());
    let Some((kind, wanted)) = name.split_once(':').filter(is_text) else {
        return open_with(name, compiler);
    };
    // This tells why, if there is no device of the kind at all.
    open_with(kind, compiler)?;
    let names = kernweave_devices::names();
    let of_kind = names.iter().filter(|name| name.split(':').next() == Some(kind));
    let mut others = Vec::new();
    for backend in of_kind.filter_map(|name| open_with(name, compiler).ok()) {
        let info = backend.info();
        if info.description.to_lowercase().contains(&wanted.to_lowercase()) {
            return Ok(backend);
        }
        others.push(format!("{} ({})", info.name, info.description));
    }
    Err(Error::new(ErrorKind::Name, format!("no {kind} device is called `{wanted}`"))
        .with_help(format!("choose from {}", others.join(", "))))
}
