//! `attention`.

use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use rand::RngExt;

use super::operand::{Operand, Placement, dot};
use super::{Problem, TYPES, check_all, indices, seed_count, variants};
use crate::support::*;

cases! {
    EVERY: random_attention_matches_f64, each_form_of_kernel_matches_f64, a_causal_mask_as_a_tensor_gives_running_means,
        one_plan_serves_every_position_of_a_cache, heads_of_one_projection_join_again_without_a_copy,
        scores_far_apart_do_not_overflow, an_infinite_value_stays_infinite, attention_to_no_keys_is_zero;
    CPU: several_panels_and_blocks_match_f64, heads_that_share_keys_match_f64;
    GROUPED: few_queries_share_keys_and_split_them;
    CHECK: the_scores_are_never_stored;
}

#[derive(Clone, Debug)]
pub(super) struct Heads {
    seed: u64,
    dtype: DType,
    batch: usize,
    /// Of the queries and of the keys.
    heads: [usize; 2],
    lengths: [usize; 2],
    /// Of a key and of a value.
    widths: [usize; 2],
    placements: [Placement; 3],
    /// Whether it is `bool`, and which of its axes are broadcast.
    mask: Option<(bool, [bool; 4])>,
    causal: bool,
    scale: Option<f64>,
    query_start: Option<Vec<i64>>,
    key_len: Option<Vec<i64>>,
    /// Whether the result is doubled afterwards.
    epilogue: bool,
}

impl Heads {
    pub fn random(seed: u64) -> Self {
        let random = &mut random(seed);
        let (batch, key_heads, causal) =
            (random.random_range(1..3), random.random_range(1..3), random.random());
        let lengths = [pick(random, &[1, 1, 3, 5, 16, 21]), pick(random, &[1, 7, 16, 40, 75])];
        let mut per_batch = |least: i64| {
            let values =
                (0..batch).map(|_| random.random_range(least..lengths[1] as i64 + 3)).collect();
            random.random_bool(0.5).then_some(values)
        };
        let (query_start, key_len) = (per_batch(-2).filter(|_| causal), per_batch(-1));
        let width = pick(random, &[3, 8, 16, 20, 32]);
        Self {
            seed,
            dtype: TYPES[seed as usize % TYPES.len()],
            batch,
            heads: [key_heads * pick(random, &[1, 1, 3]), key_heads],
            lengths,
            widths: [width, pick(random, &[width, width, 5, 24])],
            placements: [(); 3].map(|()| Placement::random(random, Placement::HEADS_INSIDE)),
            mask: random
                .random_bool(0.5)
                .then(|| (random.random(), [(); 4].map(|()| random.random_bool(0.3)))),
            causal,
            scale: pick(random, &[None, None, Some(-0.5)]),
            query_start,
            key_len,
            epilogue: random.random(),
        }
    }

    /// As [`random`](Self::random), with the types, widths and scale that libraries take.
    pub fn for_tensor_cores(seed: u64) -> Self {
        let problem = Self::random(seed);
        Self {
            dtype: [DType::F16, DType::BF16][seed as usize % 2],
            widths: problem.widths.map(|width| width.next_multiple_of(8) * 2),
            scale: problem.scale.map(|scale| scale.abs() / 4.0),
            ..problem
        }
    }

    /// As [`random`](Self::random), with aligned rows, and enough of them for several tiles and blocks.
    pub fn of_many_tiles(seed: u64) -> Self {
        let (problem, random) = (Self::random(seed), &mut random(!seed));
        let lengths = [
            pick(random, &[1, 5, 30, 64, 130, 197, 256, 391]),
            pick(random, &[1, 77, 128, 256, 333, 512]),
        ];
        let stretched = |values: Vec<i64>| {
            let stretch = |it: &i64| it * lengths[1] as i64 / problem.lengths[1] as i64;
            values.iter().map(stretch).collect()
        };
        let width = pick(random, &[8, 40, 64, 64, 80, 128, 128, 192, 256]);
        let placements = [Placement::ROW_MAJOR, Placement::HEADS_INSIDE.with_margins([8, 0])];
        Self {
            dtype: [DType::F16, DType::BF16][seed as usize % 2],
            heads: [problem.heads[1] * pick(random, &[1, 3, 3]), problem.heads[1]],
            lengths,
            widths: [width, pick(random, &[width, width, 24, 128])],
            placements: [(); 3].map(|()| pick(random, &placements)),
            query_start: problem.query_start.map(stretched),
            key_len: problem.key_len.map(stretched),
            ..problem
        }
    }

    /// With few enough queries for a reference that nothing is compared with.
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    pub fn shortened(self) -> Self {
        Self { lengths: [5, self.lengths[1]], ..self }
    }

