//! The floor: the least that a process can do to turn an append into a model request.

use std::io::{BufRead, BufReader, Read, Write};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

pub fn serve(inbox: &str, request: &str, port: &str) {
    let body = std::fs::read_to_string(request).unwrap();
    let request = format!(
        "POST /v1/messages HTTP/1.1\r\nanthropic-version: 1\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut mail = std::fs::File::open(inbox).unwrap();
    let inotify = Inotify::init(InitFlags::empty()).unwrap();
    inotify.add_watch(inbox, AddWatchFlags::IN_MODIFY).unwrap();
    let mut server = BufReader::new(std::net::TcpStream::connect(format!("127.0.0.1:{port}")).unwrap());
    server.get_ref().set_nodelay(true).unwrap();
    println!("ready");
    while inotify.read_events().is_ok() {
        mail.read_to_end(&mut Vec::new()).unwrap();
        server.get_mut().write_all(request.as_bytes()).unwrap();
        let head: Vec<String> =
            server.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        server.read_exact(&mut vec![0; length]).unwrap();
    }
}
