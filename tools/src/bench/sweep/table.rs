//! A sweep as text.

use std::fmt;

use super::{Series, Sweep};
use crate::bench::Report;
use crate::bench::report::{duration, scientific};

impl Series<'_> {
    /// The heads, and then a row for each size.
    pub fn table(&self) -> Vec<Vec<String>> {
        let paths = self.paths();
        let row = |&(value, report): &(usize, &Report)| {
            let time = |path: &&str| match report.measurement(path) {
                Some(it) if it.correct => duration(it.median_us),
                Some(it) => format!("WRONG {}", duration(it.median_us)),
                None => "-".to_owned(),
            };
            let errors = report.paths.iter().map(|path| path.measurement.rel_error);
            let mut providers = Vec::from_iter(report.chosen.tasks.iter().map(|it| &*it.provider));
            providers.sort_unstable();
            providers.dedup();
            let summary = [
                report.speed_up(report.automatic.median_us).unwrap_or("-".to_owned()),
                scientific(errors.fold(0.0, f64::max)),
                providers.join(", "),
            ];
            [value.to_string()].into_iter().chain(paths.iter().map(time)).chain(summary).collect()
        };
        let heads =
            [&[self.size], &paths[..], &["auto over jit", "worst error", "auto uses"]].concat();
        let heads = heads.into_iter().map(str::to_owned).collect();
        [heads].into_iter().chain(self.points.iter().map(row)).collect()
    }
}

impl Sweep {
    /// What a reader must know before trusting the errors or the times, at any size.
    pub(in crate::bench) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for report in &self.reports {
            for note in report.reference.caveat().iter().chain(&report.chosen.notes) {
                if !notes.contains(note) {
                    notes.push(note.clone());
                }
            }
        }
        let weak = self.reports.iter().filter(|report| report.weak_check);
        let weak = Vec::from_iter(weak.map(|report| report.sizes.to_string())).join("; ");
        if !weak.is_empty() {
            notes.push(format!("the check is weak, so a wrong result may pass, at {weak}"));
        }
        notes
    }
}

impl fmt::Display for Series<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.others.is_empty() {
            write!(f, "\nwith {}:", self.others)?;
        }
        let rows = self.table();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        for row in &rows {
            let cell = |(column, text)| format!("{text:>0$}", width(column).unwrap_or(0));
            write!(f, "\n{}", Vec::from_iter(row.iter().enumerate().map(cell)).join("  "))?;
        }
        self.crossovers().iter().try_for_each(|crossover| write!(f, "\n{crossover}"))?;
        self.refusals().iter().try_for_each(|refusal| write!(f, "\n{refusal}"))
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { workload, device, description, compile_s, reference, .. } = self.largest();
        writeln!(f, "{workload}\non {device}: {description}\n")?;
        writeln!(f, "compiled for all sizes in {compile_s:.2} s")?;
        write!(f, "errors are relative, against {}", reference.name())?;
        self.notes().iter().try_for_each(|note| write!(f, "\nnote: {note}"))?;
        self.series().try_for_each(|series| write!(f, "\n{series}"))
    }
}
