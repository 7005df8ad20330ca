//! Dense linear algebra, made of the cores in `kernweave_provider::linalg` and element-wise work.

mod batch;
mod checks;
mod factor;
mod solve;

use super::{Body, Definition};

pub(super) fn definitions() -> Vec<Definition> {
    let off = || Some(false.into());
    // A call that providers see whole keeps all of its tasks, even those of a result that is not used.
    let in_parts = |name, body| Definition::new(name, 1, Body::Inlined(body));
    vec![
        Definition::written("cholesky", 1..=1, factor::cholesky).attribute("upper", off()),
        in_parts("lu", factor::lu),
        in_parts("qr", factor::qr).attribute("mode", Some("reduced".into())),
        in_parts("eigh", factor::eigh),
        in_parts("svd", factor::svd).attribute("full_matrices", Some(true.into())),
        Definition::written("solve", 2..=2, solve::general),
        Definition::written("solve_triangular", 2..=2, solve::triangular)
            .attribute("upper", None)
            .attribute("unitriangular", off()),
        Definition::written("lstsq", 2..=2, solve::least_squares).attribute("rcond", None),
    ]
}
