//! One page that needs no script and no network.
//!
//! These modules make only numbers and plain text. All markup is in the templates, which escape
//! whatever they are given.

mod bars;
mod curves;
mod graph;
mod tasks;
mod timeline;

use std::slice;

use kernweave::{ErrorKind, RunProfile};
use kernweave_core::scaled;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use super::Sweep;
use super::paths::AUTOMATIC;
use super::report::{Report, duration, scientific};
use crate::{Error, Result};

/// How many `.hue-N` classes the style sheet has.
const HUES: usize = 7;

/// The providers of all plans on the page, so that each has one colour throughout.
struct Palette<'a>(Vec<&'a str>);

impl<'a> Palette<'a> {
    /// The `paths` that are drawn as curves need colours too.
    fn new(reports: &'a [Report], paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut providers = vec!["jit"];
        let tasks = reports.iter().flat_map(|report| &report.chosen.tasks);
        for name in tasks.map(|task| task.provider.as_str()).chain(paths) {
            if !providers.contains(&name) {
                providers.push(name);
            }
        }
        Self(providers)
    }

    fn hue(&self, provider: &str) -> usize {
        self.0.iter().position(|&known| known == provider).unwrap_or(0) % HUES
    }
}

/// One self-contained HTML page, with each report's paths as bars, its graph and its timeline.
pub fn page(reports: &[Report]) -> Result<String> {
    whole(reports, &Palette::new(reports, []), String::new())
}

impl Sweep {
    /// One self-contained HTML page, with each path as a curve over each size, and below those what
    /// [`page`] shows of the [largest](Self::largest).
    pub fn page(&self) -> Result<String> {
        let paths = self.series().flat_map(|series| series.paths());
        let palette = Palette::new(&self.reports, paths.filter(|&path| path != AUTOMATIC));
        let series = Vec::from_iter(self.series().map(|series| curves::curves(&series, &palette)));
        let fields = context! { series, name => self.largest().workload, notes => self.notes() };
        whole(slice::from_ref(self.largest()), &palette, render(include_str!("sweep.html"), fields))
    }
}

/// `curves` is markup from a template.
fn whole(reports: &[Report], palette: &Palette<'_>, curves: String) -> Result<String> {
    let section = |report: &Report| match &report.profile {
        Some(profile) => Ok(section(report, profile, palette)),
        None => {
            Err(Error::new(ErrorKind::NotReady, format!("`{}` has no profile", report.workload))
                .with_help("measure it without `profiled(false)`"))
        }
    };
    let page = context! {
        workloads => reports.iter().map(section).collect::<Result<Vec<_>>>()?,
        curves => Value::from_safe_string(curves),
        style => Value::from_safe_string(include_str!("page.css").to_owned()),
        version => env!("CARGO_PKG_VERSION"),
    };
    Ok(render(include_str!("page.html"), page))
}

fn render(template: &str, fields: Value) -> String {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    // The name's ending is what turns escaping on.
    let rendered = environment.render_named_str("page.html", template, fields);
    rendered.expect("the template is built in, and uses only what it is given")
}

fn section(report: &Report, profile: &RunProfile, palette: &Palette<'_>) -> Value {
    let automatic = report.automatic;
    let tasks = tasks::rows(profile, palette);
    context! {
        name => report.title(),
        device => report.device,
        description => report.description,
        time => duration(automatic.median_us),
        speed_up => report.speed_up(automatic.median_us),
        error => scientific(automatic.rel_error),
        tolerance => scientific(automatic.tolerance),
        wrong => report.wrong_paths().count(),
        reference => report.reference.name(),
        caveats => report.caveats(),
        compile => format!("{:.2} s", profile.compile_s),
        tune => format!("{:.2} s", profile.tune_s),
        peak => scaled(profile.peak_bytes as f64, "B"),
        arena => scaled(profile.arena_bytes as f64, "B"),
        transfers => [("Upload", profile.upload), ("Download", profile.download)].map(|(name, it)| {
            context! { name, time => duration(it.time_us), size => scaled(it.bytes as f64, "B") }
        }),
        bars => bars::bars(report),
        declined => report.declined,
        notes => report.chosen.notes,
        providers => tasks::providers(profile, palette),
        graphs => graph::panels(&report.chosen.tasks),
        timeline => timeline::timeline(profile),
        task_count => tasks.len(),
        tasks,
    }
}

/// `part` as a CSS percentage of `whole`.
fn percent(part: f64, whole: f64) -> String {
    let share = part / whole;
    format!("{:.3}%", if share.is_finite() { 100.0 * share.clamp(0.0, 1.0) } else { 0.0 })
}
