function redact(tag, time, record)
  record.secret = nil
  if record.fault == "error" then record.missing.key = 1 end
  if record.fault == "result" then return 2, time, "text" end
  if record.fault == "code" then return 7, time, record end
  if record.fault == "noise" then return -1, time, record end
  return 2, time, record
end
