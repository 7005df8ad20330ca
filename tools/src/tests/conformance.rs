use std::thread;

use super::adder::Adder;
use super::doubler::Doubler;
use crate::Result;
use crate::conformance::{Check, Conformance};

fn on(input: &str) -> Conformance {
    Conformance::new().case("y = twice(x)", [input])
}

#[test]
fn a_sound_linked_provider_passes() -> Result<()> {
    on("x=f32:7x5").test(|| Doubler::Sound)
}

#[test]
fn a_sound_provider_passes_with_sums_that_are_long_enough_to_drift() -> Result<()> {
    Conformance::new().case("y = sum(x)", ["x=f32:200003"]).test(|| Adder)
}

#[test]
fn each_call_of_a_test_finds_its_own_providers_flaw() -> Result<()> {
    for (doubler, check, words) in [
        (Doubler::IsSlightlyWrong, Check::Results, "differ from the JIT's by 1.0e-3"),
        (Doubler::WritesItsInput, Check::Inputs, "at byte 0 of operand 0"),
        (Doubler::PanicsInPrepare, Check::Errors, "panicked: no handle today"),
        (Doubler::PanicsInEnqueue, Check::Enqueue, "panicked: no launch today"),
        (Doubler::Exits, Check::Crash, "in `enqueue` (exit"),
        (Doubler::Exits, Check::Crash, "it last printed \"giving up\""),
    ] {
        on("x=f32:7x5").test_with(
            || doubler,
            |report| {
                // A crash ends only its own case.
                assert!(!report.passed() && report.findings().len() > 1, "{report}");
                for finding in report.findings() {
                    assert!(finding.check == check && finding.problem.contains(words), "{report}");
                }
                Ok(())
            },
        )?;
    }
    Ok(())
}

#[test]
#[should_panic(expected = "it ran no case")]
fn a_provider_that_takes_nothing_fails_the_test() {
    on("x=f64:7x5").test(|| Doubler::Sound).unwrap();
}

#[test]
#[should_panic(expected = "case: 'y = twice(x)' x=f32:7x5 (misaligned inputs)")]
fn a_failing_test_shows_every_finding() {
    on("x=f32:7x5").test(|| Doubler::IsSlightlyWrong).unwrap();
}

#[test]
fn another_thread_is_refused() {
    let refusal = thread::spawn(|| on("x=f32:7x5").test(|| Doubler::Sound)).join().unwrap();
    assert!(refusal.unwrap_err().to_string().contains("not the thread of a `#[test]`"));
}
