//! Plugins in C, sound and faulty. Those in Rust take the tests in `providers`.

use std::fs;
use std::path::{Path, PathBuf};

use kernweave::prelude::*;
use kernweave::provider::Provider;
use kernweave::{Attribute, ErrorKind, Plugin, Result};
use tempfile::TempDir;

use crate::support::*;

cases! {
    HOST: a_plugin_for_version_one_runs, a_plugin_for_version_one_serves_free_sizes, a_plugin_grows_its_core;
    CHECK: a_file_that_is_no_plugin_is_refused, a_faulty_table_is_refused,
        a_shorter_or_longer_table_loads, a_name_is_never_given_twice,
        a_plugin_takes_the_place_of_its_bundled_namesake, a_faulty_step_loses_to_the_jit,
        a_faulty_definition_is_a_mistake_in_the_graph, a_plugin_finds_libraries_and_headers,
        a_rebuilt_plugin_has_a_new_version, a_rust_plugin_that_panics_while_loading_is_refused;
}

const SOURCES: [(&str, &str); 3] = [
    ("kernweave.h", include_str!("v1/kernweave.h")),
    ("plugin.c", include_str!("v1/plugin.c")),
    ("altered.c", include_str!("altered.c")),
];

const FILE: &str = "libplugin.so";

/// A plugin's file, in a folder of its own.
struct Built(TempDir);

impl Built {
    fn new(source: &str, definition: &str) -> Self {
        Self(build_library("cc", &SOURCES, &["-std=c99", source, "-D", definition], FILE))
    }

    fn sound() -> Self {
        Self::new("plugin.c", "SOUND")
    }

    fn altered(change: &str) -> Self {
        Self::new("altered.c", &format!("CHANGE={change}"))
    }

    fn file(&self) -> PathBuf {
        self.0.path().join(FILE)
    }

    fn load(&self) -> Result<Plugin> {
        load(&self.file())
    }

    fn on(&self, device: &Device) -> Result<Device> {
        builder().plugin(self.load()?).open(device.name())
    }
}

fn load(file: &Path) -> Result<Plugin> {
    // SAFETY: the tests load what they have built, and no fault of those is one of memory.
    unsafe { Plugin::load(file) }
}

/// A graph whose `y` is `|scale(x)|`, where `x` is `[1, -2, 3]`.
fn scaling(device: &Device, dtype: DType, attributes: Attributes) -> Graph {
    let graph = device.graph();
    let x = graph.buffer(&upload(device, dtype, &[3], &[1.0, -2.0, 3.0]));
    graph.output("y", graph.call("scale", &[x.into()], attributes)[0].abs());
    graph
}

fn a_plugin_for_version_one_serves_free_sizes(device: &Device) {
    let device = Built::sound().on(device).unwrap();
    let mut plan = crate::sizes::sized(&device, 1..=6, &untimed(), |graph, n| {
        let x = graph.input("x", DType::F32, [n]);
        graph.output(
            "y",
            graph.call("scale", &[x.into()], Attributes::new().with("by", -3))[0].abs(),
        );
    });
    for x in [&[1.0_f32, -2.0, 3.0][..], &[5.0; 5]] {
        plan.write("x", x).and_then(|()| plan.run()).unwrap();
        assert!(x.iter().map(|it| 3.0 * it.abs()).eq(plan.read::<f32>("y").unwrap()));
        assert_eq!(tasks(&plan), ["first: scale abs"]);
    }
}

fn a_plugin_for_version_one_runs(device: &Device) {
    let device = Built::sound().on(device).unwrap();
    let graph = scaling(&device, DType::F32, Attributes::new().with("by", -3));
    assert_gives(&device, &graph, &[3.0, 6.0, 9.0]);
    let plan = device.compile_with(&graph, &untimed()).unwrap();
    assert_eq!(tasks(&plan), ["first: scale abs"]);
    assert!(plan.explain().source().contains("// times -3"), "{}", plan.explain().source());

    let mut plan = device.compile(&scaling(&device, DType::F64, Attributes::new())).unwrap();
    assert_eq!(run_for_y(&mut plan), [2.0, 4.0, 6.0]);
    assert!(plan.explain().to_string().contains("it scales dense f32"), "{}", plan.explain());

    let by = |value: Attribute| {
        device.compile(&scaling(&device, DType::F32, Attributes::new().with("by", value)))
    };
    assert_error(by([2].into()), ErrorKind::Argument, "the attribute `by` cannot be [2]");
    let error = assert_error(by(0.into()), ErrorKind::Argument, "`by` is zero");
    assert_eq!(error.help(), Some("give another number"));
    assert_eq!(error.location().unwrap().file(), file!());
}

