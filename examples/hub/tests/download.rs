//! Downloads from a mirror that the test serves, in a child process.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use kernweave_hub::Model;
use tempfile::{TempDir, tempdir};

const FILE: &str = "KERNWEAVE_TEST_DOWNLOAD";
/// Three bytes of "full" are missing.
const CUT: &str = "200 OK\nETag: \"1\"\nContent-Length: 4\n\nf";
const FULL: &str = "200 OK\nETag: \"1\"\nContent-Length: 4\n\nfull";
const REST: &str = "206 Partial Content\nETag: \"1\"\nContent-Range: bytes 1-3/4\n\null";
const ABSENT: &str = "404 Not Found\n\n";

struct Mirror {
    address: SocketAddr,
    /// In lower case.
    requests: Receiver<String>,
}

impl Mirror {
    /// Gives the `replies` in turn.
    fn new(host: &str, replies: &[&str]) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let (address, (heard, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
        let replies = Vec::from_iter(replies.iter().map(|it| it.to_string()));
        thread::spawn(move || {
            for reply in replies {
                let (mut connection, _) = listener.accept().unwrap();
                let lines = BufReader::new(&connection).lines().map(Result::unwrap);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                heard.send(request.join("\n").to_lowercase()).unwrap();
                let (head, body) = reply.split_once("\n\n").unwrap();
                let head = head.replace('\n', "\r\n");
                _ = write!(connection, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n{body}");
            }
        });
        Self { address, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

/// Runs the calling test again, where `is_child` downloads `file`.
fn start(hub: SocketAddr, cache: &TempDir, file: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env_clear();
    command.env(FILE, file).env("XDG_CACHE_HOME", cache.path()).env("HF_TOKEN", "sesame\n");
    command.env("HF_ENDPOINT", format!("http://{hub}"));
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn is_child() -> bool {
    let Ok(file) = env::var(FILE) else { return false };
    let model = Model::named("owner/model").unwrap();
    assert!(if file == "weights" { model.weights() } else { model.file(&file) }.unwrap().exists());
    true
}

/// The requests of a download, or what it said as it failed.
fn download(cache: &TempDir, file: &str, replies: &[&str]) -> Result<Vec<String>, String> {
    let mirror = Mirror::new("127.0.0.1", replies);
    let output = start(mirror.address, cache, file).wait_with_output().unwrap();
    if output.status.success() {
        Ok(mirror.requests())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

fn folder(cache: &TempDir) -> PathBuf {
    cache.path().join("kernweave/models/owner/model")
}

/// `name=contents` for each file but the lock.
fn files(folder: &Path) -> Vec<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let show = |name| format!("{name}={}", fs::read_to_string(folder.join(&name)).unwrap());
    let mut files = Vec::from_iter(names.filter(|name| name != "lock").map(show));
    files.sort();
    files
}

#[test]
fn a_killed_download_resumes() {
    if is_child() {
        return;
    }
    let (cache, stalling) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut killed = start(stalling.local_addr().unwrap(), &cache, "a");
    let (mut connection, _) = stalling.accept().unwrap();
    BufReader::new(&connection).lines().map(Result::unwrap).find(String::is_empty);
    write!(connection, "HTTP/1.1 {}", CUT.replace('\n', "\r\n")).unwrap();
    while fs::read(folder(&cache).join("a.part")).unwrap_or_default().is_empty() {
        assert!(killed.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(!folder(&cache).join("a").exists());

    assert!(download(&cache, "a", &[REST]).unwrap()[0].contains("range: bytes=1-"));
    assert_eq!(files(&folder(&cache)), ["a=full"]);
}

#[test]
fn a_broken_transfer_goes_on_only_with_the_same_version() {
    if is_child() {
        return;
    }
    let other_version = REST.replace("\"1\"", "\"2\"").replace("ull", "ake");
    let short = "206 Partial Content\nETag: \"1\"\nContent-Range: bytes 1-1/4\n\nu";
    let last = "206 Partial Content\nETag: \"1\"\nContent-Range: bytes 2-3/4\n\nll";
    for replies in [
        &[CUT, REST][..],
        &[CUT, short, last],
        &[CUT, &other_version, FULL],
        &[CUT, last, FULL],
        &[CUT, FULL, FULL],
        &[CUT, "416 Range Not Satisfiable\n\n", FULL],
    ] {
        let cache = tempdir().unwrap();
        assert_eq!(download(&cache, "a", replies).unwrap().len(), replies.len());
        assert_eq!(files(&folder(&cache)), ["a=full"], "{replies:?}");
    }
}

#[test]
fn the_token_goes_only_to_the_hubs_host() {
    if is_child() {
        return;
    }
    let to = |place: &str| format!("302 Found\nContent-Length: 0\nLocation: {place}\n\n");
    let other = Mirror::new("127.0.0.2", &[&to("/further"), FULL]);
    let away = to(&format!("http://{}/other", other.address));
    let at_hub = download(&tempdir().unwrap(), "a", &[&to("/own"), &away]).unwrap();
    let requests = at_hub.into_iter().chain(other.requests());
    let has_token = requests.map(|it| it.contains("authorization: bearer sesame"));
    assert_eq!(Vec::from_iter(has_token), [true, true, false, false]);

    let refusal = download(&tempdir().unwrap(), "a", &["401 Unauthorized\n\n"]).unwrap_err();
    assert!(refusal.contains("set HF_TOKEN") && !refusal.contains("sesame"), "{refusal}");
}

#[test]
fn sharded_weights_come_by_their_index() {
    if is_child() {
        return;
    }
    let (cache, index) = (tempdir().unwrap(), r#"{"weight_map":{"u":"s1","v":"s2","w":"s1"}}"#);
    let reply = format!("200 OK\n\n{index}");
    let lost = download(&cache, "weights", &[ABSENT, &reply, FULL, ABSENT]).unwrap_err();
    assert!(lost.contains("cannot download s2"), "{lost}");
    assert!(download(&cache, "weights", &[FULL]).unwrap()[0].contains("/resolve/main/s2 "));
    let index = format!("model.safetensors.index.json={index}");
    assert_eq!(files(&folder(&cache)), [&index, "s1=full", "s2=full"]);

    let outside = "200 OK\n\n{\"weight_map\":{\"u\":\"../s1\"}}";
    let refusal = download(&tempdir().unwrap(), "weights", &[ABSENT, outside, FULL]).unwrap_err();
    assert!(refusal.contains("outside the index's folder"), "{refusal}");
}
