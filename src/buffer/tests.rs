use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use proptest::prelude::*;
use tempfile::TempDir;

use super::fs::{Access, Disk, File};
use super::*;
use crate::event::{Batch, Record, RecordId, Time};
use crate::testing::{self, any_record, seeded};

/// The real disk, which notes what is done to chunks and can refuse to sync.
#[derive(Default)]
struct Watched {
    steps: Mutex<Vec<String>>,
    refuses_sync: AtomicBool,
}

struct WatchedFile(Arc<Watched>, String, Box<dyn File>);

impl FileSystem for Arc<Watched> {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let name = path.file_name().unwrap().to_string_lossy();
        let file = Disk.open(path, access)?;
        Ok(match name.split_once('-') {
            Some((number, _)) => {
                Box::new(WatchedFile(self.clone(), number.trim_start_matches('0').to_owned(), file))
            }
            None => file,
        })
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        Disk.remove(path)
    }
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        Disk.create_dir(path)
    }
    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.steps.lock().push("sync folder".to_owned());
        Ok(())
    }
    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Disk.list(path)
    }
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Disk.lock(path)
    }
}

impl File for WatchedFile {
    fn size(&self) -> io::Result<u64> {
        self.2.size()
    }
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.2.read_at(buffer, offset)
    }
    fn write_parts_at(&self, parts: &mut [io::IoSlice<'_>], offset: u64) -> io::Result<()> {
        self.0.steps.lock().push(format!("write {}", self.1));
        self.2.write_parts_at(parts, offset)
    }
    fn truncate(&self, size: u64) -> io::Result<()> {
        self.2.truncate(size)
    }
    fn sync(&self) -> io::Result<()> {
        self.0.steps.lock().push(format!("sync {}", self.1));
        if self.0.refuses_sync.load(Ordering::Relaxed) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }
}

/// A queue whose writer the test drives by hand. Dropping it is a kill.
struct Rig {
    queue: Arc<Queue>,
    writer: Writer,
    disk: Arc<Watched>,
    metrics: Metrics,
}

const ONE: Want = Want { bytes: 1, records: 1, linger: Duration::ZERO };

impl Rig {
    fn open(folder: &TempDir) -> Self {
        Self::with_limit(folder, 1 << 30)
    }

    fn with_limit(folder: &TempDir, limit: u64) -> Self {
        let (disk, metrics) = (Arc::<Watched>::default(), Metrics::default());
        let buffer = Buffer::open(Arc::new(disk.clone()), folder.path(), &metrics).unwrap();
        let (queue, writer) = buffer.queue("q", Budget::new(limit, 1).open_account()).unwrap();
        disk.steps.lock().clear();
        Self { queue, writer, disk, metrics }
    }

    fn append(&self, number: u32) -> Ticket {
        let mut builder = FrameBuilder::default();
        builder.push(&testing::batch("t", &[&format!("{{\"n\":{number}}}")]), &[]);
        self.queue.append(builder.finish(), Haste::Now)
    }

    fn store(&mut self, numbers: std::ops::Range<u32>) {
        for number in numbers {
            self.append(number);
            self.writer.flush().unwrap();
        }
    }

    fn claim(&self) -> Lease {
        self.queue.try_claim(ONE).unwrap().unwrap()
    }

    fn drain(&self) -> Vec<u32> {
        let mut numbers = Vec::new();
        while let Some(mut lease) = self.queue.try_claim(ONE).unwrap() {
            for parcel in (0..lease.frames()).flat_map(|frame| lease.read(frame).unwrap()) {
                numbers.extend(
                    testing::bodies(&parcel.batch)
                        .iter()
                        .map(|body| body[5..body.len() - 1].parse::<u32>().unwrap()),
                );
            }
            lease.finish(None).unwrap();
        }
        assert!(self.queue.is_drained());
        numbers
    }

    fn shows(&self, metric: &str, value: u64) -> bool {
        self.metrics
            .render(crate::metrics::Reader::Other)
            .contains(&format!("logweir_queue_{metric}{{queue=\"q\"}} {value}\n"))
    }
}

fn chunks(folder: &TempDir) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder.path().join("queues/q")).unwrap();
    let mut paths: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some())
        .collect();
    paths.sort();
    paths
}

/// A killed queue of ten equal-sized frames, with its one file's path and bytes.
fn ten_frames() -> (TempDir, PathBuf, Vec<u8>) {
    let folder = TempDir::new().unwrap();
    Rig::open(&folder).store(0..10);
    let path = chunks(&folder).remove(0);
    let bytes = std::fs::read(&path).unwrap();
    assert_eq!((bytes.len() - 16) % 10, 0);
    (folder, path, bytes)
}

