//! `profile`, `--trace` and `--html`, and what `bench` says of a plugin's own operations.

use std::fs;

use kernweave::{Attributes, DType, Device, Explanation, Location, Operation, Options, Profile};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Sandbox, on_linux};

/// Integers spare the profiler its large matrix product.
const SMALL: [&str; 2] = ["y = abs(x + 1)", "x=i32:64"];
/// It would end a tag, an attribute, a DOT string, either kind of comment, and a line.
const HOSTILE: &str = "<img src=x>'\"];*\\\n#error &lt; {{ 7 }}\\";

pub fn trials() -> Vec<Trial> {
    on_linux![
        profile_prints_a_table_or_json,
        every_command_writes_a_trace,
        a_trace_leaves_the_results_of_one_run,
        a_report_that_cannot_be_written_is_refused_first,
        a_failure_leaves_the_old_report,
        the_page_is_whole_and_self_contained,
        hostile_names_stay_text_in_the_page,
        hostile_names_stay_text_in_dot,
        hostile_names_stay_text_in_source,
        bench_falls_back_where_f64_is_refused,
        bench_admits_to_having_no_independent_reference,
    ]
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.path(file)).unwrap()
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

/// Builds `awkward.c`, and gives the arguments that go with it.
fn awkward(sandbox: &Sandbox) -> [&'static str; 3] {
    sandbox.write("kernweave.h", include_str!("../../../ffi/include/kernweave.h"));
    let source = format!("#define HOSTILE {HOSTILE:?}\n{}", include_str!("plugins/awkward.c"));
    sandbox.stand_in("awkward.so", &source);
    ["x=f32:8", "--plugin=awkward.so", "--tune=off"]
}

/// A plan with [`HOSTILE`] for an operation, a file and an input. No pipeline can spell those names.
fn hostile_plan(sandbox: &Sandbox) -> Explanation {
    let device = Device::builder().cache(sandbox.path("cache")).open("cpu").unwrap();
    let graph = device.graph();
    graph.set_location(Some(Location::new(HOSTILE, 1)));
    let negation = Operation::new(HOSTILE, 1..=1, |operands, _| Ok(operands.to_vec()));
    graph.define(negation.decomposition(|graph, x, _| graph.call("neg", x, Attributes::new())));
    let x = graph.input(HOSTILE, DType::F32, [8]);
    graph.output("y", graph.call(HOSTILE, &[x.into()], Attributes::new())[0]);
    // This profile adds lines' files to the source.
    let plan = device.compile_with(&graph, &Options::new().profile(Profile::Debug)).unwrap();
    plan.explain().clone()
}

fn profile_prints_a_table_or_json(sandbox: &Sandbox) {
    let arguments = [&["profile", "--no-fuse"], &SMALL[..]].concat();
    let table = sandbox.output(&arguments);
    assert!(table.starts_with(SMALL[0]) && table.contains("jit: abs"), "{table}");
    let profile = sandbox.json(&arguments);
    assert_eq!(
        (&profile["workload"], &profile["upload"]["bytes"]),
        (&json!(SMALL[0]), &json!(256))
    );
    assert_eq!(profile["tasks"][0]["ops"], json!(["add"]));
    sandbox.refuses(2, &["profile"], "nothing to measure");
    sandbox.refuses(2, &["profile", "--suite", "sofmax"], "softmax");
}

fn every_command_writes_a_trace(sandbox: &Sandbox) {
    for command in ["run", "explain", "bench", "profile"] {
        sandbox.output(&[&[command, "--trace", command], &SMALL[..]].concat());
        let trace: Value = serde_json::from_str(&read(sandbox, command)).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert_eq!(events[0]["args"]["name"], format!("{} on cpu", SMALL[0]));
        let is_the_task =
            |event: &Value| event["ph"] == "X" && event["name"].to_string().contains("abs");
        assert!(events.iter().any(is_the_task), "{trace}");
    }
}

fn a_trace_leaves_the_results_of_one_run(sandbox: &Sandbox) {
    let (_, y) = sandbox.y(&[&["y = count(x)", "--trace=t.json"], &awkward(sandbox)[..]].concat());
    assert_eq!(y, [1.0; 8]);
    assert!(read(sandbox, "t.json").contains("auto: count"));
}

