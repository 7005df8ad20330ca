//! Seeded problems of every shape, type and condition, judged by their residuals and orthogonality.

use kernweave::prelude::*;
use kernweave::{Plan, Tensor, c64};
use rand::RngExt;

use super::matrix::{Matrix, Storage, stored};
use super::plans;
use crate::support::{Random, at_most, is_slow_host, pick, poison, random, seeds};

cases! {
    EVERY: cholesky_factors_multiply_back, lu_factors_multiply_back, qr_is_orthonormal_and_triangular,
        eigh_finds_a_known_spectrum, svd_finds_known_values, solutions_leave_a_small_residual,
        least_squares_finds_the_shortest_solution;
    COMPILED: a_tall_matrix_keeps_its_nearly_dependent_columns, graded_and_low_rank_matrices_converge;
}

/// The singular values of a problem's matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Spectrum {
    /// From 1 to 1/4. Every provider must then give the same factors.
    Mild,
    /// From 1 down to some hundreds of the type's epsilon.
    Steep,
    /// Half are ones, and the rest zeros.
    Deficient,
}

#[derive(Clone, Debug)]
struct Problem {
    seed: u64,
    dtype: DType,
    batch: Vec<usize>,
    rows: usize,
    columns: usize,
    storage: Storage,
    spectrum: Spectrum,
    /// Of the greatest singular value. Its square may be out of the type's range.
    scale: f64,
}

impl Problem {
    /// The first few are fixed, so that each way of each provider is taken.
    fn sweep(device: &Device, is_square: bool, spectra: &[Spectrum]) -> Vec<Self> {
        let fixed: [(&[usize], usize, usize); 12] = [
            (&[70], 3, 3),
            (&[], 40, 33),
            (&[3], 20, 18),
            (&[2, 2], 11, 13),
            (&[2], 0, 3),
            (&[0], 4, 4),
            (&[], 1, 1),
            (&[5], 6, 4),
            (&[2], 17, 37),
            (&[3], 24, 24),
            (&[], 3, 0),
            (&[2], 131, 70),
        ];
        let problem = |seed: u64| {
            let random = &mut random(seed);
            let drawn = (
                pick(random, &[&[][..], &[1], &[3], &[2, 2]]),
                random.random_range(1..35),
                random.random_range(1..35),
            );
            let (batch, rows, columns) = fixed.get(seed as usize).copied().unwrap_or(drawn);
            let dtypes = [DType::F32, DType::C64, DType::C32, DType::F64];
            let dtype = at_most(device, dtypes[(seed + seed / 4) as usize % 4]);
            let extreme = if dtype.real() == DType::F32 { 1e24 } else { 1e200 };
            Self {
                seed,
                dtype,
                batch: batch.to_vec(),
                rows,
                columns: if is_square { rows } else { columns },
                storage: pick(random, &[Storage::ByRows, Storage::ByColumns, Storage::Padded]),
                spectrum: spectra[seed as usize % spectra.len()],
                scale: pick(random, &[1.0, 1.0, extreme, 1.0 / extreme]),
            }
        };
        seeds(if is_slow_host(device) { 6 } else { 12 }).map(problem).collect()
    }

    fn count(&self) -> usize {
        self.batch.iter().product()
    }

    fn steps(&self) -> usize {
        self.rows.min(self.columns)
    }

    /// What a stable method may leave of a matrix of norm one.
    fn tolerance(&self) -> f64 {
        let epsilon =
            if self.dtype.real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        4.0 * epsilon * (self.rows.max(self.columns) + 4) as f64
    }

    fn value(&self, nth: usize) -> f64 {
        let along = nth as f64 / self.steps().max(2) as f64;
        self.scale
            * match self.spectrum {
                Spectrum::Mild => 1.0 - 0.75 * along,
                Spectrum::Steep => (4.0 * self.tolerance()).powf(along),
                Spectrum::Deficient => f64::from(along < 0.5),
            }
    }

    /// Each matrix's left and right singular vectors.
    fn bases(&self) -> Vec<[Matrix; 2]> {
        let random = &mut random(self.seed);
        let mut basis = |rows| Matrix::orthonormal(random, self.dtype, rows, self.steps());
        (0..self.count()).map(|_| [basis(self.rows), basis(self.columns)]).collect()
    }

