//! A weight and a bias: the parameters of a linear layer, a layer norm or a convolution.

use anyhow::Result;
use kernweave::prelude::*;

use crate::weights::Weights;

pub struct Affine {
    weight: Buffer,
    bias: Buffer,
}

impl Affine {
    /// The layers of these `names`, of so many `rows` each, as one.
    pub fn load(
        weights: &Weights<'_>,
        names: &[String],
        rows: usize,
        row: &[usize],
    ) -> Result<Self> {
        let parts =
            |kind| Vec::from_iter(names.iter().map(|name| (format!("{name}.{kind}"), rows)));
        let weight = weights.upload_stacked(&parts("weight"), row)?;
        Ok(Self { weight, bias: weights.upload_stacked(&parts("bias"), &[])? })
    }

    pub fn linear<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let [weight, bias] = self.constants(x.graph());
        x.matmul(weight.t()) + bias
    }

    pub fn layer_norm<'g>(&self, x: Tensor<'g>, eps: f64) -> Tensor<'g> {
        let [gain, bias] = self.constants(x.graph());
        x.layer_norm(gain, bias, eps)
    }

    pub fn conv1d<'g>(&self, x: Tensor<'g>, settings: Conv<1>) -> Tensor<'g> {
        let [weight, bias] = self.constants(x.graph());
        x.conv1d(weight, settings) + bias.insert_axis(1)
    }

    fn constants<'g>(&self, graph: &'g Graph) -> [Tensor<'g>; 2] {
        [&self.weight, &self.bias].map(|part| graph.constant(part))
    }
}
