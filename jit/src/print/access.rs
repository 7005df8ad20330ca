//! Prints loads, stores and atomics.

use super::Printer;
use super::dialects::{WideAccess, fill};
use crate::ir::{ArrayId, Operand, RegisterId, Space, Type};

impl Printer<'_> {
    pub(super) fn load(&mut self, lanes: &[RegisterId], array: ArrayId, index: Operand) {
        let (name, index, word) = (self.array(array), self.operand(index), lanes[0]);
        let (access, ty) = (self.wide_access(array), self.kernel.arrays[array].ty);
        let vector = Vector::new(ty, lanes.len());
        match access {
            WideAccess::Elements => {}
            WideAccess::Templates if self.kernel.registers[word].ty != ty => self.line(&format!(
                "const auto w{word} = load_lanes<{}>((const u32 *)({name} + {index}));",
                lanes.len()
            )),
            WideAccess::Templates => self.line(&format!(
                "const auto w{word} = load_lanes<{}>({name} + {index});",
                lanes.len()
            )),
            WideAccess::Vectors => self.line(&format!(
                "const {vector} w{word} = *({} const {vector} *)({name} + {index});",
                self.address_space(array)
            )),
        }
        for (lane, &id) in lanes.iter().enumerate() {
            let value = match access {
                WideAccess::Elements => format!("{name}[{index} + {lane}]"),
                WideAccess::Templates => format!("w{word}.lane[{lane}]"),
                WideAccess::Vectors => vector.lane(&format!("w{word}"), lane),
            };
            self.declare(id, &value);
        }
    }

    pub(super) fn store(&mut self, lanes: &[Operand], array: ArrayId, index: Operand) {
        let (name, index) = (self.array(array), self.operand(index));
        let values: Vec<_> = lanes.iter().map(|&lane| self.operand(lane)).collect();
        match self.wide_access(array) {
            _ if values.len() == 1 => self.line(&format!("{name}[{index}] = {};", values[0])),
            WideAccess::Elements => {
                for (lane, value) in values.iter().enumerate() {
                    self.line(&format!("{name}[{index} + {lane}] = {value};"));
                }
            }
            WideAccess::Templates => {
                let (count, values) = (values.len(), values.join(", "));
                self.line(&format!("store_lanes<{count}>({name} + {index}, {{{{{values}}}}});"));
            }
            WideAccess::Vectors => {
                let vector = Vector::new(self.kernel.arrays[array].ty, values.len());
                let (space, value) = (self.address_space(array), vector.of(&values));
                self.line(&format!("*({space} {vector} *)({name} + {index}) = {value};"));
            }
        }
    }

    /// The call of an atomic `operation`. The first of the `operands` is the index.
    pub(super) fn atomic(&self, operation: &str, array: ArrayId, operands: &[Operand]) -> String {
        let declared = &self.kernel.arrays[array];
        let space = if declared.space == Space::Shared { "shared" } else { "global" };
        let helper = fill(
            self.dialect.atomic,
            &[("operation", &operation), ("type", &declared.ty.name()), ("space", &space)],
        );
        format!("{helper}({} + {})", self.array(array), self.list(operands))
    }

    fn wide_access(&self, array: ArrayId) -> WideAccess {
        match (self.dialect.wide_access, self.kernel.arrays[array].space) {
            (_, Space::Private) => WideAccess::Elements,
            (access, _) => access,
        }
    }

    fn address_space(&self, array: ArrayId) -> &'static str {
        if self.kernel.arrays[array].space == Space::Shared { "__local" } else { "__global" }
    }
}

/// The OpenCL vector that holds the elements of one access.
#[derive(Clone, Copy)]
struct Vector {
    element: Type,
    /// The elements in each component. A GPU's vectors have four components at most, and a compiler
    /// would split one that has more into several accesses.
    packed: usize,
    components: usize,
}

impl Vector {
    fn new(element: Type, count: usize) -> Self {
        let packed = if count > 4 { size_of::<u32>() / element.bytes() } else { 1 };
        Self { element, packed, components: count / packed }
    }

    /// An element of the vector called `name`.
    fn lane(self, name: &str, lane: usize) -> String {
        let component = format!("{name}.s{}", lane / self.packed);
        match self.packed {
            1 => component,
            _ => format!("({})({component} >> {})", self.element.name(), self.shift(lane)),
        }
    }

    fn of(self, elements: &[String]) -> String {
        let bits = |(lane, element): (usize, &String)| {
            format!("(u32)({}){element} << {}", self.element.unsigned().name(), self.shift(lane))
        };
        let component = |elements: &[String]| match elements {
            [element] => format!("({}){element}", self.element.name()),
            _ => Vec::from_iter(elements.iter().enumerate().map(bits)).join(" | "),
        };
        format!(
            "({self})({})",
            Vec::from_iter(elements.chunks(self.packed).map(component)).join(", ")
        )
    }

    fn shift(self, lane: usize) -> usize {
        lane % self.packed * self.element.bits() as usize
    }
}

impl std::fmt::Display for Vector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let integer = ["char", "short", "int", "long"][self.element.bytes().ilog2() as usize];
        match self.element {
            _ if self.packed > 1 => f.write_str("uint"),
            Type::F32 => f.write_str("float"),
            Type::F64 => f.write_str("double"),
            signed if signed.is_signed() => f.write_str(integer),
            _ => write!(f, "u{integer}"),
        }?;
        write!(f, "{}", self.components)
    }
}
