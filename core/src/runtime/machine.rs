//! The bytes of the host's memory, where the system tells them as Linux does.

use std::sync::LazyLock;

/// With its swap space.
pub fn total_memory() -> Option<u64> {
    static TOTAL: LazyLock<Option<u64>> =
        LazyLock::new(|| Some(meminfo("MemTotal:")? + meminfo("SwapTotal:")?));
    *TOTAL
}

/// What the machine has free, or less if this process is in a container with a limit.
pub fn free_memory() -> Option<u64> {
    let container = number("/sys/fs/cgroup/memory.max", "").map(|limit| {
        limit.saturating_sub(number("/sys/fs/cgroup/memory.stat", "anon ").unwrap_or(0))
    });
    meminfo("MemAvailable:").into_iter().chain(container).min()
}

fn meminfo(label: &str) -> Option<u64> {
    number("/proc/meminfo", label).map(|kib| kib << 10)
}

fn number(path: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}
