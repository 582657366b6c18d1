local calls = 0
local cases = {}

function cases.drop() return -1, 0, 0 end
function cases.keep(_, time, r) r.lost = true return 0, time, r end
function cases.silent(_, _, r) r.lost = true end
function cases.new_time(_, _, r) return 1, 1600000000.5, r end
function cases.old_time(_, _, r) r.edited = true return 2, 1600000000.5, r end
function cases.code_as_text(_, time, r) r.edited = true return "2", time, r end
function cases.empty(_, time) return 2, time, {} end
function cases.split(_, time, r) return 2, time, { { part = 1 }, r, { part = 3 } } end
function cases.inner(_, time, r) return 2, time, r.items end
function cases.state(tag, time, r) r.calls, r.seen_as = calls, tag return 2, time, r end

function cases.tables(_, time, r)
  r.new, r.holes, r.mixed = {}, { [1] = "a", [3] = "c" }, { "a", key = "gone" }
  table.remove(r.array)
  r.map.only = nil
  r.marks = { getmetatable(r.array).type, getmetatable(r.map).type }
  return 2, time, r
end

function cases.numbers(_, time, r)
  r.whole, r.half, r.negative, r.large = 8 / 2, 1 / 2, -7, 2 ^ 40
  r.text = r.n .. " " .. tostring(r.f)
  return 2, time, r
end

function cases.libraries(_, time, r)
  r.bits, r.date = bit.band(12, 10), os.date("!%F %T", time)
  r.unpacked, r.io = table.unpack({ 2 }), type(io.open)
  r.words = (r.text:gsub("%s+", "_")):upper() .. #r.text
  return 2, time, r
end

function cases.table_time(_, time, r)
  r.sec, r.nsec = time.sec, time.nsec
  return 1, { sec = time.sec + 86400, nsec = 1 }, r
end

function cases.nulls(_, time, r)
  r.was_null, r.set, r.removed = r.null == flb_null, flb_null, nil
  return 2, time, r
end

function cases.typed(_, time, r)
  r.whole, r.list, r.other = 2.75, {}, 2.75
  r.inner = { count = -1.5, whole = "1.5", list = {} }
  return 2, time, r
end

function by_case(tag, time, record)
  calls = calls + 1
  return cases[record.case](tag, time, record)
end

function write_metadata(_, time, group, _, record)
  record.group_is_empty = next(group) == nil
  if record.split then
    return 2, time, { { n = 1 }, { n = 2 } }, { { part = 1 }, { part = 2 } }
  end
  return 2, time, { n = 0 }, record
end

function read_metadata(_, time, _, metadata, record)
  record.n = metadata.n
  return 2, time, metadata, record
end
