//! What a device's compiled code needs of a machine, so that a bundle is loaded only where it runs.

/// Each requirement is a phrase for people, such as `a CUDA 13 driver`.
#[derive(Clone)]
pub struct Platform {
    /// What the code that is compiled here needs.
    pub needs: Vec<String>,
    /// The needs that this machine meets.
    pub meets: Vec<String>,
    /// If there is no compiler: what follows from that, and the cure.
    pub missing_compiler: Option<String>,
}

impl Platform {
    /// For code that runs wherever `needs` are met, as they are here.
    pub fn meeting(needs: Vec<String>) -> Self {
        Self { meets: needs.clone(), needs, missing_compiler: None }
    }
}
