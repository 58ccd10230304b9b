//! Writes ordinary gzip streams that can also be read from the middle.
//!
//! The compressor forgets its history at regular intervals. Decompression can begin at each of these seek points.

use std::io::{self, BufRead, Read, Write};

use flate2::{Compress, Compression, Crc, FlushCompress, Status, bufread::DeflateDecoder};

/// Seek point N is after this many uncompressed bytes, times N + 1.
pub const SEEK_INTERVAL: u64 = 4 << 20;
/// The header of a stream that has no name and no time, and comes from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct SeekableGzip<W> {
    destination: W,
    compressor: Compress,
    checksum: Crc,
    /// Compressed bytes that have not been passed on yet.
    buffer: Vec<u8>,
    seek_points: Vec<u64>,
}

impl<W: Write> SeekableGzip<W> {
    pub(crate) fn new(destination: W, compression: Compression) -> Self {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        buffer.extend(HEADER);
        Self {
            destination,
            compressor: Compress::new(compression, false),
            checksum: Crc::new(),
            buffer,
            seek_points: Vec::new(),
        }
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.compressor.total_in()
    }

    pub(crate) fn finish(mut self) -> io::Result<(W, Vec<u64>)> {
        self.compress(&[], FlushCompress::Finish)?;
        self.buffer.extend(self.checksum.sum().to_le_bytes());
        self.buffer.extend(self.checksum.amount().to_le_bytes());
        self.destination.write_all(&self.buffer)?;
        Ok((self.destination, self.seek_points))
    }

    fn compress(&mut self, mut input: &[u8], flush: FlushCompress) -> io::Result<()> {
        loop {
            // A flush that finds almost no room would be repeated by the next call.
            if self.buffer.len() > BUFFER_BYTES / 2 {
                self.destination.write_all(&self.buffer)?;
                self.buffer.clear();
            }
            let before = self.compressor.total_in();
            let status =
                self.compressor.compress_vec(input, &mut self.buffer, flush).map_err(io::Error::other)?;
            input = &input[(self.compressor.total_in() - before) as usize..];

            let is_done = match flush {
                FlushCompress::Finish => status == Status::StreamEnd,
                _ => input.is_empty() && self.buffer.len() < self.buffer.capacity(),
            };
            if is_done {
                return Ok(());
            }
        }
    }
}

impl<W: Write> Write for SeekableGzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let until_seek_point = (SEEK_INTERVAL - self.bytes_written() % SEEK_INTERVAL) as usize;
        let bytes = &bytes[..bytes.len().min(until_seek_point)];
        self.checksum.update(bytes);
        self.compress(bytes, FlushCompress::None)?;
        if bytes.len() == until_seek_point {
            self.compress(&[], FlushCompress::Full)?;
            self.seek_points.push(HEADER.len() as u64 + self.compressor.total_out());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Decompresses the part of an archive that begins at one of its seek points.
pub fn read_from_seek_point(compressed: impl BufRead) -> impl Read {
    DeflateDecoder::new(compressed)
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;

    use super::*;

    #[test]
    fn the_stream_is_one_gzip_member_and_can_be_read_from_each_seek_point() {
        let pattern: Vec<u8> =
            (0..1_000_003_u32).map(|number| (number.wrapping_mul(number) >> 9) as u8).collect();
        let content = pattern.repeat(9);
        for compression in [Compression::none(), Compression::fast()] {
            let mut writer = SeekableGzip::new(Vec::new(), compression);
            writer.write_all(&content).unwrap();
            let (compressed, seek_points) = writer.finish().unwrap();

            let mut whole = Vec::new();
            GzDecoder::new(&compressed[..]).read_to_end(&mut whole).unwrap();
            assert!(whole == content);

            assert_eq!(seek_points.len(), 2);
            for (number, offset) in (1..).zip(seek_points) {
                let mut rest = Vec::new();
                read_from_seek_point(&compressed[offset as usize..]).read_to_end(&mut rest).unwrap();
                assert!(rest == content[number * SEEK_INTERVAL as usize..]);
            }
        }
    }
}
