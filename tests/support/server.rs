//! A scripted model on loopback, which refuses what the real services refuse.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::{Fault, Profile, Reply, Request, Wire, http_error, lesson, strict, text, tls};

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
    /// Requests that were refused for what no client could have known. They count as no request.
    pub lessons: AtomicUsize,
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
            lessons: 0.into(),
            keeps_requests: true.into(),
            is_strict: true.into(),
            pages: Mutex::default(),
        });
        let server = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || tls::serve(&state, stream));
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
            if path == "/agent" {
                // `acp_agent.rs` gets the reply as it is.
                let reply = self.play(Request::new(Profile::Loopback, Wire::Chat, headers, &body, at));
                return match reply.fault {
                    Some(_) => reader.read_to_end(&mut Vec::new()).map(drop),
                    None => stream
                        .write_all(json!({"text": reply.text, "calls": reply.calls}).to_string().as_bytes()),
                };
            }
            let Some((profile, wire)) =
                Profile::at(headers.get("host").map_or("127.0.0.1", String::as_str), path)
            else {
                let page = self.pages.lock().unwrap().get(path).cloned();
                let code = if page.is_some() { 200 } else { 404 };
                respond(stream, code, "", &page.unwrap_or_default().to_string())?;
                continue;
            };
            if body.is_empty() {
                return Ok(());
            }
            let (reply, signature) = self.answer(Request::new(profile, wire, headers, &body, at));
            let (events, end) = reply.events(profile, wire, &signature, body.len());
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
                Some(Fault::Body(body)) => respond(stream, 200, "", &body)?,
                Some(Fault::Unfinished) => {
                    // What is left says that the content is over, but not in the way that the format asks.
                    let end = match wire {
                        Wire::Messages => end[..1].to_vec(),
                        Wire::Chat | Wire::Responses => vec![json!("[DONE]")],
                    };
                    respond(stream, 200, "", &(frame(&events) + &frame(&end)))?;
                }
                Some(Fault::Endless) => {
                    let longest = events.iter().max_by_key(|event| {
                        event.get("delta").or(event.get("choices")).map(|delta| delta.to_string().len())
                    });
                    write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", frame(&events))?;
                    loop {
                        stream.write_all(frame(&[longest.unwrap().clone()]).as_bytes())?;
                    }
                }
                Some(Fault::Pings) => {
                    write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
                    loop {
                        write!(stream, ": PROCESSING\n\n{}", frame(&[json!({"type": "ping"})]))?;
                        std::thread::sleep(std::time::Duration::from_millis(20));
                    }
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

    fn keep(&self, request: Request) -> Arc<Request> {
        let request = Arc::new(request);
        if self.keeps_requests.load(SeqCst) {
            self.requests.lock().unwrap().push(request.clone());
        }
        self.count.fetch_add(1, SeqCst);
        request
    }

    fn play(&self, request: Request) -> Reply {
        (self.script)(&self.keep(request))
    }

    fn answer(&self, request: Request) -> (Reply, String) {
        if let Some(error) = lesson(&request) {
            self.lessons.fetch_add(1, SeqCst);
            return (Reply::default().with(Fault::Status { code: 400, error, header: "" }), String::new());
        }
        let verdict = if self.is_strict.load(SeqCst) { strict::check(&request) } else { Ok(String::new()) };
        match verdict {
            Ok(signature) => (self.play(request), signature),
            Err(refusal) => {
                let request = self.keep(request);
                self.refusals.lock().unwrap().push(format!("{}: {refusal}", request.member));
                (http_error(400, "invalid_request_error", &refusal, ""), String::new())
            }
        }
    }
}

fn frame(events: &[Value]) -> String {
    let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(data), _) => format!("data: {data}\n\n"),
        (None, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        (None, None) => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

fn respond(stream: &mut impl Write, code: u16, header: &str, body: &str) -> io::Result<()> {
    let header = if header.is_empty() { String::new() } else { format!("{header}\r\n") };
    stream.write_all(
        format!("HTTP/1.1 {code} X\r\n{header}content-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )
}
