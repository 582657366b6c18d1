use super::{Analysis, Projection, analyse};

/// Analyses `top`, followed on line 2 by a callback that runs `body` and returns the record.
fn run(top: &str, body: &str) -> Analysis {
    let source = format!("{top}\nfunction cb(tag, ts, r) do {body} end return 1, ts, r end");
    analyse(source.as_bytes(), "cb")
}

/// `a*` is whole, `a` has no keys, and `a(b c)` has two.
fn render(projection: &Projection) -> String {
    let keys = match projection {
        Projection::Whole => return "*".into(),
        Projection::Unread => return String::new(),
        Projection::Keys(keys) => keys,
    };
    let keys = keys.iter().map(|(key, child)| {
        let key = String::from_utf8_lossy(key);
        match render(child).as_str() {
            short @ ("" | "*") => format!("{key}{short}"),
            inner => format!("{key}({inner})"),
        }
    });
    keys.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_defeated(analysis: &Analysis, what: &str) {
    assert!(analysis.projection.is_err(), "projected: {what}");
    assert!(analysis.stateless.is_err(), "stateless: {what}");
}

#[rustfmt::skip]
const PROJECTED: &[(&str, &str, &str)] = &[
    ("", "", ""),
    ("", "r.a = 1 r['b'] = nil r[ [[c]] ] = tag", "a b c"),
    ("", "r.ns = r.k.ns", "k(ns*) ns"),
    ("", "if r.k and not r.k.x or r.l ~= nil then r.m = r.n == 'x' end", "k(x) l m n"),
    ("", "if type(r.k) == 'table' then r.k.x = nil end", "k(x)"),
    ("", "local k = r.k or {} r.a = k.a k.b = 1 r.k = k", "a k(a* b)"),
    ("", "r.a = r.k and r.k.l and r.k.l.app or 'none'", "a k(l(app*))"),
    ("", "r.a = r.b or r.c and r.d", "a b* c d*"),
    ("", "r.a = not r.b and r.c", "a b c*"),
    ("", "r.a = r.log:lower() .. #r.n .. -r.m", "a log* m* n*"),
    ("", "for k in pairs(r.k.labels) do r.k.labels[k] = nil end", "k(labels*)"),
    ("", "r.k[1] = 1 r.l[tag] = 1 r.m['\\97'] = 1", "k* l* m*"),
    ("", "r.a, r.b = r.b, r.a", "a* b*"),
    ("", "local l = r.k.l r.k = {} r.k.l = l", "k(l*)"),
    ("", "local t = tag and r or {} t.k = r.k", "k*"),
    ("", "local k = r.a if tag then k = r.b end k.x = 1", "a(x) b(x)"),
    ("", "local k = r.n while k do k = k.n end", "n(n(n(n(n(n(n(n*)))))))"),
    ("", "return 1, ts, r.k", "k*"),
    ("", "return 1, ts, { m = r.log, { r.k.a } }", "k(a*) log*"),
    ("", "new = r new.a = 1 return 1, ts, new", "a"),
    ("", "local r = r.k r.a = 1", "k(a)"),
    ("", "do local r = {} r[tag] = 1 end r.a = 1", "a"),
    ("", "repeat local r = r.k until r.a", "k(a)"),
    ("", "local function f() r.a = nil end f()", "a"),
    ("", "r.log:gsub('.', function() r.n = 1 end)", "log* n"),
    ("", "local s = 'x' s[tag](s, '.', function() r.n = 1 end)", "n"),
    ("", "table.sort({}, function() r.n = 1 end)", "n"),
    ("", "for v in function(s) return s.a end, r.k do v.b = 1 end", "k(a(b))"),
    ("", "for i = 1, 2 do if r.a then goto skip end r.b = 1 ::skip:: end", "a b"),
    ("", "local type = function(t) return t.x end type(r)", "x"),
    ("", "io.open('f'):write(r.log) r.n = math.random()", "log* n"),
    ("n = 0", "n = n + 1 r.n = n", "n"),
    ("", "r.a = prev and prev.x prev = r.k", "a k*"),
    ("function f(x) x.a = 1 return 2, 0, x end", "return f(r)", "a"),
    ("function f(...) local a = ... a.x = 1 end", "f(r.k)", "k(x)"),
    ("function f(x) x.a = 1 end", "pcall(f, r)", "a"),
    ("function f(x) return x end", "local ok, k = pcall(f, r.k) k.a = 1", "k(a)"),
    ("local M = {} function M:f(x) x.a = 1 end function M.g(x) next(x) end", "M:f(r)", "a"),
    ("function string.f(s, x) x.a = 1 end", "tag:f(r)", "a"),
    ("function other(r) return require('x')(r) end", "r.a = 1", "a"),
    ("debug = false", "if debug then r.a = 1 end", "a"),
];

#[test]
fn projections_are_exact() {
    for (top, body, expected) in PROJECTED {
        let projection = run(top, body).projection.map(|found| render(&found));
        assert_eq!(projection.as_deref(), Ok(*expected), "{top} / {body}");
    }
}

#[rustfmt::skip]
const WHOLE_RECORD: &[(&str, &str)] = &[
    ("", "for k in pairs(r) do end"),
    ("", "for k in next, r do end"),
    ("", "r[tag] = nil"),
    ("", "r['pass\\119ord'] = nil"),
    ("", "r[ [[\na]] ] = nil"),
    ("", "local n = #r"),
    ("", "r:f()"),
    ("", "r.self = r"),
    ("", "local t = { [r] = 1 }"),
    ("", "table.insert({}, r)"),
    ("", "error(r)"),
    ("", "pcall(next, r)"),
    ("", "next((select(1, r)))"),
    ("", "next(nil or r)"),
    ("", "return 1, ts, { r }"),
    ("", "return 1, r, r"),
    ("", "local a, b for i = 1, 2 do next(a) a = b b = r end"),
    ("", "local a, b ::again:: next(a) a = b b = r goto again"),
    ("", "for a in function(s, c) next(c) return r end do end"),
    ("", "local old = last last = r return 1, ts, old"),
    ("", "local old = f f = function() return r end return 1, ts, old()"),
    ("t = {}", "local old = t.f t.f = function() return r end return 1, ts, old()"),
    ("local last", "if tag == 'a' then last = r end return 1, ts, last"),
    ("type = pairs", "type(r)"),
    ("function f(...) return { ... } end", "f(1, 2, 3, 4, 5, 6, r)"),
    ("function f(x) return 1, 2, 3, 4, 5, x end", "local a, b, c, d, e, g = f(r) next(g)"),
    ("t = { function(x) next(x) end }", "for _, f in ipairs(t) do f(r) end"),
    ("t = { [function(x) next(x) end] = 1 }", "for f in pairs(t) do f(r) end"),
    ("string.len = function(_, x) next(x) end", "r.log:len(r)"),
];

#[test]
fn an_escaping_record_is_an_obstacle() {
    for (top, body) in WHOLE_RECORD {
        let obstacle = run(top, body).projection.expect_err(body);
        assert!(obstacle.reason.starts_with("the record is"), "{obstacle:?}");
    }
}

#[rustfmt::skip]
const STATELESS: &[(&str, &str)] = &[
    ("local L = { a = 'x' } N = 3", "r.a = L[r.b] .. N .. #L r.k.x = 1"),
    ("L = { { p = 'x' } }", "for _, rule in ipairs(L) do r[rule.p] = rule.p r.k.x = 1 end"),
    ("L = {} for i = 1, 3 do L[i] = i end table.sort(L)", "r.a = table.concat(L)"),
    ("L = { a = 'b' }", "r.a = r.a:gsub('.', L)"),
    ("L = {}", "r.l = L r.k.x = 1"),
    ("function f(s) local t = {} for w in s:gmatch('.') do t[#t + 1] = w end return t end \
      L = f(os.getenv('X'))", "r.a = f(r.a) r.b = L[1]"),
    ("function make(p) return function(s) return s:find(p) end end f = make('x')", "f(tag)"),
    ("", "local t = {} table.insert(t, 1) table.sort(t) table.remove(r.list)"),
    ("", "local n = 0 r.a:gsub('.', function() n = n + 1 end) r.n = n"),
    ("", "local d = os.date('*t') d.hour = 0 r.t = os.time(d) + os.clock() print(tag)"),
    ("", "r.a = bit.band(math.floor(tonumber(assert(r.a))), select('#', unpack(r.b)))"),
    ("", "r.a = FLB_ENV.X:lower() r.b = flb_null"),
    ("", "x = {} x.a = 1 r.x = x"),
    ("", "last = r"),
    ("local x", "if tag then x = 1 elseif ts then return else x = 2 end r.x = x"),
    ("", "for i = 1, 2 do x = i r.x = x end"),
    ("function f() return x end", "x = 1 r.x = f()"),
    ("function f() x = 1 end function g() f() end", "g() r.x = x"),
    ("function other() n = n + 1 end n = 0", "r.n = n"),
];

#[test]
fn scripts_without_state_are_stateless() {
    for (top, body) in STATELESS {
        assert_eq!(run(top, body).stateless, Ok(()), "{top} / {body}");
    }
}

#[rustfmt::skip]
const STATEFUL: &[(&str, &str)] = &[
    ("n = 0", "n = n + 1"),
    ("local n = 0", "n = n + 1"),
    ("", "if tag then x = 1 end r.x = x"),
    ("", "x, y = 1, x"),
    ("", "while tag do x = 1 end r.x = x"),
    ("", "repeat if tag then break end x = 1 until true r.x = x"),
    ("", "if tag then goto skip end x = 1 ::skip:: r.x = x"),
    ("", "local function f() return x end r.x = f() x = 1"),
    ("function f() x = 1 end", "local _ = tag and f() r.x = x"),
    ("function f() x = 1 end", "r.x = x .. f()"),
    ("function f() x = 1 end", "tag:gsub('a', f) r.x = x"),
    ("function f() x = 1 end", "(tag.len or f)(tag) r.x = x"),
    ("function f(a) assert(a) x = 1 end", "pcall(f, r.a) r.x = x"),
    ("function f(a) if a then return end x = 1 end", "f(r.a) r.x = x"),
    ("function f() return x end", "r.a = f() x = 1 r.b = f()"),
    ("function f(n) if n > 0 then f(n - 1) end r = x end", "f(1) x = 1"),
    ("cache = {}", "cache[tag] = 1"),
    ("local c = { a = {} }", "local t = c.a t.x = 1"),
    ("c = { {} }", "for _, t in pairs(c) do t.x = 1 end"),
    ("c = { [{}] = 1 }", "next(c).x = 1"),
    ("c = { {} }", "unpack(c).x = 1"),
    ("c = { {}, {} }", "table.sort({ c[1], c[2] }, function(a) a.x = 1 end)"),
    ("c = {} function f(t) t.x = 1 end", "f(c)"),
    ("c = {}", "table.insert(c, 1)"),
    ("c = {}", "table.remove(c)"),
    ("c = {}", "pcall(table.sort, c)"),
    ("c = {}", "r.c = c r.c.x = 1"),
    ("c = {}", "r.k[tag] = c local k = r.k k.a.x = 1"),
    ("c = {}", "local t = {} table.insert(t, c) table.remove(t).x = 1"),
    ("c = {}", "table.pack(c)[1].x = 1"),
    ("c = {}", "assert(c).x = 1"),
    ("c = {}", "local _, e = pcall(error, c) e.x = 1"),
    ("c = table.pack()", "c.x = 1"),
    ("function new() return {} end c = new()", "new().x = 1 c.x = 1"),
    ("function make() local n = 0 return function() n = n + 1 end end f = make()", "f()"),
    ("function make() local v return function(x) v = x end, function() return v end end \
      s1 = make() s2, g2 = make()", "s1(1) r.a = g2() s2(r.b)"),
    ("words = ('a b'):gmatch('%a')", "r.a = words()"),
    ("", "string.last = tag"),
    ("", "FLB_ENV.x = tag"),
    ("", "r.a = math.random()"),
    ("", "io.stderr:write(tag)"),
    ("", "os.execute('true')"),
    ("print('loaded')", ""),
    ("started = os.time()", ""),
    ("function f() return os.date() end started = f()", ""),
];

#[test]
fn state_is_an_obstacle() {
    for (top, body) in STATEFUL {
        let obstacle = run(top, body).stateless.expect_err(body);
        assert!(!obstacle.reason.contains("syntax"), "{top} / {body}");
    }
}

#[rustfmt::skip]
const DEFEATING: &[(&str, &str)] = &[
    ("json = require('dkjson')", ""),
    ("pcall(require, 'dkjson')", ""),
    ("local name = 'cjson' require(name)", ""),
    ("require('other', 'cjson')", ""),
    ("string.gsub('other', '.+', require, 'cjson')", ""),
    ("pcall(string.gsub, 'cjson', 'j', require)", ""),
    ("package.loaded.cjson = {} require('cjson')", ""),
    ("setmetatable(_G, {})", ""),
    ("local l = load load = nil l('')", ""),
    ("tostring = function() end", ""),
    ("io.stdout.__index.__tostring = print", ""),
    ("cb = nil", ""),
    ("local cb", ""),
    ("::top::", ""),
    ("", "cb = nil"),
    ("", "_G.x = 1"),
    ("", "r.g = _G"),
    ("", "return 1, ts, _G"),
    ("", "tag:gsub('.', _G)"),
    ("", "debug.getlocal(1, 3)"),
    ("", "getfenv().x = 1"),
    ("", "rawget(r, 'a')"),
    ("", "coroutine.wrap(print)()"),
    ("", "os[tag]()"),
    ("", "undefined(tag)"),
    ("function f(...) pcall(...) end", "f(pcall)"),
    ("", "-- hidden\rnext(r)\n"),
    ("", "local a =\n#1\nnext(r)"),
    ("", "r.a = = 1"),
    ("", "r.a = 'open"),
];

#[test]
fn what_cannot_be_followed_defeats_both_proofs() {
    for (top, body) in DEFEATING {
        assert_defeated(&run(top, body), &format!("{top} / {body}"));
    }
    let sources: [&[u8]; 5] = [
        b"",
        b"cb = 1",
        b"function cb(...) end",
        b"function a() end function b() end cb = os.getenv('X') and a or b",
        b"function cb() end -- \xff",
    ];
    for source in sources {
        assert_defeated(&analyse(source, "cb"), &String::from_utf8_lossy(source));
    }
}

#[test]
fn a_change_below_the_top_is_found_however_it_is_made() {
    for body in [
        "r.k.a = 1",
        "for _, v in pairs(r) do v.a = nil end",
        "r[tag][tag] = 1",
        "table.sort(r.l)",
        "pcall(table.remove, r.l)",
        "local t = { r.k } t[1].a = 1",
        "local function f(t) t.a = 1 end f(r) f(r.k)",
        "r.j = r.k r.j.a = 1",
        "select(1, r.k).a = 1",
        "rawset(r.k, 'a', 1)",
    ] {
        assert!(!run("", body).only_reads_nested, "{body}");
    }
    for body in ["r.a = r.k.a", "for k, v in pairs(r.k) do r[k] = v end", "local t = {} t.a = r.k"]
    {
        assert!(run("", body).only_reads_nested, "{body}");
    }
}

#[test]
fn five_parameters_move_the_record() {
    let projection = |body: &str| {
        let source = format!("function cb(tag, ts, group, meta, r) {body} end");
        let projection = analyse(source.as_bytes(), "cb").projection;
        projection.ok().map(|found| render(&found))
    };
    let moved = projection("next(group) meta.a = r.k.a return 1, ts, meta, r");
    assert_eq!(moved.as_deref(), Some("k(a*)"));
    assert_eq!(projection("return 1, ts, r, r"), None);
}

#[test]
fn obstacles_name_the_line_and_the_cause() {
    let analysis = run("n = 0", "\nfor k in pairs(r) do\nn = n + 1 end");
    let (whole, state) = (analysis.projection.unwrap_err(), analysis.stateless.unwrap_err());
    assert_eq!(whole.line, 3);
    assert_eq!(whole.reason, "the record is passed to `pairs`");
    assert_eq!(state.line, 4);
    assert_eq!(state.reason, "`n` keeps its value between calls");
}

#[test]
fn nesting_is_followed_or_refused_without_overflow() {
    let shapes = [
        ("x = ", "(", "1", ")"),
        ("x = ", "{", "1", "}"),
        ("x = ", "type(", "1", ")"),
        ("x = ", "not ", "1", ""),
        ("x = ", "tag .. ", "1", ""),
        ("x = ", "1 + ", "1", ""),
        ("x = ", "function() return ", "1", " end"),
        ("", "if tag then ", "", " end"),
        ("", "function f() ", "", " end"),
    ];
    for (start, open, middle, close) in shapes {
        let nested = |depth| {
            let (open, close) = (open.repeat(depth), close.repeat(depth));
            run("", &format!("{start}{open}{middle}{close}"))
        };
        assert!(nested(390).projection.is_ok(), "{open}");
        assert_defeated(&nested(50_000), open);
    }
}

#[test]
fn long_scripts_are_followed_and_tangled_ones_end() {
    let rules = format!("L = {{ {} }}", "{ p = 'x' },".repeat(3000));
    let edits = "if r.a then r.b = r.k.c .. 'x' end ".repeat(2000);
    let analysis = run(&rules, &format!("r.p = L[tag].p {edits}"));
    assert_eq!(render(&analysis.projection.unwrap()), "a b k(c*) p");
    assert_eq!(analysis.stateless, Ok(()));

    let tangle = "x = {} x[x] = x x = x[x] ".repeat(3000);
    assert_defeated(&run("", &tangle), "tangle");
}

#[test]
fn the_built_in_modules_cost_neither_projection_nor_cores() {
    let analysis = run(
        "json = require 'cjson.safe' local ok, lw = pcall(require, 'logweir') \
         local own = json.new() own.encode_sparse_array(true) \
         local seen = lw.counter('seen', { labels = { 'a' } })",
        "local parsed = json.decode(r.log) parsed.k.x = json.null r.p = parsed \
         r.t = lw.format_time(lw.now()) .. own.encode(r.k.l) seen:inc(r.ns) \
         require('logweir').set_tag(lw.hash(tag)) if r.a then return lw.DROP end",
    );
    assert_eq!(analysis.stateless, Ok(()));
    assert_eq!(render(&analysis.projection.unwrap()), "a k(l*) log* ns* p t");
}

#[test]
fn the_built_in_modules_hide_no_state_and_no_whole_record() {
    let top = "local json, lw = require('cjson'), require('logweir') local t = json.decode('{}')";
    for body in [
        "t.a.b = 1",
        "json.last = tag",
        "require('cjson.safe').last = tag",
        "json.encode_max_depth(#tag)",
        "r.a = json.empty_array r.a[1] = 1",
    ] {
        assert!(run(top, body).stateless.is_err(), "{body}");
    }
    assert!(run(&format!("{top} start = lw.now()"), "").stateless.is_err());
    assert!(run(top, "r.all = json.encode(r)").projection.is_err());
}
