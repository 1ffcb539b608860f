//! A small HTTP server on loopback, for pages, collectors and MCP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Site {
    pub url: String,
    visits: Arc<Mutex<Vec<Visit>>>,
}

#[derive(Debug, Clone)]
pub struct Visit {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

impl Visit {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }
}

pub fn page(status: u16, header: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} Whatever\r\n{header}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}

impl Site {
    pub fn start(answer: impl Fn(&Visit) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            visits: Arc::default(),
        };
        let visits = site.visits.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(visit) = read(&stream) else { continue };
                visits.lock().unwrap().push(visit.clone());
                let _ = stream.write_all(answer(&visit).as_bytes());
            }
        });
        site
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.visits.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> Option<Visit> {
    let (mut stream, mut head, mut body) = (BufReader::new(stream), String::new(), String::new());
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|count| *count > 0)?;
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
    Some(Visit { head, body })
}