/// Puts the queue back to one file with these bytes and no cursor.
fn reset(folder: &TempDir, path: &Path, bytes: &[u8]) {
    chunks(folder).iter().for_each(|path| std::fs::remove_file(path).unwrap());
    std::fs::write(path.with_file_name("cursor"), [0; 8192]).unwrap();
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn appends_share_one_write_and_sync_and_show_only_after_it() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::open(&folder);
    let tickets = [rig.append(1), rig.append(2)];
    assert!(!tickets.iter().any(Ticket::is_synced) && rig.queue.try_claim(ONE).unwrap().is_none());
    rig.writer.flush().unwrap();
    assert!(tickets.iter().all(Ticket::is_synced));
    rig.store(3..4);
    assert_eq!(*rig.disk.steps.lock(), ["write 1", "sync 1", "sync folder", "write 1", "sync 1"]);
    assert_eq!(rig.drain(), [1, 2, 3]);
}

#[test]
fn a_failed_sync_acks_nothing_and_goes_on_in_a_fresh_file() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::open(&folder);
    rig.store(0..1);
    rig.disk.refuses_sync.store(true, Ordering::Relaxed);
    let ticket = rig.append(1);
    assert!(rig.writer.flush().is_err() && rig.writer.flush().is_err());
    assert!(!ticket.is_synced());
    assert_eq!(rig.queue.account().level(), Level::Failing);

    rig.disk.refuses_sync.store(false, Ordering::Relaxed);
    rig.disk.steps.lock().clear();
    rig.store(2..3);
    assert!(ticket.is_synced());
    assert_eq!(*rig.disk.steps.lock(), ["write 3", "sync 3", "sync folder"]);
    assert_eq!(rig.queue.account().level(), Level::Open);
    drop(rig);
    assert_eq!(Rig::open(&folder).drain(), [0, 1, 2]);
}

#[test]
fn a_restart_resumes_at_the_oldest_unfinished_lease_with_its_checkpoint() {
    let (folder, ..) = ten_frames();
    let rig = Rig::open(&folder);
    let (mut first, _unfinished, mut third) = (rig.claim(), rig.claim(), rig.claim());
    first.finish(Some(b"row 1")).unwrap();
    third.finish(None).unwrap();
    drop(rig);

    let rig = Rig::open(&folder);
    assert_eq!(rig.queue.checkpoint(), b"row 1");
    assert!(rig.shows("recovered_records", 9) && rig.queue.age() > Duration::from_secs(86_400));
    assert_eq!(rig.drain(), (1..10).collect::<Vec<_>>());
    assert_eq!(rig.queue.age(), Duration::ZERO);
}

#[test]
fn a_torn_checkpoint_is_not_completed_by_a_later_save_that_begins_alike() {
    let (folder, path, _) = ten_frames();
    Rig::open(&folder).claim().finish(Some(b"undone")).unwrap();
    let cursor = Disk.open(&path.with_file_name("cursor"), Access::Write).unwrap();
    let mut beginning = [0; 16];
    cursor.read_at(&mut beginning, 4096).unwrap();
    for survivor in [[0; 16], beginning] {
        cursor.write_at(&survivor, 4096).unwrap();
        assert_eq!(Rig::open(&folder).queue.checkpoint(), b"");
    }
}

#[test]
fn a_full_queue_drains_to_nothing_and_numbers_are_never_reused() {
    let folder = TempDir::new().unwrap();
    let mut rig = Rig::with_limit(&folder, 1600);
    rig.store(0..20);
    assert_eq!(rig.queue.account().level(), Level::Full);
    let on_disk = chunks(&folder).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(rig.shows("bytes", on_disk));
    assert_eq!(rig.drain().len(), 20);
    assert!(chunks(&folder).is_empty() && rig.shows("bytes", 0));
    assert_eq!(rig.queue.account().level(), Level::Open);
    drop(rig);

    Rig::open(&folder).store(20..21);
    assert_eq!(Rig::open(&folder).drain(), [20]);
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_frames() {
    let (folder, path, bytes) = ten_frames();
    let frame = (bytes.len() - 16) / 10;
    for len in (0..16 + frame).chain(bytes.len() - frame..bytes.len()) {
        reset(&folder, &path, &bytes[..len]);
        let mut rig = Rig::open(&folder);
        rig.store(99..100);
        let whole = (len.saturating_sub(16) / frame) as u32;
        assert_eq!(rig.drain(), (0..whole).chain([99]).collect::<Vec<_>>(), "cut at {len}");
        assert!(rig.shows("damaged_frames_total", 0), "an interrupted write is not damage");
    }
    reset(&folder, &path, &[&bytes[..], &[0; 5000]].concat());
    assert_eq!(Rig::open(&folder).drain().len(), 10);
}

#[test]
fn a_flipped_bit_costs_its_frame_which_is_counted_and_set_aside() {
    let (folder, path, bytes) = ten_frames();
    let frame = (bytes.len() - 16) / 10;
    let fifth = 16 + 4 * frame..16 + 5 * frame;
    for at in (0..16).chain(fifth.clone()) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        reset(&folder, &path, &damaged);
        let rig = Rig::open(&folder);
        let lost = fifth.contains(&at);
        assert_eq!(
            rig.drain(),
            (0..10).filter(|&number| !lost || number != 4).collect::<Vec<_>>(),
            "byte {at}"
        );
        assert!(rig.shows("damaged_records_total", lost.into()));
        if lost {
            let copy = folder.path().join(format!("damaged/q-1-{}", fifth.start));
            assert_eq!(std::fs::read(copy).unwrap(), damaged[fifth.clone()]);
        }
    }
}

