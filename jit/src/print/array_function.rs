//! Prints a kernel as a function on arrays, for a CUDA kernel to call.

use super::{CUDA, Printer};
use crate::ir::{Kernel, Space};

/// The function `name` takes a pointer for each of the kernel's arguments.
pub fn print_array_function(name: &str, kernel: &Kernel) -> String {
    let mut printer = Printer::new(kernel, &CUDA);
    let (mut parameters, mut declarations) = (Vec::new(), Vec::new());
    for (id, array) in kernel.arrays.iter().enumerate() {
        let (ty, name) = (array.ty.name(), printer.array(id));
        match array.space {
            Space::Argument { writable: true } => parameters.push(format!("{ty} *{name}")),
            Space::Argument { .. } => parameters.push(format!("const {ty} *__restrict__ {name}")),
            _ => declarations.push(format!("    {ty} {name}[{}];", array.len.max(1))),
        }
    }
    printer.line(&format!("KW_INLINE void {name}({}) {{", parameters.join(", ")));
    declarations.iter().for_each(|declaration| printer.line(declaration));
    printer.block(&kernel.body);
    printer.line("}");
    printer.source
}
