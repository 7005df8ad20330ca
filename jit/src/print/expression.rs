//! Prints expressions so that C's rules give Rust's results.

use std::collections::HashMap;

use super::Printer;
use crate::ir::{
    BinaryOp, Expression, Function, Kernel, Operand, Piece, RegisterId, Scalar, Statement, Type,
    UnaryOp, walk,
};

impl Printer<'_> {
    /// The text of an `expression` whose result is a `ty`.
    pub(super) fn expression(&self, expression: &Expression, ty: Type) -> String {
        let text = |operand| self.operand(operand);
        let typed = |name: &str, arguments: String| format!("{name}_{}({arguments})", ty.name());
        match *expression {
            Expression::Copy(value) => text(value),
            Expression::Unary(op, value) => match op {
                UnaryOp::Neg if ty.is_float() => format!("-{}", text(value)),
                UnaryOp::Neg => binary(BinaryOp::Sub, "0", &text(value), ty),
                UnaryOp::Not if ty == Type::Bool => format!("!{}", text(value)),
                UnaryOp::Not => format!("({})~{}", ty.name(), text(value)),
                UnaryOp::CountOnes => typed("count_ones", text(value)),
                UnaryOp::LeadingZeros => typed("leading_zeros", text(value)),
                UnaryOp::ReverseBits => typed("reverse_bits", text(value)),
            },
            Expression::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) if ty.is_float() => {
                format!("{} {} {}", self.term(a), op.symbol(), self.term(b))
            }
            Expression::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), a, b)
                if self.dialect.signed_wraps =>
            {
                format!("{} {} {}", text(a), op.symbol(), text(b))
            }
            Expression::Binary(op, a, b) => binary(op, &text(a), &text(b), ty),
            Expression::Compare(comparison, a, b) => {
                format!("{} {} {}", text(a), comparison.symbol(), text(b))
            }
            // Without an intrinsic, a select between the product and its users keeps them apart.
            Expression::Call(function @ Function::RoundedMul, ref factors)
                if !self.dialect.own_math.contains(&function.name()) =>
            {
                let product = format!("{} * {}", text(factors[0]), text(factors[1]));
                let nan = self.constant(Scalar::from_float(ty, f64::NAN));
                format!("{product} != {product} ? {nan} : {product}")
            }
            Expression::Call(function, ref arguments) => {
                format!("{}({})", self.function(function, ty), self.list(arguments))
            }
            Expression::Packed(op, ref operands) => {
                format!("{}({})", op.name(), self.list(operands))
            }
            Expression::Select(condition, then, otherwise) => {
                format!("{} ? {} : {}", text(condition), text(then), text(otherwise))
            }
            Expression::Cast(Operand::Register(id))
                if let Some(&[wide]) = self.narrowed.get(&id) =>
            {
                format!("kw_as_{}({})", self.kernel.registers[id].ty.name(), text(wide))
            }
            Expression::Cast(value) => self.cast(&text(value), self.kernel.type_of(value), ty),
            Expression::Bitcast(value) => bitcast(&text(value), self.kernel.type_of(value), ty),
            Expression::Load(array, index) => format!("{}[{}]", self.array(array), text(index)),
            Expression::Atomic { op, array, index, value } => {
                self.atomic(&format!("atomic_{op:?}").to_lowercase(), array, &[index, value])
            }
            Expression::CompareExchange { array, index, expected, value } => {
                self.atomic("compare_exchange", array, &[index, expected, value])
            }
            Expression::Shuffle { value, lane } => {
                format!("SHUFFLE({})", self.list(&[value, lane]))
            }
            Expression::Ballot(condition) => format!("BALLOT({})", text(condition)),
            Expression::BarrierAny(condition) => format!("BARRIER_ANY({})", text(condition)),
            Expression::GroupIndex => self.dialect.group_index.to_owned(),
            Expression::ThreadIndex => self.dialect.thread_index.to_owned(),
        }
    }

    pub(super) fn operand(&self, operand: Operand) -> String {
        match operand {
            Operand::Register(id) => self.register(id),
            Operand::Constant(scalar) => self.constant(scalar),
        }
    }

    fn term(&self, operand: Operand) -> String {
        match operand {
            Operand::Register(id) if let Some(&[a, b]) = self.products.get(&id) => {
                format!("{} * {}", self.operand(a), self.operand(b))
            }
            _ => self.operand(operand),
        }
    }

    pub(super) fn list(&self, operands: &[Operand]) -> String {
        operands.iter().map(|&operand| self.operand(operand)).collect::<Vec<_>>().join(", ")
    }

    /// The call that prints the `pieces`.
    pub(super) fn print_call(&self, pieces: &[Piece]) -> String {
        let (mut format, mut arguments) = (String::new(), String::new());
        for piece in pieces {
            match *piece {
                Piece::Text(ref text) => format.extend(text.bytes().map(|byte| match byte {
                    b'%' => "%%".to_owned(),
                    b'\n' => "\\n".to_owned(),
                    b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
                    _ => format!("\\{byte:03o}"),
                })),
                Piece::Value(value, decimals) => {
                    let (conversion, choice) = match self.kernel.type_of(value) {
                        Type::Bool => ("%s".to_owned(), r#" ? "true" : "false""#),
                        Type::I64 => ("%lld".to_owned(), ""),
                        Type::U64 => ("%llu".to_owned(), ""),
                        _ => (format!("%.{decimals}f"), ""),
                    };
                    format += &conversion;
                    arguments += &format!(", {}{choice}", self.operand(value));
                }
            }
        }
        format!("{}\"{format}\"{arguments});", self.dialect.print)
    }

    fn function(&self, function: Function, ty: Type) -> String {
        let suffix = if ty == Type::F32 { self.dialect.f32_suffix } else { "" };
        let name = format!("{}{suffix}", function.name());
        let own = function.is_rough() || self.dialect.own_math.contains(&name.as_str());
        format!("{}{name}", if own { "kw_" } else { self.dialect.math_prefix })
    }

    fn constant(&self, scalar: Scalar) -> String {
        let (ty, float) = (scalar.ty(), scalar.float());
        let text = match ty {
            Type::F32 if float.is_finite() => format!("{:?}f", float as f32),
            Type::F64 if float.is_finite() => format!("{float:?}"),
            Type::F32 | Type::F64 => format!("{}_from_bits({:#x}u)", ty.name(), scalar.bits()),
            Type::U32 => format!("{}u", scalar.bits()),
            Type::U64 => format!("{}{}", scalar.bits(), self.dialect.u64_suffix),
            Type::Bool | Type::I32 if scalar.integer() >= 0 => scalar.bits().to_string(),
            // C has no negative literals, so the most negative integer is only reached from its bits.
            _ if scalar.integer() == ty.range().0 || ty.is_float() => {
                format!("({}){:#x}u", ty.name(), scalar.bits())
            }
            _ => format!("({}){}", ty.name(), scalar.integer()),
        };
        if text.starts_with('-') { format!("({text})") } else { text }
    }

    fn cast(&self, value: &str, from: Type, to: Type) -> String {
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
        let bound = |limit| self.constant(Scalar::from_integer(from, limit));
        let result = |limit| self.constant(Scalar::from_integer(to, limit));
        // The first test catches a NaN, and also what truncates to zero: GCC 12 turns a cast there and
        // back into `trunc`, which would give a negative zero.
        format!(
            "!({value} >= 1 || {value} <= -1) ? 0 : {value} <= {} ? {} : {value} >= {} ? {} : {plain}",
            bound(least),
            result(least),
            bound(greatest + 1),
            result(greatest),
        )
    }
}

