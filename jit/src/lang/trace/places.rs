//! Variables, fields, references and assignment.

use std::ops::Range;

use super::{Expr, Node, constant, here, mistake, parts_of};
use crate::build::{Builder, Value};
use crate::ir::{ArrayId, Operand, Space, Type};
use crate::lang::Data;
use crate::lang::data::zeroed;

/// Filling more elements than this with one value takes a loop.
const LONGEST_UNROLLED_FILL: usize = 16;

/// A value in memory.
#[derive(Clone)]
pub(super) struct Place {
    pub cells: Vec<Cell>,
    /// Whether every index on the way here was in bounds. If not, the access is skipped.
    pub inside: Operand,
    /// The cells that one access takes.
    pub width: usize,
    pub readable: bool,
}

/// Where one part of a value lies: at `base + rank` in its array.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub ty: Type,
    pub array: ArrayId,
    pub base: Operand,
    pub rank: usize,
}

/// A C `bool` that is neither zero nor one is undefined, and memory may hold any byte.
pub(super) fn stored_type(ty: Type) -> Type {
    if ty == Type::Bool { Type::U8 } else { ty }
}

impl Place {
    /// The first of `count` new values with these part types. Each type has an array of its own.
    pub fn allocate(builder: &Builder, space: Space, types: &[Type], count: usize) -> Self {
        let base = builder.integer(Type::U64, 0).operand();
        let mut cells = Vec::<Cell>::new();
        for &ty in types {
            cells.push(match cells.iter().rfind(|cell| cell.ty == ty) {
                Some(&previous) => Cell { rank: previous.rank + 1, ..previous },
                None => {
                    let len = count * types.iter().filter(|&&other| other == ty).count();
                    Cell {
                        ty,
                        array: builder.array(space, stored_type(ty), len).id(),
                        base,
                        rank: 0,
                    }
                }
            });
        }
        Self { cells, inside: Operand::Constant(true.into()), width: 1, readable: true }
    }

    pub fn holding(builder: &Builder, values: &[Value<'_>]) -> Self {
        let types: Vec<_> = values.iter().map(|value| value.ty()).collect();
        let place = Self::allocate(builder, Space::Private, &types, 1);
        place.store(builder, values);
        place
    }

    /// Some of the parts, which are then accessed one by one.
    pub fn narrowed(&self, parts: Range<usize>) -> Self {
        Self { cells: self.cells[parts].to_vec(), width: 1, ..*self }
    }

    /// The value that lies `steps` values further on, provided that the index was `inside`.
    pub fn advanced(
        &self,
        steps: Value<'_>,
        inside: Value<'_>,
        step_of: impl Fn(&Cell) -> usize,
    ) -> Self {
        let builder = steps.builder();
        let mut cells = Vec::<Cell>::new();
        for cell in &self.cells {
            let known =
                cells.iter().rfind(|other| other.array == cell.array).map(|other| other.base);
            let base = known
                .unwrap_or_else(|| (builder.value(cell.base) + steps * step_of(cell)).operand());
            cells.push(Cell { base, ..*cell });
        }
        Self { cells, inside: (builder.value(self.inside) & inside).operand(), ..*self }
    }

    /// How far apart the cells of consecutive values are in the array of `cell`, when there are no gaps.
    pub fn dense_step(&self, cell: &Cell) -> usize {
        self.cells.iter().filter(|other| other.array == cell.array).count()
    }

    #[track_caller]
    pub fn load<'b>(&self, builder: &'b Builder) -> Vec<Value<'b>> {
        if !self.readable {
            mistake("an `Out` is read", "make the parameter a `&mut View`");
        }
        let inside = builder.value(self.inside);
        let access = |cells: &[Cell]| {
            let memory = builder.memory(cells[0].array);
            if memory.is_empty() || inside.known() == Some(0) {
                return vec![builder.integer(memory.ty(), 0); cells.len()];
            }
            // Reading the first element instead needs no branch, so loads can still be batched.
            memory.load_lanes(
                inside.select(builder.value(cells[0].base) + cells[0].rank, 0),
                cells.len(),
            )
        };
        let values = self.cells.chunks(self.width).flat_map(access);
        values.zip(&self.cells).map(|(value, cell)| value.cast(cell.ty)).collect()
    }

    pub fn store(&self, builder: &Builder, values: &[Value<'_>]) {
        let values: Vec<_> = values
            .iter()
            .map(|value| builder.value(value.operand()).cast(stored_type(value.ty())))
            .collect();
        let start =
            |cell: &Cell| (builder.memory(cell.array), builder.value(cell.base) + cell.rank);
        builder.when(builder.value(self.inside), || {
            if values.len() > LONGEST_UNROLLED_FILL
                && values.windows(2).all(|pair| pair[0].operand() == pair[1].operand())
                && self.dense_step(&self.cells[0]) == values.len()
            {
                let (memory, first) = start(&self.cells[0]);
                return builder.repeat(builder.integer(Type::U64, values.len()), |at| {
                    memory.store(first + at, &values[..1])
                });
            }
            for (cells, values) in self.cells.chunks(self.width).zip(values.chunks(self.width)) {
                let (memory, first) = start(&cells[0]);
                memory.store(first, values);
            }
        });
    }
}

