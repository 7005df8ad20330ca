//! Chooses one tensor of a file that holds them by name.

use kernweave::{Error, ErrorKind, Result};

/// A large model has thousands.
const LISTED: usize = 32;

/// The `wanted` one of the `keys`, or without a wish the only one.
pub(crate) fn choose<'k>(wanted: Option<&str>, keys: &'k [String]) -> Result<&'k str> {
    let mut listed = Vec::from_iter(keys.iter().map(String::as_str));
    let problem = match (wanted, keys) {
        (None, [only]) => return Ok(only),
        (_, []) => {
            return Err(Error::new(ErrorKind::Name, "the file holds no tensors")
                .with_help("name another file"));
        }
        (None, _) => format!("the file holds {} tensors, so add a key, as in FILE:KEY", keys.len()),
        (Some(wanted), _) => match keys.iter().find(|key| *key == wanted) {
            Some(key) => return Ok(key),
            None => {
                nearest_first(wanted, &mut listed);
                format!("there is no key `{wanted}`")
            }
        },
    };
    let more = keys.len().saturating_sub(LISTED);
    let rest = if more > 0 { format!(", and {more} more") } else { String::new() };
    let listed =
        Vec::from_iter(listed.iter().take(LISTED).map(|key| key.escape_debug().to_string()));
    Err(Error::new(ErrorKind::Name, problem)
        .with_help(format!("the keys are: {}{rest}", listed.join(", "))))
}

/// Those that contain `name` lead, since a model's keys are long and users give their ends.
fn nearest_first(name: &str, known: &mut [&str]) {
    known.sort_by_cached_key(|&other| {
        (!other.contains(name), strsim::damerau_levenshtein(name, other), other)
    });
}
