//! What a long-running program needs: `cargo bench -p kernweave-benches --bench service -- [PART…]`.

mod endurance;
mod heap;
#[path = "../parts.rs"]
mod parts;
#[path = "../resident.rs"]
mod resident;
mod transfers;

fn main() -> anyhow::Result<()> {
    let parts: &[parts::Part] = &[
        ("stream", transfers::stream),
        ("upload", transfers::upload),
        ("threads", endurance::threads),
        ("memory", endurance::memory),
    ];
    parts::run(parts, &kernweave::Device::best()?)
}
