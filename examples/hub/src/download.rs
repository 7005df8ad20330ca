//! Downloads one file, and goes on from where an earlier try ended.
//!
//! Hugging Face's own client, hf-hub 1.0, starts an interrupted file afresh.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Error, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// How often a transfer may break in one run.
const TRIES: usize = 4;
/// For each step, so that a slow transfer may take as long as it needs.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

struct Download {
    agent: Agent,
    url: String,
    token: Option<String>,
    /// The bytes so far.
    part: PathBuf,
    /// Holds the ETag of the version that they are of.
    version: PathBuf,
}

/// The file is at `path` only once it is whole. The caller keeps other processes from it.
pub fn fetch(model: &str, file: &str, path: &Path) -> Result<()> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url = format!("{}/{model}/resolve/main/{file}", endpoint.trim_end_matches('/'));
    let [part, version] = ["part", "etag"].map(|suffix| path.with_added_extension(suffix));
    let download = Download { agent: agent(), url, token: variable("HF_TOKEN"), part, version };
    for tried in 1.. {
        let (reply, draft) = download.start()?;
        eprintln!("Downloading {} to {}", download.url, path.display());
        match receive(reply, draft) {
            Ok(()) => break,
            Err(error) if tried < TRIES => eprintln!("The transfer broke: {error}"),
            Err(error) => return Err(error.context("the transfer broke; run again to resume it")),
        }
    }
    fs::rename(&download.part, path)?;
    Ok(fs::remove_file(&download.version)?)
}

/// Whether a download failed because the model has no such file.
pub fn is_absent(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404)))
}

impl Download {
    /// A reply, and the file that its body is to be added to.
    fn start(&self) -> Result<(Response<Body>, File)> {
        let known = fs::read_to_string(&self.version).unwrap_or_default();
        let have = fs::metadata(&self.part).map_or(0, |part| part.len());
        if have > 0 && !known.is_empty() {
            let reply = self.get(Some(have))?;
            let is_rest = reply.status() == StatusCode::PARTIAL_CONTENT
                && text(&reply, header::ETAG) == known
                && text(&reply, header::CONTENT_RANGE).starts_with(&format!("bytes {have}-"));
            if is_rest {
                return Ok((reply, File::options().append(true).open(&self.part)?));
            }
        }
        let reply = self.get(None)?;
        ensure!(reply.status() == StatusCode::OK, "the server answers {}", reply.status());
        // In this order, old bytes never pass for those of a new version.
        let draft = File::create(&self.part)?;
        fs::write(&self.version, text(&reply, header::ETAG))?;
        Ok((reply, draft))
    }

    fn get(&self, from: Option<u64>) -> Result<Response<Body>> {
        let mut request = self.agent.get(&self.url);
        if let Some(from) = from {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let reply = request.call()?;
        let refusal = Err(ureq::Error::StatusCode(reply.status().as_u16()));
        match reply.status().as_u16() {
            401 | 403 => refusal.context(
                "check the model's name; if it is private or gated, set HF_TOKEN to a token that may read it",
            ),
            // 416 says that the part is no shorter than the file.
            200..300 | 416 => Ok(reply),
            _ => Ok(refusal?),
        }
    }
}

fn receive(reply: Response<Body>, mut draft: File) -> Result<()> {
    let whole =
        text(&reply, header::CONTENT_RANGE).rsplit_once('/').and_then(|it| it.1.parse().ok());
    let whole = whole.or(reply.body().content_length());
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = whole.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let progress = progress.with_style(style).with_position(draft.metadata()?.len());
    io::copy(&mut progress.wrap_read(reply.into_body().into_reader()), &mut draft)?;
    ensure!(whole.is_none_or(|whole| whole == progress.position()), "the server sent only a part");
    Ok(draft.sync_all()?)
}

/// Empty if the reply has no such header.
fn text(reply: &Response<Body>, name: header::HeaderName) -> &str {
    reply.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn agent() -> Agent {
    #[expect(deprecated, reason = "ring has no post-quantum exchange")]
    let cryptography = rustls::crypto::ring::default_provider();
    // The system's certificates include those of a company's proxy.
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography));
    Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        // The hub sends small files on within itself, and large ones to hosts that need no token.
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(PATIENCE)
        .timeout_per_read(PATIENCE)
        .build()
        .into()
}
