//! Operations that move, pick or convert elements.

use super::map::Kind;
use super::{Body, Definition, Map};

pub(super) fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("copy", 1, Body::Map(Map(Kind::Copy))),
        Definition::new("cast", 1, Body::Map(Map(Kind::Cast))).attribute("to", None),
        Definition::new("where", 3, Body::Map(Map(Kind::Select))),
    ]
}
