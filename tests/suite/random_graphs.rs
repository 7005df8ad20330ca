//! Random graphs with every kind of load and store, aliasing and in-place writes equal their tasks run in order.
//!
//! Every value is a small integer held as a float, so that each way of running is exact. A graph
//! that fails is shrunk before it is reported.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernweave::prelude::*;
use rand::RngExt;

use crate::providers::mocks::Negations;
use crate::sizes::{Guarded, sized};
use crate::support::*;

cases! {
    EVERY: every_planned_run_equals_the_tasks_in_order, free_sizes_equal_the_tasks_in_order;
    CHECK: shrinking_keeps_only_the_steps_that_matter;
}

const SIDE: usize = 8;

/// A tensor of the graph, and the same view of the model's memory.
#[derive(Clone)]
struct Twin<'g> {
    tensor: Tensor<'g>,
    /// Where each element is in the model's memory, row by row.
    cells: Vec<Vec<usize>>,
    writable: bool,
}

/// Builds a graph, and runs each task at once in plain Rust.
struct Model<'g> {
    random: Random,
    /// The input's rows, and one of the sizes that steps draw.
    free: usize,
    memory: Vec<f64>,
    twins: Vec<Twin<'g>>,
    outputs: Vec<Vec<f64>>,
}

impl Twin<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.cells.len(), self.cells[0].len()]
    }

    fn transposed(&self) -> Self {
        let column = |at: usize| self.cells.iter().map(|row| row[at]).collect();
        Self { tensor: self.tensor.t(), cells: (0..self.shape()[1]).map(column).collect(), ..*self }
    }

    /// `rows` of the rows, from a random start and perhaps with gaps; or one row repeated.
    fn with_rows(&self, rows: usize, random: &mut Random) -> Self {
        let [have, columns] = self.shape();
        if have < rows || (rows > 1 && random.random_bool(0.08)) {
            let at = random.random_range(0..have);
            let tensor = self.tensor.index(0, at).broadcast([rows, columns]);
            return Self { tensor, cells: vec![self.cells[at].clone(); rows], writable: false };
        }
        let step = if have >= 2 * rows && random.random_bool(0.2) { 2 } else { 1 };
        let len = (rows - 1) * step + 1;
        let start = random.random_range(0..=have - len);
        let cells = self.cells[start..start + len].iter().step_by(step).cloned().collect();
        Self { tensor: self.tensor.slice(0, start..start + len).step_by(0, step), cells, ..*self }
    }
}

impl<'g> Model<'g> {
    fn read(&self, twin: &Twin) -> Vec<f64> {
        twin.cells.iter().flatten().map(|&cell| self.memory[cell]).collect()
    }

    /// Gives a new tensor its memory in the model.
    fn add(&mut self, tensor: Tensor<'g>, values: Vec<f64>, writable: bool) {
        if values.iter().any(|value| value.abs() > 500.0) {
            return self.add(
                tensor % 17,
                values.iter().map(|value| value % 17.0).collect(),
                writable,
            );
        }
        let cells: Vec<_> = (self.memory.len()..).take(values.len()).collect();
        self.memory.extend(values);
        self.twins.push(Twin {
            tensor,
            cells: cells.chunks(tensor.shape()[1]).map(<[_]>::to_vec).collect(),
            writable,
        });
    }

