//! The operations that take a complex number apart.

use kernweave_jit::build::{Complex, IntoValue};

use super::map::Domain::Numbers;
use super::map::Gives;
use super::{Definition, Lane};

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, real| Definition::function(name, 1, Numbers, real);
    vec![
        op("real", |x| x[0]).or_complex(|z| Lane::Real(z[0].re)).giving(Gives::Real),
        op("imag", |x| 0.like(x[0])).or_complex(|z| Lane::Real(z[0].im)).giving(Gives::Real),
        op("conj", |x| x[0]).or_complex(|z| Lane::Complex(Complex { im: -z[0].im, ..z[0] })),
    ]
}
