//! Wording that errors share.

use kernweave_provider::{Error, ErrorKind, Location, Result};

/// The error for a `name` that is no known `kind` of thing. It lists the known ones, or those
/// that are near it where there are many.
pub fn unknown_name<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    const LISTED: usize = 8;
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    let help = match known.len() {
        0 => format!("there are no {kind}s to choose from"),
        1..=LISTED => format!("use one of: {}", known.join(", ")),
        _ => {
            known.retain(|other| is_near(name, other));
            known.sort_by_cached_key(|other| strsim::damerau_levenshtein(name, other));
            match known.len().min(3) {
                0 => format!("check the spelling: no {kind} has a name like it"),
                near => format!("the nearest names are: {}", known[..near].join(", ")),
            }
        }
    };
    Error::new(ErrorKind::Name, format!("there is no {kind} `{name}`")).with_help(help)
}

/// Whether one could be a slip for the other, or a longer form of it.
pub fn is_near(name: &str, other: &str) -> bool {
    let has_word = |whole: &str, word| whole.split('_').any(|part| part == word);
    strsim::normalized_damerau_levenshtein(name, other) >= 0.6
        || has_word(name, other)
        || has_word(other, name)
}

/// Runs the body of the public method `call`, and lays its error to the caller's line.
#[track_caller]
pub fn called<T>(call: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let location = Location::caller();
    body().map_err(|error| error.at(call, &location))
}