    /// Favours the latest tensor, so that there are chains to fuse.
    fn pick(&mut self) -> Twin<'g> {
        let back = if self.random.random_bool(0.5) {
            0
        } else {
            self.random.random_range(0..self.twins.len())
        };
        self.twins[self.twins.len() - 1 - back].clone()
    }

    fn view(&mut self, [rows, columns]: [usize; 2]) -> Twin<'g> {
        let twin = self.twins[self.random.random_range(0..self.twins.len())].clone();
        let twin = if self.random.random_bool(0.25) { twin.transposed() } else { twin };
        twin.with_rows(rows, &mut self.random)
            .transposed()
            .with_rows(columns, &mut self.random)
            .transposed()
    }

    fn size(&mut self) -> usize {
        [1, 3, 4, 4, SIDE, self.free, self.free][self.random.random_range(0..7)]
    }

    fn step(&mut self) {
        let a = self.pick();
        let ([rows, columns], values) = (a.shape(), self.read(&a));
        let map = |function: fn(f64) -> f64| values.iter().copied().map(function).collect();
        match self.random.random_range(0..25) {
            0 | 1 => self.add(-a.tensor, map(|x| -x), true),
            2 => self.add(a.tensor.relu(), map(|x| x.max(0.0)), true),
            3 => self.add(a.tensor * 2, map(|x| x * 2.0), true),
            4..=7 => {
                let b = self.view([rows, columns]);
                let (tensor, function): (_, fn(f64, f64) -> f64) =
                    match self.random.random_range(0..4) {
                        0 => (b.tensor - a.tensor, |x, y| y - x),
                        1 => (a.tensor * b.tensor, |x, y| x * y),
                        _ => (a.tensor + b.tensor, |x, y| x + y),
                    };
                self.add(
                    tensor,
                    values.iter().zip(self.read(&b)).map(|(&x, y)| function(x, y)).collect(),
                    true,
                );
            }
            8 | 9 => {
                let n = self.size();
                let b = self.view([columns, n]);
                self.add(
                    a.tensor.matmul(b.tensor),
                    product(&values, &self.read(&b), [rows, n, columns]),
                    true,
                );
            }
            10..=12 => {
                let target = self.view([rows, columns]);
                if target.writable {
                    target.tensor.assign(a.tensor);
                    target
                        .cells
                        .iter()
                        .flatten()
                        .zip(values)
                        .for_each(|(&cell, value)| self.memory[cell] = value);
                }
            }
            13 => {
                let shape = [self.size(), self.size()];
                let view = self.view(shape);
                self.twins.push(view);
            }
            14 => {
                let (reshaped, cells) = (a.tensor.reshape([columns, rows]), a.cells.concat());
                if cells.windows(2).all(|pair| pair[1] == pair[0] + 1) {
                    self.twins.push(Twin {
                        tensor: reshaped,
                        cells: cells.chunks(rows).map(<[_]>::to_vec).collect(),
                        ..a
                    });
                } else {
                    // Whether this reshape is a view or a copy, its copy is the same.
                    self.add(reshaped.copy(), values, true);
                }
            }
            15 if self.random.random_bool(0.3) => {
                self.add(a.tensor.cast(DType::I16).cast(DType::F32), values, true);
            }
            15 => {
                let sums = values.chunks(columns).map(|row| row.iter().sum()).collect();
                self.add(a.tensor.sum([1]).reshape([rows, 1]), sums, true);
            }
            16 => {
                let greatest = |column: usize| {
                    values.iter().skip(column).step_by(columns).copied().fold(f64::MIN, f64::max)
                };
                let shifted =
                    values.iter().enumerate().map(|(at, x)| x - greatest(at % columns)).collect();
                self.add(a.tensor - a.tensor.max([0]), shifted, true);
            }
            17..=23 => self.step_with_positions(&a),
            _ => self.output(&a),
        }
    }

    /// Indices below `size` and of either sign, which come from `arange` or from data, and their positions.
    fn indices(&mut self, count: usize, size: usize) -> (Tensor<'g>, Vec<usize>) {
        let data = self.view([1, count]);
        let (tensor, numbers) = match self.random.random_bool(0.5) {
            true => (data.tensor.index(0, 0).cast(DType::I32), self.read(&data)),
            false => (
                data.tensor.graph().arange(count) * 3 - 4,
                (0..count).map(|at| at as f64 * 3.0 - 4.0).collect(),
            ),
        };
        (
            tensor % size as i64,
            numbers.iter().map(|number| number.rem_euclid(size as f64) as usize).collect(),
        )
    }

    /// One of the loads and stores whose elements depend on where they lie.
    fn step_with_positions(&mut self, a: &Twin<'g>) {
        let (axis, size, graph) = (self.random.random_range(0..2), self.size(), a.tensor.graph());
        // The model works on rows, so the other axis is a transpose on the way in and out.
        let turned = |twin: &Twin<'g>| if axis == 0 { twin.clone() } else { twin.transposed() };
        let [len, width] = turned(a).shape();
        let shape = |len| if axis == 0 { [len, width] } else { [width, len] };
        let lines = |model: &Self, twin: &Twin<'g>| {
            Vec::from_iter(model.read(&turned(twin)).chunks(width).map(<[_]>::to_vec))
        };
        let own = lines(self, a);
        let (tensor, result) = match self.random.random_range(0..9) {
            0 | 1 => {
                let (indices, positions) = self.indices(size, len);
                (
                    a.tensor.gather(indices, axis),
                    positions.iter().map(|&at| own[at].clone()).collect(),
                )
            }
            2 => {
                let b = self.view(shape(size));
                (a.tensor.concat(&[b.tensor], axis), [own, lines(self, &b)].concat())
            }
            3 => {
                let padded = graph.full(DType::F32, shape(len + 3), 2);
                padded.slice(axis, 1..len + 1).assign(a.tensor);
                (padded, [vec![vec![2.0; width]], own, vec![vec![2.0; width]; 2]].concat())
            }
            4 => {
                let (target, (indices, positions)) =
                    (self.view(shape(size)), self.indices(len, size));
                let mut result = lines(self, &target);
                positions.into_iter().zip(own).for_each(|(at, line)| result[at] = line);
                (target.tensor.scatter(indices, a.tensor, axis), result)
            }
            5 => {
                let steps = graph.arange(len).cast(DType::F32).insert_axis(1 - axis);
                let add =
                    |(at, line): (usize, &Vec<f64>)| line.iter().map(|x| x + at as f64).collect();
                (a.tensor + steps, own.iter().enumerate().map(add).collect())
            }
            6 if len <= SIDE => {
                let (times, mut groups) = (self.random.random_range(2..=4), a.shape().to_vec());
                groups.insert(axis + 1, times);
                let repeated = a.tensor.insert_axis(axis + 1).broadcast(groups).copy();
                let lines = own.iter().flat_map(|line| vec![line.clone(); times]);
                (repeated.reshape(shape(len * times)), lines.collect())
            }
            7 if len <= SIDE => {
                let b = self.view(shape(len));
                let [even, odd] = [a, &b].map(|it| it.tensor.insert_axis(axis + 1));
                let lines = own.into_iter().zip(lines(self, &b)).flat_map(<[_; 2]>::from);
                (even.concat(&[odd], axis + 1).reshape(shape(2 * len)), lines.collect())
            }
            _ => {
                let (target, (start, at)) =
                    (self.view(shape(size.max(len))), self.indices(1, size.max(len) - len + 1));
                if target.writable {
                    let choices = (size.max(len) - len + 1) as i64;
                    target.tensor.assign_at(
                        (start.index(0, 0) + choices) % choices,
                        axis,
                        a.tensor,
                    );
                    let cells = turned(&target).cells[at[0]..].concat();
                    cells
                        .into_iter()
                        .zip(own.concat())
                        .for_each(|(cell, value)| self.memory[cell] = value);
                }
                return;
            }
        };
        let by_columns = (0..width).flat_map(|column| result.iter().map(move |line| line[column]));
        self.add(tensor, if axis == 0 { result.concat() } else { by_columns.collect() }, true);
    }

    fn output(&mut self, twin: &Twin<'g>) {
        twin.tensor.graph().output(&format!("out{}", self.outputs.len()), twin.tensor);
        self.outputs.push(self.read(twin));
    }
}

