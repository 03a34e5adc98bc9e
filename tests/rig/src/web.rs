//! The plainest HTTP client, which can send any header.

use std::io::{Read, Write};
use std::net::TcpStream;

/// Gives the status and the body, or 0 if nothing listens. With a `body` it is a POST of JSON.
pub fn fetch(url: &str, headers: &[&str], body: Option<&str>) -> (u16, String) {
    let rest = url.strip_prefix("http://").unwrap();
    let (host, path) = rest.split_at(rest.find('/').unwrap());
    let Ok(mut stream) = TcpStream::connect(host) else {
        return (0, String::new());
    };
    let own_host = (!headers.iter().any(|header| header.starts_with("Host:")))
        .then(|| format!("Host: {host}"));
    let headers: String = headers
        .iter()
        .copied()
        .chain(own_host.as_deref())
        .map(|header| format!("{header}\r\n"))
        .collect();
    let (method, body) = body.map_or(("GET", ""), |body| ("POST", body));
    let request = format!(
        "{method} {path} HTTP/1.0\r\n{headers}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (
        response[9..12].parse().unwrap(),
        response.split_once("\r\n\r\n").unwrap().1.to_owned(),
    )
}

pub fn get(url: &str) -> (u16, String) {
    fetch(url, &[], None)
}

/// The value of the first metric whose line begins with `name` and has `label`.
pub fn metric(address: &str, name: &str, label: &str) -> Option<f64> {
    let text = get(&format!("http://{address}/metrics")).1;
    let line = text
        .lines()
        .find(|line| line.starts_with(&format!("{name}{{")) && line.contains(label))?;
    line.rsplit(' ').next()?.parse().ok()
}
