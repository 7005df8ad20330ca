//! Run these with `cargo bench -p kernweave-benches [-- FILTER]`.

mod bare_graph;
mod direct;
mod kernels;
mod launch;
mod matrix_market;
mod planning;

use criterion::Criterion;
use kernweave::Device;

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let best = Device::best()?;
    planning::bench(&mut criterion, &best)?;
    launch::bench(&mut criterion, &best)?;
    direct::bench(&mut criterion, &best)?;
    kernels::bench(&mut criterion, &best)?;
    matrix_market::bench(&mut criterion);
    criterion.final_summary();
    Ok(())
}