    fn general(&self) -> Vec<Matrix> {
        let product =
            |[u, v]: [Matrix; 2]| u.map(|_, j, it| it * self.value(j)).times(&v.adjoint());
        self.bases().into_iter().map(|it| product(it).rounded(self.dtype)).collect()
    }

    /// With these `eigenvalues`, and exactly Hermitian.
    fn hermitian(&self, eigenvalue: impl Fn(usize) -> f64) -> Vec<Matrix> {
        let product = |[u, _]: [Matrix; 2]| {
            let a = u.map(|_, j, it| it * eigenvalue(j)).times(&u.adjoint());
            a.map(|i, j, it| (it + a.at(j, i).conj()) / 2.0).rounded(self.dtype)
        };
        self.bases().into_iter().map(product).collect()
    }

    fn right_sides(&self, random: &mut Random, columns: usize) -> Vec<Matrix> {
        let side = |_| Matrix::random(random, self.dtype, self.rows, columns).rounded(self.dtype);
        (0..self.count()).map(side).collect()
    }

    /// Runs an `operation` on each provider. `judge` is given each matrix's number, and its results, which
    /// have these `shapes`.
    fn check<const N: usize>(
        &self,
        device: &Device,
        operands: &[(&[Matrix], usize)],
        operation: impl for<'g> Fn(&[Tensor<'g>]) -> [Tensor<'g>; N],
        shapes: [&[usize]; N],
        judge: impl Fn(usize, [&Matrix; N], &dyn Fn(f64, &str)),
    ) {
        let graph = Graph::new();
        let operand = |&(matrices, columns): &(&[Matrix], usize)| {
            let shape = [&self.batch[..], &[self.rows, columns]].concat();
            stored((device, &graph), (self.dtype, self.storage), &shape, matrices)
        };
        let results = operation(&Vec::from_iter(operands.iter().map(operand)));
        results.into_iter().enumerate().for_each(|(nth, it)| graph.output(&format!("y{nth}"), it));
        let run = |plan: &mut Plan| {
            (0..N).for_each(|nth| poison(plan.output(&format!("y{nth}")).unwrap()));
            plan.run().unwrap_or_else(|error| panic!("{error}\n{self:?}\n{}", plan.explain()));
            std::array::from_fn::<_, N, _>(|nth| {
                Matrix::all_in(plan, &format!("y{nth}"), self.count(), shapes[nth])
            })
        };
        let mut first = None;
        for mut plan in plans(device, &graph) {
            let results = run(&mut plan);
            let is_small = |error: f64, what: &str| {
                assert!(
                    error <= self.tolerance(),
                    "{what} is off by {error:e}: {self:?}\n{}",
                    plan.explain()
                );
            };
            (0..self.count())
                .for_each(|nth| judge(nth, results.each_ref().map(|it| &it[nth]), &is_small));
            let is_unique = self.spectrum == Spectrum::Mild;
            let earlier = first.get_or_insert_with(|| results.clone()).iter().flatten();
            for (ours, theirs) in results.iter().flatten().zip(earlier).filter(|_| is_unique) {
                // Vectors move by the error over the gap between their values.
                is_small(
                    share(ours.distance(theirs), theirs.norm()) / (20 * self.steps().max(1)) as f64,
                    "a provider",
                );
            }
        }
    }
}

fn share(error: f64, size: f64) -> f64 {
    if error == 0.0 { 0.0 } else { error / size }
}

/// With NaNs where nothing may be read.
fn spoilt(matrices: &[Matrix], is_read: impl Fn(usize, usize) -> bool) -> Vec<Matrix> {
    matrices
        .iter()
        .map(|it| it.map(|i, j, x| if is_read(i, j) { x } else { f64::NAN.into() }))
        .collect()
}

const REGULAR: &[Spectrum] = &[Spectrum::Mild, Spectrum::Steep];
const ANY_RANK: &[Spectrum] = &[Spectrum::Mild, Spectrum::Steep, Spectrum::Deficient];

