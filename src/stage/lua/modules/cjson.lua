-- The Lua half of `cjson` and `cjson.safe`.
local native, preload = ...
local error, pairs, setmetatable, tonumber, type = error, pairs, setmetatable, tonumber, type
local decode, new_encoder = native.decode, native.encoder
local array_mt, empty_array_mt = native.array_mt, native.empty_array_mt

local function switch(value)
  if value == true or value == "on" or value == "null" then return true end
  if value == false or value == "off" then return false end
end

local function whole(least, most)
  return function(value)
    value = tonumber(value)
    if value and value % 1 == 0 and value >= least and value <= most then return value end
  end
end

local positive, natural = whole(1, 2 ^ 31), whole(0, 2 ^ 31)

-- Each has its default, and a function that gives nil for a wrong value.
local OPTIONS = {
  decode_array_with_array_mt = { false, switch },
  decode_invalid_numbers = { false, switch },
  decode_max_depth = { 1000, positive },
  encode_empty_table_as_object = { true, switch },
  encode_escape_forward_slash = { true, switch },
  encode_invalid_numbers = { false, switch },
  encode_keep_buffer = { true, switch },
  encode_max_depth = { 1000, positive },
  encode_number_precision = { 17, whole(1, 17) },
}

local function new(is_safe)
  local settings, encode = { sparse_convert = false, sparse_ratio = 2, sparse_safe = 10 }, nil
  local cjson = {
    _NAME = "cjson",
    _VERSION = "2.1.0",
    null = native.null,
    array_mt = array_mt,
    empty_array_mt = empty_array_mt,
    empty_array = setmetatable({}, array_mt),
    new = function() return new(is_safe) end,
  }

  local function set(name, value, check)
    if value ~= nil then
      value = check(value)
      if value == nil then error("a wrong value for " .. name, 3) end
      settings[name], encode = value, nil
    end
  end

  for name, option in pairs(OPTIONS) do
    settings[name] = option[1]
    cjson[name] = function(value)
      set(name, value, option[2])
      return settings[name]
    end
  end

  function cjson.encode_sparse_array(convert, ratio, safe)
    set("sparse_convert", convert, switch)
    set("sparse_ratio", ratio, natural)
    set("sparse_safe", safe, natural)
    return settings.sparse_convert, settings.sparse_ratio, settings.sparse_safe
  end

  function cjson.encode(value)
    encode = encode or new_encoder(settings)
    local text, problem = encode(value)
    if not problem then return text end
    if is_safe then return nil, problem end
    error(problem, 2)
  end

  function cjson.decode(text)
    local value, problem
    if type(text) == "string" or type(text) == "number" then
      local filled_mt = settings.decode_array_with_array_mt and array_mt or nil
      value, problem = decode(text, settings.decode_max_depth, filled_mt or empty_array_mt, filled_mt)
    else
      problem = "bad argument #1 to 'decode' (string expected, got " .. type(text) .. ")"
    end
    if not problem then return value end
    if is_safe then return nil, problem end
    error(problem, 2)
  end

  return cjson
end

preload["cjson"] = function() return new(false) end
preload["cjson.safe"] = function() return new(true) end
