//! The relay: an outside agent starts it as an MCP server, and it passes its stdio to the member.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitCode;

use super::process::Pid;

pub const FLAG: &str = "--relay";

/// Abstract, so that a kill leaves no file, and no path is too long for it.
pub struct RelayListener {
    pub name: String,
    listener: tokio::net::UnixListener,
}

impl RelayListener {
    pub fn open() -> io::Result<Self> {
        let name = format!("team-lead-{:016x}", fastrand::u64(..));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener: tokio::net::UnixListener::from_std(listener)? })
    }

    /// Anybody can connect to such a socket, so only what this process has started is let in.
    pub async fn accept(&self) -> io::Result<tokio::net::UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            let mut ancestors = std::iter::successors(stream.peer_cred()?.pid().map(Pid), |pid| pid.parent());
            if ancestors.any(|pid| pid.0 as u32 == std::process::id()) {
                return Ok(stream);
            }
        }
    }
}

/// Runs the relay, if that is what this process was started as.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != FLAG {
        return None;
    }
    let name = arguments.next()?;
    Some(relay(name.as_encoded_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn relay(name: &[u8]) -> io::Result<()> {
    let mut member = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    let mut towards = member.try_clone()?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut towards);
        towards.shutdown(std::net::Shutdown::Both)
    });
    io::copy(&mut member, &mut io::stdout())?;
    io::stdout().flush()
}