fn cholesky_factors_multiply_back(device: &Device) {
    for problem in Problem::sweep(device, true, REGULAR) {
        let (n, a) = (problem.rows, problem.hermitian(|nth| problem.value(nth)));
        let lower = spoilt(&a, |i, j| i >= j);
        problem.check(
            device,
            &[(&lower, n)],
            |x| [x[0].cholesky()],
            [&[n, n]],
            |nth, [l], is_small| {
                assert!(l.is_zero_where(|i, j| i < j) && (0..n).all(|k| l.at(k, k).re > 0.0));
                is_small(share(l.times(&l.adjoint()).distance(&a[nth]), a[nth].norm()), "L Lᴴ");
            },
        );
    }
}

fn lu_factors_multiply_back(device: &Device) {
    for problem in Problem::sweep(device, false, REGULAR) {
        let (Problem { rows: m, columns: n, .. }, k, a) =
            (&problem, problem.steps(), problem.general());
        let shapes: [&[usize]; 3] = [&[*m, *m], &[*m, k], &[k, *n]];
        problem.check(
            device,
            &[(&a, *n)],
            |x| x[0].lu().into(),
            shapes,
            |nth, [p, l, u], is_small| {
                assert!(p.skew() == 0.0 && p.is_zero_where(|i, j| p.at(i, j) != c64::ONE));
                assert!(l.is_zero_where(|i, j| i < j) && u.is_zero_where(|i, j| i > j));
                assert!(
                    (0..k).all(
                        |j| l.at(j, j) == c64::ONE && (j..*m).all(|i| l.at(i, j).norm() < 1.42)
                    )
                );
                is_small(share(p.times(l).times(u).distance(&a[nth]), a[nth].norm()), "P L U");
            },
        );
    }
}

fn qr_is_orthonormal_and_triangular(device: &Device) {
    for problem in Problem::sweep(device, false, ANY_RANK) {
        let (m, n, a, full) =
            (problem.rows, problem.columns, problem.general(), problem.seed % 5 < 2);
        let k = if full { m } else { problem.steps() };
        let shapes: [&[usize]; 2] = [&[m, k], &[k, n]];
        problem.check(
            device,
            &[(&a, n)],
            |x| if full { x[0].qr_complete() } else { x[0].qr() }.into(),
            shapes,
            |nth, [q, r], is_small| {
                assert!(
                    r.is_zero_where(|i, j| i > j)
                        && (0..problem.steps()).all(|k| r.at(k, k).re >= 0.0)
                );
                assert!((0..problem.steps()).all(|k| r.at(k, k).im == 0.0));
                is_small(q.skew(), "Q");
                is_small(share(q.times(r).distance(&a[nth]), a[nth].norm()), "Q R");
            },
        );
    }
}

fn eigh_finds_a_known_spectrum(device: &Device) {
    for problem in Problem::sweep(device, true, ANY_RANK) {
        let signed = |nth: usize| problem.value(nth) * if nth % 3 == 1 { -1.0 } else { 1.0 };
        let (n, a) = (problem.rows, problem.hermitian(signed));
        let mut known = Vec::from_iter((0..n).map(signed));
        known.sort_by(f64::total_cmp);
        let lower = spoilt(&a, |i, j| i >= j);
        problem.check(
            device,
            &[(&lower, n)],
            |x| x[0].eigh().into(),
            [&[n], &[n, n]],
            |nth, [w, v], is_small| {
                assert!((0..n).map(|k| w.at(k, 0).re).is_sorted());
                (0..n).for_each(|k| {
                    is_small((w.at(k, 0).re - known[k]).abs() / problem.scale, "a value")
                });
                is_small(v.skew(), "V");
                is_small(
                    share(
                        a[nth].times(v).distance(&v.map(|_, j, it| it * w.at(j, 0).re)),
                        a[nth].norm(),
                    ),
                    "A V",
                );
            },
        );
    }
}

