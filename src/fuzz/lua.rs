//! The analysis of Lua scripts. None of them is run.

use super::{Check, texts};
use crate::stage::lua::analysis::{Projection, analyse};

pub const ANALYSIS: Check = Check { name: "lua", run: analysis, seeds: || texts(SCRIPTS) };

const SCRIPTS: &[&str] = &[
    "local names = { a = 1, [2] = 'b', 0x10 }
    local function lower(text, ...) return text:lower() .. #{ ... } end
    function f(tag, time, r)
      local k = r.k or {}
      if type(k) == 'table' and not k['x'] then r.a, r.b = lower(k.y), names[tag]
      elseif r[ [[c]] ] ~= nil then return -1 else r.k = { k.z } end -- a comment
      return 1, time, r
    end",
    "count = 0
    function f(tag, time, group, metadata, r)
      for key, value in pairs(r.labels) do r.labels[key] = -value ^ 2 end
      for i = 1, 3 do if r.a then goto skip end count = count + i ::skip:: end
      repeat local n = r.n; r = r.next until n
      while r.k do r.log:gsub('\\97', function() return 1LL end) break end
      return 2, time, metadata, r
    end",
];

fn analysis(source: &[u8]) -> bool {
    // The lexer of `full_moon` panics at a stray one. `analyse` contains that, but libFuzzer stops.
    if source.contains(&b'`') {
        return false;
    }
    let analysis = analyse(source, "f");
    let lines = source.split(|&byte| byte == b'\n').count();
    for obstacle in [analysis.projection.as_ref().err(), analysis.stateless.as_ref().err()] {
        let Some(obstacle) = obstacle else { continue };
        assert!((1..=lines).contains(&obstacle.line), "{obstacle:?}");
        assert_ne!(obstacle.reason, "the script could not be analysed", "it panicked");
    }
    assert_ne!(analysis.projection, Ok(Projection::Whole));
    if analysis.projection.is_err() && analysis.stateless.is_err() {
        return false;
    }
    let commented = analyse(&[source, b" \n-- r[tag] = count\n"].concat(), "f");
    assert_eq!(commented, analysis);
    true
}
