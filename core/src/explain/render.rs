//! An explanation as text and as a Graphviz graph.

use std::collections::HashSet;
use std::fmt;

use super::{Explanation, Rival, SizeRange, TaskExplanation};
use crate::planner::{JIT, print_after};

fn time(time_us: Option<f64>) -> String {
    time_us.map(|time| format!(", {time:.1} µs")).unwrap_or_default()
}

impl Explanation {
    /// The tasks and their dependencies, in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let escape = |text: String| {
            // Graphviz reads HTML's entities in any label.
            let text = text.replace('&', "&amp;");
            text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
        };
        let mut dot = "digraph plan {\n  node [shape=box, style=rounded];\n".to_owned();
        for (id, task) in self.tasks.iter().enumerate() {
            let label =
                escape(format!("{}{}\n{}", task.provider, time(task.time_us), task.ops.join(", ")));
            dot += &format!("  {id} [label=\"{label}\"];\n");
            dot.extend(task.after.iter().map(|earlier| format!("  {earlier} -> {id};\n")));
            if let Some(outer) = task.within.filter(|_| task.after.is_empty()) {
                dot += &format!("  {outer} -> {id} [style=dashed];\n");
            }
        }
        dot + "}\n"
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, bytes) = (self.tasks.len(), self.arena_bytes);
        let plural = if count == 1 { "" } else { "s" };
        let sizes =
            if self.sizes.is_empty() { String::new() } else { format!(" at {}", self.sizes) };
        write!(
            f,
            "{count} task{plural} on {}{sizes}, with an arena of {bytes} bytes",
            self.device
        )?;
        write_tasks(f, &self.tasks)?;
        for (nth, range) in self.ranges.iter().enumerate() {
            write!(f, "\nup to {}, as chosen at {}:", range.up_to, range.tuned_at)?;
            if nth == SizeRange::position(&self.ranges, &self.sizes) {
                // Its notes are among the plan's.
                write_tasks(f, &range.tasks)?;
            } else {
                write_winners(f, &range.tasks)?;
                range.notes.iter().try_for_each(|note| write!(f, "\n      note: {note}"))?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}

/// Those that had rivals or are a library's, and of like layers only the first.
fn write_winners(f: &mut fmt::Formatter<'_>, tasks: &[TaskExplanation]) -> fmt::Result {
    let mut seen = HashSet::new();
    for (id, TaskExplanation { provider, ops, label, rivals, time_us, .. }) in
        tasks.iter().enumerate()
    {
        if (provider != JIT || !rivals.is_empty()) && seen.insert((provider, ops, label)) {
            write!(f, "\n{id:>4}  {provider}: {} ({label}{})", ops.join(", "), time(*time_us))?;
        }
    }
    if seen.is_empty() { f.write_str(" the JIT, with no rival") } else { Ok(()) }
}

fn write_tasks(f: &mut fmt::Formatter<'_>, tasks: &[TaskExplanation]) -> fmt::Result {
    for (id, task) in tasks.iter().enumerate() {
        let (ops, time) = (task.ops.join(", "), time(task.time_us));
        let (provider, label, after) =
            (&task.provider, &task.label, print_after(task.after.clone()));
        let depth = std::iter::successors(task.within, |&outer| tasks[outer].within).count();
        let (indent, location) = ("│ ".repeat(depth), &task.location);
        write!(f, "\n{id:>4}  {indent}{provider}: {ops} ({label}{time}) at {location}{after}")?;
        // A provider may have many algorithms. One that lost to another of its own says little.
        let outdone = |rival: &Rival| {
            let siblings =
                task.rivals.iter().map(|other| (&other.provider, &other.ops, other.time_us));
            let mut siblings = siblings.chain([(&task.provider, &task.ops, task.time_us)]);
            siblings.any(|(provider, ops, time)| {
                let faster = time.zip(rival.time_us).is_some_and(|(ours, theirs)| ours < theirs);
                faster && (provider, ops) == (&rival.provider, &rival.ops)
            })
        };
        for rival in task.rivals.iter().filter(|rival| !outdone(rival)) {
            write!(f, "\n      {indent}  not {}: {}", rival.provider, rival.ops.join(", "))?;
            if !rival.label.is_empty() {
                write!(f, " ({}{})", rival.label, self::time(rival.time_us))?;
            }
            rival.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))?;
        }
    }
    Ok(())
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
