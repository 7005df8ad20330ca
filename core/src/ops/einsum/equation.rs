//! Reads an equation such as `bij,bjk->bik`, by NumPy's rules.

use kernweave_provider::{Error, ErrorKind, Result};

/// Names an axis. A letter is its code, and the axes under `...` count up from zero at the last.
pub(super) type Label = u8;

pub(super) struct Equation {
    /// For each operand, a label for each axis.
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
}

const ELLIPSIS: &str = "...";

pub(super) fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Argument, problem).with_help(help)
}

pub(super) fn name_of(label: Label) -> String {
    if label.is_ascii_alphabetic() { char::from(label).into() } else { ELLIPSIS.into() }
}

impl Equation {
    /// For operands with these `ranks`.
    pub fn parse(text: &str, ranks: &[usize]) -> Result<Self> {
        let text = String::from_iter(text.split_whitespace());
        let (left, right) =
            text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let terms = Vec::from_iter(left.split(','));
        if terms.len() != ranks.len() {
            let problem = format!(
                "`{}` names {} operands, and there are {}",
                text.escape_debug(),
                terms.len(),
                ranks.len()
            );
            return Err(refuse(problem, "write a term for each, as in \"ij,jk->ik\""));
        }
        let input = |(nth, (term, &rank)): (usize, (&&str, &usize))| {
            let labels = labels(term, rank.saturating_sub(term.replace(ELLIPSIS, "").len()))?;
            let problem = || format!("`{term}` is for operand {}, which has {rank} axes", nth + 1);
            (labels.len() == rank).then_some(labels).ok_or_else(|| {
                refuse(problem(), "write a letter for each axis, or `...` for several")
            })
        };
        let inputs: Vec<_> =
            terms.iter().zip(ranks).enumerate().map(input).collect::<Result<_>>()?;

        let (mut letters, unnamed): (Vec<_>, Vec<_>) =
            inputs.concat().into_iter().partition(Label::is_ascii_alphabetic);
        let unnamed = unnamed.into_iter().max().map_or(0, |last| usize::from(last) + 1);
        let count =
            |among: &[Label], label: &Label| among.iter().filter(|other| *other == label).count();
        let Some(right) = right else {
            letters.sort_unstable();
            let singles = letters.iter().copied().filter(|label| count(&letters, label) == 1);
            return Ok(Self {
                inputs,
                output: labels(ELLIPSIS, unnamed)?.into_iter().chain(singles).collect(),
            });
        };
        let output = labels(right, unnamed)?;
        let is_wrong = |label: &&Label| {
            label.is_ascii_alphabetic() && (!letters.contains(label) || count(&output, label) > 1)
        };
        match output.iter().find(is_wrong) {
            Some(&label) => Err(refuse(
                format!("the result's `{}` is repeated, or in no operand", name_of(label)),
                "name each of its axes once",
            )),
            None => Ok(Self { inputs, output }),
        }
    }
}

/// Those of one `term`, in which `...` stands for so many `unnamed` axes.
fn labels(term: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, unnamed, after) =
        term.split_once(ELLIPSIS).map_or((term, 0, ""), |(before, after)| (before, unnamed, after));
    if let Some(other) = before.chars().chain(after.chars()).find(|it| !it.is_ascii_alphabetic()) {
        let problem = format!("`{}` has no meaning in an equation", other.escape_debug());
        return Err(refuse(problem, "use the letters a to z and A to Z, and `...` once in a term"));
    }
    Ok(before.bytes().chain((0..unnamed as Label).rev()).chain(after.bytes()).collect())
}
