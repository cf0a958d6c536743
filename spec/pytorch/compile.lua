-- A recorded case's Lua as a function of the `dl` that it sees, the dtype that `real` stands for, and its inputs.
return function(record)
  local names = { "dl", "real", "inf", "nan" }
  for index, spec in ipairs(record.inputs) do names[index + 4] = spec.name end
  local body = record.lua:find("%f[%w_]return%f[^%w_]") and record.lua or "return " .. record.lua
  local expression = assert(loadstring(("local %s = ...; %s"):format(table.concat(names, ", "), body), "=case"))
  return function(dl, real, inputs)
    local results = { expression(dl, real, math.huge, 0 / 0, unpack(inputs)) }
    return #results == 1 and not dl.is_tensor(results[1]) and results[1] or results
  end
end
