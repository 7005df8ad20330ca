//! The reports along one size, and where the lead changes among them.

use std::fmt;

use kernweave::Sizes;

use crate::bench::Report;
use crate::bench::paths::{AUTOMATIC, JIT};

/// A path leads only if it is this many times as fast, so that small noise makes no crossovers.
const LEAD: f64 = 1.05;

pub struct Series<'a> {
    pub size: &'a str,
    /// What the other sizes are, if there are any.
    pub others: String,
    /// By rising size.
    pub points: Vec<(usize, &'a Report)>,
}

/// Where a path and the JIT change places.
#[derive(Debug, PartialEq)]
pub struct Crossover<'a> {
    pub path: &'a str,
    size: &'a str,
    /// The neighbouring sizes that were tried, each with the path's speed-up over the JIT there.
    pub between: [(usize, f64); 2],
}

impl<'a> Series<'a> {
    pub fn new(size: &'a str, held: &Sizes, reports: &'a [Report]) -> Self {
        let point = |report: &'a Report| {
            let value = report.sizes.get(size)?;
            (held.changed([(size, value)]) == report.sizes).then_some((value, report))
        };
        let others = held.iter().filter(|it| it.0 != size).map(|(name, it)| format!("{name}={it}"));
        let others = Vec::from_iter(others).join(", ");
        Self { size, others, points: reports.iter().filter_map(point).collect() }
    }

    /// Those that ran at any size, the automatic choice first.
    pub fn paths(&self) -> Vec<&'a str> {
        let mut names = Vec::new();
        for path in self.points.iter().flat_map(|(_, report)| &report.paths) {
            if !names.contains(&path.name.as_str()) {
                names.push(path.name.as_str());
            }
        }
        names
    }

    /// Of right results only, and not for the automatic choice, which is often the JIT itself.
    pub fn crossovers(&self) -> Vec<Crossover<'a>> {
        let of_path = |path: &'a str| {
            let speed_ups = self.points.iter().filter_map(|&(value, report)| {
                let [own, jit] =
                    [path, JIT].map(|it| report.measurement(it).filter(|it| it.correct));
                Some((value, jit?.median_us / own?.median_us)).filter(|it| it.1.is_normal())
            });
            let changes = lead_changes(&Vec::from_iter(speed_ups)).into_iter();
            changes.map(move |between| Crossover { path, size: self.size, between })
        };
        self.paths().into_iter().filter(|&path| path != AUTOMATIC).flat_map(of_path).collect()
    }

    /// Each path that was declined, with the sizes at which it was and its first reason.
    pub fn refusals(&self) -> Vec<String> {
        let mut refusals = Vec::<(&str, &str, Vec<String>)>::new();
        for (value, report) in &self.points {
            for path in &report.declined {
                match refusals.iter_mut().find(|it| it.0 == path.name) {
                    Some((.., values)) => values.push(value.to_string()),
                    None => refusals.push((&path.name, &path.reason, vec![value.to_string()])),
                }
            }
        }
        let describe = |(path, reason, values): (&str, &str, Vec<String>)| {
            let place = match values.len() == self.points.len() {
                true => String::new(),
                false => format!(" at {}={}", self.size, values.join(", ")),
            };
            format!("{path} declined{place}: {}", reason.replace('\n', " "))
        };
        refusals.into_iter().map(describe).collect()
    }
}

/// The last two points between which the speed-up passes 1, on each way from one clear lead to the other.
fn lead_changes(speed_ups: &[(usize, f64)]) -> Vec<[(usize, f64); 2]> {
    let (mut changes, mut leads, mut passage) = (Vec::new(), None, None);
    for (nth, &point) in speed_ups.iter().enumerate() {
        let is_ahead = point.1 > 1.0;
        if let Some(&before) = speed_ups[..nth].last().filter(|it| (it.1 > 1.0) != is_ahead) {
            passage = Some([before, point]);
        }
        if point.1.max(point.1.recip()) >= LEAD && leads.replace(is_ahead) == Some(!is_ahead) {
            changes.extend(passage);
        }
    }
    changes
}

impl fmt::Display for Crossover<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, size, between: [(before, _), (after, speed_up)] } = *self;
        let (winner, loser) = if speed_up > 1.0 { (path, JIT) } else { (JIT, path) };
        write!(f, "{winner} overtakes {loser} between {size}={before} and {size}={after}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(speed_ups: &[f64]) -> Vec<[usize; 2]> {
        let points = Vec::from_iter(speed_ups.iter().copied().enumerate());
        lead_changes(&points).into_iter().map(|between| between.map(|it| it.0)).collect()
    }

    #[test]
    fn only_a_clear_change_of_the_lead_is_a_crossover() {
        assert_eq!(changes(&[0.5, 0.8, 1.2, 2.0, 0.7]), [[1, 2], [3, 4]]);
        assert_eq!(changes(&[0.5, 1.01, 0.99, 1.02, 1.3]), [[2, 3]]);
        assert!(changes(&[0.99, 1.3, 0.98, 1.02, 1.4]).is_empty());
    }
}
