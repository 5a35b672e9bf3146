//! A scripted model on loopback, which refuses what the real services refuse.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::{Fault, Reply, Request, Wire, http_error, strict};

#[derive(Clone)]
pub struct Server {
    pub port: u16,
    pub state: Arc<State>,
}

pub struct State {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Arc<Request>>>,
    pub refusals: Mutex<Vec<String>>,
    pub count: AtomicUsize,
    /// Long runs turn this off.
    pub keeps_requests: AtomicBool,
    /// The largest benchmark turns this off, since the server shares its processors with the team.
    pub is_strict: AtomicBool,
    /// What a GET of a path answers.
    pub pages: Mutex<HashMap<&'static str, Value>>,
}

impl Server {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN).unwrap();
        let state = Arc::new(State {
            script: Box::new(script),
            requests: Mutex::default(),
            refusals: Mutex::default(),
            count: 0.into(),
            keeps_requests: true.into(),
            is_strict: true.into(),
            pages: Mutex::default(),
        });
        let server = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || stream.set_nodelay(true).and_then(|()| state.serve(stream)));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn from(&self, member: &str) -> Vec<Arc<Request>> {
        self.requests().into_iter().filter(|request| request.member == member).collect()
    }

    pub fn last(&self, member: &str) -> Arc<Request> {
        self.from(member).pop().unwrap_or_else(|| panic!("{member} made no request"))
    }

    pub fn count(&self) -> usize {
        self.state.count.load(SeqCst)
    }
}

impl State {
    pub fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(64 << 10, stream);
        loop {
            let head: Vec<String> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                return Ok(());
            };
            let pairs = head.iter().filter_map(|line| line.split_once(": "));
            let headers: HashMap<String, String> =
                pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
            let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            reader.read_exact(&mut body)?;
            let at = Instant::now();
            let stream = reader.get_mut();
            let wire = match path {
                "/v1/messages" => Wire::Messages,
                "/v1/chat/completions" => Wire::Chat,
                "/v1/responses" => Wire::Responses,
                _ => {
                    let page = self.pages.lock().unwrap().get(path).cloned();
                    let code = if page.is_some() { 200 } else { 404 };
                    respond(stream, code, "", &page.unwrap_or_default().to_string())?;
                    continue;
                }
            };
            if body.is_empty() {
                return Ok(());
            }
            let (reply, signature) = self.answer(Request::new(wire, headers, &body, at));
            let (events, end) = reply.events(wire, &signature, body.len());
            let frame = |events: &[Value]| {
                events
                    .iter()
                    .map(|event| {
                        format!("data: {}\n\n", event.as_str().map_or(event.to_string(), Into::into))
                    })
                    .collect::<String>()
            };
            match reply.fault {
                None => {
                    respond(stream, 200, "content-type: text/event-stream", &(frame(&events) + &frame(&end)))?
                }
                Some(Fault::Status { code, error, header }) => {
                    respond(stream, code, header, &json!({"type": "error", "error": error}).to_string())?
                }
                Some(Fault::ErrorEvent) => {
                    let error =
                        json!({"type": "overloaded_error", "code": "server_error", "message": "Overloaded"});
                    let event = if wire == Wire::Responses {
                        json!({"type": "response.failed", "response": {"error": error}})
                    } else {
                        json!({"type": "error", "error": error})
                    };
                    respond(stream, 200, "", &(frame(&events) + &frame(&[event])))?;
                }
                Some(fault) => {
                    write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", frame(&events))?;
                    return if matches!(fault, Fault::Silence) {
                        reader.read_to_end(&mut Vec::new()).map(drop)
                    } else {
                        Ok(())
                    };
                }
            }
        }
    }

    fn answer(&self, request: Request) -> (Reply, String) {
        let verdict = if self.is_strict.load(SeqCst) { strict::check(&request) } else { Ok(String::new()) };
        let request = Arc::new(request);
        if self.keeps_requests.load(SeqCst) {
            self.requests.lock().unwrap().push(request.clone());
        }
        self.count.fetch_add(1, SeqCst);
        match verdict {
            Ok(signature) => ((self.script)(&request), signature),
            Err(refusal) => {
                self.refusals.lock().unwrap().push(format!("{}: {refusal}", request.member));
                (http_error(400, "invalid_request_error", &refusal, ""), String::new())
            }
        }
    }
}

fn respond(stream: &mut impl Write, code: u16, header: &str, body: &str) -> io::Result<()> {
    let header = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
    stream.write_all(
        format!("HTTP/1.1 {code} X\r\n{header}content-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )
}
