//! The memory outside a plan's arena: its named inputs and outputs, and the buffers that it shares.

use std::collections::HashMap;
use std::sync::Arc;

use kernweave_provider::{DType, Error, ErrorKind, Result, TensorType};

use super::free::{Given, Sizes};
use crate::backend::Address;
use crate::graph::{Role, Storage, StorageId};
use crate::runtime::buffer::check_data;
use crate::size::checked_bytes;
use crate::{Buffer, Heap, unknown_name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

#[derive(Clone)]
pub(super) struct Port {
    pub name: String,
    pub direction: Direction,
    storage: StorageId,
    pub ty: TensorType,
    alignment: usize,
    /// A scalar's first value.
    initial: Option<Vec<u8>>,
}

/// What a graph of exact sizes takes and gives.
#[derive(Clone, Default)]
pub(super) struct Interface {
    pub ports: Vec<Port>,
    shared: Vec<(StorageId, Buffer)>,
    /// The storages that a run writes.
    written: Vec<StorageId>,
}

impl Interface {
    pub fn of(storages: &[Storage]) -> Self {
        let mut interface = Self::default();
        for (id, Storage { role, ty, alignment, .. }) in storages.iter().enumerate() {
            let (name, direction, initial) = match role {
                Role::Temporary | Role::Reshaped | Role::Expired | Role::Carried => continue,
                Role::Buffer { buffer, written, .. } => {
                    interface.shared.push((id, buffer.clone()));
                    interface.written.extend(written.then_some(id));
                    continue;
                }
                Role::Input(name) => (name, Direction::In, None),
                Role::Scalar(name, value) => (name, Direction::In, Some(value.clone())),
                Role::Output(name) => (name, Direction::Out, None),
            };
            interface.written.extend((direction == Direction::Out).then_some(id));
            let (name, ty, alignment) = (name.clone(), ty.clone(), *alignment);
            interface.ports.push(Port { name, direction, storage: id, ty, alignment, initial });
        }
        interface
    }

    /// Puts the ports in the order that they have at `other` sizes.
    pub fn order_like(&mut self, other: &Self) -> Result<()> {
        fn kind(port: &Port) -> (&str, Direction, DType) {
            (&port.name, port.direction, port.ty.dtype())
        }
        let positions = |ports: &[Port]| -> HashMap<String, usize> {
            ports.iter().map(|port| port.name.clone()).zip(0..).collect()
        };
        if self.ports.iter().map(kind).ne(other.ports.iter().map(kind)) {
            let positions = positions(&other.ports);
            self.ports.sort_by_key(|port| positions.get(&port.name).copied().unwrap_or(usize::MAX));
        }
        if self.ports.iter().map(kind).eq(other.ports.iter().map(kind)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Name, "the graph's inputs and outputs change with its sizes")
            .with_help("give it the same names and types at every size"))
    }
}

/// Where sizes are free, a port has a prefix of this.
#[derive(Clone)]
struct OwnMemory {
    largest: TensorType,
    /// An input has none until it is first written.
    buffer: Option<Buffer>,
}

impl OwnMemory {
    fn for_type(largest: &TensorType) -> Self {
        Self { largest: largest.clone(), buffer: None }
    }

    /// Its start, as a `ty`.
    fn prefix(&mut self, heap: &Arc<Heap>, ty: &TensorType) -> Result<Buffer> {
        // A port need not be at its largest where the sizes are.
        if checked_bytes(ty)? > checked_bytes(&self.largest)? {
            *self = Self::for_type(ty);
        }
        let new = || Buffer::zeroed(heap, self.largest.clone());
        let whole = self.buffer.clone().map_or_else(new, Ok)?;
        self.buffer.insert(whole).prefix(ty)
    }
}

pub(super) struct Ports {
    heap: Arc<Heap>,
    interface: Arc<Interface>,
    /// By port.
    own: Vec<OwnMemory>,
    /// What each storage now is. Only inputs that are not set yet are missing.
    buffers: HashMap<StorageId, Buffer>,
    /// By port: whether the user has written or bound it. Until then a scalar has its graph's value.
    is_given: Vec<bool>,
    /// Some buffer or size is not the one that it was when this was last cleared.
    pub rebound: bool,
}

impl Ports {
    pub fn new(heap: &Arc<Heap>, interface: &Arc<Interface>) -> Result<Self> {
        let own = interface.ports.iter().map(|port| OwnMemory::for_type(&port.ty)).collect();
        let mut ports = Self::unset(heap, interface, own);
        for (index, port) in interface.ports.iter().enumerate() {
            if port.direction == Direction::Out || port.initial.is_some() {
                let own = ports.own_as(index, &port.ty)?;
                port.initial.iter().try_for_each(|value| own.store(None, value))?;
                ports.attach(index, own);
            }
        }
        Ok(ports)
    }

    fn unset(heap: &Arc<Heap>, interface: &Arc<Interface>, own: Vec<OwnMemory>) -> Self {
        let buffers = interface.shared.iter().cloned().collect();
        let (heap, interface, is_given) = (heap.clone(), interface.clone(), vec![false; own.len()]);
        Self { heap, interface, own, buffers, is_given, rebound: true }
    }

