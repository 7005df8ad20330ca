//! Arithmetic between literals. It is done here, before they take a tensor's type and are rounded.

use kernweave::Number;

/// The result of an operator, or `None` if the call is one for the graph.
pub fn fold(operation: &str, operands: &[Number]) -> Option<Number> {
    if operands.iter().any(|number| matches!(number, Number::Bool(_))) {
        return None;
    }
    exactly(operation, operands).or_else(|| in_f64(operation, operands))
}

/// An `f64` cannot hold every 64-bit integer, so whole numbers stay whole while they can.
fn exactly(operation: &str, operands: &[Number]) -> Option<Number> {
    let result = match (operation, operands) {
        ("neg", &[Number::Int(a)]) => a.checked_neg(),
        ("add", &[Number::Int(a), Number::Int(b)]) => a.checked_add(b),
        ("sub", &[Number::Int(a), Number::Int(b)]) => a.checked_sub(b),
        ("mul", &[Number::Int(a), Number::Int(b)]) => a.checked_mul(b),
        _ => None,
    };
    result.map(Number::Int)
}

fn in_f64(operation: &str, operands: &[Number]) -> Option<Number> {
    let operands: Vec<_> = operands.iter().map(|number| number.to_f64()).collect();
    let result = match (operation, operands.as_slice()) {
        ("neg", [a]) => -a,
        ("add", [a, b]) => a + b,
        ("sub", [a, b]) => a - b,
        ("mul", [a, b]) => a * b,
        ("div", [a, b]) => a / b,
        _ => return None,
    };
    Some(Number::Float(result))
}
