local logweir = require("logweir")

-- The output would add it too, but the fingerprint needs it before.
function add_timestamp(tag, timestamp, record)
  if record["@timestamp"] then
    return logweir.KEEP
  end
  record["@timestamp"] = logweir.format_time(timestamp)
  return logweir.REPLACE_RECORD, timestamp, record
end
