//! Serves the latest metrics at `/metrics`.

use crate::diagnosis::Result;
use crate::mesh::ranks::rank::spawn;
use crate::mesh::ranks::system::system_error;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// This many scrapes are served at once, and each may take this long.
const THREADS: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// The text is `None` until the monitor has judged for the first time.
#[derive(Clone, Default)]
pub struct MetricsServer(Arc<Mutex<Option<Arc<str>>>>);

impl MetricsServer {
    pub fn listen(address: SocketAddr) -> Result<Self> {
        let action = format!("listen on {address} for --listen");
        let listener = Arc::new(TcpListener::bind(address).map_err(system_error(&action))?);
        let server = Self::default();
        for _ in 0..THREADS {
            let listener = listener.clone();
            let server = server.clone();
            spawn(move || {
                for stream in listener.incoming() {
                    match stream {
                        Ok(stream) => drop(server.answer(&stream)),
                        // The process may be out of descriptors for a while.
                        Err(_) => thread::sleep(TIME_LIMIT / 10),
                    }
                }
            })?;
        }
        Ok(server)
    }

    pub fn publish(&self, text: &str) {
        *self.0.lock().expect("no holder panics") = Some(text.into());
    }

    fn answer(&self, stream: &TcpStream) -> io::Result<()> {
        let mut stream = Timed { stream, deadline: Instant::now() + TIME_LIMIT };
        let is_scrape = read_request(&mut stream)?;
        let latest = self.0.lock().expect("no holder panics").clone();
        let (status, body) = match (is_scrape, latest) {
            (true, Some(text)) => ("200 OK", text),
            (true, None) => ("503 Service Unavailable", "The monitor is starting.\n".into()),
            (false, _) => ("404 Not Found", "There is only GET /metrics.\n".into()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes())?;
        stream.write_all(body.as_bytes())
    }
}

/// Returns whether the request is for the metrics.
fn read_request(stream: &mut impl Read) -> io::Result<bool> {
    let mut bytes = vec![0; MAX_REQUEST_BYTES];
    let mut length = 0;
    loop {
        match stream.read(&mut bytes[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..length]).map_err(io::Error::other)?.is_complete() {
            let path = request.path.and_then(|path| path.split('?').next());
            return Ok((request.method, path) == (Some("GET"), Some("/metrics")));
        }
    }
}

/// A socket's own timeout would start anew with each byte.
struct Timed<'stream> {
    stream: &'stream TcpStream,
    deadline: Instant,
}

impl Timed<'_> {
    /// A socket refuses a timeout of zero, which ends the scrape.
    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.left()))?;
        self.stream.read(bytes)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.left()))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