fn svd_finds_known_values(device: &Device) {
    for problem in Problem::sweep(device, false, ANY_RANK) {
        let (m, n, k, full) =
            (problem.rows, problem.columns, problem.steps(), problem.seed % 5 < 2);
        let (a, [left, right]) = (problem.general(), if full { [m, n] } else { [k, k] });
        let shapes: [&[usize]; 3] = [&[m, left], &[k], &[right, n]];
        problem.check(
            device,
            &[(&a, n)],
            |x| if full { x[0].svd() } else { x[0].svd_reduced() }.into(),
            shapes,
            |nth, [u, s, vh], is_small| {
                assert!((0..k).map(|k| -s.at(k, 0).re).chain([0.0]).is_sorted());
                (0..k).for_each(|k| {
                    is_small((s.at(k, 0).re - problem.value(k)).abs() / problem.scale, "a value")
                });
                is_small(u.skew().max(vh.adjoint().skew()), "U or V");
                let product = u.times(&Matrix::diagonal(left, right, |k| s.at(k, 0).re)).times(vh);
                is_small(share(product.distance(&a[nth]), a[nth].norm()), "U S Vᴴ");
            },
        );
    }
}

fn solutions_leave_a_small_residual(device: &Device) {
    use Triangle::{Lower, UnitLower, UnitUpper, Upper};
    for problem in Problem::sweep(device, true, REGULAR) {
        let (n, random) = (problem.rows, &mut random(problem.seed));
        let (sides, a) = (pick(random, &[1, 2, 19]), problem.general());
        let b = problem.right_sides(random, sides);
        let residual =
            |a: &Matrix, x: &Matrix, b| share(a.times(x).distance(b), a.norm() * x.norm());
        problem.check(
            device,
            &[(&a, n), (&b, sides)],
            |x| [x[0].solve(x[1])],
            [&[n, sides]],
            |nth, [x], is_small| {
                is_small(residual(&a[nth], x, &b[nth]), "A X");
            },
        );

        // A triangle of a positive definite matrix is no worse conditioned than that.
        let triangle = [Lower, Upper, UnitUpper, UnitLower, Upper][problem.seed as usize % 5];
        let (is_unit, is_upper) =
            (matches!(triangle, UnitLower | UnitUpper), matches!(triangle, Upper | UnitUpper));
        let is_read = |i: usize, j: usize| if i == j { !is_unit } else { (i < j) == is_upper };
        let whole =
            problem.hermitian(|nth| problem.value(nth) / if is_unit { problem.scale } else { 1.0 });
        let given = [(&spoilt(&whole, is_read)[..], n), (&b, sides)];
        problem.check(
            device,
            &given,
            |x| [x[0].solve_triangular(x[1], triangle)],
            [&[n, sides]],
            |nth, [x], is_small| {
                let a = whole[nth]
                    .map(|i, j, it| if is_read(i, j) { it } else { f64::from(i == j).into() });
                is_small(residual(&a, x, &b[nth]), "T X");
            },
        );
    }
}

fn least_squares_finds_the_shortest_solution(device: &Device) {
    for problem in Problem::sweep(device, false, &[Spectrum::Deficient, Spectrum::Mild]) {
        let (n, a, bases) = (problem.columns, problem.general(), problem.bases());
        let b = problem.right_sides(&mut random(!problem.seed), 2);
        let inverse =
            |k: usize| Some(problem.value(k)).filter(|&it| it > 0.0).map_or(0.0, f64::recip);
        problem.check(
            device,
            &[(&a, n), (&b, 2)],
            |x| [x[0].lstsq(x[1])],
            [&[n, 2]],
            |nth, [x], is_small| {
                let [u, v] = &bases[nth];
                let known = v.map(|_, k, it| it * inverse(k)).times(&u.adjoint().times(&b[nth]));
                // The square of the condition, which is 4, bounds the error.
                is_small(share(x.distance(&known), 16.0 * b[nth].norm() / problem.scale), "X");
            },
        );
    }
}

