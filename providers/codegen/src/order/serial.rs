//! A radix sort for a device whose groups have one thread. Each takes whole lists, one after another.

use kernweave_jit::build::IntoValue;
use kernweave_jit::ir::{Space, Type};

use super::keys::RADIX;
use super::{Job, Sorter};

impl Sorter<'_> {
    pub(super) fn sort_serially(&mut self, job: &Job) {
        let (&Job { format, len, count, .. }, rows) = (job, self.matrix.rows);
        let share = rows.div_ceil(4 * self.capabilities.units);
        let (groups, passes) = (rows.div_ceil(share), format.keys.digits());
        let buffer = self.buffer(format, 2 * groups, len);
        let kernel = self.kernel(job, "serial", [groups, 1], |lists| {
            let (builder, workspace) = (lists.emitter.builder, lists.emitter.workspace());
            let group = builder.group_index().cast(lists.emitter.index);
            let (starts, first) = (builder.array(Space::Private, Type::U32, RADIX), group * share);
            let zero = builder.integer(Type::U32, 0);
            builder.repeat((rows.like(first) - first).at_most(share), |nth| {
                let row = first + nth;
                builder.repeat(len.like(row), |at| {
                    buffer.store(workspace, group * 2, at, lists.load(&job.source, row, at))
                });
                builder.repeat(passes.like(row), |pass| {
                    let [from, to] = [pass, pass + 1].map(|pass| group * 2 + pass % 2);
                    // Gives an element, and what its digit's counter was before it.
                    let counted = |at| {
                        let record = buffer.load(workspace, from, at);
                        let digit = format.keys.digit(record.bits, pass);
                        let earlier = starts.load(digit);
                        starts.store(digit, &[earlier + 1]);
                        (record, earlier.cast(row.ty()))
                    };
                    builder.repeat(RADIX.like(row), |digit| starts.store(digit, &[zero]));
                    builder.repeat(len.like(row), |at| _ = counted(at));
                    let sum = builder.variable(zero);
                    builder.repeat(RADIX.like(row), |digit| {
                        let count = starts.load(digit);
                        starts.store(digit, &[sum.get()]);
                        sum.set(sum.get() + count);
                    });
                    builder.repeat(len.like(row), |at| {
                        let (record, rank) = counted(at);
                        buffer.store(workspace, to, rank, record);
                    });
                });
                builder.repeat(count.like(row), |rank| {
                    lists.store(
                        job.sink,
                        row,
                        rank,
                        buffer.load(workspace, group * 2 + passes % 2, rank),
                    );
                });
            });
        });
        self.kernels.push(kernel);
    }
}
