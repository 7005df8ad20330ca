//! The random choices that make a case, and the count of what it must move and multiply.

use kernweave::DType;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::case::Case;

/// Declares the inputs and the costs of one kind of pipeline, and gives its statements.
pub type Form = fn(&mut Draw) -> String;

/// A case is drawn again if it needs over so many times the typical bytes, or flops for each of those.
const MOST_BYTES: f64 = 24.0;
const MOST_FLOPS: f64 = 3000.0;

pub struct Draw {
    random: Xoshiro256PlusPlus,
    /// What its largest tensor should take.
    target_bytes: f64,
    case: Case,
}

/// The case of this seed and number, which has one of a `family`'s `forms`.
pub fn case([seed, number]: [u64; 2], family: &str, forms: &[Form], typical_bytes: f64) -> Case {
    let random = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ number);
    let mut draw = Draw { random, target_bytes: 0.0, case: Case::default() };
    let form = draw.pick(forms);
    // At tiny sizes the fixed axes of a form alone may be too large.
    for attempt in 0.. {
        draw.target_bytes = typical_bytes * draw.random.random_range(-2.0..0.5_f64).exp2();
        draw.case = Case { name: format!("{number} {family}"), ..Case::default() };
        let statements = form(&mut draw);
        draw.case.pipeline += &statements;
        let allowed = typical_bytes * f64::from(1 + attempt / 16);
        // Slower types get fewer flops.
        let cost = draw.case.multiplies.map_or(1, |it| if it.size() > 2 { 8 } else { 1 });
        if draw.case.bytes <= MOST_BYTES * allowed
            && draw.case.flops * f64::from(cost) <= MOST_FLOPS * allowed
        {
            break;
        }
    }
    draw.case
}

impl Draw {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    /// Evenly spread over the logarithms from `least` to `most`.
    pub fn size(&mut self, least: usize, most: usize) -> usize {
        let logarithm = self.random.random_range((least as f64).ln()..=(most as f64).ln());
        self.rounded(logarithm.exp()).clamp(least, most)
    }

    /// The size that brings a tensor with these `others` to its target.
    pub fn filling(&mut self, dtype: DType, others: &[usize]) -> usize {
        self.rounded(self.target_bytes / (dtype.size() * product(others)) as f64)
    }

    /// A shape of the target's size, whose axes may be of any length.
    pub fn shape(&mut self, dtype: DType, rank: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for left in (1..rank).rev() {
            let room = self.target_bytes / (dtype.size() * product(&shape)) as f64;
            shape.push(self.size(2, (room.powf(1.2 / (left + 1) as f64) as usize).max(2)));
        }
        shape.push(self.filling(dtype, &shape));
        shape.shuffle(&mut self.random);
        shape
    }

    /// Most sizes in use are round.
    fn rounded(&mut self, size: f64) -> usize {
        let size = (size.round() as usize).max(1);
        match self.pick(&[0, 0, 64, 64, 8, 1]) {
            0 => 1 << (size + size / 2).ilog2(),
            unit if size > 2 * unit => size.next_multiple_of(unit),
            _ => size.next_multiple_of(if size > 16 { 8 } else { 1 }),
        }
    }

    /// Any order of so many axes but their own.
    pub fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        while rank > 1 && order.is_sorted() {
            order.shuffle(&mut self.random);
        }
        order
    }

    /// A row-major input, which is read once.
    pub fn input(&mut self, name: &'static str, dtype: DType, shape: &[usize]) {
        self.case.inputs.push((name, dtype, shape.to_vec()));
        self.moves(dtype, shape);
    }

    /// An input that lies in memory with its axes in this `order`. The pipeline sees it with this `shape`.
    pub fn stored(&mut self, name: &'static str, dtype: DType, shape: &[usize], order: &[usize]) {
        self.input(name, dtype, &Vec::from_iter(order.iter().map(|&axis| shape[axis])));
        let mut axes = Vec::from_iter(0..order.len());
        axes.sort_by_key(|&axis| order[axis]);
        if !axes.is_sorted() {
            self.case.pipeline += &format!("{name} = permute({name}, axes={axes:?}); ");
        }
    }

    /// An input that is row-major, or with this `probability` in another order.
    pub fn any_layout(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        probability: f64,
    ) {
        match self.chance(probability) {
            true => {
                let order = self.order(shape.len());
                self.stored(name, dtype, shape, &order);
            }
            false => self.input(name, dtype, shape),
        }
    }

    /// An input of which only so many `elements` are read.
    pub fn table(&mut self, name: &'static str, dtype: DType, shape: &[usize], elements: usize) {
        self.case.inputs.push((name, dtype, shape.to_vec()));
        self.moves(dtype, &[elements.min(product(shape))]);
    }

    /// Counts a result, or a pass that the algorithm needs.
    pub fn moves(&mut self, dtype: DType, shape: &[usize]) {
        self.case.bytes += (dtype.size() * product(shape)) as f64;
    }

    /// Counts a multiplication and an addition for each element of `sizes`.
    pub fn multiplies(&mut self, dtype: DType, sizes: &[usize]) {
        let parts = dtype.size() / dtype.real().size();
        self.case.flops +=
            (2 * parts * parts) as f64 * sizes.iter().map(|&it| it as f64).product::<f64>();
        self.case.multiplies = Some(dtype.real());
    }
}

pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}