#[test]
fn a_file_of_an_unknown_version_is_reported_and_left_alone() {
    let (folder, path, mut bytes) = ten_frames();
    bytes[8] = 2;
    let checksum = crc32c::crc32c(&bytes[..12]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    reset(&folder, &path, &bytes);
    for number in [10, 11] {
        let mut rig = Rig::open(&folder);
        rig.store(number..number + 1);
        assert_eq!(rig.drain(), [number]);
        assert!(rig.shows("unknown_files", 1));
    }
    assert_eq!(std::fs::read(path).unwrap(), bytes);
}

#[test]
fn packing_is_quick_only_while_records_flow_without_a_backlog() {
    let folder = TempDir::new().unwrap();
    let rig = Rig::with_limit(&folder, 1600);
    assert_eq!(rig.queue.packing(), Packing::Tight);
    rig.queue.set_flowing(true);
    assert_eq!(rig.queue.packing(), Packing::Quick);
    (0..20).for_each(|number| drop(rig.append(number)));
    assert_eq!(rig.queue.packing(), Packing::Tight);
}

#[test]
fn quick_packing_stores_a_repeated_member_once_however_long_or_far() {
    for (repeated, between) in [(24, 0), (272, 0), (300, 300), (5000, 10), (100, 70_000)] {
        let body = |number| {
            format!(r#"{{"a":"{number}{}","k":"{}"}}"#, "x".repeat(between), "y".repeat(repeated))
        };
        let bodies: Vec<_> = (0..10).map(body).collect();
        let batch = testing::batch("t", &bodies.iter().map(String::as_str).collect::<Vec<_>>());
        let mut builder = FrameBuilder::default();
        builder.set_packing(Packing::Quick);
        builder.push(&batch, b"");
        let frame = builder.finish().remove(0);
        assert_eq!(
            testing::bodies(&frame::decode(&frame.summary, &frame.payload).unwrap()[0].batch),
            bodies
        );
        let saved = frame.summary.plain_bytes.saturating_sub(frame.summary.stored_bytes);
        assert_eq!(saved as usize > 7 * repeated, between < 65_000, "{repeated} {between}");
    }
}

#[test]
fn the_directory_is_locked_and_private() {
    use std::os::unix::fs::PermissionsExt;
    let (folder, path, _) = ten_frames();
    let open = || Buffer::open(Arc::new(Disk), folder.path(), &Metrics::default());
    let _first = open().unwrap();
    assert_eq!(open().err().unwrap().to_string(), "another logweir is using it");
    assert!(
        path.ancestors()
            .take(3)
            .all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0)
    );
}

fn everything(record: Record<'_>) -> impl PartialEq + std::fmt::Debug {
    let entry = record.entry;
    (
        record.tag(),
        entry.id,
        entry.time,
        entry.received,
        record.body(),
        record.metadata(),
        record.group(),
        record.stream(),
    )
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn all_of_an_entry_survives_a_frame(
        bodies in prop::collection::vec(any_record(), 1..8),
        parts in prop::collection::vec(any::<(bool, u128, i64, u32, u8, [u8; 3])>(), 8),
        quick: bool,
    ) {
        let mut batch = testing::batch_of("a.b", &bodies);
        let slices: Vec<_> = batch.entries.iter().map(|entry| entry.body).collect();
        for (entry, (jumps, id, seconds, nanos, received, picks)) in batch.entries.iter_mut().zip(parts) {
            entry.id = if jumps { RecordId(id) } else { entry.id };
            (entry.time, entry.received) = (Time::new(seconds, nanos), u64::from(received % 3));
            [entry.metadata, entry.group, entry.stream] = picks.map(|pick| slices.get(usize::from(pick % 4)).copied().unwrap_or_default());
        }
        let mut builder = FrameBuilder::default();
        builder.set_packing(if quick { Packing::Quick } else { Packing::Tight });
        builder.push(&batch, b"");
        builder.push(&batch, b"note");
        let [frame] = &builder.finish()[..] else { panic!("one frame") };
        let parcels = frame::decode(&frame.summary, &frame.payload).unwrap();
        prop_assert_eq!(parcels.iter().map(|parcel| &parcel.note[..]).collect::<Vec<_>>(), [&b""[..], b"note"]);
        for parcel in &parcels {
            let both: [&Batch; 2] = [&parcel.batch, &batch];
            let [read, written] = both.map(|batch| batch.records().map(everything).collect::<Vec<_>>());
            prop_assert_eq!(read, written);
        }
    }
}