/// The seeds of a graph. Each step has its own, so that dropping one leaves the others' kinds alone.
#[derive(Clone, Debug)]
struct Recipe {
    data: u64,
    steps: Vec<u64>,
}

/// A recipe's graph, with the buffers that it starts from and what the model made of them.
struct Built<'g> {
    model: Model<'g>,
    starts: [Vec<f64>; 4],
    buffers: [Buffer; 3],
}

impl Recipe {
    fn random(seed: u64) -> Self {
        let mut random = random(seed);
        let steps = (0..random.random_range(10..60)).map(|_| random.random()).collect();
        Self { data: seed, steps }
    }

    fn starts(&self) -> [Vec<f64>; 4] {
        let mut random = random(self.data);
        [(); 4].map(|()| draw(&mut random, DType::I8, &[SIDE, SIDE], 4.0))
    }

    fn buffers(&self, device: &Device) -> [Buffer; 3] {
        let starts = self.starts();
        std::array::from_fn(|nth| upload(device, DType::F32, &[SIDE, SIDE], &starts[nth]))
    }

    fn build<'g>(&self, buffers: &[Buffer; 3], graph: &'g Graph, free: usize) -> Built<'g> {
        let ((memory, twins, outputs), mut starts) = (Default::default(), self.starts());
        let mut model = Model { random: random(self.data), free, memory, twins, outputs };
        starts[3].truncate(free * SIDE);
        model.add(graph.buffer(&buffers[0]), starts[0].clone(), true);
        model.add(graph.buffer(&buffers[1]), starts[1].clone(), true);
        model.add(graph.constant(&buffers[2]), starts[2].clone(), false);
        model.add(graph.input("x", DType::F32, [free, SIDE]), starts[3].clone(), false);
        for &seed in &self.steps {
            model.random = random(seed);
            model.step();
        }
        model.twins.clone().iter().rev().step_by(3).take(3).for_each(|twin| model.output(twin));
        Built { model, starts, buffers: buffers.clone() }
    }

    /// How the device departs from the model under these `options`, if it does.
    fn failure(&self, device: &Device, options: &Options) -> Option<String> {
        let graph = Graph::new();
        let compare = || {
            let built = self.build(&self.buffers(device), &graph, SIDE);
            built.difference(device, &mut device.compile_with(&graph, options)?)
        };
        match catch_unwind(AssertUnwindSafe(compare)) {
            Ok(compared) => compared.unwrap_or_else(|error| Some(error.to_string())),
            Err(_) => Some("it panics, as printed above".to_owned()),
        }
    }

    /// Drops runs of steps, longest first, until none can go and leave a recipe that `fails`.
    fn shrunk(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        loop {
            let count = self.steps.len();
            let lens =
                [count / 2, count / 4, 2, 1].into_iter().filter(|len| (1..=count).contains(len));
            let runs = lens.flat_map(|len| (0..=count - len).map(move |first| first..first + len));
            let mut without = runs.map(|run| {
                let mut shorter = self.clone();
                shorter.steps.drain(run);
                shorter
            });
            match without.find(&fails) {
                Some(shorter) => self = shorter,
                None => return self,
            }
        }
    }
}

