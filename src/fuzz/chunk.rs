//! A frame's payload. Damage never gets past a checksum by chance, so the input is put in a chunk
//! file with sound ones, laid out as docs/buffer-format.md says.

use std::sync::Arc;

use bytes::BufMut;
use crc32c::{crc32c, crc32c_append};

use super::Check;
use crate::buffer::fs::Disk;
use crate::buffer::{Snapshot, Soundness};

pub const PAYLOAD: Check = Check { name: "chunk", run: payload, seeds };

const FILE_HEADER_BYTES: usize = 16;
const STATED_RECORDS: u32 = 2;

fn seeds() -> Vec<Vec<u8>> {
    let counted = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let (time, map) = ([1; 12], counted(b"\x81\xa1a\x01"));
    let with_every_flag =
        [&[31][..], &time, &[2; 16], &[3; 8], &[0; 4], &map, &[1, 0, 0, 0], &map, &map, &map];
    let with_a_known_group = [&[4][..], &time, &[1, 0, 0, 0], &map];
    let entries = [with_every_flag.concat(), with_a_known_group.concat()].concat();
    let parcel = [counted(b"tag"), counted(b"note"), vec![2, 0, 0, 0], entries].concat();
    vec![parcel.repeat(2), parcel]
}

fn payload(plain: &[u8]) -> bool {
    let mut file = chunk_file(plain);
    let (read, seen) = read_back(&file);
    assert_eq!(seen.sound_records + seen.damaged_records, u64::from(STATED_RECORDS));
    assert!(read == 0 || seen.damaged_frames == 0, "a frame is taken whole or not at all");

    let at = file.len() - 1 - crc32c(plain) as usize % (file.len() - FILE_HEADER_BYTES);
    file[at] ^= 1;
    assert_eq!(read_back(&file).0, 0, "a flipped bit at {at}");
    read > 0
}

/// With a salt of zero.
fn chunk_file(plain: &[u8]) -> Vec<u8> {
    let (mut file, payload) = (b"logweir\0\x01\0\0\0".to_vec(), lz4_flex::block::compress(plain));
    file.put_u32_le(crc32c(&file));
    file.put_slice(b"\xc1LWF");
    for number in [payload.len() as u32, plain.len() as u32, STATED_RECORDS] {
        file.put_u32_le(number);
    }
    file.put_bytes(0, 16);
    file.put_u32_le(crc32c(&payload));
    let offset = crc32c(&(FILE_HEADER_BYTES as u64).to_le_bytes());
    file.put_u32_le(crc32c_append(offset, &file[FILE_HEADER_BYTES..]));
    [file, payload].concat()
}

/// Also counts the records that were handed out.
fn read_back(file: &[u8]) -> (usize, Soundness) {
    let root = tempfile::tempdir().unwrap();
    let queue = root.path().join("queues/fuzz");
    std::fs::create_dir_all(&queue).unwrap();
    std::fs::write(queue.join("000000000001-00000000.chunk"), file).unwrap();
    let mut read = 0;
    let seen = Snapshot::open(Arc::new(Disk), root.path(), "fuzz").unwrap().read(|parcel| {
        for entry in &parcel.batch.entries {
            // Each panics unless it lies within the payload.
            for slice in [entry.body, entry.metadata, entry.group, entry.stream] {
                parcel.batch.store.get(slice);
            }
        }
        read += parcel.batch.len();
        Ok(())
    });
    (read, seen.unwrap())
}
