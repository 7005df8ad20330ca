//! Finds a model's files for the examples: in a folder, or on Hugging Face or the mirror in
//! `HF_ENDPOINT`. `HF_TOKEN` opens private and gated models.

mod download;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use kernweave_formats::safetensors;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// Where a model's files are. It is parsed from the path of a folder, or else from a name.
#[derive(Clone)]
pub struct Model(Source);

#[derive(Clone)]
enum Source {
    Folder(PathBuf),
    Hub(String),
}

impl Model {
    /// The model on Hugging Face whose `name` is as in `timm/resnet18.a1_in1k`.
    pub fn named(name: &str) -> Result<Self> {
        // The name becomes a path in the cache, which it must not leave.
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_name = name.split_once('/').is_some_and(|(a, b)| is_word(a) && is_word(b));
        ensure!(is_name, "`{name}` is neither a folder nor a name such as `owner/model`");
        Ok(Self(Source::Hub(name.to_owned())))
    }

    /// Whether its files are downloaded.
    pub fn is_remote(&self) -> bool {
        matches!(self.0, Source::Hub(_))
    }

    /// The path of one of its files, which is downloaded to the user's cache if need be.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        let folder = self.folder()?;
        let path = folder.join(file);
        let Source::Hub(name) = &self.0 else { return Ok(path) };
        if path.exists() {
            return Ok(path);
        }
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        // Another process may have held the lock.
        if !path.exists() {
            download::fetch(name, file, &path)
                .with_context(|| format!("cannot download {file}; name a folder that holds it"))?;
        }
        Ok(path)
    }

    /// The path that [`safetensors::read`] takes for its weights: their one file, or else the index
    /// of their shards, all of which are then at hand.
    pub fn weights(&self) -> Result<PathBuf> {
        let folder = self.folder()?;
        if folder.join(WEIGHTS).exists() || !folder.join(INDEX).exists() {
            let absent = match self.file(WEIGHTS) {
                Err(error) if download::is_absent(&error) => error,
                whole => return whole,
            };
            self.file(INDEX).map_err(|it| if download::is_absent(&it) { absent } else { it })?;
        }
        for shard in safetensors::shards(folder.join(INDEX))? {
            self.file(&shard.strip_prefix(&folder)?.to_string_lossy())?;
        }
        Ok(folder.join(INDEX))
    }

    fn folder(&self) -> Result<PathBuf> {
        match &self.0 {
            Source::Folder(folder) => Ok(folder.clone()),
            Source::Hub(name) => {
                let cache = dirs::cache_dir()
                    .context("there is no cache folder; name the model's folder")?;
                Ok(cache.join("kernweave/models").join(name))
            }
        }
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Path::new(text).is_dir() {
            true => Ok(Self(Source::Folder(text.into()))),
            false => Self::named(text),
        }
    }
}
