-- The body that a made-up private log service wants:
--   {"project":"shop","events":[{"id":"...","source":"app","ms":1700000000123,"severity":"WARN","data":{...}}]}
local cjson = require("cjson")

function envelope(entries)
  local events = {}
  for i, entry in ipairs(entries) do
    local level = entry.record.level
    -- `text` is the record as JSON already, with its key order and its large integers.
    events[i] = string.format('{"id":"%s","source":%s,"ms":%d,"severity":%s,"data":%s}',
      entry.id,
      cjson.encode(entry.tag),
      entry.sec * 1000 + math.floor(entry.nsec / 1e6),
      cjson.encode(type(level) == "string" and level:upper() or "INFO"),
      entry.text)
  end
  local body = '{"project":' .. cjson.encode(FLB_ENV.project) .. ',"events":[' .. table.concat(events, ",") .. "]}"
  return body, { ["X-Event-Count"] = #entries }
end