    /// New outputs, copies of the inputs that were written, and the same inputs that were bound.
    pub fn fork(&self) -> Result<Self> {
        let own = self.own.iter().map(|own| OwnMemory::for_type(&own.largest)).collect();
        let mut fork = Self::unset(&self.heap, &self.interface, own);
        fork.is_given.clone_from(&self.is_given);
        for (index, port) in self.interface.ports.iter().enumerate() {
            let buffer = match self.buffers.get(&port.storage) {
                _ if port.direction == Direction::Out => fork.own_as(index, &port.ty)?,
                Some(written) if self.is_own(index) => {
                    let copy = fork.own_as(index, written.tensor_type())?;
                    copy.region(..).copy(written.region(..)).map(|()| copy)?
                }
                Some(bound) => bound.clone(),
                None => continue,
            };
            fork.attach(index, buffer);
        }
        Ok(fork)
    }

    /// Changes to the `interface` at other sizes. What the user has given stays as it is.
    pub fn resize(&mut self, interface: &Arc<Interface>) -> Result<()> {
        let mut resized = Self::unset(&self.heap, interface, self.own.clone());
        resized.is_given.clone_from(&self.is_given);
        for (index, (old, new)) in self.interface.ports.iter().zip(&interface.ports).enumerate() {
            let buffer = match self.buffers.get(&old.storage) {
                _ if old.direction == Direction::Out && self.is_own(index) => {
                    resized.own_as(index, &new.ty)?
                }
                Some(given) => given.clone(),
                None => continue,
            };
            if new.initial != old.initial && !self.is_given[index] {
                new.initial.iter().try_for_each(|value| buffer.store(None, value))?;
            }
            resized.attach(index, buffer);
        }
        *self = resized;
        Ok(())
    }

    pub fn port(&self, index: usize) -> &Port {
        &self.interface.ports[index]
    }

    /// Gives an input `bytes` that fill a `ty`.
    pub fn write(
        &mut self,
        index: usize,
        ty: &TensorType,
        dtype: Option<DType>,
        bytes: &[u8],
    ) -> Result<()> {
        check_data(ty, dtype, bytes)?;
        let own = self.own_as(index, ty)?;
        own.store(dtype, bytes)?;
        self.is_given[index] = true;
        self.attach(index, own);
        Ok(())
    }

    /// Returns whether an output has moved. Unless the buffer `is_final`, its shape is checked later.
    pub fn bind(&mut self, index: usize, buffer: &Buffer, is_final: bool) -> Result<bool> {
        let port @ Port { name, .. } = self.port(index);
        buffer.check_device(&self.heap.backend)?;
        let has_its_type = buffer.dtype() == port.ty.dtype();
        if !has_its_type || is_final && buffer.shape() != port.ty.shape() {
            let kind = if has_its_type { ErrorKind::Shape } else { ErrorKind::Type };
            let problem =
                format!("`{name}` is {}, and the buffer is {}", port.ty, buffer.tensor_type());
            return Err(
                Error::new(kind, problem).with_help("bind a buffer of the same type and shape")
            );
        }
        let is_output = port.direction == Direction::Out;
        if let (given, needed) = (buffer.alignment(), port.alignment)
            && given < needed
        {
            let problem =
                format!("`{name}` is aligned to {needed} bytes, and the buffer to {given}");
            return Err(Error::new(ErrorKind::Access, problem).with_help(match is_output {
                true => "`assign` the result to `graph.buffer(&buffer)` instead",
                false => "declare the input with `graph.input_strided`",
            }));
        }
        self.is_given[index] = true;
        Ok(self.attach(index, buffer.clone()) && is_output)
    }

    /// The inputs that are set, each with its position and its name.
    pub fn given(&self) -> Vec<(usize, &str, Given<'_>)> {
        let inputs = self.set(Direction::In);
        inputs
            .map(|(index, port, buffer)| (index, &*port.name, self.known_of(index, buffer)))
            .collect()
    }

    /// Fails unless what the inputs or the outputs have been given fits these `sizes`.
    pub fn check_shapes(&self, direction: Direction, sizes: &Sizes) -> Result<()> {
        for (index, Port { name, ty, .. }, buffer) in self.set(direction) {
            let given = match self.known_of(index, buffer) {
                Given::Len(len) if len != ty.shape().iter().product::<usize>() => {
                    format!("its data has {len} elements")
                }
                Given::Shape(shape) if shape != ty.shape() => format!("its buffer is {shape:?}"),
                _ => continue,
            };
            let problem = format!("`{name}` is {ty} at {sizes}, and {given}");
            return Err(Error::new(ErrorKind::Shape, problem)
                .with_help("give the inputs, the bound outputs and `set_size` the same sizes"));
        }
        Ok(())
    }

