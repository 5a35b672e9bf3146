//! Wall-clock time as the team's files write it.

use std::time::Duration;
use std::time::SystemTime;

use jiff::tz::{Offset, TimeZone};
use nix::libc;
use serde::Deserialize;
use serde::Serialize;

/// Seconds since 1970, to the microsecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Timestamp(pub f64);

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    pub fn remaining(self) -> Duration {
        self.since(Self::now())
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0 + duration.as_secs_f64())
    }

    /// In the local time zone, in a format of `strftime`'s.
    pub fn local(self, format: &str) -> String {
        let time = jiff::Timestamp::from_second(self.0 as i64).unwrap_or_default();
        let zone = TimeZone::fixed(local_offset(time.as_second()).unwrap_or(Offset::UTC));
        time.to_zoned_datetime(zone).strftime(format).to_string()
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::try_from_secs_f64(self.0 - earlier.0).unwrap_or_default()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since_1970.as_micros() as f64 / 1e6)
    }
}

/// From libc, which reads one file. jiff first lists every zone on the disk.
fn local_offset(seconds: libc::time_t) -> Option<Offset> {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: it returns null, or `time` filled in. It reads `TZ`, and the program never calls setenv.
    let time = unsafe { libc::localtime_r(&seconds, time.as_mut_ptr()).as_ref()? };
    Offset::from_seconds(time.tm_gmtoff.try_into().ok()?).ok()
}

/// Differs after every reboot.
pub fn boot_id() -> &'static str {
    static ID: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}
