//! Prints expressions so that C's rules give Rust's results.

use super::{Printer, array_name};
use crate::ir::{BinaryOp, Expression, Function, Operand, Scalar, Type, UnaryOp};

impl Printer<'_> {
    /// The text of an `expression` whose result is a `ty`.
    pub(super) fn expression(&self, expression: &Expression, ty: Type) -> String {
        match *expression {
            Expression::Copy(value) => text(value),
            Expression::Unary(UnaryOp::Neg, value) if ty.is_float() => format!("-{}", text(value)),
            Expression::Unary(UnaryOp::Neg, value) => {
                binary(BinaryOp::Sub, Operand::Constant(Scalar::from_bits(ty, 0)), value, ty)
            }
            Expression::Unary(UnaryOp::Not, value) => {
                format!("{}{}", if ty == Type::Bool { '!' } else { '~' }, text(value))
            }
            Expression::Binary(op, a, b) => binary(op, a, b, ty),
            Expression::Compare(comparison, a, b) => {
                format!("{} {} {}", text(a), comparison.symbol(), text(b))
            }
            Expression::Call(function, ref arguments) => {
                format!("{}({})", self.function(function, ty), list(arguments))
            }
            Expression::Select(condition, then, otherwise) => {
                format!("{} ? {} : {}", text(condition), text(then), text(otherwise))
            }
            Expression::Cast(value) => cast(&text(value), self.kernel.type_of(value), ty),
            Expression::Load(array, index) => {
                format!("{}[{}]", array_name(self.kernel, array), text(index))
            }
            Expression::GroupIndex => self.dialect.group_index.to_owned(),
            Expression::ThreadIndex => self.dialect.thread_index.to_owned(),
        }
    }

    fn function(&self, function: Function, ty: Type) -> String {
        let name = format!("{}{}", function.name(), if ty == Type::F32 { "f" } else { "" });
        let own = self.dialect.own_math.contains(&name.as_str());
        format!("{}{name}", if own { "kw_" } else { self.dialect.math_prefix })
    }
}

pub(super) fn text(operand: Operand) -> String {
    match operand {
        Operand::Register(id) => format!("v{id}"),
        Operand::Constant(scalar) => constant(scalar),
    }
}

pub(super) fn list(operands: &[Operand]) -> String {
    operands.iter().map(|&operand| text(operand)).collect::<Vec<_>>().join(", ")
}

fn constant(scalar: Scalar) -> String {
    let (ty, float) = (scalar.ty(), scalar.float());
    let text = match ty {
        Type::F32 if float.is_finite() => format!("{:?}f", float as f32),
        Type::F64 if float.is_finite() => format!("{float:?}"),
        Type::F32 | Type::F64 => format!("{}_from_bits({:#x}u)", ty.name(), scalar.bits()),
        Type::U32 => format!("{}u", scalar.bits()),
        Type::U64 => format!("{}ull", scalar.bits()),
        Type::Bool | Type::I32 if scalar.integer() >= 0 => scalar.bits().to_string(),
        // C has no negative literals, so the most negative integer is only reached from its bits.
        _ if scalar.integer() == ty.range().0 || ty.is_float() => {
            format!("({}){:#x}u", ty.name(), scalar.bits())
        }
        _ => format!("({}){}", ty.name(), scalar.integer()),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}

fn binary(op: BinaryOp, a: Operand, b: Operand, ty: Type) -> String {
    let (a, symbol, b) = (text(a), op.symbol(), text(b));
    // Signed overflow is undefined in C, and narrow types are promoted to a signed `int`.
    let unsigned = if ty.bytes() == 8 { "u64" } else { "u32" };
    let may_overflow = ty.is_integer() && !matches!(ty, Type::U32 | Type::U64);
    match op {
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul if may_overflow => {
            format!("({})(({unsigned}){a} {symbol} ({unsigned}){b})", ty.name())
        }
        BinaryOp::Shl => format!("({})(({unsigned}){a} << ({b} & {}))", ty.name(), ty.bits() - 1),
        BinaryOp::Shr => format!("{a} >> ({b} & {})", ty.bits() - 1),
        _ => format!("{a} {symbol} {b}"),
    }
}

fn cast(value: &str, from: Type, to: Type) -> String {
    if from.is_narrow_float() || to.is_narrow_float() {
        return format!("{}_to_{}({value})", from.name(), to.name());
    }
    if to == Type::Bool {
        return format!("{value} != 0");
    }
    let plain = format!("({}){value}", to.name());
    if !(from.is_float() && to.is_integer()) {
        return plain;
    }
    // Out of range, C's conversion is undefined. Both bounds are exact as floats.
    let (least, greatest) = to.range();
    let bound = |limit| constant(Scalar::from_integer(from, limit));
    let result = |limit| constant(Scalar::from_integer(to, limit));
    format!(
        "{value} != {value} ? 0 : {value} <= {} ? {} : {value} >= {} ? {} : {plain}",
        bound(least),
        result(least),
        bound(greatest + 1),
        result(greatest),
    )
}
