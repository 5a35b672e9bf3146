//! The tests start the binaries tens of thousands of times, and relocating a debug build took much of each start.

fn main() {
    println!("cargo::rerun-if-changed=bin/build.rs");
    let is = |name, value| std::env::var(name).is_ok_and(|actual| actual == value);
    if is("PROFILE", "debug") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