    #[cfg(all(feature = "cublas", feature = "cudnn", feature = "cutlass"))]
    pub fn usual(dtype: DType, placement: Placement) -> Self {
        let (heads, lengths, widths) = ([2, 2], [21, 40], [16, 16]);
        Self {
            dtype,
            heads,
            lengths,
            widths,
            placements: [placement; 3],
            ..Self::forms().remove(3)
        }
    }

    /// One problem for each way in which the JIT divides the work, where it has groups of threads.
    pub fn forms() -> Vec<Self> {
        let form = |dtype, heads, lengths, widths| Self {
            seed: 1,
            dtype,
            batch: 1,
            heads,
            lengths,
            widths,
            placements: [Placement::HEADS_INSIDE; 3],
            mask: None,
            causal: false,
            scale: None,
            query_start: None,
            key_len: None,
            epilogue: true,
        };
        let causal = |start: i64, heads: Self| Self {
            causal: true,
            query_start: Some(vec![start]),
            ..heads
        };
        vec![
            // Fragments: several sets of queries and blocks of keys, and then the widest.
            causal(70, form(DType::BF16, [1, 1], [70, 200], [64, 64])),
            Self { key_len: Some(vec![37]), ..form(DType::F16, [1, 1], [16, 48], [256, 128]) },
            // Teams with a query each: several sets of queries, and then wide ones.
            causal(0, form(DType::F32, [1, 1], [70, 70], [64, 8])),
            form(DType::F32, [1, 1], [2, 5], [1101, 1100]),
            // Keys split over groups, of which the second case leaves some with none.
            form(DType::BF16, [2, 1], [1, 700], [64, 64]),
            Self {
                key_len: Some(vec![90]),
                ..causal(300, form(DType::F64, [1, 1], [2, 600], [16, 16]))
            },
        ]
    }

    /// The weight of each key that the query `at` a batch row, head and position sees.
    fn weights(
        &self,
        [q, k]: [&Operand; 2],
        mask: Option<&Operand>,
        [b, h, i]: [usize; 3],
    ) -> Vec<(usize, f64)> {
        let scale = self.scale.unwrap_or(1.0 / (self.widths[0] as f64).sqrt());
        let start = self.query_start.as_ref().map_or(0, |start| start[b]);
        let seen = (0..self.lengths[1])
            .filter(|&j| self.exists(b, j) && (!self.causal || j as i64 <= start + i as i64));
        let weight = |j| {
            let key_head = h * self.heads[1] / self.heads[0];
            let product = dot(q.row([b, h, i]), k.row([b, key_head, j]));
            let factor = mask.zip(self.mask).map_or(1.0, |(mask, (is_bool, _))| {
                if is_bool { mask[[b, h, i, j]] } else { mask[[b, h, i, j]].exp() }
            });
            (j, factor * (scale * product).exp())
        };
        seen.map(weight).filter(|&(_, weight)| weight > 0.0).collect()
    }

    fn exists(&self, row: usize, key: usize) -> bool {
        self.key_len.as_ref().is_none_or(|len| (key as i64) < len[row])
    }
}

impl Problem for Heads {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn build(&self, device: &Device) -> (Graph, Vec<f64>) {
        let Self {
            dtype, batch, heads: [heads, key_heads], lengths: [queries, keys], widths, ..
        } = *self;
        let random = &mut random(self.seed);
        let q = Operand::random(random, dtype, [batch, heads, queries, widths[0]], 2.0);
        let [k, v] = widths.map(|width| {
            let mut operand = Operand::random(random, dtype, [batch, key_heads, keys, width], 1.0);
            operand.fill_where(f64::NAN, |[row, _, key, _]| !self.exists(row, key));
            operand
        });
        let mask = self.mask.map(|(is_bool, broadcast)| {
            let shape = std::array::from_fn(|axis| {
                if broadcast[axis] { 1 } else { [batch, heads, queries, keys][axis] }
            });
            let mut mask =
                Operand::random(random, if is_bool { DType::Bool } else { dtype }, shape, 1.0);
            // The third query sees nothing at all.
            mask.fill_where(if is_bool { 0.0 } else { f64::NEG_INFINITY }, |at| at[2] == 2);
            mask
        });

        let graph = Graph::new();
        let integers = |values: &[i64], dtype| {
            graph.buffer(&device.upload(values, [batch]).unwrap()).cast(dtype)
        };
        let mut settings = Attention::new().causal(self.causal);
        settings = self.scale.iter().fold(settings, |all, &scale| all.scale(scale));
        settings = mask
            .iter()
            .fold(settings, |all, it| all.mask(it.place(device, &graph, Placement::ROW_MAJOR)));
        settings = self
            .query_start
            .iter()
            .fold(settings, |all, it| all.query_start(integers(it, DType::I64)));
        settings =
            self.key_len.iter().fold(settings, |all, it| all.key_len(integers(it, DType::I32)));
        let place =
            |operand: &Operand, nth: usize| operand.place(device, &graph, self.placements[nth]);
        let y = place(&q, 0).attention(place(&k, 1), place(&v, 2), settings);
        graph.output("y", if self.epilogue { y * 2.0 } else { y });

