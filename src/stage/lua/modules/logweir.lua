-- The Lua half of the `logweir` module.
local native, preload = ...
local error, pairs, pcall, select, tostring, type = error, pairs, pcall, select, tostring, type
local concat, getinfo, match = table.concat, debug.getinfo, string.match

local logweir = { DROP = -1, KEEP = 0, REPLACE = 1, REPLACE_RECORD = 2 }

-- These helpers blame the script's line, so no tail call may lead to them.
local function checked(value, problem)
  if problem then error(problem, 3) end
  return value
end

local function text(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error("expected a string, got " .. type(value), 3)
  end
  return value
end

local function parts(time)
  if type(time) == "number" then return time end
  if type(time) ~= "table" or type(time.sec) ~= "number" or type(time.nsec or 0) ~= "number" then
    error("expected a time: a number, or a table with sec and nsec", 3)
  end
  return time.sec, time.nsec or 0
end

local function time_of(pair)
  return { sec = pair[1], nsec = pair[2] }
end

function logweir.now()
  return time_of(native.now())
end

function logweir.received()
  return time_of(checked(native.received()))
end

function logweir.parse_time(value)
  if type(value) ~= "string" then return nil, "expected a string, got " .. type(value) end
  local pair, problem = native.parse_time(value)
  if problem then return nil, problem end
  return time_of(pair)
end

function logweir.format_time(time, digits)
  digits = digits or 9
  if type(digits) ~= "number" or digits % 1 ~= 0 or digits < 0 or digits > 9 then
    error("a time has 0 to 9 digits after the second", 2)
  end
  return (checked(native.format_time(digits, parts(time))))
end

function logweir.nanoseconds(time)
  return (checked(native.nanoseconds(parts(time))))
end

function logweir.hash(value, algorithm)
  return (checked(native.hash(text(value), text(algorithm or "sha256"))))
end

function logweir.hmac(key, value)
  return (checked(native.hmac(text(key), text(value))))
end

function logweir.set_tag(tag)
  checked(native.set_tag(text(tag)))
end

function logweir.log(level, ...)
  local words, caller = { ... }, getinfo(2, "Sl") or { short_src = "?", currentline = 0 }
  for position = 1, select("#", ...) do words[position] = tostring(words[position]) end
  checked(native.log(text(level), caller.short_src, caller.currentline, concat(words, " ")))
end

local COUNTER_OPTIONS = { help = "string", labels = "table", max_series = "number" }

function logweir.counter(name, options)
  options = options or {}
  if type(options) ~= "table" then error("the options are a table", 2) end
  for key, value in pairs(options) do
    if type(value) ~= COUNTER_OPTIONS[key] then
      error("the options are help (a string), labels (a list) and max_series (a number)", 2)
    end
  end
  -- A name that is no text, or a limit out of range, fails before the Rust half can answer.
  local ran, add, problem = pcall(native.counter, text(name), options.help, options.labels or {}, options.max_series)
  if not ran then error(match(tostring(add), "[^\n]*"), 2) end
  checked(add, problem)

  local counter = {}
  local function check(self, amount)
    if self ~= counter then error("write counter:inc(...) or counter:add(...), with a colon", 3) end
    if type(amount) ~= "number" then error("expected a number, got " .. type(amount), 3) end
  end
  function counter.inc(self, ...)
    check(self, 1)
    checked(add(1, ...))
  end
  function counter.add(self, amount, ...)
    check(self, amount)
    checked(add(amount, ...))
  end
  return counter
end

preload["logweir"] = function() return logweir end
