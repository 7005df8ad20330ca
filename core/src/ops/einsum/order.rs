//! Picks which two operands to contract next, so that the whole takes few multiplications.

/// A bit for each label.
pub(super) type Labels = u128;

/// Every order of so many operands is tried, in 3ⁿ steps. Among more, the cheapest pair goes first.
const MOST_SEARCHED: usize = 8;

/// Two of the `operands`, in order, for a result that has the labels in `output`.
pub(super) fn next_pair(
    operands: &[Labels],
    output: Labels,
    size: impl Fn(u32) -> usize,
) -> [usize; 2] {
    let elements = |labels: Labels| {
        (0..Labels::BITS)
            .filter(|bit| labels >> bit & 1 == 1)
            .map(|bit| size(bit) as f64)
            .product::<f64>()
    };
    let count = operands.len();
    if count > MOST_SEARCHED {
        let pairs = (0..count).flat_map(|later| (0..later).map(move |earlier| [earlier, later]));
        // An outer product is cheap now, and costly later.
        let cost = |&[a, b]: &[usize; 2]| {
            (operands[a] & operands[b] == 0, elements(operands[a] | operands[b]).to_bits())
        };
        return pairs.min_by_key(cost).expect("there are many");
    }
    // A set of operands is a bit for each. Contracting one leaves the labels that something else needs.
    let all = (1_usize << count) - 1;
    let union = |set: usize| {
        (0..count).filter(|nth| set >> nth & 1 == 1).fold(0, |labels, nth| labels | operands[nth])
    };
    let left = Vec::from_iter((0..=all).map(|set| union(set) & (output | union(all ^ set))));
    // By set: its least cost, and the part of it that is contracted apart from the rest.
    let mut best = vec![(0.0, 0); all + 1];
    for set in (1..=all).filter(|set| !set.is_power_of_two()) {
        let parts = (1..set).filter(|part| part & set == *part && *part < set ^ part);
        let cost = |part: usize| {
            (best[part].0 + best[set ^ part].0 + elements(left[part] | left[set ^ part]), part)
        };
        best[set] =
            parts.map(cost).min_by(|a, b| f64::total_cmp(&a.0, &b.0)).expect("it has two members");
    }
    let mut set = all;
    while let Some(part) =
        [best[set].1, set ^ best[set].1].into_iter().find(|part| !part.is_power_of_two())
    {
        set = part;
    }
    [set.trailing_zeros(), set.ilog2()].map(|nth| nth as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_matrices_starts_where_it_is_narrow() {
        let chain = |sizes: &[usize]| {
            let operands = Vec::from_iter((1..sizes.len()).map(|nth| 0b11 << (nth - 1)));
            next_pair(&operands, 1 | 1 << operands.len(), |label| sizes[label as usize])
        };
        assert_eq!(chain(&[1000, 1000, 1000, 1]), [1, 2]);
        assert_eq!(chain(&[1, 1000, 1000, 1000]), [0, 1]);
        // The first pair is the cheapest alone, but then the second product would take 2,000 × 100.
        assert_eq!(chain(&[40, 10, 50, 100]), [1, 2]);
        assert_eq!(chain(&[9, 9, 9, 9, 2, 2, 2, 9, 9, 9, 9]), [4, 5]);
    }
}
