//! This process's own memory: what it gives back, and what it shows to `ps`.

use nix::libc;

/// One heap for all threads. Call it before there is a second one.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt only sets a number inside the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns freed pages to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim touches only memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Blanks a variable where it lies. `ps e` reads the original bytes, which `unsetenv` leaves.
pub fn blank_variable(name: &str) {
    let Ok(name) = std::ffi::CString::new(name) else { return };
    // SAFETY: the program never calls setenv, so the value is a live, writable C string. It is
    // blanked while settings load, when no other thread reads the environment.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        if !value.is_null() {
            value.write_bytes(0, libc::strlen(value));
        }
    }
}
