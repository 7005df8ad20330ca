use kernweave::{Device, Options, Tune};
use tempfile::TempDir;

use super::doubler::Doubler;
use crate::Result;
use crate::bench::{Bench, Sweep};
use crate::pipeline::{Input, Job, Pipeline, Size};

fn sweep(doubler: Doubler, name: &str, input: &str, sizes: &str) -> Result<Sweep> {
    let cache = TempDir::new()?;
    let device = Device::builder().cache(cache.path()).provider(doubler).open("cpu")?;
    let (sizes, inputs) = (Size::parse_all(&[sizes])?, [input]);
    let inputs = Input::parse_sized(&inputs, &sizes)?;
    let job = Job::load_sized(Pipeline::parse("y = twice(x)")?, &device, &inputs, &sizes)?;
    // Tuning would find a wrong provider first, and decline it.
    Bench::new().options(Options::new().tune(Tune::Off)).sweep(name, &job, |_| Ok(()))
}

#[test]
fn a_wrong_provider_is_caught_at_every_size() -> Result<()> {
    let sweep = sweep(Doubler::IsSlightlyWrong, "twice", "x=f32:Mx8", "M=2..3")?;
    assert_eq!(sweep.reports.len(), 2);
    for report in &sweep.reports {
        assert!(report.wrong_paths().any(|path| path == "doubler"), "{report}");
        assert!(report.wrong_paths().all(|path| path != "jit"), "{report}");
    }
    assert!(
        sweep.to_string().contains("WRONG") && sweep.page()?.contains("✗<title>doubler at M=2")
    );
    Ok(())
}

#[test]
fn the_page_marks_crossovers_and_keeps_names_as_text() -> Result<()> {
    let mut sweep = sweep(Doubler::Sound, "<img src=x>", "x=f32:Mx8", "M=2..3")?;
    for (report, doubler_us) in sweep.reports.iter_mut().zip([5.0, 20.0]) {
        for path in &mut report.paths {
            path.measurement.median_us = if path.name == "doubler" { doubler_us } else { 10.0 };
        }
    }
    let (words, page) = ("jit overtakes doubler between M=2 and M=3", sweep.page()?);
    assert!(sweep.to_string().contains(words), "{sweep}");
    assert!(page.contains(&format!("<title>{words}</title>")), "{page}");
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"), "{page}");
    Ok(())
}
