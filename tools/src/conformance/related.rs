//! Operands whose shapes depend on one another.
//!
//! With one size on every axis, any two that must agree do, so only the ranks have to be guessed.
//! The axes that belong together are then those that the shape rule lets change together.

use kernweave::DType::{self, Bool, F32, I32, I64};
use kernweave::provider::TensorType;
use kernweave::provider::host::OperationParts;

use super::probes::{Choices, Guess};

const SIZE: usize = 16;
const RANKS: &[usize] = &[2, 1, 3, 0, 4];
const MOST_GUESSES: usize = 25_000;
/// Every set of so many axes is tried.
const MOST_AXES: usize = 14;

/// Sizes for the sets of axes: primes, and multiples of 8 for a rule that takes no others.
const SIZES: [&[usize]; 2] = [&[13, 7, 37, 5, 3, 11], &[24, 8, 32, 40]];

/// How one operand differs from the rest.
#[derive(Clone, Copy)]
enum Twist {
    None,
    Type(DType),
    /// Its first axis, or else its last, is so many times the size and so many more.
    Size {
        is_first: bool,
        times: usize,
        more: usize,
    },
}

/// Calls with `count` operands that the shape rule accepts, with as many different sizes as it allows.
pub fn guesses(operation: &OperationParts, dtype: DType, count: usize) -> Vec<Guess> {
    let sizes = [true, false].into_iter().flat_map(|is_first| {
        [(2, 0), (1, 1)].map(|(times, more)| Twist::Size { is_first, times, more })
    });
    let twists = [I32, I64, Bool, F32].map(Twist::Type).into_iter().chain(sizes);
    let twists = twists.flat_map(|twist| (0..count).map(move |at| (at, twist)));
    let twists = Vec::from_iter([(0, Twist::None)].into_iter().chain(twists));
    let guess = |number| {
        let mut choices = Choices(number);
        let mut shapes = Vec::from_iter((0..count).map(|_| vec![SIZE; *choices.among(RANKS)]));
        let (attributes, mut dtypes) = (choices.attributes(operation, dtype), vec![dtype; count]);
        match *choices.among(&twists) {
            (_, Twist::None) => {}
            (at, Twist::Type(other)) => dtypes[at] = other,
            (at, Twist::Size { is_first, times, more }) => {
                let size = if is_first { shapes[at].first_mut() } else { shapes[at].last_mut() };
                size.into_iter().for_each(|size| *size = SIZE * times + more);
            }
        }
        let operands = dtypes.into_iter().zip(shapes).map(|(it, shape)| TensorType::new(it, shape));
        choices.is_new().then_some(Guess { operands: operands.collect(), attributes })
    };
    let accepts = |guess: &Guess| guess.results(operation).is_some();
    // A call with another type first is found when it is that type's turn.
    let mut guesses =
        (0..MOST_GUESSES).map_while(guess).filter(|it| it.operands[0].dtype() == dtype);
    let Some(uniform) = guesses.find(accepts) else { return Vec::new() };
    SIZES.map(|sizes| separated(uniform.clone(), sizes, accepts)).into()
}

/// Gives one of the `sizes` to each least set of axes that can change.
fn separated(mut guess: Guess, mut sizes: &[usize], accepts: impl Fn(&Guess) -> bool) -> Guess {
    let axes: usize = guess.operands.iter().map(|ty| ty.shape().len()).sum();
    let mut sets = Vec::from_iter(1..1_usize << axes.min(MOST_AXES));
    sets.sort_by_key(|set| set.count_ones());
    let mut changed = 0;
    for set in sets {
        let [size, rest @ ..] = sizes else { break };
        if set & changed == 0
            && let Some(accepted) = Some(resized(&guess, set, *size)).filter(&accepts)
        {
            (guess, sizes, changed) = (accepted, rest, changed | set);
        }
    }
    guess
}

/// `set` has a bit for each axis of each operand. An axis with a twist keeps it.
fn resized(guess: &Guess, mut set: usize, size: usize) -> Guess {
    let mut resize = |&old: &usize| {
        let is_in_set = set & 1 == 1;
        set >>= 1;
        if is_in_set { old / SIZE * size + old % SIZE } else { old }
    };
    let operand = |ty: &TensorType| {
        TensorType::new(ty.dtype(), Vec::from_iter(ty.shape().iter().map(&mut resize)))
    };
    Guess { operands: guess.operands.iter().map(operand).collect(), ..guess.clone() }
}

#[cfg(test)]
mod tests {
    use kernweave::{Error, ErrorKind, Operation};

    use crate::conformance::probes::computations;

    /// The inputs of each case for an operation on f32 whose shapes must pass `fits`.
    fn cases(count: usize, fits: fn(&[&[usize]]) -> bool) -> Vec<String> {
        let operation = Operation::new("mine", count..=count, move |operands, _| {
            let shapes = Vec::from_iter(operands.iter().map(|ty| ty.shape()));
            match operands.iter().all(|ty| ty.dtype() == super::F32) && fits(&shapes) {
                true => Ok(operands[..1].to_vec()),
                false => Err(Error::new(ErrorKind::Shape, "they do not fit")),
            }
        });
        computations(&operation.into_parts()).iter().map(|it| it.inputs.join(" ")).collect()
    }

    #[test]
    fn axes_that_must_agree_do_and_the_others_differ() {
        let found = cases(
            3,
            |shapes| matches!(shapes, [[_, k], [b, n, j], [c, m]] if (k, b, n) == (j, c, m)),
        );
        assert!(found.contains(&"x0=f32:13x7 x1=f32:37x5x7 x2=f32:37x5".into()), "{found:?}");
    }

    #[test]
    fn a_size_may_be_twice_another_or_one_more() {
        let found = cases(2, |shapes| matches!(shapes, [[_, k], [j, _]] if *j == 2 * k));
        assert!(found.contains(&"x0=f32:13x37 x1=f32:74x7".into()), "{found:?}");
        let found = cases(2, |shapes| matches!(shapes, [[rows, _], [ends]] if *ends == rows + 1));
        assert!(found.contains(&"x0=f32:7x13 x1=f32:8".into()), "{found:?}");
    }

    #[test]
    fn a_rule_for_multiples_of_eight_gets_different_ones() {
        let found =
            cases(2, |shapes| matches!(shapes, [[m, k], [j, n]] if k == j && (m | k | n) % 8 == 0));
        assert!(found.contains(&"x0=f32:24x32 x1=f32:32x8".into()), "{found:?}");
    }
}