impl Built<'_> {
    fn difference(&self, device: &Device, plan: &mut Plan) -> kernweave::Result<Option<String>> {
        let Self { model, starts, buffers } = self;
        let mut guarded = vec![Guarded::new(device, DType::F32, &[model.free, SIDE])];
        guarded[0].buffer.write_bytes(&DType::F32.encode(starts[3].clone()))?;
        plan.bind("x", &guarded[0].buffer)?;
        plan.resize()?;
        let mut checks = Vec::new();
        for (nth, expected) in model.outputs.iter().enumerate() {
            let name = format!("out{nth}");
            let output = Guarded::new(device, DType::F32, plan.shape(&name)?);
            plan.bind(&name, &output.buffer)?;
            checks.push((output.buffer.clone(), expected.clone(), name));
            guarded.push(output);
        }
        let written = |nth: usize| {
            (buffers[nth].clone(), model.read(&model.twins[nth]), format!("buffer {nth}"))
        };
        checks.extend([0, 1].map(written));
        // The second run finds the arena full of the first one's values.
        for run in 0..2 {
            checks.iter().for_each(|(buffer, ..)| poison(buffer));
            for (buffer, start) in buffers.iter().zip(starts).take(2) {
                buffer.write_bytes(&DType::F32.encode(start.clone()))?;
            }
            plan.run()?;
            for (buffer, expected, name) in &checks {
                let (actual, explanation) = (values(buffer), plan.explain());
                if actual != *expected {
                    return Ok(Some(format!(
                        "in run {run}, {name} is\n{actual:?}, not\n{expected:?}\n{explanation}"
                    )));
                }
            }
        }
        guarded.iter().for_each(|buffer| drop(buffer.values()));
        Ok(None)
    }
}

