use std::io::{self, BufRead, Read};

/// Bounds the memory that a zstd frame may ask for, at what its highest ordinary level uses.
const ZSTD_MAX_WINDOW_LOG: u32 = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    /// What HTTP calls deflate.
    Zlib,
    Zstd,
}

impl Compression {
    /// Decodes every gzip member or zstd frame of `input`.
    pub fn decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}