        let mut expected = Vec::new();
        for at @ [b, h, _] in indices([batch, heads, queries]) {
            let weights = self.weights([&q, &k], mask.as_ref(), at);
            let mean = v.mean_of_rows([b, h * key_heads / heads], &weights);
            expected.extend(mean.iter().map(|it| if self.epilogue { 2.0 * it } else { *it }));
        }
        (graph, expected)
    }
}

fn random_attention_matches_f64(device: &Device) {
    check_all(device, seeds(seed_count(device)).map(Heads::random));
}

fn several_panels_and_blocks_match_f64(device: &Device) {
    let narrowed = |seed: u64| Heads {
        dtype: TYPES[seed as usize % TYPES.len()],
        widths: [6 + seed as usize % 3, 11],
        ..Heads::of_many_tiles(seed)
    };
    check_all(device, seeds(12).map(narrowed));
}

fn heads_that_share_keys_match_f64(device: &Device) {
    let decoding = |seed: u64| {
        let (problem, random) = (Heads::of_many_tiles(seed), &mut random(seed + 1));
        Heads {
            dtype: TYPES[seed as usize % TYPES.len()],
            heads: [problem.heads[1] * pick(random, &[1, 4, 7, 14]), problem.heads[1]],
            lengths: [pick(random, &[1, 1, 2, 7]), problem.lengths[1].max(77)],
            widths: [pick(random, &[5, 16]), pick(random, &[11, 80])],
            ..problem
        }
    };
    check_all(device, seeds(12).map(decoding));
}

fn few_queries_share_keys_and_split_them(device: &Device) {
    let keys = 200 * capabilities(device).units.max(3);
    for seed in seeds(if is_gpu(device) { 6 } else { 3 }) {
        let (problem, random) = (Heads::for_tensor_cores(seed), &mut random(seed + 1));
        let (sharing, queries) = [(13, 1), (7, 3), (4, 4)][seed as usize % 3];
        // Some parts get no keys, and so do some rows.
        let mut limits =
            |given: Option<Vec<i64>>| given.map(|_| vec![pick(random, &[0, 40, keys as i64 - 2])]);
        let problem = Heads {
            batch: 1,
            heads: [sharing, 1],
            lengths: [queries, keys],
            widths: [16, 12],
            query_start: limits(problem.query_start),
            key_len: limits(problem.key_len),
            ..problem
        };
        let (graph, expected) = problem.build(device);
        let mut plan = jit(device, &graph);
        let source = plan.explain().source();
        let is_on_fragments = capabilities(device).fast_fragments;
        assert_eq!(source.contains("multiply<"), is_on_fragments);
        assert!(!is_on_fragments || source.contains("_join"));
        problem.check(&mut plan, &expected);
    }
}

fn each_form_of_kernel_matches_f64(device: &Device) {
    let fitted = |heads: Heads| Heads { dtype: at_most(device, heads.dtype), ..heads };
    let forms = Vec::from_iter(Heads::forms().into_iter().map(fitted));
    check_all(device, forms.clone());
    let source = |heads: &Heads| {
        device
            .compile_with(&heads.build(device).0, &untimed().provider("jit"))
            .unwrap()
            .explain()
            .source()
    };
    if device.name() != "cpu" {
        let fragments = !matches!(device.kind(), DeviceKind::OpenCl | DeviceKind::Metal);
        let sources: Vec<_> = forms.iter().map(source).collect();
        let having = |text| sources.iter().map(|source| source.contains(text)).collect::<Vec<_>>();
        let on_tensor_cores = if having("wgmma")[0] { having("wgmma") } else { having("mma.sync") };
        assert_eq!(on_tensor_cores, [fragments, fragments, false, false, false, false]);
        assert_eq!(having("_join"), [false, false, false, false, true, true]);
    }
}

/// Values of `width` that hold their own position.
fn positions(count: usize, width: usize) -> Vec<f64> {
    indices([count, width]).map(|[position, _]| position as f64).collect()
}

