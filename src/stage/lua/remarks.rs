//! What `logweir check` says about a script. `file` is `None` for code in the configuration.

use super::analysis::{Analysis, Obstacle, Projection};

/// `parallel` is the setting.
pub fn on_cores(analysis: &Analysis, file: Option<&str>, parallel: Option<bool>) -> Vec<String> {
    let obstacle = analysis.stateless.as_ref().err().map(|obstacle| explain(obstacle, file));
    let (cores, state) = match (parallel, obstacle) {
        (None | Some(true), None) => ("runs on all cores".to_owned(), None),
        (Some(false), None) => ("runs on one core, because of `parallel: false`".to_owned(), None),
        (None | Some(false), Some(obstacle)) => (
            format!("runs on one core, because {obstacle}"),
            Some("any state that it keeps is shared by all senders"),
        ),
        (Some(true), Some(obstacle)) => (
            format!("runs on all cores because of `parallel: true`, although {obstacle}"),
            Some("each worker has its own copy of any state, and it is shared by all senders"),
        ),
    };
    std::iter::once(cores).chain(state.map(str::to_owned)).collect()
}

pub fn on_projection(analysis: &Analysis, file: Option<&str>) -> String {
    match &analysis.projection {
        Ok(Projection::Keys(keys)) if !keys.is_empty() => {
            let keys: Vec<_> = keys.keys().map(|key| String::from_utf8_lossy(key)).collect();
            format!("takes the projected path, and gets only: {}", keys.join(", "))
        }
        Ok(_) => "takes the projected path, and gets no field".to_owned(),
        Err(obstacle) => format!("gets whole records, because {}", explain(obstacle, file)),
    }
}

fn explain(Obstacle { line, reason }: &Obstacle, file: Option<&str>) -> String {
    match file {
        Some(file) => format!("{reason} ({file}:{line})"),
        None => format!("{reason} (line {line} of the code)"),
    }
}
