//! A call of a Fourier transform, as the providers that run one read it.

use kernweave_provider::{DType, GraphView, Result, Task};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Transform {
    pub inverse: bool,
    /// The signal is real, and along the last of `axes` its spectrum has half the bins.
    pub real: bool,
    /// The real type that it computes in.
    pub precision: DType,
    pub axes: Vec<usize>,
    /// The size of a signal along each of `axes`.
    pub lengths: Vec<usize>,
    /// The number of signals.
    pub batch: usize,
}

/// The `(size, stride)` of axes, outermost first.
pub(crate) type Axes = Vec<(usize, usize)>;

impl Transform {
    /// Every transform in the graph's order. One over several axes comes both whole and axis by axis.
    pub fn all(graph: GraphView<'_>) -> Result<Vec<(Task<'_>, Self)>> {
        let mut found = Vec::new();
        for task in graph.tasks() {
            let (inverse, real) = match task.operation() {
                "fft" => (false, false),
                "ifft" => (true, false),
                "rfft" => (false, true),
                "irfft" => (true, true),
                _ => continue,
            };
            let signal = if inverse { task.results()[0] } else { task.inputs()[0] };
            let axes = Vec::from_iter(task.attributes().list("axes")?.iter().map(|&a| a as usize));
            let lengths: Vec<_> = axes.iter().map(|&axis| signal.layout().shape()[axis]).collect();
            let batch = signal.layout().len() / lengths.iter().product::<usize>();
            let precision = signal.dtype().real();
            found.push((task, Self { inverse, real, precision, axes, lengths, batch }));
        }
        Ok(found)
    }

    /// The elements of one signal.
    pub fn points(&self) -> usize {
        self.lengths.iter().product()
    }

    /// The axes of the batch in `all`, and those of a signal.
    pub fn split(&self, all: impl Iterator<Item = (usize, usize)>) -> [Axes; 2] {
        let all: Vec<_> = all.collect();
        let batch = (0..all.len()).filter(|axis| !self.axes.contains(axis));
        [batch.map(|axis| all[axis]).collect(), self.axes.iter().map(|&axis| all[axis]).collect()]
    }
}
