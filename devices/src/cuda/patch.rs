//! Gives the nodes of an instantiated graph other parameters.
//!
//! Nodes are set one by one, and only those of the commands that changed. `cuGraphExecUpdate` would
//! need the whole graph captured again, pairs nodes by the order of their edges, and accepts a change
//! of cluster size that it does not carry out. Setting a node leaves its edges and launch attributes
//! as they are, so a command is patched only if it needs the same ones.

use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
};
use cudarc::driver::sys::CUlaunchAttributeID::{
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
};
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS, CUfunction, CUgraphEdgeData, CUgraphNode,
    CUgraphNodeType, CUkernelNodeAttrValue,
};
use kernweave_core::backend::{Action, Command, KernelLaunch};
use kernweave_core::provider::Result;

use super::capture::{Builder, Executable};
use super::commands::{Arguments, enqueue, launch_of, sizes_of};
use super::context::{Current, cu};

/// Changes to graphs. All are gathered before the first is made, so that giving up changes nothing.
pub(super) struct Patch<'a> {
    current: &'a Current<'a>,
    changes: Vec<(&'a Executable, CUgraphNode, Parameters)>,
    /// The parameters point into these two.
    arguments: Vec<Arguments<'a>>,
    /// Library calls are captured here, since only the library knows what it launches.
    scratch: Option<Builder<'a>>,
}

#[derive(Clone, Copy)]
enum Parameters {
    Kernel(CUDA_KERNEL_NODE_PARAMS),
    Memset(CUDA_MEMSET_NODE_PARAMS),
}

struct Node {
    handle: CUgraphNode,
    parameters: Parameters,
    /// It may start before the node ahead of it ends, so its kernel must wait on the device.
    starts_early: bool,
}

impl<'a> Patch<'a> {
    pub fn new(current: &'a Current<'a>) -> Self {
        Self { current, changes: Vec::new(), arguments: Vec::new(), scratch: None }
    }

    /// Has the nodes of the command `id` in `graph`, which now do `old`, do `new`. Returns whether
    /// they can. Both commands wait for the same others.
    ///
    /// # Safety
    /// Every address is valid for `new`, and the kernels that `graph` was captured with are loaded.
    pub unsafe fn replace(
        &mut self,
        graph: &'a Executable,
        id: usize,
        old: &Command,
        new: &'a Command,
    ) -> Result<bool> {
        let Some(nodes) = self.chain(&graph.ends.among(&[id]), &graph.ends.among(&old.after))
        else {
            return Ok(false);
        };
        let parameters = match (&old.action, &new.action) {
            (Action::Kernels(old), Action::Kernels(new)) => self.for_kernels(&nodes, old, new),
            // NCCL ties what its kernels use to the graph that captured them.
            (Action::Library { .. }, Action::Library { call, .. }) if !call.is_collective() => {
                // SAFETY: the caller's promise.
                unsafe { self.for_library(&nodes, new) }?
            }
            _ => None,
        };
        let Some(parameters) = parameters else { return Ok(false) };
        self.changes.extend(nodes.iter().zip(parameters).map(|(it, new)| (graph, it.handle, new)));
        Ok(true)
    }

    /// Launches that are already queued keep their parameters. After an error, some nodes have
    /// changed and others have not.
    pub fn apply(self) -> Result<()> {
        let (current, context) = (self.current, self.current.context.raw);
        self.changes.iter().try_for_each(|(graph, node, parameters)| {
            let (graph, node) = (graph.raw(), *node);
            // SAFETY: the node is of the graph that was instantiated, and the driver copies the arguments.
            unsafe {
                match parameters {
                    Parameters::Kernel(kernel) => {
                        cu!(current, cuGraphExecKernelNodeSetParams_v2(graph, node, kernel))
                    }
                    Parameters::Memset(memset) => {
                        cu!(current, cuGraphExecMemsetNodeSetParams(graph, node, memset, context))
                    }
                }
            }
        })
    }

    fn for_kernels(
        &mut self,
        nodes: &[Node],
        old: &[KernelLaunch],
        new: &'a [KernelLaunch],
    ) -> Option<Vec<Parameters>> {
        if nodes.len() != old.len() || nodes.len() != new.len() {
            return None;
        }
        let parameters = |((node, old), new): ((&Node, _), _)| {
            let (Parameters::Kernel(captured), launch) = (node.parameters, launch_of(new)) else {
                return None;
            };
            let mut arguments = Arguments::of(new);
            let parameters = launch.entry.node_parameters(sizes_of(new), arguments.list());
            self.arguments.push(arguments);
            let fits = launch.supports_pdl == launch_of(old).supports_pdl
                && self.have_one_cluster_size(captured.func, parameters.func);
            fits.then_some(Parameters::Kernel(parameters))
        };
        nodes.iter().zip(old).zip(new).map(parameters).collect()
    }

