//! An HTTP handler that does as little as it can, so that it is not what is measured.

use std::time::Duration;

use siding_rig::RUNTIME;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Echoes each body after `delay`. One that begins with P always gets 409, and one that begins
/// with F gets it on its first attempt. Returns the URL.
pub fn start(delay: Duration) -> String {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, delay));
        }
    });
    url
}

async fn serve(mut stream: TcpStream, delay: Duration) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = Vec::with_capacity(4096);
    while stream.read_buf(&mut request).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let Ok(httparse::Status::Complete(start)) = httparse::Request::new(&mut headers).parse(&request) else {
            continue;
        };
        let header = |name: &str| {
            headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
        };
        let length: usize = str::from_utf8(header("content-length").unwrap()).unwrap().parse().unwrap();
        let Some(body) = request.get(start..start + length) else { continue };
        let fails = body[0] == b'P' || (body[0] == b'F' && header("siding-attempt") == Some(b"1"));
        let (status, body) = if fails { (409, &b"not yet"[..]) } else { (200, body) };
        let reply = [format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        stream.write_all(&reply).await?;
        request.clear();
    }
    Ok(())
}
