//! What the kernel language lacks is a compile error at its span that says what to write instead.

use libtest_mimic::{Arguments, Trial};

fn main() -> std::process::ExitCode {
    let trial = Trial::test("unsupported_rust_is_a_compile_error", || {
        trybuild::TestCases::new().compile_fail("tests/errors/*.rs");
        Ok(())
    });
    // It needs the compiler, which a GPU host does not have.
    let without_cargo = std::env::var_os("CARGO_MANIFEST_DIR").is_none();
    libtest_mimic::run(&Arguments::from_args(), vec![trial.with_ignored_flag(without_cargo)])
        .exit_code()
}
