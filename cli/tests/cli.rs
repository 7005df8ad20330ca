//! Runs the built command as a user would.
//!
//! `KERNWEAVE_BIN` names another binary to test. A test that needs `cuda` or the `data` in
//! `KERNWEAVE_TEST_DATA` is ignored without it, and fails if `KERNWEAVE_REQUIRE` names it.

#[path = "cli/bundles.rs"]
mod bundles;
#[path = "cli/cache.rs"]
mod cache;
#[path = "cli/check_provider.rs"]
mod check_provider;
#[path = "cli/commands.rs"]
mod commands;
#[path = "cli/conformance.rs"]
mod conformance;
#[path = "cli/files.rs"]
mod files;
#[path = "cli/interruptions.rs"]
mod interruptions;
#[path = "cli/libraries.rs"]
mod libraries;
#[cfg(target_os = "linux")]
#[path = "cli/memory.rs"]
mod memory;
#[path = "cli/outputs.rs"]
mod outputs;
#[path = "cli/plugins.rs"]
mod plugins;
#[path = "cli/reports.rs"]
mod reports;
#[path = "cli/search.rs"]
mod search;
#[path = "cli/setup.rs"]
mod setup;
#[path = "cli/sizes.rs"]
mod sizes;
#[path = "cli/sparse.rs"]
mod sparse;
#[path = "cli/support.rs"]
mod support;
#[path = "cli/targets.rs"]
mod targets;

use libtest_mimic::Arguments;

fn main() {
    let mut trials = commands::trials();
    trials.extend(bundles::trials());
    trials.extend(cache::trials());
    trials.extend(check_provider::trials());
    trials.extend(conformance::trials());
    trials.extend(files::trials());
    trials.extend(interruptions::trials());
    trials.extend(libraries::trials());
    #[cfg(target_os = "linux")]
    trials.extend(memory::trials());
    trials.extend(outputs::trials());
    trials.extend(plugins::trials());
    trials.extend(reports::trials());
    trials.extend(search::trials());
    trials.extend(setup::trials());
    trials.extend(sizes::trials());
    trials.extend(sparse::trials());
    trials.extend(targets::trials());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
