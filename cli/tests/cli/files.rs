//! The files that NumPy, SciPy and model hubs write.

use std::fs::{self, File};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use libtest_mimic::Trial;

use crate::support::{Sandbox, on_linux};

pub fn trials() -> Vec<Trial> {
    on_linux![
        an_npz_file_goes_in_and_out_and_keeps_its_other_arrays,
        results_are_compressed_on_request,
        sharded_weights_are_read_by_their_index_and_spared,
        a_file_of_one_tensor_needs_no_key,
        gzipped_matrices_and_unusual_banners_are_read,
        completions_name_the_commands_and_their_flags,
    ]
}

fn an_npz_file_goes_in_and_out_and_keeps_its_other_arrays(sandbox: &Sandbox) {
    sandbox.output(&["run", "w = 2.5; b = 4.0", "--out=w=z.npz", "--out=b=z.npz"]);
    sandbox.output(&["run", "w = x * 2", "x=z.npz:w", "--out=w=z.npz"]);
    assert_eq!(sandbox.y(&["y = w + b", "w=z.npz:w", "b=z.npz:b"]).1, [9.0]);
    sandbox.refuses(1, &["run", "y = x", "x=z.npz:v"], "the keys are: b, w");
    sandbox.refuses(1, &["run", "y = x", "x=z.npz"], "the keys are: b, w");
    sandbox.refuses(1, &["run", "y = x", "x=bf16:2", "--out=y=z.npz"], "write a .safetensors file");
    sandbox.refuses(2, &["run", "y = x", "x=z.npz:w", "--trace=z.npz"], "would replace");
    sandbox.refuses(2, &["run", "y = x", "x=z.pt:w"], "no form of input");
}

fn results_are_compressed_on_request(sandbox: &Sandbox) {
    let zeros = ["run", "y = x * 0", "x=i32:10000"];
    sandbox.output(&[&zeros[..], &["--out=y=plain.npz"]].concat());
    sandbox.output(&[&zeros[..], &["--out=y=small.npz", "--compress"]].concat());
    let size = |file| fs::metadata(sandbox.path(file)).unwrap().len();
    assert!(size("plain.npz") > 40_000 && size("small.npz") < 1000);
    assert_eq!(sandbox.y(&["y = x", "x=small.npz"]).1, [0.0; 10_000]);
    sandbox.refuses(2, &[&zeros[..], &["--out=y=y.npy", "--compress"]].concat(), "is for .npz");
}

fn sharded_weights_are_read_by_their_index_and_spared(sandbox: &Sandbox) {
    let map = r#"{"weight_map": {"w": "1.safetensors", "b": "2.safetensors"}}"#;
    sandbox.write("m/model.safetensors.index.json", map);
    sandbox.output(&[
        "run",
        "w = 2.5; b = 4.0",
        "--out=w=m/1.safetensors",
        "--out=b=m/2.safetensors",
    ]);
    let [w, b] = ["w", "b"].map(|key| format!("{key}=m/model.safetensors.index.json:{key}"));
    assert_eq!(sandbox.y(&["y = w * b", &w, &b]).1, [10.0]);
    for file in ["model.safetensors.index.json", "1.safetensors", "2.safetensors"] {
        sandbox.refuses(2, &["run", "y = w", &w, &format!("--trace=m/{file}")], "would replace");
    }
}

fn a_file_of_one_tensor_needs_no_key(sandbox: &Sandbox) {
    sandbox.output(&["run", "w = 2.5", "--out=w=w.safetensors", "--out=w=w.npz"]);
    assert_eq!(sandbox.y(&["y = a + b", "a=w.safetensors", "b=w.npz"]).1, [5.0]);
}

fn gzipped_matrices_and_unusual_banners_are_read(sandbox: &Sandbox) {
    let text = "%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n";
    let mut file =
        GzEncoder::new(File::create(sandbox.path("m.mtx.gz")).unwrap(), Compression::fast());
    file.write_all(text.as_bytes()).and_then(|()| file.try_finish()).unwrap();
    sandbox
        .write("x.mtx", "%%MatrixMarket matrix array unsigned-integer general\n2 2\n1\n2\n3\n4\n");
    assert_eq!(sandbox.y(&["y = A @ x", "A=m.mtx.gz", "x=x.mtx"]).1, [2.0, 4.0, 1.0, 3.0]);
}

fn completions_name_the_commands_and_their_flags(sandbox: &Sandbox) {
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.output(&["completions", shell]);
        assert!(script.contains("check-provider") && script.contains("memory-limit"), "{shell}");
    }
}
