//! Downloads a model's file from Hugging Face, or from the mirror in `HF_ENDPOINT`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// The path of `file` in the user's cache. It is downloaded first if it is not there.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("there is no cache folder; name the model's folder")?;
    let folder = cache.join("kernweave/models").join(model);
    let path = folder.join(file);
    if !path.exists() {
        let mirror = env::var("HF_ENDPOINT").ok().filter(|mirror| !mirror.is_empty());
        let endpoint = mirror.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
        let url = format!("{endpoint}/{model}/resolve/main/{file}");
        eprintln!("Downloading {url} to {}", folder.display());
        // Named only once whole, so that a broken download is never taken for the model.
        download(&url, &folder)
            .with_context(|| format!("cannot download {file}; name a folder that holds it"))?
            .persist(&path)?;
    }
    Ok(path)
}

fn download(url: &str, folder: &Path) -> Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    let mut partial = NamedTempFile::new_in(folder)?;
    let body = agent().get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    io::copy(&mut progress.with_style(style).wrap_read(body.into_reader()), &mut partial)?;
    partial.as_file().sync_all()?;
    Ok(partial)
}

fn agent() -> Agent {
    #[expect(deprecated, reason = "ring has no post-quantum exchange, and the file is public")]
    let cryptography = rustls::crypto::ring::default_provider();
    // The system's certificates include those of a company's proxy.
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography));
    Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(30 * 60)))
        .build()
        .into()
}
