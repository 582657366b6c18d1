//! The crash model: seeded runs of two queues on a disk that fails and forgets (`disk`), judged by
//! what they acked (`judge`).
//!
//! - A run is not replayed for each crash. The disk keeps an image from before each change, and
//!   each image is crashed and judged on the side, against the promises made up to then.
//! - So a ledger learns of an attempt before the call, and of its success only after the call's
//!   images are judged.
//! - Now and then the run itself dies at one of those images and goes on from there, so faults,
//!   kills and power losses pile up.
//! - A seed fixes everything, chunk salts included.

mod disk;
mod judge;

use std::time::Duration;

use fastrand::Rng;

use super::chunk::ChunkId;
use super::fs::{Access, FileSystem};
use super::{Haste, Lease, Packing, Ticket, Want};
use disk::{Disk, Ignored, Image};
use judge::{Breach, Ledger, Ledgers, Process, QUEUES, Verdict};

#[derive(Clone, Copy)]
struct Plan {
    actions: usize,
    /// Whether the recovery from each crash is in turn crashed at each of its steps.
    twice: bool,
    ignored: Option<Ignored>,
}

/// A lease that the run holds.
struct Held {
    queue: usize,
    lease: Lease,
    /// Known once it is read.
    records: Option<Vec<u32>>,
    /// The append to the other queue that has to be synced first.
    moving: Option<Ticket>,
    /// Decided once, since a finish that failed is repeated in kind.
    with_checkpoint: bool,
}

/// What a crash takes along.
struct Life {
    process: Process,
    held: Vec<Held>,
    unacked: Vec<(usize, Ticket, Vec<u32>)>,
}

/// Whether a life goes on, or what it leaves on the disk.
enum Fate {
    Lives,
    Ends(Image),
}

struct Run {
    plan: Plan,
    rng: Rng,
    limit: u64,
    /// For each queue, how many in four of its leases give a checkpoint.
    checkpoints: [u8; QUEUES.len()],
    disk: Disk,
    ledgers: Ledgers,
    /// Numbers records and checkpoints.
    serial: u32,
    crashes: u64,
}

impl Run {
    fn new(seed: u64, plan: Plan) -> Self {
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        Self {
            plan,
            // Chunks of 150 to 800 bytes.
            limit: 32 * rng.u64(150..800),
            checkpoints: QUEUES.map(|_| [0, 2, 4][rng.usize(..3)]),
            disk: Disk::new(Image::default(), rng.fork(), plan.ignored),
            ledgers: QUEUES.map(Ledger::new),
            serial: 0,
            crashes: 0,
            rng,
        }
    }

    fn play(&mut self) -> Verdict {
        let mut life = self.start(Image::default())?;
        for _ in 0..self.plan.actions {
            if let Fate::Ends(image) = self.act(&mut life)? {
                life = self.start(image)?;
            }
        }
        // Last, the process that met the faults must itself come to rest.
        self.disk.stop_faults();
        for (_, writer) in &mut life.process.queues {
            writer.flush()?;
        }
        for mut held in life.held {
            let ledger = &mut self.ledgers[held.queue];
            // A lease whose finish failed may have lost its files already.
            let records = held.records.map_or_else(|| ledger.read(&mut held.lease), Ok)?;
            ledger.finishing(&records, None);
            held.lease.finish(None)?;
        }
        life.process.pay(&self.ledgers)?;
        judge::no_sync_was_retried(&self.disk)
    }

    fn start(&mut self, mut image: Image) -> Verdict<Life> {
        loop {
            self.disk = Disk::new(image, self.rng.fork(), self.plan.ignored).recording();
            self.change_weather();
            let (disk, mut patience) = (&self.disk, 2);
            let process = Process::start(disk, self.limit, |error| {
                patience -= 1;
                if patience == 0 {
                    disk.stop_faults();
                }
                if patience < 0 { Err(error) } else { Ok(()) }
            })?;
            if let Fate::Ends(left) = self.crash_everywhere(4)? {
                image = left;
                continue;
            }
            for ((queue, _), ledger) in process.queues.iter().zip(&mut self.ledgers) {
                ledger.reopened(queue)?;
            }
            return Ok(Life { process, held: Vec::new(), unacked: Vec::new() });
        }
    }