/// The value of a place as it is now. A reference or a view stays what it is.
#[track_caller]
pub fn read<T>(place: Expr<T>) -> Expr<T> {
    match place.own_node() {
        Node::Variable(_) | Node::Place(_) => Expr::of_values(place.values(&here())),
        _ => place,
    }
}

/// A new mutable place.
#[track_caller]
pub fn variable<T>(initial: Expr<T>) -> Expr<T> {
    let Node::Values(_) = initial.own_node() else { return initial };
    let builder = here();
    Expr::of(match initial.values(&builder)[..] {
        [value] => Node::Variable(builder.variable(value).id()),
        ref values => Node::Place(Place::holding(&builder, values)),
    })
}

pub fn borrow<T>(place: Expr<T>) -> Expr<T> {
    Expr::of(Node::Reference(place.node))
}

pub fn deref<T>(reference: Expr<T>) -> Expr<T> {
    match reference.own_node() {
        Node::Reference(node) => Expr { node, ..reference },
        _ => reference,
    }
}

/// A `part` of a value as a pattern binds it: by reference if the `whole` is one.
pub fn matched<T, U>(whole: Expr<T>, part: Expr<U>) -> Expr<U> {
    if matches!(whole.own_node(), Node::Reference(_)) { borrow(part) } else { part }
}

/// Reads a value that is to be stored. References exist only while tracing, so none can be.
#[track_caller]
pub(super) fn storable<T>(value: Expr<T>, builder: &Builder) -> Vec<Value<'_>> {
    if matches!(value.own_node(), Node::Reference(_) | Node::View(_)) {
        mistake(
            "a reference or a view is stored, or chosen at run time",
            "store the value or its index instead",
        );
    }
    value.values(builder)
}

#[track_caller]
pub fn assign<T>(place: Expr<T>, value: Expr<T>) -> Expr<()> {
    let builder = here();
    let values = storable(value, &builder);
    match place.own_node() {
        Node::Variable(id) => builder.variable_of(id).set(values[0]),
        Node::Place(place) => place.store(&builder, &values),
        _ if values.is_empty() => {}
        _ => mistake(
            "this assigns to a temporary, or makes a reference point elsewhere",
            "assign to a `let mut` variable or to its fields",
        ),
    }
    constant(())
}

/// The parts of a `T` that belong to the field that `select` picks.
fn field_parts<T: Data, U>(select: fn(&T) -> &U) -> Range<usize> {
    let example = zeroed::<T>();
    let start =
        std::ptr::from_ref(select(&example)).addr().wrapping_sub((&raw const example).addr());
    let (parts, within) =
        (parts_of::<T>(), |offset: usize| offset.wrapping_sub(start) < size_of::<U>());
    let first = parts.iter().position(|part| within(part.offset)).unwrap_or(0);
    first..first + parts.iter().filter(|part| within(part.offset)).count()
}

/// Some of the parts of `whole`.
pub(super) fn narrowed<T, U>(whole: Expr<T>, parts: Range<usize>) -> Expr<U> {
    Expr::of(match whole.target() {
        Node::Values(values) => Node::Values(values[parts].to_vec()),
        Node::Place(place) => Node::Place(place.narrowed(parts)),
        _ if parts.is_empty() => Node::Values(Vec::new()),
        single => single,
    })
}

pub fn field<T: Data, U>(whole: Expr<T>, select: fn(&T) -> &U) -> Expr<U> {
    narrowed(whole, field_parts(select))
}

#[track_caller]
pub fn with_field<T: Data, U>(whole: Expr<T>, select: fn(&T) -> &U, value: Expr<U>) -> Expr<T> {
    let builder = here();
    let mut values = whole.values(&builder);
    values.splice(field_parts(select), storable(value, &builder));
    Expr::of_values(values)
}

#[track_caller]
pub fn array<T: Data, const N: usize>(elements: [Expr<T>; N]) -> Expr<[T; N]> {
    let (builder, mut values) = (here(), Vec::new());
    for element in elements {
        values.extend(storable(element, &builder));
    }
    Expr::of_values(values)
}