    /// # Safety
    /// Every address is valid for the command.
    unsafe fn for_library(
        &mut self,
        nodes: &[Node],
        command: &Command,
    ) -> Result<Option<Vec<Parameters>>> {
        let current = self.current;
        let scratch = self.scratch.take().map_or_else(|| Builder::new(current), Ok)?;
        let scratch = self.scratch.insert(scratch);
        let mut waiting = Vec::new();
        let ends = scratch.capture(scratch.root(), |capture| {
            capture.add(Vec::new(), |stream| {
                // SAFETY: the caller's promise.
                unsafe { enqueue(current, command, stream, false) }.map(|it| waiting = it)
            })
        });
        let new = self.chain(&ends.map_err(|error| command.origin.blame(error))?, &[]);
        let fit = |new: &Vec<Node>| {
            new.len() == nodes.len()
                && nodes.iter().zip(new).all(|(old, new)| self.fits(old, new, &waiting))
        };
        Ok(new.filter(fit).map(|new| new.iter().map(|node| node.parameters).collect()))
    }

    /// Whether a library's `new` node may take the place of its `old` one, given the kernels that are
    /// known to be `waiting` on the device.
    fn fits(&self, old: &Node, new: &Node, waiting: &[CUfunction]) -> bool {
        match (old.parameters, new.parameters) {
            (Parameters::Memset(_), Parameters::Memset(_)) => true,
            (Parameters::Kernel(a), Parameters::Kernel(b)) => {
                let is_same = (a.func, a.kern) == (b.func, b.kern);
                let is_in_order = !old.starts_early || waiting.contains(&b.func);
                (is_same || is_in_order && self.have_one_cluster_size(a.func, b.func))
                    && self.attributes(old.handle) == self.attributes(new.handle)
            }
            _ => false,
        }
    }

    /// The launch attributes that a kernel's results depend on, where the driver knows them.
    fn attributes(&self, node: CUgraphNode) -> [Option<[u32; 3]>; 3] {
        let names = [
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
        ];
        // SAFETY: the node is a live kernel's. Each of these values is up to three integers, and the
        // rest stays zero.
        names.map(|name| unsafe {
            let mut value: CUkernelNodeAttrValue = std::mem::zeroed();
            cu!(self.current, cuGraphKernelNodeGetAttribute(node, name, &mut value)).ok()?;
            Some([value.clusterDim.x, value.clusterDim.y, value.clusterDim.z])
        })
    }

    /// Compares what the kernels declare with `__cluster_dims__`.
    fn have_one_cluster_size(&self, a: CUfunction, b: CUfunction) -> bool {
        let axes = [
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ];
        let along = |axis, function: CUfunction| {
            let mut size = 0;
            // SAFETY: the function is loaded or null, and the out-pointer is to a local.
            unsafe { cu!(self.current, cuFuncGetAttribute(&mut size, axis, function)) }.ok()?;
            Some(size)
        };
        let agree = |axis| along(axis, a).is_some_and(|size| along(axis, b) == Some(size));
        (a == b && !a.is_null()) || axes.into_iter().all(agree)
    }

    /// The nodes of a command that `ends` so and follows the nodes `after`, first to last, if they
    /// are one line of kernels and memsets.
    fn chain(&self, ends: &[CUgraphNode], after: &[CUgraphNode]) -> Option<Vec<Node>> {
        let (mut chain, mut earlier) = (Vec::new(), ends.to_vec());
        while !earlier.iter().all(|node| after.contains(node)) {
            let [handle] = earlier[..] else { return None };
            // A longer list is cut short, and is then still seen to be neither one node nor `after`.
            let mut count = after.len() + 2;
            let plain = CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
            let mut edges = vec![plain; count];
            earlier.resize(count, std::ptr::null_mut());
            let (nodes, data) = (earlier.as_mut_ptr(), edges.as_mut_ptr());
            // SAFETY: the node is live, and both lists have room for `count`.
            unsafe {
                cu!(self.current, cuGraphNodeGetDependencies_v2(handle, nodes, data, &mut count))
            }
            .ok()?;
            earlier.truncate(count);
            let starts_early = edges.iter().take(count).any(|edge| *edge != plain);
            chain.push(Node { handle, parameters: self.parameters(handle)?, starts_early });
        }
        chain.reverse();
        Some(chain)
    }

    /// A kernel's arguments stay the node's.
    fn parameters(&self, node: CUgraphNode) -> Option<Parameters> {
        const KERNEL: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL as u32;
        const MEMSET: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET as u32;
        // A number, since a later driver may have kinds that the enum lacks.
        let (current, mut kind) = (self.current, u32::MAX);
        // SAFETY: the node is live, the out-pointers are to locals, and zeros are valid for them.
        unsafe {
            cu!(current, cuGraphNodeGetType(node, (&raw mut kind).cast())).ok()?;
            match kind {
                KERNEL => {
                    let mut kernel = std::mem::zeroed();
                    cu!(current, cuGraphKernelNodeGetParams_v2(node, &mut kernel)).ok()?;
                    Some(Parameters::Kernel(kernel))
                }
                MEMSET => {
                    let mut memset = std::mem::zeroed();
                    cu!(current, cuGraphMemsetNodeGetParams(node, &mut memset)).ok()?;
                    Some(Parameters::Memset(memset))
                }
                _ => None,
            }
        }
    }
}
