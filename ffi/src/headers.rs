use std::fs;

use crate::{MissingLibrary, search};

/// A folder of C or C++ headers, for code that is compiled at run time.
///
/// The search covers each folder of `KERNWEAVE_LIBRARY_PATH` and the `include` in or beside it,
/// then the CUDA toolkit, the active conda prefix and the system.
#[derive(Clone, Debug)]
pub struct Headers {
    folder: String,
    text: String,
}

impl Headers {
    /// The first folder that holds `header`, which is written as in an `#include`.
    pub fn find(header: &str) -> Result<Self, MissingLibrary> {
        let found = search::header_folders().find_map(|folder| {
            let text = fs::read_to_string(folder.join(header)).ok()?;
            Some(Self { folder: folder.into_os_string().into_string().ok()?, text })
        });
        found.ok_or_else(|| MissingLibrary::Absent(format!("the header {header}")))
    }

    /// The folder to give the compiler.
    pub fn folder(&self) -> &str {
        &self.folder
    }

    /// The number that the header which was looked for defines `name` as.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.text.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", defined, value, ..] if defined == name => value.parse().ok(),
            _ => None,
        })
    }
}