fn a_plugin_grows_its_core(device: &Device) {
    let header = ("kernweave.h", include_str!("../../../ffi/include/kernweave.h"));
    let sources = [header, ("grower.c", include_str!("grower.c"))];
    let built = Built(build_library("cc", &sources, &["-std=c99", "grower.c"], FILE));
    let device = built.on(device).unwrap();
    let check = |build: for<'g> fn(Tensor<'g>) -> Tensor<'g>, fused: &str, expected: f64| {
        let graph = Graph::new();
        graph.output(
            "y",
            build(graph.buffer(&upload(&device, DType::F32, &[3], &[1.0, -2.0, 5.0]))),
        );
        let mut plan = compiled(&device, &graph, &untimed().provider("grower"));
        assert!(tasks(&plan).contains(&format!("grower: {fused}")), "{}", plan.explain());
        assert_eq!(run_for_y(&mut plan), [expected]);
    };
    check(|x| (-(-x.abs()).sum_all()).sqrt().floor(), "neg sum neg", 2.0);
    // The policy has room for three.
    check(|x| -(-(-(-(-x).sum_all()))), "sum neg neg neg", -4.0);
    // A load is never stored, and nothing may write what it reads.
    check(
        |x| {
            let negated = -x;
            negated.sum_all() + negated.index(0, 0)
        },
        "sum",
        -5.0,
    );
    check(
        |x| {
            x.assign(-x);
            x.sum_all()
        },
        "sum",
        -4.0,
    );
}

fn a_file_that_is_no_plugin_is_refused(_: &Device) {
    let built = Built::sound();
    let (folder, whole) = (built.0.path(), fs::read(built.file()).unwrap());
    fs::write(folder.join("empty.so"), "").unwrap();
    fs::write(folder.join("cut.so"), &whole[..whole.len() / 3]).unwrap();
    for (name, reason) in [
        ("absent.so", "No such file"),
        (".", "it is a folder"),
        ("plugin.c", "it is not a library that loads here"),
        ("empty.so", "it is not a library that loads here"),
        ("cut.so", "it is cut short"),
    ] {
        let error = assert_error(load(&folder.join(name)), ErrorKind::File, reason);
        assert!(error.problem().contains(folder.to_str().unwrap()), "{error}");
    }
    // The system's loader would find this one.
    assert_error(load("libm.so.6".as_ref()), ErrorKind::File, "No such file");
    let renamed = Built::new("plugin.c", "kernweave_plugin=other");
    assert_error(renamed.load(), ErrorKind::File, "does not export `kernweave_plugin`");
    let unlinked = Built::altered("if (!lent) defined_nowhere()");
    assert_error(unlinked.load(), ErrorKind::File, "defined_nowhere");
}

