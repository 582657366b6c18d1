//! Code that runs once, while a configuration is read. It sees no record, and may read files.

use super::fault::Fault;
use super::syntax::{Parser, Shared};
use super::{Compiler, Expression};
use crate::event::{Batch, Entry, RecordId, Slice, Store, Tag, Time};

/// What `use_nil` and `use_default` raise.
pub(super) const NO_VALUE: &str = "the key is to count as absent";

fn shared_at_load() -> Shared {
    Shared { is_at_load: true, ..Shared::default() }
}

/// For what follows `#{`: the bytes before the brace that closes it, if they compile.
pub fn length_at_load(text: &str) -> Option<usize> {
    Parser::new(text, &mut shared_at_load()).length_to_brace()
}

/// The text of the code's value, or `None` if it asks for none. An error does not show the code,
/// which may hold a password.
pub fn evaluate_at_load(code: &str) -> Result<Option<String>, String> {
    let mut compiler = Compiler { shared: shared_at_load(), per_tag: 0 };
    let parsed = Parser::new(code, &mut compiler.shared).code();
    let expression: Expression =
        compiler.finish(parsed.map_err(|cause| format!("cannot compile the Ruby: {cause}"))?);

    let (now, empty_map) = (Time::now(), [0x80].as_slice());
    let nothing = Batch {
        tag: Tag::new("").expect("within the limit"),
        entries: vec![Entry::new(RecordId::fresh(now), now, now, Slice::new(0, 0..1))],
        store: Store::new([empty_map.to_vec().into()]),
    };
    let mut evaluator = compiler.evaluator();
    evaluator.begin(&nothing.tag);
    let text = evaluator.machine(nothing.record(0)).and_then(|machine| {
        Ok(crate::event::lossy(machine.to_s(machine.value(&expression)?)?).into_owned())
    });
    match text.map_err(|fault| *fault) {
        Ok(text) => Ok(Some(text)),
        Err(Fault::Raised { message, .. }) if message == NO_VALUE => Ok(None),
        Err(fault) => Err(format!("the Ruby failed: {fault}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_at_load_reads_variables_and_files_but_no_record() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "secret\n").unwrap();
        let path = file.path().display();
        for (code, expected) in [
            ("ENV['LOGWEIR_UNSET']", Some("")),
            ("ENV.fetch('LOGWEIR_UNSET', 9200)", Some("9200")),
            ("ENV['LOGWEIR_UNSET'] || use_nil", None),
            ("ENV['LOGWEIR_UNSET'] ? 'a||b' : use_default", None),
            ("ENV.fetch('LOGWEIR_UNSET') { use_default }", None),
            ("Socket.ip_address_list.find { |a| a.ipv4_loopback? }.ip_address", Some("127.0.0.1")),
            ("`hostname` == Socket.gethostname + \"\\n\"", Some("true")),
            (&format!("File.readlines('{path}').first"), Some("secret\n")),
            ("h = '::1'; (IPAddr.new(h).ipv6? ? '[' + h + ']' : h rescue h)", Some("[::1]")),
            ("IPAddr.new('127.0.0.1').ipv6?", Some("false")),
            ("24231 + worker_id.to_i", Some("24231")),
            (&format!("File.read('{path}').strip"), Some("secret")),
            (&format!("File.open('{path}', 'r').read.chomp"), Some("secret")),
            (
                &format!("File.exist?('{path}') ? open('{path}','r') do |f|f.read end : ''"),
                Some("secret\n"),
            ),
            (&format!("File.exists?('{path}x') ? IO.read('{path}x') : 'none'"), Some("none")),
        ] {
            assert_eq!(evaluate_at_load(code), Ok(expected.map(str::to_owned)), "{code}");
        }
        for code in ["tag", "record['a']", "`id`", "File.read('/no/such/file')"] {
            assert!(evaluate_at_load(code).is_err(), "{code}");
        }
        assert!(Compiler::default().code("File.read('x')").is_err());
    }
}
