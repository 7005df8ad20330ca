//! Prints a kernel's parameters, and declares its arrays.

use super::Printer;
use super::dialects::fill;
use crate::ir::{Space, Statement};

impl Printer<'_> {
    /// The first line of the kernel's definition, and what comes before its statements.
    pub(super) fn signature(&mut self) {
        let Self { kernel, dialect, team, .. } = *self;
        let (mut parameters, mut declarations) = self.arguments();
        if let Some((id, [ty, parameter])) = kernel.numbers.zip(dialect.numbers) {
            self.line(&fill(ty, &[("len", &kernel.arrays[id].len)]));
            parameters[kernel.arguments().count() - 1] =
                fill(parameter, &[("name", &self.array(id))]);
        }
        parameters.extend(dialect.last_parameters.iter().map(|&it| it.to_owned()));
        parameters.extend(team.then(|| "u32 thread, kw_team *team, state *self".to_owned()));
        declarations.extend(self.own_arrays());
        if kernel.may_start_early() {
            let prefetch = kernel.prefetch.zip(dialect.prefetch).map(|(id, call)| {
                let bytes = kernel.arrays[id].len * kernel.arrays[id].ty.bytes();
                fill(call, &[("array", &self.array(id)), ("bytes", &bytes)])
            });
            declarations.extend(prefetch.into_iter().chain(dialect.opening.map(str::to_owned)));
        }
        let resident = kernel.resident_groups.map_or(String::new(), |groups| format!(", {groups}"));
        self.line(&fill(
            dialect.kernel,
            &[("threads", &kernel.group_size), ("resident", &resident)],
        ));
        if kernel.cluster_size > 1 {
            self.line(&format!("CLUSTER_SIZE({})", kernel.cluster_size));
        }
        self.line(&format!("{}({}) {{", kernel.name, parameters.join(", ")));
        declarations.iter().for_each(|declaration| self.line(&format!("    {declaration}")));
    }

    /// The parameters and the bindings of the arguments, of which the fault word is the last.
    fn arguments(&self) -> (Vec<String>, Vec<String>) {
        let Self { kernel, dialect, team, .. } = *self;
        // `restrict` would let the compiler move an access past a barrier, where another thread's
        // access to the same element is in order.
        let meets = team || kernel.contains(Statement::is_barrier);
        let mut arguments = Vec::new();
        for (id, array) in kernel.arrays.iter().enumerate() {
            if let Space::Argument { writable } = array.space {
                let qualifier = if writable { "" } else { "const " };
                let restrict = if writable && meets { "" } else { dialect.restrict };
                arguments.push((self.array(id), array.ty.name(), qualifier, restrict));
            }
        }
        if !kernel.faults.is_empty() {
            arguments.push(("fault".to_owned(), "u32".to_owned(), "volatile ", ""));
        }
        let each = |template: &str| {
            let one = |(index, (name, ty, qualifier, restrict)): (
                usize,
                &(String, String, &str, &str),
            )| {
                let words: [(_, &dyn std::fmt::Display); _] = [
                    ("index", &index),
                    ("name", name),
                    ("type", ty),
                    ("qualifier", qualifier),
                    ("restrict", restrict),
                ];
                fill(template, &words)
            };
            arguments.iter().enumerate().map(one).filter(|text| !text.is_empty()).collect()
        };
        (each(dialect.parameter), each(dialect.binding.unwrap_or_default()))
    }

    fn own_arrays(&self) -> Vec<String> {
        let (offsets, shared_bytes) = self.kernel.shared_layout();
        let block = self.dialect.shared_block.as_ref().filter(|block| shared_bytes > block.beyond);
        let mut declarations = Vec::from_iter(block.map(|block| block.declaration.to_owned()));
        for (id, array) in self.kernel.arrays.iter().enumerate() {
            let template = match array.space {
                Space::Shared => block.map_or(self.dialect.shared_array, |block| block.array),
                Space::Private if !self.team => self
                    .dialect
                    .simd
                    .as_ref()
                    .map_or("{type} {name}[{len}];", |it| it.private_array),
                _ => continue,
            };
            let offset = offsets.iter().find(|(shared, _)| *shared == id).map_or(0, |it| it.1);
            let (ty, name, len) = (array.ty.name(), self.array(id), array.len.max(1));
            let words: [(_, &dyn std::fmt::Display); _] =
                [("type", &ty), ("name", &name), ("len", &len), ("offset", &offset)];
            declarations.push(fill(template, &words));
        }
        declarations
    }
}
