//! The packets of gdb's remote protocol.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Sends a packet, and waits for the reply.
    pub fn request(&mut self, packet: &str) -> io::Result<Vec<u8>> {
        let checksum = packet.bytes().fold(0u8, u8::wrapping_add);
        self.0.get_mut().write_all(format!("${packet}#{checksum:02x}").as_bytes())?;
        let mut reply = Vec::new();
        self.0.skip_until(b'$')?;
        self.0.read_until(b'#', &mut reply)?;
        // A local socket damages nothing, so the checksum is not compared. It is missing if the stub has gone.
        self.0.read_exact(&mut [0; 2])?;
        reply.pop();
        // The stub does not wait for this after its last reply.
        let _ = self.0.get_mut().write_all(b"+");
        Ok(expand(&reply))
    }

    /// Sends a packet whose reply is hex digits.
    pub fn request_bytes(&mut self, packet: &str) -> io::Result<Vec<u8>> {
        let reply = self.request(packet)?;
        from_hex(&reply).filter(|bytes| !bytes.is_empty()).ok_or_else(|| unexpected(packet, &reply))
    }

    /// Sends a packet whose reply is `OK`.
    pub fn command(&mut self, packet: &str) -> io::Result<()> {
        let reply = self.request(packet)?;
        if reply == b"OK" { Ok(()) } else { Err(unexpected(packet, &reply)) }
    }

    /// Reads the whole of an object such as `auxv`.
    pub fn transfer(&mut self, object: &str, annex: &str) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        loop {
            let packet = format!("qXfer:{object}:read:{annex}:{:x},400", contents.len());
            match self.request(&packet)?.as_slice() {
                [b'm', part @ ..] if !part.is_empty() => contents.extend(part),
                [b'l', part @ ..] => return Ok([&contents, part].concat()),
                reply => return Err(unexpected(&packet, reply)),
            }
        }
    }
}

pub fn unexpected(packet: &str, reply: &[u8]) -> io::Error {
    io::Error::other(format!("qemu answered `{packet}` with `{}`", reply.escape_ascii()))
}

pub fn from_hex(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: u8| char::from(digit).to_digit(16);
    digits.chunks(2).map(|pair| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8)).collect()
}

/// Undoes escapes and run-length coding.
fn expand(coded: &[u8]) -> Vec<u8> {
    let (mut plain, mut bytes) = (Vec::with_capacity(coded.len()), coded.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, plain.last().copied()) {
            (b'}', _) => plain.extend(bytes.next().map(|escaped| escaped ^ 0x20)),
            (b'*', Some(repeated)) => {
                let count = bytes.next().unwrap_or(0).saturating_sub(29);
                plain.extend(std::iter::repeat_n(repeated, count.into()));
            }
            _ => plain.push(byte),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_escapes_and_runs() {
        assert_eq!(expand(b"a}]}\x030* "), b"a}#0000");
    }

    #[test]
    fn an_error_reply_is_not_data() {
        assert_eq!(from_hex(b"00ff"), Some(vec![0, 255]));
        assert_eq!(from_hex(b"E14"), None);
    }
}
