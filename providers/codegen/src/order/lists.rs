//! Where a kernel's lists come from and go to. There is one list for each row.

use kernweave_core::ops::Lane;
use kernweave_jit::build::{Memory, Value};
use kernweave_jit::ir::Type;

use super::keys::Keys;
use crate::emit::Emitter;
use crate::reduction::Matrix;

/// An element's bits, and its `u32` position in the row that it came from.
#[derive(Clone, Copy)]
pub(super) struct Record<'b> {
    pub bits: Value<'b>,
    pub position: Value<'b>,
}

/// Which parts of a record are kept, as words of 32 bits.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub keys: Keys,
    pub has_position: bool,
}

/// Lists in the workspace, with a plane for each word of their records.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub format: Format,
    pub start: usize,
    pub lists: usize,
    pub len: usize,
}

#[derive(Clone)]
pub(super) enum Source {
    Input,
    Stored(Buffer),
    /// The `chosen` chunks of a list of `len`, which each have `chunk` elements. The last is padded.
    Chunks {
        of: Box<Source>,
        len: usize,
        chosen: Buffer,
        chunk: usize,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Sink {
    Results,
    Stored(Buffer),
    /// It takes each record's position as its element.
    Positions(Buffer),
}

/// The lists of one kernel.
pub(super) struct Lists<'b> {
    pub emitter: &'b Emitter<'b>,
    pub matrix: &'b Matrix,
    pub input: usize,
    /// Those of the source.
    pub keys: Keys,
}

impl Format {
    pub fn words(self) -> usize {
        self.keys.word().bytes() / size_of::<u32>() + usize::from(self.has_position)
    }

    pub fn pack(self, Record { bits, position }: Record<'_>) -> Vec<Value<'_>> {
        let high = (bits.ty() == Type::U64).then(|| bits >> 32);
        let words = [Some(bits), high, self.has_position.then_some(position)];
        words.into_iter().flatten().map(|word| word.cast(Type::U32)).collect()
    }

    /// Without a position of its own, it gets its `place`.
    pub fn unpack<'b>(self, words: &[Value<'b>], place: Value<'b>) -> Record<'b> {
        let bits = match self.keys.word() {
            Type::U64 => words[0].cast(Type::U64) | (words[1].cast(Type::U64) << 32),
            _ => words[0],
        };
        let position =
            if self.has_position { words[words.len() - 1] } else { place.cast(Type::U32) };
        Record { bits, position }
    }
}

impl Buffer {
    pub fn words(self) -> usize {
        self.format.words() * self.lists * self.len
    }

    pub fn load<'b>(self, workspace: Memory<'b>, list: Value<'b>, place: Value<'b>) -> Record<'b> {
        self.format
            .unpack(&Vec::from_iter(self.places(list, place).map(|at| workspace.load(at))), place)
    }

    pub fn store<'b>(
        self,
        workspace: Memory<'b>,
        list: Value<'b>,
        place: Value<'b>,
        record: Record<'b>,
    ) {
        let words = self.places(list, place).zip(self.format.pack(record));
        words.for_each(|(at, word)| workspace.store(at, &[word]));
    }

    fn places<'b>(self, list: Value<'b>, place: Value<'b>) -> impl Iterator<Item = Value<'b>> {
        let first = list * self.len + place;
        (0..self.format.words())
            .map(move |plane| first + (self.start + plane * self.lists * self.len))
    }
}

impl<'b> Lists<'b> {
    pub fn load(&self, source: &Source, row: Value<'b>, place: Value<'b>) -> Record<'b> {
        let Self { emitter, matrix, input, .. } = *self;
        match *source {
            Source::Input => {
                let element = emitter.load(input, 1, &|part, _| matrix.element(part, row, place));
                Record { bits: self.bits_of(element[0]), position: place.cast(Type::U32) }
            }
            Source::Stored(buffer) => buffer.load(emitter.workspace(), row, place),
            Source::Chunks { ref of, len, chosen, chunk } => {
                let number = chosen.load(emitter.workspace(), row, place / chunk).bits;
                let at = number.cast(emitter.index) * chunk + place % chunk;
                self.load_padded(of, row, at, len)
            }
        }
    }

    /// From a list of `len`. What lies past its end comes after every element.
    pub fn load_padded(
        &self,
        source: &Source,
        row: Value<'b>,
        place: Value<'b>,
        len: usize,
    ) -> Record<'b> {
        let record = self.load(source, row, place.at_most(len - 1).cast(self.emitter.index));
        let last = self.keys.last(self.emitter.builder);
        Record { bits: place.lt(len).select(record.bits, last), ..record }
    }

    /// The bits in the piece of the input that starts at this `place`.
    pub fn load_piece(&self, row: Value<'b>, place: Value<'b>) -> Vec<Value<'b>> {
        let Self { emitter, matrix, input, .. } = *self;
        let lanes = emitter.load(input, matrix.lanes, &|part, _| matrix.piece(part, row, place));
        lanes.into_iter().map(|lane| self.bits_of(lane)).collect()
    }

    pub fn store(&self, sink: Sink, row: Value<'b>, place: Value<'b>, record: Record<'b>) {
        let Self { emitter, matrix, keys, .. } = *self;
        match sink {
            Sink::Results => {
                let results = [keys.element(record.bits), record.position.cast(Type::I64)];
                emitter.evaluate(1, &results.map(Lane::Real), |part, _| {
                    matrix.element(part, row, place)
                });
            }
            Sink::Stored(buffer) => buffer.store(emitter.workspace(), row, place, record),
            Sink::Positions(buffer) => {
                buffer.store(
                    emitter.workspace(),
                    row,
                    place,
                    Record { bits: record.position, ..record },
                );
            }
        }
    }

    fn bits_of(&self, element: Lane<'b>) -> Value<'b> {
        let dtype = self.emitter.region.operands[self.input].dtype;
        self.keys.bits_of(element.to(dtype).parts()[0])
    }
}
