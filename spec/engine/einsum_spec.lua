local dl = require("dl")
local tensors = require("spec.support.tensors")

local LETTERS = { "a", "b", "c", "D", "E" }

--- Up to four operands of small whole numbers, with repeated letters and sizes of 1, and a result in any order.
local function random_problem()
  local sizes, terms, operands, result, used = {}, {}, {}, {}, {}
  for _, letter in ipairs(LETTERS) do sizes[letter] = math.random(20) == 1 and 0 or math.random(3) end
  for k = 1, math.random(4) do
    local own, term, shape = {}, {}, {}
    for d = 1, math.random(0, 4) do
      local letter = LETTERS[math.random(#LETTERS)]
      own[letter] = own[letter] or math.random(5) == 1 and 1 or sizes[letter]
      term[d], shape[d] = letter, own[letter]
      if (used[letter] or 1) == 1 then used[letter] = own[letter] end
    end
    terms[k], operands[k] = term, dl.randint(-3, 4, shape):to("float32")
  end
  for _, letter in ipairs(LETTERS) do
    if used[letter] and math.random(2) == 1 then table.insert(result, math.random(#result + 1), letter) end
  end
  return terms, operands, result, used
end

--- The result in row-major order, by a loop over every letter.
local function by_loop(terms, operands, result, sizes)
  local at, values, shapes, sums, count = {}, {}, {}, {}, 1
  for k, operand in ipairs(operands) do values[k], shapes[k] = operand:flatten():tolist(), operand:shape() end
  for _, letter in ipairs(result) do count = count * sizes[letter] end
  for index = 1, count do sums[index] = 0 end
  local function visit(depth)
    local letter = LETTERS[depth]
    if letter then
      for index = 0, (sizes[letter] or 1) - 1 do
        at[letter] = index
        visit(depth + 1)
      end
      return
    end
    local product, target = 1, 0
    for k, term in ipairs(terms) do
      local place = 0
      for d, size in ipairs(shapes[k]) do place = place * size + at[term[d]] % size end
      product = product * values[k][place + 1]
    end
    for _, name in ipairs(result) do target = target * sizes[name] + at[name] end
    sums[target + 1] = sums[target + 1] + product
  end
  visit(1)
  return sums
end

describe("einsum", function()
  it("equals a plain loop on random equations", function()
    math.randomseed(8)
    dl.manual_seed(8)
    for _ = 1, 500 do
      local terms, operands, result, sizes = random_problem()
      local texts, shape = {}, {}
      for k, term in ipairs(terms) do texts[k] = table.concat(term) end
      for d, letter in ipairs(result) do shape[d] = sizes[letter] end
      local equation = table.concat(texts, ",") .. "->" .. table.concat(result)
      local answer = dl.einsum(equation, operands)
      assert.same({ equation, shape, by_loop(terms, operands, result, sizes) },
        { equation, answer:shape(), answer:flatten():tolist() })
    end
  end)

  it("multiplies in an order that keeps results small", function()
    local vector = dl.ones({ 2 ^ 20 }) -- the first two would make 4 TB
    assert.equal(2 ^ 40, dl.einsum("i,j,i,j", vector, vector, vector, vector):item())
  end)

  it("refuses what is past its limits", function()
    local x, many = dl.ones({ 1, 1, 1, 1, 1 }), {}
    for k = 1, 65 do many[k] = x end
    tensors.assert_raises(function() dl.einsum(("...,"):rep(64) .. "...", many) end, "1 to 64 operands, got 65")
    for _, equation in ipairs({ "abcde,fghij", "abcdefghi,a", "...,abcde->...abcde" }) do
      tensors.assert_raises(function() dl.einsum(equation, x, x) end, "more than 8 dimensions")
    end
    tensors.assert_raises(function() dl.einsum("...\0", x) end, "expected letters")
    tensors.assert_raises(function() dl.einsum("i,i", x, 2) end, "operand 1: expected a tensor")
    tensors.assert_raises(function() dl.einsum("i") end, "operands")
  end)
end)
