//! What a format of the user's own costs: the tutorial's NF4, which is a `#[device]` function,
//! beside the built-in int4 and plain bf16.

#[path = "../../examples/tutorial/steps/17_nf4_weights/format.rs"]
mod nf4;

use anyhow::Result;
use kernweave::DType::{BF16, U8};
use kernweave::prelude::*;

use crate::side_by_side::{random, times};
use crate::steps;

const WIDTH: usize = 8192;
const INT4_GROUP: usize = 128;

#[derive(Clone, Copy, Debug)]
enum Format {
    Int4,
    Nf4,
    Bf16,
}

pub fn compare(device: &Device) -> Result<()> {
    const FORMATS: [Format; 3] = [Format::Int4, Format::Nf4, Format::Bf16];
    let (bytes, wide) = (random_bytes(device)?, random(device, BF16, &[WIDTH, WIDTH], 0.03)?);
    let scales = |group| random(device, BF16, &[WIDTH, WIDTH / group], 0.01);
    let (int4_scales, nf4_scales) = (scales(INT4_GROUP)?, scales(nf4::GROUP)?);
    let int4 = || Quantization::new().bits(4).group(INT4_GROUP).zero_points(8);

    for rows in [1, 16, 32, 512] {
        let x = random(device, BF16, &[rows, WIDTH], 1.0)?;
        let plan = |format| {
            let graph = Graph::new();
            let constant = |buffer| graph.constant(buffer);
            let w = match format {
                Format::Int4 => constant(&bytes).dequantize(constant(&int4_scales), int4()),
                Format::Nf4 => nf4::decode(constant(&bytes), constant(&nf4_scales)),
                Format::Bf16 => constant(&wide),
            };
            graph.output("y", graph.buffer(&x).matmul(w.t()));
            device.compile(&graph)
        };
        let mut plans = FORMATS.into_iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        let times = times(&mut plans)?;
        for ((format, plan), time) in FORMATS.iter().zip(&plans).zip(&times) {
            let (name, ratio) = (format!("{format:?}"), time / times[0]);
            println!("{rows:>3} rows, {name:<4} {time:7.1} µs {ratio:5.2}×  {}", steps(plan));
        }
    }
    Ok(())
}

/// Two codes in each. All are equally likely, so a table is read as widely as it can be.
fn random_bytes(device: &Device) -> Result<Buffer> {
    let graph = Graph::new();
    graph.output("y", (graph.uniform([WIDTH, WIDTH / 2], 1) * 256.0).cast(U8));
    let mut plan = device.compile(&graph)?;
    plan.run()?;
    Ok(plan.output("y")?.clone())
}