fn a_report_that_cannot_be_written_is_refused_first(sandbox: &Sandbox) {
    let locked = sandbox.write("locked", "");
    let mut permissions = fs::metadata(&locked).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(locked, permissions).unwrap();
    for flag in ["--trace", "--html"] {
        for (path, words) in [
            ("absent/r", "check the path"),
            (".", "a folder"),
            ("new/", "a folder"),
            ("locked", "read-only"),
        ] {
            // The pipeline's mistake would be found if any work began.
            sandbox.refuses(1, &["bench", "y = (", flag, path], words);
        }
    }
    sandbox.refuses(2, &["bench", "y = (", "--html=r", "--trace=./r"], "the same file");
    sandbox.refuses(2, &["run", "y = (", "--out=y=y.npy", "--trace=y.npy"], "the same file");
    sandbox.refuses(2, &["bench", "y = (", "--html=r", "--json"], "cannot be used with");
}

fn a_failure_leaves_the_old_report(sandbox: &Sandbox) {
    sandbox.write("out/page", "old");
    sandbox.refuses(1, &["bench", "y = z", "--html=out/page", "--trace=out/trace"], "`z`");
    assert_eq!(read(sandbox, "out/page"), "old");
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

fn the_page_is_whole_and_self_contained(sandbox: &Sandbox) {
    sandbox.output(&[&["bench", "--no-fuse", "--html=page.html"], &SMALL[..]].concat());
    let page = read(sandbox, "page.html");
    for part in ["jit unfused", "class=\"edge\"", "branch 0", "</html>"] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    for outside in ["knows none", "<script", "src=", "url(", "@import", "://"] {
        assert!(!page.contains(outside), "{outside} in {page}");
    }
    for link in page.split("href=\"").skip(1) {
        let target = link.split('"').next().unwrap().strip_prefix('#').unwrap();
        assert!(page.contains(&format!("id=\"{target}\"")), "{target} leads nowhere");
    }
}

fn hostile_names_stay_text_in_the_page(sandbox: &Sandbox) {
    const ESCAPED: &str = "&lt;img src=x&gt;&#x27;&quot;];*\\\n#error &amp;lt; {{ 7 }}\\";
    let (file, arguments) = (format!("{HOSTILE}.kw"), awkward(sandbox));
    sandbox.write(&file, "y = opaque(x) + 1");
    let page = |pipeline: &str| {
        sandbox.output(&[&["bench", pipeline, "--html=page.html"], &arguments[..]].concat());
        let page = read(sandbox, "page.html");
        assert!(
            !page.contains("<img") && !page.contains("\"];") && !page.contains("</h2><"),
            "{page}"
        );
        page
    };
    let of_file = page(&file);
    let (label, location) = (format!("({ESCAPED})"), format!("{ESCAPED}.kw:1"));
    assert!(of_file.contains(&label) && of_file.contains(&location), "{of_file}");
    let of_text = page("y = cumsum(x) # </h2><img src=x>");
    assert!(of_text.contains("# &lt;&#x2f;h2&gt;&lt;img"), "{of_text}");
    let reason =
        of_text.split("declined: ").any(|row| row.split('<').next().unwrap().contains(ESCAPED));
    assert!(reason, "{of_text}");
}

fn hostile_names_stay_text_in_dot(sandbox: &Sandbox) {
    let dot = hostile_plan(sandbox).to_dot();
    // Graphviz reads entities in a label, as well as backslashes.
    assert!(dot.contains(r#"<img src=x>'\"];*\\\n#error &amp;lt; {{ 7 }}\\"];"#), "{dot}");
}

fn hostile_names_stay_text_in_source(sandbox: &Sandbox) {
    let plan = hostile_plan(sandbox);
    let source = plan.source();
    assert!(source.contains(&plan.tasks[0].label), "{source}");
    for line in source.lines().filter(|line| line.contains("<img") || line.contains("{{ 7")) {
        assert!(line.trim_start().starts_with("//") && !line.ends_with('\\'), "{line}");
    }
}

fn bench_falls_back_where_f64_is_refused(sandbox: &Sandbox) {
    let arguments = [&["bench", "y = narrow(x)"], &awkward(sandbox)[..]].concat();
    let report = sandbox.json(&arguments);
    assert_eq!(report["reference"], json!({"kind": "own_types"}));
    let paths = ["auto", "auto (provider)", "auto (provider) unfused", "jit", "jit unfused"];
    let mut found = names(&report["paths"]);
    found.sort_unstable();
    assert_eq!(found, paths);
    assert!(sandbox.output(&arguments).contains("error against the unfused JIT"));
}

fn bench_admits_to_having_no_independent_reference(sandbox: &Sandbox) {
    let arguments = [&["bench", "y = opaque(x) + 1"], &awkward(sandbox)[..]].concat();
    let report = sandbox.json(&arguments);
    assert_eq!(report["reference"], json!({"kind": "not_independent", "operations": ["opaque"]}));
    let declined = names(&report["declined"]);
    assert!(declined.contains(&"jit") && declined.contains(&"jit unfused"), "{report}");
    assert!(sandbox.output(&arguments).contains("there is no independent reference"));
}
