//! A connection whose incoming bytes all take the same time to arrive. Requests that a sender
//! writes without waiting for answers travel together, as they do on a real network.

use std::io::{self, Cursor, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use super::READ_SIZE;

pub struct Distant {
    socket: TcpStream,
    /// Each piece with the time when it is due.
    travelling: Receiver<(Instant, Vec<u8>)>,
    arrived: Cursor<Vec<u8>>,
}

impl Distant {
    pub fn new(socket: TcpStream, distance: Duration) -> io::Result<Self> {
        let (mut source, (send, travelling)) = (socket.try_clone()?, mpsc::channel());
        thread::spawn(move || {
            let mut buffer = vec![0; READ_SIZE];
            while let Ok(length @ 1..) = source.read(&mut buffer)
                && send.send((Instant::now() + distance, buffer[..length].to_vec())).is_ok()
            {
            }
        });
        Ok(Self { socket, travelling, arrived: Cursor::default() })
    }
}

impl Read for Distant {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.arrived.position() == self.arrived.get_ref().len() as u64
            && let Ok((due, piece)) = self.travelling.recv()
        {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.arrived = Cursor::new(piece);
        }
        self.arrived.read(buffer)
    }
}

impl Write for Distant {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
