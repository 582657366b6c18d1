-- Takes away what reaches files, processes or C. `read_module` gives the source and path of a
-- module that the script may read, and `preload` has logweir's own.
local read_module, path, preload = ...
local load, error, tostring = load, error, tostring

local function only(library, members)
  return setmetatable(members, {
    __index = function(_, name)
      error(library .. "." .. tostring(name) .. " needs `sandbox: false`", 2)
    end,
  })
end

local built_in = debug.getregistry()._PRELOAD
preload["table.new"], preload["table.clear"] = built_in["table.new"], built_in["table.clear"]

dofile, loadfile, newproxy = nil, nil, nil
jit.attach = nil
io = only("io", {})
debug = only("debug", {})
os = only("os", {
  clock = os.clock, date = os.date, difftime = os.difftime, getenv = os.getenv, time = os.time,
})

-- Bytecode is not verified, so crafted bytecode could leave the sandbox.
function _G.load(chunk, name, _, ...)
  return load(chunk, name, "t", ...)
end
loadstring = _G.load

-- The real `require` would hand out `ffi`, which a 64-bit literal is enough to load.
local loaded = {
  _G = _G, bit = bit, coroutine = coroutine, jit = jit, math = math, os = os, string = string, table = table,
}
local package = { loaded = loaded, preload = preload, path = path, cpath = "" }
_G.package = package

function require(name)
  if loaded[name] == nil then
    local chunk = preload[name]
    if not chunk then
      local source, path = read_module(tostring(name), tostring(package.path))
      if not source then
        error("module '" .. tostring(name) .. "' is not in the script's folder or on LUA_PATH;"
          .. " others need `sandbox: false`", 2)
      end
      local problem
      chunk, problem = load(source, "@" .. path, "t")
      if not chunk then
        error(problem, 0)
      end
    end
    local module = chunk(name)
    if module ~= nil then
      loaded[name] = module
    elseif loaded[name] == nil then
      loaded[name] = true
    end
  end
  return loaded[name]
end
