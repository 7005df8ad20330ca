//! Starts a trace: of a kernel for given arguments, or of a function inside a kernel being built.

use std::collections::VecDeque;

use super::group::unravel;
use super::places::{Cell, Place, stored_type};
use super::views::Axes;
use super::{Expr, Mistake, Node, TRACER, Tracer};
use crate::build::{Builder, IntoValue, Value};
use crate::ir::{Kernel, Operand, Scalar, Space, Type};

/// Calls a traced twin with its inputs.
pub type Body = fn(&mut Inputs);

pub struct Inputs {
    arguments: VecDeque<Node>,
    position: Node,
    result: Vec<Operand>,
}

impl Inputs {
    pub fn take<T>(&mut self) -> Expr<T> {
        Expr::of(self.arguments.pop_front().expect("there is an argument for each parameter"))
    }

    pub fn position<T>(&mut self) -> Expr<T> {
        Expr::of(self.position.clone())
    }

    pub fn give<T>(&mut self, result: Expr<T>) {
        let builder = super::with_tracer(|tracer| tracer.builder.clone());
        self.result = result.values(&builder).into_iter().map(Value::operand).collect();
    }
}

/// The threads of a launch. No size is zero.
#[derive(Clone, Debug, Hash)]
pub enum Geometry {
    /// One thread for each index, in groups that suit the device.
    Items(Vec<usize>),
    Groups {
        grid: Vec<usize>,
        threads: Vec<usize>,
    },
}

/// What a device wants of the groups for [`Geometry::Items`].
#[derive(Clone, Copy)]
pub struct Mapping {
    pub thread_groups: bool,
    pub units: usize,
}

#[derive(Clone, Hash)]
pub enum Binding {
    View(TensorBinding),
    /// A value that is read from a tensor with no axes.
    Loaded(TensorBinding),
    Constant(Vec<Scalar>),
}

/// A tensor, counted in scalars.
#[derive(Clone, Hash)]
pub struct TensorBinding {
    pub ty: Type,
    /// The scalars in an element.
    pub parts: usize,
    pub axes: Vec<(usize, usize)>,
    /// From the first scalar to the last.
    pub span: usize,
    /// In bytes.
    pub alignment: usize,
    pub readable: bool,
    pub writable: bool,
}

impl TensorBinding {
    fn declare(&self, builder: &Builder) -> Axes {
        let array = builder
            .array(Space::Argument { writable: self.writable }, stored_type(self.ty), self.span)
            .id();
        let base = builder.integer(Type::U64, 0).operand();
        let cells = (0..self.parts).map(|rank| Cell { ty: self.ty, array, base, rank }).collect();
        let strides = self.axes.iter().filter(|axis| axis.0 > 1).map(|axis| axis.1);
        let divisors = strides.chain([self.parts, self.alignment.min(16) / self.ty.bytes()]);
        let width = 1 << divisors.fold(0, |bits, divisor| bits | divisor).trailing_zeros();
        let first =
            Place { cells, inside: Operand::Constant(true.into()), width, readable: self.readable };
        Axes { first, axes: self.axes.clone(), in_elements: false, alignment: self.alignment }
    }
}

/// Builds a kernel. It takes an argument for each binding that is a tensor.
pub fn kernel(
    name: &str,
    geometry: &Geometry,
    bindings: &[Binding],
    mapping: Mapping,
    body: Body,
) -> Result<Kernel, Mistake> {
    let tiling = Tiling::new(geometry, mapping);
    let builder = Builder::new(name, tiling.groups() as u32, tiling.threads() as u32);
    let node = |binding: &Binding| match binding {
        Binding::View(tensor) => Node::View(tensor.declare(&builder)),
        Binding::Loaded(tensor) => Node::Values(
            tensor.declare(&builder).first.load(&builder).into_iter().map(Value::operand).collect(),
        ),
        Binding::Constant(scalars) => {
            Node::Values(scalars.iter().copied().map(Operand::Constant).collect())
        }
    };
    let arguments = bindings.iter().map(node).collect();
    let mut outcome = Ok(Vec::new());
    tiling.each(&builder, |position| outcome = trace(&builder, arguments, position, body));
    outcome.map(|_| builder.finish())
}

