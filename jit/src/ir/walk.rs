//! What statements hold and use, for passes that treat them all alike.

use super::{Expression, Operand, Piece, RegisterId, Statement};

/// Every statement of a `block`, each before those that it holds.
pub fn walk(block: &[Statement]) -> impl Iterator<Item = &Statement> {
    let mut pending: Vec<_> = block.iter().rev().collect();
    std::iter::from_fn(move || {
        let statement = pending.pop()?;
        pending.extend(statement.blocks().into_iter().flatten().rev());
        Some(statement)
    })
}

impl Statement {
    pub fn blocks(&self) -> [&[Statement]; 2] {
        match self {
            Self::If { then, otherwise, .. } => [then, otherwise],
            Self::For { body, .. } | Self::Block { body, .. } | Self::Routine { body, .. } => {
                [body, &[]]
            }
            _ => [&[], &[]],
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Statement>> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For { body, .. } | Self::Block { body, .. } | Self::Routine { body, .. } => {
                vec![body]
            }
            _ => Vec::new(),
        }
    }

    /// Whether it waits for the whole group.
    pub fn is_barrier(&self) -> bool {
        matches!(
            self,
            Self::Barrier | Self::ClusterBarrier | Self::Let(_, Expression::BarrierAny(_))
        )
    }

    /// Whether it waits for the whole warp.
    pub fn is_warp_wide(&self) -> bool {
        matches!(
            self,
            Self::Let(_, Expression::Shuffle { .. } | Expression::Ballot(_)) | Self::Warp { .. }
        )
    }

    pub fn waits(&self) -> bool {
        self.is_barrier() || self.is_warp_wide()
    }

    /// The registers that it declares.
    pub fn declared(&self) -> &[RegisterId] {
        match self {
            Self::Let(id, _) | Self::For { counter: id, .. } => std::slice::from_ref(id),
            Self::LoadLanes { lanes: ids, .. } | Self::Warp { results: ids, .. } => ids,
            _ => &[],
        }
    }

    /// What it reads or assigns, leaving out the statements that it holds.
    pub fn operands(&self) -> Vec<Operand> {
        match *self {
            Self::Let(_, ref expression) => expression.operands(),
            Self::Set(id, value) => vec![Operand::Register(id), value],
            Self::LoadLanes { index: one, .. }
            | Self::If { condition: one, .. }
            | Self::Fault(one) => vec![one],
            Self::Store { ref lanes, index, .. } => [lanes, &[index][..]].concat(),
            Self::CopyAsync { to, from, present, .. } => vec![to.1, from.1, present],
            Self::Warp { ref operands, .. } => operands.clone(),
            Self::Routine { ref pointers, ref numbers, .. } => {
                pointers.iter().map(|pointer| pointer.1).chain(numbers.iter().copied()).collect()
            }
            Self::For { counter, end, .. } => vec![Operand::Register(counter), end],
            Self::Print(ref pieces) => {
                let value = |piece: &Piece| {
                    if let Piece::Value(value, _) = piece { Some(*value) } else { None }
                };
                pieces.iter().filter_map(value).collect()
            }
            Self::Barrier
            | Self::ClusterBarrier
            | Self::CommitCopies
            | Self::AwaitCopies(_)
            | Self::Block { .. }
            | Self::Break(_)
            | Self::Line(_) => Vec::new(),
        }
    }

    /// Visits every register that it names, leaving out the statements that it holds.
    pub fn each_register(&mut self, visit: &mut dyn FnMut(&mut RegisterId)) {
        let (ids, operands) = self.parts_mut();
        let read = operands.into_iter().filter_map(|operand| match operand {
            Operand::Register(id) => Some(id),
            Operand::Constant(_) => None,
        });
        ids.iter_mut().chain(read).for_each(visit);
    }

    /// The registers that it declares or assigns, and what it reads.
    pub(crate) fn parts_mut(&mut self) -> (&mut [RegisterId], Vec<&mut Operand>) {
        match self {
            Self::Let(id, expression) => (std::slice::from_mut(id), expression.operands_mut()),
            Self::Set(id, one) | Self::For { counter: id, end: one, .. } => {
                (std::slice::from_mut(id), vec![one])
            }
            Self::LoadLanes { lanes, index, .. } => (lanes, vec![index]),
            Self::Store { lanes, index, .. } => {
                (&mut [], lanes.iter_mut().chain([index]).collect())
            }
            Self::CopyAsync { to, from, present, .. } => {
                (&mut [], vec![&mut to.1, &mut from.1, present])
            }
            Self::Warp { operands, results, .. } => (results, operands.iter_mut().collect()),
            Self::Routine { pointers, numbers, .. } => {
                (&mut [], pointers.iter_mut().map(|it| &mut it.1).chain(numbers).collect())
            }
            Self::If { condition: one, .. } | Self::Fault(one) => (&mut [], vec![one]),
            Self::Print(pieces) => {
                let values = pieces.iter_mut().filter_map(|piece| match piece {
                    Piece::Value(value, _) => Some(value),
                    Piece::Text(_) => None,
                });
                (&mut [], values.collect())
            }
            Self::Barrier
            | Self::ClusterBarrier
            | Self::CommitCopies
            | Self::AwaitCopies(_)
            | Self::Block { .. }
            | Self::Break(_)
            | Self::Line(_) => (&mut [], Vec::new()),
        }
    }
}

impl Expression {
    pub fn operands(&self) -> Vec<Operand> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }

    fn operands_mut(&mut self) -> Vec<&mut Operand> {
        use Expression::*;
        match self {
            GroupIndex | ThreadIndex => Vec::new(),
            Copy(a)
            | Unary(_, a)
            | Cast(a)
            | Bitcast(a)
            | Load(_, a)
            | Ballot(a)
            | BarrierAny(a) => vec![a],
            Binary(_, a, b)
            | Compare(_, a, b)
            | Atomic { index: a, value: b, .. }
            | Shuffle { value: a, lane: b } => vec![a, b],
            Select(a, b, c) | CompareExchange { index: a, expected: b, value: c, .. } => {
                vec![a, b, c]
            }
            Call(_, arguments) | Packed(_, arguments) => arguments.iter_mut().collect(),
        }
    }
}