    pub fn check_set(&self) -> Result<()> {
        let unset = self.interface.ports.iter().find(|it| !self.buffers.contains_key(&it.storage));
        unset.map_or(Ok(()), |port| {
            Err(Error::new(ErrorKind::NotReady, format!("the input `{}` is not set", port.name))
                .with_help("`write` or `bind` it before running"))
        })
    }

    fn known_of<'b>(&self, index: usize, buffer: &'b Buffer) -> Given<'b> {
        if self.is_own(index) { Given::Len(buffer.len()) } else { Given::Shape(buffer.shape()) }
    }

    fn set(&self, direction: Direction) -> impl Iterator<Item = (usize, &Port, &Buffer)> {
        let ports =
            self.interface.ports.iter().enumerate().filter(move |it| it.1.direction == direction);
        ports.filter_map(|(index, port)| Some((index, port, self.buffers.get(&port.storage)?)))
    }

    fn is_own(&self, index: usize) -> bool {
        let both = self.own[index].buffer.as_ref().zip(self.buffers.get(&self.port(index).storage));
        both.is_some_and(|(own, current)| own.allocation() == current.allocation())
    }

    fn own_as(&mut self, index: usize, ty: &TensorType) -> Result<Buffer> {
        self.own[index].prefix(&self.heap, ty)
    }

    pub fn output(&self, name: &str) -> Result<&Buffer> {
        Ok(&self.buffers[&self.port(self.find(name, Some(Direction::Out))?).storage])
    }

    /// Those of the inputs that are set, or of the outputs.
    pub fn buffers(&self, direction: Direction) -> impl Iterator<Item = &Buffer> {
        self.set(direction).map(|(.., buffer)| buffer)
    }

    /// The size of all that a run touches here.
    pub fn bytes(&self) -> usize {
        let size = |buffer: &Buffer| (buffer.allocation(), buffer.len() * buffer.dtype().size());
        self.buffers.values().map(size).collect::<HashMap<_, _>>().values().sum()
    }

    /// All that a run touches here.
    pub fn all(&self) -> Vec<Buffer> {
        self.buffers.values().cloned().collect()
    }

    pub fn written(&self) -> impl Iterator<Item = &Buffer> {
        self.interface.written.iter().map(|storage| &self.buffers[storage])
    }

    pub fn address(&self, storage: StorageId) -> Address {
        self.buffers[&storage].address()
    }

    /// The address of every input and output, if all are set and nothing written is there twice.
    /// Checking here, and not in `bind`, lets two ports exchange their buffers.
    pub fn addresses(&self) -> Result<Vec<Address>> {
        self.check_set()?;
        if let Some([writer, other]) = self.clash().map(|ids| ids.map(|id| self.describe(id))) {
            let problem = format!("{writer} is written, and is the same memory as {other}");
            return Err(Error::new(ErrorKind::Access, problem).with_help(
                "bind separate buffers; to work in place, use `graph.buffer` and `assign`",
            ));
        }
        Ok(self.interface.ports.iter().map(|port| self.address(port.storage)).collect())
    }

    /// A storage that is written, and another that shares memory with it.
    fn clash(&self) -> Option<[StorageId; 2]> {
        let writers: HashMap<_, _> =
            self.interface.written.iter().map(|id| (self.buffers[id].allocation(), *id)).collect();
        let any_writer_is_imported = self.written().any(Buffer::is_imported);
        self.buffers.iter().find_map(|(&storage, buffer)| {
            let is_other = |writer: &&StorageId| **writer != storage;
            // Only imported memory can overlap a buffer without being it.
            let writer = match any_writer_is_imported || buffer.is_imported() {
                true => self
                    .interface
                    .written
                    .iter()
                    .filter(is_other)
                    .find(|&id| self.buffers[id].overlaps(buffer)),
                false => writers.get(&buffer.allocation()).filter(is_other),
            };
            writer.map(|&writer| [writer, storage])
        })
    }

    /// Returns whether the port had another buffer.
    fn attach(&mut self, port: usize, buffer: Buffer) -> bool {
        let old = self.buffers.insert(self.port(port).storage, buffer.clone());
        let changed = old.is_none_or(|old| {
            old.allocation() != buffer.allocation() || old.shape() != buffer.shape()
        });
        self.rebound |= changed;
        changed
    }

    pub fn find(&self, name: &str, direction: Option<Direction>) -> Result<usize> {
        let fits = |port: &Port| direction.is_none_or(|direction| port.direction == direction);
        self.interface.ports.iter().position(|port| fits(port) && port.name == name).ok_or_else(
            || {
                let kind = match direction {
                    Some(Direction::In) => "input",
                    Some(Direction::Out) => "output",
                    None => "input or output",
                };
                unknown_name(
                    kind,
                    name,
                    self.interface.ports.iter().filter(|port| fits(port)).map(|port| &*port.name),
                )
            },
        )
    }

    fn describe(&self, storage: StorageId) -> String {
        let port = self.interface.ports.iter().find(|port| port.storage == storage);
        port.map_or("a buffer of the graph".to_owned(), |port| format!("`{}`", port.name))
    }
}
