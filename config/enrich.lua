-- A filter as Fluent Bit calls it: tag, time and record in; code, time and record out.
-- Code -1 drops the record, 0 keeps the original, 1 replaces record and time,
-- and 2 replaces the record alone.
function enrich(tag, timestamp, record)
  record.cluster = "demo"

  if type(record.kubernetes) == "table" then
    record.hostname = record.kubernetes.host
  end

  if type(record.log) == "string" then
    local text = record.log:lower()
    record.level = text:match("error") or text:match("warn") or "info"
    record.message = record.log
    record.log = nil
  end

  return 2, timestamp, record
end
