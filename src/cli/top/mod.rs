//! `logweir top`. [`watch`] keeps the state, [`picture`] draws it, and [`screen`] makes it fit.

mod picture;
mod screen;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use self::screen::Screen;
use self::watch::{Order, Watch};
use super::{Place, Result};
use crate::server::control::{self, Request};
use crate::server::{MAX_STREAMS, Overview};

/// The server ranks by the last minute, so more are followed than shown.
const SPARE_STREAMS: usize = 200;
const PLAIN_STREAMS: usize = 15;
const LOOK_AT_SIZE_EVERY: Duration = Duration::from_millis(200);

// Each picture turns wrapping off and on again, so an interruption leaves nothing to restore.
const CLEAR: &str = "\x1b[2J";
const BEGIN_PICTURE: &str = "\x1b[H\x1b[?7l";
const END_LINE: &str = "\x1b[K\n";
const END_PICTURE: &str = "\x1b[J\x1b[?7h";

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one picture as plain text, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// How many streams to show [default: as many as fit the terminal, or 15]
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = count)]
    streams: Option<usize>,
    /// What makes a stream loud
    #[arg(long, value_enum, default_value_t)]
    by: Order,
    /// The seconds between pictures, over which rates are measured
    #[arg(long, default_value = "2", value_name = "SECONDS", value_parser = interval)]
    interval: Duration,
}

fn count(text: &str) -> std::result::Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_STREAMS).contains(count));
    count.ok_or_else(|| format!("give a number from 1 to {MAX_STREAMS}"))
}

fn interval(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.1 to 3600")
}

pub fn run(arguments: &Arguments, place: &Place) -> Result {
    let data_dir = place.find_data_dir()?;
    let ask = |streams: usize| -> Result<Overview> {
        let request = Request::Overview { streams: streams + SPARE_STREAMS };
        Ok(serde_json::from_value(control::ask(&data_dir, &request, drop)?)?)
    };
    let mut stdout = io::stdout().lock();
    let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    if arguments.once || is_dumb || !stdout.is_terminal() {
        let streams = arguments.streams.unwrap_or(PLAIN_STREAMS);
        let mut watch = Watch::new(ask(streams)?);
        std::thread::sleep(arguments.interval);
        watch.advance(ask(streams)?);
        let picture = picture::draw(&watch, arguments.by, streams, Screen::ENDLESS);
        return Ok(writeln!(stdout, "{}", picture.join("\n"))?);
    }
    let streams = |screen: Screen| arguments.streams.unwrap_or(screen.lines);
    let mut watch = Watch::new(ask(streams(Screen::measure()))?);
    write!(stdout, "{CLEAR}")?;
    loop {
        let (next, mut drawn) = (Instant::now() + arguments.interval, None);
        while let Some(left) = next.checked_duration_since(Instant::now()) {
            let screen = Screen::measure();
            if drawn.replace(screen) != Some(screen) {
                let lines = picture::draw(&watch, arguments.by, streams(screen), screen);
                let picture = lines.join(END_LINE);
                stdout.write_all(
                    format!("{BEGIN_PICTURE}{picture}{END_LINE}{END_PICTURE}").as_bytes(),
                )?;
                stdout.flush()?;
            }
            std::thread::sleep(left.min(LOOK_AT_SIZE_EVERY));
        }
        match ask(streams(Screen::measure())) {
            Ok(overview) => watch.advance(overview),
            Err(error) => watch.lost = Some(error.to_string()),
        }
    }
}
