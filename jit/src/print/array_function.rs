//! Prints a kernel as a function on arrays, for a CUDA kernel to call.

use super::{CUDA, Printer};
use crate::ir::{Kernel, Space};
use crate::lower::{packing, without_tables};

/// The function `name` takes a pointer for each of the kernel's arguments. It needs Ampere or later.
pub fn print_array_function(name: &str, kernel: &Kernel) -> String {
    let (kernel, tables) = without_tables(kernel);
    let kernel = packing(&kernel);
    let mut printer = Printer::new(&kernel, &CUDA);
    let (mut parameters, mut declarations) = (Vec::new(), Vec::new());
    for (id, array) in kernel.arrays.iter().enumerate() {
        let (ty, name) = (array.ty.name(), printer.array(id));
        match (array.space, tables.iter().find(|table| table.0 == id)) {
            (Space::Argument { writable: true }, _) => parameters.push(format!("{ty} *{name}")),
            (Space::Argument { .. }, _) => {
                parameters.push(format!("const {ty} *__restrict__ {name}"))
            }
            (_, Some((_, entries))) => {
                let bits = entries.iter().map(|it| format!("{:#x}u", it.bits()));
                let (unsigned, bits) =
                    (array.ty.unsigned().name(), Vec::from_iter(bits).join(", "));
                declarations
                    .push(format!("    static const {unsigned} {name}_bits[] = {{{bits}}};"));
                declarations
                    .push(format!("    const {ty} *const {name} = (const {ty} *){name}_bits;"));
            }
            _ => declarations.push(format!("    {ty} {name}[{}];", array.len.max(1))),
        }
    }
    printer.line(&format!("KW_INLINE void {name}({}) {{", parameters.join(", ")));
    declarations.iter().for_each(|declaration| printer.line(declaration));
    printer.block(&kernel.body);
    printer.line("}");
    printer.source
}
