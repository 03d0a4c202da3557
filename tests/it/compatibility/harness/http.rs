//! A minimal HTTP/1.1 client that can also send an incomplete body.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::installation::WAIT_TIMEOUT;

pub struct Response {
    pub status_code: u16,
    /// Header names are in lowercase.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}", self.to_text()))
    }
}

pub fn format_authorization(key: &str) -> String {
    format!("Authorization: Bearer {key}")
}

/// Sends one request. `Content-Length` is the length of `body` unless `headers` sets it.
pub fn send_request(
    address: &str,
    method_and_path: &str,
    headers: &[&str],
    body: &[u8],
) -> Response {
    let mut head = format!("{method_and_path} HTTP/1.1\r\nHost: {address}\r\n");
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    if !head.contains("Content-Length:") {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let request = [head.as_bytes(), b"\r\n", body].concat();
    stream.write_all(&request).unwrap();
    read_response(BufReader::new(stream))
}

fn read_response(mut reader: BufReader<TcpStream>) -> Response {
    let mut lines = reader.by_ref().lines().map(Result::unwrap);
    let status_line = lines.next().expect("the connection closed before the response");
    let status_code = status_line.split(' ').nth(1).unwrap().parse().unwrap();
    let headers: BTreeMap<_, _> = lines
        .take_while(|line| !line.is_empty())
        .map(|line| {
            let (name, value) = line.split_once(':').unwrap();
            (name.to_lowercase(), value.trim().to_owned())
        })
        .collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    Response { status_code, headers, body }
}
