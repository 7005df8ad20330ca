//! `--size`.

use std::fs;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Sandbox, on_linux};

/// Integers spare the profiler its large matrix product.
const SMALL: [&str; 2] = ["y = abs(x + 1)", "x=i32:Mx4"];

pub fn trials() -> Vec<Trial> {
    on_linux![
        a_run_within_a_range_gives_what_the_numbers_would,
        a_size_that_only_the_pipeline_names_is_followed,
        explain_and_profile_say_which_sizes_they_took,
        bench_sweeps_each_range_in_turn,
        a_sweep_prints_a_table_and_draws_curves,
        a_bundle_serves_the_whole_range,
        mistaken_sizes_are_named,
    ]
}

fn a_run_within_a_range_gives_what_the_numbers_would(sandbox: &Sandbox) {
    let pipeline = "y = sum(reshape(x, shape=[max_len, 2, 3]), axis=0)";
    let free = [pipeline, "x=f32:max_lenx6", "--size", "max_len=1..=4"];
    for (value, rows) in [(&[][..], 4), (&["--size", "max_len=3"], 3)] {
        let fixed = [pipeline, &format!("x=f32:{rows}x6"), &format!("max_len={rows}")];
        let ((shape, values), expected) = (sandbox.y(&[&free, value].concat()), sandbox.y(&fixed));
        assert_eq!(shape, expected.0);
        assert!(values.iter().zip(expected.1).all(|(a, b)| (a - b).abs() < 1e-5), "{values:?}");
    }
    assert!(sandbox.output(&[&["run"], &free[..]].concat()).starts_with("at max_len=4\ny: "));
}

fn a_size_that_only_the_pipeline_names_is_followed(sandbox: &Sandbox) {
    let pipeline = "y = cast(arange(len=N), to=f32) * sqrt(N)";
    assert_eq!(sandbox.y(&[pipeline, "--size", "N=3..9,N=4"]).1, [0.0, 2.0, 4.0, 6.0]);
}

fn explain_and_profile_say_which_sizes_they_took(sandbox: &Sandbox) {
    let with = |command, size| [command, SMALL[0], SMALL[1], "--size", size];
    let plan = sandbox.json(&with("explain", "M=1..4"));
    assert_eq!(plan["sizes"], json!({ "M": 4 }));
    assert_eq!(plan["ranges"].as_array().unwrap().last().unwrap()["up_to"], json!({ "M": 4 }));
    assert_eq!(sandbox.json(&with("explain", "M=3")).get("ranges"), None);

    let profile = sandbox.json(&with("profile", "M=1..4,M=3"));
    assert_eq!((&profile["sizes"], &profile["upload"]["bytes"]), (&json!({ "M": 3 }), &json!(48)));
}

fn bench_sweeps_each_range_in_turn(sandbox: &Sandbox) {
    let sizes = ["--size", "B=1..2", "--size", "L=2..4", "--json"];
    let lines = sandbox.output(&[&["bench", SMALL[0], "x=i32:BxL"], &sizes[..]].concat());
    let lines = Vec::from_iter(lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    let tried = [[1, 4], [2, 2], [2, 3], [2, 4]].map(|[b, l]| json!({ "B": b, "L": l }));
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["sizes"].clone())), tried);
    assert!(lines.iter().all(|line| line["correct"] == true && line["paths"][1]["name"] == "jit"));

    let one = sandbox.json(&["bench", SMALL[0], "x=i32:BxL", "--size", "B=2,L=3"]);
    assert_eq!(one["sizes"], tried[2]);
}

fn a_sweep_prints_a_table_and_draws_curves(sandbox: &Sandbox) {
    let table = sandbox.output(&["bench", SMALL[0], SMALL[1], "--size=M=0..2", "--html=p.html"]);
    let rows = table.lines().skip_while(|line| !line.contains("auto over jit"));
    let firsts = Vec::from_iter(rows.map(|row| row.split_whitespace().next().unwrap()));
    assert_eq!(firsts, ["M", "0", "1", "2"], "{table}");
    let page = fs::read_to_string(sandbox.path("p.html")).unwrap();
    assert!(
        page.contains("<title>jit at M=1: 1.00×</title>") && page.contains("Timeline"),
        "{page}"
    );
    assert!(!page.contains("NaN"), "{page}");
}

fn a_bundle_serves_the_whole_range(sandbox: &Sandbox) {
    let range = ["run", SMALL[0], SMALL[1], "--size", "M=1..6"];
    sandbox.output(&[&range[..], &["--save-bundle", "all.kwb"]].concat());
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    let flags = ["--size", "M=5", "--bundle", "all.kwb", "--no-compile"];
    assert!(sandbox.output(&[range, flags].concat()).contains("y: i32[5, 4]"));
}

fn mistaken_sizes_are_named(sandbox: &Sandbox) {
    let refuses = |status, arguments: &[&str], words| {
        sandbox.refuses(status, &[&["bench", SMALL[0]], arguments].concat(), words);
    };
    refuses(2, &[SMALL[1]], "add --size M=LEAST..MOST");
    refuses(2, &[SMALL[1], "--size", "m=1..4"], "--size names only `m`");
    refuses(2, &[SMALL[1], "--size", "M=4..1"], "the least first");
    refuses(2, &[SMALL[1], "--size", "M=1..4,N=2"], "nothing uses the size `N`");
    refuses(2, &[SMALL[1], "M=3", "--size", "M=1..4"], "both a size and an input");
    sandbox.refuses(2, &["bench", "--suite", "--size", "M=1..4"], "cannot be used with");
    sandbox.refuses(1, &["bench", "y = x[2]", SMALL[1], "--size", "M=1..4"], "at M=1: ");
    sandbox.refuses(1, &["run", "y = x[2 - 2 * M]", SMALL[1], "--size", "M=1..4,M=1"], "M=4");
}