/// The change that leaves `by` with a `kind` and no default.
fn undefaulted(kind: &str) -> String {
    format!(r#"static kw_attribute bare = {{"by", {{0, {kind}}}}}; scale.attributes.items = &bare"#)
}

fn a_faulty_table_is_refused(_: &Device) {
    use ErrorKind::{Name, Provider, Unavailable};
    for (change, kind, reason) in [
        ("plugin.abi_major = 2", Unavailable, "needs version 2.0 of the plugin interface"),
        ("plugin.abi_minor = 999", Unavailable, "needs version 1.999"),
        ("plugin.abi_major = 0", Unavailable, "set its `abi_major`"),
        ("return NULL", Provider, "`kernweave_plugin` failed"),
        (r#"host->fail(KW_ERROR_UNAVAILABLE, "no key", NULL); return NULL"#, Unavailable, "no key"),
        ("plugin.size = 0", Provider, "a kw_plugin gives its size as 0"),
        ("plugin.size = SIZE_MAX - 7", Provider, "sizeof(kw_plugin)"),
        ("plugin.size -= 4", Provider, "sizeof(kw_plugin)"),
        ("plugin.size = offsetof(kw_plugin, enqueue)", Provider, "its table has no `enqueue`"),
        ("plugin.offer = NULL", Provider, "its table has no `offer`"),
        ("plugin.name = NULL", Provider, "its name is NULL"),
        (r#"plugin.name = "two words""#, Name, "cannot be a provider's name"),
        ("plugin.operation_count = SIZE_MAX", Provider, "the count for kw_operation is"),
        ("plugin.operations = NULL", Provider, "the pointer to kw_operation is 0x0"),
        ("scale.least_operands = 2", Provider, "takes from 2 to 1 operands"),
        (&undefaulted("0"), Provider, "the attribute `by` has no kind"),
        ("scale.shape = NULL", Provider, "\"scale\" has no `shape`"),
    ] {
        let built = Built::altered(change);
        let error = assert_error(built.load(), kind, reason);
        assert_eq!(built.load().unwrap_err().to_string(), error.to_string());
    }
}

fn a_shorter_or_longer_table_loads(device: &Device) {
    let negating = "plugin.offer = offer_negation; plugin.enqueue = negate_three";
    // What lies beyond the sizes would fail if it were read.
    let shorter = "plugin.size = offsetof(kw_plugin, prepare); plugin.operations = NULL; \
                   candidate.size = offsetof(kw_candidate, compile_seconds); \
                   candidate.compile_seconds = -1";
    let longer = "static struct { kw_plugin known; void *later[4]; } more; \
                  plugin.prepare = NULL; plugin.compile = plugin.source = NULL; \
                  more.known = plugin; more.known.size = sizeof more; return &more.known";
    for change in [shorter, longer] {
        let device = Built::altered(&format!("{negating}; {change}")).on(device).unwrap();
        let graph = device.graph();
        graph.output("y", -graph.buffer(&upload(&device, DType::F32, &[3], &[1.0, -2.0, 3.0])));
        let mut plan = device.compile_with(&graph, &Options::new().provider("first")).unwrap();
        assert_eq!(tasks(&plan), ["first: neg"]);
        assert_eq!(run_for_y(&mut plan), [-1.0, 2.0, -3.0]);
    }
}

fn a_name_is_never_given_twice(device: &Device) {
    let sound = Built::sound();
    let with_sound =
        |other: &Built| builder().plugin(sound.load()?).plugin(other.load()?).open(device.name());
    assert!(with_sound(&sound).unwrap().providers().contains(&"first"));
    for (change, reason) in [
        ("", "two plugins have one name: `first` from /"),
        (r#"plugin.name = "jit""#, "cannot replace the JIT"),
        (r#"plugin.name = "second""#, "`second` defines `scale`, which `first` has defined"),
        (r#"plugin.name = "second"; scale.name = "exp""#, "which is a standard operation"),
    ] {
        assert_error(with_sound(&Built::altered(change)), ErrorKind::Name, reason);
    }
    let twice = Built::altered("plugin.operations = twice; plugin.operation_count = 2");
    assert_error(twice.on(device), ErrorKind::Name, "which `first` has defined");
}

fn a_plugin_takes_the_place_of_its_bundled_namesake(device: &Device) {
    let with_plugin = Built::altered(r#"plugin.name = "cpu""#).on(device).unwrap();
    assert_eq!(with_plugin.providers(), device.providers());
    let graph = scaling(&with_plugin, DType::F32, Attributes::new());
    let plan = with_plugin.compile_with(&graph, &untimed()).unwrap();
    assert_eq!(tasks(&plan), ["cpu: scale abs"]);
    assert!(plan.explain().to_string().contains("libplugin.so replaces the bundled provider"));
}

fn a_faulty_step_loses_to_the_jit(device: &Device) {
    let offering = |change| format!("plugin.offer = offer_made; {change}");
    let preparing = |change| format!("plugin.prepare = prepare_sizes; {change}");
    for (change, reason) in [
        (offering("task = 99"), "the graph has no task 99"),
        (offering("values[1] = KW_NO_VALUE"), "the graph has no value 0"),
        (offering("made.tasks.count = 0"), "an offer has no task"),
        (offering("made.operands.count = SIZE_MAX"), "the count for values is"),
        (offering("made.size = 3"), "a kw_offer gives its size as 3"),
        (offering("candidate.label = NULL"), "a candidate's label is NULL"),
        (offering("candidate.config.count = 8"), "the pointer to a configuration is 0x0"),
        (offering("candidate.compile_seconds = NAN"), "NaN s is no time"),
        ("plugin.compile = compile_endlessly".into(), "the count for a reply is"),
        (preparing("workspace_bytes = SIZE_MAX"), "a workspace of 18446744073709551615 bytes"),
        (preparing("workspace_bytes = 1ull << 45"), "no room for"),
        (preparing("memory_bytes = SIZE_MAX"), "memory of 18446744073709551615 bytes"),
        (preparing("plugin.enqueue = enqueue_allocating"), "used outside `prepare`"),
        ("plugin.enqueue = enqueue_silently_failing".into(), "`enqueue` failed with status 77"),
        ("plugin.enqueue = enqueue_failing".into(), "the library said no \u{fffd}"),
    ] {
        let device = Built::altered(&change).on(device).unwrap();
        let graph = scaling(&device, DType::F32, Attributes::new());
        let mut plan = device.compile(&graph).expect(&change);
        assert!(plan.explain().to_string().contains(reason), "{change}: {}", plan.explain());
        assert_eq!(run_for_y(&mut plan), [2.0, 4.0, 6.0]);
        let pinned = device.compile_with(&graph, &Options::new().provider("first"));
        assert!(pinned.unwrap_err().to_string().contains(reason), "{change}");
    }
}

fn a_faulty_definition_is_a_mistake_in_the_graph(device: &Device) {
    let giving = |result| format!("scale.shape = shape_result; result = (kw_type){{{result}}}");
    let huge = "static size_t huge[] = {SIZE_MAX, SIZE_MAX}; scale.decompose = NULL";
    for (change, kind, reason) in [
        (giving("99"), ErrorKind::Provider, "99 is no kw_dtype"),
        (giving("KW_F32, 2"), ErrorKind::Provider, "the pointer to axes is 0x0"),
        (giving("KW_F32, SIZE_MAX"), ErrorKind::Provider, "the count for axes is"),
        (format!("{huge}; {}", giving("KW_F32, 2, huge")), ErrorKind::Shape, "is too large"),
        (undefaulted("KW_DATUM_REAL"), ErrorKind::Argument, "the attribute `by` is missing"),
        ("scale.decompose = decompose_wrongly".into(), ErrorKind::Access, "a term is from another"),
    ] {
        let device = Built::altered(&change).on(device).unwrap();
        assert_error(
            device.compile(&scaling(&device, DType::F32, Attributes::new())),
            kind,
            reason,
        );
    }
}

fn a_plugin_finds_libraries_and_headers(_: &Device) {
    let version = |of: &str, name: &str| {
        let change = format!(r#"plugin.version = version_of_{of}; plugin.context = "{name}""#);
        Built::altered(&change).load().unwrap().version()
    };
    assert!(version("library", "m").unwrap().starts_with("1 1 "));
    assert_error(version("library", "no_such"), ErrorKind::Unavailable, "libno_such.so.99");
    let found = version("headers", "math.h").unwrap();
    assert!(Path::new(found.split(" (").next().unwrap()).join("math.h").is_file(), "{found}");
    assert!(version("headers", "no_such.h").unwrap().contains("no_such.h was not found"));
}

fn a_rebuilt_plugin_has_a_new_version(_: &Device) {
    let [old, new] = [Built::sound(), Built::altered("")].map(|it| it.load().unwrap().version());
    let (old, new) = (old.unwrap(), new.unwrap());
    assert!(old.starts_with("one ") && new.starts_with("one ") && old != new, "{old}, {new}");
}

fn a_rust_plugin_that_panics_while_loading_is_refused(_: &Device) {
    // This unwinds as a panic does, without printing.
    let panicking = || -> Plugin { std::panic::resume_unwind(Box::new("no licence")) };
    assert_error(as_plugin(panicking), ErrorKind::Provider, "panicked: no licence");
}
