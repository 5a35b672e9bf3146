//! A network of a member's own: a loopback, and on it one port that the member serves from outside.
//!
//! Two open descriptors keep it alive, so it costs no process and goes with the member.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use rustix::thread::move_into_link_name_space;

use super::bubblewrap;

/// The argument with which our program is the helper that runs inside.
pub const HELPER_NAME: &str = "team-network";
/// Below the ports that the kernel hands out, and nobody's favourite.
pub const PROXY_PORT: u16 = 31_287;

#[derive(Debug)]
pub struct NetworkNamespace {
    /// The user namespace that owns it, and itself: the order in which they are joined.
    pub files: [File; 2],
}

impl NetworkNamespace {
    /// With the listener on [`PROXY_PORT`]. bubblewrap makes it, since AppArmor may let nobody else.
    pub fn create() -> Result<(Self, TcpListener)> {
        let ((ours, helpers), (program, path)) = (UnixStream::pair()?, bubblewrap::own_program()?);
        let mut command = Command::new(bubblewrap::find()?);
        command.args(["--die-with-parent", "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]);
        command.args(["--", &path, HELPER_NAME]).stdin(OwnedFd::from(helpers));
        bubblewrap::run_briefly(&mut command, &[program.as_fd()])?;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let received = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
            _ => Vec::new(),
        };
        let [user, network, listener] = <[OwnedFd; 3]>::try_from(received)
            .ok()
            .context("cannot make a network for the sandbox; check `ulimit -n`")?;
        Ok((Self { files: [user.into(), network.into()] }, listener.into()))
    }
}

/// The helper's whole life.
pub fn hand_over() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    let (user, network) = (File::open("/proc/self/ns/user")?, File::open("/proc/self/ns/net")?);
    let files = [user.as_fd(), network.as_fd(), listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(io::stdin(), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn join(command: &mut Command, namespaces: Vec<File>) {
    let enter =
        move || Ok(namespaces.iter().try_for_each(|file| move_into_link_name_space(file.as_fd(), None))?);
    // SAFETY: setns is async-signal-safe, and the closure does not allocate.
    unsafe { command.pre_exec(enter) };
}
