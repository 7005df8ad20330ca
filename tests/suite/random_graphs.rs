//! Random graphs with views, aliasing and in-place writes equal their tasks run in order.
//!
//! Every value is a small integer held as a float, so that each way of running is exact.

use kernweave::prelude::*;
use rand::RngExt;

use crate::providers::Negations;
use crate::support::*;

cases! {
    EVERY: every_planned_run_equals_the_tasks_in_order;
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
        [1, 3, 4, 4, SIDE, SIDE, SIDE][self.random.random_range(0..7)]
    }

    fn step(&mut self) {
        let a = self.pick();
        let ([rows, columns], values) = (a.shape(), self.read(&a));
        let map = |function: fn(f64) -> f64| values.iter().copied().map(function).collect();
        match self.random.random_range(0..18) {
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
            15 => {
    let sums = values.chunks(columns).map(|row| row.iter().sum()).collect();
    self.add(a.tensor.sum([1]).reshape([rows, 1]), sums, true);
}
16 => {
    let greatest = |column: usize| values.iter().skip(column).step_by(columns).copied().fold(f64::MIN, f64::max);
    let shifted = values.iter().enumerate().map(|(at, x)| x - greatest(at % columns)).collect();
    self.add(a.tensor - a.tensor.max([0]), shifted, true);
}
_ => self.output(&a),
        }
    }

    fn output(&mut self, twin: &Twin<'g>) {
        twin.tensor.graph().output(&format!("out{}", self.outputs.len()), twin.tensor);
        self.outputs.push(self.read(twin));
    }
}

fn every_planned_run_equals_the_tasks_in_order(device: &Device) {
    // A further provider that offers tasks far apart in the graph, to strain the planner's swaps.
    let device = &builder().provider(Negations).open(device.name()).unwrap();
    let default = [("cpu", 6), ("check", 400)]
        .into_iter()
        .find(|(name, _)| *name == device.name())
        .map_or(60, |(_, seeds)| seeds);
    for seed in 0..seeds(default) {
        let graph = Graph::new();
        let mut model = Model {
            random: random(seed),
            memory: Vec::new(),
            twins: Vec::new(),
            outputs: Vec::new(),
        };
        let starts = [(); 4].map(|()| draw(&mut model.random, DType::I8, &[SIDE, SIDE], 4.0));
        let buffers =
            starts.each_ref().map(|start| upload(device, DType::F32, &[SIDE, SIDE], start));
        model.add(graph.buffer(&buffers[0]), starts[0].clone(), true);
        model.add(graph.buffer(&buffers[1]), starts[1].clone(), true);
        model.add(graph.constant(&buffers[2]), starts[2].clone(), false);
        model.add(graph.input("x", DType::F32, [SIDE, SIDE]), starts[3].clone(), false);
        (0..model.random.random_range(10..60)).for_each(|_| model.step());
        model.twins.clone().iter().rev().step_by(3).take(3).for_each(|twin| model.output(twin));

        let timed = (seed % 4 == 0).then(Options::new);
        let fixed =
            [untimed(), untimed().provider("jit"), untimed().fuse(false), untimed().capture(false)];
        for options in fixed.into_iter().chain(timed) {
            let mut plan = device.compile_with(&graph, &options).unwrap();
            plan.bind("x", &buffers[3]).unwrap();
            // The second run finds the arena full of the first one's values.
            for _ in 0..2 {
                let written = || buffers.iter().zip(&starts).zip(&model.twins).take(2);
                written().for_each(|((buffer, start), _)| {
                    buffer.write_bytes(&DType::F32.encode(start.clone())).unwrap()
                });
                let outputs = (0..model.outputs.len())
                    .map(|nth| plan.output(&format!("out{nth}")).unwrap().clone());
                let outputs: Vec<_> = outputs.inspect(poison).collect();
                plan.run().unwrap();
                let context = (seed, &options, plan.explain());
                written().for_each(|((buffer, _), twin)| {
                    assert_same(&values(buffer), &model.read(twin), context)
                });
                outputs
                    .iter()
                    .zip(&model.outputs)
                    .for_each(|(output, expected)| assert_same(&values(output), expected, context));
            }
        }
    }
}
