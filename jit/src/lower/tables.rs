//! Moves a thread's tables of constants into shared memory.
//!
//! Registers cannot be indexed, so a GPU would keep each table in device memory, and fill it again
//! wherever a function that declares it is called.

use std::collections::HashMap;

use super::rewrite;
use crate::build::Builder;
use crate::ir::{ArrayId, Expression, Kernel, Operand, Scalar, Space, Statement, Type, walk};

/// Enough for a table of `f32`s with an entry for each byte.
const MOST_BYTES: usize = 1024;

pub fn tables(kernel: &Kernel) -> Option<Kernel> {
    let tables = constant_arrays(kernel);
    (!tables.is_empty()).then_some(())?;
    let mut moved = Builder::rebuild(kernel, |builder, body| {
        let (mut by_contents, mut homes) = (HashMap::new(), HashMap::new());
        builder.when(builder.thread_index().eq(0), || {
            for (id, entries) in &tables {
                let home = by_contents.entry(entries).or_insert_with(|| {
                    let shared = builder.array(Space::Shared, entries[0].ty(), entries.len());
                    for (nth, &entry) in entries.iter().enumerate() {
                        shared.store(builder.integer(Type::U32, nth), &[builder.constant(entry)]);
                    }
                    shared.id()
                });
                homes.insert(*id, *home);
            }
        });
        builder.barrier();
        rewrite(builder, body, &mut |mut statement| {
            match &mut statement {
                Statement::Store { array, .. } if homes.contains_key(array) => return None,
                Statement::Let(_, Expression::Load(array, _))
                | Statement::LoadLanes { array, .. } => {
                    *array = *homes.get(array).unwrap_or(array);
                }
                _ => {}
            }
            Some(statement)
        });
    });
    tables.iter().for_each(|&(id, _)| moved.arrays[id].len = 0);
    Some(moved)
}

/// The kernel without the stores that fill its tables, for a printer that declares them with their entries.
pub(crate) fn without_tables(kernel: &Kernel) -> (Kernel, Vec<(ArrayId, Vec<Scalar>)>) {
    let tables = constant_arrays(kernel);
    let fills_one = |statement: &Statement| matches!(statement, Statement::Store { array, .. } if tables.iter().any(|it| it.0 == *array));
    let rest = Builder::rebuild(kernel, |builder, body| {
        rewrite(builder, body, &mut |statement| Some(statement).filter(|it| !fills_one(it)))
    });
    (rest, tables)
}

/// The private arrays in which each element is stored by one statement, as a constant.
fn constant_arrays(kernel: &Kernel) -> Vec<(ArrayId, Vec<Scalar>)> {
    let mut stores = HashMap::<ArrayId, Vec<Option<(i128, Scalar)>>>::new();
    for statement in walk(&kernel.body) {
        match *statement {
            Statement::Store { ref lanes, array, index } => {
                stores.entry(array).or_default().push(match (index, &lanes[..]) {
                    (Operand::Constant(at), &[Operand::Constant(it)]) => Some((at.integer(), it)),
                    _ => None,
                });
            }
            Statement::Let(
                _,
                Expression::Atomic { array, .. } | Expression::CompareExchange { array, .. },
            ) => stores.entry(array).or_default().push(None),
            _ => {}
        }
    }
    let arrays = kernel.arrays.iter().enumerate();
    arrays
        .filter(|(_, it)| it.space == Space::Private && it.len * it.ty.bytes() <= MOST_BYTES)
        .filter_map(|(id, array)| {
            let (places, entries): (Vec<_>, _) =
                stores.remove(&id)?.into_iter().collect::<Option<_>>()?;
            places.into_iter().eq(0..array.len as i128).then_some((id, entries))
        })
        .collect()
}
