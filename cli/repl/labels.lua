-- Texts of several ranks, with equal ones merged under a label such as [0-2,5].
local labels = {}

---@param ranks integer[] ascending
---@param text string
---@return string
function labels.attach(ranks, text)
  local runs = {}
  for index, rank in ipairs(ranks) do
    if ranks[index - 1] ~= rank - 1 then
      runs[#runs + 1] = rank
    elseif ranks[index + 1] ~= rank + 1 then
      runs[#runs] = runs[#runs] .. "-" .. rank
    end
  end
  local label = "[" .. table.concat(runs, ",") .. "] "
  return label .. text:gsub("\n([^\n])", "\n" .. (" "):rep(#label) .. "%1")
end

--- The different values of a field, in the order of the first rank that has each.
---@param records table[] by rank, from 1
---@param field string
---@return { text: string, ranks: integer[] }[]
function labels.group(records, field)
  local groups, by_text = {}, {}
  for index, record in ipairs(records) do
    local text = record[field]
    if text then
      if not by_text[text] then
        by_text[text] = { text = text, ranks = {} }
        groups[#groups + 1] = by_text[text]
      end
      table.insert(by_text[text].ranks, index - 1)
    end
  end
  return groups
end

return labels
