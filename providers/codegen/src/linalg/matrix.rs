//! A thread's own matrix, and arithmetic that is the same for real and complex elements.

use std::ops::{Add, Div, Mul, Sub};

use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::DType;
use kernweave_jit::build::{Builder, Complex, IntoValue, Memory, Value};
use kernweave_jit::ir::{Function, Space, Type};

use crate::addressing::{Argument, Run};

#[derive(Clone, Copy)]
pub(super) struct Element<'b> {
    pub re: Value<'b>,
    im: Option<Value<'b>>,
}

impl<'b> From<Value<'b>> for Element<'b> {
    fn from(re: Value<'b>) -> Self {
        Self { re, im: None }
    }
}

impl<'b> From<Complex<'b>> for Element<'b> {
    fn from(Complex { re, im }: Complex<'b>) -> Self {
        Self { re, im: Some(im) }
    }
}

impl<'b> Element<'b> {
    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    pub fn abs(self) -> Value<'b> {
        self.im.map_or_else(|| self.re.abs(), |im| self.re.call(Function::Hypot, &[im]))
    }

    /// What LAPACK chooses pivots by.
    pub fn abs_of_parts(self) -> Value<'b> {
        self.im.into_iter().fold(self.re.abs(), |sum, im| sum + im.abs())
    }

    pub fn norm_sqr(self) -> Value<'b> {
        self.im.into_iter().fold(self.re * self.re, |sum, im| sum + im * im)
    }

    /// It over its size, or one where that is too small to divide by.
    pub fn sign(self) -> Self {
        let size = self.abs();
        let is_usable = size.ge(f64::from(f32::MIN_POSITIVE));
        let im = self.im.map(|im| is_usable.select(im / size, 0.0));
        Self { re: is_usable.select(self.re / size, 1.0), im }
    }

    fn complex(self) -> Complex<'b> {
        Complex { re: self.re, im: self.im.unwrap_or_else(|| 0.like(self.re)) }
    }

    fn each_part(self, function: impl Fn(Value<'b>) -> Value<'b>) -> Self {
        Self { re: function(self.re), im: self.im.map(function) }
    }
}

impl Add for Element<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im.into_iter().chain(other.im).reduce(Add::add) }
    }
}

impl Sub for Element<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.each_part(|part| -part))
    }
}

impl<'b, T: Into<Element<'b>>> Mul<T> for Element<'b> {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        match other.into() {
            Self { re, im: None } => self.each_part(|part| part * re),
            other => (self.complex() * other.complex()).into(),
        }
    }
}

