//! The index of a model whose tensors lie in several .safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use kernweave::Result;
use serde::Deserialize;

use crate::errors::{from_io, refused};
use crate::keys::choose;
use crate::safetensors::MAX_HEADER_BYTES;

#[derive(Deserialize)]
pub(crate) struct Index {
    /// Each key's file.
    weight_map: BTreeMap<String, PathBuf>,
}

impl Index {
    /// There is none unless `path` ends in `.json`.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        if !crate::has_extension(path, "json") {
            return Ok(None);
        }
        let text = BufReader::new(File::open(path).map_err(from_io)?.take(MAX_HEADER_BYTES));
        let mut index: Self = serde_json::from_reader(text).map_err(|error| {
            let help = "name a file such as model.safetensors.index.json, or download it again";
            refused(format!("it is no index of shards: {error}"), help)
        })?;
        for shard in index.weight_map.values_mut() {
            if !shard.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
            {
                let problem =
                    format!("the shard {} is outside the index's folder", shard.display());
                return Err(refused(problem, "put it beside the index, and correct `weight_map`"));
            }
            *shard = path.with_file_name(&*shard);
        }
        Ok(Some(index))
    }

    pub fn keys(&self) -> Vec<String> {
        self.weight_map.keys().cloned().collect()
    }

    pub fn files(self) -> Vec<PathBuf> {
        Vec::from_iter(BTreeSet::from_iter(self.weight_map.into_values()))
    }

    /// The key, and the file that holds it.
    pub fn find(&self, key: Option<&str>) -> Result<(String, &Path)> {
        let key = choose(key, &self.keys())?.to_owned();
        let shard = &self.weight_map[&key];
        if !shard.exists() {
            let problem = format!("`{key}` is in {}, which is missing", shard.display());
            return Err(refused(problem, "download that shard into the index's folder"));
        }
        Ok((key, shard))
    }
}