fn a_causal_mask_as_a_tensor_gives_running_means(device: &Device) {
    for mask_type in [DType::Bool, DType::F16] {
        let graph = Graph::new();
        let zeros = graph.buffer(&filled(device, DType::F16, &[1, 2, 64, 64], 0.0));
        let v = graph.buffer(&upload(
            device,
            DType::F16,
            &[1, 2, 64, 64],
            &positions(64, 64).repeat(2),
        ));
        let [hidden, seen] =
            if mask_type == DType::Bool { [0.0, 1.0] } else { [f64::NEG_INFINITY, 0.0] };
        let mask: Vec<_> =
            indices([64, 64]).map(|[i, j]| if j <= i { seen } else { hidden }).collect();
        let mask = graph.buffer(&upload(device, mask_type, &[64, 64], &mask));
        graph.output("y", zeros.attention(zeros, v, Attention::new().mask(mask)));
        let expected: Vec<_> = positions(64, 64).repeat(2).iter().map(|row| row / 2.0).collect();
        for (_, mut plan) in variants(device, &graph) {
            assert_close(&run_for_y(&mut plan), &expected, DType::F16, plan.explain());
        }
    }
}

fn one_plan_serves_every_position_of_a_cache(device: &Device) {
    const KEYS: usize = 24;
    let [k, v] = [(); 2].map(|()| device.zeros(DType::F16, [1, 1, KEYS, 8]).unwrap());
    let graph = Graph::new();
    let settings = Attention::new().causal(true).query_start(graph.scalar("start", 0_i64));
    let settings = settings.key_len(graph.scalar("len", 0_u64));
    let q = graph.full(DType::F16, [1, 2, 1, 8], 0.0);
    graph.output("y", q.attention(graph.buffer(&k), graph.buffer(&v), settings));
    let runs = [
        (4, 24, 5),
        (20, 3, 3),
        (9, 0, 0),
        (i64::MAX, u64::MAX, KEYS),
        (i64::MIN, 7, 0),
        (23, 1 << 32, KEYS),
    ];
    for (_, mut plan) in variants(device, &graph) {
        for (start, len, seen) in runs {
            let mut cache = positions(seen, 8);
            cache.resize(KEYS * 8, f64::NAN);
            [&k, &v]
                .iter()
                .for_each(|it| it.write_bytes(&DType::F16.encode(cache.clone())).unwrap());
            plan.set("start", start).unwrap();
            plan.set("len", len).unwrap();
            assert_same(
                &run_for_y(&mut plan),
                &[seen.saturating_sub(1) as f64 / 2.0; 16],
                (start, len),
            );
        }
    }
}

fn heads_of_one_projection_join_again_without_a_copy(device: &Device) {
    let graph = Graph::new();
    let projection = graph.buffer(&filled(device, DType::BF16, &[2, 8, 3, 2, 16], 1.0));
    let [q, k, v] = [0, 1, 2].map(|nth| projection.index(2, nth).permute([0, 2, 1, 3]));
    graph
        .output("y", q.attention(k, v, Attention::new()).permute([0, 2, 1, 3]).reshape([2, 8, 32]));
    for (_, mut plan) in variants(device, &graph) {
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        assert_same(&run_for_y(&mut plan), &[1.0; 512], plan.explain());
    }
}

fn scores_far_apart_do_not_overflow(device: &Device) {
    for (dtype, queries) in [(DType::F32, 1), (DType::BF16, 16)] {
        let graph = Graph::new();
        let keys = graph.buffer(&upload(device, dtype, &[1, 1, 80, 8], &positions(80, 8)));
        graph.output(
            "y",
            graph.full(dtype, [1, 1, queries, 8], 64.0).attention(keys, keys, Attention::new()),
        );
        for (_, mut plan) in variants(device, &graph) {
            assert_same(&run_for_y(&mut plan), &vec![79.0; queries * 8], plan.explain());
        }
    }
}

fn attention_to_no_keys_is_zero(device: &Device) {
    let graph = Graph::new();
    let [q, k] = [3, 0].map(|length| graph.full(DType::F32, [1, 1, length, 2], 1.0));
    graph.output("y", q.attention(k, k, Attention::new()));
    assert_gives(device, &graph, &[0.0; 6]);
}

fn the_scores_are_never_stored(device: &Device) {
    for dtype in TYPES {
        let graph = Graph::new();
        let x = graph.input("x", dtype, [1, 1, 4096, 16]);
        graph.output("y", x.attention(x, x, Attention::new()));
        assert_eq!(device.compile_with(&graph, &untimed()).unwrap().explain().arena_bytes, 0);
    }
}

fn an_infinite_value_stays_infinite(device: &Device) {
    for (dtype, queries) in [(DType::F32, 1), (DType::F32, 7), (DType::BF16, 16)] {
        let graph = Graph::new();
        let [q, k, v] = [queries, 5, 5].map(|length| graph.full(dtype, [1, 1, length, 8], 0.0));
        v.index(2, 4).assign(f64::INFINITY);
        graph.output("y", q.attention(k, v, Attention::new()));
        let mut plan = device.compile_with(&graph, &untimed()).unwrap();
        assert_same(&run_for_y(&mut plan), &vec![f64::INFINITY; queries * 8], plan.explain());
    }
}
