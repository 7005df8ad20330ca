//! The memory outside a plan's arena: its named inputs and outputs, and the buffers that it shares.

use std::collections::HashMap;
use std::sync::Arc;

use kernweave_provider::{DType, Error, ErrorKind, Result, TensorType};

use crate::backend::Address;
use crate::graph::{Role, StorageId};
use crate::planner::Ordered;
use crate::runtime::buffer::check_data;
use crate::{Buffer, Heap, unknown_name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

#[derive(Clone)]
struct Port {
    name: String,
    direction: Direction,
    storage: StorageId,
    ty: TensorType,
    alignment: usize,
    /// The plan's own buffer. An input has none until it is first written.
    own: Option<Buffer>,
}

pub(super) struct Ports {
    heap: Arc<Heap>,
    ports: Vec<Port>,
    /// What each storage now is. Only inputs that are not set yet are missing.
    buffers: HashMap<StorageId, Buffer>,
    /// The storages that a run writes.
    written: Vec<StorageId>,
    /// Some buffer is not the one that it was when this was last cleared.
    pub rebound: bool,
}

impl Ports {
    pub fn new(heap: &Arc<Heap>, graph: &Ordered) -> Result<Self> {
        let (mut ports, mut buffers, mut written) = (Vec::new(), HashMap::new(), Vec::new());
        for (id, storage) in graph.storages().iter().enumerate() {
            let zeroed = || Buffer::zeroed(heap, storage.ty.clone());
            let (name, direction, own) = match &storage.role {
                Role::Temporary | Role::Reshaped | Role::Expired | Role::Carried => continue,
                Role::Buffer { buffer, written: writes, .. } => {
                    buffers.insert(id, buffer.clone());
                    written.extend(writes.then_some(id));
                    continue;
                }
                Role::Input(name) => (name, Direction::In, None),
                Role::Scalar(name, value) => {
                    let buffer = zeroed()?;
                    buffer.store(None, value)?;
                    (name, Direction::In, Some(buffer))
                }
                Role::Output(name) => {
                    written.push(id);
                    (name, Direction::Out, Some(zeroed()?))
                }
            };
            buffers.extend(own.clone().map(|buffer| (id, buffer)));
            ports.push(Port {
                name: name.clone(),
                direction,
                storage: id,
                ty: storage.ty.clone(),
                alignment: storage.alignment,
                own,
            });
        }
        Ok(Self { heap: heap.clone(), ports, buffers, written, rebound: true })
    }

    /// New outputs, copies of the inputs that were written, and the same inputs that were bound.
    pub fn fork(&self) -> Result<Self> {
        let (mut ports, mut buffers) = (self.ports.clone(), self.buffers.clone());
        for port in &mut ports {
            let is_current = |own: &Buffer| own.identity() == buffers[&port.storage].identity();
            let is_output = port.direction == Direction::Out;
            let Some(old) = port.own.take().filter(|own| is_output || is_current(own)) else {
                continue;
            };
            let new = port.own.insert(Buffer::zeroed(&self.heap, port.ty.clone())?);
            if !is_output {
                new.region(..).copy(old.region(..))?;
            }
            buffers.insert(port.storage, new.clone());
        }
        let (heap, written) = (self.heap.clone(), self.written.clone());
        Ok(Self { heap, ports, buffers, written, rebound: true })
    }

    pub fn write(&mut self, name: &str, dtype: Option<DType>, bytes: &[u8]) -> Result<()> {
        let index = self.find(name, Some(Direction::In))?;
        let port = &mut self.ports[index];
        check_data(&port.ty, dtype, bytes)?;
        let own =
            port.own.clone().map_or_else(|| Buffer::zeroed(&self.heap, port.ty.clone()), Ok)?;
        port.own.insert(own.clone()).store(dtype, bytes)?;
        self.attach(index, own);
        Ok(())
    }

    /// Returns whether an output has moved.
    pub fn bind(&mut self, name: &str, buffer: &Buffer) -> Result<bool> {
        let index = self.find(name, None)?;
        let port = &self.ports[index];
        buffer.check_device(&self.heap.backend)?;
        if buffer.tensor_type() != &port.ty {
            let kind =
                if buffer.dtype() == port.ty.dtype() { ErrorKind::Shape } else { ErrorKind::Type };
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
        Ok(self.attach(index, buffer.clone()) && is_output)
    }

    /// The inputs that are set, by name.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Buffer)> {
        let inputs = self.ports.iter().filter(|port| port.direction == Direction::In);
        inputs.filter_map(|port| Some((&*port.name, self.buffers.get(&port.storage)?)))
    }

    pub fn output(&self, name: &str) -> Result<&Buffer> {
        Ok(&self.buffers[&self.ports[self.find(name, Some(Direction::Out))?].storage])
    }

    /// Those of the inputs that are set, or of the outputs.
    pub fn buffers(&self, direction: Direction) -> impl Iterator<Item = &Buffer> {
        let ports = self.ports.iter().filter(move |port| port.direction == direction);
        ports.filter_map(|port| self.buffers.get(&port.storage))
    }

    /// The size of all that a run touches here.
    pub fn bytes(&self) -> usize {
        let size = |buffer: &Buffer| (buffer.identity(), buffer.len() * buffer.dtype().size());
        self.buffers.values().map(size).collect::<HashMap<_, _>>().values().sum()
    }

    /// All that a run touches here.
    pub fn all(&self) -> Vec<Buffer> {
        self.buffers.values().cloned().collect()
    }

    pub fn written(&self) -> impl Iterator<Item = &Buffer> {
        self.written.iter().map(|storage| &self.buffers[storage])
    }

    pub fn address(&self, storage: StorageId) -> Address {
        self.buffers[&storage].address()
    }

    /// The address of every input and output, if all are set and nothing written is there twice.
    /// Checking here, and not in `bind`, lets two ports exchange their buffers.
    pub fn addresses(&self) -> Result<Vec<Address>> {
        if let Some(unset) =
            self.ports.iter().find(|port| !self.buffers.contains_key(&port.storage))
        {
            return Err(Error::new(
                ErrorKind::NotReady,
                format!("the input `{}` is not set", unset.name),
            )
            .with_help("`write` or `bind` it before running"));
        }
        if let Some([writer, other]) = self.clash().map(|ids| ids.map(|id| self.describe(id))) {
            let problem = format!("{writer} is written, and is the same memory as {other}");
            return Err(Error::new(ErrorKind::Access, problem).with_help(
                "bind separate buffers; to work in place, use `graph.buffer` and `assign`",
            ));
        }
        Ok(self.ports.iter().map(|port| self.address(port.storage)).collect())
    }

    /// A storage that is written, and another that shares memory with it.
    fn clash(&self) -> Option<[StorageId; 2]> {
        let writers: HashMap<_, _> =
            self.written.iter().map(|id| (self.buffers[id].identity(), *id)).collect();
        let any_writer_is_imported = self.written().any(Buffer::is_imported);
        self.buffers.iter().find_map(|(&storage, buffer)| {
            let is_other = |writer: &&StorageId| **writer != storage;
            // Only imported memory can overlap a buffer without being it.
            let writer = match any_writer_is_imported || buffer.is_imported() {
                true => self
                    .written
                    .iter()
                    .filter(is_other)
                    .find(|&id| self.buffers[id].overlaps(buffer)),
                false => writers.get(&buffer.identity()).filter(is_other),
            };
            writer.map(|&writer| [writer, storage])
        })
    }

    /// Returns whether the port had another buffer.
    fn attach(&mut self, port: usize, buffer: Buffer) -> bool {
        let identity = buffer.identity();
        let old = self.buffers.insert(self.ports[port].storage, buffer);
        let changed = old.is_none_or(|old| old.identity() != identity);
        self.rebound |= changed;
        changed
    }

    fn find(&self, name: &str, direction: Option<Direction>) -> Result<usize> {
        let fits = |port: &Port| direction.is_none_or(|direction| port.direction == direction);
        self.ports.iter().position(|port| fits(port) && port.name == name).ok_or_else(|| {
            let kind = match direction {
                Some(Direction::In) => "input",
                Some(Direction::Out) => "output",
                None => "input or output",
            };
            unknown_name(
                kind,
                name,
                self.ports.iter().filter(|port| fits(port)).map(|port| &*port.name),
            )
        })
    }

    fn describe(&self, storage: StorageId) -> String {
        let port = self.ports.iter().find(|port| port.storage == storage);
        port.map_or("a buffer of the graph".to_owned(), |port| format!("`{}`", port.name))
    }
}
