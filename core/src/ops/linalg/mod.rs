//! Dense linear algebra, made of the cores in `kernweave_provider::linalg` and element-wise work.

mod batch;
mod checks;
mod factor;
mod solve;

use super::Definition;

pub(super) fn definitions() -> Vec<Definition> {
    let off = || Some(false.into());
    vec![
        Definition::written("cholesky", 1..=1, factor::cholesky).attribute("upper", off()),
        Definition::written("lu", 1..=1, factor::lu),
        Definition::written("qr", 1..=1, factor::qr).attribute("mode", Some("reduced".into())),
        Definition::written("eigh", 1..=1, factor::eigh),
        Definition::written("svd", 1..=1, factor::svd)
            .attribute("full_matrices", Some(true.into())),
        Definition::written("solve", 2..=2, solve::general),
        Definition::written("solve_triangular", 2..=2, solve::triangular)
            .attribute("upper", None)
            .attribute("unitriangular", off()),
        Definition::written("lstsq", 2..=2, solve::least_squares).attribute("rcond", None),
    ]
}
