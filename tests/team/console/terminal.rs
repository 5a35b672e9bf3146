//! A pseudo-terminal with the program in it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use nix::fcntl::{OFlag, open};
use nix::sys::termios::{LocalFlags, tcgetattr};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::prelude::*;

pub struct Terminal {
    master: File,
    slave: File,
    pub screen: Arc<Mutex<vt100::Parser<Bells>>>,
    pub child: Option<Child>,
}

pub struct Bells(usize);

impl vt100::Callbacks for Bells {
    fn audible_bell(&mut self, _: &mut vt100::Screen) {
        self.0 += 1;
    }
}

/// A `*` stands for any text, such as a pid or a time.
fn fits(row: &str, pattern: &str) -> bool {
    match pattern.split_once('*') {
        None => row == pattern,
        Some((start, rest)) => row
            .strip_prefix(start)
            .is_some_and(|row| (0..=row.len()).any(|at| row.get(at..).is_some_and(|row| fits(row, rest)))),
    }
}

impl Terminal {
    pub fn open(project: &Project, arguments: &str) -> Self {
        Self::start(project, "--ctty", arguments)
    }

    /// It is not the program's controlling terminal, so no signal tells of a resize.
    pub fn open_without_signals(project: &Project, arguments: &str) -> Self {
        Self::start(project, "", arguments)
    }

    fn start(project: &Project, setsid_flags: &str, arguments: &str) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let master = nix::pty::posix_openpt(flags).unwrap();
        nix::pty::grantpt(&master).and_then(|()| nix::pty::unlockpt(&master)).unwrap();
        let slave = File::from(
            open(nix::pty::ptsname_r(&master).unwrap().as_str(), flags, nix::sys::stat::Mode::empty())
                .unwrap(),
        );
        let screen = Arc::new(Mutex::new(vt100::Parser::new_with_callbacks(24, 80, 1000, Bells(0))));
        let mut terminal = Self {
            master: std::os::fd::OwnedFd::from(master).into(),
            slave,
            screen: screen.clone(),
            child: None,
        };
        terminal.resize(24, 80);
        let program = env!("CARGO_BIN_EXE_team-lead");
        let mut command = project.program("setsid", &format!("{setsid_flags} {program} {arguments}"));
        let side = || terminal.slave.try_clone().unwrap();
        terminal.child =
            Some(command.env("TERM", "xterm").stdin(side()).stdout(side()).stderr(side()).spawn().unwrap());
        let mut reader = terminal.master.try_clone().unwrap();
        let mut buffer = [0; 4096];
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                screen.lock().unwrap().process(&buffer[..length]);
            }
        });
        terminal
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.screen.lock().unwrap().screen_mut().set_size(rows, columns);
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    pub fn type_in(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn text(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    #[track_caller]
    pub fn shows(&self, needle: &str) -> &Self {
        await_that(&format!("the screen shows {needle:?}"), || self.text().contains(needle));
        self
    }

    /// The last rows of the screen, exactly.
    #[track_caller]
    pub fn ends_with(&self, snapshot: &str) -> &Self {
        let expected = Vec::from_iter(snapshot.trim_matches('\n').lines());
        await_that(&format!("the screen ends with:\n{snapshot}"), || {
            let text = Vec::from_iter(self.screen.lock().unwrap().screen().rows(0, 200)).join("\n");
            let rows = Vec::from_iter(text.trim_end().lines().map(str::trim_end));
            let last = rows.len().checked_sub(expected.len()).map(|first| &rows[first..]);
            last.is_some_and(|last| last.iter().zip(&expected).all(|(row, pattern)| fits(row, pattern)))
        });
        self
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_flags.contains(LocalFlags::ECHO | LocalFlags::ICANON)
    }

    pub fn bells(&self) -> usize {
        self.screen.lock().unwrap().callbacks().0
    }

    /// Where `needle` starts, on a row of narrow characters.
    pub fn cell(&self, needle: &str) -> vt100::Cell {
        let parser = self.screen.lock().unwrap();
        let place =
            |(row, text): (u16, String)| Some((row, text[..text.find(needle)?].chars().count() as u16));
        let (row, column) = (0..).zip(parser.screen().rows(0, 200)).find_map(place).unwrap();
        parser.screen().cell(row, column).unwrap().clone()
    }

    pub fn cursor_row(&self) -> String {
        let parser = self.screen.lock().unwrap();
        parser.screen().rows(0, 200).nth(parser.screen().cursor_position().0.into()).unwrap()
    }

    #[track_caller]
    pub fn exits_with(&mut self, code: i32) {
        assert_eq!(finish(self.child.take().unwrap()).code, code);
        assert!(!self.is_raw(), "the terminal was left raw");
        await_that("the screen is put back", || !self.screen.lock().unwrap().screen().alternate_screen());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.text());
        }
    }
}
