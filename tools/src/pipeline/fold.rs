//! Arithmetic between literals. It is done here, before they take a tensor's type and are rounded.

use kernweave::{DType, Number};

/// The result of an operator, or `None` if the call is one for the graph.
pub fn fold(operation: &str, operands: &[Number]) -> Option<Number> {
    if operands.iter().any(|number| matches!(number, Number::Bool(_))) {
        return None;
    }
    exactly(operation, operands).or_else(|| in_f64(operation, operands))
}

/// The type in which the graph computes on `literals` alone. It is `f64`, unless that would round
/// a whole number, or have a `cast` saturate what an integer's wraps.
pub fn scalar_type(literals: &[Number], is_cast: bool) -> DType {
    let mut whole = Vec::new();
    for &number in literals {
        match number {
            Number::Int(integer) => whole.push(integer),
            Number::Bool(_) => {}
            _ => return DType::F64,
        }
    }
    if !is_cast && whole.iter().all(|&integer| integer as f64 as i128 == integer) {
        DType::F64
    } else if whole.iter().all(|&integer| i64::try_from(integer).is_ok()) {
        DType::I64
    } else if whole.iter().all(|&integer| u64::try_from(integer).is_ok()) {
        DType::U64
    } else {
        DType::F64
    }
}

/// An `f64` cannot hold every 64-bit integer, so whole numbers stay whole while they can.
fn exactly(operation: &str, operands: &[Number]) -> Option<Number> {
    let result = match (operation, operands) {
        ("neg", &[Number::Int(a)]) => a.checked_neg(),
        ("add", &[Number::Int(a), Number::Int(b)]) => a.checked_add(b),
        ("sub", &[Number::Int(a), Number::Int(b)]) => a.checked_sub(b),
        ("mul", &[Number::Int(a), Number::Int(b)]) => a.checked_mul(b),
        ("pow", &[Number::Int(a), Number::Int(b)]) => a.checked_pow(b.try_into().ok()?),
        ("abs", &[Number::Int(a)]) => a.checked_abs(),
        ("maximum", &[Number::Int(a), Number::Int(b)]) => Some(a.max(b)),
        ("minimum", &[Number::Int(a), Number::Int(b)]) => Some(a.min(b)),
        ("rem", &[Number::Int(a), Number::Int(b)]) => a.checked_rem(b),
        ("not", &[Number::Int(a)]) => Some(!a),
        ("and", &[Number::Int(a), Number::Int(b)]) => Some(a & b),
        ("or", &[Number::Int(a), Number::Int(b)]) => Some(a | b),
        ("xor", &[Number::Int(a), Number::Int(b)]) => Some(a ^ b),
        ("shl", &[Number::Int(_), Number::Int(..0)]) => Some(0),
        ("shl", &[Number::Int(a), Number::Int(b)]) => {
            2_i128.checked_pow(b.try_into().ok()?)?.checked_mul(a)
        }
        ("shr", &[Number::Int(a), Number::Int(b)]) => {
            Some(a.unbounded_shr(b.try_into().unwrap_or(u32::MAX)))
        }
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
        ("pow", [a, b]) => a.powf(*b),
        _ => return None,
    };
    Some(Number::Float(result))
}