impl<'b, T: Into<Element<'b>>> Div<T> for Element<'b> {
    type Output = Self;

    fn div(self, other: T) -> Self {
        match other.into() {
            Self { re, im: None } => self.each_part(|part| part / re),
            other => (self.complex() / other.complex()).into(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Loops<'b> {
    pub builder: &'b Builder,
    /// Every index then becomes a constant, so that the matrices lie in registers.
    pub unrolls: bool,
}

impl<'b> Loops<'b> {
    pub fn index(self, at: impl IntoValue<'b>) -> Value<'b> {
        at.like(self.builder.integer(Type::U32, 0))
    }

    /// Runs `body` for each index from `first`, which is at most `end`, up to `end`.
    pub fn each(self, first: impl IntoValue<'b>, end: usize, body: impl FnOnce(Value<'b>)) {
        let (builder, first, last) = (self.builder, self.index(first), self.index(end));
        if self.unrolls {
            builder.repeat_unrolled(last, |at| builder.when(at.ge(first), || body(at)));
        } else {
            builder.repeat((last - first).within((0, end as i128)), |nth| body(first + nth));
        }
    }

    /// Runs `body` for each two indices below `end`, the lesser first.
    pub fn each_pair(self, end: usize, body: impl FnOnce(Value<'b>, Value<'b>)) {
        self.each(0, end, |p| self.each(p + 1, end, |q| body(p, q)));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix<'b> {
    pub loops: Loops<'b>,
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    strides: [usize; 2],
    memory: Memory<'b>,
}

impl<'b> Matrix<'b> {
    /// The `nth` matrix of this shape in an argument.
    pub fn load(loops: Loops<'b>, from: Argument<'b>, shape: [usize; 2], nth: Value<'b>) -> Self {
        let matrix = Self::new(loops, from.operand.dtype, shape);
        for (at, part) in from.load(matrix.run(nth)).into_iter().flat_map(Lane::parts).enumerate() {
            matrix.memory.store(loops.index(at), &[part]);
        }
        matrix
    }

    pub fn store(self, to: Argument<'b>, nth: Value<'b>) {
        let (run, parts) = (self.run(nth), self.dtype.parts());
        let all =
            Vec::from_iter((0..run.count * parts).map(|at| self.memory.load(self.loops.index(at))));
        to.store(run, &Vec::from_iter(all.chunks(parts).map(Lane::from_parts)));
    }

    /// Another matrix, with ones on its diagonal and zeros elsewhere.
    pub fn identity(self, dtype: DType, shape: [usize; 2]) -> Self {
        let new = Self::new(self.loops, dtype, shape);
        self.loops.each(0, new.columns, |column| {
            self.loops.each(0, new.rows, |row| new.set(row, column, row.eq(column).cast(new.ty())));
        });
        new
    }

    /// Another matrix of one column, which is yet to be written.
    pub fn list(self, dtype: DType, len: usize) -> Self {
        Self::new(self.loops, dtype, [len, 1])
    }

    /// A routine's `info`.
    pub fn info(self, failed: Value<'b>) -> Self {
        let info = self.list(DType::I32, 1);
        info.set(0, 0, failed.cast(Type::I32));
        info
    }

    /// The same elements.
    pub fn transposed(self) -> Self {
        let [down, across] = self.strides;
        Self { rows: self.columns, columns: self.rows, strides: [across, down], ..self }
    }

    /// That of an element, or of each of its parts.
    pub fn ty(self) -> Type {
        self.memory.ty()
    }

    pub fn get(self, row: impl IntoValue<'b>, column: impl IntoValue<'b>) -> Element<'b> {
        let at = self.position(row, column);
        let im = self.dtype.is_complex().then(|| self.memory.load(at + 1));
        Element { re: self.memory.load(at), im }
    }

    pub fn set(
        self,
        row: impl IntoValue<'b>,
        column: impl IntoValue<'b>,
        to: impl Into<Element<'b>>,
    ) {
        let (at, to) = (self.position(row, column), to.into());
        self.memory.store(at, &[to.re]);
        if self.dtype.is_complex() {
            self.memory.store(at + 1, &[to.complex().im]);
        }
    }

    /// The sum of a `term` for each row from the `first` on.
    pub fn sum_down(
        self,
        first: impl IntoValue<'b>,
        term: impl FnOnce(Value<'b>) -> Element<'b>,
    ) -> Element<'b> {
        let builder = self.loops.builder;
        let [re, im] = [(); 2].map(|()| builder.variable(builder.float(self.ty(), 0.0)));
        let mut is_complex = false;
        self.loops.each(first, self.rows, |row| {
            let term = term(row);
            re.set(re.get() + term.re);
            is_complex = term.im.inspect(|&part| im.set(im.get() + part)).is_some();
        });
        Element { re: re.get(), im: is_complex.then(|| im.get()) }
    }

    pub fn swap_rows(self, p: Value<'b>, q: Value<'b>) {
        self.loops.each(0, self.columns, |column| {
            let [x, y] = [p, q].map(|row| self.get(row, column));
            self.set(p, column, y);
            self.set(q, column, x);
        });
    }

    fn new(loops: Loops<'b>, dtype: DType, [rows, columns]: [usize; 2]) -> Self {
        let len = rows * columns * dtype.parts();
        let memory = loops.builder.array(Space::Private, ir_type(dtype), len);
        Self { loops, dtype, rows, columns, strides: [1, rows], memory }
    }

    fn position(self, row: impl IntoValue<'b>, column: impl IntoValue<'b>) -> Value<'b> {
        let ([down, across], loops) = (self.strides, self.loops);
        (loops.index(row) * down + loops.index(column) * across) * self.dtype.parts()
    }

    fn run(self, nth: Value<'b>) -> Run<'b> {
        let count = self.rows * self.columns;
        Run { start: nth * count, stride: 1, count, multiple: count }
    }
}
