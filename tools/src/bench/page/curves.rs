//! Each path over the range of one size, on logarithmic axes.

use minijinja::{Value, context};

use super::Palette;
use crate::bench::Report;
use crate::bench::paths::{AUTOMATIC, JIT};
use crate::bench::report::duration;
use crate::bench::sweep::{Crossover, Series};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 330.0;
/// Where the plot begins and ends. The rest is for the axes' labels.
const ACROSS: [f64; 2] = [80.0, WIDTH - 24.0];
const UPWARD: [f64; 2] = [HEIGHT - 44.0, 14.0];
const MOST_TICKS: usize = 9;
/// The least room between two labels of sizes.
const LABEL_GAP: f64 = 56.0;

/// From values to positions.
struct Scale {
    values: [f64; 2],
    positions: [f64; 2],
}

impl Scale {
    fn at(&self, value: f64) -> f64 {
        let ([low, high], [start, end]) = (self.values, self.positions);
        let position = start + (end - start) * (value.max(low) / low).ln() / (high / low).ln();
        (position * 10.0).round() / 10.0
    }

    /// An upright one between the round numbers that enclose `values`, with the round numbers on it.
    fn around(values: impl Iterator<Item = f64> + Clone) -> Option<(Self, Vec<f64>)> {
        let (low, high) =
            (values.clone().reduce(f64::min)? / 1.02, values.reduce(f64::max)? * 1.02);
        let ticks = |steps: &[f64]| {
            let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
            let all = decades.flat_map(|it| steps.iter().map(move |step| step * 10_f64.powi(it)));
            let all = Vec::from_iter(all);
            let first = all.partition_point(|&tick| tick <= low).saturating_sub(1);
            all[first..=all.partition_point(|&tick| tick < high).min(all.len() - 1)].to_vec()
        };
        let finer = [&[1.0, 1.2, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0][..], &[1.0, 2.0, 5.0]].map(ticks);
        let ticks = finer.into_iter().find(|it| it.len() <= MOST_TICKS).unwrap_or(ticks(&[1.0]));
        Some((Self { values: [ticks[0], ticks[ticks.len() - 1]], positions: UPWARD }, ticks))
    }
}

/// What a chart shows of a path's time.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    SpeedUp,
    Time,
}

impl Quantity {
    fn of(self, path: &str, report: &Report) -> Option<f64> {
        let time_us = report.measurement(path)?.median_us;
        let value = if self == Self::Time { time_us } else { report.baseline_us? / time_us };
        value.is_normal().then_some(value)
    }

    fn text(self, value: f64) -> String {
        match self {
            Self::SpeedUp if value < 0.01 => format!("{value:.0e}×"),
            Self::SpeedUp => format!("{value:.2}×"),
            Self::Time => duration(value),
        }
    }
}

pub fn curves(series: &Series<'_>, palette: &Palette<'_>) -> Value {
    let (paths, crossovers, table) = (series.paths(), series.crossovers(), series.table());
    let charts = [Quantity::SpeedUp, Quantity::Time].into_iter();
    let charts = charts.filter_map(|quantity| chart(series, quantity, &crossovers, palette));
    let legend = paths.iter().map(|name| context! { name, class => class(name, palette) });
    context! {
        size => series.size,
        others => series.others,
        legend => Vec::from_iter(legend),
        charts => Vec::from_iter(charts),
        has_rivals => paths.contains(&JIT) && paths.len() > 2,
        crossovers => Vec::from_iter(crossovers.iter().map(Crossover::to_string)),
        refusals => series.refusals(),
        heads => table[0],
        rows => table[1..],
    }
}

fn class(path: &str, palette: &Palette<'_>) -> String {
    if path == AUTOMATIC { "automatic".to_owned() } else { format!("hue-{}", palette.hue(path)) }
}

fn chart(
    series: &Series<'_>,
    quantity: Quantity,
    crossovers: &[Crossover<'_>],
    palette: &Palette<'_>,
) -> Option<Value> {
    let (paths, points) = (series.paths(), &series.points);
    let values =
        paths.iter().flat_map(|path| points.iter().filter_map(|it| quantity.of(path, it.1)));
    let (up, ticks) = Scale::around(values)?;
    // A size of 0 goes where a half would.
    let ends = [points.first()?, points.last()?].map(|it| (it.0 as f64).max(0.5));
    let across = Scale { values: ends, positions: ACROSS };

    let line = |path: &&str| {
        let (mut outline, mut dots, mut pen) = (String::new(), Vec::new(), 'M');
        for &(size, report) in points {
            let Some(value) = quantity.of(path, report) else {
                pen = 'M';
                continue;
            };
            let (x, y) = (across.at(size as f64), up.at(value));
            outline += &format!("{pen}{x} {y}");
            pen = 'L';
            let title = format!("{path} at {}: {}", report.sizes, quantity.text(value));
            let correct = report.measurement(path).is_some_and(|it| it.correct);
            dots.push(context! { x, y, title, correct });
        }
        context! { class => class(path, palette), outline, dots }
    };
    // Where the straight line between two measurements meets the JIT's.
    let mark = |(crossover, number): (&Crossover<'_>, usize)| {
        let [(left, before), (right, after)] =
            crossover.between.map(|(size, speed_up)| (across.at(size as f64), speed_up.ln()));
        context! {
            number,
            x => (left + (right - left) * before / (before - after)).round(),
            y => up.at(1.0),
            class => class(crossover.path, palette),
            title => crossover.to_string(),
        }
    };
    let marked = if quantity == Quantity::SpeedUp { crossovers } else { &[] };
    let level = |&tick: &f64| context! { y => up.at(tick), text => quantity.text(tick) };
    Some(context! {
        is_time => quantity == Quantity::Time,
        width => WIDTH,
        height => HEIGHT,
        left => ACROSS[0],
        right => ACROSS[1],
        bottom => UPWARD[0],
        top => UPWARD[1],
        levels => Vec::from_iter(ticks.iter().map(level)),
        sizes => labelled(points.iter().map(|it| it.0).collect(), &across),
        lines => Vec::from_iter(paths.iter().map(line)),
        marks => Vec::from_iter(marked.iter().zip(1..).map(mark)),
    })
}

/// The ends of the rising `sizes`, and then the roundest for which there is room.
fn labelled(mut sizes: Vec<usize>, across: &Scale) -> Vec<Value> {
    let ends = [sizes[0], sizes[sizes.len() - 1]];
    sizes.sort_by_key(|size| (!ends.contains(size), size.count_ones()));
    let mut kept = Vec::<(usize, f64)>::new();
    for size in sizes {
        let x = across.at(size as f64);
        if kept.iter().all(|other| (other.1 - x).abs() >= LABEL_GAP) {
            kept.push((size, x));
        }
    }
    kept.into_iter().map(|(text, x)| context! { text, x }).collect()
}
