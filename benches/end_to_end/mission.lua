local function level_of(text)
  if text:find("ERROR", 1, true) or text:find("error", 1, true) then
    return "error"
  elseif text:find("WARN", 1, true) or text:find("warn", 1, true) then
    return "warn"
  end
  return "info"
end

function filter(tag, timestamp, record)
  if record.kubernetes then
    record.hostname = record.kubernetes.host
  end
  record.message = record.log
  record.log = nil
  record.cluster = "prod-eu-1"
  record.level = level_of(record.message or "")
  record.time = nil
  return 2, timestamp, record
end
