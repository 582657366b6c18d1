function mark(tag, time, record)
  record.marked = true
  return 2, time, record
end