fn every_planned_run_equals_the_tasks_in_order(device: &Device) {
    // A further provider that offers tasks far apart in the graph, to strain the planner's swaps.
    let device = &builder().provider(Negations).open(device.name()).unwrap();
    let default = match device.name() {
        "check" => 400,
        _ if compiles_slowly(device) => 6,
        _ => 60,
    };
    // Timing a graph in the interpreter takes as long as dozens of untimed plans.
    let timed_every = if device.name() == "check" { 12 } else { 4 };
    for seed in seeds(default) {
        let recipe = Recipe::random(seed);
        let mut all = vec![untimed(), untimed().provider("jit"), untimed().capture(false)];
        if is_tried_unfused(device, seed as usize) {
            all.push(untimed().fuse(false));
            all.extend((seed % timed_every == 0).then(Options::new));
        }
        for options in all {
            if let Some(first) = recipe.failure(device, &options) {
                let least = recipe.shrunk(|recipe| recipe.failure(device, &options).is_some());
                // A race may not show a second time.
                let failure = least.failure(device, &options).unwrap_or(first);
                panic!(
                    "seed {seed} fails with {options:?}, and still does as {least:?}: {failure}"
                );
            }
        }
    }
}

/// The steps' views depend on the size, so even the graph's structure changes with it.
fn free_sizes_equal_the_tasks_in_order(device: &Device) {
    let device = &builder().provider(Negations).open(device.name()).unwrap();
    let (count, bounds) = match device.name() {
        "check" => (60, 1..=SIDE),
        _ if compiles_slowly(device) => (1, 5..=7),
        _ => (6, 1..=SIDE),
    };
    for recipe in seeds(count).map(Recipe::random) {
        let buffers = recipe.buffers(device);
        let (shared, own) = (buffers.clone(), recipe.clone());
        let build = move |graph: &Graph, free| drop(own.build(&shared, graph, free));
        let mut plan = sized(device, bounds.clone(), &untimed(), build);
        for free in bounds.clone() {
            let difference =
                recipe.build(&buffers, &Graph::new(), free).difference(device, &mut plan);
            assert_eq!(difference.unwrap(), None, "seed {} at {free}", recipe.data);
        }
    }
}

fn shrinking_keeps_only_the_steps_that_matter(device: &Device) {
    // Stands for a fault in negation.
    let negates = |recipe: &Recipe| {
        let graph = Graph::new();
        recipe.build(&recipe.buffers(device), &graph, SIDE);
        let plan = device.compile_with(&graph, &untimed().fuse(false)).unwrap();
        tasks(&plan).contains(&"jit: neg".to_owned())
    };
    let large = (0..).map(Recipe::random).find(|recipe| recipe.steps.len() > 40 && negates(recipe));
    let least = large.unwrap().shrunk(negates);
    assert!(least.steps.len() == 1 && negates(&least), "{least:?}");
}