/// A tolerance for rank that grows with the rows would drop all but the first singular value.
fn a_tall_matrix_keeps_its_nearly_dependent_columns(device: &Device) {
    let (m, random) = (40_000, &mut random(0));
    let a = Matrix::random(random, DType::F32, m, 3)
        .map(|_, _, it| 1.0 + it / 400.0)
        .rounded(DType::F32);
    let known = Matrix::from_fn(3, 1, |i, _| [1.0, -2.0, 3.0][i].into());
    let graph = Graph::new();
    let tensor = |it: &Matrix| {
        stored(
            (device, &graph),
            (DType::F32, Storage::ByRows),
            &[m, it.columns],
            std::slice::from_ref(it),
        )
    };
    let (q, r) = tensor(&a).qr();
    graph.output("product", q.matmul(r));
    graph.output("x", tensor(&a).lstsq(tensor(&a.times(&known))));
    for mut plan in plans(device, &graph) {
        plan.run().unwrap();
        let error = |name, right: &Matrix| {
            Matrix::all_in(&plan, name, 1, &[right.rows, right.columns])[0].distance(right)
                / right.norm()
        };
        let errors = [error("product", &a), error("x", &known)];
        assert!(errors[0] < 1e-4 && errors[1] < 1e-2, "{errors:?}\n{}", plan.explain());
    }
}

/// On these, some method has stalled, lost orthogonality or left its values out of order.
fn graded_and_low_rank_matrices_converge(device: &Device) {
    let (wide, random) = (at_most(device, DType::F64), &mut random(0));
    let mut noise = |n| Matrix::random(random, DType::F32, n, n);
    let whole =
        |a: Matrix| a.map(|_, j, it| (it.re * if j == 2 { 0.0 } else { 3.0 }).round().into());
    let dependent =
        |a: Matrix| a.map(|i, j, it| if j == 2 { (a.at(i, 0) + a.at(i, 1)) / 4.0 } else { it });
    let stalling = [
        [-3.0, -3.0, -1.0, 3.0, -3.0, -1.0, 1.0, 0.0, 0.0],
        [1.0, 1e-150, 0.0, 3.0, 3e-150, 0.0, 0.0, 0.0, 0.0],
    ]
    .map(|it| Matrix::from_fn(3, 3, |i, j| it[3 * i + j].into()));
    let rows = [
        (wide, stalling.into_iter().chain((0..60).map(|_| dependent(whole(noise(3))))).collect()),
        (DType::F32, vec![Matrix::from_fn(200, 200, |_, _| c64::ONE)]),
        (DType::F32, vec![noise(130).map(|i, j, it| it * ((i + j) as f64 * 0.3 - 77.4).exp())]),
        (
            DType::F32,
            vec![noise(200).map(|i, j, it| if i + j == 0 { c64::ONE } else { it * 1e-40 })],
        ),
        (
            DType::F32,
            (0..3)
                .map(|rank| Matrix::from_fn(20, 20, |i, j| f64::from(i % 2 + j % 2 < rank).into()))
                .collect(),
        ),
    ];
    for (dtype, a) in rows {
        let (n, a) = (a[0].rows, Vec::from_iter(a.iter().map(|it| it.rounded(dtype))));
        let (storage, spectrum) = (Storage::ByRows, Spectrum::Deficient);
        let problem = Problem {
            seed: 0,
            dtype,
            batch: vec![a.len()],
            rows: n,
            columns: n,
            storage,
            spectrum,
            scale: 1.0,
        };
        problem.check(
            device,
            &[(&a, n)],
            |x| x[0].svd().into(),
            [&[n, n], &[n], &[n, n]],
            |nth, [u, s, vh], is_small| {
                assert!((0..n).map(|k| -s.at(k, 0).re).is_sorted());
                is_small(u.skew().max(vh.skew()), "U or V");
                is_small(
                    share(
                        u.map(|_, k, it| it * s.at(k, 0)).times(vh).distance(&a[nth]),
                        a[nth].norm(),
                    ),
                    "U S Vᴴ",
                );
            },
        );
        problem.check(
            device,
            &[(&a, n)],
            |x| x[0].eigh().into(),
            [&[n], &[n, n]],
            |nth, [w, v], is_small| {
                let a = a[nth].map(|i, j, it| if i < j { a[nth].at(j, i) } else { it });
                assert!((0..n).map(|k| w.at(k, 0).re).is_sorted());
                is_small(v.skew(), "V");
                is_small(
                    share(a.times(v).distance(&v.map(|_, k, it| it * w.at(k, 0))), a.norm()),
                    "A V",
                );
            },
        );
    }
}
