//! Dense linear algebra on the last two axes, in f32, f64, c32 and c64.

use kernweave_provider::Attributes;

use super::Tensor;

/// The half of a matrix that [`Tensor::solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above it.
    Upper,
    /// Below the diagonal, which is taken as ones.
    UnitLower,
    /// Above the diagonal, which is taken as ones.
    UnitUpper,
}

impl Tensor<'_> {
    /// The lower triangular `l` with `self = l @ lᴴ`. Only the lower triangle is read. A matrix that is not
    /// positive definite fails the run.
    #[track_caller]
    pub fn cholesky(self) -> Self {
        self.apply("cholesky", &[], Attributes::new())
    }

    /// The `x` of `self @ x = b`. `b` is a vector if it has one axis, and leading axes broadcast. A singular
    /// matrix fails the run.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let graph = Graph::new();
    /// let a = graph.buffer(&device.upload(&[0.0_f32, 2.0, 4.0, 1.0], [2, 2])?);
    /// graph.output("x", a.solve(graph.full(DType::F32, [2], 8)));
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<f32>("x")?, [1.0, 4.0]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn solve(self, b: Self) -> Self {
        self.apply("solve", &[b.into()], Attributes::new())
    }

    /// As [`solve`](Self::solve), for one `triangle` of this matrix.
    #[track_caller]
    pub fn solve_triangular(self, b: Self, triangle: Triangle) -> Self {
        use Triangle::{UnitLower, UnitUpper, Upper};
        let attributes = Attributes::new()
            .with("upper", matches!(triangle, Upper | UnitUpper))
            .with("unitriangular", matches!(triangle, UnitLower | UnitUpper));
        self.apply("solve_triangular", &[b.into()], attributes)
    }

    /// The shortest `x` that brings `self @ x` closest to `b`, for a matrix of any shape and rank.
    #[track_caller]
    pub fn lstsq(self, b: Self) -> Self {
        self.apply("lstsq", &[b.into()], Attributes::new())
    }

    /// `(p, l, u)` with `self = p @ l @ u`: a permutation, a lower triangle with ones on its diagonal, and an
    /// upper one. A singular matrix fails the run.
    #[track_caller]
    pub fn lu(self) -> (Self, Self, Self) {
        self.factors("lu", Attributes::new()).into()
    }

    /// `(q, r)` with `self = q @ r`. `q` has as many orthonormal columns as `r` needs, and `r` is upper
    /// triangular with nothing negative on its diagonal.
    #[track_caller]
    pub fn qr(self) -> (Self, Self) {
        self.factors("qr", Attributes::new()).into()
    }

    /// As [`qr`](Self::qr), with a square `q`.
    #[track_caller]
    pub fn qr_complete(self) -> (Self, Self) {
        self.factors("qr", Attributes::new().with("mode", "complete")).into()
    }

    /// The ascending eigenvalues of a symmetric or Hermitian matrix, and its eigenvectors as columns. Only
    /// the lower triangle is read.
    #[track_caller]
    pub fn eigh(self) -> (Self, Self) {
        self.factors("eigh", Attributes::new()).into()
    }

    /// `(u, s, vh)`: the descending singular values between the square matrices of their vectors.
    #[track_caller]
    pub fn svd(self) -> (Self, Self, Self) {
        self.factors("svd", Attributes::new()).into()
    }

    /// As [`svd`](Self::svd), with one vector on each side for each value, so that `self = (u * s) @ vh`.
    #[track_caller]
    pub fn svd_reduced(self) -> (Self, Self, Self) {
        self.factors("svd", Attributes::new().with("full_matrices", false)).into()
    }

    #[track_caller]
    fn factors<const N: usize>(self, name: &str, attributes: Attributes) -> [Self; N] {
        let results = self.graph.call(name, &[self.into()], attributes);
        // After a mistake there is only the stand-in.
        std::array::from_fn(|nth| results[nth.min(results.len() - 1)])
    }
}
