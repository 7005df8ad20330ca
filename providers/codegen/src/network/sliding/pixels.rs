//! The input under one panel of a thread's windows. Each pixel is loaded once, when it is first needed.

use std::collections::HashMap;

use kernweave_core::ops::ir_type;
use kernweave_core::provider::network::Window;
use kernweave_jit::build::Value;
use kernweave_jit::ir::Type;

use crate::addressing::{Argument, Run, common_multiple};
use crate::network::line_multiple;

pub(super) struct Pixels<'b> {
    input: Argument<'b>,
    pad: [usize; 2],
    /// The first pixel's place in the padded image, and its position as if there were no padding.
    corner: [Value<'b>; 2],
    start: Value<'b>,
    /// An access takes `width` elements along this axis: the channels, or across.
    axis: usize,
    width: usize,
    loaded: HashMap<[isize; 4], Vec<Value<'b>>>,
}

impl<'b> Pixels<'b> {
    /// `corner` is indexed NCHW in the padded images. Its channel and its column are known `multiples`.
    pub fn new(
        input: Argument<'b>,
        window: &Window,
        corner: [Value<'b>; 4],
        multiples: [usize; 2],
    ) -> Self {
        let (operand, layout) = (input.operand, &input.operand.layout);
        let (shape, strides) = (layout.shape(), layout.strides());
        let (axis, multiple) =
            if strides[1] == 1 && shape[1] > 1 { (1, multiples[0]) } else { (3, multiples[1]) };
        // An access is then all image or all padding.
        let most = common_multiple([multiple, shape[axis]]);
        let width = operand.access_width(strides[axis], most, line_multiple(operand, axis, most));
        // In 64 bits, a compiler can leave each access's distance from here to the instruction.
        let along = |axis: usize| corner[axis].cast(Type::U64) * strides[axis];
        let (start, corner) = (along(0) + along(1) + along(2) + along(3), [corner[2], corner[3]]);
        Self { input, pad: window.pad, corner, start, axis, width, loaded: HashMap::new() }
    }

    /// The element so many channels, rows and columns from the corner, or zero in the padding.
    pub fn get(&mut self, [channel, y, x]: [usize; 3]) -> Value<'b> {
        let mut at = [0, channel, y, x].map(|it| it as isize);
        at[2..].iter_mut().zip(self.pad).for_each(|(at, pad)| *at -= pad as isize);
        let lane = at[self.axis].rem_euclid(self.width as isize);
        at[self.axis] -= lane;
        if !self.loaded.contains_key(&at) {
            self.loaded.insert(at, self.load(at));
        }
        self.loaded[&at][lane as usize]
    }

    fn load(&self, at: [isize; 4]) -> Vec<Value<'b>> {
        let operand = self.input.operand;
        let (shape, strides) = (operand.layout.shape(), operand.layout.strides());
        let [down, across] = [2, 3].map(|axis| {
            let [first, end] = [0, shape[axis] as isize].map(|it| (it - at[axis]).max(0) as usize);
            self.corner[axis - 2].ge(first) & self.corner[axis - 2].lt(end)
        });
        let distance: isize = at.iter().zip(strides).map(|(at, &step)| at * step as isize).sum();
        let start = match distance.unsigned_abs() {
            ahead if distance >= 0 => self.start + ahead,
            behind => self.start - behind,
        };
        let run = Run { start, stride: 1, count: self.width, multiple: self.width };
        let (wide, present) = (operand.dtype.computed_in(), down & across);
        if operand.dtype.size() == 2 && self.width > 1 {
            return self.pairs_if(present, run).map(|it| it.cast(ir_type(wide))).collect();
        }
        self.input
            .load_if(present, run)
            .into_iter()
            .flat_map(|lane| lane.to(wide).parts())
            .collect()
    }

    /// As [`Argument::load_if`], for 16-bit elements. They leave the branch in the words that they came
    /// in, so that it is one predicated load and nothing else.
    fn pairs_if(&self, present: Value<'b>, run: Run<'b>) -> impl Iterator<Item = Value<'b>> {
        let (builder, ty) = (present.builder(), ir_type(self.input.operand.dtype));
        let word = |_| builder.variable(builder.integer(Type::U32, 0));
        let words = Vec::from_iter((0..run.count / 2).map(word));
        builder.when(present, || {
            let lanes = self.input.memory().load_lanes(run.start, run.count);
            for (word, pair) in words.iter().zip(lanes.chunks(2)) {
                let [low, high] = [0, 1].map(|nth| pair[nth].bitcast(Type::U16).cast(Type::U32));
                word.set(low | (high << 16));
            }
        });
        let halves = words.into_iter().flat_map(|word| [word.get(), word.get() >> 16]);
        halves.map(move |half| half.cast(Type::U16).bitcast(ty))
    }
}
