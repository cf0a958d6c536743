-- FedProx (Li et al., 2020): a client's loss gains (mu / 2) |w_k - w|^2, which holds it near the weights it was sent.
local fedprox = {}

---@param job federated.Job
function fedprox.begin(job)
  job.anchors = job.layout:split(job.assignment.weights)
end

--- Adds that term's gradient.
---@param job federated.Job
function fedprox.before_step(job)
  local mu = job.experiment.clients.proximal_term_penalty_constant
  for index, parameter in ipairs(job.parameters) do
    local pull = (parameter - job.anchors[index]) * mu
    if parameter.grad then parameter.grad:add_(pull) else parameter.grad = pull end
  end
end

return fedprox
