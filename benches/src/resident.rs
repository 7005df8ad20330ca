//! The memory that the process holds on the host.

use anyhow::{Context, Result};

pub fn resident_kib() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status").context("this part needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(line.context("the kernel tells no resident size")?.trim().parse()?)
}
