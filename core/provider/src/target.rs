use crate::Version;

/// A family of devices that run the same kind of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processor. Pointers are host pointers, and a call has finished when it returns.
    Cpu,
    /// An NVIDIA GPU. Pointers are device pointers, and work goes on a `CUstream`.
    Cuda,
    /// The checking interpreter. Pointers and calls are as on the CPU.
    Check,
    /// An OpenCL device. Its buffers are no pointers, so only the JIT serves it.
    OpenCl,
    /// An Apple GPU. Pointers are for the host's services alone to resolve, and work goes through them.
    Metal,
}

/// What a plan is compiled for: the kind of device, and the arithmetic that the user allows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    kind: DeviceKind,
    architecture: Version,
    hardware: Version,
    units: usize,
    tf32: bool,
    fast_math: bool,
    repeatable: bool,
    has_free_sizes: bool,
}

impl Target {
    /// A target with strict arithmetic.
    pub fn new(kind: DeviceKind, architecture: Version) -> Self {
        Self {
            kind,
            architecture,
            hardware: architecture,
            units: 1,
            tf32: false,
            fast_math: false,
            repeatable: false,
            has_free_sizes: false,
        }
    }

    /// Sets the compute capability of the GPU that runs the plan, where that is newer.
    pub fn with_hardware(self, hardware: Version) -> Self {
        Self { hardware, ..self }
    }

    /// Sets the number of multiprocessors.
    pub fn with_units(self, units: usize) -> Self {
        Self { units: units.max(1), ..self }
    }

    /// Allows or forbids TF32.
    pub fn with_tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Allows or forbids approximate functions.
    pub fn with_fast_math(self, fast_math: bool) -> Self {
        Self { fast_math, ..self }
    }

    /// Demands the same bits from every run, or does not.
    pub fn with_repeatable(self, repeatable: bool) -> Self {
        Self { repeatable, ..self }
    }

    /// Says whether the plan's sizes change at run time.
    pub fn with_free_sizes(self, has_free_sizes: bool) -> Self {
        Self { has_free_sizes, ..self }
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The compute capability whose features the plan may use on CUDA, and 0.0 elsewhere.
    pub fn architecture(&self) -> Version {
        self.architecture
    }

    /// That of the GPU which runs the plan, and for which a library picks its own kernels. It is the
    /// [`architecture`](Self::architecture), unless the plan is held to an older one.
    pub fn hardware(&self) -> Version {
        self.hardware
    }

    /// The multiprocessors on CUDA, and 1 elsewhere.
    pub fn units(&self) -> usize {
        self.units
    }

    /// Whether an `f32` matrix product may round its operands to TF32.
    pub fn tf32(&self) -> bool {
        self.tf32
    }

    /// Whether functions such as `tanh` may be less accurate than their type.
    pub fn fast_math(&self) -> bool {
        self.fast_math
    }

    /// Whether every run must give the same bits, which rules out float atomics.
    pub fn repeatable(&self) -> bool {
        self.repeatable
    }

    /// Whether the same graph will come again at other sizes, each with exact shapes. A candidate
    /// then serves only if its source stays the same, so it should take sizes as arguments.
    pub fn has_free_sizes(&self) -> bool {
        self.has_free_sizes
    }
}
