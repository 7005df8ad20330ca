//! One printer for every C-like language. A [`Dialect`] holds what differs.

mod dialect;
mod expression;

pub use dialect::{C, C_ENTRY, CUDA, Dialect};
use expression::{list, text};

use crate::ir::{ArrayId, Kernel, Operand, RegisterId, Space, Statement};

/// The source of `kernel`, which compiles after the dialect's prelude.
pub fn print(kernel: &Kernel, dialect: &Dialect) -> String {
    let mut printer = Printer { kernel, dialect, source: String::new(), depth: 0 };
    printer.definition();
    if dialect.host_loop {
        printer.host_loop();
    }
    printer.source
}

struct Printer<'a> {
    kernel: &'a Kernel,
    dialect: &'a Dialect,
    source: String,
    depth: usize,
}

fn array_name(kernel: &Kernel, id: ArrayId) -> String {
    let role = match kernel.arrays[id].space {
        Space::Argument { writable: false } => "in",
        Space::Argument { writable: true } => "out",
        Space::Shared => "shared",
        Space::Private => "local",
    };
    format!("{role}{id}")
}

impl Printer<'_> {
    fn definition(&mut self) {
        let Self { kernel, dialect, .. } = *self;
        let mut parameters = Vec::new();
        let mut declarations = Vec::new();
        for (id, array) in kernel.arrays.iter().enumerate() {
            let (ty, name, len) = (array.ty.name(), array_name(kernel, id), array.len);
            match array.space {
                Space::Argument { writable } => {
                    let qualifier = if writable { "" } else { "const " };
                    parameters.push(format!("{qualifier}{ty} *{} {name}", dialect.restrict));
                }
                Space::Shared => {
                    declarations.push(format!("{} {ty} {name}[{len}];", dialect.shared))
                }
                Space::Private => declarations.push(format!("{ty} {name}[{len}];")),
            }
        }
        parameters.extend((!kernel.faults.is_empty()).then(|| "volatile u32 *fault".to_owned()));
        parameters.extend(dialect.host_loop.then(|| format!("u32 {}", dialect.group_index)));

        self.line(&dialect.kernel.replace("{threads}", &kernel.group_size.to_string()));
        self.line(&format!("{}({}) {{", kernel.name, parameters.join(", ")));
        declarations.iter().for_each(|declaration| self.line(&format!("    {declaration}")));
        self.block(&kernel.body);
        self.line("}");
    }

    fn host_loop(&mut self) {
        let count = self.kernel.arguments().count() + usize::from(!self.kernel.faults.is_empty());
        let arguments: String = (0..count).map(|index| format!("arguments[{index}], ")).collect();
        self.line(&format!("\nvoid {C_ENTRY}(void *const *arguments, u32 first, u32 end) {{"));
        self.line("    for (u32 group = first; group < end; group++)");
        self.line(&format!("        {}({arguments}group);", self.kernel.name));
        self.line("}");
    }

    fn block(&mut self, statements: &[Statement]) {
        self.depth += 1;
        statements.iter().for_each(|statement| self.statement(statement));
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(id, ref expression) => {
                self.declare(id, &self.expression(expression, self.kernel.registers[id].ty));
            }
            Statement::Set(id, value) => self.line(&format!("v{id} = {};", text(value))),
            Statement::LoadLanes { ref lanes, array, index } => self.load(lanes, array, index),
            Statement::Store { ref lanes, array, index } => self.store(lanes, array, index),
            Statement::If { condition, ref then, ref otherwise } => {
                self.line(&format!("if ({}) {{", text(condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                self.line("}");
            }
            Statement::For { counter, end, unroll, ref body } => {
                if unroll {
                    self.line(self.dialect.unroll);
                }
                let (ty, end) = (self.kernel.registers[counter].ty.name(), text(end));
                self.line(&format!(
                    "for ({ty} v{counter} = 0; v{counter} < {end}; v{counter}++) {{"
                ));
                self.block(body);
                self.line("}");
            }
            Statement::Barrier => self.line(self.dialect.barrier),
            Statement::Fault(index) => {
                let message = self.kernel.faults[index].message;
                self.line(&format!("*fault = {}; // {message}", index + 1));
            }
        }
    }

    fn load(&mut self, lanes: &[RegisterId], array: ArrayId, index: Operand) {
        let (array, index) = (array_name(self.kernel, array), text(index));
        let (count, first) = (lanes.len(), lanes[0]);
        if self.dialect.wide_access {
            self.line(&format!("const auto w{first} = load_lanes<{count}>({array} + {index});"));
        }
        for (lane, &id) in lanes.iter().enumerate() {
            if self.dialect.wide_access {
                self.declare(id, &format!("w{first}.lane[{lane}]"));
            } else {
                self.declare(id, &format!("{array}[{index} + {lane}]"));
            }
        }
    }

    fn store(&mut self, lanes: &[Operand], array: ArrayId, index: Operand) {
        let (array, index) = (array_name(self.kernel, array), text(index));
        if let [value] = *lanes {
            self.line(&format!("{array}[{index}] = {};", text(value)));
        } else if self.dialect.wide_access {
            let (count, values) = (lanes.len(), list(lanes));
            self.line(&format!("store_lanes<{count}>({array} + {index}, {{{{{values}}}}});"));
        } else {
            for (lane, &value) in lanes.iter().enumerate() {
                self.line(&format!("{array}[{index} + {lane}] = {};", text(value)));
            }
        }
    }

    fn declare(&mut self, id: RegisterId, value: &str) {
        let register = self.kernel.registers[id];
        let qualifier = if register.mutable { "" } else { "const " };
        self.line(&format!("{qualifier}{} v{id} = {value};", register.ty.name()));
    }

    fn line(&mut self, line: &str) {
        self.source.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
    }
}
