-- Gives the handler for a callback's errors. It puts the script's file and line before the text,
-- also for `assert`, for a value that is no string, and for an error inside a module.
-- It gives false if a function written in Rust ran out of memory.
local script = ...
local getinfo, match, sub, tostring, type = debug.getinfo, string.match, string.sub, tostring, type

-- The innermost line of the script, or else of a module.
local function place()
  local elsewhere
  for level = 3, 100 do
    local frame = getinfo(level, "Sl")
    if not frame then break end
    if frame.currentline > 0 and frame.source ~= "=logweir" then
      local here = frame.short_src .. ":" .. frame.currentline .. ": "
      if frame.source == script then return here end
      elsewhere = elsewhere or here
    end
  end
  return elsewhere or sub(script, 2) .. ": "
end

return function(problem)
  if type(problem) == "userdata" then
    problem = match(tostring(problem), "[^\n]*")
    if match(problem, "^memory error") then return false end
  elseif type(problem) ~= "string" and type(problem) ~= "number" then
    problem = "the script raised a value of the type " .. type(problem)
  end
  local start = place()
  return sub(problem, 1, #start) == start and problem or start .. problem
end