    fn change_weather(&mut self) {
        self.disk.fail_calls([0, 0, 8, 32][self.rng.usize(..4)]);
        self.disk.fill_for(if self.rng.u8(..4) == 0 { self.rng.u32(..40) } else { 0 });
    }

    fn act(&mut self, life: &mut Life) -> Verdict<Fate> {
        let queue = usize::from(self.rng.u8(..4) == 0);
        match self.rng.u8(..100) {
            0..22 => {
                let first = self.serial;
                self.serial += self.rng.u32(1..8);
                self.append(life, queue, (first..self.serial).collect());
            }
            22..44 => return self.flush(life, queue),
            44..62 => self.claim(life, queue),
            62..92 if !life.held.is_empty() => return self.work_on_a_lease(life),
            62..92 => self.claim(life, queue),
            92..98 => self.change_weather(),
            _ => return self.stop(life),
        }
        self.crash_everywhere(16)
    }

    fn append(&mut self, life: &mut Life, queue: usize, records: Vec<u32>) -> Ticket {
        let frames = records.chunks(self.rng.usize(1..5)).flat_map(|records| {
            judge::frames(records, if self.rng.bool() { Packing::Quick } else { Packing::Tight })
        });
        let ticket = life.process.queues[queue].0.append(frames.collect(), Haste::Now);
        self.ledgers[queue].appending(&records);
        life.unacked.push((queue, ticket.clone(), records));
        ticket
    }

    fn flush(&mut self, life: &mut Life, queue: usize) -> Verdict<Fate> {
        // Senders go by their tickets, whatever the writer answers.
        let _ = life.process.queues[queue].1.flush();
        let fate = self.crash_everywhere(16)?;
        if matches!(fate, Fate::Lives) {
            for (queue, _, records) in life.unacked.extract_if(.., |sent| sent.1.is_synced()) {
                self.ledgers[queue].acked(&records);
            }
        }
        Ok(fate)
    }

    fn claim(&mut self, life: &mut Life, queue: usize) {
        let want = Want { bytes: u64::MAX, records: self.rng.u64(1..12), linger: Duration::ZERO };
        if let Ok(Some(lease)) = life.process.queues[queue].0.try_claim(want) {
            let with_checkpoint = self.rng.u8(..4) < self.checkpoints[queue];
            life.held.push(Held { queue, lease, records: None, moving: None, with_checkpoint });
        }
    }

    /// Takes any of the leases as far as it can go: read, perhaps moved, and finished.
    fn work_on_a_lease(&mut self, life: &mut Life) -> Verdict<Fate> {
        let at = self.rng.usize(..life.held.len());
        let held = &mut life.held[at];
        let (queue, other) = (held.queue, 1 - held.queue);
        if held.records.is_none() {
            match self.ledgers[queue].read(&mut held.lease) {
                Err(Breach::Failed(_)) => return self.crash_everywhere(16),
                read => held.records = Some(read?),
            }
            if let Some(records) = held.records.clone().filter(|_| self.rng.u8(..4) == 0) {
                life.held[at].moving = Some(self.append(life, other, records));
            }
        }
        let held = &mut life.held[at];
        if held.moving.as_ref().is_some_and(|ticket| !ticket.is_synced()) {
            return self.flush(life, other);
        }

        self.serial += 1;
        let checkpoint = self.serial.to_le_bytes().repeat(self.rng.usize(1..20));
        let checkpoint = held.with_checkpoint.then_some(&checkpoint[..]);
        self.ledgers[queue].finishing(held.records.as_deref().unwrap_or_default(), checkpoint);
        let finished = held.lease.finish(checkpoint).is_ok();
        let fate = self.crash_everywhere(if finished { 12 } else { 6 })?;
        if finished && matches!(fate, Fate::Lives) {
            life.held.swap_remove(at);
            checkpoint.map_or(Ok(()), |saved| self.ledgers[queue].checkpoint_holds(saved))?;
        }
        Ok(fate)
    }

    /// An orderly shutdown. Faults stop, because the writer would wait them out in real time.
    fn stop(&mut self, life: &mut Life) -> Verdict<Fate> {
        self.disk.stop_faults();
        for (queue, writer) in life.process.queues.drain(..) {
            queue.close();
            writer.run();
        }
        if let fate @ Fate::Ends(_) = self.crash_everywhere(4)? {
            return Ok(fate);
        }
        for (queue, _, records) in &life.unacked {
            self.ledgers[*queue].acked(records);
        }
        Ok(Fate::Ends(self.disk.image()))
    }

