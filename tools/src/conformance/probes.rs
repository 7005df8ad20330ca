//! Computations for a provider's own operations, found by asking their shape rules.

use kernweave::DType::{self, *};
use kernweave::provider::TensorType;
use kernweave::provider::abi::guarded;
use kernweave::provider::host::OperationParts;
use kernweave::{Attribute, Attributes, Number};

use super::computation::Computation;
use super::related;

/// Of the first operand. The last two have more elements than one group of threads takes.
const SHAPES: &[&[usize]] = &[
    &[37, 53],
    &[1031],
    &[1],
    &[17, 17],
    &[3, 5, 17],
    &[2, 3, 11, 13],
    &[24, 64],
    &[3, 0],
    &[20011],
    &[3, 5003],
];

const DTYPES: &[DType] =
    &[F32, I32, F16, F64, BF16, U32, I64, U64, U8, I8, I16, U16, C32, C64, Bool, F8E4M3, F8E5M2];

/// The most questions to a shape rule about one first operand and one number of operands.
const MOST_GUESSES: usize = 2000;

#[derive(Clone)]
pub struct Guess {
    pub operands: Vec<TensorType>,
    pub attributes: Attributes,
}

pub fn computations(operation: &OperationParts) -> Vec<Computation> {
    let (least, most) = (*operation.operands.start(), *operation.operands.end());
    let mut guesses = Vec::new();
    for &dtype in DTYPES {
        for count in least..=most.min(least + 1) {
            let search = |shape| search(operation, &TensorType::new(dtype, shape), count);
            let mut accepted: Vec<_> = SHAPES.iter().filter_map(search).collect();
            if count > 0 && accepted.iter().all(Guess::may_fit_by_chance) {
                accepted.splice(..0, related::guesses(operation, dtype, count));
            }
            guesses.extend(accepted.first().into_iter().flat_map(variations));
            guesses.extend(accepted);
        }
    }
    let mut computations: Vec<_> =
        guesses.iter().filter_map(|it| it.computation(operation)).collect();
    // Without operands, every type and shape gives the same call.
    computations.sort_by_cached_key(Computation::to_string);
    computations.dedup_by_key(|computation| computation.to_string());
    computations
}

/// The plainest call with `count` operands, from `first` on, that the shape rule accepts.
fn search(operation: &OperationParts, first: &TensorType, count: usize) -> Option<Guess> {
    let companions = companions(first);
    let guess = |number| {
        let mut choices = Choices(number);
        let attributes = choices.attributes(operation, first.dtype());
        let operand = |at| if at == 0 { first } else { choices.among(&companions) };
        let operands = (0..count).map(operand).cloned().collect();
        choices.is_new().then_some(Guess { operands, attributes })
    };
    (0..MOST_GUESSES).map_while(guess).find(|guess| guess.results(operation).is_some())
}

/// A number whose digits each make one choice, so that counting tries every combination.
pub struct Choices(pub usize);

impl Choices {
    pub fn among<'o, T>(&mut self, options: &'o [T]) -> &'o T {
        let digit = self.0 % options.len();
        self.0 /= options.len();
        &options[digit]
    }

    /// The defaults, and a value for each attribute that has none.
    pub fn attributes(&mut self, operation: &OperationParts, dtype: DType) -> Attributes {
        let values: [Attribute; 6] =
            [2.into(), 0.into(), 0.5.into(), true.into(), [2, 2].into(), dtype.into()];
        operation.attributes.iter().fold(Attributes::new(), |all, (name, default)| {
            all.with(name, default.as_ref().unwrap_or_else(|| self.among(&values)).clone())
        })
    }

    /// Digits that are left over mean that a smaller number has made the same choices.
    pub fn is_new(&self) -> bool {
        self.0 == 0
    }
}

/// What often goes with an operand: its like, a vector along an axis, a factor, a scalar.
fn companions(first: &TensorType) -> Vec<TensorType> {
    let shape = first.shape();
    let (outer, inner) = (shape[0], shape[shape.len() - 1]);
    let shapes: [&[usize]; 5] = [shape, &[inner], &[outer], &[inner, 29], &[]];
    let of_type = |dtype| shapes.map(|shape| TensorType::new(dtype, shape));
    [first.dtype(), I32, I64, Bool, F32].into_iter().flat_map(of_type).collect()
}

/// `guess` with one attribute changed, for each that has an obvious other value.
fn variations(guess: &Guess) -> impl Iterator<Item = Guess> {
    guess.attributes.iter().filter_map(|(name, value)| {
        let other: Attribute = match *value {
            Attribute::Number(Number::Bool(flag)) => (!flag).into(),
            Attribute::Number(Number::Float(real)) => (real + 0.75).into(),
            Attribute::Number(whole) => (whole.to_f64() as i64).saturating_add(1).into(),
            _ => return None,
        };
        Some(Guess { attributes: guess.attributes.clone().with(name, other), ..guess.clone() })
    })
}

impl Guess {
    /// Whether the first operand has too few different sizes to show a confusion of axes.
    fn may_fit_by_chance(&self) -> bool {
        matches!(self.operands[0].shape(), [1] | [17, 17] | [3, 0])
    }

    /// The number of results, if the shape rule accepts the call.
    pub fn results(&self, operation: &OperationParts) -> Option<usize> {
        let rule = || (operation.shape_rule)(&self.operands, &self.attributes);
        guarded(&operation.name, rule).ok().map(|types| types.len()).filter(|&count| count > 0)
    }

    fn computation(&self, operation: &OperationParts) -> Option<Computation> {
        let results: Vec<_> = (0..self.results(operation)?).map(|at| format!("y{at}")).collect();
        let is_default = |name: &str, value: &Attribute| {
            operation.attributes.iter().any(|it| it.0 == name && it.1.as_ref() == Some(value))
        };
        let settings = self.attributes.iter().filter(|(name, value)| !is_default(name, value));
        let settings = settings.map(|(name, value)| format!("{name}={value}"));
        let names = (0..self.operands.len()).map(|at| format!("x{at}"));
        let arguments: Vec<_> = names.clone().chain(settings).collect();
        let input = |(name, ty): (String, &TensorType)| {
            let sizes: Vec<_> = ty.shape().iter().map(usize::to_string).collect();
            format!("{name}={}:{}", ty.dtype(), sizes.join("x"))
        };
        let call = format!("{} = {}({})", results.join(", "), operation.name, arguments.join(", "));
        Some(Computation::new(&call, names.zip(&self.operands).map(input).collect()))
    }
}