/// The factors of the products of floats that have one value wherever they are in scope.
pub(super) fn products(kernel: &Kernel) -> HashMap<RegisterId, [Operand; 2]> {
    settled_operands(kernel, |expression, ty| match *expression {
        Expression::Binary(BinaryOp::Mul, a, b) if ty.is_float() => Some([a, b]),
        _ => None,
    })
}

/// The sources of the casts to 16-bit floats that have one value wherever they are in scope.
pub(super) fn narrowed(kernel: &Kernel) -> HashMap<RegisterId, [Operand; 1]> {
    settled_operands(kernel, |expression, ty| match *expression {
        Expression::Cast(wide) if matches!(ty, Type::F16 | Type::BF16) => Some([wide]),
        _ => None,
    })
}

/// What `operands_of` finds in each register's definition, where neither they nor it can change.
fn settled_operands<const N: usize>(
    kernel: &Kernel,
    operands_of: impl Fn(&Expression, Type) -> Option<[Operand; N]>,
) -> HashMap<RegisterId, [Operand; N]> {
    let varies = |operand| matches!(operand, Operand::Register(id) if kernel.registers[id].mutable);
    let settled = |statement: &Statement| {
        let &Statement::Let(id, ref expression) = statement else { return None };
        let operands = operands_of(expression, kernel.registers[id].ty)?;
        let is_settled = !varies(Operand::Register(id)) && !operands.into_iter().any(varies);
        is_settled.then_some((id, operands))
    };
    walk(&kernel.body).filter_map(settled).collect()
}

fn binary(op: BinaryOp, a: &str, b: &str, ty: Type) -> String {
    let symbol = op.symbol();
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

fn bitcast(value: &str, from: Type, to: Type) -> String {
    // Narrow floats are held as their bits already.
    let is_native = |ty: Type| ty.is_float() && !ty.is_narrow_float();
    match (is_native(from), is_native(to)) {
        (true, _) => format!("({}){}_to_bits({value})", to.name(), from.name()),
        (_, true) => format!("{}_from_bits({value})", to.name()),
        _ => format!("({}){value}", to.name()),
    }
}