    /// Judges a crash at each step since the last call. One time in `odds`, one of them is real.
    fn crash_everywhere(&mut self, odds: u8) -> Verdict<Fate> {
        judge::no_sync_was_retried(&self.disk)?;
        let mut points = self.disk.take_crash_points();
        if points.is_empty() {
            return Ok(Fate::Lives);
        }
        for point in &points {
            let after = point.after_power_loss(&mut self.rng);
            self.judge(after, self.plan.twice)?;
            if self.plan.twice {
                let after = point.after_kill(&mut self.rng);
                self.judge(after, true)?;
            }
        }
        if self.rng.u8(..odds) > 0 {
            return Ok(Fate::Lives);
        }
        points.push(self.disk.image());
        let point = &points[self.rng.usize(..points.len())];
        Ok(Fate::Ends(match self.rng.u8(..3) {
            0 => point.after_power_loss(&mut self.rng),
            _ => point.after_kill(&mut self.rng),
        }))
    }

    fn judge(&mut self, image: Image, crash_recovery: bool) -> Verdict {
        self.crashes += 1;
        let disk = Disk::new(image, self.rng.fork(), self.plan.ignored);
        let disk = if crash_recovery { disk.recording() } else { disk };
        let process = Process::start(&disk, self.limit, Err)?;
        if crash_recovery {
            for point in disk.take_crash_points().into_iter().chain([disk.image()]) {
                let after = point.after_power_loss(&mut self.rng);
                self.judge(after, false)?;
            }
        }
        judge::after_restart(process, &disk, self.ledgers.clone())
    }
}

fn survives(seeds: std::ops::Range<u64>, plan: Plan) {
    let mut crashes = 0;
    for seed in seeds {
        let mut run = Run::new(seed, plan);
        if let Err(breach) = run.play() {
            panic!("seed {seed}, after {} crashes: {breach}", run.crashes);
        }
        crashes += run.crashes;
    }
    println!("judged {crashes} crashes");
}

fn is_caught(ignored: Ignored) {
    let plan = Plan { actions: 100, twice: false, ignored: Some(ignored) };
    let verdicts: Vec<_> = (0..10).map(|seed| Run::new(seed, plan).play()).collect();
    assert!(verdicts.iter().all(Result::is_err), "{verdicts:?}");
    assert!(verdicts.iter().any(|verdict| matches!(verdict, Err(Breach::Lost(..)))));
}

#[test]
fn nothing_acked_is_lost_to_a_crash_at_any_step() {
    survives(0..250, Plan { actions: 120, twice: false, ignored: None });
}

#[test]
fn nothing_acked_is_lost_to_a_second_crash_at_any_step_of_recovery() {
    survives(10_000..10_015, Plan { actions: 60, twice: true, ignored: None });
}

/// Random runs seldom leave a file to delete behind one to keep, and then fail just that removal.
#[test]
fn a_failed_opening_leaves_nothing_charged() -> Verdict {
    for seed in 0..100 {
        fastrand::seed(seed);
        let disk = Disk::new(Image::default(), Rng::with_seed(seed), None);
        let mut process = Process::start(&disk, 10_000, Err)?;
        let (queue, writer) = &mut process.queues[0];
        let mut ledgers = QUEUES.map(Ledger::new);
        ledgers[0].appending(&[1]);
        queue.append(judge::frames(&[1], Packing::Tight), Haste::Now);
        writer.flush()?;
        ledgers[0].acked(&[1]);
        disk.open(&queue.folder.path_of(ChunkId { number: 2, salt: 0 }), Access::Write)?;

        disk.fail_calls(16);
        let process = Process::start(&disk, 10_000, |_| Ok(()))?;
        disk.stop_faults();
        judge::after_restart(process, &disk, ledgers)?;
    }
    Ok(())
}

#[test]
fn the_judge_catches_a_missing_file_sync() {
    is_caught(Ignored::FileSyncs);
}

#[test]
fn the_judge_catches_a_missing_directory_sync() {
    is_caught(Ignored::DirectorySyncs);
}