/// Adds a call of a function to a kernel that is being built.
pub fn inline<'b>(
    builder: &'b Builder,
    arguments: &[Vec<Value<'b>>],
    body: Body,
) -> Result<Vec<Value<'b>>, Mistake> {
    let node =
        |parts: &Vec<Value<'_>>| Node::Values(parts.iter().map(|part| part.operand()).collect());
    let result =
        trace(builder, arguments.iter().map(node).collect(), Node::Values(Vec::new()), body)?;
    Ok(result.into_iter().map(|operand| builder.value(operand)).collect())
}

fn trace(
    builder: &Builder,
    arguments: VecDeque<Node>,
    position: Node,
    body: Body,
) -> Result<Vec<Operand>, Mistake> {
    TRACER.set(Some(Tracer {
        builder: builder.clone(),
        nodes: Vec::new(),
        mistake: None,
        depth: 0,
    }));
    let mut inputs = Inputs { arguments, position, result: Vec::new() };
    body(&mut inputs);
    builder.set_site(None);
    TRACER.take().and_then(|tracer| tracer.mistake).map_or(Ok(inputs.result), Err)
}

/// How threads are laid over a launch.
enum Tiling<'g> {
    Explicit {
        grid: &'g [usize],
        threads: &'g [usize],
    },
    /// The items as a matrix whose rows run along the last axis. A group takes a tile of it, with a
    /// thread for each item on a GPU, and in two loops on a CPU.
    Tiles {
        extent: &'g [usize],
        size: [usize; 2],
        tile: [usize; 2],
        looped: bool,
    },
}

impl<'g> Tiling<'g> {
    fn new(geometry: &'g Geometry, mapping: Mapping) -> Self {
        let extent = match geometry {
            Geometry::Groups { grid, threads } => return Self::Explicit { grid, threads },
            Geometry::Items(extent) => extent,
        };
        let (total, columns) = (extent.iter().product::<usize>(), extent[extent.len() - 1]);
        let size = [total / columns, columns];
        // Small launches get small groups, so that every unit has several.
        let tile = if mapping.thread_groups {
            let threads = (total / (4 * mapping.units)).next_power_of_two().clamp(64, 256);
            // A tile of several rows lets a stencil's neighbours share the cache.
            let across =
                columns.next_power_of_two().min((threads / size[0].next_power_of_two()).max(64));
            [threads / across, across]
        } else {
            let items = (total / (16 * mapping.units)).clamp(1, 16_384);
            [(items / columns).max(1), items.min(columns)]
        };
        Self::Tiles { extent, size, tile, looped: !mapping.thread_groups }
    }

    fn groups(&self) -> usize {
        match *self {
            Self::Explicit { grid, .. } => grid.iter().product(),
            Self::Tiles { size, tile, .. } => size[0].div_ceil(tile[0]) * size[1].div_ceil(tile[1]),
        }
    }

    fn threads(&self) -> usize {
        match *self {
            Self::Explicit { threads, .. } => threads.iter().product(),
            Self::Tiles { tile, looped, .. } => {
                if looped {
                    1
                } else {
                    tile[0] * tile[1]
                }
            }
        }
    }

    fn each(&self, builder: &Builder, body: impl FnOnce(Node)) {
        let (extent, size, tile, looped) = match *self {
            Self::Explicit { grid, threads } => {
                return body(Node::Group(grid.to_vec(), threads.to_vec()));
            }
            Self::Tiles { extent, size, tile, looped } => (extent, size, tile, looped),
        };
        let group =
            unravel(builder.group_index(), &[0, 1].map(|axis| size[axis].div_ceil(tile[axis])));
        let corner = [0, 1].map(|axis| group[axis] * tile[axis]);
        let item = |[row, column]: [Value<'_>; 2]| {
            let row = builder.value(row.operand()).within((0, size[0] as i128 - 1));
            let mut index: Vec<_> =
                unravel(row, &extent[..extent.len() - 1]).into_iter().map(Value::operand).collect();
            index.push(column.within((0, size[1] as i128 - 1)).operand());
            body(Node::Values(index));
        };
        if looped {
            let [rows, columns] = [0, 1]
                .map(|axis| (size[axis].like(corner[axis]) - corner[axis]).at_most(tile[axis]));
            builder.repeat(rows, |down| {
                builder.repeat(columns, |across| item([corner[0] + down, corner[1] + across]))
            });
        } else {
            let thread = unravel(builder.thread_index(), &tile);
            let at = [corner[0] + thread[0], corner[1] + thread[1]];
            builder.when(at[0].lt(size[0]) & at[1].lt(size[1]), || item(at));
        }
    }
}
