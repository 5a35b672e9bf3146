//! Named points between writes, where tests kill the process. Release builds have none.

/// Dies by SIGKILL if `TEAM_CRASH_DIR` holds a file of this name. Removing the file first
/// makes it happen once, so the restarted process gets past.
#[cfg(debug_assertions)]
pub fn point(name: &str) {
    let Some(dir) = std::env::var_os("TEAM_CRASH_DIR") else { return };
    if std::fs::remove_file(std::path::Path::new(&dir).join(name)).is_ok() {
        let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
    }
}

#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn point(_name: &str) {}
