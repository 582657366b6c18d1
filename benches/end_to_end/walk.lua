local function text_bytes(value)
  if type(value) == "string" then
    return #value
  end
  local bytes = 0
  if type(value) == "table" then
    for _, child in pairs(value) do
      bytes = bytes + text_bytes(child)
    end
  end
  return bytes
end

function filter(tag, timestamp, record)
  record.text_bytes = text_bytes(record)
  return 2, timestamp, record
end
