//! The user's score function and mask function, as a kernel takes them.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::network::Strided;

/// What the softmax takes for a scaled product `x` of a query and a key:
/// `is_seen(inputs…) ? score(x, inputs…) : -∞`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScoreFunction {
    /// CUDA C++, to follow [the prelude](crate::services::Compiler::prelude), that defines `f32 score`
    /// and `bool is_seen`. They take an element of each input by value, with a `bool` as a `u8`.
    pub source: String,
    /// What they read.
    pub inputs: Vec<ScoreInput>,
    /// Whether `score` gives anything but `x`.
    pub changes_scores: bool,
    /// Whether `is_seen` can be false.
    pub hides_keys: bool,
}

/// An input of a [`ScoreFunction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScoreInput {
    /// The offer's operand that holds it. Without one it is a view of an `arange` that is never
    /// stored, and each element is its own offset.
    pub operand: Option<usize>,
    /// The elements from the operand's first to its own.
    pub offset: usize,
    /// Broadcast to batch row, head, query and key.
    pub view: Strided,
    /// Whether `score` reads it.
    pub scores: bool,
    /// Whether `is_seen` reads it.
    pub masks: bool,
}

impl ScoreFunction {
    /// The `attention` operation's `mask`, which is its fourth operand.
    pub(super) fn of_mask(view: Strided) -> Self {
        let is_added = view.dtype != DType::Bool;
        let hides_keys = !is_added || is_shared(&view);
        let element = widened("x0", view.dtype);
        let (score, is_seen) = match (is_added, hides_keys) {
            (false, _) => ("x".to_owned(), element),
            (true, true) => (format!("x + {element}"), is_above_minus_infinity(&element)),
            (true, false) => (format!("x + {element}"), "true".to_owned()),
        };
        let inputs = vec![ScoreInput {
            operand: Some(3),
            offset: 0,
            view,
            scores: is_added,
            masks: hides_keys,
        }];
        let bodies = [score, is_seen].map(|result| format!("    return {result};\n"));
        Self { source: definitions(&inputs, bodies), inputs, changes_scores: is_added, hides_keys }
    }
}

/// Whether so many scores share each element of a `bias` that it pays to search that for -∞.
pub(super) fn is_shared(bias: &Strided) -> bool {
    const FEWEST_SHARERS: usize = 8;
    let repeats = (0..3).filter(|&axis| bias.strides[axis] == 0).map(|axis| bias.shape[axis]);
    repeats.product::<usize>() >= FEWEST_SHARERS
}

/// `score` and `is_seen`, whose inputs are called `x0`, `x1` and so on.
pub(super) fn definitions(inputs: &[ScoreInput], [score, is_seen]: [String; 2]) -> String {
    let parameter = |(nth, it): (usize, &ScoreInput)| format!("{} x{nth}", name(it.view.dtype));
    let parameters = Vec::from_iter(inputs.iter().enumerate().map(parameter));
    format!(
        "KW_INLINE f32 score({}) {{\n{score}}}\n\nKW_INLINE bool is_seen({}) {{\n{is_seen}}}\n",
        [&["f32 x".to_owned()], &parameters[..]].concat().join(", "),
        parameters.join(", "),
    )
}

/// A type's name in a device function.
pub(super) fn name(dtype: DType) -> String {
    if dtype == DType::Bool { DType::U8 } else { dtype }.to_string()
}

/// The type that values pass from task to task in.
pub(super) fn wide(dtype: DType) -> DType {
    if dtype.is_float() { dtype.computed_in() } else { dtype }
}

/// A stored `element` in its [`wide`] type.
pub(super) fn widened(element: &str, dtype: DType) -> String {
    if wide(dtype) == dtype { element.to_owned() } else { format!("{dtype}_to_f32({element})") }
}

/// It is true of a NaN, which must reach the result.
pub(super) fn is_above_minus_infinity(value: &str) -> String {
    format!("{value} != f32_from_bits(0xff800000)")
}
